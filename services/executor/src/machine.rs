//! The real [`Host`]: threads for JavaScript, and an HTTP client.

use async_trait::async_trait;
use reqwest::{Client, Request, Response};

use crate::egress::{cause, decoded};
use crate::host::{Host, Job, Unanswered};
use crate::threads::Threads;

pub(crate) struct Machine {
    pub threads: Threads,
    pub client: Client,
}

#[async_trait]
impl Host for Machine {
    fn compute(&self, job: Job, has_started: bool) {
        self.threads.submit(job, has_started);
    }

    async fn send(&self, request: Request) -> Result<Response, Unanswered> {
        self.client.execute(request).await.map(decoded).map_err(|error| {
            let was_refused_unprocessed = was_refused_unprocessed(&error);
            let may_have_been_sent = !error.is_connect() && !error.is_builder() && !was_refused_unprocessed;
            Unanswered { may_have_been_sent, was_refused_unprocessed, cause: cause(error) }
        })
    }
}

fn was_refused_unprocessed(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    causes.find_map(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let expected = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(expected)
    })
}
