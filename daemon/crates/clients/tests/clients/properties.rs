use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::{imported, installed, uninstalled};

#[derive(Clone, Debug)]
struct Style {
    indent: &'static str,
    crlf: bool,
    bom: bool,
    trailing_commas: bool,
    spread_lists: bool,
    comments: bool,
}

type Servers = Vec<Vec<String>>;

fn styles() -> impl Strategy<Value = Style> {
    (prop::sample::select(vec!["  ", "    ", "\t"]), any::<[bool; 5]>()).prop_map(
        |(indent, [crlf, bom, trailing_commas, spread_lists, comments])| Style {
            indent,
            crlf,
            bom,
            trailing_commas,
            spread_lists,
            comments,
        },
    )
}

fn servers() -> impl Strategy<Value = Servers> {
    prop::collection::vec(prop::collection::vec("[a-z\"\\\\ é/#*${}-]{0,8}", 1..4), 1..4)
}

impl Style {
    fn comment(&self, mark: &str) -> String {
        if self.comments { format!(" {mark} note") } else { String::new() }
    }

    fn items(&self, items: Vec<String>, depth: usize, mark: &str) -> String {
        let (indent, last) = (self.indent.repeat(depth), items.len() - 1);
        let line = |(at, item): (usize, String)| {
            let comma = if at < last || self.trailing_commas { "," } else { "" };
            let above = if self.comments { format!("{indent}{mark} note\n") } else { String::new() };
            format!("{above}{indent}{item}{comma}{}\n", self.comment(mark))
        };
        format!("\n{}{}", items.into_iter().enumerate().map(line).collect::<String>(), self.indent.repeat(depth - 1))
    }

    fn list(&self, words: &[String], depth: usize, mark: &str) -> String {
        let words: Vec<_> = words.iter().map(|word| Value::from(word.as_str()).to_string()).collect();
        format!("[{}]", if self.spread_lists { self.items(words, depth, mark) } else { words.join(", ") })
    }

    fn saved(&self, text: &str) -> String {
        format!(
            "{}{}",
            if self.bom { "\u{feff}" } else { "" },
            text.replace('\n', if self.crlf { "\r\n" } else { "\n" })
        )
    }

    fn jsonc(&self, servers: &Servers) -> String {
        let server = |(at, args): (usize, &Vec<String>)| {
            let keys = vec!["\"command\": \"x\"".into(), format!("\"args\": {}", self.list(args, 4, "//"))];
            format!("\"s{at}\": {{{}}}", self.items(keys, 3, "//"))
        };
        let servers = self.items(servers.iter().enumerate().map(server).collect(), 2, "//");
        self.saved(&format!(
            "{{{}}}\n",
            self.items(vec![format!("\"mcpServers\": {{{servers}}}"), "\"z\": 1e3".into()], 1, "//")
        ))
    }

    fn toml(&self, servers: &Servers) -> String {
        let note = self.comment("#");
        let server = |(at, args): (usize, &Vec<String>)| {
            format!(
                "{note}\n[mcp_servers.s{at}]{note}\ncommand = \"x\"{note}\nargs = {}{note}\n",
                self.list(args, 1, "#")
            )
        };
        self.saved(&format!("z = 1e3\n{}[last]\n{note}\n", servers.iter().enumerate().map(server).collect::<String>()))
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn edits_keep_every_comment_and_line_ending_and_are_undone_to_the_byte(style in styles(), servers in servers()) {
        for (client, old) in [("cursor", style.jsonc(&servers)), ("codex", style.toml(&servers))] {
            let new = imported(client, &installed(client, &old).unwrap()).0;
            prop_assert_eq!(new.matches("\"wrap\"").count(), servers.len());
            prop_assert_eq!(new.matches(" note").count(), old.matches(" note").count());
            prop_assert_eq!(new.matches("\r\n").count(), if style.crlf { new.matches('\n').count() } else { 0 });
            prop_assert_eq!(&imported(client, &installed(client, &new).unwrap()).0, &new);
            prop_assert_eq!(uninstalled(client, &new), old);
        }
    }

    #[test]
    fn a_damaged_file_is_edited_or_refused_with_a_line(
        style in styles(), servers in servers(), cut in any::<prop::sample::Index>(), junk in "[\\]\\[{}\",:=/*#\\\\\n.a1]{0,3}"
    ) {
        for (client, mut text) in [("cursor", style.jsonc(&servers)), ("codex", style.toml(&servers))] {
            let at = text.floor_char_boundary(cut.index(text.len()));
            text.replace_range(at..text.ceil_char_boundary(at + 1), &junk);
            match installed(client, &text) {
                Ok(new) => prop_assert!(imported(client, &new).0.contains("/bin/hearthgate")),
                Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error}: {text}"),
            }
        }
    }
}
