//! Finding any of an organization's secrets in text.
//!
//! An executor masks only the secrets that a run has read itself, as it records logs and errors. A secret can also come
//! to a run from another run or from outside, and values must be stored as they are for replay. So what is shown is
//! masked once more, against every value that the organization's secrets have or have had.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use aho_corasick::AhoCorasick;
use stepwell_model::access::Secret;
use stepwell_model::{MASK, MIB, secret_forms};

use crate::Vault;

/// A shorter secret would match ordinary text, so it is masked only where it is the whole text.
const SECRET_BYTES_MIN: usize = 4;
/// The same for an encoded form or a part of a secret.
const FORM_BYTES_MIN: usize = 8;
/// The search is for this much of each form, and the rest is compared. That keeps it small for long secrets.
const PREFIX_BYTES: usize = 12;
/// Once the forms take this much, further secrets are searched for only as they are.
const FORMS_BYTES_MAX: usize = 2 * MIB;
/// Text that is made to match many prefixes is masked whole after this many comparisons for each of its bytes.
const COMPARISONS_PER_BYTE: usize = 256;
/// What follows a text that the engine has shortened.
const CUT: &str = "…";

pub struct Masker {
    short: BTreeSet<String>,
    prefixes: AhoCorasick,
    /// For each prefix, the forms that begin with it.
    forms: Vec<Vec<String>>,
}

impl Masker {
    /// `values` are ordered by name and time. One that was encrypted under another key is left out.
    pub fn of_secrets(vault: &Vault, values: &[&Secret]) -> Self {
        // The latest value of each secret comes first, in case there is no room for the forms of all.
        let by_name = values.chunk_by(|one, other| one.name == other.name);
        let mut ranked: Vec<(usize, &&Secret)> = by_name.flat_map(|values| values.iter().rev().enumerate()).collect();
        ranked.sort_by_key(|(age, _)| *age);
        let open = |secret: &Secret| vault.open(&secret.organization, &secret.name, secret.sealed.as_ref()?);
        Self::new(ranked.into_iter().filter_map(|(_, secret)| open(secret)))
    }

    pub(crate) fn new(secrets: impl Iterator<Item = String>) -> Self {
        let (mut short, mut all, mut bytes) = (BTreeSet::new(), BTreeSet::new(), 0);
        for secret in secrets {
            if secret.len() < SECRET_BYTES_MIN {
                short.insert(secret);
            } else if all.insert(secret.clone()) && bytes < FORMS_BYTES_MAX {
                for form in secret_forms(&secret).into_iter().filter(|form| form.len() >= FORM_BYTES_MIN) {
                    bytes += form.len();
                    all.insert(form);
                }
            }
        }
        let mut by_prefix = BTreeMap::<Vec<u8>, Vec<String>>::new();
        for form in all {
            by_prefix.entry(form.as_bytes()[..form.len().min(PREFIX_BYTES)].to_vec()).or_default().push(form);
        }
        let prefixes = AhoCorasick::new(by_prefix.keys()).expect("the prefixes are far below the automaton's limits");
        Self { short, prefixes, forms: by_prefix.into_values().collect() }
    }

    /// Gives None if the text holds no secret.
    pub(crate) fn mask_text(&self, text: &[u8]) -> Option<String> {
        if self.short.iter().any(|secret| secret.as_bytes() == text) {
            return Some(MASK.to_owned());
        }
        let Some(mut found) = self.find(text) else { return Some(MASK.to_owned()) };
        if found.is_empty() {
            return None;
        }
        found.sort_by_key(|place| place.start);
        let (mut masked, mut end) = (String::new(), 0);
        for place in found {
            // Secrets that touch or overlap get one mask.
            if place.start > end || masked.is_empty() {
                masked.push_str(&String::from_utf8_lossy(&text[end..place.start]));
                masked.push_str(MASK);
            }
            end = end.max(place.end);
        }
        masked.push_str(&String::from_utf8_lossy(&text[end..]));
        Some(masked)
    }

    /// Gives None if the search takes too long.
    fn find(&self, text: &[u8]) -> Option<Vec<Range<usize>>> {
        let (mut found, mut comparisons_left) = (Vec::new(), COMPARISONS_PER_BYTE * text.len());
        for prefix in self.prefixes.find_overlapping_iter(text) {
            let rest = &text[prefix.start()..];
            let mut longest = 0;
            for form in &self.forms[prefix.pattern()] {
                let common = rest.iter().zip(form.as_bytes()).take_while(|(one, other)| one == other).count();
                comparisons_left = comparisons_left.checked_sub(common)?;
                if common == form.len() || rest[common..].starts_with(CUT.as_bytes()) {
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
