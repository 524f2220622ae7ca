//! The requests that a test can send to the engine.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use stepwell_model::messages::{Action, Control, GetApprovals, GetRun};
use stepwell_model::*;
use stepwell_model::{Rejection, Target};
use stepwell_views::{RunView, raw};

use crate::harness::{Harness, text_of};
use crate::script::explain;

/// JSON text, or the message of an error that the test may catch.
type Answered = Result<String, String>;

/// Users' values are JSON text. `js/trial.js` sends a variant with several fields as an array, so their order matters.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum TestRequest {
    Start {
        workflow: Name,
        input: String,
        options: String,
    },
    Emit {
        event: Name,
        body: String,
    },
    /// Skips this many milliseconds.
    Skip(f64),
    Secret {
        name: Name,
        value: String,
    },
    MockStep(Name),
    OnRun {
        run: RunId,
        request: RunRequest,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) enum RunRequest {
    Get,
    Steps,
    Result,
    Cancel,
    Decide { decision: Decision, step: Option<Name>, comment: Option<String> },
    Signal { name: Name, body: String },
    Update { name: Name, body: String },
    Query { name: Name, argument: Option<String> },
}

fn null_reply<T>(_: T) -> String {
    "null".to_owned()
}

fn json_of(value: Option<&Value>) -> String {
    value.map_or("null".into(), text_of).into_owned()
}

impl Harness {
    pub fn handle(&mut self, request: TestRequest) -> Answered {
        match request {
            TestRequest::Start { workflow, input, options } => {
                let text = Bytes::from(options);
                let options: StartOptions = parse_options(str::from_utf8(&text).unwrap_or_default())?;
                let launch = options.launch(workflow, &text, Timestamp::now())?;
                let launch = StartSpec { input: Document::new(input.into()), ..launch };
                Ok(json!(self.submit_and_settle(Action::Start(Box::new(launch)))?.runs[0]).to_string())
            }
            TestRequest::Emit { event, body } => {
                check_event_name(&event)?;
                let trigger = Value::Inline(json!({ "event": event, "headers": {} }).to_string().into());
                Ok(json!(
                    self.submit_and_settle(Action::Emit { event, body: Document::new(body.into()), trigger })?.runs
                )
                .to_string())
            }
            TestRequest::Skip(millis) => {
                let until = Timestamp::now() + Duration::try_from_secs_f64(millis / 1000.0).unwrap_or(Duration::MAX);
                // The code's clock shows whole milliseconds, so everything that is due within the last millisecond
                // counts as due.
                while self.advance(Timestamp(until.millis() * 1000 + 999))? {}
                until.max(Timestamp::now()).stop_clock();
                Ok(null_reply(()))
            }
            TestRequest::Secret { name, value } => Ok(null_reply(self.secrets.insert(name, value))),
            TestRequest::MockStep(name) => Ok(null_reply(self.mocked_steps.insert(name))),
            TestRequest::OnRun { run, request } => self.on_run(run, request),
        }
    }

    fn submit_and_settle(&mut self, action: Action) -> Result<IdempotencyRecord, String> {
        let result = self.engine.submit(action).map_err(|rejection| match rejection {
            Rejection::Refused(refusal) => format!("{}: {refusal}", label(refusal.code)),
            _ => "a test cannot send so large a value to so many runs".to_owned(),
        })?;
        self.settle().map(|()| result.idempotency_record)
    }

    fn on_run(&mut self, first: RunId, request: RunRequest) -> Answered {
        let id = self.engine.last(first);
        let target = Target::Run(id);
        let value = |json: String| Value::Inline(json.into());
        match request {
            RunRequest::Get => {
                let get = GetRun { organization: DEFAULT_ORGANIZATION, target, watch: None };
                let run = self.engine.send(get).expect("no recorder takes runs away");
                let output = run.output().map(text_of);
                let output = output.as_ref().and_then(|json| raw(json.as_bytes()).ok().map(Cow::Borrowed));
                Ok(serde_json::to_string(&RunView { output, ..RunView::of(&run, &self.engine.limits) })
                    .expect("it is plain data"))
            }
            RunRequest::Steps => {
                let mut steps = stepwell_views::steps(id, &self.engine.histories[&id]);
                for step in &mut steps {
                    step.output = if let Some(Value::Inline(json)) = step.value {
                        raw(json).ok().map(Cow::Borrowed)
                    } else {
                        None
                    };
                }
                Ok(serde_json::to_string(&steps).expect("it is plain data"))
            }
            RunRequest::Result => self.result(id),
            RunRequest::Cancel => self
                .submit_and_settle(Action::Control { target, control: Control::Cancel, reason: None })
                .map(null_reply),
            RunRequest::Decide { decision, step, comment } => {
                let approval = self.approval(id, step)?;
                self.submit_and_settle(Action::Decide { approval, decision, comment }).map(null_reply)
            }
            RunRequest::Signal { name, body } => self
                .submit_and_settle(Action::Signal { target, signal: Signal::new(name, value(body)) })
                .map(null_reply),
            RunRequest::Update { name, body } => {
                self.update(id, Update { id: Digest::random(), name, body: value(body) })
            }
            RunRequest::Query { name, argument } => {
                Ok(json_of(self.engine.query(id, &name, argument)?.map(Value::Inline).as_ref()))
            }
        }
    }

    /// Returns the run's result, and skips as much time as the run needs to end.
    fn result(&mut self, mut id: RunId) -> Answered {
        loop {
            let run = self.engine.run(id);
            match (run.status(), run.state().next_run, run.error().cloned()) {
                (Status::Completed, ..) => return Ok(json_of(self.engine.run(id).output())),
                (_, Some(next), _) => id = next,
                (status, _, Some(error)) => {
                    return Err(format!(
                        "the run ended as {} with {}, {}",
                        label(status),
                        label(error.code),
                        explain(error)
                    ));
                }
                _ if self.advance(Timestamp::MAX)? => {}
                _ => return Err(format!("the run will never end by itself: {}", self.blocked_reason(id))),
            }
        }
    }

    fn blocked_reason(&self, id: RunId) -> String {
        match &self.engine.run(id).phase {
            Phase::Waiting(wait) => format!("in step {:?}, it waits on: {}", wait.step, label(wait.on)),
            _ => format!("it is {}", label(self.engine.run(id).status())),
        }
    }

    fn approval(&mut self, id: RunId, step: Option<Name>) -> Result<HistoryEventId, String> {
        let get = GetApprovals {
            organization: DEFAULT_ORGANIZATION,
            run: Some(id),
            include_test: true,
            before: None,
            limit: usize::MAX,
        };
        let mut open = self.engine.send(get).into_iter().map(|(_, approval)| approval).rev();
        let is_for_step = |approval: &HistoryEventId| match &self.engine.histories[&id][approval.index as usize].kind {
            HistoryEventKind::Step { step: asking, .. } => step.as_ref().is_none_or(|name| *name == asking.name),
            _ => false,
        };
        open.find(is_for_step).ok_or_else(|| format!("the run has no such open approval: {}", self.blocked_reason(id)))
    }

    fn update(&mut self, id: RunId, update: Update) -> Answered {
        let update_id = update.id;
        self.submit_and_settle(Action::Update { target: Target::Run(id), update })?;
        loop {
            let answer = self.engine.histories[&id].iter().rev().find_map(|event| match &event.kind {
                HistoryEventKind::Update(event) => match &**event {
                    UpdateEvent::Finished { id, outcome: Ok(value) } if *id == update_id => {
                        Some(Ok(json_of(value.as_ref())))
                    }
                    UpdateEvent::Finished { id, outcome: Err(why) } | UpdateEvent::Rejected { id, error: why }
                        if *id == update_id =>
                    {
                        Some(Err(why.message.clone()))
                    }
                    _ => None,
                },
                _ => None,
            });
            match answer {
                Some(answer) => return answer,
                None if self.engine.run(id).is_open() && self.advance(Timestamp::MAX)? => {}
                None => return Err(format!("the update will never be answered: {}", self.blocked_reason(id))),
            }
        }
    }
}
