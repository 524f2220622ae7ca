//! Updates, which are part of a run's history, and queries, which only replay it.

use stepwell_ambient::HashSet;
use stepwell_model::{Code, Digest, FactKind, Failure, Name, Timestamp, Update, UpdateFact, check_signal_name};

use crate::queue::{Item, inline};
use crate::{Action, Idle, Json, Owner, RunContext, in_workflow};

#[derive(Default)]
pub(crate) struct Handlers {
    pub first_update: Option<Name>,
    /// Those whose answer is in the record.
    answered: HashSet<Digest>,
    reading: Option<Reading>,
    inspection: Option<Inspection>,
}

enum Reading {
    Validator(Update),
    Query,
}

struct Inspection {
    /// Taken when it is asked.
    query: Option<Action>,
    answer: Option<Json>,
}

impl Handlers {
    pub fn takes_updates(&self) -> bool {
        self.first_update.is_some()
    }

    pub fn is_inspected(&self) -> bool {
        self.inspection.is_some()
    }
}

impl RunContext {
    pub fn on_update(&mut self, owner: Owner, name: &str) -> Result<(), String> {
        in_workflow(owner, || "run.onUpdate".to_owned())?;
        check_signal_name(name)?;
        self.handlers.first_update.get_or_insert_with(|| name.into());
        Ok(())
    }

    pub(crate) fn replay_update(&mut self, place: usize, at: Timestamp, fact: UpdateFact) {
        match fact {
            UpdateFact::Accepted(update) => self.queue.replay(place, Item::Update(update), at),
            UpdateFact::Finished(id, _) => drop(self.handlers.answered.insert(id)),
            UpdateFact::Rejected(..) => {}
        }
    }

    pub(crate) fn validate(&mut self, update: Update) -> Action {
        let action = Action::Validate { name: update.name.clone(), body: inline(update.body.clone()) };
        self.handlers.reading = Some(Reading::Validator(update));
        action
    }

    /// Of a validator or a query.
    pub fn read_answer(&mut self, answer: Json, now: Timestamp) {
        match (self.handlers.reading.take(), answer) {
            (Some(Reading::Validator(update)), Ok(_)) => {
                self.record(FactKind::Update(Box::new(UpdateFact::Accepted(update.clone()))), now);
                self.queue.push(Item::Update(update), now);
            }
            (Some(Reading::Validator(update)), Err(why)) => {
                self.record(FactKind::Update(Box::new(UpdateFact::Rejected(update.id, why))), now);
            }
            (Some(Reading::Query), answer) => {
                let answer = answer.and_then(|json| self.sized(|| "the query's answer".to_owned(), json));
                self.answer_inspection(answer.map(|value| value.map(inline)));
            }
            (None, _) => {}
        }
    }

    /// The guest has done all that it could with the last action.
    pub(crate) fn end_reading(&mut self, now: Timestamp) {
        if self.handlers.reading.is_some() {
            let message = "a query or a validator must answer at once, from the run's variables";
            self.read_answer(Err(Box::new(Failure::new(Code::NeverSettles, "NeverSettlesError", message))), now);
        }
    }

    pub fn update_ended(&mut self, id: Digest, answer: Json, now: Timestamp) {
        if !self.handlers.answered.remove(&id) {
            let outcome = answer.and_then(|json| self.sized(|| "the update's answer".to_owned(), json));
            // A handler that lets the workflow end returns a moment after that, and its caller must still be answered.
            let end = self.output.facts.pop_if(|last| matches!(last.kind, FactKind::Ended(_)));
            self.released &= end.is_none();
            self.record(FactKind::Update(Box::new(UpdateFact::Finished(id, outcome))), now);
            end.into_iter().for_each(|end| self.release(end.kind, now));
        }
    }

    /// Makes this a replay whose output is thrown away, with a query at its end. No step runs, but an open run is given
    /// what has arrived, so that a query sees the signal that was sent just before it.
    pub fn inspect(&mut self, name: Name, argument: Option<String>, is_open: bool) {
        self.handlers.inspection = Some(Inspection { query: Some(Action::Query { name, argument }), answer: None });
        self.winding_down = true;
        if !is_open || self.inbox.paused || self.undos.unwinding.take().is_some() {
            self.undos.unwinding = None;
            self.inbox.clear();
            self.timers.stop();
        }
    }

    /// After the run has let go.
    pub(crate) fn last_word(&mut self) -> Result<Action, Idle> {
        let query = self.handlers.inspection.as_mut().and_then(|inspection| inspection.query.take());
        query.inspect(|_| self.handlers.reading = Some(Reading::Query)).ok_or(Idle::Released)
    }

    pub(crate) fn answer_inspection(&mut self, answer: Json) {
        if let Some(inspection) = &mut self.handlers.inspection {
            inspection.query = None;
            inspection.answer.get_or_insert(answer);
        }
    }

    pub fn take_inspection(&mut self) -> Option<Json> {
        self.handlers.inspection.take()?.answer
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use stepwell_model::{Acceptance, Fact, Origin, Plan, RunId, Source, Terms, Value};

    use super::*;

    #[test]
    fn a_report_in_the_middle_of_a_turn_loses_neither_an_answer_nor_the_cpu_time() {
        let (now, update) = (Timestamp::now(), Digest::random());
        let acceptance = Acceptance {
            organization: "o".into(),
            workflow: "w".into(),
            version: "v".into(),
            workflow_id: None,
            origin: Origin::Api,
            origin_ref: "key".into(),
            source: Source { input: Value::null(), trigger: None, seed: Digest::random() },
            trace: None,
            terms: Some(Box::new(Terms { plan: Plan::built_in().remove("free").map(Box::new), ..Terms::default() })),
        };
        let history = vec![Fact { at: now, kind: FactKind::Accepted(Box::new(acceptance)) }];
        let mut context = RunContext::new(RunId::generate(), history, Default::default(), false);

        context.complete(None, now);
        let mut facts = context.take_output_so_far().facts;
        context.update_ended(update, Ok(None), now);
        facts.extend(context.take_output_so_far().facts);
        context.computed(Duration::from_secs(1));
        facts.extend(context.take_output().facts);

        let kinds = Vec::from_iter(facts.into_iter().map(|fact| fact.kind));
        assert!(matches!(kinds[..], [FactKind::Update(_), FactKind::Computed(_), FactKind::Ended(_)]), "{kinds:?}");
    }
}
