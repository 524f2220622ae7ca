//! The task that a task's function receives, and the error that the function can return.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::watch;

use crate::records::as_text;

const PROGRESS_BYTES_MAX: usize = 16 * 1024;
/// The engine stores at most this much of a message.
const MESSAGE_LENGTH_MAX: usize = 8192;

/// The fields of a task, as the engine sent them to the worker.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub id: String,
    pub name: String,
    pub(crate) input: Box<RawValue>,
    pub attempt: u32,
    /// A key that is the same for every attempt of the step.
    pub idempotency_key: String,
    progress: Option<Box<RawValue>>,
    pub(crate) heartbeat_ms: u64,
    pub deadline: String,
    pub run_id: String,
    pub workflow: String,
    pub workflow_id: Option<String>,
    pub environment: String,
    pub traceparent: Option<String>,
}

/// One attempt of a `step.task`, as a worker's function receives it. Clones refer to the same task.
#[derive(Clone)]
pub struct Task {
    order: Arc<Order>,
    pub(crate) shared: watch::Sender<Shared>,
}

/// The state that a task's function shares with the heartbeat loop.
#[derive(Default)]
pub(crate) struct Shared {
    pub is_cancelled: bool,
    pub unreported: Option<Arc<RawValue>>,
}

impl Deref for Task {
    type Target = Order;

    fn deref(&self) -> &Order {
        &self.order
    }
}

impl Task {
    pub(crate) fn new(order: Order) -> Self {
        Self { order: Arc::new(order), shared: watch::Sender::default() }
    }

    /// Returns the progress that an earlier attempt last reported.
    pub fn progress<T: DeserializeOwned>(&self) -> serde_json::Result<Option<T>> {
        self.order.progress.as_ref().map(|json| serde_json::from_str(json.get())).transpose()
    }

    /// Records progress, which is sent with the next heartbeat or failure. The next attempt receives it.
    pub fn set_progress(&self, progress: &impl Serialize) -> Result<(), TaskError> {
        let json = to_raw_value(progress)?;
        if json.get().len() > PROGRESS_BYTES_MAX {
            return Err(format!("progress can have {PROGRESS_BYTES_MAX} bytes of JSON").into());
        }
        self.shared.send_modify(|shared| shared.unreported = Some(json.into()));
        Ok(())
    }

    /// Returns whether the run is cancelled or the lease is lost.
    pub fn is_cancelled(&self) -> bool {
        self.shared.borrow().is_cancelled
    }

    /// Waits until the run is cancelled or the lease is lost.
    pub async fn cancelled(&self) {
        self.shared.subscribe().wait_for(|shared| shared.is_cancelled).await.ok();
    }
}

/// The failure of an attempt. `?` converts any error to a `TaskError`, and the step's options then decide whether the
/// task is retried.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskError {
    message: String,
    retry: bool,
    #[serde(serialize_with = "as_text")]
    retry_after: Option<Duration>,
}

impl TaskError {
    /// Returns an error that fails the step without further attempts.
    pub fn non_retryable(message: impl ToString) -> Self {
        Self { retry: false, ..message.to_string().into() }
    }

    /// Returns an error that fails the attempt and sets the delay before the next attempt.
    pub fn retry_after(message: impl ToString, after: Duration) -> Self {
        Self { retry_after: Some(after), ..message.to_string().into() }
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for TaskError {
    fn from(error: E) -> Self {
        let error: Box<dyn std::error::Error> = error.into();
        let causes =
            Vec::from_iter(std::iter::successors(Some(&*error), |error| error.source()).map(ToString::to_string));
        Self { message: causes.join(": ").chars().take(MESSAGE_LENGTH_MAX).collect(), retry: true, retry_after: None }
    }
}
