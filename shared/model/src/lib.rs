//! The types that all parts of Stepwell share: stored records, options, and the [`messages`] between services.
//!
//! Before you change a type that is stored or sent, read the rules in [`codec`].

pub mod codec;
pub mod messages;

mod options;
mod records;
mod values;

#[cfg(test)]
mod fuzz_tests;

pub use options::admission::{Concurrency, Rate, WhenFull};
pub use options::limits::{Limits, MIB};
pub use options::parse::{StartOptions, memo_of, parse_options};
pub use options::plan::{Plan, STANDARD_PLAN};
pub use options::response::{Response, check_header};
pub use options::run::{ConflictPolicy, RetryPolicy, ReusePolicy, RunOptions};
pub use options::run_filter::{Environment, RunCondition, RunFilter};
pub(crate) use options::triggers::{Rules, TriggerOptions};
pub use options::webhook::{Scheme, Signature, WEBHOOK_BYTES_MAX, Webhook};
pub use records::batch::{BatchAction, BatchJob, BatchSpec, BatchStatus, VersionChoice};
pub use records::bundle;
pub use records::catalog::{
    Controls, Definition, Listening, Organization, OrganizationSettings, Program, Published, StepDefaults, TriggerRule,
    Version,
};
pub use records::check::{Check, CheckRequest, CheckResult};
pub use records::credentials::{ApiKey, NATS_ACCOUNTS, NatsUser, Role, Secret};
pub use records::effects::{EffectStatus, Effects, EffectsReport, HasEffects, NeedsRelease, SideEffect, StepEffects};
pub use records::history::event::{
    Acceptance, AttemptId, Ending, HistoryEvent, HistoryEventKind, Holder, Level, LogLine, Origin, Outcome,
    RequestRecord, RunInput, StepEvent, StepKind, StepResult, UpdateEvent, Wait, WaitingOn,
};
pub use records::history::event_id::HistoryEventId;
pub use records::history::inbox::{Answer, ApprovalResult, Decision, InboxMessage, Update};
pub use records::history::pending::{Awaited, Awaiter, Pending};
pub use records::history::step_command::StepCommand;
pub use records::history::weight::{PAGE_BYTES, page};
pub use records::journal::{
    Broadcast, Commit, CommitBuffer, DeadLetter, JournalEvent, Rebuild, Restore, TriggerMessage,
};
pub use records::key_value::{
    DerivedRuns, IdempotencyRecord, KvEntry, KvValue, StateChange, StateKey, StateWrite, state_value,
};
pub use records::lookup::{LookupRequest, LookupResult, Rejection, RunSummary, Target};
pub use records::retention::{DAY, Retention, Usage, VersionUse};
pub use records::run::admission::{AdmissionGate, BlockedReason, QueueKeys, WaitingFor};
pub use records::run::inheritance::{Inheritance, InheritanceScope};
pub use records::run::memo::{MEMO_BYTES_MAX, Memo, check_memo, merge_memo};
pub use records::run::parameters::{FLOW_ACTIVE_MAX, StartParameters, StartSpec};
pub use records::run::record::{Deadline, HistorySize, Phase, Run, TimeSpent};
pub use records::run::state::{CancelState, LOOK_BACK, RunState};
pub use records::run::status::{Status, StatusGroup};
pub use records::schedule::{BlockedTick, Cadence, CatchUp, Schedule, ScheduleId, ScheduleRule, ScheduledRun, Skip};
pub use records::signals::{
    InboxCounts, InboxSize, InheritedSignals, NextRun, PassedOn, Signal, SignalStart, UnreadSignal, UnreadSignals,
    WhichSignals,
};
pub use records::snapshot::{Merger, OpenRuns, SNAPSHOTS_OWNER, Snapshot, SnapshotRef, TriggersTaken, snapshots_for};
pub use records::task::{OpenTask, PROGRESS_BYTES_MAX, TaskEnvironment, TaskLease, TaskSpec, TaskState};
pub use records::ticks::Ticks;
pub use values::causes::{Cause, Causes};
pub(crate) use values::cron::Calendar;
pub use values::cron::Cron;
pub use values::document::{Document, Pattern, Template};
pub use values::failure::{Code, Failure, Refusal, Retry};
pub use values::fingerprint::{Fingerprint, idempotency_key, start_key};
pub use values::id::{Checkpoint, Digest, NodeId, Position, RunId, Shard, StepId};
pub use values::json_tokens::{JsonTokens, json_string};
pub(crate) use values::names::check_schedule_name;
pub use values::names::{
    check_event_name, check_length, check_organization_name, check_pool_name, check_queue_name, check_secret_name,
    check_signal_name, check_step_name, check_workflow_id, check_workflow_name,
};
pub use values::page::{Cursor, Page};
pub use values::secret_forms::{MASK, secret_forms};
pub use values::test_runs::{PINS_BYTES_MAX, TEST_PREFIX, for_tests};
pub use values::time::Timestamp;
pub use values::topic::{ANY_WORKFLOW, Topic, TriggerAncestry};
pub use values::trace::{SpanId, Trace};
pub use values::value::{BlobRef, ChunkId, INLINE_BYTES_MAX, Value, pieces, shorten, trigger_of};
pub use values::{content, time};

/// A short text that is cheap to copy, such as the name of an organization, a workflow or a step.
pub type Name = smol_str::SmolStr;

/// The organization that `stepwell dev` serves.
pub const DEFAULT_ORGANIZATION: Name = Name::new_inline("default");

/// The executor pool of every organization that has no pool of its own.
pub const DEFAULT_POOL: Name = Name::new_inline("default");

/// Returns the text that the API shows for a variant without fields, such as a status.
pub fn label(variant: impl serde::Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(text)) => text,
        other => unreachable!("only variants without fields have a label, not {other:?}"),
    }
}
