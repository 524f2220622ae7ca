//! Outbound requests: which may leave, what their answers mean for the step, and their record.

use bytes::Bytes;
use stepwell_ambient::HashMap;
use stepwell_model::{FactKind, Name, RequestRecord, SpanId, StepFact, Timestamp, shorten};

use crate::effects::Key;
use crate::keys::hash_of_key;
use crate::tries::Try;
use crate::{Handle, News, Owner, Retry, RunContext};

const RECORDS_MAX: usize = 10_000;
const URL_BYTES_MAX: usize = 64 * 1024;
const TEXT_BYTES_MAX: usize = 2048;
/// How much of a body is fetched before the code asks for it.
const READ_AHEAD_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug)]
pub struct Request {
    /// In upper case, if it is a standard one.
    pub method: Name,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<Bytes>,
    pub redirect: Redirect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Redirect {
    Follow,
    Manual,
    Error,
}

#[derive(Debug)]
pub struct Outbound {
    pub operation: Handle,
    pub request: Request,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    pub status: u16,
    pub status_text: &'static str,
    pub url: String,
    pub redirected: bool,
    pub headers: Vec<(String, String)>,
}

/// What the transport knows of a request's effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It provably never left, or it got an error status.
    Refused,
    Unanswered,
    Applied,
}

impl Fate {
    pub fn of_status(status: u16) -> Self {
        // 307 and 308 ask for the same request elsewhere, so it has had no effect here.
        if status < 400 && !matches!(status, 307 | 308) { Self::Applied } else { Self::Refused }
    }
}

impl Request {
    pub fn changes_something(&self) -> bool {
        !matches!(self.method.as_str(), "GET" | "HEAD" | "OPTIONS")
    }

    pub fn check_url(&self) -> Result<(), String> {
        let url = &self.url;
        if !url.starts_with("http://") && !url.starts_with("https://") {
            Err(format!("fetch takes only http and https URLs, not {:?}", url.split(':').next().unwrap_or(url)))
        } else if url.len() > URL_BYTES_MAX {
            Err(format!("limit urlBytes={URL_BYTES_MAX} was reached by a URL of {} bytes", url.len()))
        } else {
            Ok(())
        }
    }

    fn key(&self) -> Key {
        let is_key =
            |(name, value): &&(String, String)| name.eq_ignore_ascii_case("idempotency-key") && !value.is_empty();
        // A key that is missing from the code's data comes out as one of these, the same for every request.
        let (_, value) =
            self.headers.iter().find(is_key).filter(|(_, value)| value != "undefined" && value != "null")?;
        Some(hash_of_key(value))
    }

    fn weight(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len() + 48).sum();
        1024 + self.url.len() + headers + self.body.as_ref().map_or(0, Bytes::len)
    }
}

#[derive(Default)]
pub(crate) struct Open {
    exchanges: HashMap<Handle, Exchange>,
    /// Held outside the sandbox, whose own limit cannot see it.
    bytes: usize,
    pub records: usize,
}

struct Exchange {
    owner: Handle,
    /// Taken when it is recorded.
    record: Option<Box<RequestRecord>>,
    request_weight: usize,
    changing: bool,
    /// Set until the fate of a marked request is known.
    effect: Option<Key>,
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

impl Open {
    pub fn any_awaited(&self) -> bool {
        self.exchanges.values().any(|exchange| !exchange.answered || exchange.reading.is_some())
    }

    pub fn awaits_changes(&self, running: &Try) -> bool {
        let exchanges = running.operations.iter().filter_map(|operation| self.exchanges.get(operation));
        exchanges.into_iter().any(|exchange| exchange.changing && !exchange.answered)
    }
}

/// The guest's side.
impl RunContext {
    pub fn request(&mut self, owner: Owner, mut request: Request, now: Timestamp) -> Result<Handle, String> {
        if self.read_only && request.changes_something() {
            self.forbid_retry(owner);
            return Err(format!("the workflow is declared readOnly, so it cannot send a {} request", request.method));
        }
        let request_weight = request.weight();
        if self.requests.bytes + request_weight > self.limits.sandbox_bytes {
            return Err(self.memory_message());
        }
        let (owner, operation) = self.start_operation(owner, "fetch", "")?;
        let source = self.try_id(&self.tries[&owner]);
        if let Some(trace) =
            self.acceptance.trace.filter(|_| request.headers.iter().all(|(name, _)| name != "traceparent"))
        {
            request.headers.push(("traceparent".to_owned(), trace.header(SpanId::of_try(self.id, &source))));
        }
        let (call, changing) = (self.tries[&owner].call, request.changes_something());
        let url = shorten(self.mask(request.url.clone()), TEXT_BYTES_MAX);
        let step = self.steps.get_mut(&call).expect("a running step is unfinished");
        let effect = (changing && !step.options.idempotent).then(|| request.key());
        if let Some(key) = effect {
            if !step.progress.effects.allows(key) {
                let why = format!(
                    "an earlier request may have taken effect, and {} {url} does not carry the same Idempotency-Key; \
                     use the `idempotencyKey` that the step's function is given",
                    request.method,
                );
                self.interrupt(owner, self.unknown(call, &why), Retry::Never, now);
                return Ok(operation);
            }
            step.progress.effects.begin(key);
            self.announce_tries();
            let request = key.is_none().then(|| format!("{} {url}", request.method));
            self.record(FactKind::Step(source.step.clone(), StepFact::EffectBegun { key, request }), now);
        }
        let record = RequestRecord {
            source,
            method: request.method.clone(),
            url,
            started_at: now,
            status: None,
            error: None,
            request_bytes: request.body.as_ref().map_or(0, Bytes::len) as u64,
            response_bytes: 0,
        };
        let exchange = Exchange {
            owner,
            record: Some(Box::new(record)),
            request_weight,
            changing,
            effect,
            left: false,
            answered: false,
            body: Vec::new(),
            body_end: None,
            reading: None,
            held_back: false,
        };
        self.requests.bytes += request_weight;
        self.requests.exchanges.insert(operation, exchange);
        self.output.requests.push(Outbound { operation, request });
        Ok(operation)
    }

    /// Asks for the next piece of a response's body, or for all the rest.
    pub fn read(&mut self, operation: Handle, all: bool) -> Result<(), String> {
        let gone = "the response's body can be read only once, and only in the step that fetched it";
        let exchange = self.requests.exchanges.get_mut(&operation).ok_or(gone)?;
        exchange.reading = Some(if all { Reading::All } else { Reading::Piece });
        if std::mem::take(&mut exchange.held_back) {
            self.output.resumed.push(operation);
        }
        self.serve_read(operation);
        Ok(())
    }

    /// A response's body, if all of it has come and none is read yet.
    pub fn take_body(&mut self, operation: Handle) -> Option<Vec<u8>> {
        self.requests.exchanges.get(&operation).filter(|exchange| exchange.body_end == Some(Ok(())))?;
        self.close_exchange(operation).map(|exchange| exchange.body)
    }

    /// Gives up a timer or a request.
    pub fn cancel_operation(&mut self, operation: Handle, now: Timestamp) {
        if let Some(owner) = self.timers.cancel_callback(operation) {
            self.end_operation(owner, operation);
        } else if let Some(owner) = self.requests.exchanges.get(&operation).map(|exchange| exchange.owner) {
            let unanswered = self.abandon_request(operation, now);
            self.carry_on(
                owner,
                unanswered.map(|request| format!("{request} was aborted before its answer came")),
                now,
            );
        }
    }
}

/// The transport's side.
impl RunContext {
    /// Says that the request is about to leave. It must not if this gives false.
    pub fn may_leave(&mut self, operation: Handle) -> bool {
        self.requests.exchanges.get_mut(&operation).map(|exchange| exchange.left = true).is_some()
    }

    pub fn head_arrived(&mut self, operation: Handle, head: Head, fate: Fate, now: Timestamp) {
        self.settle_effect(operation, fate, now);
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return };
        exchange.answered = true;
        self.requests.bytes -= std::mem::take(&mut exchange.request_weight);
        if let Some(record) = &mut exchange.record {
            record.status = Some(head.status);
        }
        let owner = exchange.owner;
        self.answer(owner, operation, News::Head(head));
        self.stop_lingering(owner, now);
    }

    pub fn request_failed(&mut self, operation: Handle, error: String, fate: Fate, now: Timestamp) {
        let Some(owner) = self.requests.exchanges.get(&operation).map(|exchange| exchange.owner) else { return };
        let error = self.mask(error);
        let unanswered = self.settle_effect(operation, fate, now);
        self.record_request(operation, Some(&error), now);
        self.close_exchange(operation);
        let why = unanswered.map(|request| format!("{request} was sent and not answered ({error})"));
        if why.is_none() {
            self.answer(owner, operation, News::Failed(error));
        }
        self.carry_on(owner, why, now);
    }

    /// Gives whether there is room for more. If not, [`crate::Output::resumed`] tells when there is.
    pub fn body_arrived(&mut self, operation: Handle, piece: &[u8], now: Timestamp) -> bool {
        if self.requests.bytes + piece.len() > self.limits.sandbox_bytes {
            self.body_ended(operation, Err(self.memory_message()), now);
            self.output.abandoned.push(operation);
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

    pub fn body_ended(&mut self, operation: Handle, end: Result<(), String>, now: Timestamp) {
        self.record_request(operation, end.as_ref().err().map(String::as_str), now);
        if let Some(exchange) = self.requests.exchanges.get_mut(&operation) {
            exchange.body_end = Some(end);
            self.serve_read(operation);
        }
    }

    /// Whether the guest has something to do, or the driver something to pass on that cannot wait.
    pub fn has_news(&self) -> bool {
        !self.queue.is_empty() || !self.output.abandoned.is_empty()
    }
}

impl RunContext {
    fn serve_read(&mut self, operation: Handle) {
        let Some(exchange) = self.requests.exchanges.get_mut(&operation) else { return };
        let (owner, Some(reading)) = (exchange.owner, exchange.reading) else { return };
        let (news, last) = match (&exchange.body_end, reading, exchange.body.is_empty()) {
            (Some(Ok(())), Reading::All, _) | (_, Reading::Piece, false) => {
                self.requests.bytes -= exchange.body.len();
                (News::Body(std::mem::take(&mut exchange.body)), reading == Reading::All)
            }
            (Some(Ok(())), Reading::Piece, true) => (News::Done, true),
            (Some(Err(error)), ..) => (News::Failed(error.clone()), true),
            (None, ..) => return,
        };
        exchange.reading = None;
        self.answer(owner, operation, news);
        if last {
            self.close_exchange(operation);
        }
    }

    /// Names the request if nothing can tell any more whether it took effect.
    pub(crate) fn abandon_request(&mut self, operation: Handle, now: Timestamp) -> Option<String> {
        let Exchange { left, answered, .. } = *self.requests.exchanges.get(&operation)?;
        let unanswered = self.settle_effect(operation, if left { Fate::Unanswered } else { Fate::Refused }, now);
        let error = if left { "given up before the answer came" } else { "given up before it was sent" };
        self.record_request(operation, (!answered).then_some(error), now);
        if self.close_exchange(operation).is_some_and(|exchange| exchange.body_end.is_none()) {
            self.output.abandoned.push(operation);
        }
        unanswered
    }

    /// An unanswered change ends the try at once: code that caught the error might send the request again.
    fn carry_on(&mut self, owner: Handle, unknown_because: Option<String>, now: Timestamp) {
        self.stop_lingering(owner, now);
        if let Some((why, running)) = unknown_because.zip(self.tries.get(&owner)) {
            self.interrupt(owner, self.unknown(running.call, &why), Retry::Never, now);
        }
    }

    fn settle_effect(&mut self, operation: Handle, fate: Fate, now: Timestamp) -> Option<String> {
        let exchange = self.requests.exchanges.get_mut(&operation)?;
        let key = exchange.effect.take()?;
        let step = self.steps.get_mut(&self.tries[&exchange.owner].call).expect("a running step is unfinished");
        match (fate, key) {
            (Fate::Applied, _) => {}
            (Fate::Refused, _) => {
                step.progress.effects.refused(key);
                let fact = FactKind::Step(step.id.clone(), StepFact::EffectRefused { key });
                self.record(fact, now);
            }
            (Fate::Unanswered, Some(key)) => step.progress.effects.unanswered(key),
            (Fate::Unanswered, None) => {
                return exchange.record.as_ref().map(|record| format!("{} {}", record.method, record.url));
            }
        }
        None
    }

    fn record_request(&mut self, operation: Handle, error: Option<&str>, now: Timestamp) {
        let record = self.requests.exchanges.get_mut(&operation).and_then(|exchange| exchange.record.take());
        if let Some(mut record) = record.filter(|_| self.requests.records < RECORDS_MAX) {
            self.requests.records += 1;
            record.error = error.map(|error| shorten(self.mask(error.to_owned()), TEXT_BYTES_MAX));
            self.record(FactKind::Request(record), now);
        }
    }

    fn close_exchange(&mut self, operation: Handle) -> Option<Exchange> {
        let exchange = self.requests.exchanges.remove(&operation)?;
        self.requests.bytes -= exchange.request_weight + exchange.body.len();
        self.end_operation(exchange.owner, operation);
        Some(exchange)
    }

    fn memory_message(&self) -> String {
        let megabytes = self.limits.sandbox_bytes / stepwell_model::MIB;
        format!("limit scriptMemoryLimitMb={megabytes} was reached by the bodies of open requests and responses")
    }
}
