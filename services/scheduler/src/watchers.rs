//! Who must be told when a run changes: ingresses whose callers or workers wait, and the executor that holds it.
//!
//! An ingress asks again from time to time, in case the scheduler or the message was lost. A holder is told again and
//! again until it has read the news.

use std::time::Duration;

use stepwell_ambient::{HashMap, HashSet};
use stepwell_engine::State;
use stepwell_model::action::Act;
use stepwell_model::command::{Command, GetRun, Notice, Tidings, Watch};
use stepwell_model::{Name, NodeId, Phase, Position, Run, RunId, Shard, Timestamp};
use tokio::time::Instant;

use crate::notices::Notices;

const POLLER_GONE_AFTER: Duration = Duration::from_secs(10);

pub struct Watchers {
    ingresses: HashMap<RunId, Vec<(NodeId, Watch)>>,
    unheard: HashSet<(NodeId, RunId)>,
    /// By organization and queue, with when one last asked.
    pollers: HashMap<(Name, Name), (HashSet<NodeId>, Instant)>,
    /// By organization, the ingress that last asked for its leftovers.
    settlers: HashMap<Name, NodeId>,
}

pub fn holder(run: &Run) -> Option<NodeId> {
    if let Phase::Claimed { holder, .. } = run.phase { Some(holder.executor) } else { None }
}

impl Watchers {
    /// The last leader may have had news for any holder.
    pub fn new(state: &State) -> Self {
        let held = state.active_runs().filter(|run| run.ties.is_some()).filter_map(|run| Some((holder(run)?, run.id)));
        Self {
            ingresses: HashMap::default(),
            unheard: held.collect(),
            pollers: HashMap::default(),
            settlers: HashMap::default(),
        }
    }

    /// Call it before the command is decided. A start gives the run that it may begin.
    pub fn before(&mut self, command: &Command, sender: NodeId, state: &State) -> Option<(RunId, Watch)> {
        match command {
            Command::Act(Act { id, watch: true, .. }) => Some((*id, Watch::Answer)),
            Command::GetRun(GetRun { organization, target, watch: Some(watch) }) => {
                Some((state.find(organization, target)?.id, *watch))
            }
            Command::TakeTasks(take) => {
                let pollers = self.pollers.entry((take.organization.clone(), take.queue.clone()));
                let (ingresses, asked_at) = pollers.or_insert_with(|| (HashSet::default(), Instant::now()));
                ingresses.insert(sender);
                *asked_at = Instant::now();
                None
            }
            Command::GetLeftovers(get) => {
                self.settlers.insert(get.organization.clone(), sender);
                None
            }
            Command::GetHistory(get) => {
                self.unheard.remove(&(sender, get.run));
                None
            }
            _ => None,
        }
    }

    pub fn add(&mut self, run: RunId, ingress: NodeId, watch: Watch) {
        let watchers = self.ingresses.entry(run).or_default();
        if !watchers.contains(&(ingress, watch)) {
            watchers.push((ingress, watch));
        }
    }

    pub fn changed(&mut self, run: &Run, state: &State, notices: &mut Notices) {
        let Some(watchers) = self.ingresses.get_mut(&run.id) else { return };
        for (ingress, _) in watchers.extract_if(.., |(_, watch)| watch.is_due(run)) {
            // Most have nothing to explain or to leave out, and are not copied for that.
            if run.is_open() {
                notices.tell_ingress(ingress, Tidings::Run(&state.shown(run, Timestamp::now())))
            } else {
                notices.tell_ingress(ingress, Tidings::Run(run))
            }
        }
        if watchers.is_empty() {
            self.ingresses.remove(&run.id);
        }
    }

    /// An ingress that waits for a run may get it before its link next hears from the scheduler.
    pub fn secrets_changed(&self, shard: Shard, position: Position, notices: &mut Notices) {
        let waiting: HashSet<NodeId> = self.ingresses.values().flatten().map(|(ingress, _)| *ingress).collect();
        for ingress in waiting {
            notices.tell_ingress(ingress, Tidings::SecretsChanged(shard, position));
        }
    }

    pub fn has_tasks(&mut self, queue: (Name, Name), notices: &mut Notices) {
        for ingress in self.pollers.remove(&queue).into_iter().flat_map(|(ingresses, _)| ingresses) {
            notices.tell_ingress(ingress, Tidings::Tasks(queue.0.clone(), queue.1.clone()));
        }
    }

    /// One ingress is enough, and it need not be told again before it has asked.
    pub fn has_leftovers(&mut self, organization: Name, notices: &mut Notices) {
        if let Some(ingress) = self.settlers.remove(&organization) {
            notices.tell_ingress(ingress, Tidings::Leftovers(organization));
        }
    }

    pub fn tell_holder(&mut self, executor: NodeId, run: RunId, notices: &mut Notices) {
        self.unheard.insert((executor, run));
        notices.tell_executor(executor, Notice::News(run));
    }

    /// One that has lost its run is told a last time. It would also learn from its next report.
    pub fn remind(&mut self, state: &State, notices: &mut Notices) {
        self.pollers.retain(|_, (_, asked_at)| asked_at.elapsed() < POLLER_GONE_AFTER);
        self.unheard.retain(|&(executor, run)| {
            notices.tell_executor(executor, Notice::News(run));
            state.run(run).and_then(holder) == Some(executor)
        });
    }
}
