//! Parses what other systems send to start runs: bodies of any content type, CloudEvents and signatures.

mod body;
mod checks;
mod cloud_events;
#[cfg(test)]
mod fuzz_tests;
pub(crate) mod message;
pub(crate) mod signatures;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_model::{Digest, Refusal, Trace, Value};

pub(crate) use body::fields;
pub(crate) use checks::{check_size, invalid, parse_json, too_large};
use cloud_events::Attributes;

/// The headers that are never recorded with a run.
const WITHHELD_HEADERS: [&str; 3] = ["authorization", "cookie", "proxy-authorization"];

/// Header values, keyed by lowercase name.
pub(crate) type Headers = BTreeMap<String, String>;

/// Collects headers, and joins the values of a repeated header with commas.
pub(crate) fn headers<'a>(all: impl Iterator<Item = (&'a str, &'a [u8])>) -> Headers {
    let mut headers = Headers::new();
    for (name, value) in all {
        let value = String::from_utf8_lossy(value);
        let entry = headers.entry(name.to_ascii_lowercase());
        entry.and_modify(|all| all.extend([", ", &value])).or_insert_with(|| value.into_owned());
    }
    headers
}

pub(crate) fn trace(headers: &Headers) -> Option<Trace> {
    Trace::parse(headers.get("traceparent")?)
}

/// A parsed event or webhook request.
pub(crate) struct Incoming {
    /// The run's input, as JSON text.
    pub input: Bytes,
    pub cloud_event: Option<Attributes>,
}

/// The value that workflow code sees as `run.trigger`.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TriggerInfo<'a> {
    pub event: Option<&'a str>,
    pub webhook: Option<bool>,
    pub method: Option<&'a str>,
    pub query: Option<serde_json::Value>,
    pub headers: Headers,
    pub cloud_event: Option<&'a Attributes>,
}

impl TriggerInfo<'_> {
    pub fn value(mut self) -> Value {
        self.headers.retain(|name, _| !WITHHELD_HEADERS.contains(&name.as_str()));
        Value::Inline(serde_json::to_vec(&self).expect("it is plain data").into())
    }
}

impl Incoming {
    /// Parses an event. The body must be JSON unless the event is a CloudEvent.
    pub async fn event(headers: &Headers, body: &Bytes) -> Result<Self, Refusal> {
        match cloud_events::read(headers, body).await? {
            Some(event) => Ok(event),
            None => Ok(Self { input: json_value(body)?, cloud_event: None }),
        }
    }

    pub async fn webhook(headers: &Headers, body: &Bytes) -> Result<Self, Refusal> {
        match cloud_events::read(headers, body).await? {
            Some(event) => Ok(event),
            None => Ok(Self { input: body::read(headers, body).await?, cloud_event: None }),
        }
    }

    /// Returns the idempotency key of a CloudEvent. Its source and id identify it, whichever transport it arrives by.
    /// `topic` is the topic to which it was sent.
    pub fn key(&self, organization: &str, topic: &str) -> Option<Digest> {
        let [source, id] = ["source", "id"].map(|name| self.attribute(name));
        Some(Digest::of(&[
            b"cloud event",
            organization.as_bytes(),
            topic.as_bytes(),
            source?.as_bytes(),
            id?.as_bytes(),
        ]))
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.cloud_event.as_ref()?.get(name)?.as_str()
    }
}

/// Returns the body's JSON value without surrounding whitespace or a byte order mark. A blank body is `null`.
pub(crate) fn json_value(body: &Bytes) -> Result<Bytes, Refusal> {
    let json = parse_json::<Option<&RawValue>>(body, b"null")?;
    Ok(json.map_or("null".into(), |json| body.slice_ref(json.get().as_bytes())))
}
