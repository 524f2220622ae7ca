//! An event: it starts or signals the workflows that trigger on it, and ends the waits that it matches.

use stepwell_model::action::{NotDone, Wanted};
use stepwell_model::{
    Answer, Broadcast, Code, Document, Event, Launch, MIB, Name, Receipt, Refusal, Signal, Timestamp,
};

use crate::Decider;
use crate::start::{Cause, Plan, overloaded};

/// Of the copies of one event's values. Beyond it, they go by reference.
const COPIED_BYTES_MAX: usize = MIB;
/// Up to this, a copy costs less than to have each run fetch it.
const SHORT_BYTES: usize = 256;
const KEPT_BYTES_MAX: usize = 256 * MIB;

#[derive(Default)]
pub(crate) struct Reach {
    pub receipt: Receipt,
    /// To a new run, or as a signal.
    pub delivered: bool,
    /// A run may yet look back on it.
    pub kept: bool,
    /// Of the workflows that trigger on it.
    pub refusals: Vec<Refusal>,
}

impl Decider<'_> {
    /// Does all of it, or nothing.
    pub(crate) fn broadcast(&mut self, event: &Name, body: Document, cause: &Cause) -> Result<Reach, NotDone> {
        let (organization, listening) = (&cause.organization, &self.state.indexes.listening);
        let launches = self.launches(event, &body, cause);
        let waits = listening.matching(organization, event, &body);
        let kept = self.state.indexes.organizations.get(organization).is_some_and(|open| open.listeners > 0);

        let (bytes, trigger_bytes) =
            (body.value.inline_bytes(), cause.trigger.as_ref().map_or(0, |trigger| trigger.inline_bytes()));
        let copied =
            launches.len() * (bytes + trigger_bytes) + if bytes > SHORT_BYTES { waits.len() * bytes } else { 0 };
        if copied > COPIED_BYTES_MAX {
            return Err(NotDone::ByReference);
        } else if kept && listening.kept_bytes >= KEPT_BYTES_MAX {
            return Err(overloaded(format!("lookBackBytes={KEPT_BYTES_MAX} was reached by the last minute's events")));
        }
        let (mut wanted, mut begins) = (Wanted::default(), false);
        for (launch, starts) in &launches {
            match self.plan_trigger(launch, *starts, cause) {
                Err(NotDone::LookUp(more)) => wanted = wanted.and(more),
                plan => begins |= matches!(plan, Ok(Plan::Begin { .. })),
            }
        }
        if wanted != Wanted::default() {
            return Err(NotDone::LookUp(wanted));
        }
        if begins { self.check_room(cause) } else { self.check_memory() }?;

        let mut reach = Reach { kept, ..Reach::default() };
        let at = self.context.now.max(Timestamp(listening.newest.0 + 1));
        if kept {
            // So that a run which it starts cannot look back on it.
            self.context.now = at;
            let (organization, event, body) = (organization.clone(), event.clone(), body.clone());
            self.emit(Event::Broadcast(Box::new(Broadcast { at, organization, event, body })));
        }
        for (run, step) in waits {
            reach.receipt.woken += 1;
            self.answer(run, step, Answer::Event(at, body.value.clone()));
        }
        for (launch, starts) in launches {
            // Anew, since two of the workflows may share an id.
            match self.plan_trigger(&launch, starts, cause) {
                Ok(plan) => {
                    reach.delivered |= launch.signal.is_some() || matches!(plan, Plan::Begin { .. });
                    let Receipt { runs, created, .. } = self.carry_out(self.new_id(), plan, launch, cause);
                    reach.receipt.runs.extend(runs);
                    reach.receipt.created |= created;
                }
                Err(NotDone::Refused(refusal)) => reach.refusals.push(refusal),
                Err(other) => unreachable!("{other:?} was ruled out before anything was done"),
            }
        }
        Ok(reach)
    }

    /// Each with whether it may begin a run.
    fn launches(&self, event: &Name, body: &Document, cause: &Cause) -> Vec<(Launch, bool)> {
        let mut launches = Vec::new();
        for version in self.state.catalog.listeners(&cause.organization, event) {
            let rule = version.definition.triggers.iter().find(|rule| rule.event == *event).expect("it listens");
            let signal = rule.signal.clone().map(|name| Signal { name, body: body.value.clone() });
            let starts = rule.start || signal.is_none();
            launches.push((Launch { signal, ..Launch::new(version.definition.name.clone(), body.clone()) }, starts));
        }
        launches
    }

    fn plan_trigger(&self, launch: &Launch, starts: bool, cause: &Cause) -> Result<Plan, NotDone> {
        if starts {
            return self.plan(launch, cause);
        }
        let declared = self.published(&cause.organization, &launch.workflow)?.definition.workflow_id.as_ref();
        let id = declared.expect("a workflow with such a trigger declares its id").render(&launch.input);
        let id = id.map_err(|why| Refusal::new(Code::InvalidRequest, why))?;
        let none = || Refusal::new(Code::RunNotFound, format!("no open run has the workflow id {id:?}"));
        Ok(Plan::Use(self.open_with_id(&cause.organization, &id).ok_or_else(none)?))
    }
}
