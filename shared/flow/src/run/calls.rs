//! Awaiting calls of the context, and giving up those of a container.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_channel::oneshot;
use parking_lot::Mutex;
use stepwell_context::{Call, GuestMessage, WorkflowApi};
use stepwell_model::{Failure, Timestamp};

use super::Machine;
use crate::json::Json;

/// Why steps did not go on to their end.
pub(super) enum Exit {
    Failed(Box<Failure>),
    /// A container around them has stopped for a reason of its own.
    Halted,
    /// The flow is over, with this output.
    Complete(Option<Json>),
}

pub(super) type Outcome = Result<Option<Json>, Exit>;

impl Exit {
    /// The first reason stands, unless a later one says that something may have happened unseen.
    pub fn then(self, later: Self) -> Self {
        match (&self, &later) {
            (Self::Failed(first), _) if first.code.leaves_doubt() => self,
            (_, Self::Failed(failure)) if failure.code.leaves_doubt() => later,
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
    open: Mutex<BTreeSet<Call>>,
}

impl<'a> Group<'a> {
    pub fn inner(&'a self) -> Self {
        Self { outer: Some(self), ..Self::default() }
    }

    /// Without the outermost, which is never halted.
    fn and_outer(&self) -> impl Iterator<Item = &Group<'a>> {
        std::iter::successors(Some(self), |group| group.outer).filter(|group| group.outer.is_some())
    }

    pub fn is_halted(&self) -> bool {
        self.and_outer().any(|group| group.halted.load(Relaxed))
    }

    /// No step begins any more, and waits end. Work that is under way goes on, so that its outcome is known.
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
    pub(super) fn call(
        &self,
        call: impl FnOnce(&mut WorkflowApi, Timestamp) -> Result<Call, String>,
    ) -> Result<Call, String> {
        let mut called = Err(String::new());
        self.with_context(|context, now| called = call(context, now));
        called
    }

    /// It must be polled before the flow next waits.
    pub(super) async fn result(&self, call: Call, group: &Group<'_>) -> Outcome {
        let (sender, result) = oneshot::channel();
        self.open.lock().results.insert(call, sender);
        group.and_outer().for_each(|group| _ = group.open.lock().insert(call));
        let result = result.await;
        group.and_outer().for_each(|group| _ = group.open.lock().remove(&call));
        match result.map_err(|_| Exit::Halted)? {
            Ok(json) => Ok(json.map(Json::new)),
            Err(failure) if group.is_halted() && !failure.code.leaves_doubt() => Err(Exit::Halted),
            Err(failure) => Err(Exit::Failed(failure)),
        }
    }
}
