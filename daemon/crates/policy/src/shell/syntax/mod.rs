//! Bash's grammar, parsed into a tree that keeps only what bears on which programs run with which arguments.

mod commands;
mod words;

use std::cell::OnceCell;
use std::rc::Rc;

/// The deepest nesting of groups, substitutions and `sh -c`, together.
pub(super) const MAX_DEPTH: usize = 64;
/// The most words, and parts of words, in one script.
const MAX_NODES: usize = 200_000;

pub(super) const TOO_DEEP: &str = "it nests more than 64 levels deep";
pub(super) const TOO_BIG: &str = "it has over 200,000 parts or takes over 32 MiB of work to follow; split it up";

pub(super) type Word = Vec<Part>;
pub(super) type List = Vec<Pipeline>;

pub(super) enum Part {
    Text {
        text: String,
        quoted: bool,
    },
    /// `$name`, or `${name…}` with its subscript, and its operator and operand in `rest`.
    Variable {
        name: String,
        index: Word,
        rest: Word,
        quoted: bool,
    },
    /// `$(…)` or backticks.
    Output {
        script: List,
        quoted: bool,
    },
    /// `<(…)`, or `>(…)`, which is written to.
    Process {
        script: List,
        written: bool,
    },
    Arithmetic(Word),
    Array(Vec<Word>),
}

pub(super) enum Redirect {
    Read(Word),
    Write {
        target: Word,
        append: bool,
        stdout: bool,
    },
    /// A heredoc's body comes after its line, so it is filled in later.
    Here(Rc<OnceCell<Word>>),
}

pub(super) enum Command {
    Simple(Vec<Word>),
    Group(List),
    Subshell(List),
    /// `if` and `case`: words to expand, and lists that may or may not run.
    Branches(Vec<Word>, Vec<List>),
    Loop {
        condition: List,
        body: List,
        endless: bool,
    },
    For {
        name: String,
        items: Option<Vec<Word>>,
        body: List,
    },
    Arithmetic(Word),
    Function(String, Rc<Stage>),
}

pub(super) struct Stage {
    pub command: Command,
    pub redirects: Vec<Redirect>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    First,
    And,
    Or,
}

pub(super) struct Pipeline {
    pub link: Link,
    pub stages: Vec<Stage>,
    pub background: bool,
}

type Parsed<T> = Result<T, &'static str>;

struct Heredoc {
    delimiter: String,
    quoted: bool,
    strip_tabs: bool,
    body: Rc<OnceCell<Word>>,
}

struct Parser<'a> {
    source: &'a str,
    at: usize,
    depth: usize,
    nodes: usize,
    /// How often `((` was read again as two parentheses.
    retries: usize,
    in_substitution: bool,
    heredocs: Vec<Heredoc>,
}

/// The commands up to the first syntax error, which a shell would run, and that error.
pub(super) fn parse(source: &str, depth: usize) -> (List, Option<&'static str>) {
    let mut list = Vec::new();
    let error = Parser::new(source, depth).script(&mut list).err();
    (list, error)
}

impl<'a> Parser<'a> {
    fn new(source: &'a str, depth: usize) -> Self {
        Self { source, at: 0, depth, nodes: 0, retries: 0, in_substitution: false, heredocs: Vec::new() }
    }

    fn rest(&self) -> &'a str {
        self.source.get(self.at..).unwrap_or_default()
    }

    fn ahead(&self) -> &'a [u8] {
        self.rest().as_bytes()
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.floor_char_boundary(rest.bytes().position(|byte| !test(byte)).unwrap_or(rest.len()))];
        self.at += taken.len();
        taken
    }

    fn take_char(&mut self) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.ceil_char_boundary(1)];
        self.at += taken.len();
        taken
    }

    fn count_node(&mut self) -> Parsed<()> {
        self.nodes += 1;
        if self.nodes > MAX_NODES { Err(TOO_BIG) } else { Ok(()) }
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Parses text that was cut out of the source, within the same limits.
    fn within<T>(&mut self, text: &str, parse: impl FnOnce(&mut Parser<'_>) -> Parsed<T>) -> Parsed<T> {
        // Each level reads the text once more.
        let mut inner =
            Parser { nodes: self.nodes + text.len() / 128, retries: self.retries, ..Parser::new(text, self.depth) };
        let parsed = inner.nested(parse);
        (self.nodes, self.retries) = (inner.nodes, inner.retries);
        parsed
    }
}
