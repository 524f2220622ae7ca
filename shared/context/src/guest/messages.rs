//! The messages between a context and its guest. They are plain data, and values in them are JSON text.

use std::time::Duration;

use bytes::Bytes;
use stepwell_model::{Digest, Failure, Level, Name, StepCommand, TaskSpec};

use crate::{Head, Owner, Request, StepOptions, Thrown};

/// The number of one call of a step by the code. Calls are numbered from 0.
pub type Call = u32;
/// The number of an attempt, or of one of its operations. A handle is never 0.
pub type Handle = u32;
/// JSON text, `undefined`, or an error.
pub type Json = Result<Option<Bytes>, Box<Failure>>;

/// What the context tells the guest to do. The guest runs the code until it has nothing left to do.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Pass the result of a step to the code that called it.
    Deliver { call: Call, outcome: Json },
    /// Run a step's function.
    Execute { call: Call, handle: Handle, attempt: u32 },
    /// Fire an attempt's abort signal.
    Abort { handle: Handle, reason: Box<Failure> },
    /// Pass the result of an operation to the attempt `owner`.
    Answer { owner: Handle, operation: Handle, result: IoResult },
    /// From now on `call` stands for the undo of the call `of`, which returned `result`.
    Undo { call: Call, of: Call, result: Option<Bytes> },
    /// Run an update's validator, and send [`GuestMessage::ReaderAnswered`].
    Validate { name: Name, body: Bytes },
    /// Run an update's handler, and send [`GuestMessage::UpdateEnded`].
    Update { id: Digest, name: Name, body: Bytes },
    /// Run a query's handler, and send [`GuestMessage::ReaderAnswered`].
    Query { name: Name, argument: Option<String> },
}

/// The result of an [`Operation`].
#[derive(Debug, PartialEq)]
pub enum IoResult {
    Head(Head),
    Body(Vec<u8>),
    /// The JSON text of a key of `state`, or the plain value of a secret.
    Value(Bytes),
    /// The timer is due, or the body has ended.
    Done,
    Failed(String),
}

/// A step that the code calls. Its result comes as [`Action::Deliver`].
pub enum StepCall {
    /// The guest runs the step's attempts itself, each on [`Action::Execute`].
    Run { options: StepOptions },
    /// A worker takes the step's attempts from a task queue.
    Task { spec: TaskSpec, options: StepOptions },
    /// The step waits, or has the scheduler do something.
    Command(StepCommand),
    /// The step answers the run's caller with this JSON of a [`stepwell_model::Response`].
    Respond(Bytes),
}

/// Something that an attempt starts and then waits for. Its results come as [`Action::Answer`].
pub enum Operation<'a> {
    Timer(Duration),
    Fetch(Request),
    ReadSecret { name: &'a str },
    ReadState { key: &'a str },
}

/// A message from the guest to the context that needs no answer.
pub enum GuestMessage {
    /// The workflow's function has returned this JSON text, or `undefined`.
    Completed {
        output: Option<Bytes>,
    },
    /// The workflow's function has thrown.
    Failed(Failure),
    /// A step's function has returned this JSON text, or `undefined`.
    AttemptReturned {
        handle: Handle,
        output: Option<Bytes>,
    },
    AttemptThrew {
        handle: Handle,
        thrown: Thrown,
    },
    /// The attempt's code has taken its abort signal, and may be waiting only for that signal.
    AbortSignalTaken {
        handle: Handle,
    },
    /// The code no longer needs a step. The call still gets a result, like any other call.
    WithdrawStep {
        call: Call,
    },
    /// The code cancels a timer or a request.
    CancelOperation {
        operation: Handle,
    },
    /// A validator or a query has answered.
    ReaderAnswered(Json),
    UpdateEnded {
        id: Digest,
        answer: Json,
    },
    Log {
        owner: Owner,
        level: Level,
        message: String,
    },
    /// A promise was rejected, and no code has handled that.
    UnhandledRejection {
        owner: Owner,
        reason: Failure,
    },
}
