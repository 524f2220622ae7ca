//! Organizations, and what they have set up: workflows and API keys.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BlobRef, Check, Digest, Name, RunId, RunOptions, Template, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Organization {
    pub name: Name,
    pub shard: crate::Shard,
}

/// What a platform admin has set for an organization. It is kept on the organization's own shard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OrganizationSettings {
    /// Of runs that execute at once.
    pub concurrency: Option<std::num::NonZeroU32>,
    /// Unset for `standard`.
    pub plan: Option<Name>,
    /// The executors that take its runs. Unset for `default`.
    pub pool: Option<Name>,
}

/// One immutable version of a workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// Derived from the source text, so the same content is the same version.
    pub id: Name,
    pub code: Program,
    pub definition: Definition,
}

/// What a workflow declares of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: Name,
    pub triggers: Vec<TriggerRule>,
    /// Its code may change nothing outside, so running it again is always safe.
    pub read_only: bool,
    pub workflow_id: Option<Template>,
    pub options: RunOptions,
    /// Its code may wait for events.
    pub listens: bool,
    #[serde(default)]
    pub concurrency: Option<crate::Concurrency>,
    #[serde(default)]
    pub throttle: Option<crate::Rate<Template>>,
    #[serde(default)]
    pub schedules: Vec<crate::ScheduleRule>,
    pub description: Option<String>,
    pub input_schema: Option<Check>,
    /// It has a trigger for this too.
    pub webhook: Option<crate::Webhook>,
    pub is_flow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Program {
    /// An encoded [`crate::bundle::Bundle`].
    Script(BlobRef),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerRule {
    /// The name of a [`crate::Topic`].
    pub event: Name,
    /// The event goes to the run with the workflow's id as this signal.
    pub signal: Option<Name>,
    /// And starts that run if it is not open.
    #[serde(default)]
    pub start: bool,
    pub filter: Option<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub version: Version,
    pub at: Timestamp,
}

/// What is set for a workflow, whichever its version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Controls {
    /// The version that was deployed last, which test runs execute.
    pub draft: Name,
    /// Its triggers do not fire.
    pub off: bool,
    /// The secret part of its webhook's URL.
    pub webhook_token: Option<Digest>,
    pub listening: Option<Listening>,
}

/// The next trigger of the draft starts a test run with this id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listening {
    pub run_id: RunId,
    pub until: Timestamp,
}

/// A workflow as the scheduler tells of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployed {
    pub published: Option<Published>,
    pub draft: Version,
    /// Runs are accepted, and wait.
    pub paused: bool,
    pub controls: Controls,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkflowOrder {
    SetOff(bool),
    /// With no time, it stops listening.
    Listen(Option<std::time::Duration>),
    /// With no JSON text, the step is not pinned any more.
    Pin(String, Option<bytes::Bytes>),
    ReplaceWebhookUrl,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiKey {
    pub id: Name,
    pub organization: Name,
    pub role: Role,
    pub hash: Digest,
    #[serde(default)]
    pub owner: Option<Name>,
    #[serde(default)]
    pub name: Option<Name>,
    /// It may manage organizations, and keys like itself.
    #[serde(default)]
    pub platform_admin: bool,
    /// Set by the scheduler.
    #[serde(default)]
    pub created_at: Option<Timestamp>,
}

impl ApiKey {
    pub fn generate_secret() -> String {
        Self::secret_of(stepwell_ambient::random())
    }

    pub fn secret_of(random: [u8; 32]) -> String {
        format!("sw_{}", hex::encode(&random[..24]))
    }

    pub fn new(hash: Digest, organization: Name, role: Role) -> Self {
        let id = format!("key_{:.12}", hash.to_string()).into();
        Self { id, organization, role, hash, owner: None, name: None, platform_admin: false, created_at: None }
    }

    /// How records name whoever uses it.
    pub fn actor(&self) -> Name {
        self.owner.clone().unwrap_or_else(|| self.id.clone())
    }

    /// A fast hash is enough, because secrets are random and long.
    pub fn hash(secret: &str) -> Digest {
        Digest::of(&[b"api key", secret.as_bytes()])
    }
}

/// Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// For programs that take tasks. It may not even read runs.
    Worker,
    Viewer,
    Operator,
    Developer,
    Admin,
}

/// Workflow names go into URL paths and NATS subjects as they are.
pub fn check_workflow_name(name: &str) -> Result<(), String> {
    check_dotted("a workflow name", name, "-_")
}

pub(crate) fn check_schedule_name(name: &str) -> Result<(), String> {
    check_dotted("a schedule's name", name, "-_")
}

/// An organization's name is one token of a NATS subject, and part of a stream's name.
pub fn check_organization_name(name: &str) -> Result<(), String> {
    check_token("an organization name", name)
}

/// So is a pool's.
pub fn check_pool_name(name: &str) -> Result<(), String> {
    check_token("a pool's name", name)
}

fn check_token(what: &str, name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    match (1..=48).contains(&name.len()) && name.chars().all(allowed) {
        true => Ok(()),
        false => Err(format!("{name:?} is not {what}: use 1 to 48 of a-z, 0-9 and -")),
    }
}

/// An event name is the end of a NATS subject.
pub fn check_event_name(name: &str) -> Result<(), String> {
    check_dotted("an event name", name, "-_/:")
}

pub fn check_queue_name(name: &str) -> Result<(), String> {
    check_dotted("a queue's name", name, "-_")
}

pub fn check_secret_name(name: &str) -> Result<(), String> {
    check_dotted("a secret's name", name, "-_")
}

pub fn check_workflow_id(id: &str) -> Result<(), String> {
    check_length("a workflow id", id, 1000)
}

pub fn check_step_name(name: &str) -> Result<(), String> {
    check_length("a step's name", name, 256)
}

/// A signal has the name of the step that waits for it. Queries and updates follow the same rule.
pub fn check_signal_name(name: &str) -> Result<(), String> {
    check_length("the name of a signal, query or update", name, 256)
}

pub fn check_length(what: &str, text: &str, bytes_max: usize) -> Result<(), String> {
    match (1..=bytes_max).contains(&text.len()) {
        true => Ok(()),
        false => Err(format!("{what} must have 1 to {bytes_max} bytes, not {}", text.len())),
    }
}

fn check_dotted(what: &str, name: &str, punctuation: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    if name.len() <= 128 && name.split('.').all(|part| !part.is_empty() && part.chars().all(allowed)) {
        return Ok(());
    }
    let name = crate::shorten(name.to_owned(), 140);
    Err(format!("{name:?} is not {what}: use 1 to 128 of A-Z, a-z, 0-9, {punctuation:?} and dots between them"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_change_the_meaning_of_a_subject() {
        for name in ["", "a b", "a.*", "a.>", "a..b", ".a", "a.", "a\r\nPUB", "é", &"x".repeat(129)] {
            assert!(check_workflow_name(name).is_err() && check_event_name(name).is_err(), "{name:?}");
        }
        assert_eq!(check_workflow_name("orders.send-mail_2"), Ok(()));
        assert_eq!(check_event_name("app/user:created.v2"), Ok(()));
        assert!(check_workflow_name("a/b").is_err());
    }
}
