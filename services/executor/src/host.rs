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
    /// An HTTP/2 server has said that it did not look at the request, as it does when it closes a connection.
    pub was_turned_away: bool,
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
        self.client.execute(request).await.map(crate::egress::decoded).map_err(|error| {
            let was_turned_away = was_turned_away(&error);
            let may_have_left = !error.is_connect() && !error.is_builder() && !was_turned_away;
            Unanswered { may_have_left, was_turned_away, cause: crate::egress::cause(error) }
        })
    }
}

fn was_turned_away(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    causes.find_map(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let expected = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(expected)
    })
}
