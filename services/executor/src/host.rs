//! What an executor takes from its machine. The simulator stands in for it.

use async_trait::async_trait;
use reqwest::{Request, Response};

pub type Job = Box<dyn FnOnce() + Send>;

#[async_trait]
pub trait Host: Send + Sync {
    /// Runs JavaScript, which may take any time. `has_begun` is of a run that has a sandbox already.
    fn compute(&self, job: Job, has_begun: bool);

    /// It follows no redirect.
    async fn send(&self, request: Request) -> Result<Response, Unanswered>;
}

pub struct Unanswered {
    pub may_have_left: bool,
    /// An HTTP/2 server has said that it did not look at the request, as it does when it closes a connection.
    pub was_turned_away: bool,
    pub cause: String,
}
