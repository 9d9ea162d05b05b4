//! Programs that take code: shells, other languages and database clients.

use super::{Printed, Run};
use crate::catalog::{DOWNLOAD_RUN, FORK_BOMB};
use crate::guard::{Certainty, Checked};
use crate::shell::Shell;
use crate::shell::options::Options;
use crate::shell::state::FOLDER;
use crate::shell::text::{BREAK, FETCHED, LOCAL, UNKNOWN, derived, is_known};
use crate::words::one_of;
use crate::{Dialect, sql};

fn is_input(file: &str) -> bool {
    one_of!(file, "-" "/dev/stdin" "/dev/fd/0" "/proc/self/fd/0")
}

/// The options of `ssh` that take a value.
pub(super) const SSH_VALUED: &str = "-i -p -l -o -F -J -L -R -D -b -c -E -e -m -O -Q -S -W -w -B -I";

impl Shell<'_> {
    /// Follows text that a shell is given as code.
    pub(in crate::shell) fn code(&mut self, code: &str, stdin: &str) -> Checked<String> {
        let was = std::mem::replace(&mut self.evaluating, code.contains(LOCAL));
        let output = self.script(code, stdin);
        self.evaluating = was;
        output
    }

    pub(super) fn code_from_input(&mut self, stdin: &str) -> Checked<String> {
        self.code(stdin, "")
    }

    /// A script that this same command wrote is followed; one that was there before is not ours to read.
    fn script_file(&mut self, file: &str, stdin: &str) -> Checked<String> {
        if is_input(file) {
            return self.code_from_input(stdin);
        }
        let script = self.content(file)?;
        if script.trim().chars().all(|c| c == UNKNOWN) && !file.starts_with("/dev/fd/") {
            return Ok(derived([]));
        }
        self.code(&script, stdin)
    }

    pub(super) fn run_written_file(&mut self, script: &str, arguments: &[String], stdin: &str) -> Checked {
        let first = script.lines().next().unwrap_or_default();
        if first.starts_with("#!") && !first.contains("sh") || script.trim().chars().all(|c| c == UNKNOWN) {
            return Ok(());
        }
        self.subshell(|shell| {
            shell.set("@", arguments.join(&BREAK.to_string()));
            shell.code(script, stdin).map(drop)
        })
    }

    pub(super) fn interpret(&mut self, run: &Run<'_>, code_options: &str) -> Printed {
        let Run { options, stdin, .. } = run;
        let inline: Vec<_> = options.values(code_options).collect();
        let (code, input) = match options.rest.first() {
            _ if !inline.is_empty() => (inline.join("\n"), *stdin),
            Some(url) if url.starts_with("http://") || url.starts_with("https://") => (FETCHED.to_string(), ""),
            Some(file) if !is_input(file) => (self.content(file)?, ""),
            _ => ((*stdin).to_owned(), ""),
        };
        if code.trim_start().starts_with(FETCHED) {
            self.guard.flag(DOWNLOAD_RUN, run.name)?;
        }
        if !inline.is_empty() && one_of!(run.name, "perl" "ruby") && options.has("-n -p") && !options.has("-i") {
            options.rest.iter().try_for_each(|file| self.expose(file, false))?;
        }
        self.foreign_code(&code, input).map(|()| None)
    }

    /// We do not parse other languages. This reads the plain cases: a literal given straight to a telling call.
    fn foreign_code(&mut self, code: &str, stdin: &str) -> Checked {
        self.spend(code.len())?;
        let calls = |name: &str| {
            code.match_indices(name)
                .any(|(at, _)| !code[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_' || c == '.'))
        };
        let evaluates = ["exec(", "eval(", "eval ", "iex"].into_iter().any(calls);
        let downloads = ["urlopen(", "requests.get(", "fetch(", "file_get_contents('http", "file_get_contents(\"http"];
        if evaluates
            && (stdin.contains(FETCHED) || code.len() < 400 && downloads.iter().any(|call| code.contains(call)))
        {
            self.guard.flag(DOWNLOAD_RUN, "")?;
        }
        let loops = ["while fork", "while 1", "while True", "while(1)", "loop"].iter().any(|text| code.contains(text));
        if code.len() < 100 && loops && (calls("fork") || code.contains("os.fork()")) {
            self.guard.flag(FORK_BOMB, "")?;
        }
        for (at, _) in code.match_indices('(') {
            let call = code[..at].rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
            let rest = &code[at + 1..];
            let Some(quote) = rest.chars().next().filter(|c| matches!(c, '"' | '\'')) else { continue };
            let (literal, after) = rest[1..].split_once(quote).unwrap_or_default();
            match call {
                "system" | "popen" | "execSync" | "shell_exec" | "passthru" | "getoutput" | "check_output" | "run"
                | "call" => {
                    self.tentatively(|shell| shell.script(literal, ""))?;
                }
                "rmtree" | "rm_rf" | "rmSync" if after.starts_with([')', ',']) => self.delete(literal, true)?,
                "open" | "read" | "readFileSync" | "file_get_contents" | "readfile"
                    if !after.trim_start_matches([',', ' ', '"', '\'']).starts_with(['w', 'a']) =>
                {
                    self.expose(literal, false)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn query(&mut self, run: &Run<'_>, names: &str) -> Printed {
        let (dialect, operands) = match run.name {
            "psql" => (Dialect::Postgres, &[][..]),
            "mysql" | "mariadb" => (Dialect::Mysql, &[][..]),
            _ => (Dialect::Sqlite, run.options.operands.get(1..).unwrap_or_default()),
        };
        let guard = crate::guard::Guard { sql_dialect: Some(dialect), ..*self.guard };
        for text in run.options.values(names).chain(operands.iter().copied()).chain([run.stdin]) {
            self.spend(text.len() * 4)?;
            // Lines such as `\dt` and `.tables` are the client's own.
            let (own, lines): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with(['\\', '.']));
            for line in own {
                let escape = ["\\! ", ".shell ", ".system "].iter().find_map(|start| line.strip_prefix(start));
                escape.map(|code| self.subshell(|shell| shell.code(code, ""))).transpose()?;
            }
            sql::check(&guard, &lines.join("\n").replace([UNKNOWN, FETCHED, LOCAL], "x"), Certainty::Maybe)?;
        }
        Ok(None)
    }
}

pub(super) fn shell(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    // `+x` is an option too.
    let arguments: Vec<_> = run
        .arguments
        .iter()
        .map(|word| word.strip_prefix('+').map_or_else(|| word.clone(), |rest| format!("-{rest}")))
        .collect();
    let options = Options::new(&arguments, "-o -O --rcfile --init-file", 0);
    let rest = &run.arguments[arguments.len() - options.rest.len()..];
    if options.has("-n --version") && !options.has("-c") {
        return Ok(None);
    }
    shell.subshell(|shell| {
        let given = rest.get(if options.has("-c") { 2 } else { usize::from(!options.has("-s")) }..).unwrap_or_default();
        shell.set_all("@", if given.is_empty() { Vec::new() } else { vec![given.join(&BREAK.to_string())] });
        match rest {
            [code, others @ ..] if options.has("-c --command") => {
                shell.set_all("0", others.first().cloned().into_iter().collect());
                shell.code(code, run.stdin)
            }
            [file, ..] if !options.has("-s") => shell.script_file(file, run.stdin),
            _ => shell.code_from_input(run.stdin),
        }
        .map(Some)
    })
}

pub(super) fn eval(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let words = run.arguments.strip_prefix(&["--".to_owned()]).unwrap_or(run.arguments);
    shell.code(&words.join(" "), run.stdin).map(Some)
}

pub(super) fn source(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    run.options.operands.first().map(|file| shell.script_file(file, run.stdin)).transpose()
}

pub(super) fn input_as_script(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    shell.subshell(|shell| shell.code_from_input(run.stdin)).map(Some)
}

pub(super) fn ssh(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let line = Options::new(run.arguments, SSH_VALUED, 1).rest.join(" ");
    shell.subshell(|shell| {
        let home = shell.home().to_owned();
        shell.set(FOLDER, home);
        if line.is_empty() { shell.code_from_input(run.stdin) } else { shell.code(&line, run.stdin) }
    })?;
    Ok(None)
}

/// `trap`, `alias`, `tmux` and `screen`: some operand is a command line, to be run later or elsewhere.
pub(super) fn each_operand_as_line(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    for (at, word) in run.arguments.iter().enumerate() {
        let line = word.split_once('=').filter(|_| run.name == "alias").map_or(&**word, |(_, line)| line);
        if line.contains(' ') {
            shell.tentatively(|shell| shell.code(line, ""))?;
        } else if at < 8 && is_known(word) && one_of!(run.name, "tmux" "screen") && super::family(word).is_some() {
            shell.tentatively(|shell| shell.run(&run.arguments[at..], ""))?;
        }
    }
    Ok(None)
}

pub(super) fn awk(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let program = run.options.operands.first().copied().unwrap_or_default();
    shell.foreign_code(program, "").map(|()| None)
}
