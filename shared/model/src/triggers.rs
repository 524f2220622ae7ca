//! A workflow's triggers as users write them, sorted into events and schedules.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::catalog::check_schedule_name;
use crate::time::Span;
use crate::{CatchUp, Cron, Digest, Name, Rhythm, ScheduleRule, Timestamp, TriggerRule, codec};

const INTERVAL_MIN: Duration = Duration::from_secs(1);
/// So that a workflow with every trigger it may have still fits in a deploy.
const INPUT_BYTES_MAX: usize = 8 * 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a trigger such as { event: \"order.placed\" }")]
pub(crate) struct TriggerOptions {
    event: Option<Name>,
    signal: Option<Name>,
    start: Option<bool>,
    cron: Option<String>,
    timezone: Option<String>,
    every: Option<Span>,
    name: Option<Name>,
    input: Option<Box<RawValue>>,
    catch_up: Option<CatchUp>,
}

pub(crate) fn rules(given: &[TriggerOptions]) -> Result<(Vec<TriggerRule>, Vec<ScheduleRule>), String> {
    let (mut events, mut schedules) = (Vec::new(), Vec::<ScheduleRule>::new());
    for (place, trigger) in given.iter().enumerate() {
        let placed = |why| format!("triggers[{place}]: {why}");
        trigger.check_fields().map_err(placed)?;
        if let Some(event) = trigger.event.clone() {
            events.push(TriggerRule { event, signal: trigger.signal.clone(), start: trigger.start == Some(true) });
            continue;
        }
        let rule = trigger.schedule().map_err(placed)?;
        if schedules.iter().any(|other| other.name == rule.name) {
            return Err(placed(format!("another schedule is named {:?}; give each a name of its own", rule.name)));
        }
        schedules.push(rule);
    }
    Ok((events, schedules))
}

impl TriggerOptions {
    fn check_fields(&self) -> Result<(), String> {
        let (event, cron, every) = (self.event.is_some(), self.cron.is_some(), self.every.is_some());
        if [event, cron, every].into_iter().filter(|given| *given).count() != 1 {
            return Err("a trigger needs exactly one of event, cron and every".to_owned());
        }
        let misplaced = [
            ("signal", self.signal.is_some() && !event, "event"),
            ("start", self.start.is_some() && !event, "event"),
            ("timezone", self.timezone.is_some() && !cron, "cron"),
            ("name", self.name.is_some() && event, "cron or every"),
            ("input", self.input.is_some() && event, "cron or every"),
            ("catchUp", self.catch_up.is_some() && event, "cron or every"),
        ];
        match misplaced.into_iter().find(|(_, is_misplaced, _)| *is_misplaced) {
            Some((field, _, kind)) => Err(format!("{field} has a meaning only with {kind}")),
            None => Ok(()),
        }
    }

    fn schedule(&self) -> Result<ScheduleRule, String> {
        let (kind, rhythm) = match self.every {
            Some(span) if span.0 < INTERVAL_MIN => return Err("every must be at least 1s".to_owned()),
            Some(span) => ("every", Rhythm::Every(span)),
            // With no year field, an expression that has one time has more for ever, so no clock is needed.
            None => {
                let expression = self.cron.as_deref().unwrap_or_default();
                ("cron", Rhythm::Cron(Cron::new(expression, self.timezone.as_deref(), Timestamp(0))?))
            }
        };
        let input = self.input.as_deref().map_or("null", RawValue::get);
        if input.len() > INPUT_BYTES_MAX {
            return Err(format!("limit scheduleInputBytes={INPUT_BYTES_MAX} was reached by {} bytes", input.len()));
        }
        // By its content and not its place, so that it stays the same schedule when its neighbours change.
        let derived = || format!("{kind}-{:.6}", Digest::of(&[&codec::encode(&rhythm), input.as_bytes()]).to_string());
        let name = self.name.clone().unwrap_or_else(|| derived().into());
        check_schedule_name(&name)?;
        Ok(ScheduleRule { name, rhythm, input: input.to_owned().into(), catch_up: self.catch_up.unwrap_or_default() })
    }
}

#[cfg(test)]
mod tests {
    use crate::Definition;

    #[test]
    fn a_faulty_schedule_is_refused_with_its_cause() {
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
