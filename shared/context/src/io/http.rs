//! A request and the head of its response, as the guest and the transport pass them to the context.

use bytes::Bytes;
use stepwell_model::{EffectStatus, Name};

use crate::Handle;

const URL_BYTES_MAX: usize = 64 * 1024;

#[derive(Clone, Debug)]
pub struct Request {
    /// The method, which is in upper case if it is a standard method.
    pub method: Name,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<Bytes>,
    pub redirect: Redirect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Redirect {
    Follow,
    Manual,
    Error,
}

/// A request that the transport must send, with the handle under which it reports the response.
#[derive(Debug)]
pub struct Outbound {
    pub operation: Handle,
    pub request: Request,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    pub status: u16,
    pub status_text: &'static str,
    pub url: String,
    pub redirected: bool,
    pub headers: Vec<(String, String)>,
}

impl Head {
    /// Returns what this response says about the side effect of its request.
    pub fn effect(&self) -> EffectStatus {
        let has_retry_after = self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("retry-after"));
        EffectStatus::of_response(self.status, has_retry_after)
    }
}

impl Request {
    pub fn has_side_effect(&self) -> bool {
        !matches!(self.method.as_str(), "GET" | "HEAD" | "OPTIONS")
    }

    pub fn check_url(&self) -> Result<(), String> {
        let url = &self.url;
        if !url.starts_with("http://") && !url.starts_with("https://") {
            Err(format!("fetch takes only http and https URLs, not {:?}", url.split(':').next().unwrap_or(url)))
        } else if url.len() > URL_BYTES_MAX {
            Err(format!("limit urlBytes={URL_BYTES_MAX} was reached by a URL of {} bytes", url.len()))
        } else {
            Ok(())
        }
    }

    pub(crate) fn key_header(&self) -> Option<&str> {
        let is_key =
            |(name, value): &&(String, String)| name.eq_ignore_ascii_case("idempotency-key") && !value.is_empty();
        // If the code's data lacks the key, the header is "undefined" or "null", which is the same for every request.
        let (_, value) =
            self.headers.iter().find(is_key).filter(|(_, value)| value != "undefined" && value != "null")?;
        Some(value)
    }

    /// Returns roughly how many bytes of memory the request takes.
    pub(crate) fn weight(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len() + 48).sum();
        1024 + self.url.len() + headers + self.body.as_ref().map_or(0, Bytes::len)
    }
}
