//! The messages other than replies that the scheduler sends once a commit is synced. They are not journaled.

use bytes::Bytes;
use stepwell_ambient::HashMap;
use stepwell_bus::link::BATCH_BYTES;
use stepwell_bus::{Bus, Service, subjects};
use stepwell_model::messages::{ExecutorNotification, IngressNotification};
use stepwell_model::{NodeId, Run, codec};
use stepwell_vault::{Masker, Reader};

#[derive(Default)]
pub struct Notifications {
    /// The encoded [`IngressNotification`]s for each ingress.
    to_ingresses: HashMap<NodeId, Vec<Bytes>>,
    /// The encoded [`ExecutorNotification`]s for each executor.
    to_executors: HashMap<NodeId, Vec<Bytes>>,
    announcements: Vec<(String, Bytes)>,
}

impl Notifications {
    pub fn notify_ingress(&mut self, ingress: NodeId, notification: IngressNotification<&Run>) {
        self.to_ingresses.entry(ingress).or_default().push(codec::encode(&notification));
    }

    pub fn notify_executor(&mut self, executor: NodeId, notification: ExecutorNotification) {
        self.to_executors.entry(executor).or_default().push(codec::encode(&notification));
    }

    /// Announces that a run has finished. Anyone with the organization's NATS credentials can receive the announcement,
    /// so secrets are masked as they are for a viewer.
    pub fn announce(&mut self, run: &Run, masker: Option<&Masker>) {
        let Some(mut json) = run.announcement() else { return };
        if let Some(masker) = masker {
            json = masker.mask_record(json, Reader::Untrusted);
        }
        self.announcements.push(([subjects::FINISHED, &run.organization, &run.workflow].join("."), json));
    }

    pub async fn send(self, bus: &Bus) -> anyhow::Result<()> {
        for (service, nodes) in [(Service::Ingress, self.to_ingresses), (Service::Executor, self.to_executors)] {
            for (node, notifications) in nodes {
                for piece in stepwell_model::pieces(&notifications, BATCH_BYTES, Bytes::len) {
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
