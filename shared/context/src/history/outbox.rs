//! Holds what the run has produced until its driver takes it.

use stepwell_model::{HistoryEvent, HistoryEventKind, Name};

use crate::{Handle, Outbound, Preparation};

/// The new history events of a run, and the I/O that the driver must do for it.
#[derive(Debug, Default)]
pub struct Output {
    pub events: Vec<HistoryEvent>,
    /// What must be done to the step commands at these indexes in `events` before they are reported.
    pub preparations: Vec<(usize, Preparation)>,
    /// A request may be sent only once the events of this output, and all earlier events, are committed.
    pub requests: Vec<Outbound>,
    /// The keys of `state` to read for [`crate::DriverApi::state_arrived`]. They wait for the commit as requests do.
    pub reads: Vec<(Handle, String)>,
    /// The names of the secrets to read for [`crate::DriverApi::secret_arrived`].
    pub secrets: Vec<(Handle, Name)>,
    /// Requests that nobody waits for any more.
    pub abandoned: Vec<Handle>,
    /// Requests whose body was paused, and that have room for more again.
    pub resumed: Vec<Handle>,
}

#[derive(Default)]
pub(crate) struct Outbox {
    output: Output,
    event_bytes: usize,
}

impl Outbox {
    pub fn add_event(&mut self, event: HistoryEvent) {
        self.event_bytes += event.weight();
        self.output.events.push(event);
    }

    /// Attaches a preparation to the event that is added next.
    pub fn prepare_next_event(&mut self, preparation: Preparation) {
        self.output.preparations.push((self.output.events.len(), preparation));
    }

    /// Inserts an event before the claim's last event. Returns false, and inserts nothing, if that event is not in the
    /// outbox.
    pub fn insert_before_release(&mut self, kind: HistoryEventKind) -> bool {
        let Some(last) = self.output.events.pop_if(|last| last.kind.ends_claim()) else { return false };
        self.output.events.extend([HistoryEvent { at: last.at, kind }, last]);
        true
    }

    /// Removes and returns the event that ends the run, if it is in the outbox.
    pub fn take_back_ending(&mut self) -> Option<HistoryEventKind> {
        self.output.events.pop_if(|last| matches!(last.kind, HistoryEventKind::Ended(_))).map(|last| last.kind)
    }

    pub fn add_request(&mut self, request: Outbound) {
        self.output.requests.push(request);
    }

    pub fn add_state_read(&mut self, operation: Handle, key: String) {
        self.output.reads.push((operation, key));
    }

    pub fn add_secret_read(&mut self, operation: Handle, name: Name) {
        self.output.secrets.push((operation, name));
    }

    pub fn abandon_request(&mut self, operation: Handle) {
        self.output.abandoned.push(operation);
    }

    pub fn resume_request(&mut self, operation: Handle) {
        self.output.resumed.push(operation);
    }

    pub fn has_abandoned_requests(&self) -> bool {
        !self.output.abandoned.is_empty()
    }

    /// Returns whether the guest should pause so that the driver can report the events.
    pub fn is_full(&self) -> bool {
        self.event_bytes >= stepwell_model::PAGE_BYTES
    }

    pub fn take(&mut self) -> Output {
        self.event_bytes = 0;
        std::mem::take(&mut self.output)
    }

    /// Takes everything but the claim's last event.
    pub fn take_before_release(&mut self) -> Output {
        let mut output = self.take();
        if let Some(last) = output.events.pop_if(|last| last.kind.ends_claim()) {
            self.output.events.push(last);
        }
        output
    }
}
