//! Updates, which are part of a run's history, and queries, which only replay it.

use stepwell_ambient::HashSet;
use stepwell_model::{
    Code, Digest, Failure, HistoryEventKind, Name, Timestamp, Update, UpdateEvent, check_signal_name,
};

use crate::guest::owner::in_workflow;
use crate::history::deliveries::{Delivery, inline};
use crate::{Action, Json, Owner, RunContext};

#[derive(Default)]
pub(crate) struct Handlers {
    first_update: Option<Name>,
    /// The updates whose result is in the history.
    answered: HashSet<Digest>,
    reading: Option<Reading>,
    inspection: Option<Inspection>,
}

enum Reading {
    Validator(Update),
    Query,
}

struct Inspection {
    /// This is `None` once the query has started.
    query: Option<Action>,
    answer: Option<Json>,
}

impl Handlers {
    pub fn takes_updates(&self) -> bool {
        self.first_update.is_some()
    }

    /// Returns the name of the first update that the code has registered a handler for.
    pub fn first_update(&self) -> Option<&Name> {
        self.first_update.as_ref()
    }

    pub fn is_inspected(&self) -> bool {
        self.inspection.is_some()
    }

    /// Returns the inspection's query, once. The query runs after the replay has released its claim.
    pub fn start_query(&mut self) -> Option<Action> {
        let query = self.inspection.as_mut()?.query.take()?;
        self.reading = Some(Reading::Query);
        Some(query)
    }

    /// Sets the answer to the inspection, unless it already has an answer.
    pub fn answer_inspection(&mut self, answer: Json) {
        if let Some(inspection) = &mut self.inspection {
            inspection.query = None;
            inspection.answer.get_or_insert(answer);
        }
    }

    pub fn take_inspection(&mut self) -> Option<Json> {
        self.inspection.take()?.answer
    }
}

impl RunContext {
    pub(crate) fn on_update(&mut self, owner: Owner, name: &str) -> Result<(), String> {
        in_workflow(owner, || "run.onUpdate".to_owned())?;
        check_signal_name(name)?;
        self.handlers.first_update.get_or_insert_with(|| name.into());
        Ok(())
    }

    pub(crate) fn replay_update(&mut self, index: usize, at: Timestamp, event: UpdateEvent) {
        match event {
            UpdateEvent::Accepted(update) => self.deliveries.replay(index, Delivery::Update(update), at),
            UpdateEvent::Finished { id, .. } => {
                self.handlers.answered.insert(id);
            }
            UpdateEvent::Rejected { .. } => {}
        }
    }

    pub(crate) fn validate(&mut self, update: Update) -> Action {
        let action = Action::Validate { name: update.name.clone(), body: inline(update.body.clone()) };
        self.handlers.reading = Some(Reading::Validator(update));
        action
    }

    /// Accepts the answer of a validator or a query.
    pub(crate) fn reader_answered(&mut self, answer: Json, now: Timestamp) {
        match (self.handlers.reading.take(), answer) {
            (Some(Reading::Validator(update)), Ok(_)) => {
                self.record(HistoryEventKind::Update(Box::new(UpdateEvent::Accepted(update.clone()))), now);
                self.deliveries.push(Delivery::Update(update), now);
            }
            (Some(Reading::Validator(update)), Err(failure)) => {
                self.record(
                    HistoryEventKind::Update(Box::new(UpdateEvent::Rejected { id: update.id, error: failure })),
                    now,
                );
            }
            (Some(Reading::Query), answer) => {
                let answer = answer.and_then(|json| self.run.check_size(|| "the query's answer".to_owned(), json));
                self.handlers.answer_inspection(answer.map(|value| value.map(inline)));
            }
            (None, _) => {}
        }
    }

    /// Fails a validator or a query that has not answered by the time of the next action, because it never will.
    pub(crate) fn fail_unanswered_reader(&mut self, now: Timestamp) {
        if self.handlers.reading.is_some() {
            let message = "a query or a validator must answer at once, from the run's variables";
            self.reader_answered(Err(Box::new(Failure::new(Code::NeverSettles, "NeverSettlesError", message))), now);
        }
    }

    pub(crate) fn update_ended(&mut self, id: Digest, answer: Json, now: Timestamp) {
        if !self.handlers.answered.remove(&id) {
            let outcome = answer.and_then(|json| self.run.check_size(|| "the update's answer".to_owned(), json));
            // A handler that lets the workflow end returns a moment after that, and its caller must still be answered.
            let ending = self.outbox.take_back_ending();
            if ending.is_some() {
                self.phase.reopen();
            }
            self.record(HistoryEventKind::Update(Box::new(UpdateEvent::Finished { id, outcome })), now);
            if let Some(ending) = ending {
                self.release(ending, now);
            }
        }
    }

    /// Turns this claim into a replay whose output is discarded, and which ends by running a query. No step runs, but
    /// an open run receives its inbox messages, so that a query sees the signal that was sent just before it.
    pub(crate) fn inspect(&mut self, name: Name, argument: Option<String>, is_open: bool) {
        self.handlers.inspection = Some(Inspection { query: Some(Action::Query { name, argument }), answer: None });
        self.phase.wind_down();
        if !is_open || self.inbox.is_paused() || self.undos.is_unwinding() {
            self.undos.stop_unwinding();
            self.inbox.clear();
            self.timers.stop();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use stepwell_model::{Acceptance, HistoryEvent, Origin, Plan, RunId, RunInput, StartParameters, Value};

    use super::*;
    use crate::{DriverHandle, GuestMessage};

    #[test]
    fn a_report_in_the_middle_of_a_slice_loses_neither_an_answer_nor_the_cpu_time() {
        let now = Timestamp::now();
        let update = Digest::random();
        let acceptance = Acceptance {
            organization: "o".into(),
            workflow: "w".into(),
            version: "v".into(),
            workflow_id: None,
            origin: Origin::Api,
            origin_ref: "key".into(),
            source: RunInput { input: Value::null(), trigger: None, seed: Digest::random() },
            trace: None,
            parameters: Some(Box::new(StartParameters {
                plan: Plan::built_in().remove("free").map(Box::new),
                ..StartParameters::default()
            })),
        };
        let history = vec![HistoryEvent { at: now, kind: HistoryEventKind::Accepted(Box::new(acceptance)) }];
        let driver = DriverHandle::new(RunContext::new(RunId::generate(), history, Default::default(), false, None));
        let workflow = driver.for_workflow();

        workflow.lock().send(GuestMessage::Completed { output: None }, now);
        let mut events = driver.lock().take_output_so_far().events;
        workflow.lock().send(GuestMessage::UpdateEnded { id: update, answer: Ok(None) }, now);
        events.extend(driver.lock().take_output_so_far().events);
        driver.context().record_cpu(Duration::from_secs(1));
        events.extend(driver.lock().take_output().events);

        let kinds = Vec::from_iter(events.into_iter().map(|event| event.kind));
        assert!(
            matches!(
                kinds[..],
                [HistoryEventKind::Update(_), HistoryEventKind::CpuTimeUsed(_), HistoryEventKind::Ended(_)]
            ),
            "{kinds:?}"
        );
    }
}
