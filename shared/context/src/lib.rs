//! One claim of one run: replay, retries, waits and effects, with no I/O and no language in it.
//!
//! Three parties share a [`RunContext`]. The *guest* runs the workflow: it asks [`RunContext::next`] what to do, and
//! tells of the calls that the code makes. The *driver* reports [`RunContext::take_output`] to the scheduler. The
//! *transport* carries requests, once the facts before them are committed.
//!
//! Most of its tests are in the sandbox crate, where they are written as workflows.

mod effects;
mod logs;
mod replay;
mod requests;
mod retry;
mod steps;
mod timers;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use rand::rngs::ChaCha20Rng;
use rand::{Rng, SeedableRng};
use stepwell_model::{
    Acceptance, BlobRef, Code, Digest, Ending, Fact, FactKind, Failure, Limits, Name, RunId, Timestamp, Value, Wait,
};

pub use requests::{Fate, Head, Outbound, Redirect, Request};
pub use retry::{Retry, StepOptions, Thrown};

use logs::LogBudget;
use replay::Recorded;
use steps::{Step, Try};
use timers::{Timer, Timers};

/// One call of a step by the code. Calls are numbered from 0.
pub type Call = u32;
/// One try of a step, or one of its timers or requests. Never 0.
pub type Handle = u32;

/// Whose code is running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Workflow,
    Try(Handle),
}

/// What the guest does next. It runs each until the code has nothing left to do.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Settle a call with this JSON text, `undefined`, or error.
    Deliver { call: Call, outcome: Result<Option<Bytes>, Box<Failure>> },
    /// Run a step's function.
    Execute { call: Call, handle: Handle, attempt: u32 },
    /// The try is over although its function has not returned: fire its abort signal.
    Abort { handle: Handle, reason: Box<Failure> },
    /// A timer or a request of the try `owner` has news.
    Answer { owner: Handle, operation: Handle, news: News },
}

#[derive(Debug, PartialEq)]
pub enum News {
    Head(Head),
    Body(Vec<u8>),
    /// The timer is due, or the body has ended.
    Done,
    Failed(String),
}

/// Why there is nothing for the guest to do.
#[derive(Debug, PartialEq)]
pub enum Idle {
    /// Steps are running. Ask again when a request has news, or at this time.
    Until(Timestamp),
    /// A recorded result must be fetched and passed to [`RunContext::provide`].
    Needs(BlobRef),
    /// The last fact of this claim is in the output.
    Released,
}

#[derive(Debug, Default)]
pub struct Output {
    pub facts: Vec<Fact>,
    /// Each may leave only once these facts, and all before them, are committed.
    pub requests: Vec<Outbound>,
    /// Requests that nobody waits for any more.
    pub abandoned: Vec<Handle>,
    /// Requests that were holding their body back, and have room again.
    pub resumed: Vec<Handle>,
}

pub struct RunContext {
    id: RunId,
    acceptance: Box<Acceptance>,
    limits: Arc<Limits>,
    read_only: bool,
    /// What code outside steps sees: the time of the last result that it got.
    clock: Timestamp,
    random: Option<Box<ChaCha20Rng>>,

    recorded: HashMap<stepwell_model::StepId, Recorded>,
    /// Calls whose results are in the record, by their place in it.
    replayable: BTreeMap<usize, (Call, Timestamp, stepwell_model::Outcome)>,
    occurrences: HashMap<Name, u32>,
    next_call: Call,
    next_handle: Handle,
    /// Called and not finished.
    steps: HashMap<Call, Step>,
    startable: VecDeque<Call>,
    tries: BTreeMap<Handle, Try>,
    timers: Timers,
    requests: requests::Open,
    logs: LogBudget,
    /// With the time that the code's clock shows from then on, for results.
    actions: VecDeque<(Action, Timestamp)>,

    output: Output,
    output_bytes: usize,
    finished_a_step: bool,
    winding_down: bool,
    released: bool,
}

impl RunContext {
    /// `history` is whole: from the acceptance, whose values must be inline, to this claim.
    pub fn new(id: RunId, history: Vec<Fact>, limits: Arc<Limits>, read_only: bool) -> Self {
        let replay::Replay { acceptance, first_started_at, recorded, logs, requests } = replay::read(history);
        Self {
            id,
            acceptance,
            limits,
            read_only,
            clock: first_started_at,
            random: None,
            recorded,
            replayable: BTreeMap::new(),
            occurrences: HashMap::default(),
            next_call: 0,
            next_handle: 0,
            steps: HashMap::default(),
            startable: VecDeque::new(),
            tries: BTreeMap::new(),
            timers: Timers::default(),
            requests: requests::Open::after(requests),
            logs,
            actions: VecDeque::new(),
            output: Output::default(),
            output_bytes: 0,
            finished_a_step: false,
            winding_down: false,
            released: false,
        }
    }

    pub fn id(&self) -> RunId {
        self.id
    }

    pub fn acceptance(&self) -> &Acceptance {
        &self.acceptance
    }

    pub fn next(&mut self, now: Timestamp) -> Result<Action, Idle> {
        loop {
            if self.released {
                return Err(Idle::Released);
            }
            // Nothing new happens until the code has caught up with its record.
            if let Some(first) = self.replayable.first_entry() {
                if let Ok(Some(Value::Blob(blob))) = first.get().2 {
                    return Err(Idle::Needs(blob));
                }
                let (call, at, outcome) = first.remove();
                self.clock = self.clock.max(at);
                return Ok(Action::Deliver { call, outcome: outcome.map(|value| value.map(inline)) });
            }
            if let Some(action) = self.start_try(now) {
                return Ok(action);
            }
            if let Some((action, at)) = self.actions.pop_front() {
                self.clock = self.clock.max(at);
                return Ok(action);
            }
            match self.timers.pop_due(now) {
                Some(Timer::Sleep(call)) => self.wake(call, now),
                Some(Timer::Retry(call)) => self.startable.push_back(call),
                Some(Timer::Deadline(handle)) => self.time_out(handle, now),
                Some(Timer::Callback { owner, operation }) => {
                    self.end_operation(owner, operation);
                    self.answer(owner, operation, News::Done);
                }
                None if self.tries.is_empty() => self.rest(now),
                None if self.fail_stuck_try(now) => {}
                None => return Err(Idle::Until(self.timers.next().expect("a running try has a deadline"))),
            }
        }
    }

    /// No step is running, so the run lets go of its executor.
    fn rest(&mut self, now: Timestamp) {
        match self.timers.first_wait() {
            _ if !self.startable.is_empty() => self.release(FactKind::HandedBack, now),
            Some((on, until)) => self.release(FactKind::Suspended(Wait { on, until: Some(until) }), now),
            None => {
                let message = "the workflow awaits a promise that nothing can settle: no step is running or waiting";
                self.fail(Failure::new(Code::NeverSettles, "NeverSettlesError", message), now);
            }
        }
    }

    /// The bytes that [`Idle::Needs`] asked for.
    pub fn provide(&mut self, bytes: Bytes) {
        if let Some(mut first) = self.replayable.first_entry() {
            first.get_mut().2 = Ok(Some(Value::Inline(bytes)));
        }
    }

    /// The workflow's function has returned this JSON text, or `undefined`.
    pub fn complete(&mut self, output: Option<Bytes>, now: Timestamp) {
        match self.sized(|| "the workflow's output".to_owned(), output) {
            Ok(output) => self.end(Ending::Completed(output), now),
            Err(failure) => self.fail(*failure, now),
        }
    }

    pub fn fail(&mut self, failure: Failure, now: Timestamp) {
        self.end(Ending::Failed(Box::new(failure)), now);
    }

    fn end(&mut self, ending: Ending, now: Timestamp) {
        self.abandon_tries(now);
        self.release(FactKind::Ended(ending), now);
    }

    fn release(&mut self, last: FactKind, now: Timestamp) {
        self.record(last, now);
        self.released = true;
    }

    fn record(&mut self, kind: FactKind, at: Timestamp) {
        if !self.released {
            let fact = Fact { at, kind };
            self.output_bytes += fact.weight();
            self.output.facts.push(fact);
        }
    }

    fn sized(&self, what: impl Fn() -> String, json: Option<Bytes>) -> stepwell_model::Outcome {
        match json {
            Some(json) if json.len() > self.limits.value_bytes => {
                let what = format!("{} has {} bytes of JSON", what(), json.len());
                Err(Box::new(Failure::limit(Code::ValueTooLarge, "maxStepOutputBytes", self.limits.value_bytes, what)))
            }
            json => Ok(json.map(Value::Inline)),
        }
    }

    fn new_handle(&mut self) -> Handle {
        self.next_handle += 1;
        self.next_handle
    }

    pub fn take_output(&mut self) -> Output {
        self.announce_tries();
        self.output_bytes = 0;
        std::mem::take(&mut self.output)
    }

    /// Whether the guest should pause so that the driver can pass the output on.
    pub fn has_much_output(&self) -> bool {
        self.output_bytes >= stepwell_model::PAGE_BYTES
    }

    /// Start no more tries, and hand the run back once the running ones are over.
    pub fn wind_down(&mut self) {
        self.winding_down = true;
    }

    /// Whether this claim has got the run any further.
    pub fn has_finished_a_step(&self) -> bool {
        self.finished_a_step
    }

    /// The time as `owner` may see it.
    pub fn clock(&self, owner: Owner, now: Timestamp) -> Timestamp {
        if owner == Owner::Workflow { self.clock } else { now }
    }

    /// Outside steps, the same bytes on every replay.
    pub fn fill_random(&mut self, owner: Owner, bytes: &mut [u8]) {
        if owner != Owner::Workflow {
            return rand::fill(bytes);
        }
        let seed = || {
            let halves = [b"random 1", b"random 2"].map(|half| *self.acceptance.seed.derive(&[half]).as_bytes());
            Box::new(ChaCha20Rng::from_seed(halves.as_flattened().try_into().expect("two halves of 16 bytes")))
        };
        self.random.get_or_insert_with(seed).fill_bytes(bytes);
    }

    /// The same for one name, however often the run is resumed.
    pub fn named_key(&self, name: &str) -> Digest {
        self.acceptance.seed.derive(&[b"named key", name.as_bytes()])
    }
}

fn inline(value: Value) -> Bytes {
    match value {
        Value::Inline(bytes) => bytes,
        Value::Blob(_) => unreachable!("a value is fetched before it is delivered"),
    }
}

/// The error for something that only a step may use. `or` is another remedy, or empty.
pub fn outside_step(what: &str, or: &str) -> String {
    format!(
        "{what} can be used only inside a step, since other code runs again on each resume: move it into step.run{or}"
    )
}
