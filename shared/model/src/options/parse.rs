//! The options of a start and of a workflow as users write them, in JSON.

use std::collections::BTreeMap;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::time::Span;
use crate::{
    Check, ConflictPolicy, Cron, Definition, Document, Memo, Name, Rate, RetryPolicy, ReusePolicy, Rules, RunOptions,
    Signal, StartSpec, Template, Timestamp, Topic, TriggerRule, Value, check_length, check_memo, check_signal_name,
    check_workflow_id, check_workflow_name,
};

const TRIGGERS_MAX: usize = 20;
const DESCRIPTION_BYTES_MAX: usize = 2000;
const SCHEMA_BYTES_MAX: usize = 32 * 1024;

/// Declares a struct that also has the fields of the run options. A macro is needed because Serde cannot flatten a
/// struct into a struct that refuses unknown fields.
macro_rules! with_run_options {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident$(<$life:lifetime>)? { $($fields:tt)* }) => {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$attribute])*
        $visibility struct $name$(<$life>)? {
            $($fields)*
            conflict_policy: Option<ConflictPolicy>,
            reuse_policy: Option<ReusePolicy>,
            retry: Option<RetryPolicy>,
            execution_timeout: Option<Span>,
            run_timeout: Option<Span>,
            active_timeout: Option<Span>,
            task_timeout: Option<Span>,
            priority: Option<i32>,
        }

        impl$(<$life>)? $name$(<$life>)? {
            fn run_options(&self) -> Result<RunOptions, String> {
                check_run_options(RunOptions {
                    conflict: self.conflict_policy,
                    reuse: self.reuse_policy,
                    retry: self.retry,
                    cron: None,
                    execution_timeout: self.execution_timeout,
                    run_timeout: self.run_timeout,
                    active_timeout: self.active_timeout,
                    task_timeout: self.task_timeout,
                    priority: self.priority,
                })
            }
        }
    };
}

fn check_run_options(options: RunOptions) -> Result<RunOptions, String> {
    let retry = options.retry.unwrap_or_default();
    let spans = [
        ("executionTimeout", options.execution_timeout),
        ("runTimeout", options.run_timeout),
        ("activeTimeout", options.active_timeout),
        ("taskTimeout", options.task_timeout),
        ("retry.initialInterval", retry.initial_interval),
        ("retry.maximumInterval", retry.maximum_interval),
    ];
    if let Some((name, _)) = spans.iter().find(|(_, span)| span.is_some_and(|span| span.0.is_zero())) {
        return Err(format!("{name} must be longer than zero; leave it out for the default"));
    }
    match retry.backoff_coefficient {
        Some(..1.0) => Err("retry.backoffCoefficient must be at least 1".to_owned()),
        _ => Ok(options),
    }
}

with_run_options! {
    #[derive(Default, JsonSchema)]
    #[serde(expecting = "an object such as {\"input\": …}")]
    pub struct StartOptions<'a> {
        #[serde(borrow)]
        pub input: Option<&'a RawValue>,
        workflow_id: Option<String>,
        pub idempotency_key: Option<String>,
        #[serde(borrow)]
        memo: Option<BTreeMap<String, &'a RawValue>>,
        #[serde(borrow)]
        signal: Option<SignalOptions<'a>>,
        delay: Option<Span>,
        cron: Option<String>,
        timezone: Option<String>,
        #[serde(default)]
        pub test: bool,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SignalOptions<'a> {
    name: Name,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

impl StartOptions<'_> {
    /// Validates the options and converts them to a `StartSpec`. `text` must be the buffer that they were parsed from.
    pub fn launch(self, workflow: Name, text: &Bytes, now: Timestamp) -> Result<StartSpec, String> {
        let json = |raw: Option<&RawValue>| raw.map_or("null".into(), |raw| text.slice_ref(raw.get().as_bytes()));
        let mut options = self.run_options()?;
        if let Some(id) = &self.workflow_id {
            check_workflow_id(id).map_err(|why| format!("workflowId: {why}"))?;
        }
        options.cron = match (self.cron, self.timezone) {
            (Some(cron), zone) => Some(Box::new(Cron::new(&cron, zone.as_deref(), now)?)),
            (None, Some(_)) => return Err("timezone has a meaning only with cron".to_owned()),
            (None, None) => None,
        };
        let memo = memo_of(self.memo.unwrap_or_default());
        check_memo(&memo)?;
        let signal = self.signal.map(|SignalOptions { name, body }| Signal::new(name, Value::Inline(json(body))));
        if let Some(signal) = &signal {
            check_signal_name(&signal.name)?;
        }
        Ok(StartSpec {
            workflow,
            input: Document::new(json(self.input)),
            workflow_id: self.workflow_id,
            options,
            memo,
            delay: self.delay,
            signal,
            test: self.test,
            skips_queues: false,
            fingerprint: None,
        })
    }
}

/// Builds a memo from its fields. The values are copied, because a memo outlives the request that carried it.
pub fn memo_of(fields: BTreeMap<String, &RawValue>) -> Memo {
    fields.into_iter().map(|(name, json)| (name, Bytes::copy_from_slice(json.get().as_bytes()))).collect()
}

with_run_options! {
    struct WorkflowOptions {
        name: Name,
        #[serde(default)]
        triggers: Vec<crate::TriggerOptions>,
        #[serde(default)]
        read_only: bool,
        workflow_id: Option<Template>,
        concurrency: Option<serde_json::Value>,
        throttle: Option<Rate<Template>>,
        description: Option<String>,
        input_schema: Option<serde_json::Value>,
        step_defaults: Option<crate::StepDefaults>,
    }
}

impl Definition {
    pub fn parse(json: &str) -> Result<Self, String> {
        let declared: WorkflowOptions = parse_options(json)?;
        check_workflow_name(&declared.name)?;
        if declared.triggers.len() > TRIGGERS_MAX {
            return Err(format!("limit triggersPerWorkflow={TRIGGERS_MAX} was reached by {}", declared.triggers.len()));
        }
        let Rules { triggers, schedules, webhook } = Rules::of(&declared.name, &declared.triggers)?;
        let allows_reuse = declared.reuse_policy.is_none_or(|policy| policy == ReusePolicy::AllowDuplicate);
        for TriggerRule { event, signal, start, .. } in &triggers {
            // Such a policy needs a lookup in the store, and the end of a run has no sender that could make the lookup.
            if Topic::of(event).is_run_end() && !allows_reuse {
                return Err("a workflow with an error or runFinished trigger cannot have a reusePolicy".into());
            }
            match signal {
                Some(_) if declared.workflow_id.is_none() => {
                    return Err(
                        "a trigger with a signal needs the workflow's workflowId, to know whom to send it".into()
                    );
                }
                Some(signal) => check_signal_name(signal)?,
                None if *start => return Err("a trigger takes start only with signal".into()),
                None => {}
            }
        }
        let options = declared.run_options()?;
        let step_defaults = declared.step_defaults;
        if step_defaults.and_then(|defaults| defaults.timeout).is_some_and(|timeout| timeout.0.is_zero()) {
            return Err("stepDefaults.timeout must be longer than zero; leave it out for the default".into());
        }
        let WorkflowOptions { name, read_only, workflow_id, concurrency, throttle, description, .. } = declared;
        if let Some(text) = &description {
            check_length("description", text, DESCRIPTION_BYTES_MAX)?;
        }
        let input_schema = declared.input_schema.map(|schema| schema.to_string());
        if let Some(json) = &input_schema {
            check_length("inputSchema", json, SCHEMA_BYTES_MAX)?;
        }
        let concurrency =
            concurrency.map(|value| if value.is_number() { serde_json::json!({ "limit": value }) } else { value });
        let concurrency =
            concurrency.map(|value| parse_options(&value.to_string()).map_err(|why| format!("concurrency: {why}")));
        if throttle.as_ref().is_some_and(|throttle| throttle.period.0.is_zero()) {
            return Err("throttle.period must be longer than zero".into());
        }
        Ok(Self {
            name,
            triggers,
            read_only,
            workflow_id,
            options,
            listens: false,
            concurrency: concurrency.transpose()?,
            throttle,
            schedules,
            description,
            input_schema: input_schema.map(|json| Check::Schema(json.into())),
            webhook,
            is_flow: false,
            unnamed_steps: None,
            step_defaults,
        })
    }
}

/// Parses options from JSON that was generated from code. Errors leave out the line and column, which would mean
/// nothing to the user.
pub fn parse_options<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        let message = error.to_string();
        message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_faulty_option_is_named() {
        for (json, cause) in [
            (r#"{"conflictPolicy": "replace"}"#, "conflictPolicy: unknown variant `replace`"),
            (r#"{"runTimeout": "soon"}"#, "runTimeout: \"soon\" is not a duration"),
            (r#"{"runTimeout": 10}"#, "runTimeout: invalid type"),
            (r#"{"activeTimeout": "0s"}"#, "activeTimeout must be longer"),
            (r#"{"retry": {"attempts": 3}}"#, "unknown field `attempts`"),
            (r#"{"retry": {"backoffCoefficient": 0.5}}"#, "at least 1"),
            (r#"{"workflowId": ""}"#, "workflow id"),
            (r#"{"cron": "often"}"#, "not a cron expression"),
            (r#"{"timezone": "UTC"}"#, "only with cron"),
            (r#"{"memo": [1]}"#, "memo: invalid type"),
            (&format!(r#"{{"memo": {{"a": "{}"}}}}"#, "x".repeat(41_000)), "memoBytes=40960"),
        ] {
            let text = Bytes::copy_from_slice(json.as_bytes());
            let options = parse_options::<StartOptions>(str::from_utf8(&text).unwrap());
            let error = options.and_then(|options| options.launch("w".into(), &text, Timestamp(0))).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
