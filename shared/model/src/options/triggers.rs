//! Parses a workflow's triggers as users write them, and sorts them into rules for topics and for schedules.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::time::Span;
use crate::{
    ANY_WORKFLOW, Cadence, CatchUp, Check, Cron, Digest, Name, ScheduleRule, Timestamp, Topic, TriggerRule, Webhook,
    check_event_name, check_length, check_schedule_name, check_secret_name, check_workflow_name, codec,
};

const INTERVAL_MIN: Duration = Duration::from_secs(1);
/// A schedule's input is limited so that a workflow with the largest allowed number of triggers still fits in a deploy.
const INPUT_BYTES_MAX: usize = 8 * 1024;
const FILTER_BYTES_MAX: usize = 1000;
const WATCHED_MAX: usize = 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a trigger such as { event: \"order.placed\" }")]
pub(crate) struct TriggerOptions {
    event: Option<Name>,
    webhook: Option<Webhook>,
    error: Option<Watched>,
    run_finished: Option<Watched>,
    r#if: Option<Name>,
    signal: Option<Name>,
    start: Option<bool>,
    cron: Option<String>,
    timezone: Option<String>,
    every: Option<Span>,
    name: Option<Name>,
    input: Option<Box<RawValue>>,
    catch_up: Option<CatchUp>,
}

/// The workflows whose runs a trigger is about.
#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a workflow's name, a list of names, or {} for any workflow"
)]
enum Watched {
    One(Name),
    Some(Vec<Name>),
    Any {},
}

#[derive(Default)]
pub(crate) struct Rules {
    pub triggers: Vec<TriggerRule>,
    pub schedules: Vec<ScheduleRule>,
    pub webhook: Option<Webhook>,
}

impl Rules {
    pub fn of(workflow: &str, triggers: &[TriggerOptions]) -> Result<Self, String> {
        let mut rules = Self::default();
        for (index, trigger) in triggers.iter().enumerate() {
            rules.add(workflow, trigger).map_err(|why| format!("triggers[{index}]: {why}"))?;
        }
        Ok(rules)
    }

    fn add(&mut self, workflow: &str, trigger: &TriggerOptions) -> Result<(), String> {
        trigger.check_fields()?;
        let topics = match trigger {
            TriggerOptions { event: Some(event), .. } => {
                check_event_name(event)?;
                vec![Topic::Event(event)]
            }
            TriggerOptions { error: Some(watched), .. } => watched.names(workflow)?.map(Topic::Error).collect(),
            TriggerOptions { run_finished: Some(watched), .. } => {
                watched.names(workflow)?.map(Topic::RunFinished).collect()
            }
            TriggerOptions { webhook: Some(webhook), .. } => {
                if let Some(signature) = &webhook.signature {
                    check_secret_name(&signature.secret)?;
                }
                if self.webhook.replace(webhook.clone()).is_some() {
                    return Err("a workflow can have only one webhook".to_owned());
                }
                vec![Topic::Webhook(workflow)]
            }
            _ => {
                let rule = trigger.schedule()?;
                if self.schedules.iter().any(|other| other.name == rule.name) {
                    return Err(format!("another schedule is named {:?}; give each a name of its own", rule.name));
                }
                self.schedules.push(rule);
                Vec::new()
            }
        };
        if let Some(filter) = &trigger.r#if {
            check_length("if", filter, FILTER_BYTES_MAX)?;
        }
        self.triggers.extend(topics.into_iter().map(|topic| TriggerRule {
            event: topic.name(),
            signal: trigger.signal.clone(),
            start: trigger.start == Some(true),
            filter: trigger.r#if.clone().map(Check::Filter),
        }));
        Ok(())
    }
}

impl Watched {
    fn names(&self, own: &str) -> Result<impl Iterator<Item = &str>, String> {
        let names = match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Some(names) if (1..=WATCHED_MAX).contains(&names.len()) => names,
            Self::Some(_) => return Err(format!("name 1 to {WATCHED_MAX} workflows, or write {{}} for any")),
            Self::Any {} => &[],
        };
        names.iter().try_for_each(|name| check_workflow_name(name))?;
        if names.iter().any(|name| name == own) {
            return Err("the end of a run never starts its own workflow; see `retry` and `cron`".to_owned());
        }
        Ok(names.iter().map(Name::as_str).chain(names.is_empty().then_some(ANY_WORKFLOW)))
    }
}

impl TriggerOptions {
    fn check_fields(&self) -> Result<(), String> {
        let cron = self.cron.is_some();
        let every = self.every.is_some();
        let others = [self.event.is_some(), self.webhook.is_some(), self.error.is_some(), self.run_finished.is_some()];
        if others.into_iter().chain([cron, every]).filter(|is_set| *is_set).count() != 1 {
            return Err("a trigger needs exactly one of event, webhook, cron, every, error and runFinished".to_owned());
        }
        let is_schedule = cron || every;
        let topics = "event, webhook, error or runFinished";
        let misplaced = [
            ("if", self.r#if.is_some() && is_schedule, topics),
            ("signal", self.signal.is_some() && is_schedule, topics),
            ("start", self.start.is_some() && is_schedule, topics),
            ("timezone", self.timezone.is_some() && !cron, "cron"),
            ("name", self.name.is_some() && !is_schedule, "cron or every"),
            ("input", self.input.is_some() && !is_schedule, "cron or every"),
            ("catchUp", self.catch_up.is_some() && !is_schedule, "cron or every"),
        ];
        match misplaced.into_iter().find(|(_, is_misplaced, _)| *is_misplaced) {
            Some((field, _, kind)) => Err(format!("{field} has a meaning only with {kind}")),
            None => Ok(()),
        }
    }

    fn schedule(&self) -> Result<ScheduleRule, String> {
        let (kind, cadence) = match self.every {
            Some(span) if span.0 < INTERVAL_MIN => return Err("every must be at least 1s".to_owned()),
            Some(span) => ("every", Cadence::Every(span)),
            // With no year field, an expression that has one tick has more for ever, so the current time is not needed.
            None => {
                let expression = self.cron.as_deref().unwrap_or_default();
                ("cron", Cadence::Cron(Cron::new(expression, self.timezone.as_deref(), Timestamp(0))?))
            }
        };
        let input = self.input.as_deref().map_or("null", RawValue::get);
        if input.len() > INPUT_BYTES_MAX {
            return Err(format!("limit scheduleInputBytes={INPUT_BYTES_MAX} was reached by {} bytes", input.len()));
        }
        // The default name comes from the schedule's content and not from its index, so that the schedule keeps its
        // identity when other triggers change.
        let content = || Digest::of(&[&codec::encode_for_hash(&cadence), input.as_bytes()]);
        let derived = || format!("{kind}-{:.6}", content().to_string());
        let name = self.name.clone().unwrap_or_else(|| derived().into());
        check_schedule_name(&name)?;
        Ok(ScheduleRule { name, cadence, input: input.to_owned().into(), catch_up: self.catch_up.unwrap_or_default() })
    }
}

#[cfg(test)]
mod tests {
    use crate::Definition;

    #[test]
    fn a_faulty_trigger_is_refused_with_its_cause() {
        for (trigger, cause) in [
            (r#"{"cron": "61 * * * *"}"#, "triggers[1]: \"61 * * * *\" is not a cron expression: "),
            (r#"{"cron": "0 0 30 2 *"}"#, "with a next time"),
            (r#"{"cron": "0 0 0 1 1 * 2020"}"#, "5 or 6 fields"),
            (r#"{"cron": "@daily", "timezone": "Mars"}"#, "\"Mars\" is not a time zone"),
            (r#"{"every": "often"}"#, "triggers[1].every: \"often\" is not a duration"),
            (r#"{"every": "999ms"}"#, "at least 1s"),
            (r#"{"every": "1m", "timezone": "UTC"}"#, "timezone has a meaning only with cron"),
            (r#"{"every": "1m", "signal": "go"}"#, "signal has a meaning only with event"),
            (r#"{"event": "e", "input": 1}"#, "input has a meaning only with cron or every"),
            (r#"{"every": "1m", "cron": "@daily"}"#, "exactly one of"),
            ("{}", "exactly one of"),
            (r#"{"every": "1m", "if": "input.a"}"#, "if has a meaning only with event"),
            (r#"{"event": "error of x"}"#, "not an event name"),
            (r#"{"error": "w"}"#, "never starts its own workflow"),
            (r#"{"error": []}"#, "name 1 to 20"),
            (r#"{"runFinished": {"workflow": "a"}}"#, "a list of names"),
            (r#"{"webhook": {}}, {"webhook": {}}"#, "only one webhook"),
            (r#"{"webhook": {"signature": {"scheme": "md5", "secret": "S"}}}"#, "unknown variant `md5`"),
            (r#"{"every": "1m", "catchUp": "some"}"#, "unknown variant `some`"),
            (r#"{"every": "1m", "name": "a/b"}"#, "not a schedule's name"),
            (r#"{"every": "60m"}"#, "another schedule is named"),
            (&format!(r#"{{"every": "1m", "input": "{}"}}"#, "x".repeat(8191)), "scheduleInputBytes=8192"),
        ] {
            let json = format!(r#"{{"name": "w", "triggers": [{{"every": "1h"}}, {trigger}]}}"#);
            let error = Definition::parse(&json).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
