//! Reads runs from the scheduler while it has them in memory, and from the store after that.

use std::time::Duration;

use bytes::Bytes;
use stepwell_bus::{blobs, lookup, records};
use stepwell_model::messages::{
    GetHistory, GetLimits, GetOpenRuns, GetRun, ListRuns, Listing, ReadHistory, ReadRun, Watch,
};
use stepwell_model::{
    Acceptance, Code, Cursor, HistoryEvent, HistoryEventKind, LookupRequest, LookupResult, Memo, Name, Page, Position,
    Refusal, Run, RunFilter, RunId, Shard, Target, Timestamp, Value,
};
use tokio::time::Instant;

use crate::waiters::Waiter;
use crate::{Ingress, Tenant};

/// How long a caller waits for another service that does not respond.
const SERVICE_TIMEOUT: Duration = Duration::from_secs(15);
/// How often a watch is renewed. The scheduler forgets its watchers when it restarts.
pub(crate) const WATCH_RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

/// Awaits a call to another service, and turns its error or a timeout into an `Unavailable` refusal.
pub(crate) async fn with_timeout<T>(work: impl Future<Output = anyhow::Result<T>>) -> Result<T, Refusal> {
    let error = match tokio::time::timeout(SERVICE_TIMEOUT, work).await {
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
                    let requests = [LookupRequest { workflow_ids: vec![id.clone()], ..LookupRequest::default() }];
                    let mut found = self.look_up(link.shard(), organization, &requests).await?;
                    let Some((id, _)) = found.remove(0).workflow_ids.remove(0).1 else { return Ok(None) };
                    id
                }
            };
            Ok(records::query_recorder(&self.bus, ReadRun(id)).await?.map(Box::new))
        };
        let missing = || Refusal::no_such_run(target);
        with_timeout(read).await?.filter(|run| run.organization == *organization).ok_or_else(missing)
    }

    /// Waits until the waiter's condition is met or `until` has passed, and returns the run as it is then. The
    /// scheduler must already have been asked to watch the run.
    pub async fn await_due(
        &self,
        tenant: &Tenant,
        mut run: Box<Run>,
        waiter: Option<Waiter<'_>>,
        until: Instant,
    ) -> Box<Run> {
        let Some(mut waiter) = waiter else { return run };
        while !waiter.watch.is_due(&run) && Instant::now() < until && !self.stopping.is_cancelled() {
            let renew_at = until.min(Instant::now() + WATCH_RENEWAL_INTERVAL);
            if let Ok(Ok(ended)) = tokio::time::timeout_at(renew_at, &mut waiter.receiver).await {
                return ended;
            }
            // The run has been accepted, so the caller gets its id even if this read fails.
            let target = Target::Run(run.id);
            let newer =
                tokio::time::timeout(WATCH_RENEWAL_INTERVAL, Box::pin(self.run(tenant, &target, Some(waiter.watch))));
            if let Ok(Ok(newer)) = newer.await {
                run = newer;
            }
        }
        run
    }

    /// Waits until the run ends or `until` has passed, and returns the run as it is then.
    pub async fn await_end(&self, tenant: &Tenant, id: RunId, until: Option<Instant>) -> Result<Box<Run>, Refusal> {
        self.watch_run(tenant, id, Watch::End, until).await
    }

    /// Works like [`Self::await_due`], but first asks the scheduler to watch the run.
    pub async fn watch_run(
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

    /// Returns the run once its history is longer than `length`, it has ended, or `until` has passed.
    pub async fn await_new_events(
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
            let renew_at = until.min(Instant::now() + WATCH_RENEWAL_INTERVAL);
            match waiter {
                Some(mut waiter) => match tokio::time::timeout_at(renew_at, &mut waiter.receiver).await {
                    Ok(Ok(run)) if run.length > length => return Ok(run),
                    _ => {}
                },
                None => tokio::time::sleep_until(renew_at).await,
            }
        }
    }

    pub async fn history(
        &self,
        Tenant { link, .. }: &Tenant,
        run: &Run,
        from: u32,
    ) -> Result<Vec<HistoryEvent>, Refusal> {
        with_timeout(records::history_from(&self.bus, link, run.id, from)).await
    }

    /// Returns one page of history events, starting at the index `from`. The caller must have checked that the run
    /// belongs to the tenant.
    pub async fn page(&self, tenant: &Tenant, run: RunId, from: u32) -> Result<Vec<HistoryEvent>, Refusal> {
        with_timeout(async {
            match tenant.link.send(GetHistory { run, from }).await? {
                Some(page) if page.index == from => Ok(page.events),
                _ => records::query_recorder(&self.bus, ReadHistory { run, from }).await,
            }
        })
        .await
    }

    pub fn retains_payload(&self, run: &Run) -> bool {
        self.limits.retention.retains_payload(run.ended_at(), Timestamp::now())
    }

    /// Returns the run's acceptance and its initial memo. Fails if the run's payload has expired.
    pub async fn acceptance_and_memo(&self, tenant: &Tenant, run: &Run) -> Result<(Box<Acceptance>, Memo), Refusal> {
        let mut first = self.page(tenant, run.id, 0).await?.into_iter().map(|event| event.kind);
        let Some(HistoryEventKind::Accepted(acceptance)) = first.next() else { return Err(no_such_run(run.id)) };
        // The payload may have been deleted while the retention period was shorter.
        if !self.retains_payload(run) || acceptance.source.input == Value::EXPIRED {
            return Err(Refusal::payload_expired(run.id));
        }
        let memo = if let Some(HistoryEventKind::Memo(memo)) = first.next() { memo } else { Memo::default() };
        Ok((acceptance, memo))
    }

    pub async fn input(&self, tenant: &Tenant, run: &Run) -> Result<Bytes, Refusal> {
        let (acceptance, _) = self.acceptance_and_memo(tenant, run).await?;
        self.resolve(&run.organization, &acceptance.source.input).await
    }

    pub async fn runs(&self, tenant: &Tenant, listing: Listing, filter: RunFilter) -> Result<Page<Run>, Refusal> {
        if filter.is_for_open_runs() {
            with_timeout(tenant.link.send(GetOpenRuns(ListRuns { listing, filter }))).await
        } else {
            with_timeout(records::query_recorder(&self.bus, ListRuns { listing, filter })).await
        }
    }

    pub async fn resolve(&self, organization: &Name, value: &Value) -> Result<Bytes, Refusal> {
        match value {
            Value::Inline(bytes) => Ok(bytes.clone()),
            Value::Blob(_) => Box::pin(with_timeout(self.read_value(organization, value))).await,
        }
    }

    /// Returns `None` if the value is lost. Lists use this method so that one lost value does not make them unreadable.
    pub async fn resolve_unless_lost(&self, organization: &Name, value: &Value) -> Result<Option<Bytes>, Refusal> {
        with_timeout(async { blobs::unless_lost(self.read_value(organization, value).await) }).await
    }

    async fn read_value(&self, organization: &Name, value: &Value) -> anyhow::Result<Bytes> {
        if let Value::Blob(blob) = value {
            self.response_budget.reserve(blob.bytes).await?;
        }
        blobs::resolve(&self.bus, organization, value).await
    }
}

impl Tenant {
    /// Returns a journal position that covers every change that any ingress has confirmed so far.
    pub async fn committed_position(&self) -> Result<Position, Refusal> {
        with_timeout(self.link.send(GetLimits)).await?;
        Ok(self.link.seen())
    }

    pub async fn listing(&self, limit: usize, cursor: Option<Cursor>) -> Result<Listing, Refusal> {
        let fresh_to = (self.link.shard(), self.committed_position().await?);
        Ok(Listing { organization: self.organization.clone(), limit, cursor, fresh_to })
    }
}

pub(crate) fn no_such_run(id: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::RunNotFound, format!("there is no run with the id {id}"))
}

impl Ingress {
    /// Returns one lookup result for each of `requests`.
    pub async fn look_up(
        &self,
        shard: Shard,
        organization: &Name,
        requests: &[LookupRequest],
    ) -> anyhow::Result<Vec<LookupResult>> {
        lookup::look_up(&self.bus, shard, organization, requests, stepwell_checks::apply_check).await
    }
}
