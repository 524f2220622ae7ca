//! Finds and masks an organization's secrets in text.
//!
//! When an executor records logs and errors, it masks only the secrets that the run has read itself. But a secret can
//! also reach a run from another run or from outside, and values must be stored unchanged for replay. So output is
//! masked again when it is shown, against every current and past value of the organization's secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use aho_corasick::AhoCorasick;
use stepwell_model::{MASK, MIB, Secret, secret_forms};

use crate::Vault;

/// A shorter secret would match ordinary text, so it is masked only where it is the whole text.
const SECRET_BYTES_MIN: usize = 4;
/// An encoded form or a part of a secret is ignored if it is shorter than this, because it would match ordinary text.
const FORM_BYTES_MIN: usize = 8;
/// The automaton searches for this many bytes of each form, and the rest is compared directly. That keeps the automaton
/// small even for long secrets.
const PREFIX_BYTES: usize = 12;
/// Once the encoded forms take this many bytes, further secrets are searched for only in their literal form.
const FORMS_BYTES_MAX: usize = 2 * MIB;
/// Text that is crafted to match many prefixes is masked entirely after this many comparisons for each of its bytes.
const COMPARISONS_PER_BYTE: usize = 256;
/// The suffix of a text that the engine has truncated.
const TRUNCATION_SUFFIX: &str = "…";

pub struct Masker {
    short: BTreeSet<String>,
    prefixes: AhoCorasick,
    /// For each prefix, the forms that begin with it.
    forms: Vec<Vec<String>>,
}

impl Masker {
    /// Builds a masker from `values`, which must be ordered by name and time. A value that was encrypted under another
    /// key is left out.
    pub fn of_secrets(vault: &Vault, values: &[&Secret]) -> Self {
        // The latest value of each secret comes first, in case there is no room for the forms of all.
        let by_name = values.chunk_by(|left, right| left.name == right.name);
        let mut ranked: Vec<(usize, &&Secret)> = by_name.flat_map(|values| values.iter().rev().enumerate()).collect();
        ranked.sort_by_key(|(age, _)| *age);
        let decrypt = |secret: &Secret| vault.decrypt(&secret.organization, &secret.name, secret.encrypted.as_ref()?);
        Self::new(ranked.into_iter().filter_map(|(_, secret)| decrypt(secret)))
    }

    pub(crate) fn new(secrets: impl Iterator<Item = String>) -> Self {
        let mut short = BTreeSet::new();
        let mut all_forms = BTreeSet::new();
        let mut bytes = 0;
        for secret in secrets {
            if secret.len() < SECRET_BYTES_MIN {
                short.insert(secret);
            } else if all_forms.insert(secret.clone()) && bytes < FORMS_BYTES_MAX {
                for form in secret_forms(&secret).into_iter().filter(|form| form.len() >= FORM_BYTES_MIN) {
                    bytes += form.len();
                    all_forms.insert(form);
                }
            }
        }
        let mut by_prefix = BTreeMap::<Vec<u8>, Vec<String>>::new();
        for form in all_forms {
            by_prefix.entry(form.as_bytes()[..form.len().min(PREFIX_BYTES)].to_vec()).or_default().push(form);
        }
        let prefixes = AhoCorasick::new(by_prefix.keys()).expect("the prefixes are far below the automaton's limits");
        Self { short, prefixes, forms: by_prefix.into_values().collect() }
    }

    /// Returns the masked text, or `None` if the text contains no secret.
    pub(crate) fn mask_text(&self, text: &[u8]) -> Option<String> {
        if self.short.iter().any(|secret| secret.as_bytes() == text) {
            return Some(MASK.to_owned());
        }
        let Some(mut found) = self.find(text) else { return Some(MASK.to_owned()) };
        if found.is_empty() {
            return None;
        }
        found.sort_by_key(|range| range.start);
        let mut masked = String::new();
        let mut end = 0;
        for range in found {
            // Secrets that touch or overlap get one mask.
            if range.start > end || masked.is_empty() {
                masked.push_str(&String::from_utf8_lossy(&text[end..range.start]));
                masked.push_str(MASK);
            }
            end = end.max(range.end);
        }
        masked.push_str(&String::from_utf8_lossy(&text[end..]));
        Some(masked)
    }

    /// Returns the byte ranges of the secrets in `text`, or `None` if the search takes too long.
    fn find(&self, text: &[u8]) -> Option<Vec<Range<usize>>> {
        let mut found = Vec::new();
        let mut comparisons_left = COMPARISONS_PER_BYTE * text.len();
        for prefix in self.prefixes.find_overlapping_iter(text) {
            let rest = &text[prefix.start()..];
            let mut longest = 0;
            for form in &self.forms[prefix.pattern()] {
                let common = rest.iter().zip(form.as_bytes()).take_while(|(left, right)| left == right).count();
                comparisons_left = comparisons_left.checked_sub(common)?;
                if common == form.len() || rest[common..].starts_with(TRUNCATION_SUFFIX.as_bytes()) {
                    longest = longest.max(common);
                }
            }
            if longest > 0 {
                found.push(prefix.start()..prefix.start() + longest);
            }
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_in_their_forms_and_ordinary_text_stays() {
        let secrets = ["sk_live_0123456789 a/b", "abcdef", "defghi", "42", &format!("{}b", "z".repeat(5000))];
        let masker = Masker::new(secrets.into_iter().map(str::to_owned));
        for (text, expected) in [
            ("Bearer sk_live_0123456789 a/b!", Some("Bearer ***!")),
            ("?t=sk_live_0123456789%20a%2Fb&x", Some("?t=***&x")),
            ("c2tfbGl2ZV8wMTIzNDU2Nzg5IGEvYg==", Some("***")),
            ("é abcdefghi, abcdef", Some("é ***, ***")),
            ("cut sk_live_012345… (8 more bytes)", Some("cut ***… (8 more bytes)")),
            ("sk_live_012345 is another", None),
            ("42", Some("***")),
            ("1423", None),
            (&"z".repeat(100_000), Some("***")),
        ] {
            assert_eq!(masker.mask_text(text.as_bytes()).as_deref(), expected, "{text:.40}");
        }
    }
}
