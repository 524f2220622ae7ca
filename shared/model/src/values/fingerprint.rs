//! Fingerprints, which distinguish a repeat of a request from a different request with the same idempotency key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Code, Digest, IdempotencyRecord, JsonTokens, Refusal, json_string};

/// The members of objects that are nested deeper than this stay in their written order, so that no body can overflow
/// the stack.
const SORTED_DEPTH_MAX: usize = 64;

/// A hash of a request's content. Idempotency records store the hash, so the way it is computed must never change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(Digest);

impl Fingerprint {
    /// Hashes JSON text. White space, the escapes in strings and the order of an object's members make no difference.
    /// Numbers count as they are written, because two numbers that are equal as floats can be different ids.
    pub fn of_json(json: &[u8]) -> Self {
        let mut tokens = JsonTokens::new(json).map(|range| &json[range]);
        let mut canonical = Vec::new();
        while let Some(token) = tokens.next() {
            write_value(token, &mut tokens, 0, &mut canonical);
        }
        Self(Digest::of(&[&canonical]))
    }

    /// Hashes an object in which a null field means the same as a missing field.
    pub fn of_fields(json: &[u8], is_ignored: impl Fn(&str) -> bool) -> Self {
        let json = if json.trim_ascii().is_empty() { b"{}" } else { json };
        let Ok(fields) = serde_json::from_slice::<BTreeMap<String, Option<&RawValue>>>(json) else {
            return Self::of_json(json);
        };
        let mut fingerprint = Self::of_json(b"{}");
        for (name, value) in fields {
            if let Some(value) = value
                && !is_ignored(&name)
            {
                fingerprint = fingerprint.and(name.as_bytes()).and(Self::of_json(value.get().as_bytes()).0.as_bytes());
            }
        }
        fingerprint
    }

    /// Hashes the options of a start, whether it comes over HTTP or from a step. `test` is ignored, because it is
    /// already part of the idempotency key.
    pub fn of_start(options: &[u8]) -> Self {
        Self::of_fields(options, |name| matches!(name, "idempotencyKey" | "test"))
    }

    /// Hashes a published event, whether it comes over HTTP or over NATS.
    pub fn of_event(name: &str, body: &[u8]) -> Self {
        Self::of_json(body).and(name.as_bytes())
    }

    pub fn and(self, part: &[u8]) -> Self {
        Self(self.0.derive(&[part]))
    }
}

/// Writes the value that begins with `first`, in a form that is the same however the value was written.
fn write_value<'a>(first: &[u8], rest: &mut impl Iterator<Item = &'a [u8]>, depth: usize, out: &mut Vec<u8>) {
    match first {
        b"{" if depth < SORTED_DEPTH_MAX => {
            let mut members = Vec::new();
            while let Some(name) = rest.find(|token| *token != b",").filter(|token| *token != b"}") {
                let mut value = Vec::new();
                if let Some(first) = rest.find(|token| *token != b":") {
                    write_value(first, rest, depth + 1, &mut value);
                }
                members.push((json_string(name).unwrap_or(name.into()), Digest::of(&[&value])));
            }
            // The sort is stable, because the order of members with the same name decides which of them counts.
            members.sort_by(|one, other| one.0.cmp(&other.0));
            out.push(b'{');
            for (name, value) in members {
                write_text(&name, out);
                out.extend(value.as_bytes());
            }
            out.push(b'}');
        }
        b"{" | b"[" => {
            out.extend(first);
            let mut open = 1;
            while open > 0
                && let Some(token) = rest.next()
            {
                match token {
                    b"{" if depth < SORTED_DEPTH_MAX => {
                        write_value(token, rest, depth + 1, out);
                        continue;
                    }
                    b"{" | b"[" => open += 1,
                    b"}" | b"]" => open -= 1,
                    _ => {}
                }
                write_token(token, out);
            }
        }
        _ => write_token(first, out),
    }
}

fn write_token(token: &[u8], out: &mut Vec<u8>) {
    match json_string(token) {
        Some(text) => write_text(&text, out),
        None => out.extend(token),
    }
}

fn write_text(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend((text.len() as u32).to_le_bytes());
    out.extend(text);
}

impl IdempotencyRecord {
    /// Refuses a request that has this record's key but different content. A record without a fingerprint, such as a
    /// record from an earlier release, accepts every request with its key as a repeat.
    pub fn check_repeat(&self, request: Option<Fingerprint>) -> Result<(), Refusal> {
        match (self.fingerprint, request) {
            (Some(first), Some(request)) if first != request => {
                Err(Refusal { run: self.runs.first().copied(), ..Refusal::key_reused() })
            }
            _ => Ok(()),
        }
    }
}

impl Refusal {
    pub fn key_reused() -> Self {
        let message = "this idempotency key or message id was used before with different content, so nothing was done; \
                       send the first content to get the first answer, or use a new key";
        Self::new(Code::IdempotencyKeyReused, message)
    }

    pub fn empty_key() -> Self {
        Self::new(Code::InvalidRequest, "the idempotency key is empty; give it a value, or leave it out")
    }
}

/// Returns the digest that identifies an `Idempotency-Key`. `scope` separates uses of the same key for different kinds
/// of request.
pub fn idempotency_key(organization: &str, scope: &str, key: &[u8]) -> Digest {
    Digest::of(&[b"idempotency key", organization.as_bytes(), scope.as_bytes(), key])
}

/// Returns the digest of a start's idempotency key, which is the same for a start over HTTP and a start from a step.
pub fn start_key(organization: &str, workflow: &str, key: &[u8]) -> Digest {
    idempotency_key(organization, &format!("start {workflow}"), key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_meaning_of_json_counts() {
        for (one, other, is_same) in [
            (
                r#"{"a":[1,{"b":2,"c":"é"}],"d":null}"#,
                "{ \"d\": null,\n\t\"a\": [ 1, {\"c\":\"\\u00e9\", \"b\": 2} ] } ",
                true,
            ),
            (r#""\ud800/""#, r#""\uD800\/""#, true),
            (r#""\ud800""#, r#""\ud801""#, false),
            (r#""a b""#, r#""ab""#, false),
            (r#""\" a""#, r#""\"a""#, false),
            ("9007199254740993", "9007199254740992", false),
            ("[1,2]", "[2,1]", false),
            ("[1,2]", "[12]", false),
            ("[[1],2]", "[[1,2]]", false),
            ("1", r#""1""#, false),
            (r#"{"a":null}"#, "{}", false),
            (r#"{"a":1,"a":2}"#, r#"{"a":2,"a":1}"#, false),
            (r#"{"a":{"b":1},"c":2}"#, r#"{"a":{"b":1,"c":2}}"#, false),
        ] {
            let [first, second] = [one, other].map(|json| Fingerprint::of_json(json.as_bytes()));
            assert_eq!(first == second, is_same, "{one} and {other}");
        }
    }

    #[test]
    fn stored_fingerprints_stay_valid() {
        let Fingerprint(hash) = Fingerprint::of_json(br#"{"b": null, "a": [1, "x"]}"#);
        assert_eq!(hash.to_string(), "e461e30e70e158ea38355db6c2e2566f");
    }

    #[test]
    fn a_value_of_any_depth_counts() {
        let nested = |core: &str| format!("{}{core}{}", r#"{"a":["#.repeat(100_000), "]}".repeat(100_000));
        let [one, spaced, two] = ["1", " 1 ", "2"].map(|core| Fingerprint::of_json(nested(core).as_bytes()));
        assert!(one == spaced && one != two);
    }
}
