//! The plan, which is a flow as the interpreter executes it. The plan is stored with the workflow's version, so its
//! types follow the same compatibility rules as the types of `stepwell_model`.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stepwell_model::bundle::SourceLocation;
use stepwell_model::{Definition, Name, Rate};

/// The index in a run's scope of a variable or of a step's result.
pub(crate) type Slot = usize;
/// An index into the flow's snippets, and into the functions that its module exports.
pub(crate) type SnippetId = usize;

pub(crate) const INPUT: Slot = 0;
pub(crate) const RUN: Slot = 1;
pub(crate) const KEY: Slot = 2;
pub(crate) const SECRETS: Slot = 3;

/// The plan of a flow.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub definition: Definition,
    pub(crate) file: String,
    pub(crate) steps: Vec<Step>,
    pub(crate) output: Option<Template>,
    pub(crate) works: Vec<Work>,
    pub(crate) snippets: Vec<Snippet>,
    /// For each slot, whether any snippet reads it.
    pub(crate) is_read: Vec<bool>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub id: Name,
    pub location: SourceLocation,
    pub slot: Slot,
    pub condition: Option<SnippetId>,
    /// The timeout of any step but a work step, whose timeout is in its attempt options.
    pub timeout: Option<Template>,
    pub action: Action,
    /// The slot of the variable `error`, and the steps that handle a failure. With `None`, the failure propagates.
    pub on_error: Option<(Slot, Vec<Step>)>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Action {
    /// `work` is an index into the flow's works. `undo` has the slot of the variable `result`, and the index of the
    /// undo's work.
    #[serde(rename = "Work")]
    Work { work: usize, options: AttemptOptions, undo: Option<(Slot, usize)> },
    #[serde(rename = "Delay")]
    Delay(Template),
    #[serde(rename = "DelayUntil")]
    DelayUntil(Template),
    /// If `on_reject` is `None`, the flow continues after a rejection. Otherwise it runs those steps and completes.
    #[serde(rename = "Approval")]
    Approval { message: Option<Template>, data: Option<Template>, on_reject: Option<Vec<Step>> },
    #[serde(rename = "WaitForEvent")]
    WaitForEvent { event: Template, fields: Vec<(String, Template)> },
    #[serde(rename = "WaitForSignal")]
    WaitForSignal(Name),
    #[serde(rename = "Call")]
    Call { workflow: Template, options: Template, awaited: bool, queues: bool },
    #[serde(rename = "Emit")]
    Emit { event: Template, body: Option<Template> },
    #[serde(rename = "Respond")]
    Respond { status: Option<Template>, headers: Vec<(String, Template)>, body: Option<Template> },
    /// The first case that applies is taken.
    #[serde(rename = "Switch")]
    Switch { value: Option<Template>, cases: Vec<(Case, Vec<Step>)> },
    #[serde(rename = "ForEach")]
    ForEach { items: Template, item: Slot, index: Slot, parallelism: usize, steps: Vec<Step> },
    #[serde(rename = "While")]
    While { before: Option<SnippetId>, until: Option<SnippetId>, index: Slot, passes_max: u32, steps: Vec<Step> },
    #[serde(rename = "Parallel")]
    Parallel(Vec<Vec<Step>>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Case {
    #[serde(rename = "Is")]
    Is(String),
    #[serde(rename = "If")]
    If(SnippetId),
    #[serde(rename = "Otherwise")]
    Otherwise,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AttemptOptions {
    pub timeout: Duration,
    pub retries: u32,
    pub backoff: Option<Duration>,
    pub idempotent: bool,
    pub rate_limit: Option<Rate<String>>,
    /// Whether `retries` comes from the flow's `stepDefaults`.
    #[serde(default)]
    pub retries_by_default: bool,
}

/// The work that each attempt of a step does.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Work {
    pub step: Name,
    pub location: SourceLocation,
    pub secrets: Vec<Name>,
    pub job: Job,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Job {
    #[serde(rename = "Http")]
    Http(Box<Http>),
    #[serde(rename = "Code")]
    Code(SnippetId),
    #[serde(rename = "Set")]
    Set(Template),
    #[serde(rename = "Fail")]
    Fail(Template),
    /// A worker executes the task, which has this name.
    #[serde(rename = "Task")]
    Task { name: Name, queue: Template, input: Option<Template>, heartbeat: Option<Duration> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Http {
    pub method: Template,
    pub url: Vec<Piece>,
    pub query: Option<Template>,
    pub headers: Vec<(String, Template)>,
    pub body: Option<(Encoding, Template)>,
    /// The inclusive ranges of statuses that count as success, besides 2xx.
    pub accepted: Vec<(u16, u16)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Encoding {
    #[serde(rename = "Json")]
    Json,
    #[serde(rename = "Form")]
    Form,
    #[serde(rename = "Text")]
    Text,
}

/// A value with expressions in it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Template {
    /// A constant, as JSON text.
    #[serde(rename = "Literal")]
    Literal(Bytes),
    #[serde(rename = "Expression")]
    Expression(SnippetId),
    #[serde(rename = "Text")]
    Text(Vec<Piece>),
    #[serde(rename = "List")]
    List(Vec<Template>),
    #[serde(rename = "Object")]
    Object(Vec<(String, Template)>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Piece {
    #[serde(rename = "Literal")]
    Literal(String),
    #[serde(rename = "Expression")]
    Expression(SnippetId),
}

/// An expression, or the code of a step.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snippet {
    /// The start of the snippet's source, for error messages.
    pub text: String,
    pub location: SourceLocation,
    /// The slots whose values are the arguments of the snippet's function.
    pub reads: Vec<Slot>,
    /// The slot and the field names, if the snippet only names a field. Such a field is read without JavaScript, and so
    /// keeps every digit of a number.
    pub path: Option<(Slot, Vec<String>)>,
    /// Whether the snippet may mutate its arguments.
    pub mutates: bool,
}
