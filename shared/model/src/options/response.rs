//! The response that a run sends to a waiting caller before the run ends.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::parse_options;

/// The headers that a run may not set. The ingress controls the framing, and a cookie would be set for the API's own
/// host.
const RESERVED_HEADERS: [&str; 6] =
    ["connection", "content-length", "content-security-policy", "set-cookie", "transfer-encoding", "upgrade"];

/// An HTTP response, parsed from the JSON result of a `respond` step.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as { status: 200, body }")]
pub struct Response<'a> {
    pub status: Option<u16>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(borrow)]
    pub body: Option<&'a RawValue>,
}

impl<'a> Response<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, String> {
        let response: Self = parse_options(str::from_utf8(json).map_err(|error| error.to_string())?)?;
        if let Some(status) = response.status.filter(|status| !(200..600).contains(status)) {
            return Err(format!("a response's status must be from 200 to 599, not {status}"));
        }
        for (name, value) in &response.headers {
            check_header(name, value)?;
            if RESERVED_HEADERS.iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
                return Err(format!("a response cannot set the header {name}"));
            }
        }
        Ok(response)
    }
}

pub fn check_header(name: &str, value: &str) -> Result<(), String> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if !(1..=256).contains(&name.len()) || !name.bytes().all(is_token) {
        Err(format!("{:?} is not a header's name", crate::shorten(name.to_owned(), 80)))
    } else if value.contains(|c: char| c.is_ascii_control() && c != '\t') {
        Err(format!("the value of the header {name} has a line break or another control character"))
    } else {
        Ok(())
    }
}
