//! Hiding secrets in text, in the forms in which they usually get there.

use std::collections::BTreeSet;
use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

const MASK: &str = "***";
/// More than is kept of any text. The rest is dropped unsearched, since no limit on CPU time can stop a search.
const SEARCHED_BYTES: usize = 64 * 1024;
/// A shorter part of a secret would match ordinary text.
const PART_BYTES_MIN: usize = 4;
/// The punctuation that each way of writing a URL leaves as it is.
const UNESCAPED: [&str; 10] = [
    "-._~",                         // RFC 3986
    "-._*",                         // a form
    "-._~!*()'",                    // encodeURIComponent
    "-._~!*()",                     // that, in a query
    "-._~!*();/?:@&=+$,#'",         // encodeURI
    "-._~!*();/?:@&=+$,#",          // that, in a query
    "-._~!*();/?:@&=+$,%[]\\^`{|}", // a query
    "-._~!*();/?:@&=+$,%[]'^|",     // a path
    "-._~!*();/?:@&=+$,%[]'|",      // a path, by newer rules
    "-._~!*()&+$,%'",               // a user or password
];

#[derive(Default)]
pub(crate) struct Masks {
    secrets: BTreeSet<String>,
    forms: BTreeSet<String>,
}

impl Masks {
    pub fn add(&mut self, secret: &str) {
        if !self.secrets.insert(secret.to_owned()) {
            return;
        }
        // Headers lose the space around a value, URLs their fragment, and host names their case.
        let before_fragment = secret.split('#').next().unwrap_or(secret);
        let mut parts = vec![secret.trim().to_owned(), before_fragment.to_owned(), secret.to_lowercase()];
        parts.extend(base64_forms(secret));
        parts.retain(|part| part.len() >= PART_BYTES_MIN);
        let json = json_escaped(secret);
        parts.extend([secret.to_owned(), json.replace('/', "\\/"), json_escaped(&json), json]);
        for part in BTreeSet::from_iter(parts) {
            for kept in UNESCAPED {
                let escaped = url_escaped(&part, kept);
                self.forms.extend([escaped.replace("%20", "+"), escaped]);
            }
            self.forms.insert(part);
        }
        self.forms.remove("");
    }

    pub fn bytes(&self) -> usize {
        self.secrets.iter().chain(&self.forms).map(String::len).sum()
    }

    pub fn apply(&self, text: String) -> String {
        if self.forms.is_empty() {
            return text;
        }
        // All are found before any is replaced, or one secret could break up another that overlaps it.
        let end = text.floor_char_boundary(SEARCHED_BYTES);
        let mut hidden = vec![false; end];
        for form in &self.forms {
            for (start, _) in text[..text.ceil_char_boundary(end + form.len())].match_indices(form) {
                hidden[start.min(end)..(start + form.len()).min(end)].fill(true);
            }
        }
        let mut masked = String::with_capacity(end);
        for (place, character) in text[..end].char_indices() {
            if !hidden[place] {
                masked.push(character);
            } else if place == 0 || !hidden[place - 1] {
                masked.push_str(MASK);
            }
        }
        masked.extend((end < text.len()).then_some('…'));
        masked
    }
}

fn json_escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn url_escaped(text: &str, kept: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) {
            escaped.push(byte.into());
        } else {
            write!(escaped, "%{byte:02X}").expect("a string takes any text");
        }
    }
    escaped
}

/// Alone, and inside a longer text, where the digits depend on the secret's place in a group of three bytes.
fn base64_forms(secret: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for alphabet in [STANDARD, URL_SAFE_NO_PAD] {
        forms.push(alphabet.encode(secret));
        for before in 0..3 {
            let digits = alphabet.encode([&[0; 2][..before], secret.as_bytes()].concat());
            // Those at its edges have bits of its neighbours too.
            let own = (before * 8).div_ceil(6)..(before + secret.len()) * 8 / 6;
            forms.extend(digits.get(own).map(str::to_owned));
        }
    }
    forms
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(secrets: &[&str], text: &str) -> String {
        let mut masks = Masks::default();
        secrets.iter().for_each(|secret| masks.add(secret));
        masks.apply(text.to_owned())
    }

    #[test]
    fn overlapping_secrets_leave_nothing_of_each_other() {
        assert_eq!(masked(&["abcdef", "defghi", "cd"], "é abcdefghi, cd."), "é ***, ***.");
    }

    #[test]
    fn a_secret_across_the_end_of_the_search_is_hidden() {
        let before = "x".repeat(SEARCHED_BYTES - 3);
        assert_eq!(masked(&["hunter2"], &format!("{before}hunter2 hunter2")), format!("{before}***…"));
    }

    #[test]
    fn base64_is_found_at_any_offset() {
        for user in ["a:", "ab:", "abc:"] {
            let masked = masked(&["correct horse battery"], &STANDARD.encode(format!("{user}correct horse battery")));
            assert!(masked.contains(MASK) && masked.len() <= 12, "{masked}");
        }
    }
}

#[test]
fn no_garbled_text_keeps_a_secret() {
    let (mut masks, secret) = (Masks::default(), "sk_é/9+x\"y");
    masks.add(secret);
    stepwell_fuzz::fuzz_text(&[&format!("a {secret}{secret} b")], |text| {
        let masked = masks.apply(text.to_owned());
        assert!(!masked.contains(secret));
        masked != text
    });
}
