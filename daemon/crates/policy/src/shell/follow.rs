//! Walks the tree. Each step returns what the command would print, as far as that is known.

use std::rc::Rc;

use super::Shell;
use super::syntax::{self, Command, Link, Part, Pipeline, Redirect, Stage, TOO_BIG, TOO_DEEP, Word};
use super::text::{BREAK, FETCHED, UNKNOWN, base_name, is_known};
use crate::catalog::{DYNAMIC_PROGRAM, FORK_BOMB, SHELL_UNPARSED};
use crate::guard::Checked;
use crate::words::one_of;

const COMMAND_COST: usize = 128;

/// A function that is being followed.
pub(super) struct OpenCall {
    body: Rc<Stage>,
    given: Option<String>,
    /// How many pipes and background jobs were open when it began.
    forks: usize,
}

/// The start of `name=value` or `name+=value`: the name, and whether the value is appended.
fn assignment(word: &Word) -> Option<(&str, bool)> {
    let Some(Part::Text { text, quoted: false }) = word.first() else { return None };
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    let closes =
        |part: &Part| matches!(part, Part::Text { text, quoted: false } if text.contains("]=") || text.contains("]+="));
    let assigns = rest.starts_with('=') || rest.starts_with("+=") || rest.starts_with('[') && word.iter().any(closes);
    (assigns && name.starts_with(|c: char| !c.is_ascii_digit())).then_some((name, !rest.starts_with('=')))
}

fn literal(word: &Word) -> &str {
    if let [Part::Text { text, .. }] = &word[..] { text } else { "" }
}

/// The program that a stage names outright.
fn program(stage: &Stage) -> &str {
    match &stage.command {
        Command::Simple(words) => words.iter().find(|word| assignment(word).is_none()).map_or("", literal),
        _ => "",
    }
}

impl Shell<'_> {
    pub(super) fn script(&mut self, text: &str, stdin: &str) -> Checked<String> {
        self.spend(text.len())?;
        let (list, error) = syntax::parse(text, self.depth);
        let output = self.list(&list, stdin)?;
        if let Some(error) = error.filter(|error| !self.tentative || [TOO_BIG, TOO_DEEP].contains(error)) {
            self.guard.flag(SHELL_UNPARSED, error)?;
        }
        Ok(output)
    }

    /// Follows text that may never run as it stands.
    pub(super) fn tentatively<T>(&mut self, follow: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        let was = std::mem::replace(&mut self.tentative, true);
        let result = self.subshell(follow);
        self.tentative = was;
        result
    }

    pub(super) fn list(&mut self, list: &[Pipeline], stdin: &str) -> Checked<String> {
        self.deeper(|shell| {
            let mut output = String::new();
            // Within `a && b && c`, `c` can count on `b`. What comes after the chain, or after `||`, cannot.
            let mut doubtful = None;
            for pipeline in list {
                if pipeline.link != Link::And
                    && let Some(mark) = doubtful.take()
                {
                    shell.merge(mark)?;
                }
                if pipeline.link != Link::First {
                    doubtful.get_or_insert(shell.trail.len());
                }
                output += &shell.pipeline(pipeline, stdin)?;
            }
            doubtful.map_or(Ok(()), |mark| shell.merge(mark))?;
            Ok(output)
        })
    }

    fn pipeline(&mut self, pipeline: &Pipeline, stdin: &str) -> Checked<String> {
        if let ([stage], false) = (&pipeline.stages[..], pipeline.background) {
            return self.stage(stage, stdin);
        }
        self.forks += 1;
        let mut flowing = None;
        for stage in &pipeline.stages {
            flowing = Some(self.subshell(|shell| shell.stage(stage, flowing.as_deref().unwrap_or(stdin)))?);
        }
        self.forks -= 1;
        Ok(flowing.unwrap_or_default())
    }

    /// Follows a stage once for each value that its variables may have.
    fn stage(&mut self, stage: &Stage, stdin: &str) -> Checked<String> {
        let outer = (self.variant, self.variants);
        (self.variant, self.variants) = (0, 1);
        let mark = self.trail.len();
        let mut output = self.redirected(stage, stdin)?;
        while self.variant + 1 < self.variants {
            self.variant += 1;
            // Each variant starts from the state before the first, and what any of them sets is possible afterwards.
            let set: Vec<_> =
                self.trail[mark..].iter().map(|(name, _)| (name.clone(), self.variables[name].clone())).collect();
            self.spend(set.iter().flat_map(|(_, values)| values).map(|value| value.len() + 16).sum())?;
            self.variables.extend(self.trail.drain(mark..).rev());
            output = output + "\n" + &self.redirected(stage, stdin)?;
            for (name, mut values) in set {
                let changed = self.trail[mark..].iter().any(|(other, _)| *other == name);
                self.spend(self.trail.len() - mark)?;
                let now = self.variables.get(&name).filter(|_| changed).into_iter().flatten();
                let more: Vec<_> = now.filter(|value| !values.contains(value)).cloned().collect();
                values.extend(more);
                values.truncate(super::state::MAX_VALUES);
                self.set_all(&name, values);
            }
        }
        (self.variant, self.variants) = outer;
        Ok(output)
    }

    fn redirected(&mut self, stage: &Stage, stdin: &str) -> Checked<String> {
        self.spend(COMMAND_COST + stdin.len() / 8)?;
        let mut input = None;
        let is_private = !stage.redirects.is_empty() && keeps_input_to_itself(stage);
        for redirect in &stage.redirects {
            match redirect {
                Redirect::Here(body) => input = Some(self.string(body.get().map_or(&[], Vec::as_slice))?),
                Redirect::Read(word) => {
                    let file = self.string(word)?;
                    input = Some(if is_private { self.content(&file)? } else { self.read(&file)? });
                }
                Redirect::Write { .. } => {}
            }
        }
        let stdin = input.as_deref().unwrap_or(stdin);
        let mut output = match &stage.command {
            // `$(< file)`
            Command::Simple(words) if words.is_empty() => input.clone().unwrap_or_default(),
            Command::Simple(words) => self.simple(words, stdin)?,
            command => self.compound(command, stdin)?,
        };
        self.spend(output.len())?;
        for redirect in &stage.redirects {
            if let Redirect::Write { target, append, stdout } = redirect {
                self.note_piped(target, &output);
                let mut files = Vec::new();
                self.fields(target, &mut files)?;
                let written = if *stdout { std::mem::take(&mut output) } else { UNKNOWN.to_string() };
                files.iter().try_for_each(|file| self.write(file, &written, *append))?;
            }
        }
        Ok(output)
    }

    fn note_piped(&mut self, word: &Word, flowing: &str) {
        if matches!(word[..], [Part::Process { written: true, .. }]) {
            flowing.clone_into(&mut self.piped);
            self.fuel = self.fuel.saturating_sub(flowing.len());
        }
    }

    fn compound(&mut self, command: &Command, stdin: &str) -> Checked<String> {
        let mut output = String::new();
        match command {
            Command::Simple(words) => return self.simple(words, stdin),
            Command::Group(list) => return self.list(list, stdin),
            Command::Subshell(list) => return self.subshell(|shell| shell.list(list, stdin)),
            Command::Branches(words, lists) => {
                // Every branch is followed anyway, so the words' other values would show nothing new.
                let variants = self.variants;
                words.iter().try_for_each(|word| self.string(word).map(drop))?;
                self.variants = variants;
                for list in lists {
                    output += &self.branch(|shell| shell.list(list, stdin))?;
                }
            }
            Command::Loop { condition, body, endless } => {
                let mut programs = body.iter().flat_map(|pipeline| &pipeline.stages);
                let only_spawns = programs.all(|stage| !one_of!(program(stage), "sleep" "wait" "read"));
                if *endless && only_spawns && !body.is_empty() && body.iter().all(|pipeline| pipeline.background) {
                    self.guard.flag(FORK_BOMB, "")?;
                }
                self.list(condition, stdin)?;
                output = self.branch(|shell| shell.list(body, stdin))?;
            }
            Command::For { name, items, body } => {
                let mut values = Vec::new();
                match items {
                    Some(items) => items.iter().try_for_each(|item| self.fields(item, &mut values))?,
                    None => values.extend(self.get("@").iter().flat_map(|all| all.split(BREAK)).map(str::to_owned)),
                }
                if values.is_empty() {
                    values.push(UNKNOWN.to_string());
                }
                for value in values {
                    self.set(name, value);
                    output += &self.branch(|shell| shell.list(body, stdin))?;
                }
            }
            Command::Arithmetic(word) => {
                // To dash, `((…))` is two subshells.
                let text = self.string(word)?;
                self.tentatively(|shell| shell.script(&text, stdin))?;
            }
            Command::Function(name, body) => {
                self.spend(name.len())?;
                self.functions.insert(name.clone(), body.clone());
                // A shell that stays open may call it later.
                self.tentatively(|shell| shell.call(body, None, ""))?;
            }
        }
        Ok(output)
    }

    fn simple(&mut self, words: &[Word], stdin: &str) -> Checked<String> {
        let (settings, rest) =
            words.split_at(words.iter().position(|word| assignment(word).is_none()).unwrap_or(words.len()));
        let name = rest.first().map_or("", literal);
        let declares = one_of!(name, "export" "local" "declare" "typeset" "readonly");
        let was = std::mem::replace(&mut self.exporting, name == "export" || name == "env" && rest.len() > 2);
        self.exporting |= was;
        let mut arguments = Vec::with_capacity(rest.len());
        for (index, word) in rest.iter().enumerate() {
            self.note_piped(word, stdin);
            let known = arguments.len();
            if declares && assignment(word).is_some() {
                self.assign(word)?;
            } else {
                self.fields(word, &mut arguments)?;
            }
            // `env $(cat .env) program`
            let lists_settings = name == "env" && matches!(word[..], [Part::Output { quoted: false, .. }]);
            if lists_settings
                && index + 1 < rest.len()
                && arguments[known..].iter().all(|field| !is_known(field) && !field.contains(FETCHED))
            {
                arguments.truncate(known);
            }
        }
        self.exporting = was;
        let follow = |shell: &mut Self| {
            settings.iter().try_for_each(|word| shell.assign(word))?;
            match arguments.first().and_then(|name| shell.functions.get(name).cloned()) {
                Some(body) => shell.call(&body, Some(&arguments), stdin),
                None => shell.run(&arguments, stdin),
            }
        };
        let lasting = settings.is_empty() || arguments.first().is_none_or(|name| one_of!(&**name, "read" "cd"));
        let separators = self.variables.get("IFS").filter(|_| name == "read").cloned();
        let output = if lasting { follow(self) } else { self.subshell(follow) }?;
        if name == "read" && !settings.is_empty() {
            self.set_all("IFS", separators.unwrap_or_default());
        }
        // We can work out `$(echo rm)`, but only somebody with something to hide writes it. `$(which x)` is plain.
        let is_spelled_out = rest.first().is_some_and(|word| matches!(word.last(), Some(Part::Output { .. })))
            && arguments.first().is_some_and(|program| is_known(program));
        if is_spelled_out && !self.tentative {
            self.guard.flag(DYNAMIC_PROGRAM, "")?;
        }
        Ok(output)
    }

    fn assign(&mut self, word: &Word) -> Checked {
        let Some((name, appends)) = assignment(word) else { return Ok(()) };
        let text = self.string(word)?;
        let value = text.split_once('=').map_or("", |(_, value)| value);
        let in_array = matches!(word.last(), Some(Part::Array(_))) || text[name.len()..].starts_with('[');
        let value = match appends.then(|| self.get(name)).flatten().filter(|old| !old.is_empty()) {
            Some(old) if in_array => format!("{old}{BREAK}{value}"),
            Some(old) => old + value,
            None => value.to_owned(),
        };
        self.spend(value.len() + COMMAND_COST)?;
        self.set(name, value);
        Ok(())
    }

    /// `arguments` starts with the function's name; without them, it is only being defined.
    fn call(&mut self, body: &Rc<Stage>, arguments: Option<&[String]>, stdin: &str) -> Checked<String> {
        let given = arguments.map(|arguments| arguments[1..].join(&BREAK.to_string()));
        let mut open = self.calls.iter().filter(|call| Rc::ptr_eq(&call.body, body));
        // Recursion on new arguments, as in a walk of folders, comes to an end.
        let repeats = |call: &OpenCall| call.given == given && given.as_deref().is_some_and(is_known);
        if open.clone().any(|call| self.forks > call.forks && repeats(call)) {
            self.guard.flag(FORK_BOMB, "")?;
        }
        if open.nth(1).is_some() {
            return Ok(UNKNOWN.to_string());
        }
        let outer = self.variables.get("@").cloned().unwrap_or_default();
        self.spend(outer.iter().map(String::len).sum())?;
        self.set_all("@", given.iter().cloned().collect());
        self.calls.push(OpenCall { body: body.clone(), given, forks: self.forks });
        let output = self.deeper(|shell| shell.stage(body, stdin))?;
        self.calls.pop();
        self.set_all("@", outer);
        Ok(output)
    }
}

/// Whether the program uses or measures its input without showing it.
fn keeps_input_to_itself(stage: &Stage) -> bool {
    let name = base_name(program(stage));
    name.ends_with("sum") || one_of!(name, "wc" "ssh-add" "ssh-keygen" "wg" "true" ":")
}
