//! Looks a program up in the table and carries out what its rows say.

mod builtins;
mod files;
mod find;
mod interpreters;
mod system;
mod table;

use std::collections::HashMap;
use std::sync::LazyLock;

use table::{Does, Row};

use super::Shell;
use super::options::Options;
use super::text::{FETCHED, LOCAL, base_name, derived, is_known};
use crate::catalog::{DOWNLOAD_RUN, DYNAMIC_PROGRAM};
use crate::guard::Checked;
use crate::words::{listed, one_of};

/// One program being run.
struct Run<'a> {
    name: &'a str,
    arguments: &'a [String],
    options: Options<'a>,
    stdin: &'a str,
}

/// What a program prints, where its row knows.
type Printed = Checked<Option<String>>;

static ROWS: LazyLock<HashMap<&str, Vec<&Row>>> = LazyLock::new(|| {
    let mut rows: HashMap<_, Vec<_>> = HashMap::new();
    for row in table::ROWS {
        row.names.split_ascii_whitespace().for_each(|name| rows.entry(name).or_default().push(row));
    }
    rows
});

/// The name that the table knows a program by: `mkfs` for `mkfs.ext4`, `python` for `python3.12`.
fn family(name: &str) -> Option<(&'static str, &'static [&'static Row])> {
    let stem = name.split('.').next().filter(|stem| *stem == "mkfs" || name.ends_with(".exe"));
    let unnumbered = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let found = [Some(name), stem, Some(unnumbered).filter(|name| name.len() > 2)]
        .into_iter()
        .flatten()
        .find_map(|name| ROWS.get_key_value(name));
    found.map(|(name, rows)| (*name, rows.as_slice()))
}

impl Shell<'_> {
    /// Judges a program with its arguments, and returns what it prints.
    pub(super) fn run(&mut self, words: &[String], stdin: &str) -> Checked<String> {
        let Some((program, arguments)) = words.split_first() else { return Ok(String::new()) };
        self.spend(16 * words.len() + words.iter().map(String::len).sum::<usize>() / 4)?;
        let name = base_name(program);
        let is_pattern = name.contains(['*', '?']) && name.len() > 1 || name.contains('[') && name.contains(']');
        let is_excused = self.tentative || self.evaluating && name.chars().all(|c| c == LOCAL);
        if name.contains(FETCHED) {
            self.guard.flag(DOWNLOAD_RUN, "")?;
        } else if (!is_known(name) || is_pattern) && !is_excused {
            self.guard.flag(DYNAMIC_PROGRAM, "")?;
        }
        if program.contains('/') {
            let path = self.path(program)?;
            if let Some(script) = self.files.get(&path).cloned() {
                self.run_written_file(&script, arguments, stdin)?;
            }
            if path.starts_with("/etc/init.d/") || path.starts_with("/etc/rc.d/") {
                return self
                    .deeper(|shell| shell.run(&[&["service".to_owned(), name.to_owned()], arguments].concat(), stdin));
            }
        }
        let unknown = || derived(arguments.iter().map(String::as_str).chain([stdin]));
        let Some((name, rows)) = family(name) else {
            let sets_up =
                !program.starts_with('.') && prints_set_up_code(name, arguments) && !unknown().contains(FETCHED);
            return Ok(if sets_up { LOCAL.to_string() } else { unknown() });
        };
        let mut printed = None;
        for row in rows {
            let Some(arguments) = row.after_subcommand(arguments) else { continue };
            let run = Run { name, arguments, options: Options::new(arguments, row.valued, row.does.operands()), stdin };
            let asks_for_help = run.options.has("--help") && arguments.len() == 1;
            if row.when.split(" + ").all(|group| group.is_empty() || run.options.says(group))
                && (row.unless.is_empty() || !run.options.says(row.unless))
                && !asks_for_help
            {
                printed = self.deeper(|shell| shell.carry_out(row, &run))?.or(printed);
            }
        }
        Ok(printed.unwrap_or_else(|| if prints_set_up_code(name, arguments) { LOCAL.to_string() } else { unknown() }))
    }

    fn carry_out(&mut self, row: &Row, run: &Run<'_>) -> Printed {
        let Run { options, stdin, .. } = run;
        match row.does {
            Does::Break(rule) => self.guard.flag(rule, run.name).map(|()| None),
            Does::Wrap(_) => self.wrap(run),
            Does::WrapElsewhere(_) => self.subshell(|shell| {
                shell.set_all(
                    super::state::FOLDER,
                    options.value("-w --workdir").map(str::to_owned).into_iter().collect(),
                );
                let entry = options.value("--entrypoint").map(str::to_owned);
                let words = options.rest.iter().skip_while(|word| *word == "--").cloned();
                shell.run(&entry.into_iter().chain(words).collect::<Vec<_>>(), stdin).map(Some)
            }),
            Does::RunLine(_) => self.subshell(|shell| shell.code(&options.rest.join(" "), stdin)).map(Some),
            Does::RunOption(names) => match options.value(names) {
                Some(code) => self.subshell(|shell| shell.code(code, stdin)).map(Some),
                None => Ok(None),
            },
            Does::Format => options.operands.iter().try_for_each(|file| self.overwrite_device(file)).map(|()| None),
            Does::Show { skip } => self.show(run, skip),
            Does::SendOption(names) => {
                options.values(names).try_for_each(|value| self.send(value, false)).map(|()| None)
            }
            Does::Download => Ok(Some(FETCHED.to_string())),
            Does::Interpret(names) => self.interpret(run, names),
            Does::Query(names) => self.query(run, names),
            Does::Other(handler) => handler(self, run),
        }
    }

    fn wrap(&mut self, run: &Run<'_>) -> Printed {
        let is_setting =
            |word: &&String| word.split_once('=').is_some_and(|(name, _)| !name.contains('/')) || *word == "-";
        let (settings, words) = run.options.rest.split_at(run.options.rest.iter().take_while(is_setting).count());
        let folder = match run.name {
            "env" => run.options.value("-C --chdir"),
            "sudo" => run.options.value("-D --chdir"),
            _ => None,
        };
        let follow = |shell: &mut Self| {
            settings
                .iter()
                .filter_map(|word| word.split_once('='))
                .for_each(|(name, value)| shell.set(name, value.to_owned()));
            folder.map_or(Ok(()), |folder| shell.change_folder(folder))?;
            match words {
                [] if listed("sudo doas", run.name) && run.options.has("-s -i --shell --login") => {
                    shell.code_from_input(run.stdin)
                }
                [] => Ok(derived([])),
                // `sudo -s 'a; b'`, `flock file -c 'a; b'`
                [line] if run.options.has("-s -i") && run.name == "sudo" => shell.code(line, run.stdin),
                _ => shell.run(words, run.stdin),
            }
        };
        if one_of!(run.name, "command" "builtin") { follow(self) } else { self.subshell(follow) }.map(Some)
    }
}

/// Whether this is a well-known way to print shell code for `eval` or `source`.
fn prints_set_up_code(name: &str, arguments: &[String]) -> bool {
    let asks = |word: &String| {
        word.contains("completion")
            || one_of!(&**word, "init" "hook" "shellenv" "env" "activate" "docker-env" "--bash" "--zsh")
    };
    listed(table::PRINT_SET_UP_CODE, name) || arguments.iter().take(3).any(asks)
}
