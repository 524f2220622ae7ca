//! Splits JSON text into tokens, for work that must keep every digit as it was written and accept any depth.

use std::borrow::Cow;
use std::ops::Range;

/// Yields the byte range of each string, punctuation mark, number and literal. The iterator does not check that the
/// tokens form valid JSON.
pub struct JsonTokens<'a> {
    text: &'a [u8],
    next: usize,
}

impl<'a> JsonTokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, next: 0 }
    }

    fn end_of_string(&self, opening_quote: usize) -> usize {
        let mut index = opening_quote + 1;
        while index < self.text.len() {
            match self.text[index] {
                b'"' => return index + 1,
                b'\\' => index += 2,
                _ => index += 1,
            }
        }
        self.text.len()
    }
}

impl Iterator for JsonTokens<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let is_punctuation = |byte: &u8| b"{}[]:,".contains(byte);
        let start = self.next + self.text[self.next..].iter().position(|byte| !byte.is_ascii_whitespace())?;
        let rest = &self.text[start..];
        self.next = if rest[0] == b'"' {
            self.end_of_string(start)
        } else if is_punctuation(&rest[0]) {
            start + 1
        } else {
            let length = rest.iter().position(|byte| is_punctuation(byte) || byte.is_ascii_whitespace());
            start + length.unwrap_or(rest.len())
        };
        Some(start..self.next)
    }
}

/// Returns the bytes that a string token stands for, or `None` for any other token. The bytes are not UTF-8 if the
/// string has half of a surrogate pair.
pub fn json_string(token: &[u8]) -> Option<Cow<'_, [u8]>> {
    let inside = token.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    if !inside.contains(&b'\\') {
        return Some(Cow::Borrowed(inside));
    }
    let decoded: bytes::Bytes = serde_json::from_slice(token).ok()?;
    Some(Cow::Owned(decoded.into()))
}
