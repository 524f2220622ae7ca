//! The interpreter, which executes a plan.
//!
//! The flow is a future, and so is each attempt. Only the context's actions make these futures progress, so a replay,
//! which receives the same actions in the same order, takes the same path.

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
    /// Whether the function may mutate its arguments, in which case it must receive copies.
    pub mutates: bool,
    pub owner: Owner,
}

/// Runs the JavaScript of a flow for the interpreter.
pub trait Host: Send + Sync {
    /// Returns an expression's value as JSON text, `None` if the value is `undefined`, or an error message.
    fn evaluate(&self, expression: Evaluation) -> Result<Option<Bytes>, String>;
    /// Starts the code of a step. The code itself tells the context how its attempt ends.
    fn execute(&self, code: Evaluation);
    /// Checks the run's limits, which costs a system call.
    fn check_limits(&self);
    /// Returns whether the run has been stopped, for example because it reached a limit.
    fn has_stopped(&self) -> bool;
}

/// The value of each slot. `None` stands for `undefined`.
type Scope = Vec<Option<Json>>;
type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The state that the flow's future shares with the futures of its attempts.
struct Machine {
    flow: Arc<Flow>,
    context: WorkflowHandle,
    host: Box<dyn Host>,
    /// The size limit of a value.
    value_bytes: usize,
    open: Mutex<InFlight>,
}

/// The calls and operations that are in progress.
#[derive(Default)]
struct InFlight {
    results: HashMap<Call, Sender<stepwell_context::Json>>,
    /// The sender for the result of each operation.
    operations: HashMap<Handle, Sender<IoResult>>,
    /// For each call of a work step, the index into the flow's works and the scope that its attempts see.
    works: HashMap<Call, (usize, Scope)>,
    /// The same for each step's undo, with the slots that receive the step's result.
    undos: HashMap<Call, (usize, Scope, [Slot; 2])>,
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Executes the plan of a flow for one run.
pub struct Interpreter {
    machine: Arc<Machine>,
    flow: Option<Task>,
    woken: Arc<Woken>,
    attempts: HashMap<Handle, Task>,
}

impl Interpreter {
    /// Starts the flow, and runs it until it first waits for a step.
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

    /// Handles an action of the context. Returns the action if it is meant for the JavaScript of a code step.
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
                let (work, scope) = open.works.get(&call)?.clone();
                let machine = self.machine.clone();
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
                for slot in slots {
                    scope[slot] = result.clone().map(Json::new);
                }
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
            if let Some(flow) = &mut self.flow
                && flow.as_mut().poll(&mut Context::from_waker(&waker)).is_ready()
            {
                self.flow = None;
            }
            if self.flow.is_none() || !self.woken.0.load(Relaxed) {
                return;
            }
        }
    }

    /// Polls an attempt. It needs no waker, because it waits for one result at a time and is polled when that arrives.
    fn poll_attempt(&mut self, handle: Handle, mut task: Task) {
        if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.attempts.insert(handle, task);
        }
    }
}

impl Machine {
    /// Calls `work` unless the run has been stopped. Whatever happens after a limit is reached is meaningless, and the
    /// limit is reported elsewhere.
    fn with_context(&self, work: impl FnOnce(&mut WorkflowApi, Timestamp)) {
        if !self.host.has_stopped() {
            work(&mut self.context.lock(), Timestamp::now());
        }
    }
}

/// Returns an error that is caused by the flow's own source, and so is not retried.
fn expression_error(message: String) -> Thrown {
    Thrown {
        failure: Failure::new(Code::ExpressionFailed, "ExpressionError", message),
        retry: stepwell_context::Retry::Never,
    }
}
