//! Outbound requests: which may leave, what their answers mean for the step, and their record.

use bytes::Bytes;
use stepwell_ambient::HashMap;
use stepwell_model::{EffectStatus, FactKind, RequestRecord, Retry, SideEffect, SpanId, StepFact, Timestamp, shorten};

use crate::io::repeats::{Target, outcome_unknown};
use crate::run::keys::hash_of_key;
use crate::steps::attempts::Attempt;
use crate::{Handle, Head, IoResult, Outbound, Owner, Request, RunContext};

/// Requests that change nothing are recorded only if they are among a run's first so many.
const RECORDED_READS_MAX: u32 = 10_000;
const TEXT_BYTES_MAX: usize = 2048;
const METHOD_BYTES_MAX: usize = 32;
/// How much of a body is fetched before the code asks for it.
const READ_AHEAD_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(crate) struct Requests {
    exchanges: HashMap<Handle, Exchange>,
    /// Held outside the sandbox, whose own limit cannot see it.
    bytes: usize,
    /// How many requests the run has made.
    count: u32,
}

struct Exchange {
    owner: Handle,
    /// Taken when it is recorded.
    record: Option<Box<RequestRecord>>,
    request_weight: usize,
    /// Set if the request changes something.
    change: Option<Box<(Target, SideEffect)>>,
    left: bool,
    answered: bool,
    body: Vec<u8>,
    body_end: Option<Result<(), String>>,
    reading: Option<Reading>,
    held_back: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Piece,
    All,
}

impl Requests {
    pub fn replay(&mut self, number: u32) {
        self.count = self.count.max(number);
    }

    pub fn any_awaited(&self) -> bool {
        self.exchanges.values().any(|exchange| !exchange.answered || exchange.reading.is_some())
    }

    pub fn awaits_changes(&self, running: &Attempt) -> bool {
        let exchanges = running.operations().filter_map(|operation| self.exchanges.get(operation));
        exchanges.into_iter().any(|exchange| exchange.change.is_some() && !exchange.answered)
    }
}

/// The guest's side.
impl RunContext {
    pub(crate) fn start_request(
        &mut self,
        owner: Owner,
        mut request: Request,
        now: Timestamp,
    ) -> Result<Handle, String> {
        if self.run.is_read_only() && request.changes_something() {
            self.attempts.forbid_retry(owner);
            return Err(format!("the workflow is declared readOnly, so it cannot send a {} request", request.method));
        }
        let request_weight = request.weight();
        if self.requests.bytes + request_weight > self.run.limits().sandbox_bytes {
            return Err(self.memory_message());
        }
        let (owner, operation) = self.attempts.start_operation(owner, "fetch", "")?;
        let source = self.attempt_id(&self.attempts[owner]);
        if let Some(trace) =
            self.run.acceptance().trace.filter(|_| request.headers.iter().all(|(name, _)| name != "traceparent"))
        {
            request.headers.push(("traceparent".to_owned(), trace.header(SpanId::of_try(self.run.id(), &source))));
        }
        let record = RequestRecord {
            source,
            method: request.method[..request.method.floor_char_boundary(METHOD_BYTES_MAX)].into(),
            url: shorten(self.secrets.mask(request.url.clone()), TEXT_BYTES_MAX),
            started_at: now,
            status: None,
            error: None,
            request_bytes: request.body.as_ref().map_or(0, Bytes::len) as u64,
            response_bytes: 0,
            number: self.requests.count + 1,
            effect: None,
            is_start: false,
        };
        let mut change = None;
        if request.changes_something() {
            change = self.begin_change(owner, &request, &record, now);
            if change.is_none() {
                return Ok(operation);
            }
        } else if record.number <= RECORDED_READS_MAX {
            self.record_attempt_starts();
            self.record(FactKind::Request(Box::new(RequestRecord { is_start: true, ..record.clone() })), now);
        }
        self.requests.count += 1;
        let exchange = Exchange {
            owner,
            record: Some(Box::new(record)),
            request_weight,
            change,
            left: false,
            answered: false,
            body: Vec::new(),
            body_end: None,
            reading: None,
            held_back: false,
        };
        self.requests.bytes += request_weight;
        self.requests.exchanges.insert(operation, exchange);
        self.outbox.add_request(Outbound { operation, request });
        Ok(operation)
    }

    /// Records that the request may leave. If it may not, this ends the attempt and returns `None`.
    fn begin_change(
        &mut self,
        owner: Handle,
        request: &Request,
        record: &RequestRecord,
        now: Timestamp,
    ) -> Option<Box<(Target, SideEffect)>> {
        let (call, step) = (self.attempts[owner].call, &record.source.step);
        let effect = SideEffect {
            key: request.key_header().map(hash_of_key),
            request: Some([&record.method, " ", &record.url].concat()),
            number: record.number,
            idempotent: self.steps[call].options.idempotent,
            ..SideEffect::default()
        };
        let target = Target::new(&request.method, &request.url);
        if !effect.idempotent {
            let guard = &mut self.attempts.get_mut(owner).expect("the attempt is running").guard;
            if let Err(earlier) = guard.admit(effect.key, &target, self.effects.of(step)) {
                let why = format!(
                    "{}, and {} {} would repeat it without the same Idempotency-Key",
                    earlier.describe(),
                    record.method,
                    record.url
                );
                self.interrupt(owner, outcome_unknown(step, None, &why), Retry::Never, now);
                return None;
            }
            if self.must_hold_request(call, request) {
                self.hold_attempt(owner, now);
                return None;
            }
        }
        self.record_attempt_starts();
        self.record(FactKind::Step(step.clone(), StepFact::EffectBegun(effect.clone())), now);
        Some(Box::new((target, effect)))
    }

    pub(crate) fn read_body(&mut self, operation: Handle, all: bool) -> Result<(), String> {
        let gone = "the response's body can be read only once, and only in the step that fetched it";
        let exchange = self.requests.exchanges.get_mut(&operation).ok_or(gone)?;
        exchange.reading = Some(if all { Reading::All } else { Reading::Piece });
        if std::mem::take(&mut exchange.held_back) {
            self.outbox.resume_request(operation);
        }
        self.serve_read(operation);
        Ok(())
    }

    pub(crate) fn take_body(&mut self, operation: Handle) -> Option<Vec<u8>> {
        self.requests.exchanges.get(&operation).filter(|exchange| exchange.body_end == Some(Ok(())))?;
        self.close_exchange(operation).map(|exchange| exchange.body)
    }

    /// Gives up a timer or a request.
    pub(crate) fn cancel_operation(&mut self, operation: Handle, now: Timestamp) {
        if let Some(owner) = self.timers.cancel_callback(operation) {
            self.attempts.end_operation(owner, operation);
        } else if let Some(owner) = self.requests.exchanges.get(&operation).map(|exchange| exchange.owner) {
            let unanswered = self.abandon_request(operation, now);
            self.continue_or_interrupt(
                owner,
                unanswered.map(|change| format!("it was aborted, so {}", change.describe())),
                now,
            );
        }
    }
}

/// The transport's side.
impl RunContext {
    pub(crate) fn may_leave(&mut self, operation: Handle) -> bool {
        self.requests.exchanges.get_mut(&operation).map(|exchange| exchange.left = true).is_some()
    }

    pub(crate) fn head_arrived(&mut self, operation: Handle, head: Head, effect: EffectStatus, now: Timestamp) {
        self.settle_change(operation, effect, Some(head.status), !(200..300).contains(&head.status));
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return };
        exchange.answered = true;
        self.requests.bytes -= std::mem::take(&mut exchange.request_weight);
        if let Some(record) = &mut exchange.record {
            record.status = Some(head.status);
        }
        let owner = exchange.owner;
        self.answer(owner, operation, IoResult::Head(head));
        self.stop_lingering(owner, now);
    }

    pub(crate) fn request_failed(&mut self, operation: Handle, error: String, effect: EffectStatus, now: Timestamp) {
        let Some(owner) = self.requests.exchanges.get(&operation).map(|exchange| exchange.owner) else { return };
        let error = self.secrets.mask(error);
        let unanswered = self.settle_change(operation, effect, None, true);
        self.record_request(operation, Some(&error), now);
        self.close_exchange(operation);
        let why = unanswered.map(|change| format!("{} ({error})", change.describe()));
        if why.is_none() {
            self.answer(owner, operation, IoResult::Failed(error));
        }
        self.continue_or_interrupt(owner, why, now);
    }

    pub(crate) fn body_arrived(&mut self, operation: Handle, piece: &[u8], now: Timestamp) -> bool {
        if self.requests.bytes + piece.len() > self.run.limits().sandbox_bytes {
            self.body_ended(operation, Err(self.memory_message()), now);
            self.outbox.abandon_request(operation);
            return false;
        }
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return false };
        self.requests.bytes += piece.len();
        exchange.body.extend_from_slice(piece);
        if let Some(record) = &mut exchange.record {
            record.response_bytes += piece.len() as u64;
        }
        exchange.held_back = exchange.reading.is_none() && exchange.body.len() >= READ_AHEAD_BYTES;
        let room = !exchange.held_back;
        self.serve_read(operation);
        room
    }

    pub(crate) fn body_ended(&mut self, operation: Handle, end: Result<(), String>, now: Timestamp) {
        if end.is_err() {
            self.settle_change(operation, EffectStatus::InFlight, None, true);
        }
        self.record_request(operation, end.as_ref().err().map(String::as_str), now);
        if let Some(exchange) = self.requests.exchanges.get_mut(&operation) {
            exchange.body_end = Some(end);
            self.serve_read(operation);
        }
    }
}

impl RunContext {
    fn serve_read(&mut self, operation: Handle) {
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return };
        let (owner, Some(reading)) = (exchange.owner, exchange.reading) else { return };
        let (result, last) = match (&exchange.body_end, reading, exchange.body.is_empty()) {
            (Some(Ok(())), Reading::All, _) | (_, Reading::Piece, false) => {
                self.requests.bytes -= exchange.body.len();
                (IoResult::Body(std::mem::take(&mut exchange.body)), reading == Reading::All)
            }
            (Some(Ok(())), Reading::Piece, true) => (IoResult::Done, true),
            (Some(Err(error)), ..) => (IoResult::Failed(error.clone()), true),
            (None, ..) => return,
        };
        exchange.reading = None;
        self.answer(owner, operation, result);
        if last {
            self.close_exchange(operation);
        }
    }

    /// Returns the request if it has no key and nothing can tell any more whether it took effect.
    pub(crate) fn abandon_request(&mut self, operation: Handle, now: Timestamp) -> Option<SideEffect> {
        let Exchange { left, answered, reading, .. } = *self.requests.exchanges.get(&operation)?;
        let effect = match (left, answered) {
            (false, _) => EffectStatus::None,
            (true, false) => EffectStatus::Unknown,
            (true, true) => EffectStatus::InFlight,
        };
        let is_awaited = !answered || reading.is_some();
        let unanswered = if is_awaited { self.settle_change(operation, effect, None, true) } else { None };
        let error = if left { "given up before the answer came" } else { "given up before it was sent" };
        self.record_request(operation, (!answered).then_some(error), now);
        if self.close_exchange(operation).is_some_and(|exchange| exchange.body_end.is_none()) {
            self.outbox.abandon_request(operation);
        }
        unanswered.filter(|_| !answered)
    }

    /// An unanswered change ends the attempt at once: code that caught the error might send the request again.
    fn continue_or_interrupt(&mut self, owner: Handle, unknown_because: Option<String>, now: Timestamp) {
        self.stop_lingering(owner, now);
        if let Some((why, running)) = unknown_because.zip(self.attempts.get(owner)) {
            self.interrupt(owner, outcome_unknown(&self.steps[running.call].id, None, &why), Retry::Never, now);
        }
    }

    /// Notes what is now known of a changing request. A `status` of `InFlight` leaves the one that it has.
    /// Returns the request if its effect is unknown and it cannot be repeated.
    fn settle_change(
        &mut self,
        operation: Handle,
        status: EffectStatus,
        http_status: Option<u16>,
        looks_failed: bool,
    ) -> Option<SideEffect> {
        let exchange = self.requests.exchanges.get_mut(&operation)?;
        let (target, effect) = &mut **exchange.change.as_mut()?;
        effect.status = effect.status.max(status);
        effect.http_status = http_status.or(effect.http_status);
        let running = self.attempts.get_mut(exchange.owner)?;
        running.guard.note_answer(target, effect, looks_failed, self.effects.of(&self.steps[running.call].id));
        (effect.status == EffectStatus::Unknown && !effect.is_repeatable()).then(|| effect.clone())
    }

    fn record_request(&mut self, operation: Handle, error: Option<&str>, now: Timestamp) {
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return };
        let Some(mut record) = exchange.record.take() else { return };
        record.effect = exchange.change.as_ref().map(|change| change.1.status);
        if record.effect.is_some() || record.number <= RECORDED_READS_MAX {
            record.error = error.map(|error| shorten(self.secrets.mask(error.to_owned()), TEXT_BYTES_MAX));
            self.record(FactKind::Request(record), now);
        }
    }

    fn close_exchange(&mut self, operation: Handle) -> Option<Exchange> {
        let exchange = self.requests.exchanges.remove(&operation)?;
        self.requests.bytes -= exchange.request_weight + exchange.body.len();
        self.attempts.end_operation(exchange.owner, operation);
        Some(exchange)
    }

    fn memory_message(&self) -> String {
        let megabytes = self.run.limits().sandbox_bytes / stepwell_model::MIB;
        format!("limit scriptMemoryLimitMb={megabytes} was reached by the bodies of open requests and responses")
    }
}
