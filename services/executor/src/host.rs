//! What an executor takes from its machine. The simulator stands in for it.

use async_trait::async_trait;
use reqwest::{Client, Request, Response};

use crate::threads::Threads;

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
    pub cause: String,
}

pub(crate) struct Machine {
    pub threads: Threads,
    pub client: Client,
}

#[async_trait]
impl Host for Machine {
    fn compute(&self, job: Job, has_begun: bool) {
        self.threads.submit(job, has_begun);
    }

    async fn send(&self, request: Request) -> Result<Response, Unanswered> {
        self.client.execute(request).await.map(crate::egress::decoded).map_err(|error| Unanswered {
            may_have_left: !error.is_connect() && !error.is_builder(),
            cause: crate::egress::cause(error),
        })
    }
}
