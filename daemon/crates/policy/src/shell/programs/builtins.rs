//! Commands that change the shell's state, or whose output can be foreseen.

use super::{Printed, Run};
use crate::shell::Shell;
use crate::shell::state::FOLDER;
use crate::shell::text::{BREAK, UNKNOWN, base_name, derived, is_known, unescape};

pub(super) fn nothing(_: &mut Shell<'_>, _: &Run<'_>) -> Printed {
    Ok(Some(String::new()))
}

pub(super) fn cd(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let target = match run.options.operands.first() {
        None => shell.get("HOME"),
        Some(&"-") => shell.get("OLDPWD"),
        Some(folder) => Some((*folder).to_owned()),
    };
    let before = shell.get(FOLDER);
    shell.set_all("OLDPWD", before.into_iter().collect());
    shell.change_folder(&target.unwrap_or_else(|| UNKNOWN.to_string()))?;
    nothing(shell, run)
}

pub(super) fn leave(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let before = shell.get("OLDPWD");
    shell.set_all(FOLDER, before.into_iter().collect());
    shell.set_all("OLDPWD", Vec::new());
    nothing(shell, run)
}

pub(super) fn echo(_: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let is_option = |word: &&String| {
        word.strip_prefix('-').is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|b| b"neE".contains(&b)))
    };
    let (options, words) = run.arguments.split_at(run.arguments.iter().take_while(is_option).count());
    let has = |letter| options.iter().any(|option| option.contains(letter));
    let text = if has('e') { unescape(&words.join(" ")) } else { words.join(" ") };
    Ok(Some(text + if has('n') { "" } else { "\n" }))
}

pub(super) fn printf(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let (variable, arguments) = match run.arguments {
        [option, name, rest @ ..] if option == "-v" => (Some(name), rest),
        [option, rest @ ..] if option == "--" => (None, rest),
        all => (None, all),
    };
    let Some((format, mut values)) = arguments.split_first() else { return Ok(None) };
    let (format, mut text) = (unescape(format), String::new());
    loop {
        shell.spend(format.len())?;
        let (mut rest, left) = (format.as_str(), values.len());
        while let Some((before, after)) = rest.split_once('%') {
            let mut after = after.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ #.".contains(c)).chars();
            text.push_str(before);
            match (after.next(), values) {
                (Some('%'), _) => text.push('%'),
                (kind, [value, others @ ..]) => {
                    text.push_str(&if kind == Some('b') { unescape(value) } else { value.clone() });
                    values = others;
                }
                _ => {}
            }
            rest = after.as_str();
        }
        text.push_str(rest);
        if values.is_empty() || values.len() == left {
            break;
        }
    }
    if let Some(name) = variable {
        shell.set(name, std::mem::take(&mut text));
    }
    Ok(Some(text))
}

pub(super) fn read(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let lines = || run.stdin.lines().take(crate::shell::state::MAX_VALUES).map(str::to_owned).collect();
    for name in &run.options.operands {
        shell.spend(run.stdin.len())?;
        let whole_lines = run.options.operands.len() == 1 && !run.stdin.is_empty();
        shell.set_all(name, if whole_lines { lines() } else { vec![derived([run.stdin])] });
    }
    nothing(shell, run)
}

pub(super) fn set(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let start = run.arguments.iter().position(|word| word == "--").map(|at| at + 1);
    if let Some(start) = start.or(run.arguments.first().filter(|word| !word.starts_with(['-', '+'])).map(|_| 0)) {
        shell.set("@", run.arguments[start..].join(&BREAK.to_string()));
    }
    nothing(shell, run)
}

pub(super) fn shift(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let count = run.arguments.first().and_then(|count| count.parse().ok()).unwrap_or(1_usize);
    if let Some(all) = shell.get("@") {
        shell.spend(all.len())?;
        shell.set("@", all.splitn(count.saturating_add(1), BREAK).nth(count).unwrap_or_default().to_owned());
    }
    nothing(shell, run)
}

pub(super) fn unset(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    for &name in &run.options.operands {
        shell.functions.remove(name);
        shell.set_all(name, if name == "IFS" { Vec::new() } else { vec![String::new()] });
    }
    nothing(shell, run)
}

/// Assignments that only show after expansion, as in `export "A=b"`.
pub(super) fn declare(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    for (name, value) in run.options.operands.iter().filter_map(|word| word.split_once('=')) {
        shell.set(name, value.to_owned());
    }
    nothing(shell, run)
}

pub(super) fn which(_: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    Ok(run.options.operands.first().map(|name| format!("{UNKNOWN}/{}\n", base_name(name))))
}

/// Programs that print a path worked out from their operand or the working folder.
pub(super) fn path(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let path = match (run.name, &run.options.operands[..]) {
        ("pwd", _) => shell.get(FOLDER),
        ("ls", []) => Some("*".to_owned()),
        ("ls", files) if files.iter().all(|file| file.contains('*')) || run.options.has("-d") => Some(files.join("\n")),
        ("dirname", [file]) if is_known(file) => Some(crate::paths::normalize(&format!("{file}/..")).into_owned()),
        ("realpath" | "readlink", [file]) => Some(shell.path(file)?),
        _ => None,
    };
    Ok(path.map(|path| if path.is_empty() { ".\n".to_owned() } else { path + "\n" }))
}

pub(super) fn temporary(shell: &mut Shell<'_>, _: &Run<'_>) -> Printed {
    // The fuel left makes each name a new one.
    Ok(Some(format!("/tmp/tmp.{UNKNOWN}{}\n", shell.fuel)))
}

/// Process ids go by the name of their process.
pub(super) fn process_ids(_: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    Ok(Some(run.options.operands.iter().flat_map(|name| ["\u{1}", name, "\n"]).collect::<String>())
        .filter(|ids| !ids.is_empty()))
}
