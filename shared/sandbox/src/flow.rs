//! The JavaScript of a flow: its expressions and code steps. `js/flow.js` is the other side.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rquickjs::{Array, Context, Ctx};
use stepwell_context::Owner;
use stepwell_flow::{Evaluation, Host, Json as FlowJson};

use crate::SharedContext;
use crate::arguments::Text;
use crate::guard::Stretch;
use crate::sandbox::{Inner, call};
use crate::turn::{Json, as_try};

/// A larger value is parsed only once, however many expressions read it.
const SMALL_BYTES: usize = 512;

pub(crate) struct FlowHost {
    context: Context,
    inner: Arc<Inner>,
    run: SharedContext,
    /// The values that JavaScript has, by their identity.
    kept: Mutex<HashMap<usize, FlowJson>>,
}

impl FlowHost {
    pub fn new(context: Context, inner: Arc<Inner>, run: SharedContext) -> Self {
        Self { context, inner, run, kept: Mutex::default() }
    }

    /// Each is JSON text, the identity of a kept value, or undefined.
    fn arguments<'js>(&self, ctx: &Ctx<'js>, values: &[Option<&FlowJson>]) -> rquickjs::Result<Array<'js>> {
        let (list, mut kept) = (Array::new(ctx.clone())?, self.kept.lock());
        for (place, value) in values.iter().enumerate() {
            match value {
                None => list.set(place, rquickjs::Undefined)?,
                Some(value) if value.text().len() <= SMALL_BYTES => list.set(place, Json(value.text().clone()))?,
                Some(value) => {
                    if kept.insert(value.identity(), (*value).clone()).is_none() {
                        let unused: Vec<f64> =
                            kept.extract_if(|_, value| value.is_last_clone()).map(|(id, _)| id as f64).collect();
                        call::<()>(ctx, "keep", (value.identity() as f64, Json(value.text().clone()), unused))?;
                    }
                    list.set(place, value.identity() as f64)?;
                }
            }
        }
        Ok(list)
    }

    /// The interpreter's own stretch goes on after it.
    fn aside<T>(&self, work: impl FnOnce(&Ctx) -> T) -> T {
        let outer = self.inner.session.lock().meter.swap_stretch(Default::default());
        let result = self.context.with(|ctx| work(&ctx));
        self.inner.session.lock().meter.swap_stretch(outer);
        result
    }
}

impl Host for FlowHost {
    fn evaluate(
        &self,
        Evaluation { snippet, line, arguments, mutates, owner }: Evaluation,
    ) -> Result<Option<Bytes>, String> {
        let mut outcome = Err("it could not be evaluated".to_owned());
        self.aside(|ctx| {
            self.inner.stretch(ctx, owner, Stretch::Workflow, || {
                let arguments = self.arguments(ctx, &arguments)?;
                // Neither reading its values nor writing its result counts towards its time.
                self.inner.session.lock().meter.begin_stretch(Stretch::Expression { line });
                call::<()>(ctx, "evaluate", (snippet, arguments, mutates))?;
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

    fn execute(&self, Evaluation { snippet, arguments, mutates, owner, .. }: Evaluation) {
        let Owner::Try(handle) = owner else { unreachable!("code runs in a try") };
        self.aside(|ctx| {
            let enter = || call(ctx, "executeCode", (handle, snippet, self.arguments(ctx, &arguments)?, mutates));
            as_try(ctx, &self.inner, &self.run, handle, enter);
        });
    }

    fn check_limits(&self) {
        self.inner.must_stop();
    }

    fn has_stopped(&self) -> bool {
        self.inner.watch.is_killed()
    }
}
