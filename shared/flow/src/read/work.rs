//! Reads the work steps, which run in attempts: `http`, `code`, `set`, `task` and `fail`.

use std::time::Duration;

use stepwell_model::{StepDefaults, TaskSpec, check_header, check_queue_name, parse_options};

use super::Reader;
use super::definition::locate_error;
use super::fault::{Fault, suggestion};
use super::fields::Fields;
use super::script::Role;
use super::steps::{duration, take_kind};
use super::yaml::{Kind, Node};
use crate::plan::{Action, AttemptOptions, Encoding, Http, Job, Piece, Template, Work};

const TIMEOUT: Duration = Duration::from_secs(30);
const TIMEOUT_MAX: Duration = Duration::from_secs(600);
const RETRIES_MAX: u32 = 5;
/// The order matters: the first three methods have no side effect, and the first two have no body.
const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];

impl Reader<'_> {
    pub(super) fn work_step(
        &mut self,
        id: &str,
        kind: &str,
        value: &Node,
        fields: &mut Fields,
    ) -> Result<Action, Fault> {
        let work = self.work(id, kind, value, fields)?;
        let options = attempt_options(fields, self.step_defaults)?;
        self.names.mark_complete(id);
        let undo = fields.take("undo").map(|node| {
            let mut fields = Fields::of(node, "undo")?;
            let result = self.names.add_variable("result");
            let (kind, value) = take_kind(&mut fields, &["http", "code"])?;
            let work = self.work(id, kind, value, &mut fields)?;
            fields.finish("undo").map(|()| (result, work))
        });
        Ok(Action::Work { work, options, undo: undo.transpose()? })
    }

    fn work(&mut self, id: &str, kind: &str, value: &Node, fields: &mut Fields) -> Result<usize, Fault> {
        self.secrets = Some(Default::default());
        self.has_key = true;
        let job = match kind {
            "http" => Job::Http(Box::new(self.http(fields)?)),
            "code" => Job::Code(self.bare(value, Role::Code)?),
            "task" => self.task(id, fields)?,
            "set" => Job::Set(self.template(value)?),
            _ => Job::Fail(self.checked(value.get("message").map_or(value, |entry| &entry.value), |_| Ok(()))?),
        };
        let secrets = self.secrets.take().into_iter().flatten().collect();
        self.works.push(Work { step: id.into(), location: self.file.location(fields.at), secrets, job });
        Ok(self.works.len() - 1)
    }

    fn task(&mut self, id: &str, fields: &mut Fields) -> Result<Job, Fault> {
        self.secrets = None;
        self.has_side_effects = true;
        let name = fields.take("name").map(Node::text).transpose()?.unwrap_or(id).into();
        let queue = self.checked(fields.require("queue")?, check_queue_name)?;
        let input = self.optional(fields.take("input"))?;
        let heartbeat = fields.take("heartbeat").map(|node| {
            let time = duration(node)?;
            TaskSpec::new("any", None, Some(time)).map(|_| time).map_err(|why| node.fault(why))
        });
        Ok(Job::Task { name, queue, input, heartbeat: heartbeat.transpose()? })
    }

    fn http(&mut self, fields: &mut Fields) -> Result<Http, Fault> {
        let body = fields.take_one_of(&["json", "form", "body"])?;
        let method = match fields.take("method") {
            Some(node) => {
                let method_name = node.text()?.to_ascii_uppercase();
                if !METHODS[..3].contains(&method_name.as_str()) {
                    self.has_side_effects = true;
                }
                if METHODS[..2].contains(&method_name.as_str())
                    && let Some((key, body)) = body
                {
                    return Err(
                        body.fault(format!("a {method_name} request has no `{key}`; use `query`, or another method"))
                    );
                }
                let unknown = || format!("`{method_name}` is not a method{}", suggestion(&method_name, METHODS));
                self.checked(node, |_| if METHODS.contains(&method_name.as_str()) { Ok(()) } else { Err(unknown()) })?
            }
            None if let Some((key, body)) = body => {
                return Err(body.fault(format!("with `{key}`, give a `method` such as POST")));
            }
            None => Template::Literal("\"GET\"".into()),
        };
        let node = fields.require("url")?;
        let url = self.pieces(node)?;
        match url.first() {
            Some(Piece::Literal(start)) if start.starts_with("http://") || start.starts_with("https://") => {}
            Some(Piece::Expression(_)) => {}
            _ => return Err(node.fault("a URL begins with https:// or http://")),
        }
        let encoding = |key| match key {
            "json" => Encoding::Json,
            "form" => Encoding::Form,
            _ => Encoding::Text,
        };
        let body = body.map(|(key, node)| Ok((encoding(key), self.template(node)?))).transpose()?;
        let accepted = fields.take("acceptStatus").map(|node| match &node.kind {
            Kind::List(statuses) => statuses.iter().map(statuses_of).collect(),
            _ => statuses_of(node).map(|range| vec![range]),
        });
        let query = self.optional(fields.take("query"))?;
        let headers = self.headers(fields)?;
        Ok(Http { method, url, query, headers, body, accepted: accepted.transpose()?.unwrap_or_default() })
    }

    pub(super) fn headers(&mut self, fields: &mut Fields) -> Result<Vec<(String, Template)>, Fault> {
        let Some(node) = fields.take("headers") else { return Ok(Vec::new()) };
        for header in node.map()? {
            check_header(&header.key, "").map_err(|why| Fault::new(header.at, why))?;
        }
        self.named_templates(Some(node))
    }
}

fn statuses_of(node: &Node) -> Result<(u16, u16), Fault> {
    let text = node.text()?.to_ascii_lowercase();
    let bound = |digit| text.replace('x', digit).parse().ok().filter(|status| (100..600).contains(status));
    bound("0").zip(bound("9")).ok_or_else(|| node.fault("expected a status such as 404 or 4xx here"))
}

fn attempt_options(fields: &mut Fields, defaults: StepDefaults) -> Result<AttemptOptions, Fault> {
    let timeout = fields.take("timeout").map(|node| match duration(node)? {
        time if time.is_zero() || time > TIMEOUT_MAX => {
            Err(node.fault("the timeout of work must be above zero, and at most 600s"))
        }
        time => Ok(time),
    });
    let rate_limit = fields
        .take("rateLimit")
        .map(|node| parse_options(&node.json().to_string()).map_err(|why| locate_error(node, &why)));
    let retries = fields.take("retries").map(|node| node.whole_number("retries", 0..=RETRIES_MAX)).transpose()?;
    let idempotent = fields.take("idempotent").map(Node::boolean).transpose()?;
    Ok(AttemptOptions {
        timeout: timeout.transpose()?.or(defaults.timeout.map(|span| span.0)).unwrap_or(TIMEOUT),
        retries: retries.or(defaults.retries).unwrap_or(0),
        backoff: fields.take("backoff").map(duration).transpose()?.or(defaults.backoff.map(|span| span.0)),
        idempotent: idempotent.or(defaults.idempotent).unwrap_or(false),
        rate_limit: rate_limit.transpose()?,
        retries_by_default: retries.is_none() && defaults.retries.is_some(),
    })
}

/// Reads a flow's `stepDefaults`, which have the same bounds as the options of its steps.
pub(super) fn step_defaults(root: &Node) -> Result<StepDefaults, Fault> {
    let Some(node) = root.get("stepDefaults").map(|entry| &entry.value).filter(|node| !node.json().is_null()) else {
        return Ok(StepDefaults::default());
    };
    attempt_options(&mut Fields::of(node, "stepDefaults")?, StepDefaults::default())?;
    parse_options(&node.json().to_string()).map_err(|why| locate_error(node, &why))
}
