//! Verifies the signature of a webhook request against the raw bytes that were received.

use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use stepwell_model::{Digest, Scheme, Timestamp};

use super::Headers;

/// How far a signed timestamp may be from the current time. An older request could be a replay of a recorded request.
const TOLERANCE: Duration = Duration::from_secs(300);

/// Returns the HMAC key for a secret, or `None` if the secret is not valid for the scheme.
pub(crate) fn key(scheme: Scheme, secret: &str) -> Option<hmac::Key> {
    let bytes = match scheme {
        Scheme::Standard => {
            BASE64_STANDARD_NO_PAD.decode(secret.trim().trim_start_matches("whsec_").trim_end_matches('=')).ok()?
        }
        Scheme::Github | Scheme::Stripe => secret.into(),
    };
    (!bytes.is_empty()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

/// The identity of a delivery. It depends only on signed data, because anyone who has recorded a request can change the
/// unsigned parts and send it again.
#[derive(Debug, PartialEq)]
pub(crate) enum Delivery {
    /// The id that the sender keeps when it delivers the request again.
    Id(String),
    /// A hash of the signed bytes, which is used if they contain no id.
    Content(Digest),
}

pub(crate) fn verify(
    scheme: Scheme,
    key: &hmac::Key,
    headers: &Headers,
    body: &[u8],
    now: Timestamp,
) -> Result<Delivery, String> {
    let header =
        |name: &str| headers.get(name).map(String::as_str).ok_or_else(|| format!("the header {name} is missing"));
    let (before_body, time, signatures, id): (_, _, Vec<_>, _) = match scheme {
        Scheme::Standard => {
            // Svix sends the same headers with its own prefix.
            let named = |part| {
                header(&format!("webhook-{part}")).or_else(|why| header(&format!("svix-{part}")).map_err(|_| why))
            };
            let (id, time) = (named("id")?, named("timestamp")?);
            let signatures = named("signature")?
                .split(' ')
                .filter_map(|entry| BASE64_STANDARD.decode(entry.strip_prefix("v1,")?).ok());
            (format!("{id}.{time}."), Some(time), signatures.collect(), Some(id.to_owned()))
        }
        Scheme::Github => {
            let signature =
                header("x-hub-signature-256")?.strip_prefix("sha256=").and_then(|text| hex::decode(text).ok());
            (String::new(), None, signature.into_iter().collect(), None)
        }
        Scheme::Stripe => {
            let parts = header("stripe-signature")?.split(',').map(str::trim);
            let time = parts.clone().find_map(|part| part.strip_prefix("t=")).unwrap_or_default();
            let signatures = parts.filter_map(|part| hex::decode(part.strip_prefix("v1=")?).ok());
            (format!("{time}."), Some(time), signatures.collect(), None)
        }
    };
    let mut context = hmac::Context::with_key(key);
    context.update(before_body.as_bytes());
    context.update(body);
    let expected = context.sign();
    if !signatures.iter().any(|signature| verify_slices_are_equal(signature, expected.as_ref()).is_ok()) {
        return Err("the signature does not match the body and the secret".to_owned());
    }
    let is_near = |seconds: i64| seconds.abs_diff(now.millis() / 1000) <= TOLERANCE.as_secs();
    if time.is_some_and(|time| !time.parse().is_ok_and(is_near)) {
        return Err("the signed time is more than 5 minutes from now".to_owned());
    }
    let id = if scheme == Scheme::Stripe { stripe_event(body) } else { id };
    Ok(match id {
        Some(id) if !id.is_empty() => Delivery::Id(id),
        _ => Delivery::Content(Digest::of(&[before_body.as_bytes(), body])),
    })
}

fn stripe_event(body: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Event {
        id: String,
    }
    serde_json::from_slice(body).ok().map(|Event { id }| id)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signatures were made with `openssl dgst -sha256 -hmac key`.
    #[test]
    fn each_scheme_signs_its_own_bytes() {
        let body = &br#"{"id": "evt"}"#[..];
        let no_headers = Headers::new();
        for (scheme, secret, headers, id) in [
            (
                Scheme::Standard,
                "whsec_a2V5",
                &[
                    ("webhook-id", "m"),
                    ("webhook-timestamp", "1000"),
                    ("webhook-signature", "v1,AAAA v1,m9edLAiBenI8GtvjY2qGANH1IR1BZD0LOgarwYSjITA="),
                ][..],
                Delivery::Id("m".to_owned()),
            ),
            (
                Scheme::Github,
                "key",
                &[
                    ("x-github-delivery", "d"),
                    ("x-hub-signature-256", "sha256=24927892e7fe4badf55e9954556f746085d73fac9851e02ed49c1df1b05f7c63"),
                ],
                Delivery::Content(Digest::of(&[b"", body])),
            ),
            (
                Scheme::Stripe,
                "key",
                &[(
                    "stripe-signature",
                    "t=1000,v1=00,v1=31fad575cd12af2fd7dd0b43b6a02c2b320e549469e54fddce8bed03b018e632",
                )],
                Delivery::Id("evt".to_owned()),
            ),
        ] {
            let headers = super::super::headers(headers.iter().map(|(name, value)| (*name, value.as_bytes())));
            let check = |secret, headers, body, seconds: i64| {
                verify(scheme, &key(scheme, secret).unwrap(), headers, body, Timestamp(seconds * 1_000_000))
            };
            assert_eq!(check(secret, &headers, body, 1300), Ok(id));
            assert!(check(secret, &headers, br#"{"id":"evt"}"#, 1000).unwrap_err().contains("does not match"));
            assert!(check("b3Ro", &headers, body, 1000).unwrap_err().contains("does not match"));
            assert_eq!(
                [699, 1301].map(|now| check(secret, &headers, body, now).is_ok()),
                [scheme == Scheme::Github; 2]
            );
            assert!(check(secret, &no_headers, body, 1000).unwrap_err().contains("is missing"));
        }
    }
}
