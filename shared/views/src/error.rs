//! An error, with those that explain it.

use schemars::JsonSchema;
use serde::Serialize;
use stepwell_model::{Cause, Causes, Code, Failure};

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub struct ErrorView<'a> {
    code: Code,
    name: &'a str,
    message: &'a str,
    stack: Option<&'a str>,
    #[serde(flatten)]
    causes: CausesView<'a>,
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, JsonSchema)]
struct CausesView<'a> {
    /// What the error was given as its `cause`.
    cause: Option<Box<CauseView<'a>>>,
    /// Those of an `AggregateError`.
    errors: Option<Vec<CauseView<'a>>>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Cause")]
struct CauseView<'a> {
    /// A value that is not an error has none, and its message is its JSON text.
    name: Option<&'a str>,
    message: &'a str,
    stack: Option<&'a str>,
    #[serde(flatten)]
    causes: CausesView<'a>,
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
            code: failure.code,
            name: &failure.name,
            message: &failure.message,
            stack: failure.stack.as_deref().filter(|_| with_stacks),
            causes: failure.causes.as_deref().map(|causes| CausesView::of(causes, with_stacks)).unwrap_or_default(),
        }
    }
}

impl<'a> CausesView<'a> {
    fn of(Causes { cause, errors }: &'a Causes, with_stacks: bool) -> Self {
        let view = |cause: &'a Cause| CauseView {
            name: cause.name.as_deref(),
            message: &cause.message,
            stack: cause.stack.as_deref().filter(|_| with_stacks),
            causes: Self::of(&cause.causes, with_stacks),
        };
        Self {
            cause: cause.as_deref().map(view).map(Box::new),
            errors: (!errors.is_empty()).then(|| errors.iter().map(view).collect()),
        }
    }
}
