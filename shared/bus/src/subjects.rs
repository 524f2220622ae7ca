//! Every NATS subject and stream name.

use stepwell_model::{NodeId, Shard};

use crate::Service;

pub const WORK_STREAM: &str = "WORK";
pub const BLOBS_STREAM: &str = "BLOBS";
pub const CODE_STREAM: &str = "CODE";

pub const JOURNAL: &str = "stepwell.journal";
/// The prefix for dispatches. The next token is a pool of executors.
pub const WORK: &str = "stepwell.work";
pub const BLOBS: &str = "stepwell.blob";
pub const CODE: &str = "stepwell.code";
/// The prefix for scheduler commands. The next tokens are a shard and the sending service. NATS permissions ensure that
/// a service can use only its own name.
pub const COMMANDS: &str = "stepwell.command";
/// The prefix for queries to the recorder. The next token is the sending service.
pub const QUERIES: &str = "stepwell.query";
/// The prefix for the recorder's progress. The next token is a shard.
pub const PROGRESS: &str = "stepwell.progress";
/// The prefix for inspection requests. The next token is a pool, and any executor of that pool answers.
pub const INSPECT: &str = "stepwell.inspect";
/// The prefix for answers to inspection requests. The next token is random. The prefix is separate from the ingress's
/// inbox, to which executors may not publish.
pub const INSPECTED: &str = "stepwell.inspected";
/// The prefix for announcements of finished runs. The next tokens are an organization and a workflow.
pub const FINISHED: &str = "stepwell.finished";
/// Each NATS server answers with its JetStream settings.
pub const SERVER_SETTINGS: &str = "$SYS.REQ.SERVER.PING.JSZ";
/// Each NATS server answers with its clients.
pub const CONNECTIONS: &str = "$SYS.LENT.CONNZ";
/// NATS asks on this subject whether a user that is not in its settings may connect. It receives the answer on a
/// subject under [`CALLOUT_ANSWERS`].
pub const CALLOUT: &str = "$SYS.REQ.USER.AUTH";
pub const CALLOUT_ANSWERS: &str = "$SYS._INBOX";
/// The prefix for trigger messages. The next tokens are an organization and an event.
pub const TRIGGERS: &str = "stepwell.trigger";

/// Returns the subject that asks a NATS server to close a client's connection.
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

/// Returns the subject on which a node receives notifications: an ingress about the runs that it watches, and an
/// executor about the runs that it holds or caches.
pub fn notices(service: Service, node: NodeId) -> String {
    format!("{}.notices.{node}", service.inbox_prefix())
}

pub fn triggers_stream(organization: &str) -> String {
    format!("TRIGGERS_{organization}")
}

/// Returns the prefix of an organization's trigger subjects. The event's name completes the subject.
pub fn triggers(organization: &str) -> String {
    format!("{TRIGGERS}.{organization}.")
}
