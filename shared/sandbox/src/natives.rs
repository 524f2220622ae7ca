//! The natives by which JavaScript calls the run's context. A native is a Rust function that JavaScript can call.
//! `js/natives.d.ts` describes them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rquickjs::function::{Func, Opt};
use rquickjs::{Ctx, Exception, Object, Result, TypedArray};
use stepwell_context::{GuestMessage, Handle, Operation, Owner, StepCall, StepOptions, WorkflowApi, outside_step};
use stepwell_model::time::parse_duration;
use stepwell_model::{Definition, Level, StateChange, TaskSpec, Timestamp, parse_options};

use crate::arguments::Text;
use crate::loader;
use crate::sandbox::Inner;
use crate::thrown::EncodedError;

/// The most that `crypto.getRandomValues` may ask for.
const RANDOM_BYTES_MAX: usize = 65_536;

/// An argument that may be missing, `undefined` or `null`.
pub(crate) type Maybe<T> = Opt<Option<T>>;

/// Adds a native whose closure has the sandbox as `$inner`.
macro_rules! native {
    ($host:ident, $source:ident as $inner:ident, $name:literal, $closure:expr) => {{
        let $inner = $source.clone();
        $host.set($name, rquickjs::function::Func::from($closure))?;
    }};
}
pub(crate) use native;

pub(crate) fn install<'js>(host: &Object<'js>, sandbox: &Arc<Inner>) -> Result<()> {
    install_steps(host, sandbox)?;
    install_operations(host, sandbox)?;
    crate::commands::install(host, sandbox)?;
    crate::requests::install(host, sandbox)?;
    crate::run::install(host, sandbox)?;
    crate::rejections::install(host, sandbox)?;
    host.set("collate", Func::from(crate::collation::compare))?;
    install_environment(host, sandbox)?;
    let type_error = |ctx: &Ctx, message: String| Exception::throw_type(ctx, &message);
    let duration = move |ctx: Ctx<'js>, text: Text<'js>| {
        parse_duration(&text.get())
            .map(|duration| duration.as_secs_f64() * 1000.0)
            .map_err(|error| type_error(&ctx, error))
    };
    host.set("parseDuration", Func::from(duration))?;
    let check = move |ctx: Ctx<'js>, json: Text<'js>| {
        Definition::parse(&json.get()).map(drop).map_err(|error| type_error(&ctx, error))
    };
    host.set("checkDefinition", Func::from(check))?;
    host.set("importNow", Func::from(|ctx: Ctx<'js>, path: String| loader::built_in(&ctx, &path)))
}

fn install_steps<'js>(host: &Object<'js>, sandbox: &Arc<Inner>) -> Result<()> {
    native!(host, sandbox as inner, "callRun", move |ctx: Ctx<'js>, name: Text<'js>, options: Maybe<Object<'js>>| {
        let object = options.0.flatten();
        let own = object.as_ref().map(OwnOptions::read).transpose()?.unwrap_or_default();
        let task = object.map(|object| object.get::<_, Option<Object>>("task")).transpose()?.flatten();
        let task = task.as_ref().map(task_spec).transpose()?;
        inner.call(&ctx, "a step", |run, owner, now| {
            let rate = own.rate_limit.as_deref().map(parse_options).transpose();
            let rate = rate.map_err(|why| format!("the rateLimit of step {:?}: {why}", name.get()))?;
            let defaults = StepOptions::with_defaults(run.step_defaults());
            let options = StepOptions {
                retries: own.retries.or(defaults.retries),
                retries_after_effect: own.retries.is_some(),
                backoff: own.backoff.or(defaults.backoff),
                timeout: own.timeout.or(defaults.timeout),
                idempotent: own.idempotent.unwrap_or(defaults.idempotent),
                undo: own.undo,
                rate_limit: rate.map(|rate| run.rate_limit(&rate, &name.get())),
            };
            let step = match task {
                Some(spec) => StepCall::Task { spec, options },
                None => StepCall::Run { options },
            };
            run.call_step(owner, &name.get(), step, now)
        })
    });
    native!(host, sandbox as inner, "signalTaken", move |handle: u32| {
        inner.send(|_| GuestMessage::AbortSignalTaken { handle });
    });
    native!(host, sandbox as inner, "returned", move |json: Maybe<Text<'js>>| {
        let output = json_bytes(json);
        inner.send_for_attempt(|handle| GuestMessage::AttemptReturned { handle, output });
    });
    native!(host, sandbox as inner, "threw", move |error: Text<'js>| {
        let thrown = EncodedError::parse(&error.get()).into_thrown(&inner.program);
        inner.send_for_attempt(|handle| GuestMessage::AttemptThrew { handle, thrown });
    });
    native!(host, sandbox as inner, "completed", move |json: Maybe<Text<'js>>| {
        let output = json_bytes(json);
        inner.send(|_| GuestMessage::Completed { output });
    });
    native!(host, sandbox as inner, "failed", move |error: Text<'js>| {
        let thrown = EncodedError::parse(&error.get()).into_thrown(&inner.program);
        inner.send(|_| GuestMessage::Failed(thrown.failure));
    });
    native!(host, sandbox as inner, "defer", move |owner: u32| inner.session.lock().deferred.push_back(owner));
    native!(host, sandbox as inner, "stepKey", move |ctx: Ctx<'js>, call: u32| {
        let key = |run: &mut WorkflowApi| run.step_key(call).ok_or("the key cannot be read after its step has ended");
        inner.call(&ctx, "a key", |run, _, _| Ok(key(run)?))
    });
    native!(host, sandbox as inner, "namedKey", move |ctx: Ctx<'js>, name: Text<'js>| {
        inner.call(&ctx, "a key", |run, owner, _| Ok(run.named_key(owner, &name.get())))
    });
    Ok(())
}

/// The options that a step sets itself.
#[derive(Default)]
struct OwnOptions {
    retries: Option<u32>,
    backoff: Option<std::time::Duration>,
    timeout: Option<std::time::Duration>,
    idempotent: Option<bool>,
    undo: bool,
    /// The rate limit, as JSON text.
    rate_limit: Option<String>,
}

impl OwnOptions {
    fn read(object: &Object) -> Result<Self> {
        let number = |name| object.get::<_, Option<f64>>(name);
        Ok(Self {
            retries: number("retries")?.map(|retries| retries as u32),
            backoff: number("backoff")?.map(duration),
            timeout: number("timeout")?.map(duration),
            idempotent: object.get("idempotent")?,
            undo: object.get("undo")?,
            rate_limit: object.get("rateLimit")?,
        })
    }
}

fn task_spec(object: &Object) -> Result<TaskSpec> {
    let queue = object.get::<_, Text>("queue")?;
    let heartbeat = object.get::<_, Option<f64>>("heartbeat")?;
    let spec = TaskSpec::new(&queue.get(), json_bytes(Opt(Some(object.get("input")?))), heartbeat.map(duration));
    spec.map_err(|why| Exception::throw_type(object.ctx(), &why))
}

fn install_operations<'js>(host: &Object<'js>, sandbox: &Arc<Inner>) -> Result<()> {
    native!(host, sandbox as inner, "startTimer", move |ctx: Ctx<'js>, millis: f64| {
        inner.call(&ctx, "a timer", |run, owner, now| {
            run.start_operation(owner, Operation::Timer(duration(millis)), now)
        })
    });
    native!(host, sandbox as inner, "cancel", move |operation: u32| {
        inner.send(|_| GuestMessage::CancelOperation { operation });
    });
    native!(host, sandbox as inner, "readSecret", move |ctx: Ctx<'js>, name: Text<'js>| {
        inner.call(&ctx, "a secret", |run, owner, now| {
            run.start_operation(owner, Operation::ReadSecret { name: &name.get() }, now)
        })
    });
    native!(host, sandbox as inner, "hasSecrets", move || inner.with_run(|run, _, _| run.has_secrets()) == Some(true));
    native!(host, sandbox as inner, "mask", move |text: Text<'js>| {
        inner.with_run(|run, _, _| run.mask(text.get().into_owned())).unwrap_or_default()
    });
    native!(host, sandbox as inner, "readState", move |ctx: Ctx<'js>, key: Text<'js>| {
        inner.call(&ctx, "state", |run, owner, now| {
            run.start_operation(owner, Operation::ReadState { key: &key.get() }, now)
        })
    });
    native!(host, sandbox as inner, "setState", move |ctx: Ctx<'js>, key: Text<'js>, json: Maybe<Text<'js>>| {
        inner
            .call(&ctx, "state", |run, owner, _| run.write_state(owner, &key.get(), StateChange::Set(json_bytes(json))))
    });
    native!(host, sandbox as inner, "addToState", move |ctx: Ctx<'js>, key: Text<'js>, delta: f64| {
        inner.call(&ctx, "state", |run, owner, _| run.write_state(owner, &key.get(), StateChange::Add(delta)))
    });
    Ok(())
}

fn install_environment<'js>(host: &Object<'js>, sandbox: &Arc<Inner>) -> Result<()> {
    native!(host, sandbox as inner, "now", move || {
        inner.with_run(|run, owner, now| run.clock(owner, now)).unwrap_or_else(Timestamp::now).millis() as f64
    });
    native!(host, sandbox as inner, "beganOnFirstRelease", move || {
        inner.with_run(|run, _, _| run.started_on_first_release()) == Some(true)
    });
    native!(host, sandbox as inner, "random", move || {
        let mut bytes = [0; 8];
        inner.fill_random(&mut bytes);
        (u64::from_le_bytes(bytes) >> 11) as f64 / (1_u64 << 53) as f64
    });
    native!(host, sandbox as inner, "randomBytes", move |ctx: Ctx<'js>, count: usize| {
        let mut bytes = vec![0; count.min(RANDOM_BYTES_MAX)];
        inner.fill_random(&mut bytes);
        TypedArray::<u8>::new_copy(ctx, bytes)
    });
    native!(host, sandbox as inner, "log", move |level: String, text: Text<'js>| {
        let level = match level.as_str() {
            "debug" => Level::Debug,
            "warn" => Level::Warn,
            "error" => Level::Error,
            _ => Level::Info,
        };
        let text = text.get();
        let text = if text.contains("\n    at ") { inner.program.map_traces(&text) } else { text.into_owned() };
        if let Some(printed) = &mut inner.session.lock().printed {
            printed.push(text.clone());
        }
        inner.send(|owner| GuestMessage::Log { owner, level, message: text });
    });
    Ok(())
}

impl Inner {
    /// Calls the run's context. Returns `None` while modules are loaded ahead of any run, or if the sandbox is killed.
    pub(crate) fn with_run<T>(&self, work: impl FnOnce(&mut WorkflowApi, Owner, Timestamp) -> T) -> Option<T> {
        let mut session = self.session.lock();
        let Some(run) = &session.run else {
            session.needs_a_run = true;
            return None;
        };
        // What a killed sandbox reports may be the result of a refused allocation, so it must not reach the context.
        (!self.watch.is_killed()).then(|| work(&mut run.lock(), session.owner, Timestamp::now()))
    }

    /// Sends a message to the run's context. `message` receives the owner of the code that is running.
    pub(crate) fn send(&self, message: impl FnOnce(Owner) -> GuestMessage) {
        self.with_run(|run, owner, now| run.send(message(owner), now));
    }

    /// Sends a message about the attempt whose code is running. It sends nothing if no attempt's code is running.
    fn send_for_attempt(&self, message: impl FnOnce(Handle) -> GuestMessage) {
        self.with_run(|run, owner, now| {
            if let Owner::Attempt(handle) = owner {
                run.send(message(handle), now);
            }
        });
    }

    /// Calls the run's context, and throws its error in JavaScript. `what` names the feature in the error that is
    /// thrown when there is no run.
    pub(crate) fn call<T>(
        &self,
        ctx: &Ctx,
        what: &str,
        call: impl FnOnce(&mut WorkflowApi, Owner, Timestamp) -> std::result::Result<T, String>,
    ) -> Result<T> {
        let result = self.with_run(call).unwrap_or_else(|| Err(outside_step(what, "")));
        result.map_err(|message| Exception::throw_message(ctx, &message))
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.with_run(|run, owner, _| run.fill_random(owner, bytes))
            .unwrap_or_else(|| stepwell_ambient::fill_random(bytes));
    }
}

pub(crate) fn duration(millis: f64) -> Duration {
    Duration::try_from_secs_f64(millis.max(0.0) / 1000.0).unwrap_or(Duration::MAX)
}

pub(crate) fn json_bytes(json: Maybe<Text>) -> Option<Bytes> {
    json.0.flatten().map(|json| Bytes::copy_from_slice(json.get().as_bytes()))
}
