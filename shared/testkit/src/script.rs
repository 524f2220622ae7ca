//! The engine's side of the message exchange with a test file.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use stepwell_context::{Request, Thrown};
use stepwell_model::{AttemptId, Failure, Limits};
use stepwell_sandbox::{Program, Script};

use crate::requests::TestRequest;

/// JSON text, or an encoded error.
type Outcome = Result<Option<String>, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Message {
    #[serde(rename = "order")]
    Request(TestRequest),
    /// The outcome of a mock, or the list of the file's tests.
    Answer(Outcome),
    Ended(Outcome),
}

#[derive(Deserialize)]
pub(crate) struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    body: String,
}

impl Response {
    pub fn body(&self) -> Vec<u8> {
        self.body.chars().map(|byte| byte as u8).collect()
    }
}

pub(crate) struct TestScript {
    script: Script,
    unread: VecDeque<Message>,
    logs: Vec<String>,
}

pub(crate) fn explain(failure: Failure) -> String {
    failure.explanation()
}

impl TestScript {
    pub fn load(program: &Arc<Program>, limits: &Arc<Limits>) -> Result<Self, String> {
        Ok(Self { script: Script::load(program, limits).map_err(explain)?, unread: VecDeque::new(), logs: Vec::new() })
    }

    pub fn names(&mut self) -> Result<Vec<String>, String> {
        let json = self.call_script(json!({ "list": true }))?.map_err(|thrown| explain(thrown.failure))?;
        serde_json::from_str(&json.unwrap_or_default()).map_err(|error| error.to_string())
    }

    pub fn start_test(&mut self, index: usize) -> Result<(), String> {
        self.send(json!({ "run": index }))
    }

    pub fn next(&mut self) -> Option<Message> {
        self.unread.pop_front()
    }

    /// Answers the test's oldest request.
    pub fn reply(&mut self, answer: Result<String, String>) -> Result<(), String> {
        self.send(answer.map_or_else(|error| json!({ "error": error }), |json| json!({ "ok": json })))
    }

    pub fn explain(&self, encoded: &str) -> String {
        explain(self.script.thrown(encoded).failure)
    }

    /// Calls the mock of a step. Only a task has an `input`.
    pub fn mock_step(
        &mut self,
        AttemptId { step, attempt }: &AttemptId,
        input: Option<Value>,
    ) -> Result<Result<Option<Bytes>, Thrown>, String> {
        let step = json!({ "name": step.name, "occurrence": step.occurrence, "attempt": attempt, "input": input });
        Ok(self.call_script(json!({ "step": step }))?.map(|json| json.map(Bytes::from)))
    }

    pub fn mock_fetch(
        &mut self,
        Request { method, url, headers, body, .. }: &Request,
    ) -> Result<Result<Response, Thrown>, String> {
        let body = body.as_ref().map(|bytes| String::from_iter(bytes.iter().copied().map(char::from)));
        let json = match self
            .call_script(json!({ "fetch": { "method": method, "url": url, "headers": headers, "body": body } }))?
        {
            Ok(json) => json.unwrap_or_default(),
            Err(thrown) => return Ok(Err(thrown)),
        };
        let unmocked =
            || format!("nothing answers {method} {url}; mock it with t.mockFetch, or its step with t.mockStep");
        serde_json::from_str::<Option<Response>>(&json).ok().flatten().map(Ok).ok_or_else(unmocked)
    }

    pub fn log(&mut self, line: String) {
        self.logs.extend(self.script.take_printed().into_iter().chain([line]));
    }

    pub fn take_logs(&mut self) -> Vec<String> {
        [std::mem::take(&mut self.logs), self.script.take_printed()].concat()
    }

    fn send(&mut self, message: Value) -> Result<(), String> {
        let sent = self.script.send(&message.to_string()).map_err(explain)?;
        let sent: Vec<Message> =
            serde_json::from_str(&sent).map_err(|error| format!("an argument is not as expected: {error}"))?;
        self.unread.extend(sent);
        Ok(())
    }

    /// Sends a message that the script must answer at once. The outer error ends the test, and the inner error is what
    /// a mock threw.
    fn call_script(&mut self, message: Value) -> Result<Result<Option<String>, Thrown>, String> {
        self.send(message)?;
        let index = self.unread.iter().position(|message| matches!(message, Message::Answer(_)));
        let Some(Message::Answer(outcome)) = index.and_then(|index| self.unread.remove(index)) else {
            return Err("a mock must answer by itself: it cannot await the test, or what the test asks of the engine"
                .to_owned());
        };
        // A failed `expect` in a mock is the test's failure, which the workflow must not retry or catch.
        match outcome.map_err(|error| self.script.thrown(&error)) {
            Err(thrown) if thrown.failure.name == "AssertionError" => Err(explain(thrown.failure)),
            outcome => Ok(outcome),
        }
    }
}
