//! A program's arguments, sorted into options and operands as `getopt` does it.

use crate::words::listed;

#[derive(Default)]
pub(super) struct Options<'a> {
    /// Short options by their letter, long ones with their dashes.
    flags: Vec<(&'a str, Option<&'a str>)>,
    pub operands: Vec<&'a str>,
    /// The arguments from the first one that was not read.
    pub rest: &'a [String],
}

impl<'a> Options<'a> {
    /// `valued` lists the options that take a value. Reading stops at the operand after the first `most`.
    pub fn new(arguments: &'a [String], valued: &str, most: usize) -> Self {
        let mut options = Self { rest: arguments, ..Self::default() };
        let mut only_operands = false;
        while let [argument, after @ ..] = options.rest {
            let is_option = !only_operands && argument.len() > 1 && argument.starts_with('-');
            if !is_option && options.operands.len() == most {
                break;
            }
            options.rest = after;
            match argument.split_once('=') {
                _ if !is_option => options.operands.push(argument),
                _ if argument == "--" => only_operands = true,
                Some((name, value)) if argument.starts_with("--") => options.flags.push((name, Some(value))),
                _ if argument.len() > 2 && listed(valued, argument) => options.take_value(argument),
                _ if argument.starts_with("--") => options.flags.push((argument, None)),
                _ => options.cluster(&argument[1..], valued),
            }
        }
        options
    }

    fn take_value(&mut self, name: &'a str) {
        self.flags.push((name, self.rest.first().map(String::as_str)));
        self.rest = self.rest.get(1..).unwrap_or_default();
    }

    fn cluster(&mut self, letters: &'a str, valued: &str) {
        let mut seen = String::new();
        for (at, letter) in letters.char_indices() {
            let (name, value) = letters[at..].split_at(letter.len_utf8());
            if seen.contains(letter) || !letter.is_ascii() {
                continue;
            }
            seen.push(letter);
            match valued.split(' ').any(|option| option.strip_prefix('-') == Some(name)) {
                true if value.is_empty() => return self.take_value(name),
                true => return self.flags.push((name, Some(value))),
                false => self.flags.push((name, None)),
            }
        }
    }

    fn matching<'s>(&'s self, names: &'s str) -> impl Iterator<Item = Option<&'a str>> + 's {
        // A long option may be cut short.
        let is = |written: &str, name: &str| {
            name.strip_prefix('-') == Some(written)
                || written.len() > 2 && written.starts_with('-') && name.starts_with(written)
        };
        self.flags
            .iter()
            .filter(move |(written, _)| names.split(' ').any(|name| is(written, name)))
            .map(|(_, value)| *value)
    }

    /// Whether any of the space-separated options is given.
    pub fn has(&self, names: &str) -> bool {
        self.matching(names).next().is_some()
    }

    pub fn values<'s>(&'s self, names: &'s str) -> impl Iterator<Item = &'a str> + 's {
        self.matching(names).flatten()
    }

    pub fn value(&self, names: &str) -> Option<&'a str> {
        self.values(names).last()
    }

    /// Whether any of the space-separated options, `option=value` pairs or operands is given.
    pub fn says(&self, words: &str) -> bool {
        words.split(' ').any(|word| match word.split_once('=') {
            Some((name, wanted)) => self.values(name).any(|value| value.eq_ignore_ascii_case(wanted)),
            None if word.starts_with('-') => self.has(word),
            None => self.operands.iter().any(|operand| operand.eq_ignore_ascii_case(word)),
        })
    }
}
