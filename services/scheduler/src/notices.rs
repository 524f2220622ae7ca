//! What the scheduler says unasked, once a commit is synced. None of it is journaled.

use bytes::Bytes;
use stepwell_ambient::HashMap;
use stepwell_bus::link::BATCH_BYTES;
use stepwell_bus::{Bus, Service, subjects};
use stepwell_model::command::{Notice, Tidings};
use stepwell_model::{NodeId, Run, codec};
use stepwell_vault::{Masker, Reader};

#[derive(Default)]
pub struct Notices {
    /// Encoded [`Tidings`] for ingresses, and encoded [`Notice`]s for executors.
    to_nodes: [HashMap<NodeId, Vec<Bytes>>; 2],
    announcements: Vec<(String, Bytes)>,
}

impl Notices {
    pub fn tell_ingress(&mut self, ingress: NodeId, tidings: Tidings<&Run>) {
        self.to_nodes[0].entry(ingress).or_default().push(codec::encode(&tidings));
    }

    pub fn tell_executor(&mut self, executor: NodeId, notice: Notice) {
        self.to_nodes[1].entry(executor).or_default().push(codec::encode(&notice));
    }

    /// Whoever has the organization's NATS credentials hears it, so it is masked as for a viewer.
    pub fn announce(&mut self, run: &Run, masker: Option<&Masker>) {
        let Some(mut json) = run.announcement() else { return };
        if let Some(masker) = masker {
            json = masker.mask_record(json, Reader::Untrusted);
        }
        self.announcements.push(([subjects::FINISHED, &run.organization, &run.workflow].join("."), json));
    }

    pub async fn send(self, bus: &Bus) -> anyhow::Result<()> {
        for (service, nodes) in [Service::Ingress, Service::Executor].into_iter().zip(self.to_nodes) {
            for (node, notices) in nodes {
                for piece in stepwell_model::pieces(&notices, BATCH_BYTES, Bytes::len) {
                    bus.nats.publish(subjects::notices(service, node).into(), codec::encode(piece)).await?;
                }
            }
        }
        for (subject, json) in self.announcements {
            bus.nats.publish(subject.into(), json).await?;
        }
        Ok(())
    }
}
