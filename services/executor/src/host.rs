//! What an executor needs from its machine. The simulator has its own implementation.

use async_trait::async_trait;
use reqwest::{Request, Response};

pub type Job = Box<dyn FnOnce() + Send>;

#[async_trait]
pub trait Host: Send + Sync {
    /// Runs JavaScript, which may take any amount of time. `has_started` is true for a run that already has a sandbox.
    fn compute(&self, job: Job, has_started: bool);

    /// Sends a request, and follows no redirect.
    async fn send(&self, request: Request) -> Result<Response, Unanswered>;
}

/// The error of a request that got no response.
pub struct Unanswered {
    pub may_have_been_sent: bool,
    /// An HTTP/2 server has said that it did not process the request, as it does when it closes a connection.
    pub was_refused_unprocessed: bool,
    pub cause: String,
}
