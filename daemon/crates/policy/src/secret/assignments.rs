//! A value under a secret's name, in the syntaxes of config files, code, headers, command lines and prose.

use std::ops::Range;

use super::hit::{Hit, Kind, Mode};
use super::names::{self, Says};
use super::randomness::{is_hex, is_random, is_slot};
use super::runs::{run_end, run_start};
use super::urls;

const LONGEST_NAME: usize = 64;
/// No generated secret is shorter.
pub(super) const SHORTEST_RANDOM: usize = 12;

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

fn skip_blanks(text: &[u8], from: usize) -> usize {
    run_end(&text[..text.len().min(from + 64)], from, |byte| byte == b' ' || byte == b'\t')
}

/// How a name is tied to its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tie {
    /// `name=value`, with no space.
    Tight,
    /// `name: value`, `name = value`, `<name>value`, `--name value`.
    Plain,
    /// `name value`, `name is value`, `("name", "value")`: may be chance.
    Loose,
}

/// Where the value starts, for a name that spans `name`.
fn tie(text: &[u8], name: Range<usize>) -> Option<(Tie, usize)> {
    let closed =
        run_end(&text[..text.len().min(name.end + 8)], name.end, |b| is_quote(b) || matches!(b, b'\\' | b']' | b'*'));
    let at = skip_blanks(text, closed);
    // `name: API_KEY` with `value: …` on the next line, and the same in JSON and XML.
    let next =
        run_end(&text[..text.len().min(at + 48)], at, |b| b.is_ascii_whitespace() || matches!(b, b',' | b'"' | b'\\'));
    if text[next..].get(..5).is_some_and(|word| word.eq_ignore_ascii_case(b"value")) {
        let after = run_end(&text[..text.len().min(next + 12)], next + 5, |byte| matches!(byte, b'"' | b'\\'));
        if matches!(text.get(after), Some(b':' | b'=')) {
            return Some((Tie::Plain, skip_blanks(text, after + 1)));
        }
    }
    let (tie, length) = match &text[at..] {
        [b'=', b'=', ..] | [b':', b':', ..] | [b':', b'/', b'/', ..] => return None,
        [b'=', b'>', ..] | [b':', b'=', ..] => (Tie::Plain, 2),
        [b'=', next, ..] if at == name.end && *next != b' ' => (Tie::Tight, 1),
        // `PASSWORD= next-word` sets nothing.
        [b'=', b' ', ..] if at == name.end => (Tie::Loose, 1),
        [b'%', b'3', b'D' | b'd', ..] => (Tie::Tight, 3),
        [b':', b'*', b'*', b' ', ..] | [0xEF, 0xBC, 0x9A, ..] => (Tie::Plain, 3),
        [b':', ..] => {
            // `key: &str = "…"`
            let kind = skip_blanks(text, at + 1);
            let after =
                run_end(&text[..text.len().min(kind + 24)], kind, |b| b.is_ascii_alphabetic() || b"&' ".contains(&b));
            (Tie::Plain, if after > kind && text[after - 1..].starts_with(b" = ") { after + 1 - at } else { 1 })
        }
        [b'=', ..] => (Tie::Plain, 1),
        [b'>', ..] if text[..name.start].ends_with(b"<") => (Tie::Plain, 1),
        [b',', ..] if closed > name.end && text.get(skip_blanks(text, at + 1)).copied().is_some_and(is_quote) => {
            (if text[name.start] == b'-' { Tie::Plain } else { Tie::Loose }, 1)
        }
        [b'(', b'"' | b'\'', ..]
            if text[name.start..].starts_with(b"set") || text[name.start..].starts_with(b"with") =>
        {
            (Tie::Loose, 1)
        }
        [b'i', b's', b' ' | b':', ..] if at > closed => (Tie::Loose, 3),
        [b'B' | b'b', b'Y' | b'y', b' ', ..] if at > closed => (Tie::Loose, 3),
        [b'-', ..] => return None,
        _ if at > closed && closed == name.end => (if text[name.start] == b'-' { Tie::Plain } else { Tie::Loose }, 0),
        _ => return None,
    };
    Some((tie, skip_blanks(text, at + length)))
}

/// The value that starts at `from`, and whether it is in quotes. Also reads the `\"…\"` of JSON inside JSON.
fn value(text: &[u8], from: usize, stops: &[u8]) -> (Range<usize>, bool) {
    let prefix = usize::from(matches!(text[from..], [b'b' | b'r' | b'u' | b'@', b'"' | b'\'', ..]));
    let opened = run_end(&text[..text.len().min(from + 8)], from + prefix, |byte| byte == b'\\');
    let Some(&quote) = text.get(opened).filter(|&&byte| is_quote(byte)) else {
        let end = run_end(text, from, |byte| byte > b' ' && !is_quote(byte) && byte != b'\\' && !stops.contains(&byte));
        let end = run_start(text, end, end - from, |byte| matches!(byte, b',' | b';' | b'.' | b')'));
        return (from..end, false);
    };
    let depth = opened - from - prefix;
    let mut end = opened + 1;
    loop {
        end = run_end(text, end, |byte| byte != quote && byte != b'\n');
        let slashes = end - run_start(text, end, end - opened - 1, |byte| byte == b'\\');
        if text.get(end) != Some(&quote) || slashes % (2 * depth + 2) <= depth {
            return (opened + 1..end - slashes.min(depth), true);
        }
        end += 1;
    }
}

/// Where the credential starts in `Bearer abc`.
fn after_scheme(text: &[u8], from: usize) -> usize {
    if !matches!(text.get(from).map(u8::to_ascii_lowercase), Some(b'a' | b'b' | b'n' | b's' | b't')) {
        return from;
    }
    let schemes = ["bearer ", "basic ", "token ", "bot ", "apikey ", "api-key ", "ssws ", "negotiate ", "base64:"];
    let starts =
        |scheme: &&&str| text[from..].get(..scheme.len()).is_some_and(|s| s.eq_ignore_ascii_case(scheme.as_bytes()));
    from + schemes.iter().find(starts).map_or(0, |scheme| scheme.len())
}

fn is_generated(value: &[u8], says: Says) -> bool {
    let head = &value[..value.len().min(256)];
    let has = |piece: &[u8]| head.windows(piece.len()).any(|window| window == piece);
    let refers =
        ["./", "../", "~/", "arn:", "sha256:", "sha512-", "$2a$", "$2b$", "$2y$", "$argon2", "$6$", "ENC[", "pk_", "^"];
    value.len() >= if says == Says::Password { SHORTEST_RANDOM } else { 16 }
        && head.iter().all(u8::is_ascii_graphic)
        && is_random(value)
        && !refers.iter().any(|start| value.starts_with(start.as_bytes()))
        // A contract's address on a blockchain, or a number in code.
        && !(value.starts_with(b"0x") && (value.len() == 42 || value.len() < 24))
        && ![&b"://"[..], b"${", b"{{", b"...", b"***", b"\\x", b"(?", b"]+", b"]*", b"]{", b"</", b"%s/"].into_iter().any(has)
        && !(value.starts_with(b"/") && head.split(|byte| *byte == b'/').nth(1).is_some_and(is_folder_name))
}

fn is_folder_name(name: &[u8]) -> bool {
    name.len() >= 3 && name[1..].iter().all(u8::is_ascii_lowercase)
}

fn is_any_value(value: &[u8]) -> bool {
    let says_nothing = ["true", "false", "null", "none", "yes", "no", "{", "[", "|", ">"];
    !says_nothing.iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
}

fn accepts(value: &[u8], says: Says, mode: Mode) -> bool {
    !is_slot(value)
        && if mode == Mode::Strict && says != Says::Perhaps { is_any_value(value) } else { is_generated(value, says) }
}

/// The secret in a string that stands whole under a secret's name.
pub(super) fn whole_value(text: &[u8], says: Says, mode: Mode) -> Option<Range<usize>> {
    let start = after_scheme(text, 0);
    let range = start..start + text[start..].trim_ascii_end().len();
    accepts(&text[range.clone()], says, mode).then_some(range)
}

/// A quick test that turns away most names in code and prose, by what comes after them.
fn may_be_followed_by_value(after: &[u8], mode: Mode) -> bool {
    match after {
        [] | [b'.' | b')' | b';' | b'<' | b'[' | b'/', ..] => false,
        // A short word, unless it ties a value to the name or is a scheme.
        [b' ', word @ ..] if mode == Mode::Certain => {
            let length = word.iter().take(SHORTEST_RANDOM).take_while(|byte| byte.is_ascii_lowercase()).count();
            !(1..SHORTEST_RANDOM).contains(&length)
                || word.get(length) != Some(&b' ')
                || matches!(&word[..length], b"is" | b"by")
                || after_scheme(word, 0) > 0
        }
        _ => true,
    }
}

/// The secret, if any, after the name that holds the anchor at `at`. `read_to` is moved past what was read in vain.
pub(super) fn named(text: &[u8], at: usize, mode: Mode, read_to: &mut usize) -> Option<Hit> {
    let end = run_end(text, at, in_name);
    *read_to = end;
    if !may_be_followed_by_value(&text[end..], mode) {
        return None;
    }
    let mut start = run_start(text, at, LONGEST_NAME, in_name);
    start += usize::from(matches!(text[start.saturating_sub(1)..], [b'\\', b'n' | b't', ..]) && start < at);
    let (tie, from) = tie(text, start..end)?;
    let first = value(&text[..text.len().min(from + 40)], from, b"").0;
    if mode == Mode::Certain
        && tie != Tie::Tight
        && first.len() < SHORTEST_RANDOM
        && after_scheme(text, first.start) == first.start
    {
        return None;
    }
    let name = &text[start..end];
    let is = |word: &str| name.eq_ignore_ascii_case(word.as_bytes());
    // `API key: …` and `next page token: …` say what they are a word earlier.
    let spaced = (is("key") || is("token")) && text[..start].ends_with(b" ");
    let wide = if spaced { run_start(text, start - 1, 16, |byte| byte.is_ascii_alphabetic()) } else { start };
    let in_sql = (is("identified") || is("password")) && tie == Tie::Loose && text.get(from) == Some(&b'\'');
    let says = if in_sql { Says::Password } else { names::says(str::from_utf8(&text[wide..end]).ok()?)? };

    let before = text[..start].last().copied().unwrap_or(b'\n');
    // `AWS::ApiKey`, `arn:…:secret:name` and `/etc/passwd: denied` are names of things.
    let in_longer_name = text[..start].ends_with(b"::")
        || before == b':' && is("secret") && from == end + 1
        || before == b'/' && text[end..].starts_with(b": ");
    let in_prose =
        tie == Tie::Loose && (says == Says::Perhaps && !is("bearer") || is("pass") || name.ends_with(b"-pass"));
    // In `startsWith("Bearer ")` and `"token: "+t` the quote ends the name's string, and what follows is code.
    let ends_string = mode == Mode::Certain
        && is_quote(before)
        && !matches!(text.get(end), Some(b'"' | b'\'' | b'`' | b'\\'))
        && matches!(text[from..], [quote, b')' | b'+' | b',' | b';' | b']', ..] if quote == before);
    if in_longer_name || in_prose || ends_string {
        return None;
    }
    let connection = tie == Tie::Tight && says == Says::Password && in_connection_string(text, start, end);
    let stops: &[u8] = match before {
        b'?' | b'&' => b"&#<>",
        b'<' => b"<",
        _ if connection => b";",
        // The rest of a line in an environment file is all value.
        _ if tie == Tie::Tight && before != b',' && !name.iter().any(u8::is_ascii_lowercase) => b"",
        _ if mode == Mode::Strict && says == Says::Password && !is_quote(before) => b"",
        _ => b",;&<}",
    };
    let (mut range, quoted) = value(text, after_scheme(text, from), stops);
    range.start = after_scheme(&text[..range.end], range.start);
    let is_cookies = (is("cookie") || is("set-cookie")) && text[range.clone()].contains(&b'=');
    // In YAML and INI files a bare value runs to the end of its line.
    let starts_line = || matches!(text[..run_start(text, start, 32, |byte| byte == b' ')], [] | [.., b'\n']);
    let is_phrase =
        mode == Mode::Strict && says == Says::Password && tie == Tie::Plain && name[0] != b'-' && starts_line();
    if !quoted && (is_cookies || is_phrase && accepts(&text[range.clone()], says, mode)) {
        range.end = range.end.max(run_end(text, range.end, |byte| byte >= b' ' && !is_quote(byte) && byte != b'\\'));
    }
    let found = &text[range.clone()];
    if found.len() > LONGEST_NAME {
        *read_to = range.end - LONGEST_NAME;
    }
    if found.is_empty() || is("pwd") && found[0] == b'/' && !connection {
        return None;
    }
    if connection
        && urls::is_real(b"", found, b"", mode)
        && !found.contains(&b'(')
        && text.get(range.end) != Some(&b',')
    {
        return Some(Hit { range, kind: Kind::Connection });
    }
    let is_code = !quoted && !stops.is_empty() && is_expression(found);
    let shouts = !name.iter().any(u8::is_ascii_lowercase);
    let accepted = match tie {
        _ if mode == Mode::Strict && (tie != Tie::Loose || in_sql || is("requirepass")) => accepts(found, says, mode),
        // "secret 3f2a… was rotated" names an id.
        Tie::Loose if is_hex(found) && !quoted && !shouts && !is("bearer") && !text[..from].ends_with(b"is ") => false,
        // `struct PrivateKeyStr PKCS12PrivateKey;` declares a name.
        Tie::Loose if !quoted && says == Says::Secret && str::from_utf8(found).is_ok_and(names::is_secret_name) => {
            false
        }
        _ => !is_code && accepts(found, says, Mode::Certain),
    };
    if accepted {
        return Some(Hit { range, kind: Kind::Named });
    }
    // A random value that CJK text follows with no space between.
    let ascii = range.start..run_end(&text[..range.end], range.start, |byte| byte.is_ascii());
    (ascii.end < range.end && !is_code && accepts(&text[ascii.clone()], says, Mode::Certain))
        .then_some(Hit { range: ascii, kind: Kind::Named })
}

/// Whether a bare value is a call, an index or a member: a name, then a bracket or an arrow.
fn is_expression(value: &[u8]) -> bool {
    let head = &value[..value.len().min(256)];
    head.iter().any(|byte| b"([{".contains(byte)) || head.windows(2).any(|pair| pair == b"->" || pair == b"::")
}

/// Whether `password=` is one setting among a database's, as opposed to a function's keyword argument.
fn in_connection_string(text: &[u8], start: usize, end: usize) -> bool {
    let in_line = |byte| byte != b'\n' && byte != b'"';
    let line = &text[run_start(text, start, 160, in_line)..run_end(&text[..text.len().min(end + 160)], end, in_line)];
    let keys = ["host", "server", "source", "dbname", "database", "user", "uid", "id", "dsn", "username", "catalog"];
    let names_a_setting = |equals: usize| {
        let key = &line[run_start(line, equals, 12, in_name)..equals];
        keys.iter().any(|known| key.eq_ignore_ascii_case(known.as_bytes()))
    };
    text[start..end].len() <= 8
        && text[start] != b'-'
        && !text[..start].trim_ascii_end().ends_with(b",")
        && !matches!(text[..start], [.., b'(' | b'.'])
        && (memchr::memchr_iter(b'=', line).any(names_a_setting) || memchr::memmem::find(line, b"://").is_some())
}

/// As [`named`], for a word in another script that ends at `end`.
pub(super) fn foreign(text: &[u8], end: usize, mode: Mode, read_to: &mut usize) -> Option<Range<usize>> {
    let (tie, from) = match text[end..].strip_prefix("是".as_bytes()) {
        Some(rest) => (Tie::Loose, skip_blanks(text, text.len() - rest.len())),
        None => tie(text, end - 1..end)?,
    };
    let (range, _) = value(text, from, b",;");
    *read_to = range.end;
    let mode = if tie == Tie::Loose { Mode::Certain } else { mode };
    let ascii = range.start..run_end(&text[..range.end], range.start, |byte| byte.is_ascii());
    [ascii, range].into_iter().find(|range| accepts(&text[range.clone()], Says::Password, mode))
}

/// The password in `mysql -pSECRET` or `curl -u name:SECRET`, for a program whose name ends at `end`.
pub(super) fn short_flag(text: &[u8], end: usize, flag: &str, mode: Mode, read_to: &mut usize) -> Option<Range<usize>> {
    let is_flag = |at: usize| {
        text[at] == b' '
            && (text[at + 1..].starts_with(flag.as_bytes()) || flag == "-u" && text[at + 1..].starts_with(b"--user "))
    };
    let at = (end - 1..text.len()).find(|&at| is_flag(at) || matches!(text[at], b'\n' | b'|' | b';' | b'&'));
    *read_to = at.unwrap_or(text.len());
    let after = at.filter(|&at| text[at] == b' ').map(|at| at + if text[at + 2] == b'-' { 7 } else { 3 })?;
    // MySQL's clients read `-p name` as "ask me", then a database's name.
    if text.get(after) == Some(&b' ') && (text[..end].ends_with(b"mysql") || text[..end].ends_with(b"mariadb")) {
        return None;
    }
    let (mut range, _) = value(text, skip_blanks(text, after), b";");
    *read_to = range.end;
    if flag == "-u" {
        range.start += memchr::memchr(b':', &text[range.clone()])? + 1;
    }
    let found = &text[range.clone()];
    let is_port = found.contains(&b':') && found.iter().all(|byte| byte.is_ascii_digit() || b":.".contains(byte));
    (!is_port && accepts(found, Says::Password, mode)).then_some(range)
}
