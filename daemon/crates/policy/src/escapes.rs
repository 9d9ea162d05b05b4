//! Backslash escapes as C has them, which the shell and SQL share.

/// Of an escape that means nothing, `before_unknown` stays in the backslash's place. Control characters come out as
/// U+FFFD, since the shell contract gives some a meaning of its own.
pub(crate) fn unescape(text: &str, before_unknown: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let is_plain = |c: &char| !c.is_control() || c.is_whitespace() || *c == '\0';
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        let (digits, radix, most) = match after.as_bytes() {
            [b'x', ..] => (&after[1..], 16, 2),
            [b'u', ..] => (&after[1..], 16, 4),
            [b'U', ..] => (&after[1..], 16, 8),
            [b'0', b'1'..=b'3', b'0'..=b'7', b'0'..=b'7', ..] => (after, 8, 4),
            _ => (after, 8, 3),
        };
        let length = digits.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        if let Ok(code) = u32::from_str_radix(&digits[..length], radix) {
            let code = if radix == 8 { code & 0xff } else { code };
            plain.push(char::from_u32(code).filter(is_plain).unwrap_or('\u{fffd}'));
            rest = &digits[length..];
            continue;
        }
        let mut chars = after.chars();
        match chars.next() {
            Some('n') => plain.push('\n'),
            Some('t') => plain.push('\t'),
            Some('r') => plain.push('\r'),
            Some(c @ ('\\' | '\'' | '"')) => plain.push(c),
            other => plain.extend(before_unknown.chars().chain(other)),
        }
        rest = chars.as_str();
    }
    plain + rest
}
