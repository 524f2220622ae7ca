//! Parses CloudEvents 1.0 in binary and structured mode. The event's data becomes the run's input.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::Value;
use serde_json::value::RawValue;
use stepwell_model::{Refusal, content};

use super::{Headers, Incoming, body};
use super::{invalid, parse_json};

pub(crate) type Attributes = BTreeMap<String, Value>;

const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];

/// Parses a CloudEvent, or returns `None` if the message is not a CloudEvent.
pub(super) async fn read(headers: &Headers, body: &Bytes) -> Result<Option<Incoming>, Refusal> {
    let content_type = headers.get("content-type").map(|text| text.to_ascii_lowercase());
    let (input, attributes) = match content_type.as_deref() {
        Some(kind) if kind.starts_with("application/cloudevents-batch") => {
            return Err(invalid("a batch of CloudEvents is not taken; send them one by one"));
        }
        Some(kind) if kind.starts_with("application/cloudevents") => structured(body)?,
        _ if headers.contains_key("ce-specversion") => binary(headers, body).await?,
        // Over NATS, a structured CloudEvent needs no header.
        None if memchr::memmem::find(body, b"\"specversion\"").is_some() => match structured(body) {
            Ok((input, attributes)) if missing(&attributes).is_none() => (input, attributes),
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    match missing(&attributes) {
        Some(name) => Err(invalid(format!("the CloudEvent has no {name}"))),
        None => Ok(Some(Incoming { input, cloud_event: Some(attributes) })),
    }
}

fn missing(attributes: &Attributes) -> Option<&'static str> {
    REQUIRED.into_iter().find(|name| attributes.get(*name).and_then(Value::as_str).is_none_or(str::is_empty))
}

async fn binary(headers: &Headers, data: &Bytes) -> Result<(Bytes, Attributes), Refusal> {
    let attributes = headers.iter().filter_map(|(name, value)| {
        let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
        let attribute = if name == "content-type" { "datacontenttype" } else { name.strip_prefix("ce-")? };
        Some((attribute.to_owned(), value.into()))
    });
    let attributes: Attributes = attributes.collect();
    let kind = attributes.get("datacontenttype").and_then(Value::as_str).unwrap_or_default();
    let mut headers = headers.clone();
    headers.entry("content-type".to_owned()).or_insert_with(|| kind.to_owned());
    // Data without a content type is treated as JSON if it parses as JSON.
    if kind.is_empty()
        && let Ok(json) = super::json_value(data)
    {
        return Ok((json, attributes));
    }
    Ok((body::read(&headers, data).await?, attributes))
}

fn structured(body: &Bytes) -> Result<(Bytes, Attributes), Refusal> {
    let mut fields: BTreeMap<String, &RawValue> = parse_json(body, b"{}")?;
    let data = fields.remove("data");
    let encoded = fields.remove("data_base64");
    let attributes = fields.into_iter().map(|(name, json)| Ok((name, parse_json(json.get().as_bytes(), b"")?)));
    let attributes = attributes.collect::<Result<Attributes, Refusal>>()?;
    let encoded = match encoded {
        Some(json) => parse_json::<Option<String>>(json.get().as_bytes(), b"")?,
        None => None,
    };
    let input = match encoded {
        Some(encoded) => {
            let bytes = BASE64_STANDARD.decode(encoded).map_err(|why| invalid(format!("data_base64: {why}")))?;
            content::as_json(attributes.get("datacontenttype").and_then(Value::as_str), &bytes.into())
        }
        None => data.map_or("null".into(), |json| body.slice_ref(json.get().as_bytes())),
    };
    Ok((input, attributes))
}
