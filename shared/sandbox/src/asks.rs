//! The natives for steps that are not code. `js/natives.d.ts` describes them.

use std::sync::Arc;

use bytes::Bytes;
use rquickjs::{Ctx, Object, Result};
use stepwell_model::action::{Target, start_key};
use stepwell_model::{
    Acceptance, Ask, Document, Pattern, Signal, StartOptions, Timestamp, Value, check_event_name, check_length,
    check_signal_name, check_workflow_id, check_workflow_name, parse_options,
};

use crate::arguments::Text;
use crate::natives::{Maybe, duration, json_bytes, native};
use crate::sandbox::Inner;

const MESSAGE_BYTES_MAX: usize = 4096;

pub(crate) fn install<'js>(host: &Object<'js>, sandbox: &Arc<Inner>) -> Result<()> {
    let after = |now: Timestamp, millis: Maybe<f64>| millis.0.flatten().map(|millis| now + duration(millis));
    let or_null = |json| json_bytes(json).unwrap_or(Bytes::from_static(b"null"));
    native!(host, sandbox as inner, "callSleep", move |ctx: Ctx<'js>, name: Text<'js>, time: f64, relative: bool| {
        inner.ask(&ctx, &name, |_, now| {
            Ok(Ask::Sleep { until: if relative { now + duration(time) } else { Timestamp::from_millis(time) } })
        })
    });
    native!(host, sandbox as inner, "callWaitForSignal", move |ctx: Ctx<'js>, name: Text<'js>, timeout: Maybe<f64>| {
        inner.ask(&ctx, &name, |_, now| Ok(Ask::Signal { until: after(now, timeout) }))
    });
    native!(
        host,
        sandbox as inner,
        "callWaitForEvent",
        move |ctx: Ctx<'js>, name: Text<'js>, event: Text<'js>, wanted: Text<'js>, timeout: Maybe<f64>| {
            inner.ask(&ctx, &name, |_, now| {
                Ok(Ask::Event { pattern: Pattern::new(&event.get(), &wanted.get())?, until: after(now, timeout) })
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
            inner.ask(&ctx, &name, |_, now| {
                let message =
                    message.0.flatten().map(|message| message.get().into_owned()).filter(|message| !message.is_empty());
                message
                    .as_ref()
                    .map(|message| check_length("an approval's message", message, MESSAGE_BYTES_MAX))
                    .transpose()?;
                Ok(Ask::Approval { message, data: json_bytes(data).map(Value::Inline), until: after(now, timeout) })
            })
        }
    );
    native!(
        host,
        sandbox as inner,
        "callChild",
        move |ctx: Ctx<'js>, name: Text<'js>, workflow: Text<'js>, options: Text<'js>, awaited: bool| {
            inner.ask(&ctx, &name, |run, now| {
                let (workflow, text) = (workflow.get(), Bytes::from(options.get().into_owned()));
                check_workflow_name(&workflow)?;
                let options: StartOptions = parse_options(str::from_utf8(&text).expect("it was a string"))?;
                let key =
                    options.idempotency_key.as_ref().map(|key| start_key(&run.organization, &workflow, key.as_bytes()));
                Ok(Ask::Child { launch: Box::new(options.launch(workflow.into(), &text, now)?), key, awaited })
            })
        }
    );
    native!(
        host,
        sandbox as inner,
        "callEmit",
        move |ctx: Ctx<'js>, name: Text<'js>, event: Text<'js>, body: Maybe<Text<'js>>| {
            inner.ask(&ctx, &name, |_, _| {
                check_event_name(&event.get())?;
                Ok(Ask::Emit { event: event.get().into(), body: Document::new(or_null(body)) })
            })
        }
    );
    native!(
        host,
        sandbox as inner,
        "callSignal",
        move |ctx: Ctx<'js>,
              name: Text<'js>,
              id: Text<'js>,
              of_run: bool,
              signal: Text<'js>,
              body: Maybe<Text<'js>>| {
            inner.ask(&ctx, &name, |_, _| {
                let (id, name) = (id.get(), signal.get());
                check_workflow_id(&id).and(check_signal_name(&name))?;
                let target = match of_run {
                    true => Target::Run(id.parse().map_err(|_| format!("{id:?} is not a run's id"))?),
                    false => Target::WorkflowId(id.into_owned()),
                };
                Ok(Ask::Send { target, signal: Signal { name: name.into(), body: Value::Inline(or_null(body)) } })
            })
        }
    );
    Ok(())
}

impl Inner {
    fn ask(
        &self,
        ctx: &Ctx,
        name: &Text,
        make: impl FnOnce(&Acceptance, Timestamp) -> std::result::Result<Ask, String>,
    ) -> Result<u32> {
        self.call(ctx, "a step", |run, owner, now| {
            let ask = make(run.acceptance(), now).map_err(|why| format!("step {:?}: {why}", name.get()))?;
            run.call_ask(owner, &name.get(), ask, now)
        })
    }
}
