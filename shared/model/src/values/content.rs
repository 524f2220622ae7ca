//! Converts the body of an HTTP request or response to a value that workflow code can use.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use mime::Mime;
use serde::Serialize;
use serde_json::value::RawValue;

/// The JSON form of a body that is not text.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Binary<'a> {
    filename: Option<&'a str>,
    content_type: &'a str,
    size: usize,
    base64: String,
}

impl<'a> Binary<'a> {
    pub fn new(filename: Option<&'a str>, content_type: Option<&'a str>, bytes: &[u8]) -> Self {
        let content_type = content_type.unwrap_or("application/octet-stream");
        Self { filename, content_type, size: bytes.len(), base64: BASE64_STANDARD.encode(bytes) }
    }
}

pub fn is_json(kind: &Mime) -> bool {
    kind.subtype() == mime::JSON || kind.suffix() == Some(mime::JSON)
}

/// Decodes the bytes as text. Returns `None` if they are not valid in the content type's charset, or in the charset
/// that a byte order mark names.
pub fn as_text<'a>(kind: Option<&Mime>, bytes: &'a [u8]) -> Option<std::borrow::Cow<'a, str>> {
    let charset = kind.and_then(|kind| kind.get_param(mime::CHARSET));
    let encoding = match charset {
        Some(charset) => encoding_rs::Encoding::for_label(charset.as_str().as_bytes())?,
        None => encoding_rs::UTF_8,
    };
    let (text, _, is_damaged) = encoding.decode(bytes);
    (!is_damaged).then_some(text)
}

/// Converts a body to JSON text. JSON stays as it is, other text becomes a string, and anything else becomes a
/// [`Binary`]. An empty body becomes null.
///
/// Many senders give JSON a wrong content type or none, so an object or an array counts as JSON under any text type.
pub fn as_json(content_type: Option<&str>, bytes: &Bytes) -> Bytes {
    let kind = content_type.and_then(|text| text.parse::<Mime>().ok());
    let is_text = |kind: &Mime| {
        let words = ["json", "xml", "yaml", "javascript", "urlencoded", "graphql"];
        kind.type_() == mime::TEXT
            || kind.get_param(mime::CHARSET).is_some()
            || words.iter().any(|word| kind.essence_str().ends_with(word))
    };
    let text = if kind.as_ref().is_none_or(is_text) { as_text(kind.as_ref(), bytes) } else { None };
    let json = match text {
        _ if bytes.is_empty() => Ok("null".into()),
        Some(text) => {
            let may_be_json = kind.as_ref().is_some_and(is_json) || text.trim_start().starts_with(['{', '[']);
            if may_be_json && let Ok(json) = serde_json::from_str::<&RawValue>(&text) {
                Ok(json.get().into())
            } else {
                serde_json::to_vec(&text)
            }
        }
        None => serde_json::to_vec(&Binary::new(None, content_type, bytes)),
    };
    json.expect("it is plain data").into()
}
