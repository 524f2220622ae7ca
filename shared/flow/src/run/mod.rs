//! Following a plan.
//!
//! The flow is a future, and so is each attempt. Nothing but the context's actions moves them on, so a replay, which gets
//! the same actions in the same order, takes the same path.

mod attempts;
mod calls;
mod commands;
mod containers;
mod http;
mod markup;
mod render;
mod steps;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};

use bytes::Bytes;
use futures_channel::oneshot::Sender;
use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_context::{Action, Call, Handle, IoResult, Owner, Thrown, WorkflowApi, WorkflowHandle};
use stepwell_model::{Code, Failure, Timestamp, Value};

use crate::json::Json;
use crate::plan::{Flow, INPUT, RUN, Slot};

/// One call of a function of the flow's module.
pub struct Evaluation<'a> {
    pub snippet: usize,
    pub line: u32,
    pub arguments: Vec<Option<&'a Json>>,
    /// The function may change them, so it must be given copies.
    pub mutates: bool,
    pub owner: Owner,
}

/// The JavaScript that a flow needs.
pub trait Host: Send + Sync {
    /// Gives JSON text or `undefined`, or says why there is neither.
    fn evaluate(&self, expression: Evaluation) -> Result<Option<Bytes>, String>;
    /// The code itself tells the context how its attempt ends.
    fn execute(&self, code: Evaluation);
    /// Looks at the limits, which costs a system call.
    fn check_limits(&self);
    /// Whether one has been reached.
    fn has_stopped(&self) -> bool;
}

/// What a slot holds. Nothing is `undefined`.
type Scope = Vec<Option<Json>>;
type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

struct Machine {
    flow: Arc<Flow>,
    context: WorkflowHandle,
    host: Box<dyn Host>,
    value_bytes: usize,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    results: HashMap<Call, Sender<stepwell_context::Json>>,
    /// By operation.
    operations: HashMap<Handle, Sender<IoResult>>,
    /// Each is a place among the flow's works, with what it sees.
    works: HashMap<Call, (usize, Scope)>,
    /// Likewise, with the slots that get the result.
    undos: HashMap<Call, (usize, Scope, [Slot; 2])>,
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub struct Interpreter {
    machine: Arc<Machine>,
    flow: Option<Task>,
    woken: Arc<Woken>,
    attempts: HashMap<Handle, Task>,
}

impl Interpreter {
    /// Goes as far as the first step.
    pub fn start(flow: Arc<Flow>, context: WorkflowHandle, host: Box<dyn Host>, value_bytes: usize) -> Self {
        let mut scope = vec![None; flow.is_read.len()];
        {
            let context = context.lock();
            if let Value::Inline(input) = &context.acceptance().source.input {
                scope[INPUT] = Some(Json::new(input.clone()));
            }
            scope[RUN] = flow.is_read[RUN].then(|| Json::new(context.description().into()));
        }
        let machine = Arc::new(Machine { flow, context, host, value_bytes, open: Mutex::default() });
        let own = machine.clone();
        let flow: Task = Box::pin(async move { own.run(scope).await });
        let mut interpreter = Self { machine, flow: Some(flow), woken: Arc::default(), attempts: HashMap::default() };
        interpreter.poll_flow();
        interpreter
    }

    /// Returns the action if it is for the JavaScript of a code step.
    pub fn act(&mut self, action: Action) -> Option<Action> {
        let mut open = self.machine.open.lock();
        match action {
            Action::Deliver { call, outcome } => {
                open.works.remove(&call);
                open.results.remove(&call)?.send(outcome).ok()?;
                drop(open);
                self.poll_flow();
            }
            Action::Execute { call, handle, .. } => {
                let ((work, scope), machine) = (open.works.get(&call)?.clone(), self.machine.clone());
                drop(open);
                self.poll_attempt(handle, Box::pin(async move { machine.attempt(call, handle, work, scope).await }));
            }
            Action::Answer { owner, operation, result } if let Some(waiting) = open.operations.remove(&operation) => {
                drop(open);
                waiting.send(result).ok()?;
                let task = self.attempts.remove(&owner)?;
                self.poll_attempt(owner, task);
            }
            Action::Abort { handle, .. } => drop(self.attempts.remove(&handle)),
            Action::Undo { call, of, result } => {
                let (work, mut scope, slots) = open.undos.remove(&of)?;
                slots.into_iter().for_each(|slot| scope[slot] = result.clone().map(Json::new));
                open.works.insert(call, (work, scope));
            }
            other => return Some(other),
        }
        None
    }

    fn poll_flow(&mut self) {
        let waker = Waker::from(self.woken.clone());
        loop {
            self.woken.0.store(false, Relaxed);
            self.flow.take_if(|flow| flow.as_mut().poll(&mut Context::from_waker(&waker)).is_ready());
            if self.flow.is_none() || !self.woken.0.load(Relaxed) {
                return;
            }
        }
    }

    /// An attempt waits for one thing at a time, and is polled when that has come.
    fn poll_attempt(&mut self, handle: Handle, mut task: Task) {
        if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.attempts.insert(handle, task);
        }
    }
}

impl Machine {
    /// A limit that was reached makes whatever comes after it meaningless, and has its own report.
    fn with_context(&self, work: impl FnOnce(&mut WorkflowApi, Timestamp)) {
        if !self.host.has_stopped() {
            work(&mut self.context.lock(), Timestamp::now());
        }
    }
}

/// Of what the flow's own text asks for, and so not worth another attempt.
fn faulty(message: String) -> Thrown {
    Thrown {
        failure: Failure::new(Code::ExpressionFailed, "ExpressionError", message),
        retry: stepwell_context::Retry::Never,
    }
}
