//! Calling single functions of a program, for a guest that keeps the workflow's control flow outside JavaScript.
//!
//! The program's entry module exports the functions as the array `snippets`. `js/flow.js` is the other side.

use std::sync::Arc;

use bytes::Bytes;
use rquickjs::{Array, Context, Ctx};
use stepwell_context::{Handle, Owner};
use stepwell_model::Failure;

use crate::Sandbox;
use crate::arguments::Text;
use crate::guard::Stretch;
use crate::guest::{Json, as_attempt};
use crate::sandbox::{Inner, call};

/// It must be dropped before its sandbox is detached or dropped.
pub struct SnippetRunner {
    context: Arc<Context>,
    inner: Arc<Inner>,
}

#[derive(Clone, Copy)]
pub struct Snippet {
    /// The function's index in `snippets`.
    pub index: usize,
    /// Its line in the user's source, for errors.
    pub line: u32,
    /// The function may change its arguments, so it must be given copies.
    pub mutates: bool,
}

pub enum Argument {
    Undefined,
    /// This JSON text is parsed for the one call.
    Json(Bytes),
    /// This JSON text is parsed and then cached under `id`. The values in `evict` are dropped from the cache first.
    Cache {
        id: usize,
        json: Bytes,
        evict: Vec<usize>,
    },
    Cached {
        id: usize,
    },
}

impl Sandbox {
    /// Loads the program for the attached run, in place of [`stepwell_context::Guest::start_workflow`].
    pub fn start_snippets(&mut self) -> Result<SnippetRunner, Failure> {
        self.load_modules()?;
        Ok(SnippetRunner { context: self.context.clone(), inner: self.inner.clone() })
    }

    /// Counts what the thread does from now on as workflow code, although it is not JavaScript.
    pub fn start_host_work(&mut self) {
        self.inner.session.lock().meter.begin_stretch(Stretch::Workflow);
        self.inner.watch.beat();
    }
}

impl SnippetRunner {
    /// Returns the JSON text of an expression's value or `undefined`, or else says why there is neither.
    pub fn evaluate(
        &self,
        snippet: Snippet,
        owner: Owner,
        arguments: impl Iterator<Item = Argument>,
    ) -> Result<Option<Bytes>, String> {
        let mut outcome = Err("it could not be evaluated".to_owned());
        self.enter(|ctx| {
            self.inner.stretch(ctx, owner, Stretch::Workflow, || {
                let arguments = pass(ctx, arguments)?;
                // Neither reading its values nor writing its result counts towards its time.
                self.inner.session.lock().meter.begin_stretch(Stretch::Expression { line: snippet.line });
                call::<()>(ctx, "evaluate", (snippet.index, arguments, snippet.mutates))?;
                self.inner.session.lock().meter.begin_stretch(Stretch::Workflow);
                let result: Array = call(ctx, "evaluated", ())?;
                outcome = match result.get::<Option<Text>>(1)? {
                    Some(error) => Err(error.get().into_owned()),
                    None => Ok(result.get::<Option<Text>>(0)?.map(|json| json.get().into_owned().into())),
                };
                Ok(())
            });
        });
        outcome
    }

    /// Starts a function as the body of an attempt. The JavaScript tells the context how the attempt ends.
    pub fn execute(&self, snippet: Snippet, attempt: Handle, arguments: impl Iterator<Item = Argument>) {
        self.enter(|ctx| {
            let enter = || call(ctx, "executeCode", (attempt, snippet.index, pass(ctx, arguments)?, snippet.mutates));
            as_attempt(ctx, &self.inner, attempt, enter);
        });
    }

    /// Kills the sandbox if the run has reached a limit. This costs a system call.
    pub fn check_limits(&self) {
        self.inner.must_stop();
    }

    pub fn is_killed(&self) -> bool {
        self.inner.watch.is_killed()
    }

    /// Runs JavaScript in the middle of the caller's own stretch, which continues afterwards.
    fn enter(&self, work: impl FnOnce(&Ctx)) {
        let outer = self.inner.session.lock().meter.swap_stretch(Default::default());
        self.context.with(|ctx| work(&ctx));
        self.inner.session.lock().meter.swap_stretch(outer);
    }
}

/// Each element of the array is JSON text, the id of a cached value, or undefined.
fn pass<'js>(ctx: &Ctx<'js>, arguments: impl Iterator<Item = Argument>) -> rquickjs::Result<Array<'js>> {
    let list = Array::new(ctx.clone())?;
    for (index, argument) in arguments.enumerate() {
        match argument {
            Argument::Undefined => list.set(index, rquickjs::Undefined)?,
            Argument::Json(json) => list.set(index, Json(json))?,
            Argument::Cache { id, json, evict } => {
                let evict: Vec<f64> = evict.into_iter().map(|id| id as f64).collect();
                call::<()>(ctx, "keep", (id as f64, Json(json), evict))?;
                list.set(index, id as f64)?;
            }
            Argument::Cached { id } => list.set(index, id as f64)?,
        }
    }
    Ok(list)
}
