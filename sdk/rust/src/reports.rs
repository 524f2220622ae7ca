//! Reports the outcomes of tasks to the engine. Reports that arrive while a request is in flight are batched.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::connection::send;
use crate::{Client, Error, Refusal, Task, TaskError};

const BATCH_LENGTH_MAX: usize = 250;
const UNBATCHED_BYTES_MIN: usize = 16 * 1024;

pub(crate) enum Report {
    /// The task succeeded, with this JSON text as its output.
    Complete(String),
    Fail(TaskError),
    /// The worker returns the task to the queue without having started it.
    Release,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    #[serde(default)]
    cancel_requested: bool,
    error: Option<Refusal>,
}

pub(crate) struct Reports {
    client: Client,
    waiting: mpsc::UnboundedSender<(String, oneshot::Sender<Option<Refusal>>)>,
}

impl Reports {
    pub fn new(client: Client) -> Self {
        let (waiting, mut queue) = mpsc::unbounded_channel();
        let reports = Self { client: client.clone(), waiting };
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, BATCH_LENGTH_MAX).await > 0 {
                let (texts, answers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                for (answer, refusal) in answers.into_iter().zip(post(&client, &texts).await) {
                    answer.send(refusal).ok();
                }
            }
        });
        reports
    }

    /// Sends a heartbeat with any new progress, and marks the task as cancelled if it should stop.
    pub async fn heartbeat(&self, task: &Task, retry_for: Duration) {
        let progress = task.shared.borrow().unreported.clone();
        let body = progress.as_ref().map_or("{}".to_owned(), |json| format!(r#"{{"progress":{json}}}"#));
        let timeout = Duration::from_millis((task.heartbeat_ms / 3).max(1000));
        let request = self.client.0.request(&["tasks", &task.id, "heartbeat"], Some(body));
        let answer: Result<Outcome, Error> = async { send(request?.timeout(timeout), retry_for).await }.await;
        let should_stop = match &answer {
            Ok(outcome) => outcome.cancel_requested,
            Err(error) => !error.is_transient(),
        };
        task.shared.send_modify(|shared| {
            if should_stop {
                shared.is_cancelled = true;
            }
            // The task may have set newer progress in the meantime, which still has to be reported.
            if let (Ok(_), Some(sent)) = (&answer, &progress) {
                shared.unreported.take_if(|latest| Arc::ptr_eq(latest, sent));
            }
        });
    }

    /// Sends a report, and retries it after transient errors. Returns the error if the engine rejects the report.
    pub async fn send(&self, id: &str, report: Report) -> Option<Refusal> {
        let text = match report {
            Report::Complete(output) => format!(r#"{{"id":"{id}","type":"complete","output":{output}}}"#),
            Report::Fail(error) => json!({ "id": id, "type": "fail", "error": error }).to_string(),
            Report::Release => json!({ "id": id, "type": "release" }).to_string(),
        };
        loop {
            let refusal = if text.len() >= UNBATCHED_BYTES_MIN {
                post(&self.client, std::slice::from_ref(&text)).await.pop()?
            } else {
                let (sender, answer) = oneshot::channel();
                self.waiting.send((text.clone(), sender)).ok()?;
                answer.await.ok()?
            };
            if !refusal.as_ref()?.is_transient() {
                return refusal;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

async fn post(client: &Client, reports: &[String]) -> Vec<Option<Refusal>> {
    #[derive(Deserialize)]
    struct Answer {
        results: Vec<Outcome>,
    }
    // No idempotency key is needed: a repeated report finds the lease gone, and changes nothing.
    let request = client.0.request(&["tasks", "reports"], Some(format!(r#"{{"reports":[{}]}}"#, reports.join(","))));
    let refusal = match async { send(request?, Duration::MAX).await }.await {
        Ok(Answer { results }) => return results.into_iter().map(|result| result.error).collect(),
        Err(Error::Refused(refusal)) => refusal,
        Err(other) => Refusal { code: "UNAVAILABLE".to_owned(), message: other.to_string(), run_id: None },
    };
    vec![Some(refusal); reports.len()]
}
