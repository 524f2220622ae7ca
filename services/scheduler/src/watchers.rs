//! Telling an ingress of the end of the runs that its callers wait for.
//!
//! This is not journaled. An ingress asks again from time to time, in case the scheduler or the message was lost.

use foldhash::HashMap;
use stepwell_bus::link::BATCH_BYTES;
use stepwell_bus::{Bus, subjects};
use stepwell_model::command::{Command, GetRun, Start};
use stepwell_model::{NodeId, Run, RunId, codec};

#[derive(Default)]
pub struct Watchers(HashMap<RunId, Vec<NodeId>>);

/// Encoded runs, for each ingress.
#[derive(Default)]
pub struct Endings(HashMap<NodeId, Vec<bytes::Bytes>>);

impl Watchers {
    pub fn asked_for(command: &Command) -> Option<RunId> {
        match command {
            Command::Start(Start { run, watch: true, .. }) | Command::GetRun(GetRun { run, watch: true, .. }) => {
                Some(*run)
            }
            _ => None,
        }
    }

    pub fn add(&mut self, run: RunId, ingress: NodeId) {
        let watchers = self.0.entry(run).or_default();
        if !watchers.contains(&ingress) {
            watchers.push(ingress);
        }
    }

    pub fn tell(&mut self, ended: &Run, endings: &mut Endings) {
        for ingress in self.0.remove(&ended.id).into_iter().flatten() {
            endings.0.entry(ingress).or_default().push(codec::encode(ended));
        }
    }
}

impl Endings {
    pub async fn send(self, bus: &Bus) -> anyhow::Result<()> {
        for (ingress, runs) in self.0 {
            for piece in stepwell_model::pieces(&runs, BATCH_BYTES, |run| run.len()) {
                bus.client.publish(subjects::ended(ingress), codec::encode(piece)).await?;
            }
        }
        Ok(())
    }
}
