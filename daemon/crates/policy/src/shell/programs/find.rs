//! Programs that run another on a list of names: `find`, `xargs` and `parallel`.

use super::{Printed, Run};
use crate::guard::Checked;
use crate::shell::Shell;
use crate::shell::options::Options;
use crate::shell::text::{BENEATH, UNKNOWN};
use crate::words::one_of;

/// What `find` lists under each starting point, as a path from there.
fn found(expression: &[String]) -> Vec<String> {
    let (mut names, mut narrowed, mut aged) = (Vec::new(), false, false);
    let mut words = expression.iter().map(String::as_str).take_while(|word| !is_action(word)).peekable();
    let mut negated = false;
    while let Some(word) = words.next() {
        let value = words.peek().copied().unwrap_or_default();
        match word {
            _ if negated => {}
            "-name" | "-iname" if value != "*" => names.push(value.to_owned()),
            "-path" | "-ipath" | "-wholename" | "-regex" | "-iregex" => narrowed |= !one_of!(value, "*" ".*"),
            "-mtime" | "-atime" | "-ctime" | "-mmin" | "-amin" | "-cmin" => aged = true,
            "-empty" | "-size" | "-newer" | "-newermt" | "-user" | "-group" | "-uid" | "-nouser" | "-perm"
            | "-inum" | "-xtype" | "-lname" | "-samefile" | "-links" => narrowed = true,
            "-type" => narrowed |= one_of!(value, "l" "s" "p"),
            // What came before picks what to leave out.
            "-prune" => (names, narrowed) = (Vec::new(), false),
            _ => {}
        }
        negated = one_of!(word, "!" "-not");
    }
    match () {
        // Clearing out old files is housekeeping, as deleting rotated logs is.
        () if aged || narrowed && names.is_empty() => vec![format!("{UNKNOWN}/{UNKNOWN}.old")],
        () if names.is_empty() => vec![BENEATH.to_string()],
        () => names
            .iter()
            .flat_map(|name| {
                [format!("{BENEATH}/{name}")]
                    .into_iter()
                    .chain(name.starts_with(|c: char| c != '*').then(|| name.clone()))
            })
            .collect(),
    }
}

fn is_action(word: &str) -> bool {
    one_of!(word, "-delete" "-exec" "-execdir" "-ok" "-okdir")
}

pub(super) fn find(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let arguments =
        &run.arguments[run.arguments.iter().take_while(|word| one_of!(&***word, "-H" "-L" "-P" "--")).count()..];
    let (starts, expression) =
        arguments.split_at(arguments.iter().take_while(|word| !word.starts_with(['-', '(', '!'])).count());
    let here = [".".to_owned()];
    let names = found(expression);
    let mut paths = Vec::new();
    for start in if starts.is_empty() { &here } else { starts } {
        for name in &names {
            shell.spend(start.len() + name.len() + 64)?;
            paths.push(format!("{start}/{name}"));
        }
    }
    let mut output = None;
    let mut words = expression.iter();
    while let Some(word) = words.next() {
        if word == "-delete" {
            paths.iter().try_for_each(|path| shell.delete(path, false))?;
        } else if is_action(word) {
            let command: Vec<_> = words.by_ref().take_while(|word| !one_of!(&***word, ";" "+")).cloned().collect();
            *output.get_or_insert_with(String::new) += &run_each(shell, &command, "{}", &paths)?;
        }
    }
    Ok(Some(output.unwrap_or_else(|| paths.join("\n") + "\n")))
}

fn run_each(shell: &mut Shell<'_>, command: &[String], slot: &str, items: &[String]) -> Checked<String> {
    let mut output = String::new();
    for item in items {
        let size = |word: &String| word.len() + word.matches(slot).count() * item.len() + 16;
        shell.spend(16 + command.iter().map(size).sum::<usize>())?;
        let words: Vec<_> = command.iter().map(|word| word.replace(slot, item)).collect();
        output += &shell.subshell(|shell| shell.run(&words, ""))?;
    }
    Ok(output)
}

fn items(shell: &mut Shell<'_>, input: &str, separates: fn(char) -> bool) -> Checked<Vec<String>> {
    let mut items = Vec::new();
    for item in input.split(separates).filter(|item| !item.is_empty()) {
        shell.spend(item.len() + 64)?;
        items.push(item.trim_matches(['"', '\'']).to_owned());
    }
    Ok(if items.is_empty() { vec![UNKNOWN.to_string()] } else { items })
}

pub(super) fn xargs(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let valued = "-I -n -P -d -a -E -L -s --max-args --max-procs --delimiter --arg-file";
    let options = Options::new(run.arguments, valued, 0);
    let from_file = options.value("-a --arg-file").map(|file| shell.read(file)).transpose()?;
    let input = from_file.as_deref().unwrap_or(run.stdin);
    let slot =
        options.value("-I --replace").or(options.has("-i --replace").then_some("{}")).filter(|slot| !slot.is_empty());
    let whole_lines = slot.is_some() || options.has("-0 --null -d");
    let items = items(shell, input, if whole_lines { |c| c == '\n' || c == '\0' } else { char::is_whitespace })?;
    match slot {
        _ if options.rest.is_empty() => Ok(items.join(" ") + "\n"),
        Some(slot) => run_each(shell, options.rest, slot, &items),
        None => shell.subshell(|shell| shell.run(&[options.rest, &items].concat(), "")),
    }
    .map(Some)
}

pub(super) fn parallel(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let rest = Options::new(run.arguments, "-j --jobs -n -N -a -S --colsep --joblog --block --timeout", 0).rest;
    let (command, given) = rest.split_at(rest.iter().position(|word| word.starts_with(":::")).unwrap_or(rest.len()));
    let input = if given.is_empty() { run.stdin.to_owned() } else { given[1..].join("\n") };
    let line = command.join(" ");
    let line = if line.contains("{}") { line } else { line + " {}" };
    let items = items(shell, &input, |c| c == '\n')?;
    shell.tentatively(|shell| run_each(shell, &["eval".to_owned(), line], "{}", &items)).map(|_| None)
}
