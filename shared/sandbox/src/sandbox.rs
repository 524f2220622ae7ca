//! Making a sandbox, and making it as good as new between runs.
#![expect(unsafe_code, reason = "the heap is restored under QuickJS, and some of its calls have no safe binding")]

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rquickjs::function::IntoArgs;
use rquickjs::{Context, Ctx, FromJs, Function, Module, Object, Runtime, qjs};
use stepwell_context::{Owner, WorkflowHandle};
use stepwell_model::{Code, Failure, Limits, MIB};

use crate::guard::{Meter, Stretch, Watch};
use crate::heap::{Heap, HeapAllocator, Snapshot};
use crate::loader::{self, Modules, USER};
use crate::thrown::Encoded;
use crate::{Program, THREAD_STACK_BYTES, natives, rejections, web};

/// A sandbox that has grown by more is not reused, so that its memory goes back to the system.
const REUSABLE_GROWTH_BYTES: usize = 4 * MIB;

/// Exports of the runtime that are not looked up by name at each call.
const FREQUENT: [&str; 4] = ["deliver", "execute", "answer", "start"];

pub struct Sandbox {
    /// A [`crate::SnippetRunner`] shares this, and must be dropped before the heap is restored.
    pub(crate) context: Arc<Context>,
    pub(crate) inner: Arc<Inner>,
    heap: Arc<Heap>,
    clean: Snapshot,
    /// Whether the bundle's modules are evaluated in `clean`.
    pub(crate) preloaded: bool,
    /// When the current run's latest time slice started, if it has had one.
    pub(crate) slice_started: Option<Duration>,
}

/// What the natives share with the sandbox.
pub(crate) struct Inner {
    pub program: Arc<Program>,
    pub limits: Arc<Limits>,
    pub watch: Arc<Watch>,
    pub session: Mutex<Session>,
}

/// All that Rust knows of the current run.
pub(crate) struct Session {
    pub run: Option<WorkflowHandle>,
    pub owner: Owner,
    /// Attempts with a promise reaction that must run separately, as their own code.
    pub deferred: VecDeque<u32>,
    pub meter: Meter,
    /// Code asked for the time, a random number or a log while there was no run.
    pub needs_a_run: bool,
    /// A promise was rejected with no handler since that was last reported.
    pub has_rejections: bool,
    /// What a script has logged.
    pub printed: Option<Vec<String>>,
}

impl Session {
    pub fn new(run: Option<WorkflowHandle>) -> Self {
        Self {
            run,
            owner: Owner::Workflow,
            deferred: VecDeque::new(),
            meter: Meter::default(),
            needs_a_run: false,
            has_rejections: false,
            printed: None,
        }
    }
}

impl Sandbox {
    /// Evaluates the program's modules, so it takes as long as they do. `watch` can stop that.
    pub fn new(program: &Arc<Program>, limits: &Arc<Limits>, watch: Arc<Watch>) -> Result<Self, Failure> {
        let mut sandbox = Self::empty(program, limits, watch)?;
        let loaded = sandbox.load_alone();
        if sandbox.inner.watch.is_killed() {
            return Err(sandbox.inner.failure().unwrap_or_else(|| broken("it was stopped")));
        }
        // Top-level code that reads the clock, draws a random number or logs must do so in each run.
        if loaded.is_ok() && !sandbox.inner.session.lock().needs_a_run {
            sandbox.take_snapshot();
            sandbox.preloaded = true;
        } else {
            sandbox.restore();
        }
        Ok(sandbox)
    }

    /// With the engine's own modules only.
    pub(crate) fn empty(program: &Arc<Program>, limits: &Arc<Limits>, watch: Arc<Watch>) -> Result<Self, Failure> {
        let heap = Heap::reserve(limits.sandbox_bytes).map_err(broken)?;
        watch.heap.get_or_init(|| heap.clone());
        let runtime =
            Runtime::new_with_alloc(HeapAllocator { heap: heap.clone(), watch: watch.clone() }).map_err(broken)?;
        runtime.set_max_stack_size(THREAD_STACK_BYTES / 4);
        let modules = || Modules { program: program.clone(), watch: watch.clone() };
        runtime.set_loader(modules(), modules());
        let context = Context::full(&runtime).map_err(broken)?;
        let session = Mutex::new(Session::new(None));
        let inner = Arc::new(Inner { program: program.clone(), limits: limits.clone(), watch, session });
        context.with(|ctx| {
            prepare(&ctx, &inner).map_err(|error| broken(rquickjs::CaughtError::from_error(&ctx, error)))
        })?;
        runtime.set_host_promise_rejection_tracker(Some(rejections::tracker(inner.clone())));
        runtime.set_interrupt_handler(Some(interrupt_handler(&context, inner.clone())));
        // SAFETY: no call into the runtime is under way.
        let clean = unsafe { heap.snapshot() };
        Ok(Self { context: Arc::new(context), inner, heap, clean, preloaded: false, slice_started: None })
    }

    fn take_snapshot(&mut self) {
        // Or every run could reach the threshold at the same point, and pay for a collection.
        let threshold = self.heap_bytes() * 3 / 2 + 2 * MIB;
        self.context.runtime().set_gc_threshold(threshold);
        // SAFETY: `&mut self` shows that no call into the runtime is under way.
        self.clean = unsafe { self.heap.snapshot() };
    }

    fn restore(&mut self) {
        assert!(Arc::get_mut(&mut self.context).is_some(), "a snippet runner has outlived its run");
        // SAFETY: the snapshot is of this heap, and nothing else has the context, so no call is under way. The only
        // values that Rust keeps are the context, the runtime module and its functions, all from before any snapshot.
        unsafe { self.heap.restore(&self.clean) };
        *self.inner.session.lock() = Session::new(None);
    }

    /// Prepares a sandbox that has waited while others ran.
    pub(crate) fn warm(&self) {
        // SAFETY: `with` holds the runtime's lock, so no other call into the runtime is under way.
        self.context.with(|_| unsafe { self.heap.warm() });
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        // SAFETY: `with` holds the runtime's lock, so no other call into the runtime is under way.
        self.context.with(|_| unsafe { self.heap.used_bytes() })
    }

    /// Evaluates the bundle with no run attached.
    pub(crate) fn load_alone(&mut self) -> Result<(), Box<Encoded>> {
        self.inner.session.lock().meter.start_slice();
        self.context.with(|ctx| self.inner.load(&ctx))
    }

    /// Erases the last run if the sandbox is worth keeping, and returns whether it is.
    pub(crate) fn recycle(&mut self) -> bool {
        let is_reusable =
            !self.inner.watch.is_killed() && self.heap_bytes() <= self.clean.bytes() + REUSABLE_GROWTH_BYTES;
        if is_reusable {
            self.restore();
        }
        is_reusable
    }
}

impl Drop for Sandbox {
    /// QuickJS aborts on freeing a runtime in which an interrupt or a refused allocation has leaked something.
    fn drop(&mut self) {
        self.restore();
    }
}

pub(crate) fn broken(error: impl std::fmt::Display) -> Failure {
    Failure::new(Code::WorkflowFailed, "SandboxError", format!("the sandbox could not be set up: {error}"))
}

fn prepare(ctx: &Ctx, inner: &Arc<Inner>) -> rquickjs::Result<()> {
    let host = Object::new(ctx.clone())?;
    natives::install(&host, inner)?;
    web::install(&host)?;
    ctx.globals().set("stepwellHost", host)?;
    let runtime = loader::built_in(ctx, "runtime.js")?;
    let frequent = FREQUENT.iter().map(|name| runtime.get(*name)).collect::<rquickjs::Result<Vec<Function>>>()?;
    ctx.store_userdata(frequent).map_err(|_| rquickjs::Error::Unknown)?;
    ctx.store_userdata(runtime).map_err(|_| rquickjs::Error::Unknown)?;
    for (&(name, path), &mentioned) in web::GLOBALS.iter().zip(&inner.program.mentions) {
        call::<()>(ctx, "provide", (name, path, mentioned))?;
    }
    Ok(())
}

/// Calls an export of `js/runtime.js`.
pub(crate) fn call<'js, T: FromJs<'js>>(
    ctx: &Ctx<'js>,
    name: &str,
    arguments: impl IntoArgs<'js>,
) -> rquickjs::Result<T> {
    let function: Option<Function> = match FREQUENT.iter().position(|known| *known == name) {
        Some(place) => ctx.userdata::<Vec<Function>>().map(|all| all[place].clone()),
        None => ctx.userdata::<Object>().map(|runtime| runtime.get(name)).transpose()?,
    };
    function.ok_or(rquickjs::Error::Unknown)?.call(arguments)
}

fn interrupt_handler(context: &Context, inner: Arc<Inner>) -> rquickjs::runtime::InterruptHandler {
    let runtime = context.get_runtime_ptr().expose_provenance();
    let mut starved = false;
    Box::new(move || {
        let over = inner.must_stop();
        if inner.watch.is_killed() {
            // The Promise constructor swallows an interrupt, unless it has no memory to make a promise. And with no
            // memory, an interrupt cannot be made uncatchable. One of the two gets through.
            starved = !starved;
            inner.watch.grant_memory();
            // SAFETY: QuickJS calls this on the thread that is using the runtime, which owns this closure.
            unsafe { qjs::JS_SetMemoryLimit(std::ptr::with_exposed_provenance_mut(runtime), starved.into()) };
        }
        over
    })
}

impl Inner {
    pub fn must_stop(&self) -> bool {
        self.watch.beat();
        let meter = &mut self.session.lock().meter;
        let over = meter.is_over(&self.limits);
        if meter.failure.is_some() {
            self.watch.kill();
        }
        over || self.watch.is_killed()
    }

    /// The limit that killed the sandbox, if one did.
    pub fn failure(&self) -> Option<Failure> {
        self.watch.memory_failure(&self.limits).or_else(|| self.session.lock().meter.failure.clone())
    }

    pub fn load(&self, ctx: &Ctx) -> Result<(), Box<Encoded>> {
        let entry = format!("{USER}{}", self.program.bundle.entry);
        self.stretch(ctx, Owner::Workflow, Stretch::Workflow, || call(ctx, "adopt", (Module::import(ctx, entry)?,)));
        match call::<Option<String>>(ctx, "loadFailure", ()) {
            Ok(None) => Ok(()),
            failure => Err(Box::new(Encoded::parse(&failure.ok().flatten().unwrap_or_default()))),
        }
    }

    /// Runs `enter` and the promise jobs that follow from it, all as `owner`.
    pub fn stretch(&self, ctx: &Ctx, owner: Owner, stretch: Stretch, enter: impl FnOnce() -> rquickjs::Result<()>) {
        self.stretch_with(ctx, enter, |_| (owner, stretch));
    }

    /// Does the same for a caller that needs the session to choose the owner and the stretch.
    pub fn stretch_with(
        &self,
        ctx: &Ctx,
        enter: impl FnOnce() -> rquickjs::Result<()>,
        choose: impl FnOnce(&Session) -> (Owner, Stretch),
    ) {
        {
            let mut session = self.session.lock();
            let (owner, stretch) = choose(&session);
            session.owner = owner;
            session.meter.begin_stretch(stretch);
        }
        self.watch.beat();
        // The runtime's functions catch what code throws, so an exception here is an interrupt, and has its own report.
        if enter().is_err() {
            ctx.catch();
        }
        while !self.watch.is_killed() {
            let mut job_context = std::ptr::null_mut();
            // The safe binding would keep a job's exception in Rust, across a restore of the heap.
            // SAFETY: `ctx` shows that this thread holds the runtime's lock.
            match unsafe { qjs::JS_ExecutePendingJob(qjs::JS_GetRuntime(ctx.as_raw().as_ptr()), &mut job_context) } {
                0 => return rejections::report(ctx, self),
                1 => {}
                _ => drop(ctx.catch()),
            }
        }
    }
}
