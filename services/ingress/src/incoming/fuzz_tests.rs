//! Checks that any input is either converted to JSON or refused, and that an altered request fails its signature check.

use futures_util::FutureExt;
use stepwell_fuzz::fuzz;
use stepwell_model::{Scheme, Timestamp};

use super::*;

/// Splits a request, which consists of headers, an empty line and a body.
fn split(request: &[u8]) -> (Headers, Bytes) {
    let end = memchr::memmem::find(request, b"\n\n").unwrap_or(request.len());
    let lines = request[..end].split(|byte| *byte == b'\n').filter_map(|line| {
        let colon = memchr::memchr(b':', line)?;
        Some((str::from_utf8(&line[..colon]).ok()?, line[colon + 1..].trim_ascii()))
    });
    (headers(lines), Bytes::copy_from_slice(request.get(end + 2..).unwrap_or_default()))
}

#[test]
fn any_body_becomes_json_or_is_refused() {
    let samples = [
        "content-type: application/json\n\n\u{feff} {\"a\": [1]}",
        "content-type: application/x-www-form-urlencoded; charset=iso-8859-1\n\na=1&a=%F6+b&c",
        "content-type: multipart/form-data; boundary=b\n\n--b\r\ncontent-disposition: form-data; name=\"f\"; \
         filename=\"x.png\"\r\ncontent-type: image/png\r\n\r\nPNG\r\n--b\r\ncontent-disposition: form-data; name=\"t\"\r\n\r\nhi\r\n--b--\r\n",
        "ce-specversion: 1.0\nce-id: %31\nce-source: /s\nce-type: t\ncontent-type: text/plain\n\nhello",
        "content-type: application/cloudevents+json\n\n\
         {\"specversion\": \"1.0\", \"id\": \"1\", \"source\": \"/s\", \"type\": \"t\", \"data_base64\": \"aGk=\"}",
    ];
    fuzz(&samples, |request| {
        let (headers, body) = split(request);
        let read = [Incoming::event(&headers, &body).now_or_never(), Incoming::webhook(&headers, &body).now_or_never()];
        let accepted = read.into_iter().filter_map(|read| read.unwrap().ok());
        accepted.map(|incoming| serde_json::from_slice::<&RawValue>(&incoming.input).map(drop).unwrap()).count() > 0
    });
}

#[test]
fn no_other_body_or_time_passes_a_signature() {
    let body = r#"{"id": "evt"}"#;
    for (scheme, secret, signed) in [
        (
            Scheme::Standard,
            "whsec_a2V5",
            "webhook-id: m\nwebhook-timestamp: 1000\nwebhook-signature: v1,m9edLAiBenI8GtvjY2qGANH1IR1BZD0LOgarwYSjITA=",
        ),
        (
            Scheme::Github,
            "key",
            "x-hub-signature-256: sha256=24927892e7fe4badf55e9954556f746085d73fac9851e02ed49c1df1b05f7c63",
        ),
        (
            Scheme::Stripe,
            "key",
            "stripe-signature: t=1000,v1=31fad575cd12af2fd7dd0b43b6a02c2b320e549469e54fddce8bed03b018e632",
        ),
    ] {
        let key = signatures::key(scheme, secret).unwrap();
        fuzz(&[format!("{signed}\n\n{body}")], |request| {
            let (headers, sent) = split(request);
            let passes = |seconds: i64| {
                signatures::verify(scheme, &key, &headers, &sent, Timestamp(seconds * 1_000_000)).is_ok()
            };
            assert!(!passes(1000) || sent == body);
            assert!(!passes(9000) || scheme == Scheme::Github);
            passes(1000)
        });
    }
}
