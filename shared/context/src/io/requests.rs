//! Outbound requests: which may be sent, what their responses mean for the step, and how they are recorded.

use bytes::Bytes;
use stepwell_ambient::HashMap;
use stepwell_model::{
    EffectStatus, HistoryEventKind, RequestRecord, Retry, SideEffect, SpanId, StepEvent, Timestamp, shorten,
};

use crate::io::repeats::{Target, outcome_unknown};
use crate::run::keys::hash_of_key;
use crate::steps::attempts::Attempt;
use crate::{Handle, Head, IoResult, Outbound, Owner, Request, RunContext};

/// A request with no side effect is recorded only if its number within the run is at most this.
const RECORDED_READS_MAX: u32 = 10_000;
const TEXT_BYTES_MAX: usize = 2048;
const METHOD_BYTES_MAX: usize = 32;
/// How much of a body is fetched before the code asks for it.
const READ_AHEAD_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(crate) struct Requests {
    exchanges: HashMap<Handle, Exchange>,
    /// The memory that open requests and responses hold. It is outside the sandbox, so the sandbox's own limit cannot
    /// see it.
    bytes: usize,
    /// How many requests the run has made.
    count: u32,
}

/// One open request and its response.
struct Exchange {
    owner: Handle,
    /// This is `None` once the request has been recorded.
    record: Option<Box<RequestRecord>>,
    request_weight: usize,
    /// This is set if the request has a side effect.
    side_effect: Option<Box<(Target, SideEffect)>>,
    was_sent: bool,
    has_response: bool,
    body: Vec<u8>,
    body_end: Option<Result<(), String>>,
    reading: Option<Reading>,
    is_body_paused: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Chunk,
    All,
}

impl Requests {
    pub fn replay(&mut self, number: u32) {
        self.count = self.count.max(number);
    }

    pub fn any_awaited(&self) -> bool {
        self.exchanges.values().any(|exchange| !exchange.has_response || exchange.reading.is_some())
    }

    pub fn awaits_effects(&self, running: &Attempt) -> bool {
        let mut exchanges = running.operations().filter_map(|operation| self.exchanges.get(operation));
        exchanges.any(|exchange| exchange.side_effect.is_some() && !exchange.has_response)
    }
}

/// The methods that the guest calls.
impl RunContext {
    pub(crate) fn start_request(
        &mut self,
        owner: Owner,
        mut request: Request,
        now: Timestamp,
    ) -> Result<Handle, String> {
        if self.run.is_read_only() && request.has_side_effect() {
            self.attempts.forbid_retry(owner);
            return Err(format!("the workflow is declared readOnly, so it cannot send a {} request", request.method));
        }
        let request_weight = request.weight();
        if self.requests.bytes + request_weight > self.run.limits().sandbox_bytes {
            return Err(self.memory_message());
        }
        let (owner, operation) = self.attempts.start_operation(owner, "fetch", "")?;
        let source = self.attempt_id(&self.attempts[owner]);
        if let Some(trace) = self.run.acceptance().trace
            && request.headers.iter().all(|(name, _)| name != "traceparent")
        {
            request.headers.push(("traceparent".to_owned(), trace.header(SpanId::of_attempt(self.run.id(), &source))));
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
        let mut side_effect = None;
        if request.has_side_effect() {
            side_effect = self.record_effect_intent(owner, &request, &record, now);
            if side_effect.is_none() {
                return Ok(operation);
            }
        } else if record.number <= RECORDED_READS_MAX {
            self.record_attempt_starts();
            self.record(HistoryEventKind::Request(Box::new(RequestRecord { is_start: true, ..record.clone() })), now);
        }
        self.requests.count += 1;
        let exchange = Exchange {
            owner,
            record: Some(Box::new(record)),
            request_weight,
            side_effect,
            was_sent: false,
            has_response: false,
            body: Vec::new(),
            body_end: None,
            reading: None,
            is_body_paused: false,
        };
        self.requests.bytes += request_weight;
        self.requests.exchanges.insert(operation, exchange);
        self.outbox.add_request(Outbound { operation, request });
        Ok(operation)
    }

    /// Records the effect intent of a request. If the request must not be sent, this ends the attempt and returns
    /// `None`.
    fn record_effect_intent(
        &mut self,
        owner: Handle,
        request: &Request,
        record: &RequestRecord,
        now: Timestamp,
    ) -> Option<Box<(Target, SideEffect)>> {
        let call = self.attempts[owner].call;
        let step = &record.source.step;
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
        self.record(HistoryEventKind::Step { step: step.clone(), event: StepEvent::EffectIntent(effect.clone()) }, now);
        Some(Box::new((target, effect)))
    }

    pub(crate) fn read_body(&mut self, operation: Handle, all: bool) -> Result<(), String> {
        let already_read = "the response's body can be read only once, and only in the step that fetched it";
        let exchange = self.requests.exchanges.get_mut(&operation).ok_or(already_read)?;
        exchange.reading = Some(if all { Reading::All } else { Reading::Chunk });
        if std::mem::take(&mut exchange.is_body_paused) {
            self.outbox.resume_request(operation);
        }
        self.serve_read(operation);
        Ok(())
    }

    pub(crate) fn take_body(&mut self, operation: Handle) -> Option<Vec<u8>> {
        if self.requests.exchanges.get(&operation)?.body_end != Some(Ok(())) {
            return None;
        }
        self.close_exchange(operation).map(|exchange| exchange.body)
    }

    /// Cancels a timer or a request.
    pub(crate) fn cancel_operation(&mut self, operation: Handle, now: Timestamp) {
        if let Some(owner) = self.timers.cancel_callback(operation) {
            self.attempts.end_operation(owner, operation);
        } else if let Some(owner) = self.requests.exchanges.get(&operation).map(|exchange| exchange.owner) {
            let unanswered = self.abandon_request(operation, now);
            self.continue_or_interrupt(
                owner,
                unanswered.map(|side_effect| format!("it was aborted, so {}", side_effect.describe())),
                now,
            );
        }
    }
}

/// The methods that the transport calls.
impl RunContext {
    pub(crate) fn may_leave(&mut self, operation: Handle) -> bool {
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return false };
        exchange.was_sent = true;
        true
    }

    pub(crate) fn head_arrived(&mut self, operation: Handle, head: Head, effect: EffectStatus, now: Timestamp) {
        self.update_effect(operation, effect, Some(head.status), !(200..300).contains(&head.status));
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return };
        exchange.has_response = true;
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
        let unanswered = self.update_effect(operation, effect, None, true);
        self.record_request(operation, Some(&error), now);
        self.close_exchange(operation);
        let why = unanswered.map(|side_effect| format!("{} ({error})", side_effect.describe()));
        if why.is_none() {
            self.answer(owner, operation, IoResult::Failed(error));
        }
        self.continue_or_interrupt(owner, why, now);
    }

    pub(crate) fn body_arrived(&mut self, operation: Handle, chunk: &[u8], now: Timestamp) -> bool {
        if self.requests.bytes + chunk.len() > self.run.limits().sandbox_bytes {
            self.body_ended(operation, Err(self.memory_message()), now);
            self.outbox.abandon_request(operation);
            return false;
        }
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return false };
        self.requests.bytes += chunk.len();
        exchange.body.extend_from_slice(chunk);
        if let Some(record) = &mut exchange.record {
            record.response_bytes += chunk.len() as u64;
        }
        exchange.is_body_paused = exchange.reading.is_none() && exchange.body.len() >= READ_AHEAD_BYTES;
        let has_room = !exchange.is_body_paused;
        self.serve_read(operation);
        has_room
    }

    pub(crate) fn body_ended(&mut self, operation: Handle, end: Result<(), String>, now: Timestamp) {
        if end.is_err() {
            self.update_effect(operation, EffectStatus::InFlight, None, true);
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
        let Some(reading) = exchange.reading else { return };
        let owner = exchange.owner;
        let (result, is_last) = match (&exchange.body_end, reading, exchange.body.is_empty()) {
            (Some(Ok(())), Reading::All, _) | (_, Reading::Chunk, false) => {
                self.requests.bytes -= exchange.body.len();
                (IoResult::Body(std::mem::take(&mut exchange.body)), reading == Reading::All)
            }
            (Some(Ok(())), Reading::Chunk, true) => (IoResult::Done, true),
            (Some(Err(error)), ..) => (IoResult::Failed(error.clone()), true),
            (None, ..) => return,
        };
        exchange.reading = None;
        self.answer(owner, operation, result);
        if is_last {
            self.close_exchange(operation);
        }
    }

    /// Abandons a request. Returns its side effect if the request has no key and it is now impossible to tell whether
    /// it took effect.
    pub(crate) fn abandon_request(&mut self, operation: Handle, now: Timestamp) -> Option<SideEffect> {
        let Exchange { was_sent, has_response, reading, .. } = *self.requests.exchanges.get(&operation)?;
        let effect = match (was_sent, has_response) {
            (false, _) => EffectStatus::None,
            (true, false) => EffectStatus::Unknown,
            (true, true) => EffectStatus::InFlight,
        };
        let is_awaited = !has_response || reading.is_some();
        let unanswered = if is_awaited { self.update_effect(operation, effect, None, true) } else { None };
        let error = if was_sent { "given up before the answer came" } else { "given up before it was sent" };
        self.record_request(operation, (!has_response).then_some(error), now);
        if self.close_exchange(operation).is_some_and(|exchange| exchange.body_end.is_none()) {
            self.outbox.abandon_request(operation);
        }
        if has_response { None } else { unanswered }
    }

    /// Ends the attempt at once if a request with a side effect got no response, because code that caught the error
    /// might send the request again.
    fn continue_or_interrupt(&mut self, owner: Handle, unknown_because: Option<String>, now: Timestamp) {
        self.stop_lingering(owner, now);
        if let Some((why, running)) = unknown_because.zip(self.attempts.get(owner)) {
            self.interrupt(owner, outcome_unknown(&self.steps[running.call].id, None, &why), Retry::Never, now);
        }
    }

    /// Notes what is now known about a request with a side effect. A `status` of `InFlight` leaves the current status
    /// as it is. Returns the side effect if its outcome is unknown and it cannot be repeated.
    fn update_effect(
        &mut self,
        operation: Handle,
        status: EffectStatus,
        http_status: Option<u16>,
        looks_failed: bool,
    ) -> Option<SideEffect> {
        let exchange = self.requests.exchanges.get_mut(&operation)?;
        let (target, effect) = &mut **exchange.side_effect.as_mut()?;
        effect.status = effect.status.max(status);
        effect.http_status = http_status.or(effect.http_status);
        let running = self.attempts.get_mut(exchange.owner)?;
        running.guard.note_response(target, effect, looks_failed, self.effects.of(&self.steps[running.call].id));
        if effect.status == EffectStatus::Unknown && !effect.is_repeatable() { Some(effect.clone()) } else { None }
    }

    fn record_request(&mut self, operation: Handle, error: Option<&str>, now: Timestamp) {
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return };
        let Some(mut record) = exchange.record.take() else { return };
        record.effect = exchange.side_effect.as_ref().map(|side_effect| side_effect.1.status);
        if record.effect.is_some() || record.number <= RECORDED_READS_MAX {
            record.error = error.map(|error| shorten(self.secrets.mask(error.to_owned()), TEXT_BYTES_MAX));
            self.record(HistoryEventKind::Request(record), now);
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
