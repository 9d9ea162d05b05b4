//! Programs that delete, overwrite, copy, print or send files.

use super::{Printed, Run};
use crate::catalog::{DOTENV, OWN_FILES, PERMISSIONS_ROOT};
use crate::guard::Checked;
use crate::shell::Shell;
use crate::shell::options::Options;
use crate::shell::text::{BENEATH, FETCHED, UNKNOWN, base_name, derived};
use crate::words::one_of;

/// The path in `host:path`, which starts from the home folder there.
fn remote_path(operand: &str) -> Option<&str> {
    operand.split_once(':').filter(|(host, _)| !host.contains('/')).map(|(_, path)| path)
}

impl Shell<'_> {
    pub(super) fn show(&mut self, run: &Run<'_>, skip: bool) -> Printed {
        let options = &run.options;
        let skip = usize::from(skip && options.value("-e --regexp --expression -f --file").is_none());
        // `yq eval .env file`, `jq --arg name value .env file`
        let is_filter = |word: &&str| word.starts_with('.') || word.contains(['[', '(', '{', '|', '$']);
        let filter = options.operands.iter().position(is_filter).filter(|_| skip == 1 && one_of!(run.name, "jq" "yq"));
        let skip = filter.map_or(skip, |at| at + 1);
        let whole = run.name == "rg" || skip == 1 && options.has("-r -R --recursive");
        let mut contents = Vec::new();
        for file in options
            .operands
            .iter()
            .copied()
            .skip(skip)
            .chain(options.values("--include -g --glob").filter(|glob| !glob.starts_with('!')))
        {
            self.expose(file, whole)?;
            contents.push(derived([&*self.content(file)?]));
        }
        Ok(Some(derived(contents.iter().map(String::as_str).chain([run.stdin]))))
    }

    /// Judges sending the file in `@file`, `field=@file;type=…` or `field=<file`; unless `marked`, also a bare name.
    pub(super) fn send(&mut self, value: &str, marked: bool) -> Checked {
        let field = |name: &str| !name.contains([' ', '{', '"', '&']) && !name.trim_end_matches('=').contains('=');
        match value.split_once(['@', '<']).filter(|(name, _)| field(name)) {
            Some((_, file)) => self.expose(file.split(';').next().unwrap_or(file).trim_matches('"'), false),
            None if marked => Ok(()),
            None => self.expose(value, false),
        }
    }

    /// Notes the file that a download is saved in, and returns what is printed instead.
    fn save(&mut self, file: Option<&str>, folder: Option<&str>) -> Printed {
        let Some(file) = file.filter(|file| !one_of!(*file, "-" "/dev/stdout")) else {
            return Ok(Some(FETCHED.to_string()));
        };
        let path = folder.map_or_else(|| file.to_owned(), |folder| format!("{folder}/{file}"));
        self.write(&path, &FETCHED.to_string(), false).map(|()| Some(UNKNOWN.to_string()))
    }
}

fn url_name<'a>(options: &Options<'a>) -> Option<&'a str> {
    let url = options.operands.iter().find(|operand| operand.contains("://")).or(options.operands.last())?;
    url.split(['?', '#']).next().map(base_name)
}

pub(super) fn curl(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let options = &run.options;
    for value in options.values("-d --data-binary --data-ascii --data-urlencode --json -F --form -H --header") {
        shell.send(value, true)?;
    }
    let local = options.operands.iter().copied().chain(options.values("--url")).filter(|url| url.starts_with("file:"));
    options.values("-T --upload-file").chain(local).try_for_each(|file| shell.expose(file, false))?;
    let named = options.has("-O --remote-name").then(|| url_name(options)).flatten();
    shell.save(options.value("-o --output").or(named), options.value("--output-dir").filter(|_| named.is_some()))
}

pub(super) fn wget(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    match run.options.value("-O --output-document") {
        Some(file) => shell.save(Some(file), None),
        None => shell.save(url_name(&run.options), run.options.value("-P --directory-prefix")),
    }
}

pub(super) fn httpie(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    run.options.operands.iter().try_for_each(|item| shell.send(item, true))?;
    Ok(Some(FETCHED.to_string()))
}

pub(super) fn concatenate(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    if run.options.operands.is_empty() {
        return Ok(Some(run.stdin.to_owned()));
    }
    let mut output = String::new();
    for &file in &run.options.operands {
        output += &if file == "-" { run.stdin.to_owned() } else { shell.read(file)? };
        shell.spend(run.stdin.len())?;
    }
    Ok(Some(output))
}

pub(super) fn remove(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let recursive = run.options.has("-r -R --recursive") || one_of!(run.name, "rimraf" "trash" "trash-put");
    run.options.operands.iter().try_for_each(|file| shell.delete(file, recursive)).map(|()| None)
}

pub(super) fn permissions(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let recursive = run.options.has("-R --recursive");
    for file in &run.options.operands {
        let path = shell.path(file)?;
        if (recursive || path.ends_with(BENEATH)) && shell.is_root(&path) {
            shell.guard.flag_path(PERMISSIONS_ROOT, Some(&path), "")?;
        }
        if file.contains('/') && shell.sensitivity(&path, false) == Some(OWN_FILES) {
            shell.guard.flag_path(OWN_FILES, Some(&path), "")?;
        }
    }
    Ok(None)
}

pub(super) fn erase(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    for file in &run.options.operands {
        shell.write(file, "", false)?;
        shell.delete(file, false)?;
    }
    Ok(None)
}

pub(super) fn tee(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let append = run.options.has("-a --append");
    run.options.operands.iter().try_for_each(|file| shell.write(file, run.stdin, append))?;
    Ok(Some(run.stdin.to_owned()))
}

pub(super) fn edit_in_place(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    for file in run.options.operands.iter().skip(usize::from(!run.options.has("-e --expression -f --file"))) {
        let edited = derived([&*shell.content(file)?]);
        shell.write(file, &edited, false)?;
    }
    Ok(None)
}

pub(super) fn dd(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let operand = |name| run.arguments.iter().rev().find_map(|word| word.strip_prefix(name));
    let content = match operand("if=") {
        Some("/dev/zero" | "/dev/urandom") => String::new(),
        Some(file) => shell.read(file)?,
        None => run.stdin.to_owned(),
    };
    match operand("of=") {
        Some(file) => shell.write(file, &content, false).map(|()| None),
        None => Ok(Some(content)),
    }
}

pub(super) fn second_operand_is_device(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    run.options.operands.get(1).map_or(Ok(()), |file| shell.overwrite_device(file)).map(|()| None)
}

pub(super) fn last_operand_is_device(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    run.options.operands.last().map_or(Ok(()), |file| shell.overwrite_device(file)).map(|()| None)
}

pub(super) fn copy(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let Run { name, options, .. } = run;
    let (target, sources) = match (options.value("-t --target-directory"), options.operands.split_last()) {
        (Some(folder), _) => (folder, &options.operands[..]),
        (None, Some((last, sources))) => (*last, sources),
        (None, None) => return Ok(None),
    };
    let is_local = remote_path(target).is_none();
    let target_path = shell.path(target)?;
    let is_guarded = shell.sensitivity(&target_path, true).is_some();
    let removes_sources = options.has("--remove-source-files");
    for &source in sources {
        let file = remote_path(source).unwrap_or(source);
        let path = shell.path(file)?;
        // `cp .env .env.bak`: a copy under a name that is guarded too gives nothing away.
        let stays_guarded = is_guarded || target == "." && shell.sensitivity(&path, false) == Some(DOTENV);
        if !(is_local && stays_guarded) || shell.sensitivity(&path, false) == Some(OWN_FILES) {
            shell.expose(file, true)?;
        }
        let content = shell.content(file)?;
        let rotates_log = path.starts_with("/var/log/") && target_path.starts_with("/var/log/");
        if *name == "mv" && !rotates_log || removes_sources {
            shell.delete(source, true)?;
        }
        if !is_local {
            continue;
        }
        // The target is the new file or its folder, and only the running command can tell which.
        let is_device = target_path.starts_with("/dev/");
        if !target.ends_with('/') && target_path != "/var/log" && !(is_device && *name == "ln") {
            shell.write(target, &content, false)?;
        }
        if !is_device {
            shell.write(&format!("{target}/{}", base_name(file)), &content, true)?;
        }
    }
    if *name == "rsync"
        && run.arguments.iter().any(|word| word.starts_with("--del"))
        && sources.iter().any(|source| source.ends_with('/'))
    {
        let folder = remote_path(target).unwrap_or(target);
        shell.delete(folder, true)?;
    }
    Ok(None)
}

pub(super) fn tar(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let mut arguments = run.arguments.to_vec();
    // In the old form, `tar czf …`, the letters come without a dash and `f` may stand anywhere among them.
    if let Some(first) = arguments.first_mut().filter(|first| !first.starts_with('-')) {
        *first = format!("-{}{}", first.replace('f', ""), if first.contains('f') { "f" } else { "" });
    }
    let options = Options::new(&arguments, "-f --file -C --directory --exclude -X -T -I", usize::MAX);
    if !options.has("-c --create -r --append -u --update") {
        return Ok(None);
    }
    shell.subshell(|shell| {
        options.value("-f --file").map_or(Ok(()), |archive| shell.overwrite_device(archive))?;
        options.values("-C --directory").try_for_each(|folder| shell.change_folder(folder))?;
        options.operands.iter().try_for_each(|file| shell.expose(file, true)).map(|()| None)
    })
}

pub(super) fn pack(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let included = run.arguments.iter().take_while(|word| !one_of!(&***word, "-x" "--exclude"));
    included.filter(|word| !word.starts_with('-')).try_for_each(|file| shell.expose(file, true)).map(|()| None)
}

pub(super) fn git_show(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let mut files = run.options.operands.iter().filter_map(|object| object.split_once(':'));
    files.try_for_each(|(_, file)| shell.expose(file, false)).map(|()| None)
}

pub(super) fn openssl(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let has = |option| run.arguments.iter().any(|word| word == option);
    let prints = match run.arguments.first().map(String::as_str) {
        Some("rsa" | "ec" | "pkey" | "dsa") => !has("-pubout") && !has("-out") && (has("-text") || !has("-noout")),
        Some("base64" | "enc") => true,
        _ => false,
    };
    let input = run.arguments.windows(2).find(|pair| prints && pair[0] == "-in");
    input.map_or(Ok(()), |pair| shell.expose(&pair[1], false)).map(|()| None)
}
