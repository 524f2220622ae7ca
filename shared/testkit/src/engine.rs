//! Runs the scheduler's core and the executor's side of its protocol in one thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use stepwell_context::{
    Action as GuestAction, AttachedGuest, DriverHandle, Guest, Idle, Output, RunContext, SliceEnd, inheritance_due,
    inherited,
};
use stepwell_engine::{Decider, DecisionContext, State};
use stepwell_guests::Program;
use stepwell_model::bundle::Build;
use stepwell_model::messages::{
    Action, ActionRequest, ActionResult, Claim, CommandWithReply, Deploy, Dispatch, GetState, Report, Reported,
};
use stepwell_model::*;
use stepwell_model::{LookupResult, Rejection};

pub(crate) const HOLDER: Holder = Holder { executor: NodeId(1), ticket: 0, edition: Holder::EDITION };

/// A bundle's program, with a version for each of its workflows.
#[derive(Clone)]
pub(crate) struct LoadedProgram {
    program: Program,
    versions: Vec<Version>,
}

impl From<Build> for LoadedProgram {
    fn from(Build { bundle, workflows }: Build) -> Self {
        let code = stepwell_model::Program::Script(BlobRef { id: Digest::random(), bytes: 0 });
        // The schedules are removed, because they would start runs that no test has asked for.
        let version = |definition| Version {
            id: Name::from(&bundle.source_hash),
            code,
            definition: Definition { schedules: Vec::new(), ..definition },
        };
        let versions = workflows.into_iter().map(version).collect();
        Self { versions, program: Program::new(bundle).expect("this release has just made the bundle") }
    }
}

/// A run's guest and context, as an executor would hold them.
pub(crate) struct HostedRun {
    guest: AttachedGuest,
    pub context: DriverHandle,
    /// The number of history events that the context has received.
    events_received: usize,
    /// The time at which the run needs its next time slice.
    pub due: Option<Timestamp>,
}

/// The scheduler's state, with the complete history of every run.
pub(crate) struct Engine {
    pub state: State,
    pub limits: Arc<Limits>,
    pub histories: BTreeMap<RunId, Vec<HistoryEvent>>,
    /// The deployed programs, by version.
    loaded: BTreeMap<Name, LoadedProgram>,
    /// A guest that can be reused, by version.
    spare_guests: BTreeMap<Name, Box<dyn Guest>>,
}

impl Engine {
    pub fn new(limits: Arc<Limits>) -> Self {
        Self {
            state: State::default(),
            limits,
            histories: BTreeMap::new(),
            loaded: BTreeMap::new(),
            spare_guests: BTreeMap::new(),
        }
    }

    pub fn deploy(&mut self, loaded: &LoadedProgram) {
        self.loaded.insert(loaded.versions[0].id.clone(), loaded.clone());
        let versions = loaded.versions.clone();
        let seen = Position::default();
        self.submit(Action::Deploy(Deploy { as_draft: true, as_published: true, versions, seen }))
            .expect("nothing competes");
    }

    pub fn decide<T>(&mut self, work: impl FnOnce(&mut Decider) -> T) -> T {
        let now = Timestamp::now();
        let position = Position::default();
        let limits = &*self.limits;
        let context = DecisionContext {
            now,
            position,
            limits,
            is_silent: &|_| true,
            random: &Digest::random,
            delays_starts: false,
        };
        let journal = &mut |event: &JournalEvent, _: &State| {
            if let JournalEvent::Run { id, events, .. } = event {
                self.histories.entry(*id).or_default().extend(events.clone());
            }
        };
        work(&mut Decider { state: &mut self.state, context, journal })
    }

    pub fn send<R: CommandWithReply>(&mut self, request: R) -> R::Reply {
        let reply = self.decide(|decider| decider.decide(request.into()));
        codec::decode(&codec::encode(&reply)).expect("a reply is of its request's type")
    }

    /// Submits an action. Nothing leaves the scheduler's state here, so every lookup in the store finds nothing.
    pub fn submit(&mut self, action: Action) -> Result<ActionResult, Rejection> {
        let id = RunId::generate();
        let mut action_request = ActionRequest {
            origin: Origin::Api,
            organization: DEFAULT_ORGANIZATION,
            id,
            key: id.into(),
            lookup_result: LookupResult::of_new(id.into(), Position::default()),
            by: "test".into(),
            trace: None,
            batch: None,
            watch: false,
            action,
            idempotency: Default::default(),
        };
        loop {
            match self.send(action_request.clone()) {
                Err(Rejection::LookUp(lookup)) if lookup.checks.is_none() => {
                    action_request.lookup_result.idempotency_records =
                        lookup.idempotency_records.into_iter().map(|key| (key, None)).collect();
                    action_request.lookup_result.workflow_ids =
                        lookup.workflow_ids.into_iter().map(|id| (id, None)).collect();
                    action_request.lookup_result.runs = lookup.runs.into_iter().map(|id| (id, None)).collect();
                }
                reply => return reply,
            }
        }
    }

    pub fn run(&self, id: RunId) -> &Run {
        self.state.run(id).expect("no recorder takes runs away")
    }

    /// Returns the last run of the chain that continues from this run.
    pub fn last(&self, mut id: RunId) -> RunId {
        while let Some(next) = self.run(id).state().next_run {
            id = next;
        }
        id
    }

    /// Returns a run whose guest has something to do, or else a run that waits to be claimed.
    pub fn runnable<'a>(&self, mut guests: impl Iterator<Item = (&'a RunId, &'a HostedRun)>) -> Option<RunId> {
        let busy = guests.find(|(id, guest)| {
            let has_messages =
                || self.histories[id][guest.events_received..].iter().any(|event| !event.kind.is_reportable());
            matches!(self.run(**id).phase, Phase::Claimed { .. })
                && (guest.due.is_some_and(|due| due <= Timestamp::now()) || has_messages())
        });
        busy.map(|(id, _)| *id)
            .or_else(|| self.state.active_runs().find(|run| self.state.wants_executor(run)).map(|run| run.id))
    }

    /// Claims the run if it is ready. `cached` is the guest that remains from the run's last claim.
    pub fn claim(&mut self, id: RunId, cached: Option<&mut HostedRun>) {
        if self.run(id).phase == Phase::Ready {
            let dispatch = Dispatch { shard: 0, run: id, claim: self.run(id).claims + 1 };
            self.send(Claim { pool: DEFAULT_POOL, dispatch, holder: HOLDER, exclusive: true, from: 0 });
            if let Some(Inheritance { from, .. }) = inheritance_due(&self.histories[&id]) {
                self.report(id, inherited(&self.histories[&id], &self.histories[from], Timestamp::now()));
            }
            if let Some(cached) = cached {
                cached.guest.resume();
            }
        }
    }

    /// Makes a context and a guest that replay the history so far.
    pub fn host(&mut self, id: RunId) -> Result<HostedRun, String> {
        let history = self.histories[&id].clone();
        let version = self.run(id).version.clone();
        let LoadedProgram { program, versions } = &self.loaded[&version];
        let definition = versions
            .iter()
            .map(|version| &version.definition)
            .find(|definition| definition.name == self.run(id).workflow);
        let events_received = history.len();
        let read_only = definition.is_some_and(|definition| definition.read_only);
        let step_defaults = definition.and_then(|definition| definition.step_defaults);
        let context = DriverHandle::new(RunContext::new(id, history, self.limits.clone(), read_only, step_defaults));
        let new = || program.new_guest(&self.limits, Arc::default());
        let guest = self.spare_guests.remove(&version).map_or_else(new, Ok).map_err(|failure| failure.message)?;
        Ok(HostedRun { guest: AttachedGuest::new(guest, context.clone()), context, events_received, due: None })
    }

    /// Detaches the guest from the run, and keeps the guest if it can be reused.
    pub fn detach_guest(&mut self, id: RunId, hosted: HostedRun) {
        if let Some(guest) = hosted.guest.detach() {
            self.spare_guests.insert(self.run(id).version.clone(), guest);
        }
    }

    /// Runs one time slice, and returns its output ready to be reported. `intercept` sees each action first.
    pub fn run_slice(
        &self,
        id: RunId,
        hosted: &mut HostedRun,
        intercept: impl FnMut(GuestAction) -> Option<GuestAction>,
    ) -> (SliceEnd, Output) {
        hosted.context.lock().receive(self.histories[&id][hosted.events_received..].to_vec());
        hosted.events_received = self.histories[&id].len();
        let end = hosted.guest.run_slice_intercepted(intercept);
        let mut output = if end == SliceEnd::Idle(Idle::Released) {
            hosted.context.lock().take_output()
        } else {
            hosted.context.lock().take_output_so_far()
        };
        for (index, preparation) in output.preparations.drain(..) {
            if let HistoryEventKind::Step { event: StepEvent::CommandIssued { lookup_result, .. }, .. } =
                &mut output.events[index].kind
            {
                let idempotency_records = preparation
                    .lookup_request
                    .into_iter()
                    .flat_map(|lookup| lookup.idempotency_records)
                    .map(|key| (key, None));
                *lookup_result = Some(Box::new(LookupResult {
                    idempotency_records: idempotency_records.collect(),
                    ..LookupResult::default()
                }));
            }
        }
        let has_io = !(output.requests.is_empty() && output.reads.is_empty() && output.secrets.is_empty());
        hosted.due = match end {
            _ if has_io => Some(Timestamp(0)),
            SliceEnd::Paused => Some(Timestamp(0)),
            SliceEnd::Idle(Idle::Until(due)) => Some(due),
            SliceEnd::Idle(_) => None,
        };
        (end, output)
    }

    pub fn report(&mut self, run: RunId, events: Vec<HistoryEvent>) {
        if let Phase::Claimed { reported: offset, .. } = self.run(run).phase
            && !events.is_empty()
        {
            assert_ne!(self.send(Report { run, holder: HOLDER, offset, events }), Reported::Invalid);
        }
    }

    pub fn read_state(&mut self, context: &DriverHandle, reads: Vec<(u32, String)>) {
        for (operation, key) in reads {
            let key = context.lock().state_key(key);
            let changes = self.send(GetState(key)).expect("no recorder takes state away");
            context.lock().state_arrived(operation, state_value(None, &changes));
        }
    }

    pub fn query(&mut self, id: RunId, name: &str, argument: Option<String>) -> Result<Option<Bytes>, String> {
        let mut hosted = self.host(id)?;
        hosted.context.lock().inspect(name.into(), argument, self.run(id).is_open());
        while hosted.guest.run_slice() == SliceEnd::Paused {}
        let answer = hosted.context.lock().take_inspection().ok_or("the query got no answer")?;
        answer.map_err(|failure| failure.message)
    }
}
