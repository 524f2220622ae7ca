//! The product from outside: real processes, a real NATS server, and a ledger that sees every request.

mod api;
mod commands;
mod crashes;
mod docs;
mod egress;
mod runaway;
mod triggers;
mod values;

use stepwell_testbed::{Dev, DevOptions};

const BINARY: &str = env!("CARGO_BIN_EXE_stepwell");

/// With `workflows.ts` and the examples deployed.
async fn dev(arguments: &[&str]) -> Dev {
    let files = [
        ("workflows.ts", include_str!("workflows.ts")),
        ("hello.ts", include_str!("../../../examples/hello.ts")),
        ("refund.ts", include_str!("../../../examples/refund.ts")),
    ];
    Dev::start(DevOptions {
        binary: BINARY.into(),
        files: files.map(|(name, text)| (name.to_owned(), text.to_owned())).into(),
        arguments: arguments.iter().map(|argument| (*argument).to_owned()).collect(),
        ..DevOptions::default()
    })
    .await
}

/// These fields of each object.
fn pluck(objects: &[serde_json::Value], fields: &[&str]) -> serde_json::Value {
    objects
        .iter()
        .map(|object| fields.iter().map(|field| object[field].clone()).collect::<serde_json::Value>())
        .collect()
}
