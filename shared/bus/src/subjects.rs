//! Every NATS subject and stream name.

use stepwell_model::{NodeId, Shard};

use crate::Service;

pub const WORK_STREAM: &str = "WORK";
pub const BLOBS_STREAM: &str = "BLOBS";
pub const CODE_STREAM: &str = "CODE";

pub const JOURNAL: &str = "stepwell.journal";
/// A pool of executors follows.
pub const WORK: &str = "stepwell.work";
pub const BLOBS: &str = "stepwell.blob";
pub const CODE: &str = "stepwell.code";
/// A shard follows, and then the sending service, which NATS permissions make true.
pub const COMMANDS: &str = "stepwell.command";
/// The sending service follows.
pub const QUERIES: &str = "stepwell.query";
/// A shard follows.
pub const PROGRESS: &str = "stepwell.progress";
/// A pool follows, any executor of which answers.
pub const INSPECT: &str = "stepwell.inspect";
/// Apart from the ingress's inbox, to which executors may not publish. Something random follows.
pub const INSPECTED: &str = "stepwell.inspected";
/// An organization and a workflow follow.
pub const FINISHED: &str = "stepwell.finished";
/// Each NATS server answers with its JetStream settings.
pub const SERVER_SETTINGS: &str = "$SYS.REQ.SERVER.PING.JSZ";
/// Each NATS server answers with its clients.
pub const CONNECTIONS: &str = "$SYS.LENT.CONNZ";
/// NATS asks whether a user that is not in its settings may connect, and takes the answer on a subject under the second.
pub const CALLOUT: &str = "$SYS.REQ.USER.AUTH";
pub const CALLOUT_ANSWERS: &str = "$SYS._INBOX";
/// An organization and an event follow.
pub const TRIGGERS: &str = "stepwell.trigger";

/// Asks a NATS server to close a client's connection.
pub fn disconnect(server: &str) -> String {
    format!("$SYS.REQ.SERVER.{server}.KICK")
}

pub fn journal_stream(shard: Shard) -> String {
    format!("JOURNAL_{shard}")
}

pub fn commands(shard: impl std::fmt::Display, sender: &str) -> String {
    format!("{COMMANDS}.{shard}.{sender}")
}

pub fn work(pool: &str) -> String {
    format!("{WORK}.{pool}")
}

pub fn inspect(pool: &str) -> String {
    format!("{INSPECT}.{pool}")
}

pub fn queries(sender: &str) -> String {
    format!("{QUERIES}.{sender}")
}

pub fn progress(shard: impl std::fmt::Display) -> String {
    format!("{PROGRESS}.{shard}")
}

pub fn sender(subject: &str) -> Option<Service> {
    Service::named(subject.rsplit('.').next()?)
}

/// Where an ingress hears of the runs that it watches, and an executor of those that it holds or keeps.
pub fn notices(service: Service, node: NodeId) -> String {
    format!("{}.notices.{node}", service.inbox_prefix())
}

pub fn triggers_stream(organization: &str) -> String {
    format!("TRIGGERS_{organization}")
}

/// The event's name follows.
pub fn triggers(organization: &str) -> String {
    format!("{TRIGGERS}.{organization}.")
}
