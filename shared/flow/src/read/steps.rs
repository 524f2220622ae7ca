//! What all steps have in common, and the steps that wait or reach other runs.

use std::time::Duration;

use stepwell_model::time::parse_duration;
use stepwell_model::{Digest, Timestamp, check_event_name, check_signal_name, check_workflow_name};

use super::Reader;
use super::fault::{Fault, suggestion};
use super::fields::Fields;
use super::yaml::{Kind, Node};
use crate::plan::{Action, Slot, Step, Template};

const STEPS_MAX: usize = 1000;

/// Each kind, with the option that its short form gives. One that has no options takes any value.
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

/// Finds the step's kind, and puts that kind's options among the step's own.
pub(super) fn open<'a>(fields: &mut Fields<'a>, kinds: &[&str]) -> Result<(&'a str, &'a Node), Fault> {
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
    /// It notes the faults of single steps, and goes on.
    pub(super) fn steps(&mut self, node: &Node) -> Result<Vec<Step>, Fault> {
        let mut steps = Vec::new();
        for node in node.list()? {
            if self.kinds.values().sum::<usize>() >= STEPS_MAX {
                return Err(node.fault(format!("limit stepsPerFlow={STEPS_MAX} was reached")));
            }
            let (within, variables) = (self.names.within.len(), self.names.variables.len());
            match self.step(node) {
                Ok(step) => steps.push(step),
                Err(fault) => self.faults.push(fault),
            }
            self.names.within.truncate(within);
            self.names.variables.truncate(variables);
            (self.secrets, self.has_key) = (None, false);
        }
        Ok(steps)
    }

    fn step(&mut self, node: &Node) -> Result<Step, Fault> {
        let mut fields = Fields::of(node, "step")?;
        let (kind, value) = open(&mut fields, &KINDS.map(|(kind, _)| kind))?;
        let count = *self.kinds.entry(kind.to_owned()).and_modify(|count| *count += 1).or_insert(1);
        let id = fields.take("id").map(id).transpose()?.unwrap_or_else(|| {
            let name = format!("{kind} {count}");
            self.unnamed = Some(self.unnamed.unwrap_or(Digest::of(&[])).derive(&[name.as_bytes()]));
            name
        });
        let (slot, place) = (self.names.declare(&id, fields.at)?, self.file.place(fields.at));
        fields.take("description");
        let condition = self.condition(fields.take("if"))?;

        let (within, variables) = (self.names.within.len(), self.names.variables.len());
        let is_work = matches!(kind, "http" | "code" | "set" | "fail" | "task");
        let takes_timeout = !is_work && !matches!(kind, "delay" | "emit" | "respond");
        let timeout = takes_timeout.then(|| fields.take("timeout")).flatten();
        let timeout = timeout.map(|node| self.checked(node, |text| parse_duration(text).map(drop))).transpose()?;
        let action = match kind {
            _ if is_work => self.work_step(&id, kind, value, &mut fields)?,
            "switch" | "forEach" | "while" | "parallel" => self.container((&id, slot), kind, value, &mut fields)?,
            _ => self.ask(&id, kind, &mut fields)?,
        };
        self.names.within.truncate(within);
        self.names.variables.truncate(variables);
        self.names.has_read_through(&id);
        let on_error = fields.take("onError").map(|node| self.on_error(node)).transpose()?.flatten();
        fields.finish(kind)?;
        Ok(Step { id: id.into(), place, slot, condition, timeout, action, on_error })
    }

    fn on_error(&mut self, node: &Node) -> Result<Option<(Slot, Vec<Step>)>, Fault> {
        self.has_key = false;
        let slot = self.names.add_variable("error");
        Ok(self.choice(node, "onError", ["stop", "continue"])?.map(|steps| (slot, steps)))
    }

    /// A list of steps, or one of two words: for nothing, and for no steps.
    fn choice(&mut self, node: &Node, key: &str, words: [&str; 2]) -> Result<Option<Vec<Step>>, Fault> {
        match node.scalar() {
            Some(word) if words.contains(&word) => Ok((word == words[1]).then(Vec::new)),
            Some(word) => Err(node.fault(format!(
                "`{key}` takes a list of steps or a word, but not `{word}`{}",
                suggestion(word, words)
            ))),
            None => self.steps(node).map(Some),
        }
    }

    /// Text, which must pass `check` now unless it has an expression.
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

    fn ask(&mut self, id: &str, kind: &str, fields: &mut Fields) -> Result<Action, Fault> {
        self.has_key = true;
        self.changes_something |= matches!(kind, "call" | "emit");
        Ok(match kind {
            "delay" => match fields.take_one_of(&["for", "until"])? {
                Some(("for", time)) => Action::Delay(self.checked(time, |text| parse_duration(text).map(drop))?),
                Some((_, time)) => Action::DelayUntil(self.checked(time, |text| text.parse::<Timestamp>().map(drop))?),
                None => return Err(Fault::new(fields.at, "`delay` needs a duration such as 10m, or `until`")),
            },
            "approval" => {
                let (message, data) = (self.optional(fields.take("message"))?, self.optional(fields.take("data"))?);
                self.names.has_read_through(id);
                self.has_key = false;
                let on_reject = fields.take("onReject").map(|node| self.choice(node, "onReject", ["continue", "stop"]));
                Action::Approval { message, data, on_reject: on_reject.unwrap_or(Ok(Some(Vec::new())))? }
            }
            "waitForEvent" => Action::WaitForEvent {
                event: self.checked(fields.need("event")?, check_event_name)?,
                wanted: self.named_templates(fields.take("match"))?,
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
                event: self.checked(fields.need("event")?, check_event_name)?,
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
        let workflow = self.checked(fields.need("workflow")?, check_workflow_name)?;
        let [awaited, queues] = ["wait", "queue"].map(|key| fields.take(key).map(Node::boolean).transpose());
        let mut options = Vec::new();
        for (key, node) in super::fields::keys("call").filter_map(|key| Some((key, fields.take(key)?))) {
            let json = serde_json::json!({ key: node.json() }).to_string();
            if !json.contains("${{") {
                stepwell_model::parse_options::<stepwell_model::StartOptions>(&json)
                    .map_err(|why| super::definition::placed(node, &why))?;
            }
            options.push((key.to_owned(), self.template(node)?));
        }
        let (awaited, queues) = (awaited?.unwrap_or(true), queues?.unwrap_or(false));
        Ok(Action::Call { workflow, options: Template::Object(options), awaited, queues })
    }
}

fn id(node: &Node) -> Result<String, Fault> {
    let (id, is_allowed) = (node.text()?, |c: char| c.is_alphanumeric() || "_- ".contains(c));
    match (1..=128).contains(&id.len()) && id.chars().all(is_allowed) {
        true => Ok(id.to_owned()),
        false => Err(node.fault("an id has 1 to 128 letters, digits, _, - and spaces")),
    }
}
