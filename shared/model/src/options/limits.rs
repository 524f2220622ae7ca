//! The settings that every service must agree on. The scheduler holds them and sends them to the other services.

use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub shards: crate::Shard,
    /// The largest size of an input, a step's output or a run's output.
    pub value_bytes: usize,
    pub sandbox_bytes: usize,
    /// The limit on the CPU time of one stretch of workflow code between steps.
    pub task_timeout: Duration,
    pub dispatch_cpu: Duration,
    pub history_events: u32,
    pub history_bytes: u64,
    /// The limit on the total size of one run's values that travel by reference.
    pub history_blob_bytes: u64,
    pub signals_per_run: u32,
    pub updates_per_run: u32,
    /// The limit on accepted runs that wait only for their first executor.
    pub queued_runs: usize,
    /// The limit on a workflow's runs in admission queues. Beyond this limit or `waiting_per_organization`, only
    /// triggers are accepted, up to `parked_per_organization`.
    pub waiting_per_workflow: usize,
    pub waiting_per_organization: usize,
    pub parked_per_organization: usize,
    pub plans: std::collections::BTreeMap<crate::Name, crate::Plan>,
    /// The limit on the history that the scheduler holds because the store does not have it yet.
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
    /// Returns whether a run should continue as new, which is so once it has used a fifth of any limit on its history.
    pub fn suggests_continuing(&self, events: u32, bytes: u64, signals: u32, updates: u32) -> bool {
        events >= self.history_events / 5
            || bytes >= self.history_bytes / 5
            || signals >= self.signals_per_run / 5
            || updates >= self.updates_per_run / 5
    }
}
