//! The workflows that a simulation deploys.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::{Value, json};
use stepwell_ingress::SigningKey;
use stepwell_model::bundle::{Build, Sources};

/// The concurrency limit of the workflow `limited`. The limit of `keyed` is 1 for each key.
pub const CONCURRENCY_LIMIT: usize = 2;

pub static SIGNING_KEY: LazyLock<SigningKey> =
    LazyLock::new(|| SigningKey::generate_seed().expect("a seed can be made").parse().expect("it is a seed"));

/// Returns the body of a deploy request. Editions behave the same, and differ only in their versions.
pub fn edition(number: u64) -> Value {
    let code = format!("{}\nexport const edition = {number};", include_str!("../workflows/planned.ts"));
    json!({ "files": {
        "planned.ts": code,
        "collector.ts": include_str!("../workflows/collector.ts"),
        "flow.flow.yaml": include_str!("../workflows/flow.flow.yaml"),
    } })
}

/// Returns the builds of `sources`. Each edition is built once, on its own thread, so that a seed behaves the same
/// whether or not it was the first to need the build.
pub fn built(sources: Sources) -> Vec<Build> {
    static BUILT: Mutex<BTreeMap<Sources, Vec<Build>>> = Mutex::new(BTreeMap::new());
    let build = |sources: &Sources| {
        let sources = sources.clone();
        let build = move || {
            stepwell_compiler::compile(&sources).and_then(|bundles| stepwell_guests::describe(bundles, &Arc::default()))
        };
        let thread = std::thread::Builder::new().stack_size(stepwell_sandbox::THREAD_STACK_BYTES).spawn(build);
        thread.expect("a thread can be started").join().expect("it ends").expect("the workflows are sound")
    };
    BUILT.lock().entry(sources).or_insert_with_key(build).clone()
}
