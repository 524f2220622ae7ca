//! The workflows that a simulation deploys.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::{Value, json};
use stepwell_ingress::SigningKey;
use stepwell_model::bundle::{Build, Sources};

/// The concurrency of the workflow `limited`. That of `keyed` is 1 for each key.
pub const LIMITED_TO: usize = 2;

pub static SIGNING_KEY: LazyLock<SigningKey> =
    LazyLock::new(|| SigningKey::generate_seed().expect("a seed can be made").parse().expect("it is a seed"));

/// A deploy's body. Editions differ only in their versions.
pub fn edition(number: u64) -> Value {
    let code = format!("{}\nexport const edition = {number};", include_str!("../workflows/planned.ts"));
    json!({ "files": {
        "planned.ts": code,
        "collector.ts": include_str!("../workflows/collector.ts"),
        "flow.flow.yaml": include_str!("../workflows/flow.flow.yaml"),
    } })
}

/// Each edition is built once, on a thread of its own, so that no seed depends on having been the first.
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
