//! Awaits calls of the context, and withdraws the calls of a container that stops.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_channel::oneshot;
use parking_lot::Mutex;
use stepwell_context::{Call, GuestMessage, WorkflowApi};
use stepwell_model::{Failure, Timestamp};

use super::Machine;
use crate::json::Json;

/// The reason why a list of steps did not run to its end.
pub(super) enum Exit {
    Failed(Box<Failure>),
    /// A container around the steps has stopped for a reason of its own.
    Halted,
    /// The flow has completed early, with this output.
    Complete(Option<Json>),
}

pub(super) type Outcome = Result<Option<Json>, Exit>;

impl Exit {
    /// Combines two reasons. The first reason wins, unless it is only `Halted`, or only the later reason says that a
    /// side effect may have happened without being recorded.
    pub fn then(self, later: Self) -> Self {
        match (&self, &later) {
            (Self::Failed(first), _) if first.code.may_leave_unrecorded_effect() => self,
            (_, Self::Failed(failure)) if failure.code.may_leave_unrecorded_effect() => later,
            (Self::Halted, _) => later,
            _ => self,
        }
    }
}

/// Steps that can be stopped together.
#[derive(Default)]
pub(super) struct Group<'a> {
    outer: Option<&'a Group<'a>>,
    halted: AtomicBool,
    /// The calls that steps of this group, or of a group inside it, are waiting for.
    open: Mutex<BTreeSet<Call>>,
}

impl<'a> Group<'a> {
    pub fn inner(&'a self) -> Self {
        Self { outer: Some(self), ..Self::default() }
    }

    /// Returns this group and the groups around it, except the outermost group, which is never halted.
    fn with_ancestors(&self) -> impl Iterator<Item = &Group<'a>> {
        std::iter::successors(Some(self), |group| group.outer).filter(|group| group.outer.is_some())
    }

    pub fn is_halted(&self) -> bool {
        self.with_ancestors().any(|group| group.halted.load(Relaxed))
    }

    /// Prevents further steps from starting, and ends the waits. Running work continues, so that its outcome is known.
    pub fn halt(&self, machine: &Machine) {
        self.halted.store(true, Relaxed);
        let open = std::mem::take(&mut *self.open.lock());
        machine.with_context(|context, now| {
            for call in open {
                context.send(GuestMessage::WithdrawStep { call }, now);
            }
        });
    }
}

impl Machine {
    /// Calls the context. If a limit has stopped the run, it returns an empty error instead.
    pub(super) fn call(
        &self,
        call: impl FnOnce(&mut WorkflowApi, Timestamp) -> Result<Call, String>,
    ) -> Result<Call, String> {
        let mut called = Err(String::new());
        self.with_context(|context, now| called = call(context, now));
        called
    }

    /// Waits for the result of a call. The future must be polled before the flow next waits, because its first poll
    /// registers it for the result.
    pub(super) async fn result(&self, call: Call, group: &Group<'_>) -> Outcome {
        let (sender, result) = oneshot::channel();
        self.open.lock().results.insert(call, sender);
        for enclosing in group.with_ancestors() {
            enclosing.open.lock().insert(call);
        }
        let result = result.await;
        for enclosing in group.with_ancestors() {
            enclosing.open.lock().remove(&call);
        }
        match result.map_err(|_| Exit::Halted)? {
            Ok(json) => Ok(json.map(Json::new)),
            Err(failure) if group.is_halted() && !failure.code.may_leave_unrecorded_effect() => Err(Exit::Halted),
            Err(failure) => Err(Exit::Failed(failure)),
        }
    }
}
