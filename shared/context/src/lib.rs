//! One claim of one run: replay, retries, waits and effects, with no I/O and no language in it.
//!
//! Three parties share a [`RunContext`]. The *guest* runs the workflow: it asks [`RunContext::next`] what to do, and
//! tells of the calls that the code makes. The *driver* reports [`RunContext::take_output`] to the scheduler, and
//! passes on what the scheduler has added. The *transport* carries requests, once the facts before them are committed.
//!
//! Most of its tests are in the crates `sandbox` and `testkit`, where they are written as workflows.

mod asks;
mod cancel;
mod description;
mod ending;
mod handlers;
mod http;
mod inbox;
mod inherit;
mod keys;
mod logs;
mod masks;
mod memo;
mod plan;
mod queue;
mod release;
mod repeats;
mod replay;
mod requests;
mod retry;
mod secrets;
mod state;
mod steps;
mod tasks;
mod timers;
mod tries;
mod turns;
mod undo;
mod unread;
mod withdraw;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rand::rngs::ChaCha20Rng;
use stepwell_ambient::HashMap;
use stepwell_model::{
    Acceptance, BlobRef, Code, Digest, Effects, Fact, FactKind, Failure, Limits, Name, Outcome, RunId, StepDefaults,
    StepId, Timestamp, Value,
};

pub use asks::Preparation;
pub use http::{Head, Outbound, Redirect, Request};
pub use inherit::{changes_repeated_by_reset, inheritance_due, inherited};
pub use plan::CpuAllowance;
pub use queue::Growth;
pub use retry::{StepOptions, Thrown};
pub use stepwell_model::Retry;
pub use unread::{SignalFate, SortedSignal, next_input, sort_signals, with_inheritance};

use steps::Step;
use timers::{Timer, Timers};
use tries::Try;

/// One call of a step by the code. Calls are numbered from 0.
pub type Call = u32;
/// One try of a step, or one of its timers or requests. Never 0.
pub type Handle = u32;
/// JSON text, `undefined`, or an error.
pub type Json = Result<Option<Bytes>, Box<Failure>>;

/// Whose code is running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Workflow,
    Try(Handle),
    /// A query or a validator. No replay repeats it, so it may leave no trace.
    Reader,
}

/// What the guest does next. It runs each until the code has nothing left to do.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Settle a call.
    Deliver { call: Call, outcome: Json },
    /// Run a step's function.
    Execute { call: Call, handle: Handle, attempt: u32 },
    /// Fire a try's abort signal.
    Abort { handle: Handle, reason: Box<Failure> },
    /// A timer or a request of the try `owner` has news.
    Answer { owner: Handle, operation: Handle, news: News },
    /// From now on `call` stands for the undo of the call `of`, which gave `result`.
    Undo { call: Call, of: Call, result: Option<Bytes> },
    /// Tell [`RunContext::read_answer`] what the update's validator says.
    Validate { name: Name, body: Bytes },
    /// Run the update's handler, and tell [`RunContext::update_ended`].
    Update { id: Digest, name: Name, body: Bytes },
    /// Tell [`RunContext::read_answer`] what the query's handler says.
    Query { name: Name, argument: Option<String> },
}

#[derive(Debug, PartialEq)]
pub enum News {
    Head(Head),
    Body(Vec<u8>),
    /// The JSON text of a key of `state`, or a secret as it is.
    Value(Bytes),
    /// The timer is due, or the body has ended.
    Done,
    Failed(String),
}

/// Why there is nothing for the guest to do.
#[derive(Debug, PartialEq)]
pub enum Idle {
    /// Steps are running. Ask again when there is news, or at this time.
    Until(Timestamp),
    /// A recorded value must be fetched and passed to [`RunContext::provide`].
    Needs(BlobRef),
    /// The last fact of this claim is in the output.
    Released,
}

#[derive(Debug, Default)]
pub struct Output {
    pub facts: Vec<Fact>,
    /// What must be done to the asks at these places in `facts` before they are reported.
    pub preparations: Vec<(usize, Preparation)>,
    /// Each may leave only once these facts, and all before them, are committed.
    pub requests: Vec<Outbound>,
    /// Keys of `state` for [`RunContext::state_arrived`], under the same rule.
    pub reads: Vec<(Handle, String)>,
    /// Names for [`RunContext::secret_arrived`].
    pub secrets: Vec<(Handle, Name)>,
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
    began_on_first_release: bool,
    step_defaults: StepDefaults,
    /// What code outside steps sees: the time of the last result that it got.
    clock: Timestamp,
    random: Option<Box<ChaCha20Rng>>,

    recorded: HashMap<StepId, replay::Recorded>,
    occurrences: HashMap<Name, u32>,
    /// The steps that the code has called, if somebody wants to know.
    path: Option<Vec<StepId>>,
    next_call: Call,
    next_handle: Handle,
    /// Called and not finished.
    steps: HashMap<Call, Step>,
    startable: VecDeque<Call>,
    tries: BTreeMap<Handle, Try>,
    /// From when the time with a try running has not been reported.
    busy_since: Timestamp,
    queue: queue::Queue,
    timers: Timers,
    requests: requests::Open,
    reads: state::Reads,
    logs: logs::LogBudget,
    masks: masks::Masks,
    secrets_read: BTreeSet<Name>,
    memo: memo::Memos,
    asks: asks::Asks,
    tasks: tasks::Tasks,
    inbox: inbox::Inbox,
    cancels: Vec<cancel::Cancel>,
    handlers: handlers::Handlers,
    undos: undo::Undos,
    /// Derived from the history, and kept up with every fact that is added to it.
    effects: Effects,
    release: release::Release,
    /// When each sleep or wait began in the run that this one is a reset of.
    wait_starts: HashMap<StepId, Timestamp>,
    used: plan::Used,
    pins: stepwell_model::Memo,

    output: Output,
    output_bytes: usize,
    finished_a_step: bool,
    winding_down: bool,
    released: bool,
    /// The code could go on from here under a later claim.
    resumable: bool,
}

impl RunContext {
    /// `history` is whole, with all that the run inherits. The values of its acceptance must be inline.
    pub fn new(id: RunId, history: Vec<Fact>, limits: Arc<Limits>, read_only: bool) -> Self {
        let mut facts = history.into_iter();
        let Some(Fact { at, kind: FactKind::Accepted(acceptance) }) = facts.next() else {
            unreachable!("a history begins with its acceptance")
        };
        let mut context = Self {
            id,
            acceptance,
            limits,
            read_only,
            began_on_first_release: false,
            step_defaults: StepDefaults::default(),
            clock: at,
            random: None,
            recorded: HashMap::default(),
            occurrences: HashMap::default(),
            path: None,
            next_call: 0,
            next_handle: 0,
            steps: HashMap::default(),
            startable: VecDeque::new(),
            tries: BTreeMap::new(),
            busy_since: at,
            queue: Default::default(),
            timers: Timers::default(),
            requests: Default::default(),
            reads: Default::default(),
            logs: Default::default(),
            masks: Default::default(),
            secrets_read: BTreeSet::new(),
            memo: Default::default(),
            asks: Default::default(),
            tasks: Default::default(),
            inbox: Default::default(),
            cancels: Vec::new(),
            handlers: Default::default(),
            undos: Default::default(),
            effects: Effects::default(),
            release: Default::default(),
            wait_starts: HashMap::default(),
            used: Default::default(),
            pins: Default::default(),
            output: Output::default(),
            output_bytes: 0,
            finished_a_step: false,
            winding_down: false,
            released: false,
            resumable: false,
        };
        context.read_history(facts);
        context
    }

    pub fn with_step_defaults(self, step_defaults: Option<StepDefaults>) -> Self {
        Self { step_defaults: step_defaults.unwrap_or_default(), ..self }
    }

    pub fn step_defaults(&self) -> StepDefaults {
        self.step_defaults
    }

    pub fn id(&self) -> RunId {
        self.id
    }

    pub fn acceptance(&self) -> &Acceptance {
        &self.acceptance
    }

    /// Then its code must get the answers that 0.1.0 gave, even wrong ones, or a replay could take another path.
    pub fn began_on_first_release(&self) -> bool {
        self.began_on_first_release
    }

    /// Under which a key of [`Output::reads`] is stored.
    pub fn state_key(&self, key: String) -> stepwell_model::StateKey {
        let Acceptance { organization, workflow, .. } = &*self.acceptance;
        stepwell_model::StateKey::new(organization, workflow, self.acceptance.is_test(), key)
    }

    pub fn next(&mut self, now: Timestamp) -> Result<Action, Idle> {
        self.end_reading(now);
        loop {
            if self.released {
                return self.last_word();
            }
            // Nothing new happens until the code has caught up with its record.
            if self.is_replaying() || self.queue.has_update_first() {
                return self.pop(now);
            }
            let arrival = self.inbox.next_at().filter(|_| self.queue.is_empty());
            if arrival.is_none()
                && let Some(action) = self.start_try(now)
            {
                return Ok(action);
            }
            if self.released {
                continue;
            } else if !self.queue.is_empty() {
                return self.pop(now);
            }
            // After a pause, timers and arrivals take their turns in the order of their times.
            match self.timers.pop_due(arrival.map_or(now, |at| at.min(now))) {
                Some(Timer::Wait(call)) => self.finish(call, Ok(None), now),
                Some(Timer::Retry(call) | Timer::Turn(call)) => self.retry(call, now),
                Some(Timer::Deadline(handle)) => self.time_out(handle, now),
                Some(Timer::Callback { owner, operation }) => {
                    self.end_operation(owner, operation);
                    self.answer(owner, operation, News::Done);
                }
                None if arrival.is_some() => self.take_arrival(now),
                None if self.tries.is_empty() && (!self.asks.expect_answers() || self.winding_down) => self.rest(now),
                None if self.fail_stuck_try(now) => {}
                None => return Err(Idle::Until(self.timers.next().unwrap_or(now + Duration::from_secs(60)))),
            }
        }
    }

    fn record(&mut self, kind: FactKind, at: Timestamp) {
        if !self.released {
            self.effects.apply(&kind);
            let fact = Fact { at, kind };
            self.output_bytes += fact.weight();
            self.output.facts.push(fact);
        }
    }

    fn sized(&self, what: impl Fn() -> String, json: Option<Bytes>) -> Outcome {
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

    /// For a driver that reports before the guest has given [`Idle::Released`]. The last fact of the claim stays here,
    /// since an update's answer and the CPU time may still have to go before it.
    pub fn take_output_so_far(&mut self) -> Output {
        let mut output = self.take_output();
        self.output.facts.extend(output.facts.pop_if(|last| last.kind.releases()));
        output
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

    /// The steps that the code has called since this was first asked, in order.
    pub fn path(&mut self) -> &[StepId] {
        self.path.get_or_insert_default()
    }

    pub fn has_running_tries(&self) -> bool {
        !self.tries.is_empty()
    }

    pub fn try_of(&self, handle: Handle) -> stepwell_model::TryId {
        self.try_id(&self.tries[&handle])
    }

    /// The time as `owner` may see it.
    pub fn clock(&self, owner: Owner, now: Timestamp) -> Timestamp {
        if matches!(owner, Owner::Try(_)) { now } else { self.clock }
    }
}

/// The error for something that only a step may use. `or` is another remedy, or empty.
pub fn outside_step(what: &str, or: &str) -> String {
    format!(
        "{what} can be used only inside a step, since other code runs again on each resume: move it into step.run{or}"
    )
}

/// Refuses something that only the workflow's own code may use.
fn in_workflow(owner: Owner, what: impl Fn() -> String) -> Result<(), String> {
    match owner {
        Owner::Workflow => Ok(()),
        Owner::Try(_) => Err(format!("{} was called inside another step; call it from the workflow itself", what())),
        Owner::Reader => Err(format!("{} was called by a query or a validator, which may only read", what())),
    }
}
