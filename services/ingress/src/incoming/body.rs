//! Converts the body of a webhook request into the JSON input of its run.

use std::convert::Infallible;

use bytes::Bytes;
use mime::Mime;
use serde_json::{Map, Value, json};
use stepwell_model::content::{self, Binary};
use stepwell_model::{Code, Refusal};

use super::invalid;
use super::{Headers, json_value};

const FIELDS_MAX: usize = 10_000;

pub(super) async fn read(headers: &Headers, body: &Bytes) -> Result<Bytes, Refusal> {
    if let Some(encoding) = headers.get("content-encoding").filter(|name| !name.eq_ignore_ascii_case("identity")) {
        return Err(invalid(format!("the body is encoded as {encoding:?}; send it uncompressed")));
    }
    let content_type = headers.get("content-type").map(String::as_str).filter(|text| !text.is_empty());
    let kind = content_type.map(str::parse::<Mime>).transpose();
    let Some(kind) = kind.map_err(|why| invalid(format!("the Content-Type is not valid: {why}")))? else {
        return Ok(content::as_json(None, body));
    };
    // By default, curl labels every body as a form.
    let is_form = kind.essence_str() == mime::APPLICATION_WWW_FORM_URLENCODED;
    let looks_like_json = matches!(body.iter().find(|byte| byte.is_ascii_graphic()), Some(b'{' | b'['));
    if content::is_json(&kind) || (is_form && looks_like_json) {
        json_value(&text("the body", Some(&kind), body)?.into())
    } else if is_form && body.split(|byte| *byte == b'=').next().is_some_and(|name| name.contains(&b'"')) {
        Err(invalid("the body is neither a form nor JSON; give it a Content-Type that says what it is"))
    } else if is_form {
        Ok(fields(body, Some(&kind))?.to_string().into())
    } else if kind.essence_str() == mime::MULTIPART_FORM_DATA {
        Ok(multipart(&kind, body.clone()).await?.to_string().into())
    } else if kind.type_() == mime::TEXT {
        text("the body", Some(&kind), body)?;
        Ok(content::as_json(content_type, body))
    } else {
        Ok(content::as_json(content_type, body))
    }
}

fn text(what: &str, kind: Option<&Mime>, bytes: &[u8]) -> Result<String, Refusal> {
    let why =
        || invalid(format!("{what} is not text in its charset, which is UTF-8 unless the Content-Type names one"));
    Ok(content::as_text(kind, bytes).ok_or_else(why)?.into_owned())
}

/// Parses the URL-encoded fields of a form or a query string into a JSON object.
pub(crate) fn fields(encoded: &[u8], kind: Option<&Mime>) -> Result<Value, Refusal> {
    let decode = |part: &[u8]| {
        let spaced: Vec<u8> = part.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
        text("a field", kind, &percent_encoding::percent_decode(&spaced).collect::<Vec<u8>>())
    };
    let mut fields = Fields::default();
    for pair in encoded.trim_ascii_end().split(|byte| *byte == b'&').filter(|pair| !pair.is_empty()) {
        let mut parts = pair.splitn(2, |byte| *byte == b'=').map(decode);
        let name = parts.next().transpose()?.unwrap_or_default();
        let value = parts.next().transpose()?.unwrap_or_default();
        fields.add(name, value.into())?;
    }
    Ok(fields.all.into())
}

async fn multipart(kind: &Mime, body: Bytes) -> Result<Value, Refusal> {
    let broken = |why: multer::Error| invalid(format!("the multipart body is not valid: {why}"));
    let whole = futures_util::stream::iter([Ok::<_, Infallible>(body)]);
    let mut parts = multer::Multipart::new(whole, multer::parse_boundary(kind).map_err(broken)?);
    let mut fields = Fields::default();
    while let Some(part) = parts.next_field().await.map_err(broken)? {
        let name = part.name().ok_or_else(|| invalid("a part of the multipart body has no name"))?.to_owned();
        let file = part.file_name().map(str::to_owned);
        let kind = part.content_type().cloned();
        let bytes = part.bytes().await.map_err(broken)?;
        let value = match (file.as_deref(), content::as_text(kind.as_ref(), &bytes)) {
            // A browser sends this when no file was chosen.
            (Some(""), _) if bytes.is_empty() => Value::Null,
            (None, Some(text)) => text.into(),
            (file, _) => json!(Binary::new(file, kind.as_ref().map(Mime::as_ref), &bytes)),
        };
        fields.add(name, value)?;
    }
    Ok(fields.all.into())
}

#[derive(Default)]
struct Fields {
    all: Map<String, Value>,
    count: usize,
}

impl Fields {
    /// Adds a field. The values of a repeated name are collected in an array.
    fn add(&mut self, name: String, value: Value) -> Result<(), Refusal> {
        self.count += 1;
        if self.count > FIELDS_MAX {
            return Err(Refusal::new(Code::PayloadTooLarge, format!("limit formFields={FIELDS_MAX} was reached")));
        }
        match self.all.get_mut(&name) {
            Some(Value::Array(values)) => values.push(value),
            Some(first) => *first = Value::Array(vec![first.take(), value]),
            None => {
                self.all.insert(name, value);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn input(content_type: &str, body: &[u8]) -> Result<String, String> {
        let headers = Headers::from([("content-type".to_owned(), content_type.to_owned())]);
        let read = read(&headers, &Bytes::copy_from_slice(body)).now_or_never().unwrap();
        read.map(|json| String::from_utf8(json.into()).unwrap()).map_err(|refusal| refusal.message)
    }

    const FORM: &str = "application/x-www-form-urlencoded";

    #[test]
    fn each_kind_of_body_becomes_json() {
        for (content_type, body, expected) in [
            ("application/json", &b"\xef\xbb\xbf {\"n\": 9007199254740993}\r\n"[..], r#"{"n": 9007199254740993}"#),
            ("application/vnd.api+json", b"\xff\xfe[\x001\x00]\x00", "[1]"),
            ("application/json", b"", "null"),
            (FORM, br#"{"a": "b+c&d"}"#, r#"{"a": "b+c&d"}"#),
            (FORM, b"a=1&b=x+y%26%C3%A9&a=2&a=3&flag\n", r#"{"a":["1","2","3"],"b":"x y&é","flag":""}"#),
            ("application/x-www-form-urlencoded; charset=windows-1252", b"a=%E9", r#"{"a":"é"}"#),
            ("text/plain", b"12", r#""12""#),
            ("text/plain", b"[note] hello", r#""[note] hello""#),
            ("text/plain;charset=UTF-8", b"[1]", "[1]"),
            ("text/csv; charset=ISO-8859-1", b"\xe9;b", r#""é;b""#),
            ("application/atom+xml", b"<a/>", r#""<a/>""#),
            ("image/png", b"ab", r#"{"contentType":"image/png","size":2,"base64":"YWI="}"#),
            ("", b"\xff\x00", r#"{"contentType":"application/octet-stream","size":2,"base64":"/wA="}"#),
        ] {
            assert_eq!(input(content_type, body).as_deref(), Ok(expected), "{content_type}");
        }
    }

    #[test]
    fn a_body_that_is_not_what_it_claims_is_refused() {
        for (content_type, body, cause) in [
            ("application/json", &b"{\"a\": 1,}"[..], "line 1 column 9"),
            (FORM, b"{'a': 1}", "not JSON"),
            (FORM, b"// note\n{\"a\": 1}", "neither a form nor JSON"),
            (FORM, b"a=%E9", "not text in its charset"),
            (FORM, "a&".repeat(10_001).as_bytes(), "formFields=10000"),
            ("text/plain", b"\xe9", "not text in its charset"),
            ("multipart/form-data", b"x", "boundary"),
            (
                "multipart/form-data; boundary=b",
                b"--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\ncut",
                "not valid",
            ),
        ] {
            let message = input(content_type, body).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
