//! Workflows in a real sandbox with a real context, and a scripted world in place of the network and the scheduler.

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

/// What the world does with a request. When the script runs out, it answers 200.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reply {
    Status(u16),
    Unreachable,
    Lost,
    Hang,
    /// The executor dies as the request arrives.
    Crash,
}

struct Bench {
    program: Arc<Program>,
    limits: Limits,
    sandbox: Option<Box<Sandbox>>,
    history: Vec<Fact>,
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

/// The module of a workflow with this body, which starts on line 3.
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
        let (history, script, requests) = Default::default();
        let mut bench = Self { program, limits: Limits::default(), sandbox: None, history, script, requests };
        bench.accept();
        bench
    }

    fn answering(mut self, script: &[Reply]) -> Self {
        self.script.extend(script);
        self
    }

    /// As if an executor of 0.1.0 had begun the run.
    fn begun_on_first_release(mut self) -> Self {
        let claimed = FactKind::Claimed(Holder { executor: NodeId(2), ticket: 7, edition: 0 });
        self.history.extend([claimed, FactKind::HandedBack].map(|kind| Fact { at: Timestamp::now(), kind }));
        self
    }

    /// Begins another run, in the same sandbox.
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
            source: Source { input, trigger: None, seed: Digest::random() },
            trace: None,
            terms: None,
        };
        self.history = vec![Fact { at: Timestamp::now(), kind: FactKind::Accepted(Box::new(acceptance)) }];
    }

    /// One claim, until the run lets go or the executor dies. Gives the last fact.
    fn claim(&mut self) -> FactKind {
        let holder = Holder { executor: NodeId(1), ticket: 0, edition: Holder::EDITION };
        self.history.push(Fact { at: Timestamp::now(), kind: FactKind::Claimed(holder) });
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
            self.history.extend(output.facts);
            let quiet = output.requests.is_empty();
            for Outbound { operation, request } in output.requests {
                let (mut context, now) = (transport.lock(), Timestamp::now());
                if !context.may_leave(operation) {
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
                    Reply::Crash => return self.history.push(Fact { at: now, kind: FactKind::HolderLost }),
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
                FactKind::Ended(Ending::Completed(Some(Value::Inline(json)))) => {
                    return Ok(serde_json::from_slice(&json).unwrap());
                }
                FactKind::Ended(Ending::Completed(_)) => return Ok(Json::Null),
                FactKind::Ended(Ending::Failed(failure)) => return Err(*failure),
                FactKind::Suspended(wait) => std::thread::sleep(wait.until.unwrap().since(Timestamp::now())),
                _ => {}
            }
        }
    }

    fn logs(&self) -> Vec<&LogLine> {
        self.history
            .iter()
            .filter_map(|fact| if let FactKind::Log(line) = &fact.kind { Some(line) } else { None })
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
