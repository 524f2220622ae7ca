//! Masks secrets in the JSON that the engine shows. Every byte that is not part of a secret stays unchanged.

use bytes::Bytes;
use stepwell_model::{JsonTokens, json_string};

use crate::Masker;

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// A reader who can deploy, and so could read any secret anyway. Such a reader sees inputs and outputs unmasked,
    /// which debugging needs.
    Trusted,
    Untrusted,
}

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Mask,
    Keep,
}

/// Returns how to treat everything inside a field of a record. Returns `None` for a field that the engine fills, such
/// as an id, a status or a list of records: a secret that happens to be "failed" must not change a run's status.
fn treatment(field: &[u8], reader: Reader) -> Option<Treatment> {
    match (field, reader) {
        (b"message" | b"stack" | b"url" | b"properties" | b"comment" | b"lastSkip", _) => Some(Treatment::Mask),
        (b"input" | b"output" | b"response" | b"memo" | b"attributes" | b"data" | b"progress" | b"body", _) => {
            Some(if reader == Reader::Trusted { Treatment::Keep } else { Treatment::Mask })
        }
        // Workflow code chooses these names, so they may contain secrets. The waiting reason quotes them.
        (
            b"name" | b"step" | b"waitingStep" | b"waitingReason" | b"workflowId" | b"waitingKey" | b"queue"
            | b"worker" | b"method",
            Reader::Untrusted,
        ) => Some(Treatment::Mask),
        _ => None,
    }
}

/// Returns whether the field holds a string in some records and a nested record in others.
fn is_text_or_record(field: &[u8]) -> bool {
    matches!(field, b"error" | b"reason" | b"cause")
}

impl Masker {
    /// Masks JSON that a workflow produced, such as the answer to a query.
    pub fn mask_value(&self, json: Bytes, reader: Reader) -> Bytes {
        match reader {
            Reader::Trusted => json,
            Reader::Untrusted => self.mask_json(json, reader, Some(Treatment::Mask)),
        }
    }

    /// Masks JSON whose structure the API defines, such as a run or a list of steps.
    pub fn mask_record(&self, json: Bytes, reader: Reader) -> Bytes {
        self.mask_json(json, reader, None)
    }

    /// `current` is the treatment of the value that the next token belongs to.
    fn mask_json(&self, json: Bytes, reader: Reader, mut current: Option<Treatment>) -> Bytes {
        let mut masked = Vec::new();
        let mut copied = 0;
        // How deep the next token lies inside the value that is being treated.
        let mut depth = 0_usize;
        let mut previous: &[u8] = b"";
        for range in JsonTokens::new(&json) {
            let token = &json[range.clone()];
            let Some(treated) = current else {
                if token == b":" {
                    let field = json_string(previous).unwrap_or_default();
                    let is_text = json[range.end..].trim_ascii_start().starts_with(b"\"");
                    current = if is_text && is_text_or_record(&field) {
                        Some(Treatment::Mask)
                    } else {
                        treatment(&field, reader)
                    };
                }
                previous = token;
                continue;
            };
            match token {
                b"{" | b"[" => depth += 1,
                b"}" | b"]" => depth = depth.saturating_sub(1),
                b":" | b"," | b"null" | b"true" | b"false" => {}
                _ if treated == Treatment::Keep => {}
                // A number that holds a secret becomes a string.
                _ => {
                    if let Some(text) = self.mask_text(&json_string(token).unwrap_or(token.into())) {
                        masked.extend(&json[copied..range.start]);
                        serde_json::to_writer(&mut masked, &text).expect("writing to memory cannot fail");
                        copied = range.end;
                    }
                }
            }
            if depth == 0 {
                current = None;
            }
        }
        if masked.is_empty() {
            return json;
        }
        masked.extend(&json[copied..]);
        masked.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_users_have_made_is_masked() {
        let masker = Masker::new(["failed", "482913"].into_iter().map(str::to_owned));
        let record = r#"{"status":"failed","output":{"failed":[482913, 1.0],"message":"f\u0061iled\ud800"},"state":"failed",
            "error":{"code":"failed","message":"it failed"},"requests":[{"error":"failed"}]}"#;
        let shown = |reader| String::from_utf8(masker.mask_record(record.into(), reader).into()).unwrap();
        let trusted = record.replace("it failed", "it ***").replace(r#""error":"failed""#, r#""error":"***""#);
        assert_eq!(shown(Reader::Trusted), trusted);
        let untrusted = shown(Reader::Untrusted);
        assert!(
            untrusted.starts_with(r#"{"status":"failed","output":{"***":["***", 1.0],"message":"***"#),
            "{untrusted}"
        );
        assert!(untrusted.ends_with(&trusted[trusted.find(r#"},"state""#).unwrap()..]), "{untrusted}");
        assert_eq!(masker.mask_value(r#""a failed""#.into(), Reader::Untrusted), r#""a ***""#);
    }
}
