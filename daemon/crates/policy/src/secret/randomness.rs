//! Tells generated values from words, identifiers and placeholders.
//!
//! Shannon entropy cannot: at twenty characters `getAccessTokenByName` scores as high as a key. What differs is how
//! often one character follows another that it never follows in a word.

use crate::words::one_of;

/// For each letter, the letters that commonly follow it in English and in identifiers.
const FOLLOWERS: [u32; 26] = {
    let lists: [&[u8]; 26] = [
        b"bcdfgiklmnprstuvwxy",
        b"aeijlorsuy",
        b"acehiklortuy",
        b"abdeilorsuy",
        b"abcdefgilmnpqrstvwxy",
        b"aefilortuy",
        b"aeghilnorsu",
        b"aeiortu",
        b"abcdefglmnoprstvxz",
        b"aeosu",
        b"aeis",
        b"adeilopstuy",
        b"abeilmopsuy",
        b"acdefgiklnopstuvy",
        b"abcdfgiklmnoprstuvwx",
        b"aehiloprstuy",
        b"lu",
        b"acdegiklmnorstuvy",
        b"acehiklopstuwy",
        b"acehiloprstuy",
        b"abcdegilmnprst",
        b"aeio",
        b"aehinors",
        b"aceipt",
        b"eilmnopst",
        b"aeio",
    ];
    let mut masks = [0; 26];
    let mut letter = 0;
    while letter < 26 {
        let mut index = 0;
        while index < lists[letter].len() {
            masks[letter] |= 1 << (lists[letter][index] - b'a');
            index += 1;
        }
        letter += 1;
    }
    masks
};

/// The start of a value says enough about it.
const SAMPLE: usize = 128;

/// Whether a person made the value up to stand for a real one.
pub(super) fn is_made_up(value: &[u8]) -> bool {
    let value = value[..value.len().min(SAMPLE)].to_ascii_lowercase();
    let distinct = value.iter().fold(0_u128, |seen, byte| seen | 1 << (byte & 0x7f)).count_ones();
    let counting = value.windows(2).filter(|pair| pair[0] == pair[1] || pair[0].wrapping_add(1) == pair[1]).count();
    let words: [&[u8]; 11] = [
        b"example",
        b"xxxxx",
        b"your",
        b"changeme",
        b"placeholder",
        b"dummy",
        b"redacted",
        b"sample",
        b"deadbeef",
        b"12345678",
        b"abcdefg",
    ];
    let says = |at: usize| words.iter().any(|word| value[at] == word[0] && value[at..].starts_with(word));
    distinct < 7 || counting * 2 > value.len() || (0..value.len()).any(says)
}

/// Hex, or a UUID.
pub(super) fn is_hex(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
}

pub(super) fn is_random(value: &[u8]) -> bool {
    let value = &value[..value.len().min(SAMPLE)];
    if value.len() >= 16 && is_hex(value) {
        return value.iter().any(u8::is_ascii_alphabetic) && !is_made_up(value);
    }
    // `odd` and `pairs` count in halves: a capital inside a name is half as odd as a pair that no word has.
    let (mut odd, mut pairs, mut run, mut in_words) = (0, 0, 1, 0);
    for pair in value.windows(2) {
        let oddness = oddness(pair[0], pair[1]);
        run = if oddness == Some(0) { run + 1 } else { 1 };
        in_words += if run == 4 { 4 } else { usize::from(run > 4) };
        (odd, pairs) = oddness.map_or((odd, pairs), |oddness| (odd + oddness, pairs + 2));
    }
    // Chance spells a word or two in a short value, but then the rest is all the odder.
    let is_wordy = in_words * 2 >= value.len() && odd * 5 < pairs * 2;
    pairs >= 10 && odd * 10 >= pairs * 3 && !is_wordy && !is_snake_case(value) && !is_made_up(value)
}

fn separates(byte: u8) -> bool {
    matches!(byte, b'-' | b'_' | b'.' | b'/' | b':' | b'=' | b' ')
}

fn oddness(a: u8, b: u8) -> Option<usize> {
    let letter = |byte: u8| byte.to_ascii_lowercase() - b'a';
    Some(match () {
        () if separates(a) || separates(b) || a.is_ascii_digit() && b.is_ascii_digit() => return None,
        () if !a.is_ascii() || !b.is_ascii() => 0,
        () if !a.is_ascii_alphabetic() || !b.is_ascii_alphabetic() => 2,
        () if a.is_ascii_lowercase() && b.is_ascii_uppercase() => 1,
        () if FOLLOWERS[usize::from(letter(a))] & 1 << letter(b) == 0 => 2,
        () => 0,
    })
}

/// A name made of abbreviations, such as `kx-ecdhe-psk`: short parts of unequal length, in one letter case each
/// or with one hump, as in `fs.s3.kms.keyId`.
fn is_snake_case(value: &[u8]) -> bool {
    let parts = || value.split(|&byte| separates(byte)).filter(|part| !part.is_empty());
    let is_word = |part: &[u8]| {
        let letters = &part[..part.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)];
        let is_lower = |half: &[u8]| half.iter().all(u8::is_ascii_lowercase);
        let is_hump =
            |at: usize| at >= 3 && at + 1 < letters.len() && is_lower(&letters[..at]) && is_lower(&letters[at + 1..]);
        part.len() <= 10
            && (is_lower(letters)
                || letters.iter().all(u8::is_ascii_uppercase)
                || letters.iter().position(u8::is_ascii_uppercase).is_some_and(is_hump))
    };
    parts().all(is_word) && parts().map(<[u8]>::len).min() != parts().map(<[u8]>::len).max()
}

/// A mask, a variable or a template's slot: never a secret, in any mode.
pub(super) fn is_slot(value: &[u8]) -> bool {
    let wrapped = |open: &[u8], close: &[u8]| value.starts_with(open) && value.ends_with(close);
    let is_variable = |name: &[u8]| {
        name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') && (name.len() < 10 || !is_random(name))
    };
    value.iter().all(|byte| matches!(byte, b'*' | b'x' | b'X' | b'.' | b'#' | b'?' | b'-' | b'_' | 0x80..))
        && (value.is_ascii() || value.starts_with("•".as_bytes()) || value.starts_with("…".as_bytes()))
        || [&b"${"[..], b"$(", b"{{", b"#{", b"%(", b"<%", b"$env:", b"[hearthgate:"]
            .iter()
            .any(|start| value.starts_with(start))
        || wrapped(b"<", b">")
        || wrapped(b"[", b"]")
        || wrapped(b"{", b"}")
        || wrapped(b"%", b"%")
        || matches!(value, b"%s" | b"%v" | b"%q")
        || value.strip_prefix(b"$").is_some_and(is_variable)
}

/// What manuals write in a password's place.
pub(super) fn is_stock_password(value: &[u8]) -> bool {
    let Ok(value) = str::from_utf8(&value[..value.len().min(SAMPLE)]).map(str::to_ascii_lowercase) else {
        return false;
    };
    let stock = |word: &str| {
        one_of!(word, "" "password" "passwd" "pass" "pwd" "pw" "p" "secret" "token" "key" "api" "access" "my" "your" "db"
            "the" "here" "user" "username" "some" "mypassword" "mypass" "yourpassword" "mysecretpassword" "changeme"
            "example" "test" "foo" "bar" "baz" "b" "dummy" "redacted" "placeholder" "hidden" "masked" "none" "null"
            "x" "oauth" "basic" "port" "guest" "opensesame" "xyzzy" "tiger" "word" "a")
    };
    let value = value.replace("%20", " ");
    let words = || value.trim_end_matches('.').split(['_', '-', ' ', '/']);
    // `runner-password` describes a password.
    let describes = words().all(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()))
        && words().next_back().is_some_and(|last| one_of!(last, "password" "pass" "pw"));
    describes || words().all(stock)
}
