//! The production topology under traffic, and the harm that can be done to its parts.

use std::path::Path;
use std::time::Instant;

use stepwell_cql_node::Node;
use stepwell_load_tests::{TWO_OF_EACH, topology};
use stepwell_testbed::{Cluster, Signal};

use crate::traffic::Traffic;

pub struct Stage {
    pub cluster: Cluster,
    pub store: Option<Node>,
    pub traffic: Traffic,
}

/// The numbers are places among the cluster's members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Kill(usize),
    Freeze(usize),
    CutOff(usize),
    KillStore,
}

impl Harm {
    pub fn victim(self) -> Option<usize> {
        match self {
            Self::Kill(victim) | Self::Freeze(victim) | Self::CutOff(victim) => Some(victim),
            Self::KillStore => None,
        }
    }
}

impl Stage {
    /// Returns once runs flow.
    pub async fn set(data: &Path, store: Option<Node>, rate: u32) -> anyhow::Result<Self> {
        let cluster = topology(data, 3, store.as_ref(), &TWO_OF_EACH).await?;
        let ingress = cluster.members.iter().find(|member| member.kind == "ingress").expect("there are two");
        let traffic =
            Traffic::start(cluster.apis("default"), ingress.monitor.clone(), cluster.publisher("default").await, rate)
                .await?;
        traffic.flows().await;
        Ok(Self { cluster, store, traffic })
    }

    /// Gives when it struck.
    pub fn inflict(&mut self, harm: Harm) -> Instant {
        let members = &mut self.cluster.members;
        match harm {
            Harm::Kill(victim) => members[victim].process.kill(),
            Harm::Freeze(victim) => members[victim].process.signal(Signal::STOP),
            Harm::CutOff(victim) => members[victim].machine.iter().for_each(|machine| machine.plug(false)),
            Harm::KillStore => self.store.iter_mut().for_each(Node::kill),
        }
        Instant::now()
    }

    pub fn undo(&mut self, harm: Harm) -> anyhow::Result<()> {
        let members = &mut self.cluster.members;
        match harm {
            Harm::Kill(victim) => members[victim].restart(),
            Harm::Freeze(victim) => members[victim].process.signal(Signal::CONT),
            Harm::CutOff(victim) => members[victim].machine.iter().for_each(|machine| machine.plug(true)),
            Harm::KillStore => tokio::task::block_in_place(|| self.store.iter_mut().try_for_each(Node::restart))?,
        }
        Ok(())
    }

    /// Returns once every process is ready, and runs flow.
    pub async fn recovers(&mut self) {
        self.cluster.ready().await;
        self.traffic.flows().await;
    }
}
