//! The interface for the HTTP transport, which sends the requests of [`crate::Output::requests`].

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use stepwell_model::{EffectStatus, Timestamp};

use crate::{Handle, Head, RunContext};

/// A reference to a context, which allows only reports on its requests.
#[derive(Clone)]
pub struct TransportHandle(pub(super) Arc<Mutex<RunContext>>);

/// The locked context.
pub struct TransportApi<'a>(MutexGuard<'a, RunContext>);

impl TransportHandle {
    pub fn lock(&self) -> TransportApi<'_> {
        TransportApi(self.0.lock())
    }
}

impl TransportApi<'_> {
    /// Notes that the request is about to be sent. The transport must not send it if this returns false.
    pub fn may_send(&mut self, operation: Handle) -> bool {
        self.0.may_leave(operation)
    }

    /// Passes on the head of a response. `effect` is what the transport knows about the side effect from this response
    /// and from the redirects that led to it.
    pub fn head_arrived(&mut self, operation: Handle, head: Head, effect: EffectStatus, now: Timestamp) {
        self.0.head_arrived(operation, head, effect, now);
    }

    pub fn request_failed(&mut self, operation: Handle, error: String, effect: EffectStatus, now: Timestamp) {
        self.0.request_failed(operation, error, effect, now);
    }

    /// Passes on a chunk of a body, and returns whether there is room for more. If there is no room, the transport
    /// waits until the request appears in [`crate::Output::resumed`].
    pub fn body_arrived(&mut self, operation: Handle, chunk: &[u8], now: Timestamp) -> bool {
        self.0.body_arrived(operation, chunk, now)
    }

    pub fn body_ended(&mut self, operation: Handle, end: Result<(), String>, now: Timestamp) {
        self.0.body_ended(operation, end, now);
    }

    /// Returns whether the guest has something to do, or the driver has a request to abandon.
    pub fn should_wake_driver(&self) -> bool {
        !self.0.deliveries.is_empty() || self.0.outbox.has_abandoned_requests()
    }
}
