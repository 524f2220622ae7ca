//! The production topology under traffic, and the faults that can be injected into it.

use std::path::Path;
use std::time::Instant;

use stepwell_cql_node::Node;
use stepwell_load_tests::{TWO_OF_EACH, topology};
use stepwell_testbed::{Cluster, Signal};

use crate::traffic::Traffic;

pub struct Environment {
    pub cluster: Cluster,
    pub store: Option<Node>,
    pub traffic: Traffic,
}

/// A fault to inject. Each number is an index into the cluster's members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill(usize),
    Freeze(usize),
    CutOff(usize),
    KillStore,
}

impl Fault {
    pub fn target(self) -> Option<usize> {
        match self {
            Self::Kill(target) | Self::Freeze(target) | Self::CutOff(target) => Some(target),
            Self::KillStore => None,
        }
    }
}

impl Environment {
    /// Starts the cluster and the traffic, and returns once runs are making progress.
    pub async fn start(data: &Path, store: Option<Node>, rate: u32) -> anyhow::Result<Self> {
        let cluster = topology(data, 3, store.as_ref(), &TWO_OF_EACH).await?;
        let ingress = cluster.members.iter().find(|member| member.kind == "ingress").expect("there are two");
        let traffic =
            Traffic::start(cluster.apis("default"), ingress.monitor.clone(), cluster.publisher("default").await, rate)
                .await?;
        traffic.wait_for_progress().await;
        Ok(Self { cluster, store, traffic })
    }

    /// Injects the fault, and returns the time at which it took effect.
    pub fn inject(&mut self, fault: Fault) -> Instant {
        let members = &mut self.cluster.members;
        match fault {
            Fault::Kill(target) => members[target].process.kill(),
            Fault::Freeze(target) => members[target].process.signal(Signal::STOP),
            Fault::CutOff(target) => {
                if let Some(machine) = &members[target].machine {
                    machine.set_connected(false);
                }
            }
            Fault::KillStore => {
                if let Some(store) = &mut self.store {
                    store.kill();
                }
            }
        }
        Instant::now()
    }

    pub fn undo(&mut self, fault: Fault) -> anyhow::Result<()> {
        let members = &mut self.cluster.members;
        match fault {
            Fault::Kill(target) => members[target].restart(),
            Fault::Freeze(target) => members[target].process.signal(Signal::CONT),
            Fault::CutOff(target) => {
                if let Some(machine) = &members[target].machine {
                    machine.set_connected(true);
                }
            }
            Fault::KillStore => {
                if let Some(store) = &mut self.store {
                    tokio::task::block_in_place(|| store.restart())?;
                }
            }
        }
        Ok(())
    }

    /// Returns once every process is ready and runs are making progress.
    pub async fn wait_for_recovery(&mut self) {
        self.cluster.ready().await;
        self.traffic.wait_for_progress().await;
    }
}
