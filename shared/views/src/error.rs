//! Errors: the failure of a run or a step with its causes, and the refusal of a request.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stepwell_model::bundle::Problem;
use stepwell_model::{Cause, Causes, Code, Failure, Refusal, RunId};

use crate::Extensible;

/// The error with which a run or a step failed.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub struct ErrorView<'a> {
    pub code: Extensible<Code>,
    pub name: Cow<'a, str>,
    pub message: Cow<'a, str>,
    pub stack: Option<Cow<'a, str>>,
    #[serde(flatten)]
    pub causes: CausesView<'a>,
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct CausesView<'a> {
    /// The `cause` property of the error.
    pub cause: Option<Box<CauseView<'a>>>,
    /// The `errors` property of an `AggregateError`.
    pub errors: Option<Vec<CauseView<'a>>>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Cause")]
pub struct CauseView<'a> {
    /// The name of the error. If the cause is not an `Error`, it has no name, and `message` is the value's JSON text.
    pub name: Option<Cow<'a, str>>,
    pub message: Cow<'a, str>,
    pub stack: Option<Cow<'a, str>>,
    #[serde(flatten)]
    pub causes: CausesView<'a>,
}

impl<'a> From<&'a Failure> for ErrorView<'a> {
    fn from(failure: &'a Failure) -> Self {
        Self::of(failure, true)
    }
}

impl<'a> ErrorView<'a> {
    pub(crate) fn without_stacks(failure: &'a Failure) -> Self {
        Self::of(failure, false)
    }

    fn of(failure: &'a Failure, with_stacks: bool) -> Self {
        Self {
            code: failure.code.into(),
            name: Cow::Borrowed(&failure.name),
            message: Cow::Borrowed(&failure.message),
            stack: if with_stacks { failure.stack.as_deref().map(Cow::Borrowed) } else { None },
            causes: failure.causes.as_deref().map(|causes| CausesView::of(causes, with_stacks)).unwrap_or_default(),
        }
    }
}

impl<'a> CausesView<'a> {
    fn of(Causes { cause, errors }: &'a Causes, with_stacks: bool) -> Self {
        let view = |cause: &'a Cause| CauseView {
            name: cause.name.as_deref().map(Cow::Borrowed),
            message: Cow::Borrowed(&cause.message),
            stack: if with_stacks { cause.stack.as_deref().map(Cow::Borrowed) } else { None },
            causes: Self::of(&cause.causes, with_stacks),
        };
        Self {
            cause: cause.as_deref().map(view).map(Box::new),
            errors: (!errors.is_empty()).then(|| errors.iter().map(view).collect()),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Refused")]
pub struct ErrorResponse {
    pub error: RefusalView,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Error")]
pub struct RefusalView {
    pub code: Extensible<Code>,
    pub message: String,
    pub run_id: Option<RunId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
}

impl From<Refusal> for RefusalView {
    fn from(Refusal { code, message, run }: Refusal) -> Self {
        Self { code: code.into(), message, run_id: run, problems: Vec::new() }
    }
}
