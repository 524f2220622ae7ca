//! The sandbox as a guest: it turns each action of the context into a call of `js/runtime.js`.

use std::time::Duration;

use bytes::Bytes;
use rquickjs::{Ctx, IntoJs, Object, TypedArray, Value as JsValue};
use stepwell_context::{Action, CpuAllowance, Guest, GuestStatus, Handle, IoResult, Owner, WorkflowHandle};
use stepwell_model::{Failure, Timestamp, Value};

use crate::Sandbox;
use crate::guard::{Stretch, uptime};
use crate::sandbox::{Inner, Session, call};

/// After this time other runs get the thread, at the next point between steps.
const SLICE_TIME: Duration = Duration::from_millis(5);
/// How long the code of an attempt that has ended, such as a listener to its abort signal, may run at a time.
const ENDED_ATTEMPT_TIME: Duration = Duration::from_secs(1);

impl Guest for Sandbox {
    fn attach(&mut self, run: WorkflowHandle) {
        let task_timeout =
            run.lock().acceptance().parameters.as_ref().and_then(|parameters| parameters.options.task_timeout);
        let mut session = Session::new(Some(run));
        session.meter.task_timeout = task_timeout.map(|span| span.0);
        *self.inner.session.lock() = session;
        self.slice_started = None;
    }

    fn start_claim(&mut self, allowance: CpuAllowance) {
        self.inner.session.lock().meter.reset(allowance);
    }

    fn start_slice(&mut self) {
        self.inner.session.lock().meter.start_slice();
        if self.slice_started.replace(uptime()).is_some() {
            self.warm();
        }
    }

    fn start_workflow(&mut self) -> Result<(), Failure> {
        self.load_modules()?;
        let inner = &self.inner;
        let arguments = {
            let session = inner.session.lock();
            let run = session.run.as_ref().expect("a run is attached").lock();
            let Value::Inline(input) = &run.acceptance().source.input else {
                unreachable!("a context is given its input inline")
            };
            (Json(input.clone()), run.description())
        };
        self.context
            .with(|ctx| inner.stretch(&ctx, Owner::Workflow, Stretch::Workflow, || call(&ctx, "start", arguments)));
        Ok(())
    }

    fn poll(&mut self) -> GuestStatus {
        let inner = &self.inner;
        if inner.watch.is_killed() {
            return match inner.failure() {
                Some(failure) => GuestStatus::Crashed(Box::new(failure)),
                None => GuestStatus::Killed,
            };
        }
        let Some(handle) = inner.session.lock().deferred.pop_front() else { return GuestStatus::Ready };
        self.context.with(|ctx| run_as_attempt(&ctx, inner, handle, || call(&ctx, "resume", (handle,))));
        GuestStatus::Busy
    }

    fn act(&mut self, action: Action) {
        self.context.with(|ctx| act(&ctx, &self.inner, action));
    }

    fn is_slice_used_up(&self) -> bool {
        self.slice_started.is_some_and(|started| uptime() - started > SLICE_TIME)
    }

    fn end_slice(&mut self) {
        self.inner.session.lock().meter.end_slice();
    }

    fn cpu(&self) -> Duration {
        self.inner.session.lock().meter.spent()
    }

    fn used_bytes(&mut self) -> usize {
        self.heap_bytes()
    }

    fn detach(&mut self) -> bool {
        self.recycle()
    }
}

impl Sandbox {
    /// Evaluates the program's modules for the attached run, unless they are in the snapshot.
    pub(crate) fn load_modules(&self) -> Result<(), Failure> {
        if self.preloaded {
            return Ok(());
        }
        let inner = &self.inner;
        let loaded = self.context.with(|ctx| inner.load(&ctx));
        loaded.map_err(|error| inner.failure().unwrap_or_else(|| error.into_thrown(&inner.program).failure))
    }
}

fn act(ctx: &Ctx, inner: &Inner, action: Action) {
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
            run_as_attempt(ctx, inner, handle, || call(ctx, "execute", (number, handle, attempt)));
        }
        Action::Abort { handle, reason } => {
            run_as_attempt(ctx, inner, handle, || call(ctx, "abort", (handle, encoded(&reason))))
        }
        Action::Answer { owner, operation, result } => run_as_attempt(ctx, inner, owner, || {
            let (value, failure) = match result {
                IoResult::Head(head) => {
                    let object = Object::new(ctx.clone())?;
                    object.set("status", head.status)?;
                    object.set("statusText", head.status_text)?;
                    object.set("url", head.url)?;
                    object.set("redirected", head.redirected)?;
                    let lines = head.headers.iter().flat_map(|(name, value)| [name, "\n", value, "\n"]);
                    object.set("headers", String::from_iter(lines))?;
                    (object.into_value(), None)
                }
                IoResult::Body(bytes) => (TypedArray::<u8>::new_copy(ctx.clone(), bytes)?.into_value(), None),
                IoResult::Value(json) => (Json(json).into_js(ctx)?, None),
                IoResult::Done => (JsValue::new_null(ctx.clone()), None),
                IoResult::Failed(message) => (JsValue::new_null(ctx.clone()), Some(message)),
            };
            call(ctx, "answer", (owner, operation, value, failure))
        }),
    }
}

/// Runs `enter` as the code of an attempt, which is interrupted at the attempt's deadline.
pub(crate) fn run_as_attempt(ctx: &Ctx, inner: &Inner, handle: Handle, enter: impl FnOnce() -> rquickjs::Result<()>) {
    inner.stretch_with(ctx, enter, |session| {
        let deadline = session.run.as_ref().and_then(|run| run.lock().deadline(handle));
        let deadline = deadline.unwrap_or_else(|| Timestamp::now() + ENDED_ATTEMPT_TIME);
        (Owner::Attempt(handle), Stretch::Attempt { deadline })
    });
}

/// JSON text that is passed to JavaScript as a string.
pub(crate) struct Json(pub Bytes);

impl<'js> IntoJs<'js> for Json {
    fn into_js(self, ctx: &Ctx<'js>) -> rquickjs::Result<JsValue<'js>> {
        String::from_utf8_lossy(&self.0).as_ref().into_js(ctx)
    }
}
