//! Requests and their retries.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{Error, Refusal};

/// How long a client's request is retried after its first transient error.
pub(crate) const RETRY_FOR: Duration = Duration::from_secs(60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

pub(crate) struct Connection {
    http: reqwest::Client,
    url: String,
    key: String,
}

impl Connection {
    pub fn new(url: &str, key: &str) -> Result<Self, Error> {
        if !reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(Error::Invalid(format!("the URL must be like http://127.0.0.1:7400, not {url}")));
        }
        let http =
            reqwest::Client::builder().timeout(REQUEST_TIMEOUT).redirect(reqwest::redirect::Policy::none()).build();
        let http = http.map_err(|error| Error::Invalid(format!("no HTTP client can be made: {error}")))?;
        Ok(Self { http, url: url.trim_end_matches('/').to_owned(), key: key.trim().to_owned() })
    }

    /// Builds a request, which is a POST if it has a body and a GET otherwise.
    pub fn request(&self, path: &[&str], body: Option<String>) -> Result<RequestBuilder, Error> {
        let mut url = format!("{}/v1", self.url);
        for part in path {
            // URL parsers resolve dot segments, even escaped ones, so these parts would lead to another route.
            if matches!(*part, "" | "." | "..") {
                return Err(Error::Invalid(format!("{part:?} cannot be a name or an id")));
            }
            url.push('/');
            url.extend(utf8_percent_encode(part, ESCAPED));
        }
        let request = self.http.request(if body.is_some() { Method::POST } else { Method::GET }, url);
        Ok(request.bearer_auth(&self.key).body(body.unwrap_or_default()))
    }
}

pub(crate) fn new_key() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Sends a request, and retries it after transient errors for `retry_for`. The request must be safe to repeat.
pub(crate) async fn send<T: DeserializeOwned>(request: RequestBuilder, retry_for: Duration) -> Result<T, Error> {
    let mut pause = Duration::from_millis(50);
    let mut failing_since = None;
    loop {
        let copy =
            request.try_clone().ok_or_else(|| Error::Invalid("the key or an option does not fit a request".into()))?;
        match send_once(copy).await {
            Err(error)
                if error.is_transient() && failing_since.get_or_insert_with(Instant::now).elapsed() < retry_for => {}
            result => return result,
        }
        let jitter = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0;
        tokio::time::sleep(pause.mul_f64(0.5 + jitter)).await;
        pause = (2 * pause).min(Duration::from_secs(2));
    }
}

async fn send_once<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Refused {
        error: Refusal,
    }
    let response = request.send().await.map_err(Error::Unreachable)?;
    let status = response.status().as_u16();
    let body = response.bytes().await.map_err(Error::Unreachable)?;
    if status < 300 {
        return Ok(serde_json::from_slice(&body)?);
    }
    let unexpected_response = |_| Refusal {
        code: if matches!(status, 429 | 502..=504) { "UNAVAILABLE".to_owned() } else { format!("HTTP_{status}") },
        message: format!(
            "the answer, with the status {status}, is not Stepwell's: {:.200}",
            String::from_utf8_lossy(&body)
        ),
        run_id: None,
    };
    Err(serde_json::from_slice(&body).map_or_else(unexpected_response, |Refused { error }| error).into())
}
