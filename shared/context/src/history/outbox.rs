//! What the run has produced, until its driver takes it.

use stepwell_model::{Fact, FactKind, Name};

use crate::{Handle, Outbound, Preparation};

#[derive(Debug, Default)]
pub struct Output {
    pub facts: Vec<Fact>,
    /// What must be done to the step commands at these indexes in `facts` before they are reported.
    pub preparations: Vec<(usize, Preparation)>,
    /// A request may leave only once these events, and all before them, are committed.
    pub requests: Vec<Outbound>,
    /// Keys of `state` for [`crate::DriverApi::state_arrived`], under the same rule.
    pub reads: Vec<(Handle, String)>,
    /// Names for [`crate::DriverApi::secret_arrived`].
    pub secrets: Vec<(Handle, Name)>,
    /// Requests that nobody waits for any more.
    pub abandoned: Vec<Handle>,
    /// Requests that were holding their body back, and have room again.
    pub resumed: Vec<Handle>,
}

#[derive(Default)]
pub(crate) struct Outbox {
    output: Output,
    event_bytes: usize,
}

impl Outbox {
    pub fn add_event(&mut self, fact: Fact) {
        self.event_bytes += fact.weight();
        self.output.facts.push(fact);
    }

    /// Attaches a preparation to the event that is added next.
    pub fn prepare_next_event(&mut self, preparation: Preparation) {
        self.output.preparations.push((self.output.facts.len(), preparation));
    }

    /// Inserts an event before the claim's last one. Returns false, and inserts nothing, if that is not here.
    pub fn insert_before_release(&mut self, kind: FactKind) -> bool {
        let Some(last) = self.output.facts.pop_if(|last| last.kind.releases()) else { return false };
        self.output.facts.extend([Fact { at: last.at, kind }, last]);
        true
    }

    /// Removes the event that ends the run, if it is here.
    pub fn take_back_ending(&mut self) -> Option<FactKind> {
        self.output.facts.pop_if(|last| matches!(last.kind, FactKind::Ended(_))).map(|last| last.kind)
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
        if let Some(last) = output.facts.pop_if(|last| last.kind.releases()) {
            self.output.facts.push(last);
        }
        output
    }
}
