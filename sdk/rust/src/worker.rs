//! The worker, which polls a queue for tasks and runs their functions.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::JoinSet;

use crate::connection::{new_key, send};
use crate::reports::{Report, Reports};
use crate::{Client, Error, Order, Task, TaskError};

const POLL_LENGTH_MAX: usize = 1000;

/// A call of a task's function, which resolves to the output as JSON text.
type Attempt = Pin<Box<dyn Future<Output = Result<String, TaskError>> + Send>>;

/// Selects whether a worker receives the tasks of production runs or of test runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Environment {
    #[default]
    Production,
    Test,
}

/// Polls a queue for tasks and runs their functions.
pub struct Worker {
    client: Client,
    queue: String,
    name: String,
    concurrency: usize,
    environment: Environment,
    functions: HashMap<String, Box<dyn Fn(Task) -> Attempt + Send + Sync>>,
}

impl Worker {
    pub fn new(client: Client, queue: &str) -> Self {
        let name = format!("{}:{}", std::env::var("HOSTNAME").as_deref().unwrap_or("process"), std::process::id());
        Self {
            client,
            queue: queue.to_owned(),
            name,
            concurrency: 16,
            environment: Environment::Production,
            functions: HashMap::new(),
        }
    }

    /// Sets how many tasks the worker runs at once. The default is 16.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Sets the environment. With [`Environment::Test`], the worker receives only the tasks of test runs. By default it
    /// receives only the tasks of production runs.
    pub fn environment(self, environment: Environment) -> Self {
        Self { environment, ..self }
    }

    /// Sets the worker's name, which is shown in runs and errors.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Registers the function for `step.task(name)`. The function must not block the runtime, which also sends the
    /// heartbeats.
    pub fn task<Input, Output, Work>(
        mut self,
        name: &str,
        function: impl Fn(Task, Input) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + Send,
        Output: Serialize,
        Work: Future<Output = Result<Output, TaskError>> + Send,
    {
        let function = Arc::new(function);
        let erased = move |task: Task| -> Attempt {
            let function = function.clone();
            Box::pin(async move {
                let invalid = |what, why| TaskError::non_retryable(format!("the {what}: {why}"));
                let input = serde_json::from_str(task.input.get())
                    .map_err(|why| invalid("input does not fit the task", why))?;
                serde_json::to_string(&function(task, input).await?)
                    .map_err(|why| invalid("output of the task is not JSON", why))
            })
        };
        self.functions.insert(name.to_owned(), Box::new(erased));
        self
    }

    /// Runs tasks until `stop` resolves, and then finishes the tasks in progress.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        if self.concurrency == 0 {
            return Err(Error::Invalid("concurrency must be at least 1".to_owned()));
        }
        let reports = Arc::new(Reports::new(self.client.clone()));
        let mut running = JoinSet::new();
        let mut key = new_key();
        let result = tokio::select! {
            biased;
            () = stop => Ok(()),
            error = self.take_tasks(&reports, &mut running, &mut key) => Err(error),
        };
        // The interrupted poll may have leased tasks. Repeating it with the same key returns them, so that they can be
        // released.
        for order in self.poll(&key, 0, Duration::ZERO).await.unwrap_or_default() {
            reports.send(&order.id, Report::Release).await;
        }
        running.join_all().await;
        result
    }

    async fn poll(&self, key: &str, count: usize, retry_for: Duration) -> Result<Vec<Order>, Error> {
        #[derive(Deserialize)]
        struct Taken {
            tasks: Vec<Order>,
        }
        let mut body = json!({ "queue": self.queue, "worker": self.name, "max": count });
        // An older engine rejects this field, so the default value is not sent.
        if self.environment == Environment::Test {
            body["environment"] = "test".into();
        }
        let request = self.client.0.request(&["tasks", "poll"], Some(body.to_string()))?.query(&[("wait", "30s")]);
        send(request.header("idempotency-key", key), retry_for).await.map(|Taken { tasks }| tasks)
    }

    async fn take_tasks(&self, reports: &Arc<Reports>, running: &mut JoinSet<()>, key: &mut String) -> Error {
        loop {
            if running.len() >= self.concurrency {
                running.join_next().await;
            }
            while running.try_join_next().is_some() {}
            match self.poll(key, POLL_LENGTH_MAX.min(self.concurrency - running.len()), Duration::from_secs(5)).await {
                Ok(orders) => {
                    *key = new_key();
                    for task in orders.into_iter().map(Task::new) {
                        running.spawn(run_task(reports.clone(), self.attempt(task.clone()), task));
                    }
                }
                Err(error) if error.is_transient() => {
                    tracing::warn!("still trying to poll the queue {}: {error}", self.queue)
                }
                Err(error) => return error,
            }
        }
    }

    fn attempt(&self, task: Task) -> Attempt {
        match self.functions.get(&task.name) {
            Some(function) => function(task),
            None => {
                Box::pin(async move { Err(format!("this worker has no function for the task {:?}", task.name).into()) })
            }
        }
    }
}

async fn run_task(reports: Arc<Reports>, attempt: Attempt, task: Task) {
    let keep_alive = async {
        loop {
            tokio::time::sleep(Duration::from_millis((task.heartbeat_ms / 3).min(10_000))).await;
            Box::pin(reports.heartbeat(&task, Duration::ZERO)).await;
        }
    };
    let work = async {
        // The attempt runs in a Tokio task of its own, so that a panic is reported like any other failure.
        let result = tokio::spawn(attempt).await.unwrap_or_else(|panic| Err(panic.into()));
        if result.is_err() && task.shared.borrow().unreported.is_some() {
            Box::pin(reports.heartbeat(&task, Duration::MAX)).await;
        }
        match reports.send(&task.id, result.map_or_else(Report::Fail, Report::Complete)).await? {
            refusal if refusal.code == "LEASE_EXPIRED" => Some(refusal),
            refusal => reports.send(&task.id, Report::Fail(TaskError::non_retryable(refusal.message))).await,
        }
    };
    let refusal = tokio::select! {
        refusal = work => refusal,
        never = keep_alive => never,
    };
    if let Some(refusal) = refusal {
        tracing::warn!("the report on the task {} of run {} was refused: {refusal}", task.name, task.run_id);
    }
}
