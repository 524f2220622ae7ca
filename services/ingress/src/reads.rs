//! Reading runs, from the scheduler while it has them and from the store after that.

use std::time::Duration;

use bytes::Bytes;
use stepwell_bus::{blobs, evidence, records};
use stepwell_model::action::{Evidence, Target, Wanted};
use stepwell_model::command::{GetHistory, GetLimits, GetOpenRuns, GetRun, Watch};
use stepwell_model::query::{Cursor, ListRuns, Listing, Page, ReadHistory, ReadRun, RunFilter};
use stepwell_model::{
    Acceptance, Code, Fact, FactKind, Memo, Name, Position, Refusal, Run, RunId, Shard, Timestamp, Value,
};
use tokio::time::Instant;

use crate::waiters::Waiter;
use crate::{Ingress, Tenant};

/// How long a caller is kept while another service does not answer.
const PATIENCE: Duration = Duration::from_secs(15);
/// The scheduler forgets its watchers when it restarts.
pub(crate) const WATCH_AGAIN: Duration = Duration::from_secs(2);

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
    pub async fn run(&self, tenant: &Tenant, target: &Target, watch: Option<Watch>) -> Result<Box<Run>, Refusal> {
        let Tenant { organization, link } = tenant;
        let read = async {
            if let Some(run) =
                link.send(GetRun { organization: organization.clone(), target: target.clone(), watch }).await?
            {
                return Ok(Some(run));
            }
            let id = match target {
                Target::Run(id) => *id,
                Target::WorkflowId(id) => {
                    let wanted = [Wanted { workflow_ids: vec![id.clone()], ..Wanted::default() }];
                    let mut found = self.look_up(link.shard(), organization, &wanted).await?;
                    let Some((id, _)) = found.remove(0).workflow_ids.remove(0).1 else { return Ok(None) };
                    id
                }
            };
            Ok(records::ask(&self.bus, ReadRun(id)).await?.map(Box::new))
        };
        let missing = || Refusal::no_such_run(target);
        patiently(read).await?.filter(|run| run.organization == *organization).ok_or_else(missing)
    }

    /// Gives the run as it is when the waiter is due, or at `until`. The scheduler must have been asked to watch it.
    pub async fn await_due(
        &self,
        tenant: &Tenant,
        mut run: Box<Run>,
        waiter: Option<Waiter<'_>>,
        until: Instant,
    ) -> Box<Run> {
        let Some(mut waiter) = waiter else { return run };
        while !waiter.watch.is_due(&run) && Instant::now() < until && !self.stopping.is_cancelled() {
            let look_again = until.min(Instant::now() + WATCH_AGAIN);
            if let Ok(Ok(ended)) = tokio::time::timeout_at(look_again, &mut waiter.told).await {
                return ended;
            }
            // The run is accepted, so its caller gets its id even if nothing newer can be learned.
            let target = Target::Run(run.id);
            let newer = tokio::time::timeout(WATCH_AGAIN, Box::pin(self.run(tenant, &target, Some(waiter.watch))));
            if let Ok(Ok(newer)) = newer.await {
                run = newer;
            }
        }
        run
    }

    /// Gives the run as it is at its end, or at `until`.
    pub async fn run_by(&self, tenant: &Tenant, id: RunId, until: Option<Instant>) -> Result<Box<Run>, Refusal> {
        self.run_when(tenant, id, Watch::End, until).await
    }

    /// As [`Self::await_due`], for a run that nobody watches yet.
    pub async fn run_when(
        &self,
        tenant: &Tenant,
        id: RunId,
        watch: Watch,
        until: Option<Instant>,
    ) -> Result<Box<Run>, Refusal> {
        let waiter = until.and_then(|_| self.waiters.add(id, watch));
        let run = self.run(tenant, &Target::Run(id), waiter.as_ref().map(|_| watch)).await?;
        Ok(self.await_due(tenant, run, waiter, until.unwrap_or_else(Instant::now)).await)
    }

    /// Gives the run once its history is longer than `length`, or it has ended, or at `until`.
    pub async fn await_growth(
        &self,
        tenant: &Tenant,
        id: RunId,
        length: u32,
        until: Instant,
    ) -> Result<Box<Run>, Refusal> {
        loop {
            let waiter = self.waiters.add(id, Watch::Change);
            let run = self.run(tenant, &Target::Run(id), waiter.as_ref().map(|_| Watch::Change)).await?;
            if run.length > length || !run.is_open() || Instant::now() >= until || self.stopping.is_cancelled() {
                return Ok(run);
            }
            let look_again = until.min(Instant::now() + WATCH_AGAIN);
            match waiter {
                Some(mut waiter) => match tokio::time::timeout_at(look_again, &mut waiter.told).await {
                    Ok(Ok(run)) if run.length > length => return Ok(run),
                    _ => {}
                },
                None => tokio::time::sleep_until(look_again).await,
            }
        }
    }

    pub async fn history(&self, Tenant { link, .. }: &Tenant, run: &Run, from: u32) -> Result<Vec<Fact>, Refusal> {
        patiently(records::history_from(&self.bus, link, run.id, from)).await
    }

    /// Some facts from the place `from`, without the rest of a long history. The run must be the tenant's.
    pub async fn page(&self, tenant: &Tenant, run: RunId, from: u32) -> Result<Vec<Fact>, Refusal> {
        patiently(async {
            match tenant.link.send(GetHistory { run, from }).await? {
                Some(page) if page.index == from => Ok(page.facts),
                _ => records::ask(&self.bus, ReadHistory { run, from }).await,
            }
        })
        .await
    }

    pub fn keeps_payload(&self, run: &Run) -> bool {
        self.limits.retention.keeps_payload(run.ended_at(), Timestamp::now())
    }

    /// What the run began with, unless its payload has expired. The memo is as the start set it.
    pub async fn beginning(&self, tenant: &Tenant, run: &Run) -> Result<(Box<Acceptance>, Memo), Refusal> {
        let mut first = self.page(tenant, run.id, 0).await?.into_iter().map(|fact| fact.kind);
        let Some(FactKind::Accepted(acceptance)) = first.next() else { return Err(no_such_run(run.id)) };
        // It may have gone under a shorter retention.
        if !self.keeps_payload(run) || acceptance.source.input == Value::EXPIRED {
            return Err(Refusal::payload_expired(run.id));
        }
        Ok((acceptance, if let Some(FactKind::Memo(memo)) = first.next() { memo } else { Memo::default() }))
    }

    pub async fn input(&self, tenant: &Tenant, run: &Run) -> Result<Bytes, Refusal> {
        let (acceptance, _) = self.beginning(tenant, run).await?;
        self.resolve(&run.organization, &acceptance.source.input).await
    }

    pub async fn runs(&self, tenant: &Tenant, listing: Listing, filter: RunFilter) -> Result<Page<Run>, Refusal> {
        match filter.is_for_open_runs() {
            true => patiently(tenant.link.send(GetOpenRuns(ListRuns { listing, filter }))).await,
            false => patiently(records::ask(&self.bus, ListRuns { listing, filter })).await,
        }
    }

    pub async fn resolve(&self, organization: &Name, value: &Value) -> Result<Bytes, Refusal> {
        match value {
            Value::Inline(bytes) => Ok(bytes.clone()),
            Value::Blob(_) => Box::pin(patiently(self.read_value(organization, value))).await,
        }
    }

    /// For a list, which one lost value must not make unreadable.
    pub async fn resolve_unless_lost(&self, organization: &Name, value: &Value) -> Result<Option<Bytes>, Refusal> {
        patiently(async { blobs::unless_lost(self.read_value(organization, value).await) }).await
    }

    async fn read_value(&self, organization: &Name, value: &Value) -> anyhow::Result<Bytes> {
        if let Value::Blob(blob) = value {
            self.answers.reserve(blob.bytes).await?;
        }
        blobs::resolve(&self.bus, organization, value).await
    }
}

impl Tenant {
    /// A position that covers everything that any ingress has answered so far.
    pub async fn now_committed(&self) -> Result<Position, Refusal> {
        patiently(self.link.send(GetLimits)).await?;
        Ok(self.link.seen())
    }

    pub async fn listing(&self, limit: usize, cursor: Option<Cursor>) -> Result<Listing, Refusal> {
        let fresh_to = (self.link.shard(), self.now_committed().await?);
        Ok(Listing { organization: self.organization.clone(), limit, cursor, fresh_to })
    }
}

pub(crate) fn no_such_run(id: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::RunNotFound, format!("there is no run with the id {id}"))
}

impl Ingress {
    /// Returns one lookup result for each request in `wanted`.
    pub async fn look_up(&self, shard: Shard, organization: &Name, wanted: &[Wanted]) -> anyhow::Result<Vec<Evidence>> {
        evidence::look_up(&self.bus, shard, organization, wanted, stepwell_checks::judge).await
    }
}
