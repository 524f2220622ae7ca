//! These tests run workflows in a real sandbox with a real context. A script replaces the network and the scheduler.

mod causes;
mod effects;
mod garbled;
mod instances;
mod isolation;
mod loading;
mod locale;
mod packages;
mod replay;
mod steps;
mod web;

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::Value as Json;
use stepwell_context::{AttachedGuest, DriverHandle, Head, Idle, Outbound, Request, RunContext, SliceEnd};
use stepwell_model::bundle::Sources;
use stepwell_model::*;

use crate::{Program, Sandbox, THREAD_STACK_BYTES};

/// The scripted outcome of a request. When the script runs out, every request gets a 200.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reply {
    Status(u16),
    Unreachable,
    Lost,
    Hang,
    /// The executor dies as the request arrives.
    Crash,
}

/// One run of a program, with its history and the requests that it has sent.
struct Bench {
    program: Arc<Program>,
    limits: Limits,
    sandbox: Option<Box<Sandbox>>,
    history: Vec<HistoryEvent>,
    script: VecDeque<Reply>,
    requests: Vec<Request>,
}

fn sources(files: &[(&str, &str)]) -> Sources {
    files.iter().map(|(path, text)| ((*path).to_owned(), (*text).to_owned())).collect()
}

fn on_big_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let builder = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
    std::thread::scope(|scope| builder.spawn_scoped(scope, work).unwrap().join().unwrap())
}

/// Returns the module of a workflow with this body, which starts on line 3.
fn module(top: &str, body: &str) -> String {
    let names = "workflow, FatalError, NonRetryableError, RetryAfterError, OutcomeUnknown, InvalidValueError";
    format!(
        "import {{ {names} }} from 'stepwell'; {top}\n\
         export default workflow({{ name: 'w' }}, async ({{ input, step, run }}: any) => {{\n{body}\n}});"
    )
}

impl Bench {
    fn new(body: &str) -> Self {
        Self::of_files(&[("main.ts", &module("", body))])
    }

    fn of_files(files: &[(&str, &str)]) -> Self {
        let bundles = stepwell_compiler::compile(&sources(files)).unwrap();
        let program = Program::new(bundles.into_iter().find(|bundle| bundle.entry == "main.ts").unwrap());
        let mut bench = Self {
            program,
            limits: Limits::default(),
            sandbox: None,
            history: Vec::new(),
            script: VecDeque::new(),
            requests: Vec::new(),
        };
        bench.accept();
        bench
    }

    fn answering(mut self, script: &[Reply]) -> Self {
        self.script.extend(script);
        self
    }

    /// Extends the history as if an executor of release 0.1.0 had started the run.
    fn started_on_first_release(mut self) -> Self {
        let claimed = HistoryEventKind::Claimed(Holder { executor: NodeId(2), ticket: 7, edition: 0 });
        self.history
            .extend([claimed, HistoryEventKind::ClaimReleased].map(|kind| HistoryEvent { at: Timestamp::now(), kind }));
        self
    }

    /// Starts another run in the same sandbox.
    fn accept(&mut self) {
        self.accept_with(Json::Null);
    }

    fn accept_with(&mut self, input: Json) {
        let input = Value::Inline(input.to_string().into());
        let acceptance = Acceptance {
            organization: DEFAULT_ORGANIZATION,
            workflow: "w".into(),
            version: "v".into(),
            workflow_id: None,
            origin: Origin::Api,
            origin_ref: "key".into(),
            source: RunInput { input, trigger: None, seed: Digest::random() },
            trace: None,
            parameters: None,
        };
        self.history =
            vec![HistoryEvent { at: Timestamp::now(), kind: HistoryEventKind::Accepted(Box::new(acceptance)) }];
    }

    /// Executes one claim, until the run is released or the executor dies. Returns the last history event.
    fn claim(&mut self) -> HistoryEventKind {
        let holder = Holder { executor: NodeId(1), ticket: 0, edition: Holder::EDITION };
        self.history.push(HistoryEvent { at: Timestamp::now(), kind: HistoryEventKind::Claimed(holder) });
        let limits = Arc::new(self.limits.clone());
        let context = DriverHandle::new(RunContext::new(
            RunId::from_bytes([1; 16]),
            self.history.clone(),
            limits.clone(),
            false,
            None,
        ));
        on_big_stack(|| {
            let new = || Box::new(Sandbox::new(&self.program, &limits, Arc::default()).unwrap());
            let mut guest = AttachedGuest::new(self.sandbox.take().unwrap_or_else(new), context.clone());
            self.drive(&mut guest, &context);
            self.sandbox = guest.detach();
        });
        self.history.last().unwrap().kind.clone()
    }

    fn drive(&mut self, guest: &mut AttachedGuest<Sandbox>, context: &DriverHandle) {
        let transport = context.for_transport();
        loop {
            let end = guest.run_slice();
            let output = context.lock().take_output();
            self.history.extend(output.events);
            let quiet = output.requests.is_empty();
            for Outbound { operation, request } in output.requests {
                let mut context = transport.lock();
                let now = Timestamp::now();
                if !context.may_send(operation) {
                    continue;
                }
                self.requests.push(request);
                match self.script.pop_front().unwrap_or(Reply::Status(200)) {
                    Reply::Status(status) => {
                        let head = Head { status, ..Head::default() };
                        context.head_arrived(operation, head.clone(), head.effect(), now);
                        context.body_arrived(operation, b"1", now);
                        context.body_ended(operation, Ok(()), now);
                    }
                    Reply::Unreachable => context.request_failed(operation, "refused".into(), EffectStatus::None, now),
                    Reply::Lost => context.request_failed(operation, "reset".into(), EffectStatus::Unknown, now),
                    Reply::Hang => {}
                    Reply::Crash => {
                        return self.history.push(HistoryEvent { at: now, kind: HistoryEventKind::HolderLost });
                    }
                }
            }
            match end {
                SliceEnd::Idle(Idle::Released) => return,
                SliceEnd::Idle(Idle::Until(due)) if quiet => std::thread::sleep(due.since(Timestamp::now())),
                _ => {}
            }
        }
    }

    fn finish(&mut self) -> Result<Json, Failure> {
        loop {
            match self.claim() {
                HistoryEventKind::Ended(Ending::Completed(Some(Value::Inline(json)))) => {
                    return Ok(serde_json::from_slice(&json).unwrap());
                }
                HistoryEventKind::Ended(Ending::Completed(_)) => return Ok(Json::Null),
                HistoryEventKind::Ended(Ending::Failed(failure)) => return Err(*failure),
                HistoryEventKind::Suspended(wait) => std::thread::sleep(wait.until.unwrap().since(Timestamp::now())),
                _ => {}
            }
        }
    }

    fn logs(&self) -> Vec<&LogLine> {
        self.history
            .iter()
            .filter_map(|event| if let HistoryEventKind::Log(line) = &event.kind { Some(line) } else { None })
            .collect()
    }

    fn messages(&self) -> Vec<&str> {
        self.logs().into_iter().map(|line| line.message.as_str()).collect()
    }
}

fn output(body: &str) -> Json {
    Bench::new(body).finish().unwrap()
}

fn failure(body: &str) -> Failure {
    Bench::new(body).finish().unwrap_err()
}
