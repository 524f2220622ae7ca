//! Reads what all steps have in common, and the steps that wait or communicate with other runs.

use std::time::Duration;

use stepwell_model::time::parse_duration;
use stepwell_model::{Digest, Timestamp, check_event_name, check_signal_name, check_workflow_name};

use super::Reader;
use super::fault::{Fault, suggestion};
use super::fields::Fields;
use super::yaml::{Kind, Node};
use crate::plan::{Action, Slot, Step, Template};

const STEPS_MAX: usize = 1000;

/// Each kind of step, with the option that its short form sets. A kind that has no options accepts any value.
const KINDS: [(&str, Option<&str>); 16] = [
    ("http", Some("url")),
    ("code", None),
    ("set", None),
    ("task", Some("queue")),
    ("fail", None),
    ("delay", Some("for")),
    ("approval", Some("message")),
    ("waitForEvent", Some("event")),
    ("waitForSignal", Some("name")),
    ("call", Some("workflow")),
    ("emit", Some("event")),
    ("respond", Some("body")),
    ("switch", Some("value")),
    ("forEach", Some("items")),
    ("while", Some("condition")),
    ("parallel", None),
];

/// Finds the step's kind, and adds the options of that kind to the step's own fields. Returns the kind and its value.
pub(super) fn take_kind<'a>(fields: &mut Fields<'a>, kinds: &[&str]) -> Result<(&'a str, &'a Node), Fault> {
    let missing = || format!("a step needs one of `{}`", kinds.join("`, `"));
    let (kind, value) = fields.take_one_of(kinds)?.ok_or_else(|| Fault::new(fields.at, missing()))?;
    match (KINDS.iter().find(|(other, _)| *other == kind).and_then(|(_, main)| *main), &value.kind) {
        (None, _) => {}
        (Some(_), Kind::Map(_) | Kind::Null) => fields.add_all(value, kind)?,
        (Some(_), Kind::List(_)) if kind == "switch" => fields.add("cases", value.span.start, value)?,
        (Some(main), _) => fields.add(main, value.span.start, value)?,
    }
    Ok((kind, value))
}

pub(super) fn duration(node: &Node) -> Result<Duration, Fault> {
    parse_duration(node.text()?).map_err(|why| node.fault(why))
}

impl Reader<'_> {
    /// Reads a list of steps. It records the fault of a single step and continues with the next step.
    pub(super) fn steps(&mut self, node: &Node) -> Result<Vec<Step>, Fault> {
        let mut steps = Vec::new();
        for node in node.list()? {
            if self.kinds.values().sum::<usize>() >= STEPS_MAX {
                return Err(node.fault(format!("limit stepsPerFlow={STEPS_MAX} was reached")));
            }
            let within = self.names.within.len();
            let variables = self.names.variables.len();
            match self.step(node) {
                Ok(step) => steps.push(step),
                Err(fault) => self.faults.push(fault),
            }
            self.names.within.truncate(within);
            self.names.variables.truncate(variables);
            self.secrets = None;
            self.has_key = false;
        }
        Ok(steps)
    }

    fn step(&mut self, node: &Node) -> Result<Step, Fault> {
        let mut fields = Fields::of(node, "step")?;
        let (kind, value) = take_kind(&mut fields, &KINDS.map(|(kind, _)| kind))?;
        let count = *self.kinds.entry(kind.to_owned()).and_modify(|count| *count += 1).or_insert(1);
        let id = fields.take("id").map(id).transpose()?.unwrap_or_else(|| {
            let name = format!("{kind} {count}");
            self.unnamed = Some(self.unnamed.unwrap_or(Digest::of(&[])).derive(&[name.as_bytes()]));
            name
        });
        let slot = self.names.declare(&id, fields.at)?;
        let location = self.file.location(fields.at);
        fields.take("description");
        let condition = self.condition(fields.take("if"))?;

        let within = self.names.within.len();
        let variables = self.names.variables.len();
        let is_work = matches!(kind, "http" | "code" | "set" | "fail" | "task");
        let takes_timeout = !is_work && !matches!(kind, "delay" | "emit" | "respond");
        let timeout = if takes_timeout { fields.take("timeout") } else { None };
        let timeout = timeout.map(|node| self.checked(node, |text| parse_duration(text).map(drop))).transpose()?;
        let action = match kind {
            _ if is_work => self.work_step(&id, kind, value, &mut fields)?,
            "switch" | "forEach" | "while" | "parallel" => self.container((&id, slot), kind, value, &mut fields)?,
            _ => self.command_step(&id, kind, &mut fields)?,
        };
        self.names.within.truncate(within);
        self.names.variables.truncate(variables);
        self.names.mark_complete(&id);
        let on_error = fields.take("onError").map(|node| self.on_error(node)).transpose()?.flatten();
        fields.finish(kind)?;
        Ok(Step { id: id.into(), location, slot, condition, timeout, action, on_error })
    }

    fn on_error(&mut self, node: &Node) -> Result<Option<(Slot, Vec<Step>)>, Fault> {
        self.has_key = false;
        let slot = self.names.add_variable("error");
        Ok(self.steps_or_keyword(node, "onError", ["stop", "continue"])?.map(|steps| (slot, steps)))
    }

    /// Reads a list of steps or one of two words. The first word yields `None`, and the second yields an empty list.
    fn steps_or_keyword(&mut self, node: &Node, key: &str, words: [&str; 2]) -> Result<Option<Vec<Step>>, Fault> {
        match node.scalar() {
            Some(word) if words.contains(&word) => Ok((word == words[1]).then(Vec::new)),
            Some(word) => Err(node.fault(format!(
                "`{key}` takes a list of steps or a word, but not `{word}`{}",
                suggestion(word, words)
            ))),
            None => self.steps(node).map(Some),
        }
    }

    /// Reads a text. If the text has no expression, it must pass `check` now.
    pub(super) fn checked(
        &mut self,
        node: &Node,
        check: impl Fn(&str) -> Result<(), String>,
    ) -> Result<Template, Fault> {
        match node.text()? {
            text if text.contains("${{") => self.template(node),
            text => check(text)
                .map(|()| Template::Literal(serde_json::json!(text).to_string().into()))
                .map_err(|why| node.fault(why)),
        }
    }

    fn command_step(&mut self, id: &str, kind: &str, fields: &mut Fields) -> Result<Action, Fault> {
        self.has_key = true;
        if matches!(kind, "call" | "emit") {
            self.has_side_effects = true;
        }
        Ok(match kind {
            "delay" => match fields.take_one_of(&["for", "until"])? {
                Some(("for", time)) => Action::Delay(self.checked(time, |text| parse_duration(text).map(drop))?),
                Some((_, time)) => Action::DelayUntil(self.checked(time, |text| text.parse::<Timestamp>().map(drop))?),
                None => return Err(Fault::new(fields.at, "`delay` needs a duration such as 10m, or `until`")),
            },
            "approval" => {
                let message = self.optional(fields.take("message"))?;
                let data = self.optional(fields.take("data"))?;
                self.names.mark_complete(id);
                self.has_key = false;
                let on_reject =
                    fields.take("onReject").map(|node| self.steps_or_keyword(node, "onReject", ["continue", "stop"]));
                Action::Approval { message, data, on_reject: on_reject.unwrap_or(Ok(Some(Vec::new())))? }
            }
            "waitForEvent" => Action::WaitForEvent {
                event: self.checked(fields.require("event")?, check_event_name)?,
                fields: self.named_templates(fields.take("match"))?,
            },
            "waitForSignal" => {
                let name = fields.take("name").map(Node::text).transpose()?.unwrap_or(id);
                check_signal_name(name).map_err(|why| Fault::new(fields.at, why))?;
                if name.contains("${{") {
                    return Err(Fault::new(fields.at, "a signal's name cannot hold an expression"));
                }
                Action::WaitForSignal(name.into())
            }
            "call" => self.call(fields)?,
            "emit" => Action::Emit {
                event: self.checked(fields.require("event")?, check_event_name)?,
                body: self.optional(fields.take("body"))?,
            },
            _ => Action::Respond {
                status: self.optional(fields.take("status"))?,
                headers: self.headers(fields)?,
                body: self.optional(fields.take("body"))?,
            },
        })
    }

    fn call(&mut self, fields: &mut Fields) -> Result<Action, Fault> {
        let workflow = self.checked(fields.require("workflow")?, check_workflow_name)?;
        let [awaited, queues] = ["wait", "queue"].map(|key| fields.take(key).map(Node::boolean).transpose());
        let mut options = Vec::new();
        for (key, node) in super::fields::keys("call").filter_map(|key| Some((key, fields.take(key)?))) {
            let json = serde_json::json!({ key: node.json() }).to_string();
            if !json.contains("${{") {
                stepwell_model::parse_options::<stepwell_model::StartOptions>(&json)
                    .map_err(|why| super::definition::locate_error(node, &why))?;
            }
            options.push((key.to_owned(), self.template(node)?));
        }
        let awaited = awaited?.unwrap_or(true);
        let queues = queues?.unwrap_or(false);
        Ok(Action::Call { workflow, options: Template::Object(options), awaited, queues })
    }
}

fn id(node: &Node) -> Result<String, Fault> {
    let id = node.text()?;
    let is_allowed = |c: char| c.is_alphanumeric() || "_- ".contains(c);
    if (1..=128).contains(&id.len()) && id.chars().all(is_allowed) {
        Ok(id.to_owned())
    } else {
        Err(node.fault("an id has 1 to 128 letters, digits, _, - and spaces"))
    }
}
