//! Executes the steps that wait, or that communicate with other runs or with the caller.

use std::time::Duration;

use bytes::Bytes;
use stepwell_context::{Call, Owner, StepCall};
use stepwell_model::time::parse_duration;
use stepwell_model::{Pattern, StepCommand, Timestamp};

use super::calls::{Exit, Group, Outcome};
use super::{Machine, Scope};
use crate::json::{Joiner, Json};
use crate::plan::{Action, Step};

impl Machine {
    pub(super) async fn command(
        &self,
        step: &Step,
        timeout: Option<Duration>,
        scope: &mut Scope,
        group: &Group<'_>,
    ) -> Outcome {
        let call = self.start_command(step, timeout, scope).map_err(|why| self.fault(step, why))?;
        let result = self.result(call, group).await?;
        match &step.action {
            Action::Approval { on_reject: Some(steps), .. }
                if result
                    .as_ref()
                    .and_then(|approval| approval.get("decision"))
                    .is_none_or(|decision| decision.plain() != "approved") =>
            {
                scope[step.slot] = result.clone();
                self.steps(steps, scope, group, false).await?;
                Err(Exit::Complete(result))
            }
            Action::WaitForEvent { .. } | Action::WaitForSignal(_) => Ok(result.or_else(|| Some(Json::of(&())))),
            _ => Ok(result),
        }
    }

    fn start_command(&self, step: &Step, timeout: Option<Duration>, scope: &Scope) -> Result<Call, String> {
        let name = if let Action::WaitForSignal(name) = &step.action { name } else { &step.id };
        let render = self.render(scope);
        let now = self.context.lock().start_of_wait(name, Timestamp::now());
        let until = timeout.map(|timeout| now + timeout);
        let json = |template| Ok::<Option<Bytes>, String>(render.optional(template)?.map(|value| value.text().clone()));
        let command = match &step.action {
            Action::Delay(time) => StepCommand::Sleep { until: now + parse_duration(&render.text(time)?)? },
            Action::DelayUntil(time) => StepCommand::Sleep { until: render.text(time)?.parse()? },
            Action::Approval { message, data, .. } => StepCommand::approval(
                message.as_ref().map(|message| render.text(message)).transpose()?,
                json(data)?,
                until,
            )?,
            Action::WaitForEvent { event, fields: templates } => {
                let mut fields = Joiner::new(b'{', self.value_bytes);
                for (path, template) in templates {
                    // If the field were left out, the pattern would match an event that is meant for any other run.
                    let value =
                        render.value(template)?.ok_or_else(|| format!("the match for {path:?} has no value"))?;
                    fields.add(Some(path), Some(&value))?;
                }
                StepCommand::Event { pattern: Pattern::new(&render.text(event)?, &fields.finish().plain())?, until }
            }
            Action::WaitForSignal(_) => StepCommand::Signal { until },
            Action::Call { workflow, options, awaited, queues } => {
                let workflow = render.text(workflow)?;
                let options = render.value(options)?.expect("an object has a value");
                let mut command = StepCommand::child(
                    &self.context.lock().acceptance().organization,
                    &workflow,
                    options.text(),
                    *awaited,
                    now,
                )?;
                if let StepCommand::Child { launch, .. } = &mut command {
                    launch.skips_queues = !queues;
                }
                command
            }
            Action::Emit { event, body } => StepCommand::emit(&render.text(event)?, json(body)?)?,
            Action::Respond { status, headers, body } => {
                let headers: std::collections::BTreeMap<_, _> = render.headers(headers)?.into_iter().collect();
                let mut response = Joiner::new(b'{', self.value_bytes);
                response.add(Some("status"), render.optional(status)?.as_ref())?;
                response.add(Some("headers"), Some(&Json::of(&headers)))?;
                response.add(Some("body"), render.optional(body)?.as_ref())?;
                let response = response.finish().text().clone();
                return self.call(|context, now| {
                    context.call_step(Owner::Workflow, &step.id, StepCall::Respond(response), now)
                });
            }
            _ => unreachable!("the others do work or hold steps"),
        };
        self.call(|context, now| context.call_step(Owner::Workflow, name, StepCall::Command(command), now))
    }
}
