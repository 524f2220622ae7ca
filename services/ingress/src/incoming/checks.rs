//! Checks that input is within the size limit and is the expected JSON.

use serde::Deserialize;
use stepwell_model::{Code, Limits, Refusal};

pub(crate) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::InvalidRequest, message)
}

pub(crate) fn check_size(what: &str, bytes: usize, limits: &Limits) -> Result<(), Refusal> {
    if bytes > limits.value_bytes { Err(too_large(what, bytes, limits)) } else { Ok(()) }
}

pub(crate) fn too_large(what: &str, bytes: usize, limits: &Limits) -> Refusal {
    let message = format!("limit maxStepOutputBytes={} was reached: {what} has {bytes} bytes", limits.value_bytes);
    Refusal::new(Code::PayloadTooLarge, message)
}

/// Parses a JSON body. If the body is blank, `blank` is parsed in its place.
pub(crate) fn parse_json<'a, T: Deserialize<'a>>(body: &'a [u8], blank: &'static [u8]) -> Result<T, Refusal> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let body = if body.trim_ascii().is_empty() { blank } else { body };
    serde_json::from_slice(body).map_err(|error| {
        if !error.is_data() {
            return Refusal::new(Code::InvalidJson, format!("the body is not JSON: {error}"));
        }
        // The body is parsed again, because only the slower parser names the offending field.
        let named = str::from_utf8(body).ok().and_then(|text| stepwell_model::parse_options::<T>(text).err());
        invalid(format!("the body is not as expected: {}", named.unwrap_or_else(|| error.to_string())))
    })
}
