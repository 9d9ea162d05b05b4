//! Word lists, and the words in a name.

/// A test for membership in a list of literals, which the compiler turns into a `match`.
macro_rules! one_of {
    ($word:expr, $($item:literal)+) => { matches!($word, $($item)|+) };
}
pub(crate) use one_of;

/// Whether a space-separated list holds `word`. For tables; `one_of!` is the faster test.
pub(crate) fn listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|item| item == word)
}

/// A name cut at punctuation and capitals, in lower case: `sqlStatements` and `SQL_STATEMENTS` give the same words.
pub(crate) struct Words(String);

impl Words {
    /// Only a name's end says what it is, and no real name is longer.
    pub const MAX: usize = 128;

    pub fn new(name: &str) -> Self {
        let bytes = &name.as_bytes()[name.len().saturating_sub(Self::MAX)..];
        let mut words = String::with_capacity(bytes.len() + 4);
        for (index, &byte) in bytes.iter().enumerate() {
            let before = index.checked_sub(1).map_or(b' ', |index| bytes[index]);
            let starts_word = !before.is_ascii_alphanumeric()
                || byte.is_ascii_uppercase()
                    && (!before.is_ascii_uppercase() || bytes.get(index + 1).is_some_and(u8::is_ascii_lowercase));
            if byte.is_ascii_alphanumeric() {
                if starts_word && !words.is_empty() {
                    words.push(' ');
                }
                words.push(char::from(byte.to_ascii_lowercase()));
            }
        }
        Self(words)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split_ascii_whitespace()
    }

    pub fn last(&self) -> &str {
        self.iter().next_back().unwrap_or_default()
    }

    /// The words with one space between each.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}
