//! A client and a task worker for Stepwell, a durable workflow engine.
//!
//! ```no_run
//! use stepwell_sdk::{Client, Task, Worker};
//!
//! # async fn example() -> Result<(), stepwell_sdk::Error> {
//! let client = Client::from_env()?;
//! let greeting: String = client.run("hello", &serde_json::json!({ "name": "Ada" }), Default::default()).await?;
//!
//! let worker = Worker::new(client, "maths").task("double", async |_: Task, number: i64| Ok(2 * number));
//! worker.run(async { _ = tokio::signal::ctrl_c().await }).await
//! # }
//! ```

mod client;
mod connection;
mod error;
mod records;
mod reports;
mod task;
mod worker;

pub use client::Client;
pub use error::{Error, Refusal};
pub use records::{Approval, ConflictPolicy, Failure, Filter, RetryPolicy, ReusePolicy, Run, StartOptions, Target};
pub use task::{Order, Task, TaskError};
pub use worker::{Environment, Worker};
