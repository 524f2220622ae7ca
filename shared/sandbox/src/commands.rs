//! The natives for the steps that send a step command or a response and run no code. `js/natives.d.ts` describes them.

use std::sync::Arc;

use bytes::Bytes;
use rquickjs::{Ctx, Object, Result};
use stepwell_context::StepCall;
use stepwell_model::{
    Acceptance, Pattern, Signal, StepCommand, Target, Timestamp, Value, check_signal_name, check_workflow_id,
};

use crate::arguments::Text;
use crate::natives::{Maybe, duration, json_bytes, native};
use crate::sandbox::Inner;

pub(crate) fn install<'js>(host: &Object<'js>, sandbox: &Arc<Inner>) -> Result<()> {
    let after = |now: Timestamp, millis: Maybe<f64>| millis.0.flatten().map(|millis| now + duration(millis));
    let or_null = |json| json_bytes(json).unwrap_or(Bytes::from_static(b"null"));
    native!(host, sandbox as inner, "callSleep", move |ctx: Ctx<'js>, name: Text<'js>, time: f64, relative: bool| {
        inner.call_command(&ctx, &name, |_, now| {
            Ok(StepCommand::Sleep { until: if relative { now + duration(time) } else { Timestamp::from_millis(time) } })
        })
    });
    native!(host, sandbox as inner, "callWaitForSignal", move |ctx: Ctx<'js>, name: Text<'js>, timeout: Maybe<f64>| {
        inner.call_command(&ctx, &name, |_, now| Ok(StepCommand::Signal { until: after(now, timeout) }))
    });
    native!(
        host,
        sandbox as inner,
        "callWaitForEvent",
        move |ctx: Ctx<'js>, name: Text<'js>, event: Text<'js>, match_json: Text<'js>, timeout: Maybe<f64>| {
            inner.call_command(&ctx, &name, |_, now| {
                Ok(StepCommand::Event {
                    pattern: Pattern::new(&event.get(), &match_json.get())?,
                    until: after(now, timeout),
                })
            })
        }
    );
    native!(
        host,
        sandbox as inner,
        "callApproval",
        move |ctx: Ctx<'js>,
              name: Text<'js>,
              message: Maybe<Text<'js>>,
              data: Maybe<Text<'js>>,
              timeout: Maybe<f64>| {
            inner.call_command(&ctx, &name, |_, now| {
                StepCommand::approval(
                    message.0.flatten().map(|message| message.get().into_owned()),
                    json_bytes(data),
                    after(now, timeout),
                )
            })
        }
    );
    native!(
        host,
        sandbox as inner,
        "callChild",
        move |ctx: Ctx<'js>, name: Text<'js>, workflow: Text<'js>, options: Text<'js>, awaited: bool| {
            inner.call_command(&ctx, &name, |run, now| {
                StepCommand::child(&run.organization, &workflow.get(), &options.get().into_owned().into(), awaited, now)
            })
        }
    );
    native!(
        host,
        sandbox as inner,
        "callEmit",
        move |ctx: Ctx<'js>, name: Text<'js>, event: Text<'js>, body: Maybe<Text<'js>>| {
            inner.call_command(&ctx, &name, |_, _| StepCommand::emit(&event.get(), json_bytes(body)))
        }
    );
    native!(
        host,
        sandbox as inner,
        "callSignal",
        move |ctx: Ctx<'js>,
              name: Text<'js>,
              id: Text<'js>,
              is_run_id: bool,
              signal: Text<'js>,
              body: Maybe<Text<'js>>| {
            inner.call_command(&ctx, &name, |_, _| {
                let id = id.get();
                let name = signal.get();
                check_workflow_id(&id).and(check_signal_name(&name))?;
                let target = if is_run_id {
                    Target::Run(id.parse().map_err(|_| format!("{id:?} is not a run's id"))?)
                } else {
                    Target::WorkflowId(id.into_owned())
                };
                Ok(StepCommand::Send { target, signal: Signal::new(name.into(), Value::Inline(or_null(body))) })
            })
        }
    );
    native!(host, sandbox as inner, "callRespond", move |ctx: Ctx<'js>, name: Text<'js>, response: Text<'js>| {
        inner.call(&ctx, "a step", |run, owner, now| {
            run.call_step(owner, &name.get(), StepCall::Respond(response.get().into_owned().into()), now)
        })
    });
    Ok(())
}

impl Inner {
    /// Calls a step with the step command that `make` builds from the time at which the step's wait starts.
    fn call_command(
        &self,
        ctx: &Ctx,
        name: &Text,
        make: impl FnOnce(&Acceptance, Timestamp) -> std::result::Result<StepCommand, String>,
    ) -> Result<u32> {
        self.call(ctx, "a step", |run, owner, now| {
            let command = make(run.acceptance(), run.start_of_wait(&name.get(), now))
                .map_err(|why| format!("step {:?}: {why}", name.get()))?;
            run.call_step(owner, &name.get(), StepCall::Command(command), now)
        })
    }
}
