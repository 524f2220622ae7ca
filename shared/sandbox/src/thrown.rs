//! Errors as `js/errors.js` encodes them.

use serde::Deserialize;
use stepwell_context::{Retry, Thrown};
use stepwell_model::{Causes, Code, Failure, Timestamp};

use crate::Program;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EncodedError {
    code: Code,
    pub name: String,
    pub message: String,
    pub stack: Option<String>,
    properties: Option<String>,
    causes: Option<Causes>,
    retry: Option<String>,
    retry_at: Option<f64>,
}

impl EncodedError {
    /// Parses an encoded error. User code can replace the functions that encode it, so the text may be anything.
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_else(|_| Self {
            code: Code::WorkflowFailed,
            name: "Error".to_owned(),
            message: "the code threw something that cannot be read".to_owned(),
            stack: None,
            properties: None,
            causes: None,
            retry: None,
            retry_at: None,
        })
    }

    pub fn into_thrown(self, program: &Program) -> Thrown {
        let retry = match (self.retry.as_deref(), self.retry_at) {
            (Some("fatal"), _) => Retry::Fatal,
            (Some(_), _) => Retry::Never,
            (None, Some(millis)) => Retry::At(Timestamp::from_millis(millis)),
            (None, None) => Retry::AsUsual,
        };
        let heading = format!("{}: {}", self.name, stepwell_model::shorten(self.message.clone(), 1024));
        let stack = frames(self.stack, program).map(|frames| format!("{heading}\n{frames}"));
        let mut causes = self.causes.unwrap_or_default();
        map_traces(&mut causes, program);
        let failure = Failure::new(self.code, &self.name, self.message).with_details(stack, self.properties);
        Thrown { failure: failure.with_causes(causes), retry }
    }
}

/// Returns the frames of a stack trace with locations in the user's source, or `None` if no frame is left.
fn frames(stack: Option<String>, program: &Program) -> Option<String> {
    Some(program.map_traces(&stack?).trim_end().to_owned()).filter(|frames| !frames.is_empty())
}

fn map_traces(causes: &mut Causes, program: &Program) {
    for cause in causes.all_mut() {
        cause.stack = frames(cause.stack.take(), program);
        map_traces(&mut cause.causes, program);
    }
}
