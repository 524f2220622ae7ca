//! Reading runs, from the scheduler while it has them and from the store after that.

use std::time::Duration;

use bytes::Bytes;
use stepwell_bus::{blobs, records};
use stepwell_model::command::{GetHistory, GetLimits, GetRun};
use stepwell_model::query::{ReadHistory, ReadRun};
use stepwell_model::{Code, Fact, Name, Position, Refusal, Run, RunId, Value};
use tokio::time::Instant;

use crate::waiters::Waiter;
use crate::{Ingress, Tenant};

/// How long a caller is kept while another service does not answer.
const PATIENCE: Duration = Duration::from_secs(15);
/// The scheduler forgets its watchers when it restarts.
const WATCH_AGAIN: Duration = Duration::from_secs(2);

pub(crate) async fn patiently<T>(work: impl Future<Output = anyhow::Result<T>>) -> Result<T, Refusal> {
    let error = match tokio::time::timeout(PATIENCE, work).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => format!("{error:#}"),
        Err(_) => "no answer came in time".to_owned(),
    };
    tracing::warn!("a request could not be served: {error}");
    let advice = "a change may or may not have been made; an Idempotency-Key makes it safe to try again";
    Err(Refusal::new(Code::Unavailable, format!("the engine is not available ({error}); {advice}")))
}

impl Ingress {
    pub async fn run(
        &self,
        Tenant { organization, link }: &Tenant,
        id: RunId,
        watch: bool,
    ) -> Result<Box<Run>, Refusal> {
        let read = async {
            match link.send(GetRun { organization: organization.clone(), run: id, watch }).await? {
                Some(run) => Ok(Some(run)),
                None => Ok(records::ask(&self.bus, ReadRun(id)).await?.map(Box::new)),
            }
        };
        patiently(read).await?.filter(|run| run.organization == *organization).ok_or_else(|| no_such_run(id))
    }

    /// Gives the run as it is at its end, or after `wait`. The scheduler must have been asked to watch it.
    pub async fn await_end(
        &self,
        tenant: &Tenant,
        mut run: Box<Run>,
        waiter: Option<Waiter<'_>>,
        until: Instant,
    ) -> Box<Run> {
        let Some(mut waiter) = waiter else { return run };
        while run.is_open() && Instant::now() < until && !self.stopping.is_cancelled() {
            let look_again = until.min(Instant::now() + WATCH_AGAIN);
            if let Ok(Ok(ended)) = tokio::time::timeout_at(look_again, &mut waiter.ended).await {
                return ended;
            }
            // The run is accepted, so its caller gets its id even if nothing newer can be learned.
            let newer = tokio::time::timeout(WATCH_AGAIN, Box::pin(self.run(tenant, run.id, true)));
            if let Ok(Ok(newer)) = newer.await {
                run = newer;
            }
        }
        run
    }

    pub async fn history(&self, Tenant { link, .. }: &Tenant, run: &Run, from: u32) -> Result<Vec<Fact>, Refusal> {
        patiently(async {
            let page = link.send(GetHistory { run: run.id, from }).await?;
            records::history(&self.bus, link, run.id, from, page).await
        })
        .await
    }

    /// The run's input, without reading the rest of a long history.
    pub async fn input(&self, tenant: &Tenant, run: &Run) -> Result<Bytes, Refusal> {
        let first_page = async {
            match tenant.link.send(GetHistory { run: run.id, from: 0 }).await? {
                Some(page) if page.index == 0 => Ok(page.facts),
                _ => records::ask(&self.bus, ReadHistory { run: run.id, from: 0 }).await,
            }
        };
        let facts = patiently(first_page).await?;
        self.resolve(
            &run.organization,
            facts.first().and_then(|fact| fact.kind.value()).ok_or_else(|| no_such_run(run.id))?,
        )
        .await
    }

    pub async fn resolve(&self, organization: &Name, value: &Value) -> Result<Bytes, Refusal> {
        match value {
            Value::Inline(bytes) => Ok(bytes.clone()),
            Value::Blob(blob) => Box::pin(patiently(blobs::get(&self.bus, organization, *blob))).await,
        }
    }
}

impl Tenant {
    /// A position that covers everything that any ingress has answered so far.
    pub async fn now_committed(&self) -> Result<Position, Refusal> {
        patiently(self.link.send(GetLimits)).await?;
        Ok(self.link.seen())
    }
}

pub(crate) fn no_such_run(id: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::RunNotFound, format!("there is no run with the id {id}"))
}
