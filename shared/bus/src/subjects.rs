//! Every NATS subject and stream name. The `0` in some is the shard.

use stepwell_model::NodeId;

use crate::Service;

pub const JOURNAL_STREAM: &str = "JOURNAL_0";
pub const WORK_STREAM: &str = "WORK";
pub const BLOBS_STREAM: &str = "BLOBS";

pub const JOURNAL: &str = "stepwell.journal.0";
/// The last token is the pool of executors.
pub const WORK: &str = "stepwell.work.default";
pub const BLOBS: &str = "stepwell.blob";
/// The last token is the sending service, which NATS permissions make true.
pub const COMMANDS: &str = "stepwell.command.0";
pub const QUERIES: &str = "stepwell.query";
/// The recorder's checkpoint.
pub const RECORDED: &str = "stepwell.recorded.0";

pub fn sent_by(prefix: &str, service: Service) -> String {
    format!("{prefix}.{}", service.name())
}

pub fn sender(subject: &str) -> Option<Service> {
    let name = subject.rsplit('.').next()?;
    Service::ALL.into_iter().find(|service| service.name() == name)
}

/// Where an ingress hears of the end of runs that it watches.
pub fn ended(ingress: NodeId) -> String {
    format!("{}.ended.{ingress}", Service::Ingress.inbox_prefix())
}

pub fn triggers_stream(organization: &str) -> String {
    format!("TRIGGERS_{organization}")
}

/// The event's name follows.
pub fn triggers(organization: &str) -> String {
    format!("stepwell.trigger.{organization}.")
}
