//! Checks the lease until the last moment before a request with a side effect is sent, in case the executor has lost
//! the claim.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use reqwest::{Request, Response};

use crate::host::{Host, Unanswered};
use crate::lease::Lease;

/// The most attempts of a request when the server says that it has not processed the request.
const ATTEMPTS_MAX: usize = 3;

struct Gate {
    lease: Arc<Lease>,
    /// The connection is done with the body, so the request has been sent or never will be.
    is_passed: AtomicBool,
    /// The body was withheld because the lease had expired.
    was_blocked: AtomicBool,
}

/// The client asks for the body just before it writes the request, which is the last chance to stop it.
struct GatedBody {
    bytes: Bytes,
    gate: Arc<Gate>,
}

/// Sends `request` with `body` while the lease is valid. `request` must have no body of its own.
pub(super) async fn send(
    host: &dyn Host,
    request: &Request,
    body: &Bytes,
    lease: &Arc<Lease>,
) -> Result<Response, Unanswered> {
    let mut attempts = 0;
    loop {
        let gate = Arc::new(Gate { lease: lease.clone(), is_passed: false.into(), was_blocked: false.into() });
        let mut gated = request.try_clone().expect("it has no body");
        *gated.body_mut() = Some(reqwest::Body::wrap(GatedBody { bytes: body.clone(), gate: gate.clone() }));
        let mut sending = host.send(gated);
        // The request gets to a connection only while this future is polled, which can be long after it was made.
        let result = loop {
            let may_continue = || gate.is_passed.load(Relaxed) || lease.is_fresh();
            let poll = |context: &mut Context| {
                if may_continue() { sending.as_mut().poll(context).map(Some) } else { Poll::Ready(None) }
            };
            match poll_fn(poll).await {
                Some(result) => break result,
                None => lease.until_fresh().await,
            }
        };
        attempts += 1;
        match result {
            Err(_) if gate.was_blocked.load(Relaxed) => {}
            Err(unanswered) if unanswered.was_refused_unprocessed && attempts < ATTEMPTS_MAX => {}
            result => return result,
        }
    }
}

impl Body for GatedBody {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if self.bytes.is_empty() {
            return Poll::Ready(None);
        }
        if !self.gate.lease.is_unexpired() {
            self.gate.was_blocked.store(true, Relaxed);
            return Poll::Ready(Some(Err("the executor may have lost its claim")));
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.bytes)))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.len() as u64)
    }
}

impl Drop for GatedBody {
    fn drop(&mut self) {
        self.gate.is_passed.store(true, Relaxed);
    }
}
