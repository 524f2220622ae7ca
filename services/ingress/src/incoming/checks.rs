//! Refusing input that is too large, or is not the JSON that it should be.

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

/// A blank body counts as `blank`.
pub(crate) fn parse_json<'a, T: Deserialize<'a>>(body: &'a [u8], blank: &'static [u8]) -> Result<T, Refusal> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let body = if body.trim_ascii().is_empty() { blank } else { body };
    serde_json::from_slice(body).map_err(|error| match error.is_data() {
        // Once more, since only the slower way names the field.
        true => {
            let named = str::from_utf8(body).ok().and_then(|text| stepwell_model::parse_options::<T>(text).err());
            invalid(format!("the body is not as expected: {}", named.unwrap_or_else(|| error.to_string())))
        }
        false => Refusal::new(Code::InvalidJson, format!("the body is not JSON: {error}")),
    })
}
