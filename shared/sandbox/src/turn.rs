//! One turn of a sandbox: doing what the run's context asks until it has nothing more, or it is time for a pause.

use std::time::Duration;

use bytes::Bytes;
use rquickjs::{Ctx, IntoJs, Object, TypedArray, Value as JsValue};
use stepwell_context::{Action, Handle, Idle, News, Owner};
use stepwell_flow::Interpreter;
use stepwell_model::{Failure, Timestamp, Value};

use crate::flow::FlowHost;
use crate::guard::{Stretch, uptime};
use crate::sandbox::{Inner, call};
use crate::{Sandbox, SharedContext};

/// Then other runs get the thread, at the next point between steps.
const TURN_TIME: Duration = Duration::from_millis(5);
/// How long code of a try that is over, such as a listener to its abort signal, may run at a time.
const AFTERLIFE: Duration = Duration::from_secs(1);

type Sieve<'a> = dyn FnMut(&SharedContext, Action) -> Option<Action> + 'a;

#[derive(Debug, PartialEq)]
pub enum Turn {
    /// There is more to do at once.
    Paused,
    Idle(Idle),
}

impl Sandbox {
    /// Blocks while code runs. A limit that is reached fails the run in its context.
    pub fn turn(&mut self) -> Turn {
        self.turn_through(&mut |_, action| Some(action))
    }

    /// `sieve` sees each action before the code does, and may carry it out in the code's place.
    pub fn turn_through(&mut self, sieve: &mut Sieve) -> Turn {
        let (run, started) = {
            let mut session = self.inner.session.lock();
            session.meter.begin_turn();
            (session.run.clone().expect("a run is attached"), std::mem::replace(&mut session.started, true))
        };
        let began = uptime();
        if started {
            self.warm()
        } else {
            self.start(&run)
        }
        let turn = loop {
            match self.act(&run, sieve) {
                Err(idle) => break Turn::Idle(idle),
                Ok(()) if uptime() - began > TURN_TIME || run.lock().has_much_output() => break Turn::Paused,
                Ok(()) => {}
            }
        };
        self.inner.session.lock().meter.end_turn();
        turn
    }

    fn start(&mut self, run: &SharedContext) {
        let inner = &self.inner;
        if !self.preloaded
            && let Err(error) = self.context.with(|ctx| inner.load(&ctx))
        {
            let failure = inner.failure().unwrap_or_else(|| error.into_thrown(&inner.program).failure);
            return run.lock().crash(failure, Timestamp::now());
        }
        if let Some(flow) = &inner.program.flow {
            inner.session.lock().meter.begin_stretch(Stretch::Workflow);
            let host = Box::new(FlowHost::new(self.context.clone(), inner.clone(), run.clone()));
            self.flow = Some(Interpreter::start(flow.clone(), run.clone(), host, inner.limits.value_bytes));
            return;
        }
        let arguments = {
            let run = run.lock();
            let Value::Inline(input) = &run.acceptance().source.input else {
                unreachable!("a context is given its input inline")
            };
            (Json(input.clone()), run.description())
        };
        self.context
            .with(|ctx| inner.stretch(&ctx, Owner::Workflow, Stretch::Workflow, || call(&ctx, "start", arguments)));
    }

    /// Does one thing.
    fn act(&mut self, run: &SharedContext, sieve: &mut Sieve) -> Result<(), Idle> {
        let inner = &self.inner;
        if inner.watch.is_killed() {
            // With no failure, it was killed from outside, where the run is dealt with.
            inner.failure().inspect(|failure| run.lock().crash(failure.clone(), Timestamp::now()));
            return Err(Idle::Released);
        }
        let deferred = inner.session.lock().deferred.pop_front();
        if let Some(handle) = deferred {
            self.context.with(|ctx| as_try(&ctx, inner, run, handle, || call(&ctx, "resume", (handle,))));
            return Ok(());
        }
        let action = run.lock().next(Timestamp::now())?;
        let mut action = sieve(run, action);
        if let Some(flow) = &mut self.flow {
            inner.session.lock().meter.begin_stretch(Stretch::Workflow);
            inner.watch.beat();
            action = action.and_then(|action| flow.act(action));
        }
        action.into_iter().for_each(|action| self.context.with(|ctx| act(&ctx, inner, run, action)));
        Ok(())
    }

    /// For a run that goes on under a new claim.
    pub fn reset_cpu(&self) {
        let session = &mut *self.inner.session.lock();
        session.run.iter().for_each(|run| session.meter.reset(run.lock().cpu_allowance()));
    }

    /// CPU time under this claim.
    pub fn cpu(&self) -> Duration {
        self.inner.session.lock().meter.spent()
    }
}

fn act(ctx: &Ctx, inner: &Inner, run: &SharedContext, action: Action) {
    let encoded = |failure: &Failure| serde_json::to_string(failure).expect("a failure is plain data");
    match action {
        Action::Deliver { call: number, outcome } => inner.stretch(ctx, Owner::Workflow, Stretch::Workflow, || {
            let error = outcome.as_ref().err().map(|failure| encoded(failure));
            call(ctx, "deliver", (number, outcome.ok().flatten().map(Json), error))
        }),
        Action::Undo { call: number, of, result } => {
            inner
                .stretch(ctx, Owner::Workflow, Stretch::Workflow, || call(ctx, "undo", (number, of, result.map(Json))));
        }
        Action::Update { id, name, body } => inner.stretch(ctx, Owner::Workflow, Stretch::Workflow, || {
            call(ctx, "update", (id.to_string(), name.as_str(), Json(body)))
        }),
        Action::Validate { name, body } => {
            inner.stretch(ctx, Owner::Reader, Stretch::Workflow, || call(ctx, "validate", (name.as_str(), Json(body))));
        }
        Action::Query { name, argument } => {
            inner.stretch(ctx, Owner::Reader, Stretch::Workflow, || call(ctx, "query", (name.as_str(), argument)));
        }
        Action::Execute { call: number, handle, attempt } => {
            as_try(ctx, inner, run, handle, || call(ctx, "execute", (number, handle, attempt)));
        }
        Action::Abort { handle, reason } => {
            as_try(ctx, inner, run, handle, || call(ctx, "abort", (handle, encoded(&reason))))
        }
        Action::Answer { owner, operation, news } => as_try(ctx, inner, run, owner, || {
            let (value, failure) = match news {
                News::Head(head) => {
                    let object = Object::new(ctx.clone())?;
                    object.set("status", head.status)?;
                    object.set("statusText", head.status_text)?;
                    object.set("url", head.url)?;
                    object.set("redirected", head.redirected)?;
                    let lines = head.headers.iter().flat_map(|(name, value)| [name, "\n", value, "\n"]);
                    object.set("headers", String::from_iter(lines))?;
                    (object.into_value(), None)
                }
                News::Body(bytes) => (TypedArray::<u8>::new_copy(ctx.clone(), bytes)?.into_value(), None),
                News::Value(json) => (Json(json).into_js(ctx)?, None),
                News::Done => (JsValue::new_null(ctx.clone()), None),
                News::Failed(message) => (JsValue::new_null(ctx.clone()), Some(message)),
            };
            call(ctx, "answer", (owner, operation, value, failure))
        }),
    }
}

pub(crate) fn as_try(
    ctx: &Ctx,
    inner: &Inner,
    run: &SharedContext,
    handle: Handle,
    enter: impl FnOnce() -> rquickjs::Result<()>,
) {
    let deadline = run.lock().deadline(handle).unwrap_or_else(|| Timestamp::now() + AFTERLIFE);
    inner.stretch(ctx, Owner::Try(handle), Stretch::Try { deadline }, enter);
}

/// JSON text on its way into a JavaScript string.
pub(crate) struct Json(pub Bytes);

impl<'js> IntoJs<'js> for Json {
    fn into_js(self, ctx: &Ctx<'js>) -> rquickjs::Result<JsValue<'js>> {
        String::from_utf8_lossy(&self.0).as_ref().into_js(ctx)
    }
}
