//! Workflows in real sandboxes around the real core, with no servers and no store.

mod cancels;
mod flows;
mod limits;
mod resets;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value as Json;
use stepwell_context::{Fate, Head, Idle, Outbound, RunContext, inheritance_due, inherited};
use stepwell_engine::{Context, Decider, Due, State};
use stepwell_model::action::*;
use stepwell_model::command::*;
use stepwell_model::*;

use super::{on_big_stack, sources};
use crate::{Program, Sandbox, SharedContext, Turn, describe};

/// Timers within this are waited for.
const SOON: Duration = Duration::from_millis(500);
const HOLDER: Holder = Holder { executor: NodeId(1), ticket: 0 };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// A sandbox goes on from claim to claim.
    Kept,
    Replayed,
    /// The executor also dies after each step, if no other is running.
    Crashing,
}

struct Guest {
    sandbox: Sandbox,
    context: SharedContext,
    read: usize,
    due: Option<Timestamp>,
}

struct World {
    mode: Mode,
    state: State,
    limits: Arc<Limits>,
    programs: BTreeMap<Name, Arc<Program>>,
    guests: BTreeMap<RunId, Guest>,
    histories: BTreeMap<RunId, Vec<Fact>>,
    /// The path and the key of each.
    requests: Vec<(String, String)>,
}

/// The workflow `w` has this body, and `child` evaluates its input. `post(path, key)` sends a request, which gets a 500
/// if its path has "refused" and no answer if it has "hang". An answer's body tells of its request.
fn in_every_mode(body: &str, test: impl Fn(&mut World, RunId) + Sync) {
    with_options("{}", body, test);
}

fn with_options(options: &str, body: &str, test: impl Fn(&mut World, RunId) + Sync) {
    with_project(options, |world| world.deploy(body), test);
}

/// `deploy` must give the world a workflow `w`.
fn with_project(options: &str, deploy: impl Fn(&mut World) + Sync, test: impl Fn(&mut World, RunId) + Sync) {
    for mode in [Mode::Kept, Mode::Replayed, Mode::Crashing] {
        println!("{mode:?}");
        let (state, programs, guests, histories, requests) = Default::default();
        let limits = Arc::new(Limits { history_events: 200, ..Limits::default() });
        let mut world = World { mode, state, limits, programs, guests, histories, requests };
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
        let build =
            describe(stepwell_compiler::compile(&sources(&[(path, text)])).unwrap(), &self.limits).unwrap().remove(0);
        let (id, code) = (
            Name::from(&build.bundle.source_hash),
            stepwell_model::Program::Script(BlobRef { id: Digest::random(), bytes: 0 }),
        );
        let versions =
            build.workflows.into_iter().map(|definition| Version { id: id.clone(), code, definition }).collect();
        self.programs.insert(id, Program::new(build.bundle).unwrap());
        self.send(Deploy {
            as_draft: true,
            as_published: true,
            organization: DEFAULT_ORGANIZATION,
            versions,
            seen: Position::default(),
        })
        .unwrap();
    }

    fn decide<T>(&mut self, work: impl FnOnce(&mut Decider) -> T) -> T {
        let (now, position, limits) = (Timestamp::now(), Position::default(), &*self.limits);
        let context =
            Context { now, position, limits, is_silent: &|_| true, random: &Digest::random, holds_starts: false };
        let journal = &mut |event: &Event, _: &State| {
            if let Event::Run { id, facts, .. } = event {
                self.histories.entry(*id).or_default().extend(facts.clone());
            }
        };
        work(&mut Decider { state: &mut self.state, context, journal })
    }

    fn send<R: Request>(&mut self, request: R) -> R::Reply {
        codec::decode(&codec::encode(&self.decide(|decider| decider.decide(request.into())))).unwrap()
    }

    /// Without letting the runs react.
    fn ask(&mut self, action: Action) -> RunId {
        let (id, organization, by) = (RunId::generate(), DEFAULT_ORGANIZATION, "key".into());
        let evidence = Evidence::of_new(id.into(), Position::default());
        let act = Act {
            origin: Origin::Api,
            organization,
            id,
            key: id.into(),
            evidence,
            by,
            trace: None,
            batch: None,
            watch: false,
            action,
        };
        self.send(act).unwrap().receipt.runs.first().copied().unwrap_or(id)
    }

    fn act(&mut self, action: Action) -> RunId {
        let id = self.ask(action);
        self.settle();
        id
    }

    fn control(&mut self, run: RunId, control: Control) {
        self.act(Action::Control(Target::Run(run), control, None));
    }

    fn signal(&mut self, run: RunId, name: &str, body: impl ToString) {
        self.act(signal(run, name, body));
    }

    fn settle(&mut self) {
        loop {
            self.decide(|decider| decider.tick(Due::Timers));
            let has_news = |id: &RunId| {
                let guest = &self.guests[id];
                self.histories[id][guest.read..].iter().any(|fact| !fact.kind.is_reportable())
                    || guest.due <= Some(Timestamp::now())
            };
            let mut held = self.state.runs().filter(|run| matches!(run.phase, Phase::Claimed { .. })).map(|run| run.id);
            let (busy, ready) = (held.find(has_news), self.state.runs().find(|run| self.state.wants_executor(run)));
            drop(held);
            if let Some(id) = busy.or(ready.map(|run| run.id)) {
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

    fn guest(&self, id: RunId, history: Vec<Fact>) -> Guest {
        let (read, context) = (history.len(), RunContext::new(id, history, self.limits.clone(), false));
        let mut sandbox = Sandbox::new(&self.programs[&self.run(id).version], &self.limits, Arc::default()).unwrap();
        let context = Arc::new(Mutex::new(context));
        sandbox.attach(context.clone());
        Guest { sandbox, context, read, due: None }
    }

    fn report(&mut self, run: RunId, facts: Vec<Fact>) {
        if let Phase::Claimed { reported: offset, .. } = self.run(run).phase
            && !facts.is_empty()
        {
            assert_ne!(self.send(Report { run, holder: HOLDER, offset, facts }), Reported::Invalid);
        }
    }

    /// One turn, under a new claim if need be.
    fn execute(&mut self, id: RunId) {
        if self.run(id).phase == Phase::Ready {
            let dispatch = Dispatch { shard: 0, run: id, claim: self.run(id).claims + 1 };
            self.send(Claim { pool: DEFAULT_POOL, dispatch, holder: HOLDER, alone: true, from: 0 });
            if let Some(Inheritance { from, .. }) = inheritance_due(&self.histories[&id]) {
                self.report(id, inherited(&self.histories[&id], &self.histories[from], Timestamp::now()));
            }
            self.guests.get(&id).inspect(|kept| kept.context.lock().resume()).inspect(|kept| kept.sandbox.reset_cpu());
        }
        let mut guest = self.guests.remove(&id).unwrap_or_else(|| self.guest(id, self.histories[&id].clone()));
        guest.context.lock().hear(self.histories[&id][guest.read..].to_vec());
        guest.read = self.histories[&id].len();
        let turn = guest.sandbox.turn();
        let cpu = guest.sandbox.cpu();
        guest.context.lock().computed(cpu);
        let mut output = guest.context.lock().take_output();
        for (place, preparation) in output.preparations {
            let FactKind::Step(_, StepFact::Asked { evidence, .. }) = &mut output.facts[place].kind else { panic!() };
            let receipts = preparation.wanted.unwrap().receipts.into_iter().map(|key| (key, None)).collect();
            *evidence = Some(Box::new(Evidence { receipts, ..Evidence::default() }));
        }
        let is_end = |fact: &Fact| matches!(fact.kind, FactKind::Step(_, StepFact::Finished(_)));
        if let Some(last) = output.facts.iter().position(is_end).filter(|_| self.mode == Mode::Crashing)
            && last + 1 < output.facts.len()
            && !self.has_other_tries(id, &output.facts[..=last])
        {
            self.report(id, output.facts.drain(..=last).collect());
            // Only this one's holder is silent.
            let dispatch = Dispatch { shard: 0, run: id, claim: self.run(id).claims };
            self.send(Claim {
                pool: DEFAULT_POOL,
                dispatch,
                holder: Holder { ticket: 1, ..HOLDER },
                alone: true,
                from: 0,
            });
            let facts = vec![Fact { at: Timestamp::now(), kind: FactKind::HandedBack }];
            self.send(Report { run: id, holder: Holder { ticket: 1, ..HOLDER }, offset: 0, facts });
            return;
        }
        self.report(id, output.facts);
        let at_once = !output.requests.is_empty() || !output.reads.is_empty() || turn == Turn::Paused;
        self.serve(id, &mut guest.context.lock(), output.requests, output.reads);
        guest.due = if let Turn::Idle(Idle::Until(due)) = turn { Some(due) } else { None };
        guest.due = if at_once { Some(Timestamp(0)) } else { guest.due };
        let is_kept = self.mode == Mode::Kept && guest.context.lock().is_resumable();
        if self.run(id).is_open() && (turn != Turn::Idle(Idle::Released) || is_kept) {
            self.guests.insert(id, guest);
        }
    }

    fn has_other_tries(&self, id: RunId, new: &[Fact]) -> bool {
        let mut running = Vec::new();
        for fact in self.histories[&id].iter().chain(new) {
            match &fact.kind {
                FactKind::Step(step, StepFact::TryStarted { .. }) => running.push(step),
                FactKind::Step(step, StepFact::Finished(_) | StepFact::TryFailed { .. }) => {
                    running.retain(|other| *other != step)
                }
                _ => {}
            }
        }
        !running.is_empty()
    }

    fn serve(&mut self, id: RunId, context: &mut RunContext, requests: Vec<Outbound>, reads: Vec<(u32, String)>) {
        for Outbound { operation, request } in requests {
            if !context.may_leave(operation) {
                continue;
            }
            let key = request.headers.iter().find(|(name, _)| name == "idempotency-key").map(|(_, key)| key.clone());
            self.requests.push((request.url["http://x/".len()..].to_owned(), key.unwrap_or_default()));
            let (status, fate) =
                if request.url.contains("refused") { (500, Fate::Refused) } else { (200, Fate::Applied) };
            if !request.url.contains("hang") {
                context.head_arrived(operation, Head { status, ..Head::default() }, fate, Timestamp::now());
                let body = request.body.map(|body| String::from_utf8_lossy(&body).into_owned());
                let echo = serde_json::json!({ "url": request.url, "headers": BTreeMap::from_iter(request.headers), "body": body });
                context.body_arrived(operation, echo.to_string().as_bytes(), Timestamp::now());
                context.body_ended(operation, Ok(()), Timestamp::now());
            }
        }
        for (operation, key) in reads {
            let key = StateKey { organization: DEFAULT_ORGANIZATION, workflow: self.run(id).workflow.clone(), key };
            context.state_arrived(operation, state_value(None, &self.send(GetState(key)).unwrap()));
        }
    }

    fn query(&self, id: RunId, name: &str) -> Result<Json, String> {
        let mut guest = self.guest(id, self.histories[&id].clone());
        guest.context.lock().inspect(name.into(), None, self.run(id).is_open());
        while guest.sandbox.turn() == Turn::Paused {}
        let answer = guest.context.lock().take_inspection().unwrap();
        answer.map(|json| serde_json::from_slice(&json.unwrap()).unwrap()).map_err(|failure| failure.message)
    }

    fn run(&self, id: RunId) -> &Run {
        self.state.run(id).unwrap()
    }

    /// The end of the chain.
    fn last(&self, id: RunId) -> RunId {
        self.run(id).ties().next_run.map_or(id, |next| self.last(next))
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
    Action::Signal(Target::Run(run), Signal { name: name.into(), body: Value::Inline(body.to_string().into()) })
}
