//! Console sessions. A session represents an API key, so it has the key's permissions and ends when the key is revoked.
//!
//! A session has two parts: a cookie, which no script can read, and a token that the page sends in a header. Other
//! sites can make the browser send the cookie, and other ports of the host even receive it, but neither has the token.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, ORIGIN, SET_COOKIE};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use cookie::{Cookie, SameSite};
use stepwell_model::{Digest, Timestamp};

use crate::Ingress;

pub(crate) const TOKEN_HEADER: &str = "stepwell-csrf";

/// A kind of temporary credential. Its text is a key's hash and an expiry time, encrypted so that any ingress can check
/// it and no ingress has to store it.
pub(crate) struct Pass {
    purpose: &'static str,
    pub lifetime: Duration,
}

pub(crate) const SESSION: Pass = Pass { purpose: "console session", lifetime: Duration::from_secs(12 * 3600) };
pub(crate) const TICKET: Pass = Pass { purpose: "console ticket", lifetime: Duration::from_secs(3600) };

impl Pass {
    pub fn issue(&self, vault: &stepwell_vault::Vault, key: Digest, now: Timestamp) -> String {
        // No organization has an empty name, so no user's secret can be decrypted as a pass.
        BASE64.encode(vault.encrypt("", self.purpose, &format!("{key} {}", (now + self.lifetime).0)))
    }

    pub fn check(&self, vault: &stepwell_vault::Vault, text: &str, now: Timestamp) -> Option<Digest> {
        let decrypted = vault.decrypt("", self.purpose, &BASE64.decode(text).ok()?)?;
        let (key, until) = decrypted.split_once(' ')?;
        let expires_at = Timestamp(until.parse().ok()?);
        if now < expires_at { key.parse().ok() } else { None }
    }
}

/// Returns a cookie name that is unique to this engine, because cookies are shared by all ports of a host.
fn cookie_name(ingress: &Ingress) -> String {
    format!("stepwell-{}", hex::encode(&ingress.vault.derive("console cookie", &[])[..4]))
}

pub(crate) fn token_of(ingress: &Ingress, session: &str) -> String {
    hex::encode(ingress.vault.derive("console token", &[session.as_bytes()]))
}

/// Returns the hash of the session's key, if the request has both parts of a valid session.
pub(crate) fn key_of(headers: &HeaderMap, ingress: &Ingress) -> Option<Digest> {
    let token = headers.get(TOKEN_HEADER)?.as_bytes();
    let name = cookie_name(ingress);
    let cookies = headers
        .get_all(COOKIE)
        .iter()
        .flat_map(|header| Cookie::split_parse(String::from_utf8_lossy(header.as_bytes())));
    let matches_token = |cookie: &Cookie| {
        aws_lc_rs::constant_time::verify_slices_are_equal(token_of(ingress, cookie.value()).as_bytes(), token).is_ok()
    };
    let session = cookies.flatten().find(|cookie| cookie.name() == name && matches_token(cookie))?;
    SESSION.check(&ingress.vault, session.value(), Timestamp::now())
}

pub(crate) fn cookie(
    ingress: &Ingress,
    headers: &HeaderMap,
    value: String,
    lifetime: Duration,
) -> [(axum::http::HeaderName, String); 1] {
    let is_secure = headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((cookie_name(ingress), value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(is_secure);
    [(SET_COOKIE, cookie.max_age(lifetime.try_into().expect("it is short")).to_string())]
}

#[cfg(test)]
mod tests {
    use stepwell_vault::Vault;

    use super::*;

    #[test]
    fn a_pass_holds_only_for_its_purpose_and_its_time() {
        let vault: Vault = Vault::generate_key().parse().unwrap();
        let key = Digest::random();
        let now = Timestamp::now();
        let ticket = TICKET.issue(&vault, key, now);
        assert_eq!(TICKET.check(&vault, &ticket, now + Duration::from_secs(3599)), Some(key));
        assert_eq!(
            [TICKET.check(&vault, &ticket, now + TICKET.lifetime), SESSION.check(&vault, &ticket, now)],
            [None; 2]
        );
    }
}
