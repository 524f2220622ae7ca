//! The client of the HTTP API.

mod connection;
mod failure;
mod pages;
mod response;
mod retry;
mod runs;
mod stream;

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stepwell_model::Digest;
use stepwell_views::RunView;
use stepwell_views::access::ConsoleTicket;
use url::Url;

pub use connection::{Connection, DATA_FOLDER, DevFile};
pub use failure::has_code;
pub use response::ApiResponse;
pub use retry::with_retries;
pub use stream::{Event, RunStream};

use failure::Failure;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

type Query<'a> = [(&'a str, Option<&'a str>)];

/// Calls the HTTP API of one engine with one API key.
pub struct Client {
    http: reqwest::Client,
    pub url: Url,
    pub key: String,
}

impl Client {
    pub fn new(url: Url, key: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the URL must be like http://127.0.0.1:7400, not {url}"
        );
        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(10));
        if url.scheme() == "http" {
            // Loading the system's certificates would take longer than the whole command.
            http = http.tls_certs_only([]);
        }
        if matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost")) {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, url, key: key.trim().to_owned() })
    }

    /// Sends a GET request. `path` holds the segments after `/v1`.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &Query<'_>) -> anyhow::Result<ApiResponse<T>> {
        self.read(self.send(self.request(Method::GET, path)?.query(query)).await?).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> anyhow::Result<ApiResponse<T>> {
        self.call(Method::POST, path, body).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> anyhow::Result<ApiResponse<T>> {
        self.read(self.send(self.request(method, path)?.json(body)).await?).await
    }

    /// Repeats a request for as long as the API responds with 202 and the run. An idempotency key makes the request
    /// take effect only once.
    pub async fn post_until_complete<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
        on_pending: impl Fn(&RunView),
    ) -> anyhow::Result<ApiResponse<T>> {
        let key = Digest::random().to_string();
        loop {
            let request = self.request(Method::POST, path)?.header("idempotency-key", &key).json(body);
            let response = self.send(request).await?;
            if response.status() != StatusCode::ACCEPTED {
                return self.read(response).await;
            }
            on_pending(&self.read::<RunView>(response).await?.value);
        }
    }

    /// Sends a request that has a path but no host to the engine, and returns the body of the response.
    pub async fn forward(&self, request: axum::http::Request<String>) -> anyhow::Result<String> {
        let (parts, body) = request.into_parts();
        let url = format!("{}{}", self.url.as_str().trim_end_matches('/'), parts.uri);
        let request = self.http.request(parts.method, url).headers(parts.headers).bearer_auth(&self.key).body(body);
        self.text(self.send(request).await?).await
    }

    /// Returns a link that signs in to the console with this client's key. The link is valid for an hour.
    pub async fn sign_in_link(&self) -> anyhow::Result<String> {
        let response = self.forward(axum::http::Request::post("/console/ticket").body(String::new())?).await?;
        Ok(format!(
            "{}/console/runs#ticket={}",
            self.url.as_str().trim_end_matches('/'),
            ApiResponse::<ConsoleTicket>::parse(response)?.ticket
        ))
    }

    fn request(&self, method: Method, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        let mut joined = format!("{}/v1", self.url.path().trim_end_matches('/'));
        for segment in path {
            anyhow::ensure!(is_valid_segment(segment), "{segment:?} cannot be a name, since no URL can hold it");
            // Segments are encoded here, because `Url` would drop tabs and newlines.
            joined.push('/');
            joined.extend(utf8_percent_encode(segment, ESCAPED));
        }
        let mut url = self.url.clone();
        url.set_path(&joined);
        Ok(self.http.request(method, url).bearer_auth(&self.key))
    }

    /// Sends a request, and turns any response that is not a success into an error.
    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| Failure::unreachable(&self.url, error))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(Failure::refused(&self.url, status, &self.text(response).await?))?,
        }
    }

    async fn read<T: DeserializeOwned>(&self, response: Response) -> anyhow::Result<ApiResponse<T>> {
        ApiResponse::parse(self.text(response).await?)
    }

    async fn text(&self, response: Response) -> anyhow::Result<String> {
        Ok(response.text().await.map_err(|error| Failure::unreachable(&self.url, error))?)
    }
}

/// Returns whether text can be a path segment. URLs resolve dots, even escaped dots, so an empty segment, `.` or `..`
/// would lead to another route.
fn is_valid_segment(segment: &str) -> bool {
    !matches!(segment, "" | "." | "..")
}
