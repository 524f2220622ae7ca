//! Hiding secrets in text, in the forms in which they usually get there.

use std::collections::BTreeSet;

use stepwell_model::{MASK, secret_forms};

/// More than is kept of any text. The rest is dropped unsearched, since no limit on CPU time can stop a search.
const SEARCHED_BYTES: usize = 64 * 1024;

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
        self.forms.extend(secret_forms(secret));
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
        for (index, character) in text[..end].char_indices() {
            if !hidden[index] {
                masked.push(character);
            } else if index == 0 || !hidden[index - 1] {
                masked.push_str(MASK);
            }
        }
        if end < text.len() {
            masked.push('…');
        }
        masked
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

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
