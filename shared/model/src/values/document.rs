//! Reads single fields of users' values, to build ids from an input and to match events.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Digest, INLINE_BYTES_MAX, Name, Value, check_event_name, check_length, shorten};

const DEPTH_MAX: usize = 8;
const PATH_BYTES_MAX: usize = 128;
const MATCHED_FIELDS_MAX: usize = 8;
const SHORT_BYTES: usize = 1024;

/// A value whose fields the scheduler can read, even if it travels by reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub value: Value,
    /// The JSON from which fields are read, if they cannot be read from the value itself.
    pub outline: Option<Bytes>,
}

impl Document {
    pub fn new(json: Bytes) -> Self {
        Self { outline: (json.len() > INLINE_BYTES_MAX).then(|| outline(&json)), value: Value::Inline(json) }
    }

    /// Copies an inline value into `outline`, so that its fields stay readable. Call this before replacing a small
    /// value with a reference.
    pub fn keep_readable(&mut self) {
        if let (Value::Inline(json), None) = (&self.value, &self.outline) {
            self.outline = Some(json.clone());
        }
    }

    /// Returns the field at `path`, which has dots between names and uses numbers as array indexes.
    fn field(&self, path: &str) -> Option<&RawValue> {
        let inline = if let Value::Inline(json) = &self.value { Some(json) } else { None };
        let mut found: &RawValue = serde_json::from_slice(self.outline.as_ref().or(inline)?).ok()?;
        if let Some(flat) = members(found).and_then(|mut members| members.remove(path)) {
            return Some(flat);
        }
        for name in path.split('.') {
            found = match members(found) {
                Some(mut members) => members.remove(name)?,
                None => *serde_json::from_str::<Vec<&RawValue>>(found.get()).ok()?.get(name.parse::<usize>().ok()?)?,
            };
        }
        Some(found)
    }
}

fn members(json: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json.get()).ok()
}

/// Returns a JSON object of the short fields outside arrays, keyed by path. It takes the shallowest fields first, and
/// as many as fit in a message.
fn outline(json: &[u8]) -> Bytes {
    let mut fields = BTreeMap::new();
    let mut bytes = 0;
    let mut objects = VecDeque::from_iter(serde_json::from_slice(json).ok().map(|root| (String::new(), root, 1)));
    while bytes < INLINE_BYTES_MAX
        && let Some((prefix, object, depth)) = objects.pop_front()
    {
        for (name, value) in members(object).into_iter().flatten() {
            let path = format!("{prefix}{name}");
            let text = value.get();
            if path.len() > PATH_BYTES_MAX || text.starts_with('[') {
                continue;
            } else if text.starts_with('{') {
                if depth < DEPTH_MAX {
                    objects.push_back((path + ".", value, depth + 1));
                }
            } else if text.len() <= SHORT_BYTES && bytes < INLINE_BYTES_MAX {
                bytes += path.len() + text.len() + 4;
                fields.insert(path, value);
            }
        }
    }
    serde_json::to_vec(&fields).expect("the fields are JSON").into()
}

/// Returns a text that is the same for equal strings, numbers, booleans or nulls, however they were written. Returns
/// `None` for an object or an array.
fn canonical(json: &RawValue) -> Option<String> {
    let text = json.get();
    match text.as_bytes()[0] {
        b'{' | b'[' => None,
        b'"' => serde_json::from_str::<String>(text).ok().map(|text| format!("\"{text}")),
        // Whole numbers keep every digit.
        b'-' | b'0'..=b'9' if text.contains(['.', 'e', 'E']) => {
            text.parse::<f64>().ok().map(|number| number.to_string())
        }
        _ => Some(text.to_owned()),
    }
}

fn check_path(path: &str) -> Result<(), String> {
    let parts = path.split('.');
    if path.len() <= PATH_BYTES_MAX && parts.clone().count() <= DEPTH_MAX && parts.clone().all(|part| !part.is_empty())
    {
        return Ok(());
    }
    Err(format!(
        "{:?} is not a path such as \"order.id\", of at most {DEPTH_MAX} names and {PATH_BYTES_MAX} bytes",
        shorten(path.to_owned(), PATH_BYTES_MAX)
    ))
}

/// Selects the events that a step waits for, by their name and by the values of their fields at `paths`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pattern {
    pub event: Name,
    pub paths: Vec<Name>,
    pub values: Digest,
}

impl Pattern {
    /// Builds a pattern. `match_json` is a JSON object that maps paths to values.
    pub fn new(event: &str, match_json: &str) -> Result<Self, String> {
        check_event_name(event)?;
        let fields: BTreeMap<Name, &RawValue> =
            serde_json::from_str(match_json).map_err(|_| "match must be an object, such as { \"order.id\": 7 }")?;
        if fields.len() > MATCHED_FIELDS_MAX {
            return Err(format!("limit matchedFields={MATCHED_FIELDS_MAX} was reached by {} fields", fields.len()));
        }
        fields.keys().try_for_each(|path| check_path(path))?;
        let values = digest(fields.values().copied().map(Some)).ok_or(
            "match takes strings, numbers, booleans and null; name a nested field by its path, as in \"order.id\"",
        )?;
        Ok(Self { event: event.into(), paths: fields.into_keys().collect(), values })
    }

    /// Returns the digest that `values` must have for a pattern with these paths to match `body`.
    pub fn values_in(body: &Document, paths: &[Name]) -> Option<Digest> {
        digest(paths.iter().map(|path| body.field(path)))
    }
}

fn digest<'a>(values: impl Iterator<Item = Option<&'a RawValue>>) -> Option<Digest> {
    let texts: Vec<String> = values.map(|value| canonical(value?)).collect::<Option<_>>()?;
    Some(Digest::of(&texts.iter().map(String::as_bytes).collect::<Vec<_>>()))
}

/// A workflow id or a key that contains fields of the input, such as `order-{input.orderId}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Template(String);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let template = Self(text);
        // Filling in a placeholder for each field checks the syntax and the paths.
        template.fill(|path| check_path(path).map(|()| "x".to_owned()))?;
        Ok(template)
    }
}

impl Template {
    pub fn render(&self, input: &Document) -> Result<String, String> {
        self.fill(|path| {
            let text = input.field(path).and_then(canonical).filter(|text| text != "null" && text != "\"");
            let text =
                text.ok_or_else(|| format!("the template {:?} needs a string or number at input.{path}", self.0))?;
            Ok(text.strip_prefix('"').unwrap_or(&text).to_owned())
        })
    }

    fn fill(&self, field: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
        let mut pieces = self.0.split('{');
        let mut id = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let parts =
                piece.split_once('}').and_then(|(name, rest)| Some((name.trim().strip_prefix("input.")?, rest)));
            let (path, rest) = parts.ok_or("in a template, each { begins a field such as {input.orderId}")?;
            id += &field(path)?;
            id += rest;
        }
        check_length("what a template gives", &id, 1000)?;
        Ok(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a small document, and a document so large that it is read through its outline.
    fn documents(fields: &str) -> [Document; 2] {
        [0, 50_000].map(|bytes| Document::new(format!(r#"{{"a": "{}", {fields}}}"#, "x".repeat(bytes)).into()))
    }

    #[test]
    fn events_match_by_value_and_type() {
        for (match_json, fields, expected) in [
            (r#"{}"#, r#""b": 1"#, true),
            (r#"{"order.id": 7, "paid": true}"#, r#""paid": true, "order": {"id": 7.0}"#, true),
            (r#"{"name": "é"}"#, r#""name": "\u00e9""#, true),
            (r#"{"id": 7}"#, r#""id": "7""#, false),
            (r#"{"id": null}"#, r#""other": null"#, false),
            (r#"{"id": 9007199254740992}"#, r#""id": 9007199254740993"#, false),
        ] {
            let pattern = Pattern::new("e", match_json).unwrap();
            for body in documents(fields) {
                assert_eq!(Pattern::values_in(&body, &pattern.paths) == Some(pattern.values), expected, "{fields}");
            }
        }
        assert!(Pattern::new("e", r#"{"order": {"id": 7}}"#).unwrap_err().contains("by its path"));
    }

    #[test]
    fn an_id_is_made_only_of_fields_that_are_there() {
        let template = Template::try_from("pay-{input.shop.id}-{ input.day }".to_owned()).unwrap();
        for input in documents(r#""shop": {"id": 9007199254740993}, "day": "mon""#) {
            assert_eq!(template.render(&input).unwrap(), "pay-9007199254740993-mon");
        }
        for fields in [r#""shop": {}"#, r#""shop": {"id": null}"#, r#""shop": {"id": ""}"#, r#""shop": {"id": {}}"#] {
            assert!(template.render(&documents(fields)[0]).unwrap_err().ends_with("input.shop.id"), "{fields}");
        }
        let first = Template::try_from("{input.items.0}".to_owned()).unwrap();
        assert_eq!(first.render(&documents(r#""items": [4, 5]"#)[0]).unwrap(), "4");
        for faulty in ["", "a{", "{orderId}", "{input.}", "${{ input.id }}"] {
            assert!(Template::try_from(faulty.to_owned()).is_err(), "{faulty}");
        }
    }
}
