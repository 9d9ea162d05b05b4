//! Shell-Barrier: follows a command as a shell would, without running anything, and judges each program that it reaches.

mod expand;
mod follow;
mod options;
mod programs;
mod state;
mod syntax;
mod targets;
mod text;

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::{Map, Value};

use crate::catalog::SHELL_UNPARSED;
use crate::guard::{Certainty, Checked, Guard};
use text::cleared;

/// The work that following a command may take, in bytes handled, on top of eight for each byte of its text.
const FUEL: usize = 32 << 20;

/// What sibling arguments say about how a command is run.
pub(crate) struct Invocation<'a> {
    pub cwd: Option<&'a str>,
    pub stdin: Option<&'a str>,
    pub environment: Option<&'a Map<String, Value>>,
    /// Further words for the command.
    pub arguments: Vec<String>,
    pub rest_of_line: Option<&'a str>,
}

struct Shell<'a> {
    guard: &'a Guard<'a>,
    /// Each variable's possible values.
    variables: HashMap<String, Vec<String>>,
    /// The values that assignments replaced, to undo them.
    trail: Vec<(String, Vec<String>)>,
    functions: HashMap<String, Rc<syntax::Stage>>,
    calls: Vec<follow::OpenCall>,
    /// How many pipes and background jobs are open.
    forks: usize,
    /// What the command has written to files so far.
    files: HashMap<String, String>,
    /// The current command's input, which `>(…)` is likely to receive.
    piped: String,
    variant: usize,
    variants: usize,
    depth: usize,
    fuel: usize,
    /// The text may never run as it stands (an alias, a function's definition, an argument that may be no command),
    /// so only recognised harm counts.
    tentative: bool,
    /// Inside code that came in part from a local file, as in `eval "$(cat file)"`.
    evaluating: bool,
    /// Inside `export $(…)`, which loads an environment file without showing it.
    exporting: bool,
}

/// Checks a command line or a script.
pub(crate) fn check(guard: &Guard<'_>, text: &str, certainty: Certainty, invocation: &Invocation<'_>) -> Checked {
    let mut line = text.trim_start_matches('\u{feff}').to_owned();
    line.extend(invocation.rest_of_line.into_iter().flat_map(|rest| [" ", rest]));
    if !invocation.arguments.is_empty() {
        // Servers either pass the list as it is, or join it with spaces for a shell.
        let program: Vec<_> = line.split_whitespace().map(str::to_owned).collect();
        check_argv(guard, program, invocation)?;
        let is_operator = |word: &String| crate::words::one_of!(&**word, "|" "&&" "||" ";" ">" ">>" "<");
        let joins = invocation.arguments.iter().any(is_operator);
        for word in &invocation.arguments {
            let plain = joins && is_operator(word)
                || word.bytes().all(|b| b.is_ascii_alphanumeric() || b"~$/{}*._-".contains(&b));
            line = if plain { line + " " + word } else { line + " '" + &word.replace('\'', "'\\''") + "'" };
        }
        line.push('\n');
    }
    let tentative = certainty == Certainty::Maybe;
    let run = |line: &str, tentative| {
        start(guard, invocation, text.len() + 64, tentative, |shell, stdin| shell.script(&cleared(line), stdin))
    };
    if line.contains("\r\n") {
        // Bash keeps the carriage returns; a server may well strip them.
        run(&line, true)?;
        line = line.replace("\r\n", "\n");
    }
    run(&line, tentative)
}

/// Checks a program and its arguments, which no shell will read.
pub(crate) fn check_argv(guard: &Guard<'_>, words: Vec<String>, invocation: &Invocation<'_>) -> Checked {
    let size = words.iter().map(|word| word.len() + 16).sum();
    let words: Vec<_> = words.iter().chain(&invocation.arguments).map(|word| cleared(word).into_owned()).collect();
    start(guard, invocation, size, false, |shell, stdin| {
        // Many servers join the list for a shell after all, and then these mean the home folder.
        let home = |word: &String| {
            ["~", "$HOME", "${HOME}"].iter().find_map(|start| word.strip_prefix(start)).map(str::to_owned)
        };
        let expand = |word: &String| {
            home(word)
                .filter(|rest| rest.is_empty() || rest.starts_with('/'))
                .map(|rest| shell.home().to_owned() + &rest)
        };
        let words: Vec<_> = words.iter().map(|word| expand(word).unwrap_or_else(|| word.clone())).collect();
        shell.run(&words, stdin)
    })
}

fn start(
    guard: &Guard<'_>,
    invocation: &Invocation<'_>,
    size: usize,
    tentative: bool,
    follow: impl FnOnce(&mut Shell<'_>, &str) -> Checked<String>,
) -> Checked {
    let stdin = cleared(invocation.stdin.unwrap_or_default());
    // Many commands may share these, and only the first is given fuel for them.
    let words = invocation.arguments.iter().map(|word| word.len() + 16).sum::<usize>();
    let shared = stdin.len() + words + invocation.rest_of_line.map_or(0, str::len);
    let mut shell = Shell {
        guard,
        variables: HashMap::new(),
        trail: Vec::new(),
        functions: HashMap::new(),
        calls: Vec::new(),
        forks: 0,
        files: HashMap::new(),
        piped: String::new(),
        variant: 0,
        variants: 1,
        depth: 0,
        fuel: guard.shell_fuel.get().unwrap_or(FUEL + 8 * shared) + 8 * size,
        tentative,
        evaluating: false,
        exporting: false,
    };
    for (name, value) in invocation.environment.into_iter().flatten() {
        if let Some(value) = value.as_str().filter(|_| name != state::FOLDER) {
            shell.fuel = shell.fuel.saturating_sub(value.len() + 64);
            shell.set(name, cleared(value).into_owned());
        }
    }
    let mut folders = guard.call.cwd.and_then(|cwd| cwd.to_str()).into_iter().chain(invocation.cwd);
    let entered = folders.try_for_each(|folder| {
        let in_home = folder.strip_prefix('~').map(|rest| format!("{}/{rest}", shell.home()));
        shell.change_folder(&cleared(in_home.as_deref().unwrap_or(folder)))
    });
    let result = entered.and_then(|()| shell.spend(shared)).and_then(|()| follow(&mut shell, &stdin));
    // Work that was only charged so far may have used up the last of it.
    let result = result.and_then(|_| shell.spend(0));
    guard.shell_fuel.set(Some(shell.fuel));
    match result {
        // Running into a limit ends the walk whether or not the owner has lifted the rule.
        Err(finding) if finding.rule == SHELL_UNPARSED && guard.flag(SHELL_UNPARSED, "").is_ok() => Ok(()),
        result => result,
    }
}
