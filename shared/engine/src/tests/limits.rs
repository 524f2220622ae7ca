//! The limits on a history, each at what a run uses and just below that.

use super::*;

/// A run with two of everything.
fn lived(limits: Limits) -> Run {
    let mut shard = Core { limits, ..Core::new() };
    let run = shard.launch("w", "{}");
    let body = Value::Blob(BlobRef { id: Digest::of(&[]), bytes: 70_000 });
    let update = Update { id: Digest::of(&[]), name: "add".into(), body: Value::null() };
    let accepted = FactKind::Update(Box::new(UpdateFact::Accepted(update)));
    shard.execute(run, &[step_done(), step_done(), accepted.clone(), accepted]);
    for _ in 0..2 {
        // Refused once the run has ended.
        _ = shard.act(Action::Signal(Target::Run(run), Signal { name: "go".into(), body: body.clone() }));
    }
    shard.get(run).clone()
}

#[test]
fn a_run_may_reach_each_limit_and_is_terminated_past_it() {
    let size = lived(Limits::default()).size;
    assert_eq!((size.events, size.blob_bytes), (2, 140_000));
    for short in [0, 1] {
        for (name, limits) in [
            ("historyEvents", Limits { history_events: 2 - short, ..Limits::default() }),
            ("historyBytes", Limits { history_bytes: size.bytes - u64::from(short), ..Limits::default() }),
            ("historyBlobBytes", Limits { history_blob_bytes: 140_000 - u64::from(short), ..Limits::default() }),
            ("signalsPerRun", Limits { signals_per_run: 2 - short, ..Limits::default() }),
            ("updatesPerRun", Limits { updates_per_run: 2 - short, ..Limits::default() }),
        ] {
            let run = lived(limits);
            assert_eq!(run.status(), if short == 0 { Status::Running } else { Status::Terminated }, "{name}");
            assert!(run.error().is_none_or(|error| error.message.starts_with(&format!("limit {name}="))), "{name}");
        }
    }
}
