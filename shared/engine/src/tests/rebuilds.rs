use stepwell_model::RunFilter;
use stepwell_model::messages::{ListRuns, Listing};

use super::*;

#[test]
fn after_a_rebuild_only_runs_that_cannot_have_changed_anything_go_on() {
    use Status::*;
    let asleep = |until| Some(asleep(Some(Timestamp(until)), 0));
    let mut signalled = asleep(200);
    if let Some(HistoryEventKind::Suspended(wait)) = &mut signalled {
        wait.signals = true;
    }
    // Each case has the workflow, whether the run was claimed, its last event, and its status after a loss of data and
    // after a restore.
    for (workflow, claimed, last, lost, restored) in [
        ("w", false, None, Failed, Queued),
        ("w", true, None, Failed, Running),
        ("w", true, asleep(50), Failed, Sleeping),
        ("w", true, asleep(200), Sleeping, Sleeping),
        ("w", true, signalled, Failed, Sleeping),
        ("w", true, Some(COMPLETED), Completed, Completed),
        ("reader", false, None, Queued, Queued),
        ("reader", true, None, Running, Running),
        ("reader", true, asleep(50), Sleeping, Sleeping),
    ] {
        for (restored, expected) in [(false, lost), (true, restored)] {
            let mut shard = Core::new();
            shard.deploy(vec![version("reader", "v1", &[])]).unwrap();
            shard.send(shard.request_for(run_id(1), Action::Start(launch(workflow, "{}")))).unwrap();
            if claimed {
                shard.claim(1, 1, 1, false);
                shard.report(1, (1, 1), 0, last.as_slice());
            }
            shard.commit(JournalEvent::Rebuilt(Rebuild {
                recorded_until: Timestamp(0),
                at: Timestamp(100),
                restored,
                settled: false,
            }));
            shard.decide(|decider| decider.settle());
            let run = shard.run(1);
            assert_eq!(run.status(), expected, "{workflow} {claimed} {last:?} {restored}");
            assert_eq!(run.error().map(|error| error.code), (expected == Failed).then_some(Code::ProgressUnknown));
            assert_eq!(run.needs_release(), restored && workflow == "w" && run.is_open());
            assert_eq!(shard.report(1, (1, 1), 0, &[COMPLETED]), Reported::NotHolder);
            assert!(shard.state.last_rebuild().unwrap().settled);
        }
    }
}

#[test]
fn a_loaded_shard_sends_old_starts_to_the_store() {
    let mut shard = Core::new();
    let start = shard.start_of(1);
    shard.send(start.clone()).unwrap();
    shard.complete(1);
    let commits = shard.commits();
    shard.state = load([changes(&commits, 0..commits.len(), commits.len())].into_iter(), shard.position);
    assert!(matches!(shard.send(start), Err(Rejection::LookUp(_))));
    shard.start(2);
}

#[test]
fn the_runs_of_a_paused_workflow_wait_and_say_so() {
    let mut shard = Core::new();
    let pause = shard
        .request_for(run_id(9), Action::Workflow { workflow: "w".into(), change: WorkflowChange::SetPaused(true) });
    shard.send(pause.clone()).unwrap();
    shard.deploy(vec![version("w", "v2", &[])]).unwrap();
    for run in 1..=3 {
        shard.start(run);
    }
    assert_eq!(shard.claim(1, 1, 1, false), Claimed::Gone);

    let mut listing =
        Listing { organization: DEFAULT_ORGANIZATION, limit: 2, cursor: None, fresh_to: Default::default() };
    for expected in [&[3, 2][..], &[1]] {
        let page = shard.send(GetOpenRuns(ListRuns { listing: listing.clone(), filter: RunFilter::default() }));
        let listed: Vec<_> = page
            .items
            .iter()
            .map(|run| (run.id, run.blocked_reason.map(|blocked_reason| blocked_reason.reason)))
            .collect();
        assert_eq!(listed, expected.iter().map(|run| (run_id(*run), Some(WaitingFor::Paused))).collect::<Vec<_>>());
        listing.cursor = page.next;
    }
    assert_eq!(listing.cursor, None);

    shard.pause_workflow(false);
    // A late copy changes nothing.
    shard.send(pause).unwrap();
    shard.complete(1);
}

#[test]
fn adding_shards_moves_no_organization() {
    let mut shard = Core::new();
    for (organization, shards, expected) in
        [("a", 1, 0), ("b", 1, 0), ("c", 3, 1), ("d", 3, 2), ("e", 3, 1), ("a", 3, 0)]
    {
        shard.limits.shards = shards;
        let hash = Digest::random();
        shard.send(AddKey(ApiKey::new(hash, organization.into(), Role::Admin)));
        assert_eq!(shard.send(GetKey(hash)).unwrap().1, expected, "{organization}");
    }
}

#[test]
fn a_trigger_stream_that_went_back_loses_no_message_and_repeats_none() {
    let mut shard = Core::new();
    let send = |shard: &mut Core, published_at| {
        shard.send(Trigger { published_at: Timestamp(published_at), ..shard.trigger_of(1, "e") }).unwrap()
    };
    let rebuild = |shard: &mut Core, until| {
        let rebuild =
            Rebuild { recorded_until: Timestamp(until), at: Timestamp(until + 1), restored: false, settled: true };
        shard.commit(JournalEvent::Rebuilt(rebuild));
    };
    assert_eq!(send(&mut shard, 10), Triggered::Delivered);
    rebuild(&mut shard, 20);
    assert_eq!(
        [10, 30, 30].map(|at| send(&mut shard, at)),
        [Triggered::Repeated, Triggered::Delivered, Triggered::Repeated]
    );
    rebuild(&mut shard, 40);
    assert_eq!(
        [10, 30, 50].map(|at| send(&mut shard, at)),
        [Triggered::Repeated, Triggered::Repeated, Triggered::Delivered]
    );
}
