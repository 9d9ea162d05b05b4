//! Seeded property tests of what parses other programs' text.

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::advisories::Scheme;
use crate::{allow, clues, collector, scrub, text};

const KEY_LINE: &str = "[A-Z][A-Z][a-z][A-Za-z0-9+/]";

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_tail_is_the_last_lines(lines in prop::collection::vec((0usize..900).prop_map(|length| "a ".repeat(length / 2)), 1..60), wanted in 1usize..70) {
        let mut file = tempfile::tempfile().unwrap();
        writeln!(file, "{}", lines.join("\r\n")).unwrap();
        let tail = collector::tail(&file, wanted).unwrap();
        prop_assert_eq!(&tail.lines[..], &lines[lines.len().saturating_sub(wanted)..]);
    }

    #[test]
    fn no_window_on_a_private_key_shows_any_of_it(
        body in prop::collection::vec(prop::collection::vec(KEY_LINE, 16), 2..6),
        last in prop::collection::vec(KEY_LINE, 2..16),
        prefix in "(|Jan  2 07:00:00 nas app\\[7\\]: )",
        start in 0usize..8,
    ) {
        let secret: Vec<String> = body.iter().chain([&last]).map(|groups| groups.concat()).collect();
        let (begin, end) = (["-----BEGIN RSA PRIVATE KEY-----".to_owned()], ["-----END RSA PRIVATE KEY-----".to_owned()]);
        let log = begin.iter().chain(&secret).chain(&end).map(|line| format!("{prefix}{line}"));
        let mut window: Vec<String> = log.skip(start).chain(["ready".to_owned()]).collect();
        scrub::mask_keys(&mut window);
        prop_assert!(secret.iter().all(|part| !window.concat().contains(&part[..8])), "{:?}", window);
        prop_assert_eq!(window.last().unwrap(), "ready");
    }

    #[test]
    fn a_cut_never_leaves_part_of_a_secret(padding in 950usize..1010) {
        let line = format!("{} postgres://app:hunter2hunter2hunter2@db/main {}", "x".repeat(padding), "y ".repeat(50));
        prop_assert!(!scrub::line(line.as_bytes()).contains("hunt"));
    }

    #[test]
    fn a_shell_reads_an_operand_back_as_it_was(operand in "[ -~é]{0,20}") {
        let words = shlex::split(&text::command("rm", &[&operand])).unwrap();
        let expected = if operand.starts_with('-') { vec!["rm", "--", &operand] } else { vec!["rm", &operand] };
        prop_assert_eq!(words, expected);
    }

    #[test]
    fn any_text_is_read_without_a_panic_and_shown_on_one_line(line in "(\\PC|[0-9:./ \\x00-\\x1f]|port |\\x1b\\[|PRIVATE KEY-----){0,40}") {
        let mut lines = [scrub::line(line.as_bytes())];
        scrub::mask_keys(&mut lines);
        prop_assert!(clues::ports(&line).iter().all(|port| line.contains(&port.to_string())));
        prop_assert!(!text::escape(&lines[0]).contains(['\n', '\r', '\x1b', '\0']));
    }

    #[test]
    fn version_orders_are_antisymmetric(a in "[0-9ab.~^+:-]{0,8}", b in "[0-9ab.~^+:-]{0,8}") {
        for scheme in [Scheme::Dpkg, Scheme::Rpm] {
            prop_assert_eq!(scheme.compare(&a, &b), scheme.compare(&b, &a).reverse());
            prop_assert!(scheme.compare(&a, &a).is_eq());
        }
    }

    #[test]
    fn a_normalised_path_has_no_way_up(path in "(/(a|b|\\.|\\.\\.|)){1,8}") {
        let clean = allow::normalise(path.as_ref());
        prop_assert!(clean.is_absolute() && !clean.to_string_lossy().contains('.'));
    }
}
