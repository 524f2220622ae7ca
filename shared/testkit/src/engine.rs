//! The scheduler's core, and what an executor does with it, in one thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use stepwell_context::{Output, RunContext, inheritance_due, inherited};
use stepwell_engine::{Context, Decider, State};
use stepwell_model::action::{Act, Acted, Action, Deploy, Evidence, NotDone};
use stepwell_model::bundle::Build;
use stepwell_model::command::{Claim, Dispatch, GetState, Report, Reported, Request};
use stepwell_model::*;
use stepwell_sandbox::{Program, Sandbox, SharedContext, Turn};

pub(crate) const HOLDER: Holder = Holder { executor: NodeId(1), ticket: 0, edition: Holder::EDITION };

#[derive(Clone)]
pub(crate) struct Loaded {
    program: Arc<Program>,
    versions: Vec<Version>,
}

impl From<Build> for Loaded {
    fn from(Build { bundle, workflows }: Build) -> Self {
        let code = stepwell_model::Program::Script(BlobRef { id: Digest::random(), bytes: 0 });
        // A schedule would start runs that no test has asked for.
        let version = |it| Version {
            id: Name::from(&bundle.source_hash),
            code,
            definition: Definition { schedules: Vec::new(), ..it },
        };
        let versions = workflows.into_iter().map(version).collect();
        Self { versions, program: Program::new(bundle).expect("this release has just made the bundle") }
    }
}

pub(crate) struct Guest {
    pub sandbox: Sandbox,
    pub context: SharedContext,
    read: usize,
    /// When it wants its next turn.
    pub due: Option<Timestamp>,
}

pub(crate) struct Engine {
    pub state: State,
    pub limits: Arc<Limits>,
    pub histories: BTreeMap<RunId, Vec<Fact>>,
    /// These two are by version.
    loaded: BTreeMap<Name, Loaded>,
    spare: BTreeMap<Name, Sandbox>,
}

impl Engine {
    pub fn new(limits: Arc<Limits>) -> Self {
        let (state, histories, loaded, spare) = Default::default();
        Self { state, limits, histories, loaded, spare }
    }

    pub fn deploy(&mut self, loaded: &Loaded) {
        self.loaded.insert(loaded.versions[0].id.clone(), loaded.clone());
        let (versions, seen) = (loaded.versions.clone(), Position::default());
        self.submit(Action::Deploy(Deploy { as_draft: true, as_published: true, versions, seen }))
            .expect("nothing competes");
    }

    pub fn decide<T>(&mut self, work: impl FnOnce(&mut Decider) -> T) -> T {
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

    pub fn send<R: Request>(&mut self, request: R) -> R::Reply {
        let reply = self.decide(|decider| decider.decide(request.into()));
        codec::decode(&codec::encode(&reply)).expect("a reply is of its request's type")
    }

    /// The scheduler keeps everything, so the store that it asks about has nothing.
    pub fn submit(&mut self, action: Action) -> Result<Acted, NotDone> {
        let (id, organization, by, origin) = (RunId::generate(), DEFAULT_ORGANIZATION, "test".into(), Origin::Api);
        let (key, evidence) = (id.into(), Evidence::of_new(id.into(), Position::default()));
        let mut act = Act {
            origin,
            organization,
            id,
            key,
            evidence,
            by,
            trace: None,
            batch: None,
            watch: false,
            action,
            idempotency: Default::default(),
        };
        loop {
            match self.send(act.clone()) {
                Err(NotDone::LookUp(wanted)) if wanted.examination.is_none() => {
                    act.evidence.receipts = wanted.receipts.into_iter().map(|key| (key, None)).collect();
                    act.evidence.workflow_ids = wanted.workflow_ids.into_iter().map(|id| (id, None)).collect();
                    act.evidence.runs = wanted.runs.into_iter().map(|id| (id, None)).collect();
                }
                reply => return reply,
            }
        }
    }

    pub fn run(&self, id: RunId) -> &Run {
        self.state.run(id).expect("no recorder takes runs away")
    }

    /// The end of the chain.
    pub fn last(&self, mut id: RunId) -> RunId {
        while let Some(next) = self.run(id).ties().next_run {
            id = next;
        }
        id
    }

    /// A run whose guest has something to do, or else one that wants to be claimed.
    pub fn runnable<'a>(&self, mut guests: impl Iterator<Item = (&'a RunId, &'a Guest)>) -> Option<RunId> {
        let busy = guests.find(|(id, guest)| {
            let has_news = || self.histories[id][guest.read..].iter().any(|fact| !fact.kind.is_reportable());
            matches!(self.run(**id).phase, Phase::Claimed { .. })
                && (guest.due.is_some_and(|due| due <= Timestamp::now()) || has_news())
        });
        busy.map(|(id, _)| *id)
            .or_else(|| self.state.active_runs().find(|run| self.state.wants_executor(run)).map(|run| run.id))
    }

    /// Claims the run if it is ready. `kept` is the guest of its last claim.
    pub fn claim(&mut self, id: RunId, kept: Option<&Guest>) {
        if self.run(id).phase == Phase::Ready {
            let dispatch = Dispatch { shard: 0, run: id, claim: self.run(id).claims + 1 };
            self.send(Claim { pool: DEFAULT_POOL, dispatch, holder: HOLDER, alone: true, from: 0 });
            if let Some(Inheritance { from, .. }) = inheritance_due(&self.histories[&id]) {
                self.report(id, inherited(&self.histories[&id], &self.histories[from], Timestamp::now()));
            }
            kept.inspect(|kept| kept.context.lock().resume()).inspect(|kept| kept.sandbox.reset_cpu());
        }
    }

    /// It replays the history so far.
    pub fn guest(&mut self, id: RunId) -> Result<Guest, String> {
        let (history, version) = (self.histories[&id].clone(), self.run(id).version.clone());
        let Loaded { program, versions } = &self.loaded[&version];
        let definition = versions.iter().map(|it| &it.definition).find(|it| it.name == self.run(id).workflow);
        let (read, read_only) = (history.len(), definition.is_some_and(|it| it.read_only));
        let context = RunContext::new(id, history, self.limits.clone(), read_only)
            .with_step_defaults(definition.and_then(|it| it.step_defaults));
        let new = || Sandbox::new(program, &self.limits, Arc::default());
        let mut sandbox = self.spare.remove(&version).map_or_else(new, Ok).map_err(|failure| failure.message)?;
        let context = Arc::new(Mutex::new(context));
        sandbox.attach(context.clone());
        Ok(Guest { sandbox, context, read, due: None })
    }

    pub fn dismiss(&mut self, id: RunId, guest: Guest) {
        let version = self.run(id).version.clone();
        self.spare.extend(guest.sandbox.recycle().map(|sandbox| (version, sandbox)));
    }

    /// `take` is one of the sandbox's ways to take a turn. The output is ready to be reported.
    pub fn turn(&self, id: RunId, guest: &mut Guest, take: impl FnOnce(&mut Sandbox) -> Turn) -> (Turn, Output) {
        guest.context.lock().hear(self.histories[&id][guest.read..].to_vec());
        guest.read = self.histories[&id].len();
        let (turn, cpu) = (take(&mut guest.sandbox), guest.sandbox.cpu());
        let mut output = if turn == Turn::Idle(stepwell_context::Idle::Released) {
            guest.context.lock().computed(cpu);
            guest.context.lock().take_output()
        } else {
            guest.context.lock().take_output_so_far()
        };
        for (place, preparation) in output.preparations.drain(..) {
            if let FactKind::Step(_, StepFact::Asked { evidence, .. }) = &mut output.facts[place].kind {
                let receipts = preparation.wanted.into_iter().flat_map(|wanted| wanted.receipts).map(|key| (key, None));
                *evidence = Some(Box::new(Evidence { receipts: receipts.collect(), ..Evidence::default() }));
            }
        }
        let asks = !(output.requests.is_empty() && output.reads.is_empty() && output.secrets.is_empty());
        guest.due = match turn {
            _ if asks => Some(Timestamp(0)),
            Turn::Paused => Some(Timestamp(0)),
            Turn::Idle(stepwell_context::Idle::Until(due)) => Some(due),
            Turn::Idle(_) => None,
        };
        (turn, output)
    }

    pub fn report(&mut self, run: RunId, facts: Vec<Fact>) {
        if let Phase::Claimed { reported: offset, .. } = self.run(run).phase
            && !facts.is_empty()
        {
            assert_ne!(self.send(Report { run, holder: HOLDER, offset, facts }), Reported::Invalid);
        }
    }

    pub fn read_state(&mut self, context: &mut RunContext, reads: Vec<(u32, String)>) {
        for (operation, key) in reads {
            let changes = self.send(GetState(context.state_key(key))).expect("no recorder takes state away");
            context.state_arrived(operation, state_value(None, &changes));
        }
    }

    pub fn query(&mut self, id: RunId, name: &str, argument: Option<String>) -> Result<Option<Bytes>, String> {
        let mut guest = self.guest(id)?;
        guest.context.lock().inspect(name.into(), argument, self.run(id).is_open());
        while guest.sandbox.turn() == Turn::Paused {}
        let answer = guest.context.lock().take_inspection().ok_or("the query got no answer")?;
        answer.map_err(|failure| failure.message)
    }
}
