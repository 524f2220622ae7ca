//! What the scheduler says unasked, once a commit is synced. None of it is journaled.

use bytes::Bytes;
use foldhash::HashMap;
use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_bus::link::BATCH_BYTES;
use stepwell_bus::{Bus, Service, subjects};
use stepwell_model::command::Notice;
use stepwell_model::{Code, NodeId, Phase, Run, RunId, Status, Timestamp, Value, codec};

#[derive(Default)]
pub struct Notices {
    /// Encoded runs for ingresses, and encoded [`Notice`]s for executors.
    to_nodes: [HashMap<NodeId, Vec<Bytes>>; 2],
    announcements: Vec<(String, Bytes)>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Announcement<'a> {
    id: RunId,
    workflow: &'a str,
    version: &'a str,
    workflow_id: Option<&'a str>,
    status: Status,
    finished_at: Timestamp,
    next_run_id: Option<RunId>,
    /// Left out if it travels by reference.
    output: Option<&'a RawValue>,
    error: Option<AnnouncedError<'a>>,
}

#[derive(Serialize)]
struct AnnouncedError<'a> {
    code: Code,
    name: &'a str,
    message: &'a str,
}

impl Notices {
    pub fn tell_ingress(&mut self, ingress: NodeId, run: &Run) {
        self.to_nodes[0].entry(ingress).or_default().push(codec::encode(run));
    }

    pub fn tell_executor(&mut self, executor: NodeId, notice: Notice) {
        self.to_nodes[1].entry(executor).or_default().push(codec::encode(&notice));
    }

    pub fn announce(&mut self, run: &Run) {
        let Phase::Ended { at: finished_at, .. } = run.phase else { return };
        let announcement = Announcement {
            id: run.id,
            workflow: &run.workflow,
            version: &run.version,
            workflow_id: run.workflow_id.as_deref(),
            status: run.status(),
            finished_at,
            next_run_id: run.ties().next_run,
            output: if let Some(Value::Inline(json)) = run.output() { serde_json::from_slice(json).ok() } else { None },
            error: run.error().map(|error| AnnouncedError {
                code: error.code,
                name: &error.name,
                message: &error.message,
            }),
        };
        let subject = [subjects::FINISHED, &run.organization, &run.workflow].join(".");
        self.announcements.push((subject, serde_json::to_vec(&announcement).expect("it is plain data").into()));
    }

    pub async fn send(self, bus: &Bus) -> anyhow::Result<()> {
        for (service, nodes) in [Service::Ingress, Service::Executor].into_iter().zip(self.to_nodes) {
            for (node, notices) in nodes {
                for piece in stepwell_model::pieces(&notices, BATCH_BYTES, Bytes::len) {
                    bus.client.publish(subjects::notices(service, node), codec::encode(piece)).await?;
                }
            }
        }
        for (subject, json) in self.announcements {
            bus.client.publish(subject, json).await?;
        }
        Ok(())
    }
}
