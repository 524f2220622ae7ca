//! Steps that are not code: waits, and what the scheduler does on the run's behalf.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_model::action::{NotDone, Wanted};
use stepwell_model::{
    Answer, Ask, Code, FactKind, Failure, MIB, StepFact, StepId, StepKind, Timestamp, Value, WaitingOn,
};

use crate::replay::Recorded;
use crate::steps::Step;
use crate::timers::Timer;
use crate::{Call, Owner, RunContext, StepOptions};

/// Of each kind that the scheduler keeps track of. More wait their turn.
pub(crate) const OPEN_MAX: usize = 2000;
const PAUSE_MAX: Duration = Duration::from_secs(30);

pub(crate) struct Asking {
    /// Kept in case it must be asked again.
    ask: Ask,
    pub times: u32,
    /// The scheduler has it, and will answer.
    pub is_out: bool,
    bytes: usize,
    preparation: Preparation,
}

/// What the scheduler has said that it needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preparation {
    pub wanted: Option<Wanted>,
    pub by_reference: bool,
}

#[derive(Default)]
pub(crate) struct Asks {
    pub by_step: HashMap<StepId, Call>,
    pub waits: BTreeSet<(WaitingOn, Call)>,
    /// How many of a kind are open, and those that wait their turn.
    turns: HashMap<StepKind, (usize, VecDeque<Call>)>,
    /// Steps of code that wait to be told the time of their next try.
    pub turns_asked: HashMap<StepId, Call>,
    /// Those that are out and will be answered at once.
    prompt: usize,
    /// Held outside the sandbox, whose own limit cannot see it.
    pub bytes: usize,
}

impl Asks {
    /// Then it is cheaper to stay on the executor than to suspend.
    pub fn expect_answers(&self) -> bool {
        self.prompt > 0 || !self.turns_asked.is_empty()
    }

    /// Of those that time alone does not end.
    pub fn first_wait(&self) -> Option<(WaitingOn, Call)> {
        self.waits.first().copied().filter(|(on, _)| *on != WaitingOn::Timer)
    }

    pub fn drop_queues(&mut self) {
        self.turns.values_mut().for_each(|(_, queue)| queue.clear());
    }

    pub fn unqueue(&mut self, kind: StepKind, call: Call) {
        self.turns.entry(kind).and_modify(|(_, queue)| queue.retain(|other| *other != call));
    }

    fn set_out(&mut self, kind: StepKind, asking: &mut Asking, out: bool) {
        if std::mem::replace(&mut asking.is_out, out) != out && kind.waits_on().is_none() {
            self.prompt = if out { self.prompt + 1 } else { self.prompt - 1 };
        }
    }
}

impl RunContext {
    /// An error is for the code to see: it called the step wrongly.
    pub fn call_ask(&mut self, owner: Owner, name: &str, mut ask: Ask, now: Timestamp) -> Result<Call, String> {
        let kind = ask.kind();
        if self.read_only && matches!(ask, Ask::Child { .. } | Ask::Emit { .. } | Ask::Send { .. }) {
            return Err("the workflow is declared readOnly, so it cannot start or signal other runs".to_owned());
        }
        let bytes = self.weigh(ask.values().map(Value::inline_bytes))?;
        let (call, Some((id, recorded))) = self.call(owner, name, kind, StepOptions::default(), now)? else {
            return Ok(self.next_call - 1);
        };
        if self.undos.unwinding.is_some() {
            return Ok(call);
        }
        let (started_at, until, times) = match recorded {
            Some(Recorded::Asked { started_at, until, times, .. }) => (started_at, until, times),
            _ => (now, ask.until(), 0),
        };
        if kind.reaches_outside() && times == 0 {
            let step = Step::new(id.clone(), kind, now);
            if let Some(failure) = self.refuse_to_begin(&step) {
                self.finish_at_once(call, step, Err(Box::new(failure)), now);
                return Ok(call);
            }
        }
        if let Ask::Child { awaited: true, repeats, .. } = &mut ask {
            *repeats = self.effects.of(&id).child().cloned().map(Box::new);
        }
        let wanted = if let Ask::Child { key: Some(key), .. } = ask { Some(vec![key]) } else { None };
        let wanted = wanted.map(|receipts| Wanted { receipts, ..Wanted::default() });
        let mut asking =
            Asking { ask, times, is_out: false, bytes, preparation: Preparation { wanted, by_reference: false } };
        let ends_here = matches!(kind, StepKind::Sleep | StepKind::WaitForSignal);
        self.asks.set_out(kind, &mut asking, times > 0 && !ends_here);
        self.asks.by_step.insert(id.clone(), call);
        self.asks.waits.extend(kind.waits_on().map(|on| (on, call)));
        self.steps.insert(call, Step { asking: Some(Box::new(asking)), ..Step::new(id, kind, started_at) });

        let (open, queue) = self.asks.turns.entry(kind).or_default();
        if times > 0 {
            *open += 1;
        } else if *open >= OPEN_MAX && !ends_here && self.cancels.last().is_none_or(|cancel| cancel.calls <= call) {
            queue.push_back(call);
        } else if self.cancel_of(call, usize::MAX).is_none() {
            self.ask(call, now);
        }
        if !self.hold(bytes, now) {
            return Ok(call);
        } else if self.cancel_of(call, usize::MAX).is_some() {
            self.cancel_step(call, now);
        } else if ends_here {
            until.inspect(|until| self.set_timer(call, *until, Timer::Wait(call)));
            if kind == StepKind::WaitForSignal {
                self.await_signal(call, now);
            }
        }
        Ok(call)
    }

    /// The time from which the next sleep or wait of this name counts. A reset does not start the clock anew.
    pub fn start_of_wait(&self, name: &str, now: Timestamp) -> Timestamp {
        if self.wait_starts.is_empty() {
            return now;
        }
        self.wait_starts.get(&self.next_step_id(name)).copied().unwrap_or(now)
    }

    /// What a step with values of these sizes holds while it waits.
    pub(crate) fn weigh(&self, sizes: impl Iterator<Item = usize>) -> Result<usize, String> {
        let limit = self.limits.value_bytes;
        let too_large = |bytes| format!("limit maxStepOutputBytes={limit} was reached by a value of {bytes} bytes");
        sizes.map(|bytes| if bytes > limit { Err(too_large(bytes)) } else { Ok(bytes) }).chain([Ok(1024)]).sum()
    }

    /// Gives false if that has failed the run.
    pub(crate) fn hold(&mut self, bytes: usize, now: Timestamp) -> bool {
        self.asks.bytes += bytes;
        let fits = self.asks.bytes <= self.limits.sandbox_bytes;
        if !fits {
            let (megabytes, what) = (self.limits.sandbox_bytes / MIB, "the values of steps that wait need more memory");
            self.fail(Failure::limit(Code::MemoryLimit, "scriptMemoryLimitMb", megabytes, what), now);
        }
        fits
    }

    pub(crate) fn ask(&mut self, call: Call, now: Timestamp) {
        if self.effects.needs_release().is_some() && self.steps[&call].kind.reaches_outside() {
            return self.hold_step(call);
        }
        let Step { id, kind, asking: Some(asking), .. } = self.steps.get_mut(&call).expect("it is unfinished") else {
            unreachable!("only such a step asks")
        };
        if asking.times == 0 {
            self.asks.turns.entry(*kind).or_default().0 += 1;
        }
        asking.times += 1;
        self.asks.set_out(*kind, asking, !matches!(kind, StepKind::Sleep | StepKind::WaitForSignal));
        if asking.preparation != Preparation::default() && !self.released {
            self.output.preparations.push((self.output.facts.len(), asking.preparation.clone()));
        }
        let fact = FactKind::Step(id.clone(), StepFact::Asked { ask: Box::new(asking.ask.clone()), evidence: None });
        self.record(fact, now);
    }

    pub(crate) fn answered(&mut self, id: &StepId, answer: Answer, at: Timestamp, now: Timestamp) {
        let call = match (&answer, self.asks.by_step.get(id)) {
            (Answer::Turn(at), _) => return self.turn_given(id, *at),
            (_, Some(call)) if self.steps[call].task.is_some() => return self.task_answered(*call, answer, now),
            (_, Some(call)) => *call,
            (_, None) => return,
        };
        if let Some(outcome) = answer.outcome() {
            return self.finish(call, outcome, now);
        }
        let Answer::Again(not_done) = answer else { unreachable!("the other answers were taken above") };
        let Some(Step { kind, stopped, withdrawn, asking: Some(asking), .. }) = self.steps.get_mut(&call) else {
            return;
        };
        self.asks.set_out(*kind, asking, false);
        match not_done {
            _ if *stopped => return self.cancel_step(call, now),
            _ if *withdrawn => return self.withdraw(call, now),
            NotDone::LookUp(wanted) => asking.preparation.wanted = Some(wanted),
            NotDone::ByReference => asking.preparation.by_reference = true,
            NotDone::Later | NotDone::Refused(_) => {
                let pause = (Duration::from_millis(100) * 2_u32.pow(asking.times.min(10))).min(PAUSE_MAX);
                // From the answer, since a replay takes it again.
                return self.set_timer(call, at + pause, Timer::Retry(call));
            }
        }
        self.ask(call, now);
    }

    /// The step is over.
    pub(crate) fn stop_asking(&mut self, call: Call, Step { id, kind, asking, .. }: &Step, now: Timestamp) {
        let Some(asking) = asking else { return };
        self.asks.by_step.remove(id);
        self.asks.bytes -= asking.bytes;
        match kind.waits_on() {
            Some(on) => drop(self.asks.waits.remove(&(on, call))),
            None => self.asks.prompt -= usize::from(asking.is_out),
        }
        if *kind == StepKind::WaitForSignal {
            self.inbox.stop_waiting(&id.name, call);
        }
        let (open, queue) = self.asks.turns.entry(*kind).or_default();
        *open -= usize::from(asking.times > 0);
        // By a timer, so that the scheduler hears of this end first.
        if let Some(next) = queue.pop_front_if(|_| *open < OPEN_MAX) {
            self.set_timer(next, now, Timer::Retry(next));
        }
    }
}
