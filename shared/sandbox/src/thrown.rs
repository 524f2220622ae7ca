//! Errors as `js/errors.js` encodes them.

use serde::Deserialize;
use stepwell_context::{Retry, Thrown};
use stepwell_model::{Code, Failure, Timestamp};

use crate::Program;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Encoded {
    code: Code,
    pub name: String,
    pub message: String,
    pub stack: Option<String>,
    properties: Option<String>,
    retry: Option<String>,
    retry_at: Option<f64>,
}

impl Encoded {
    /// Code can replace the functions that did the encoding, so the text may be anything.
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_else(|_| Self {
            code: Code::WorkflowFailed,
            name: "Error".to_owned(),
            message: "the code threw something that cannot be read".to_owned(),
            stack: None,
            properties: None,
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
        let frames = self.stack.map(|stack| program.map_traces(&stack)).filter(|frames| !frames.trim().is_empty());
        let stack = frames.map(|frames| format!("{heading}\n{}", frames.trim_end()));
        Thrown {
            failure: Failure::new(self.code, &self.name, self.message).with_details(stack, self.properties),
            retry,
        }
    }
}
