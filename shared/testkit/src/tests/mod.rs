//! These tests run workflows in real sandboxes against the real scheduler core, with no servers and no store.

mod cancels;
mod effects;
mod flows;
mod kit;
mod limits;
mod requests;
mod resets;
mod tasks;
mod waits;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;
use stepwell_context::{Head, Idle, Outbound, SliceEnd, TransportApi};
use stepwell_engine::Due;
use stepwell_guests::describe;
use stepwell_model::bundle::Bundle;
use stepwell_model::messages::*;
use stepwell_model::*;
use stepwell_sandbox::THREAD_STACK_BYTES;

use crate::engine::{Engine, HOLDER, HostedRun};

/// `World::settle` waits for the timers that are due within this time.
const SOON: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// A run keeps its sandbox from one claim to the next.
    Cached,
    /// Each claim replays the run in a fresh sandbox.
    Replayed,
    /// As with `Replayed`, and the executor also dies after each step, if no other step is running.
    Crashing,
}

struct World {
    mode: Mode,
    engine: Engine,
    guests: BTreeMap<RunId, HostedRun>,
    /// The path and the idempotency key of each request that was sent.
    requests: Vec<(String, String)>,
}

impl Deref for World {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

fn compile(files: &[(&str, &str)]) -> Vec<Bundle> {
    stepwell_compiler::compile(&files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect())
        .unwrap()
}

fn on_big_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let builder = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
    std::thread::scope(|scope| builder.spawn_scoped(scope, work).unwrap().join().unwrap())
}

/// Runs the test in every mode. The workflow `w` has this body, and `child` evaluates its input.
///
/// `post(path, key)` sends a request, which gets a 429 if its path contains "refused", a 504 if it contains "gateway",
/// and no response if it contains "hang". With "once" in the path, only the first request gets such a status. The body
/// of a response echoes its request.
fn in_every_mode(body: &str, test: impl Fn(&mut World, RunId) + Sync) {
    with_options("{}", body, test);
}

fn with_options(options: &str, body: &str, test: impl Fn(&mut World, RunId) + Sync) {
    with_project(options, |world| world.deploy(body), test);
}

/// Runs the test in every mode. `deploy` must deploy a workflow `w`.
fn with_project(options: &str, deploy: impl Fn(&mut World) + Sync, test: impl Fn(&mut World, RunId) + Sync) {
    for mode in [Mode::Cached, Mode::Replayed, Mode::Crashing] {
        println!("{mode:?}");
        let engine = Engine::new(Arc::new(Limits { history_events: 200, ..Limits::default() }));
        let mut world = World { mode, engine, guests: BTreeMap::new(), requests: Vec::new() };
        on_big_stack(|| {
            deploy(&mut world);
            let text = options.as_bytes().to_vec().into();
            let options: StartOptions = parse_options(str::from_utf8(std::ops::Deref::deref(&text)).unwrap()).unwrap();
            let run = world.act(Action::Start(Box::new(options.launch("w".into(), &text, Timestamp::now()).unwrap())));
            test(&mut world, run);
            world.guests.clear();
        });
    }
}

impl World {
    fn deploy(&mut self, body: &str) {
        let source = format!(
            "import * as stepwell from 'stepwell';
             const {{ workflow, CancelledError, ChildFailedError, FatalError, RefusedError }} = stepwell;
             const post = async (path, key, signal) => {{
               const answer = await fetch(`http://x/${{path}}`, {{ method: 'POST', signal, headers: key ? {{ 'Idempotency-Key': key }} : {{}} }});
               if (!answer.ok) throw new stepwell.NonRetryableError(path);
               return path;
             }};
             export const w = workflow({{ name: 'w' }}, async ({{ input, step, run, state }}) => {{ {body} }});
             export const child = workflow({{ name: 'child' }}, async ({{ input, step, run }}) => eval(`(async () => {{ ${{input}} }})()`));"
        );
        self.deploy_file("main.ts", &source);
    }

    fn deploy_file(&mut self, path: &str, text: &str) {
        let build = describe(compile(&[(path, text)]), &self.limits).unwrap().remove(0);
        self.engine.deploy(&build.into());
    }

    /// Submits an action without letting the runs react to it.
    fn submit_only(&mut self, action: Action) -> RunId {
        self.submit(action).unwrap().idempotency_record.runs.first().copied().unwrap_or_else(RunId::generate)
    }

    fn act(&mut self, action: Action) -> RunId {
        let id = self.submit_only(action);
        self.settle();
        id
    }

    fn control(&mut self, run: RunId, control: Control) {
        self.act(Action::Control { target: Target::Run(run), control, reason: None });
    }

    fn signal(&mut self, run: RunId, name: &str, body: impl ToString) {
        self.act(signal(run, name, body));
    }

    fn settle(&mut self) {
        loop {
            self.decide(|decider| decider.tick(Due::Timers));
            self.settle_unread_signals();
            if let Some(id) = self.runnable(self.guests.iter()) {
                self.execute(id);
                continue;
            }
            let timers = self.guests.values().filter_map(|guest| guest.due).chain(self.state.next_timer());
            match timers.map(|due| due.since(Timestamp::now())).min().filter(|pause| *pause < SOON) {
                Some(pause) => std::thread::sleep(pause),
                None => return,
            }
        }
    }

    /// Executes one time slice, under a new claim if necessary.
    fn execute(&mut self, id: RunId) {
        self.engine.claim(id, self.guests.get_mut(&id));
        let mut guest = self.guests.remove(&id).unwrap_or_else(|| self.host(id).unwrap());
        let (slice_end, mut output) = self.run_slice(id, &mut guest, Some);
        let is_end =
            |event: &HistoryEvent| matches!(event.kind, HistoryEventKind::Step { event: StepEvent::Finished(_), .. });
        if self.mode == Mode::Crashing
            && let Some(last) = output.events.iter().position(is_end)
            && last + 1 < output.events.len()
            && !self.has_other_attempts(id, &output.events[..=last])
        {
            self.report(id, output.events.drain(..=last).collect());
            // Another holder takes over the claim and releases it, so that only this run loses its holder.
            let dispatch = Dispatch { shard: 0, run: id, claim: self.run(id).claims };
            self.send(Claim {
                pool: DEFAULT_POOL,
                dispatch,
                holder: Holder { ticket: 1, ..HOLDER },
                exclusive: true,
                from: 0,
            });
            let events = vec![HistoryEvent { at: Timestamp::now(), kind: HistoryEventKind::ClaimReleased }];
            self.send(Report { run: id, holder: Holder { ticket: 1, ..HOLDER }, offset: 0, events });
            return;
        }
        self.report(id, output.events);
        self.serve(&mut guest.context.for_transport().lock(), output.requests);
        self.read_state(&guest.context, output.reads);
        let is_cached = self.mode == Mode::Cached && guest.context.lock().is_resumable();
        if self.run(id).is_open() && (slice_end != SliceEnd::Idle(Idle::Released) || is_cached) {
            self.guests.insert(id, guest);
        }
    }

    fn has_other_attempts(&self, id: RunId, new: &[HistoryEvent]) -> bool {
        let mut running = Vec::new();
        for event in self.histories[&id].iter().chain(new) {
            match &event.kind {
                HistoryEventKind::Step { step, event: StepEvent::AttemptStarted { .. } } => running.push(step),
                HistoryEventKind::Step { step, event: StepEvent::Finished(_) | StepEvent::AttemptFailed { .. } } => {
                    running.retain(|other| *other != step)
                }
                _ => {}
            }
        }
        !running.is_empty()
    }

    fn serve(&mut self, context: &mut TransportApi, requests: Vec<Outbound>) {
        for Outbound { operation, request } in requests {
            if !context.may_send(operation) {
                continue;
            }
            let key = request.headers.iter().find(|(name, _)| name == "idempotency-key").map(|(_, key)| key.clone());
            self.requests.push((request.url["http://x/".len()..].to_owned(), key.unwrap_or_default()));
            let times = self.requests.iter().filter(|(path, _)| request.url.ends_with(&format!("/{path}"))).count();
            let status = if request.url.contains("once") && times > 1 {
                200
            } else if request.url.contains("refused") {
                429
            } else if request.url.contains("gateway") {
                504
            } else {
                200
            };
            if !request.url.contains("hang") {
                let head = Head { status, ..Head::default() };
                context.head_arrived(operation, head.clone(), head.effect(), Timestamp::now());
                let body = request.body.map(|body| String::from_utf8_lossy(&body).into_owned());
                let echo = serde_json::json!({ "url": request.url, "headers": BTreeMap::from_iter(request.headers), "body": body });
                context.body_arrived(operation, echo.to_string().as_bytes(), Timestamp::now());
                let end = if request.url.contains("broken") { Err("it broke off".to_owned()) } else { Ok(()) };
                context.body_ended(operation, end, Timestamp::now());
            }
        }
    }

    fn query(&mut self, id: RunId, name: &str) -> Result<Json, String> {
        self.engine.query(id, name, None).map(|json| serde_json::from_slice(&json.unwrap()).unwrap())
    }

    #[track_caller]
    fn output(&self, id: RunId) -> Json {
        let Some(Value::Inline(json)) = self.run(id).output() else { panic!("no output: {:?}", self.run(id).phase) };
        serde_json::from_slice(json).unwrap()
    }

    fn paths(&self) -> String {
        self.requests.iter().map(|(path, _)| path.as_str()).collect::<Vec<_>>().join(" ")
    }
}

fn signal(run: RunId, name: &str, body: impl ToString) -> Action {
    Action::Signal {
        target: Target::Run(run),
        signal: Signal::new(name.into(), Value::Inline(body.to_string().into())),
    }
}
