//! The limits on a history, each at what a run uses and just below that.

use super::*;

/// Executes a run with two steps that have large results. If it `completes`, it does so in the same report.
fn lived(limits: Limits, completes: bool) -> Run {
    let mut shard = Core { limits, ..Core::new() };
    let run = shard.launch("w", "{}");
    let mut done = step_done();
    if let HistoryEventKind::Step { event: StepEvent::Finished(finish), .. } = &mut done {
        finish.outcome = Ok(Some(Value::Blob(BlobRef { id: Digest::of(&[]), bytes: 70_000 })));
    }
    shard.execute(run, &Vec::from_iter([done.clone(), done].into_iter().chain(completes.then_some(COMPLETED))));
    shard.get(run).clone()
}

#[test]
fn a_run_may_reach_each_limit_and_is_terminated_past_it() {
    let size = lived(Limits::default(), false).size;
    assert_eq!((size.events, size.blob_bytes), (2, 140_000));
    for short in [0, 1] {
        for (name, limits) in [
            ("historyEvents", Limits { history_events: 2 - short, ..Limits::default() }),
            ("historyBytes", Limits { history_bytes: size.bytes - u64::from(short), ..Limits::default() }),
            ("historyBlobBytes", Limits { history_blob_bytes: 140_000 - u64::from(short), ..Limits::default() }),
        ] {
            for (completes, within) in [(false, Status::Running), (true, Status::Completed)] {
                let run = lived(limits.clone(), completes);
                assert_eq!(run.status(), if short == 0 { within } else { Status::Terminated }, "{name}");
                assert!(run.error().is_none_or(|error| error.message.starts_with(&format!("limit {name}="))), "{name}");
            }
        }
    }
}
