//! Settings that every service must agree on. The scheduler holds them and tells the others.

use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub shards: crate::Shard,
    /// Of an input, a step's output and a run's output.
    pub value_bytes: usize,
    pub sandbox_bytes: usize,
    /// CPU time of one stretch of workflow code between steps.
    pub task_timeout: Duration,
    pub dispatch_cpu: Duration,
    pub history_events: u32,
    pub history_bytes: u64,
    /// Of all the values of one run that travel by reference.
    pub history_blob_bytes: u64,
    pub signals_per_run: u32,
    pub updates_per_run: u32,
    /// Accepted runs that wait only for their first executor.
    pub queued_runs: usize,
    /// In lines. Beyond these only triggers are taken, up to the last.
    pub waiting_per_workflow: usize,
    pub waiting_per_organization: usize,
    pub parked_per_organization: usize,
    pub plans: std::collections::BTreeMap<crate::Name, crate::Plan>,
    /// Of history that the scheduler holds because it is not in the store yet.
    pub unrecorded_bytes: usize,
    /// Addresses that `fetch` may reach although they are not public.
    pub egress_allow: Vec<IpNet>,
    #[serde(default)]
    pub retention: crate::Retention,
}

pub const MIB: usize = 1024 * 1024;

impl Default for Limits {
    fn default() -> Self {
        Self {
            shards: 1,
            value_bytes: 16 * MIB,
            sandbox_bytes: 256 * MIB,
            task_timeout: Duration::from_secs(10),
            dispatch_cpu: Duration::from_secs(30),
            history_events: 51_200,
            history_bytes: 50 * MIB as u64,
            history_blob_bytes: 4096 * MIB as u64,
            signals_per_run: 10_000,
            updates_per_run: 2000,
            queued_runs: 100_000,
            waiting_per_workflow: 1000,
            waiting_per_organization: 10_000,
            parked_per_organization: 500_000,
            plans: crate::Plan::built_in(),
            unrecorded_bytes: 256 * MIB,
            egress_allow: Vec::new(),
            retention: crate::Retention::default(),
        }
    }
}

impl Limits {
    /// From a fifth of any limit on a history, a run had better continue as new.
    pub fn suggests_continuing(&self, events: u32, bytes: u64, signals: u32, updates: u32) -> bool {
        events >= self.history_events / 5
            || bytes >= self.history_bytes / 5
            || signals >= self.signals_per_run / 5
            || updates >= self.updates_per_run / 5
    }
}
