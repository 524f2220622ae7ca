//! Sends a run's history events to the scheduler.

use futures_util::FutureExt;
use stepwell_bus::link::Link;
use stepwell_bus::{Bus, blobs, lookup, retry_forever};
use stepwell_context::Preparation;
use stepwell_model::messages::{ReadSecret, Report, Reported, SecretRead};
use stepwell_model::{HistoryEvent, HistoryEventKind, Holder, Name, RunId, StepEvent};

/// This executor no longer holds the run.
pub(crate) struct Superseded;

/// Numbers the reports of one claim.
pub(crate) struct Reporter {
    pub link: Link,
    pub run: RunId,
    pub holder: Holder,
    reported: u32,
}

impl Reporter {
    pub fn new(link: Link, run: RunId, holder: Holder) -> Self {
        Self { link, run, holder, reported: 0 }
    }

    /// Queues the report at once. The future completes when the report is committed.
    pub fn send(&mut self, events: Vec<HistoryEvent>) -> impl Future<Output = Result<(), Superseded>> + use<> {
        let run_id = self.run;
        let offset = self.reported;
        self.reported += events.len() as u32;
        self.link.send(Report { run: run_id, holder: self.holder, offset, events }).map(move |reply| match reply {
            Ok(Reported::Committed) => Ok(()),
            Ok(Reported::NotHolder) => Err(Superseded),
            // If the executor continued, it would hold the run for ever.
            refused => panic!("the scheduler refused a report on run {run_id}: {refused:?}"),
        })
    }

    pub fn secret(&self, name: Name) -> impl Future<Output = SecretRead> + use<> {
        let link = self.link.clone();
        let read = ReadSecret { run: self.run, holder: self.holder, name };
        async move { retry_forever("read a secret", || link.send(read.clone())).await }
    }

    /// Adds to step commands what the scheduler has asked for, and stores large values as blobs that the events refer
    /// to.
    pub async fn prepare(
        &self,
        bus: &Bus,
        organization: &Name,
        events: &mut [HistoryEvent],
        preparations: Vec<(usize, Preparation)>,
    ) {
        for value in events.iter_mut().flat_map(|event| event.kind.values_mut()) {
            blobs::offload(bus, organization, value).await;
        }
        if preparations.is_empty() {
            return;
        }
        let lookup_requests: Vec<_> =
            preparations.iter().filter_map(|(_, preparation)| preparation.lookup_request.clone()).collect();
        let look_up =
            || lookup::look_up(bus, self.link.shard(), organization, &lookup_requests, stepwell_checks::apply_check);
        let mut found = Box::pin(retry_forever("look records up for a run", look_up)).await.into_iter();
        for (index, Preparation { lookup_request, by_reference }) in preparations {
            let HistoryEventKind::Step { event: StepEvent::CommandIssued { command, lookup_result }, .. } =
                &mut events[index].kind
            else {
                continue;
            };
            *lookup_result = if lookup_request.is_some() { found.next().map(Box::new) } else { None };
            if by_reference && let Some(document) = command.document_mut() {
                document.keep_readable();
                blobs::store_as_blob(bus, organization, &mut document.value).await;
            }
        }
    }
}
