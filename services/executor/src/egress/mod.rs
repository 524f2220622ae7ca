//! Sends the requests that workflow code makes.

mod encoding;
mod errors;
mod gate;
mod guard;
mod redirect;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Response, Url};
use stepwell_context::{Handle, Head, Redirect, Request, TransportHandle};
use stepwell_model::{EffectStatus, Timestamp};
use tokio::sync::{Notify, Semaphore};

use crate::host::Host;
use crate::lease::Lease;
use crate::mailboxes::RunWaker;

pub(crate) use encoding::decoded;
pub(crate) use errors::cause;
pub(crate) use guard::Guard;

const REDIRECTS_MAX: usize = 20;
/// The client sets these headers itself. If code could set them, it could make one request look like two.
const FRAMING_HEADERS: [&str; 8] =
    ["connection", "content-length", "expect", "host", "keep-alive", "te", "transfer-encoding", "upgrade"];

pub(crate) struct Egress {
    pub host: Arc<dyn Host>,
    pub guard: Guard,
}

/// The connection between a request and the run that made it.
pub(crate) struct Exchange {
    pub operation: Handle,
    pub context: TransportHandle,
    pub waker: Arc<RunWaker>,
    /// This is notified when there is room for more of the body.
    pub resumed: Arc<Notify>,
    pub lease: Arc<Lease>,
}

pub(crate) fn client(guard: &Guard) -> reqwest::Result<Client> {
    Client::builder()
        .dns_resolver(guard.clone())
        // A proxy would resolve names where the guard cannot see.
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        // The client would decode only the first member of a body, and no other encoding. `encoding.rs` decodes all.
        .no_gzip()
        .default_headers(HeaderMap::from_iter([(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"))]))
        .user_agent(concat!("stepwell/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        // This is below the usual five seconds of servers, because a POST that meets a closing connection has an
        // unknown outcome.
        .pool_idle_timeout(Duration::from_millis(1500))
        .build()
}

impl Egress {
    pub async fn execute_request(&self, request: Request, exchange: Exchange, request_slots: &Semaphore) {
        let Exchange { operation, context, lease, .. } = &exchange;
        let permit = request_slots.acquire().await;
        lease.until_fresh().await;
        if !context.lock().may_send(*operation) {
            return;
        }
        let mut effect = EffectStatus::None;
        let result = self.fetch(request, lease, &mut effect).await;
        drop(permit);
        match result {
            Ok((head, response)) => {
                context.lock().head_arrived(*operation, head, effect, Timestamp::now());
                exchange.relay(response).await;
            }
            Err(error) => {
                context.lock().request_failed(*operation, format!("fetch failed: {error}"), effect, Timestamp::now())
            }
        }
        exchange.waker.wake();
    }

    /// Sends a request and follows its redirects. The client does not follow them, because the guard must check each
    /// redirect, and a failure after a redirect must not look like a request that was never sent.
    async fn fetch(
        &self,
        mut request: Request,
        lease: &Arc<Lease>,
        effect: &mut EffectStatus,
    ) -> Result<(Head, Response), String> {
        let mode = request.redirect;
        let mut has_side_effect = request.has_side_effect();
        let mut body = request.body.take();
        let mut request = build(request, body.is_some())?;
        let mut effect_urls = Vec::new();
        for redirects in 0..=REDIRECTS_MAX {
            self.guard.check_url(request.url())?;
            let sent = if has_side_effect {
                gate::send(&*self.host, &request, &body.clone().unwrap_or_default(), lease).await
            } else {
                let mut read = request.try_clone().expect("it has no body");
                *read.body_mut() = body.clone().map(Into::into);
                self.host.send(read).await
            };
            let response = sent.map_err(|unanswered| {
                if has_side_effect && unanswered.may_have_been_sent {
                    *effect = EffectStatus::Unknown;
                }
                unanswered.cause
            })?;
            let status = response.status().as_u16();
            let effect_before = *effect;
            if has_side_effect {
                let has_retry_after = response.headers().contains_key(header::RETRY_AFTER);
                *effect = effect_before.max(EffectStatus::of_response(status, has_retry_after));
            }
            let location = match (redirect::location(&response), mode) {
                (None, _) | (_, Redirect::Manual) => return Ok((head(&response, redirects > 0), response)),
                (Some(_), Redirect::Error) => return Err(format!("the answer is a redirect ({status})")),
                (Some(location), Redirect::Follow) => location,
            };
            if has_side_effect {
                effect_urls.push(request.url().clone());
            }
            redirect::follow(&mut request, status, &location, &effect_urls)?;
            if matches!(status, 307 | 308) {
                // The server has asked for the same request elsewhere, so the next response shows its outcome.
                *effect = effect_before;
            }
            if request.method() == Method::GET {
                has_side_effect = false;
                body = None;
            }
        }
        Err(format!("there were more than {REDIRECTS_MAX} redirects"))
    }
}

impl Exchange {
    async fn relay(&self, mut response: Response) {
        let end = loop {
            // A short body is usually here already, and then the code gets it with the head in one time slice.
            let chunk = match response.chunk().now_or_never() {
                Some(chunk) => chunk,
                None => {
                    self.wake();
                    response.chunk().await
                }
            };
            match chunk {
                Ok(None) => break Ok(()),
                Err(error) => break Err(format!("the response's body broke off: {}", cause(error))),
                Ok(Some(chunk)) => {
                    if !self.context.lock().body_arrived(self.operation, &chunk, Timestamp::now()) {
                        self.wake();
                        self.resumed.notified().await;
                    }
                }
            }
        };
        self.context.lock().body_ended(self.operation, end, Timestamp::now());
    }

    fn wake(&self) {
        if self.context.lock().should_wake_driver() {
            self.waker.wake();
        }
    }
}

/// Builds the client's request without its body, which is added each time that the request is sent.
fn build(request: Request, has_body: bool) -> Result<reqwest::Request, String> {
    let method = Method::from_bytes(request.method.as_bytes()).map_err(|error| error.to_string())?;
    let mut built = reqwest::Request::new(method, Url::parse(&request.url).map_err(|error| error.to_string())?);
    let mut headers = HeaderMap::with_capacity(request.headers.len().min(64));
    for (name, value) in request.headers {
        let invalid = || format!("the header {name:?} is not valid");
        // Each character of a header stands for one byte.
        let bytes: Option<Vec<u8>> = value.chars().map(|character| u8::try_from(character).ok()).collect();
        let value = bytes.and_then(|bytes| HeaderValue::from_bytes(&bytes).ok()).ok_or_else(invalid)?;
        let name = HeaderName::from_bytes(name.as_bytes()).map_err(|_| invalid())?;
        if !FRAMING_HEADERS.contains(&name.as_str()) {
            headers.try_append(name, value).map_err(|_| "there are too many headers")?;
        }
    }
    if !has_body && matches!(*built.method(), Method::POST | Method::PUT) {
        headers.try_insert(header::CONTENT_LENGTH, HeaderValue::from(0)).map_err(|_| "there are too many headers")?;
    }
    *built.headers_mut() = headers;
    Ok(built)
}

fn head(response: &Response, redirected: bool) -> Head {
    let text = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
    Head {
        status: response.status().as_u16(),
        status_text: response.status().canonical_reason().unwrap_or_default(),
        url: response.url().to_string(),
        redirected,
        headers: response.headers().iter().map(|(name, value)| (name.to_string(), text(value))).collect(),
    }
}
