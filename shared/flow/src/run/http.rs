//! The `http` step. Whatever an expression gives stays one value of the request.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use stepwell_context::{Head, IoResult, Operation, Redirect, Request, Retry, Thrown};
use stepwell_model::{Timestamp, content, shorten};

use super::attempts::failed;
use super::markup::Markup;
use super::render::Renderer;
use super::{Machine, faulty};
use crate::json::{Joiner, Json};
use crate::plan::{Encoding, Http, Piece, Template};
use url::{Url, form_urlencoded};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const SHOWN_BODY_BYTES: usize = 2000;
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);

impl Machine {
    pub(super) async fn exchange(&self, http: &Http, render: Renderer<'_>) -> Result<Json, Thrown> {
        let request = request(http, render).map_err(faulty)?;
        // A query often holds a key.
        let what = format!("{} {}", request.method, request.url.split('?').next().unwrap_or_default());
        let broken = |why| failed("TypeError", format!("{what} failed: {why}"), Retry::AsUsual);
        let (operation, head) = match self
            .operation(|context, now| context.start_operation(render.owner, Operation::Fetch(request), now))
            .await?
        {
            (operation, IoResult::Head(head)) => (operation, head),
            (_, IoResult::Failed(why)) => return Err(broken(why)),
            (_, other) => unreachable!("a response does not begin with {other:?}"),
        };
        let body = match self.operation(|context, _| context.read_body(operation, true).map(|()| operation)).await?.1 {
            IoResult::Body(body) => body,
            IoResult::Failed(why) => return Err(broken(why)),
            _ => Vec::new(),
        };
        let mut headers = BTreeMap::<&str, String>::new();
        for (name, value) in &head.headers {
            headers.entry(name).and_modify(|all| all.extend([", ", value])).or_insert_with(|| value.clone());
        }
        if ![(200, 299)].iter().chain(&http.accepted).any(|(least, most)| (*least..=*most).contains(&head.status)) {
            return Err(self.refusal(&what, &head, headers.get("retry-after"), &body));
        }
        let too_large = |why| failed("LimitError", format!("the answer to {what} is too large: {why}"), Retry::Never);
        crate::json::check_size(body.len(), self.value_bytes).map_err(too_large)?;
        let body = Json::new(content::as_json(headers.get("content-type").map(String::as_str), &body.into()));
        let mut result = Joiner::new(b'{', self.value_bytes);
        for (name, value) in [("status", Json::of(&head.status)), ("headers", Json::of(&headers)), ("body", body)] {
            result.add(Some(name), Some(&value)).map_err(too_large)?;
        }
        Ok(result.finish())
    }

    fn refusal(&self, what: &str, Head { status, .. }: &Head, retry_after: Option<&String>, body: &[u8]) -> Thrown {
        let pause = retry_after.and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let retry = match (status, pause) {
            (408 | 425 | 429 | 500.., Some(pause)) => Retry::At(Timestamp::now() + pause.min(RETRY_AFTER_MAX)),
            (408 | 425 | 429 | 500.., None) => Retry::AsUsual,
            _ => Retry::Never,
        };
        let body = shorten(self.context.lock().mask(String::from_utf8_lossy(body).into_owned()), SHOWN_BODY_BYTES);
        let shown =
            if body.trim().is_empty() { String::new() } else { format!(": {}", shorten(body.trim().to_owned(), 300)) };
        let Thrown { failure, retry } = failed("HttpError", format!("{what} got the status {status}{shown}"), retry);
        let body = serde_json::from_str(&body).unwrap_or(Value::String(body));
        Thrown {
            failure: failure.with_details(None, Some(json!({ "status": status, "body": body }).to_string())),
            retry,
        }
    }
}

fn request(http: &Http, render: Renderer) -> Result<Request, String> {
    let method = render.text(&http.method)?.to_ascii_uppercase();
    if method.is_empty() || method.len() > 16 || !method.bytes().all(|byte| byte.is_ascii_uppercase()) {
        return Err(format!("{:?} is not a method", shorten(method, 40)));
    }
    let mut url = url(&http.url, render)?;
    let query = pairs("query", render.optional(&http.query)?)?;
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    let mut headers = render.headers(&http.headers)?;
    // The transport takes each character for a byte.
    headers.iter_mut().for_each(|(_, value)| *value = value.bytes().map(char::from).collect());
    let body = http.body.as_ref().map(|(encoding, template)| {
        let declared = headers.iter().find(|(name, _)| name == "content-type");
        if let (Encoding::Text, Template::Text(pieces), Some((_, kind))) = (encoding, template, declared) {
            return Ok(render.joined(pieces, Markup::of(kind))?.into());
        }
        let (content_type, bytes) = match (encoding, render.value(template)?) {
            (Encoding::Form, fields) => {
                let form =
                    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs("form", fields)?).finish();
                ("application/x-www-form-urlencoded", form.into())
            }
            (_, None) => return Err("the body has no value".to_owned()),
            (Encoding::Text, Some(text)) if !text.is_nested() => {
                ("text/plain; charset=utf-8", text.plain().into_owned().into())
            }
            (_, Some(json)) => ("application/json", json.text().clone()),
        };
        if headers.iter().all(|(name, _)| name != "content-type") {
            headers.push(("content-type".to_owned(), content_type.to_owned()));
        }
        Ok(bytes)
    });
    let request = Request {
        method: method.into(),
        url: url.into(),
        body: body.transpose()?,
        headers,
        redirect: Redirect::Follow,
    };
    request.check_url().map(|()| request)
}

/// Only an expression at the very beginning gives a URL, or the start of one.
fn url(pieces: &[Piece], render: Renderer) -> Result<Url, String> {
    let mut text = String::new();
    for (place, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Literal(literal) => text += literal,
            Piece::Expression(id) => {
                let value = render.needed(*id)?;
                let plain = value.plain();
                // No escape keeps these from changing the path.
                if value.is_nested() || (!text.contains('?') && matches!(&*plain, "" | "." | "..")) {
                    return Err(
                        render.blame(*id, "is empty, only dots, a list or an object, and so cannot be part of a URL")
                    );
                }
                if place == 0 { text += &plain } else { text.extend(utf8_percent_encode(&plain, ESCAPED)) }
            }
        }
    }
    let mut url = Url::parse(&text).map_err(|why| format!("the URL is not valid: {why}"))?;
    url.set_fragment(None);
    Ok(url)
}

/// A field with no value is left out, and a list repeats its name.
fn pairs(what: &str, object: Option<Json>) -> Result<Vec<(String, String)>, String> {
    let Some(object) = object.filter(|object| !object.is_null()) else { return Ok(Vec::new()) };
    let fields = object.fields().ok_or_else(|| format!("`{what}` must be an object"))?;
    let pairs = fields.iter().flat_map(|(name, value)| {
        let values = value.items().unwrap_or(std::slice::from_ref(value)).iter().filter(|value| !value.is_null());
        values.map(|value| (name.clone(), value.plain().into_owned()))
    });
    Ok(pairs.collect())
}
