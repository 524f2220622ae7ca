//! The flow interpreter as a guest. A sandbox evaluates its expressions and code steps, and enforces its limits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use stepwell_context::{Action, CpuAllowance, Guest, GuestStatus, Owner, WorkflowHandle};
use stepwell_flow::{Evaluation, Flow, Host, Interpreter, Json};
use stepwell_model::Failure;
use stepwell_sandbox::{Argument, Sandbox, Snippet, SnippetRunner};

/// A larger value is parsed only once, however many expressions read it.
const SMALL_BYTES: usize = 512;

pub(crate) struct FlowGuest {
    /// An interpreter owns a snippet runner, so this field must come before `sandbox` to be dropped first.
    state: State,
    sandbox: Sandbox,
    flow: Arc<Flow>,
    value_bytes: usize,
}

enum State {
    /// There is no run, or its flow could not be started.
    Idle,
    Attached(WorkflowHandle),
    Running(Interpreter),
}

impl FlowGuest {
    pub fn new(flow: Arc<Flow>, sandbox: Sandbox, value_bytes: usize) -> Self {
        Self { state: State::Idle, sandbox, flow, value_bytes }
    }
}

impl Guest for FlowGuest {
    fn attach(&mut self, run: WorkflowHandle) {
        self.state = State::Attached(run.clone());
        self.sandbox.attach(run);
    }

    fn start_claim(&mut self, allowance: CpuAllowance) {
        self.sandbox.start_claim(allowance);
    }

    fn start_slice(&mut self) {
        self.sandbox.start_slice();
    }

    fn start_workflow(&mut self) -> Result<(), Failure> {
        let State::Attached(run) = std::mem::replace(&mut self.state, State::Idle) else {
            unreachable!("a workflow is started once, after its run is attached")
        };
        let host = SandboxHost { runner: self.sandbox.start_snippets()?, cached: Mutex::default() };
        self.sandbox.start_host_work();
        self.state = State::Running(Interpreter::start(self.flow.clone(), run, Box::new(host), self.value_bytes));
        Ok(())
    }

    fn poll(&mut self) -> GuestStatus {
        self.sandbox.poll()
    }

    fn act(&mut self, action: Action) {
        let State::Running(interpreter) = &mut self.state else { return self.sandbox.act(action) };
        self.sandbox.start_host_work();
        if let Some(for_javascript) = interpreter.act(action) {
            self.sandbox.act(for_javascript);
        }
    }

    fn is_slice_used_up(&self) -> bool {
        self.sandbox.is_slice_used_up()
    }

    fn end_slice(&mut self) {
        self.sandbox.end_slice();
    }

    fn cpu(&self) -> Duration {
        self.sandbox.cpu()
    }

    fn used_bytes(&mut self) -> usize {
        self.sandbox.used_bytes()
    }

    fn detach(&mut self) -> bool {
        self.state = State::Idle;
        self.sandbox.detach()
    }
}

struct SandboxHost {
    runner: SnippetRunner,
    /// The values that the sandbox has cached, by their identity. Holding them keeps the identities from being reused.
    cached: Mutex<HashMap<usize, Json>>,
}

impl SandboxHost {
    fn arguments(&self, values: Vec<Option<&Json>>) -> impl Iterator<Item = Argument> {
        let mut cached = self.cached.lock();
        values.into_iter().map(move |value| {
            let Some(value) = value else { return Argument::Undefined };
            if value.text().len() <= SMALL_BYTES {
                return Argument::Json(value.text().clone());
            }
            let id = value.identity();
            if cached.insert(id, value.clone()).is_some() {
                return Argument::Cached { id };
            }
            let evict = cached.extract_if(|_, value| value.is_last_clone()).map(|(id, _)| id).collect();
            Argument::Cache { id, json: value.text().clone(), evict }
        })
    }
}

impl Host for SandboxHost {
    fn evaluate(&self, expression: Evaluation) -> Result<Option<Bytes>, String> {
        self.runner.evaluate(snippet_of(&expression), expression.owner, self.arguments(expression.arguments))
    }

    fn execute(&self, code: Evaluation) {
        let Owner::Attempt(handle) = code.owner else { unreachable!("code runs in an attempt") };
        self.runner.execute(snippet_of(&code), handle, self.arguments(code.arguments));
    }

    fn check_limits(&self) {
        self.runner.check_limits();
    }

    fn has_stopped(&self) -> bool {
        self.runner.is_killed()
    }
}

fn snippet_of(evaluation: &Evaluation) -> Snippet {
    Snippet { index: evaluation.snippet, line: evaluation.line, mutates: evaluation.mutates }
}
