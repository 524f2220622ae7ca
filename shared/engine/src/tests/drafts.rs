use super::*;

impl Core {
    fn draft(&mut self, version: Version) {
        let deploy = Deploy { versions: vec![version], as_draft: true, as_published: false, seen: self.position };
        self.act(Action::Deploy(deploy)).unwrap();
    }

    fn change(&mut self, change: WorkflowChange) -> Result<ActionResult, Rejection> {
        self.act(Action::Workflow { workflow: "w".into(), change })
    }

    fn open(&self) -> Vec<(&str, bool)> {
        let mut open: Vec<_> =
            self.state.runs().filter(|run| run.is_open()).map(|run| (run.version.as_str(), run.is_test())).collect();
        open.sort();
        open
    }
}

#[test]
fn a_test_run_takes_no_slot_and_no_workflow_id() {
    let mut shard = Core::default();
    let limits = r#""concurrency": 1, "throttle": {"limit": 1, "period": "1h"}, "reusePolicy": "reject_duplicate""#;
    shard.deploy(vec![declared(&format!(r#"{{"name": "w", "workflowId": "one", {limits}}}"#))]).unwrap();
    let settings = parse_options(r#"{"concurrency": 1}"#).unwrap();
    shard.send(SetOrganization { organization: DEFAULT_ORGANIZATION, settings, seen: shard.position }).unwrap();
    let [first, production, again] =
        [r#"{"test": true}"#, "{}", r#"{"test": true}"#].map(|options| shard.launch("w", options));
    assert_eq!(
        [first, production, again].map(|run| shard.get(run).status()),
        [Status::Terminated, Status::Queued, Status::Queued]
    );
    assert!([production, again].iter().all(|run| shard.state.wants_executor(shard.get(*run))));
    assert_eq!(shard.get(again).workflow_id.as_deref(), Some("~test~one"));
    let squatter = launch("w", r#"{"workflowId": "~test~one"}"#);
    assert_eq!(refusal(shard.act(Action::Start(squatter))), Some(Code::InvalidRequest));
}

#[test]
fn a_test_run_reaches_only_test_runs() {
    let mut shard = Core::new();
    shard.draft(version("w", "v2", &["e"]));
    let [production, other, test] =
        [r#"{"workflowId": "id"}"#, r#"{"workflowId": "id", "test": true}"#, r#"{"test": true}"#]
            .map(|options| shard.launch("w", options));
    let wait = command_issued("wait", StepCommand::Event { pattern: Pattern::new("e", "{}").unwrap(), until: None });
    for run in [production, other] {
        shard.execute(run, std::slice::from_ref(&wait));
    }
    let signal = |target| StepCommand::Send { target, signal: Signal::new("go".into(), Value::null()) };
    let commands = [
        StepCommand::emit("e", None).unwrap(),
        signal(Target::WorkflowId("id".into())),
        signal(Target::Run(production)),
        StepCommand::Child { launch: launch("w", "{}"), key: None, awaited: false, repeats: None },
    ];
    shard.execute(test, &commands.map(|command| command_issued("ask", command)));
    assert_eq!([production, other].map(|run| shard.inbox(run).len()), [0, 2]);
    assert_eq!(shard.open(), [("v1", false), ("v2", true), ("v2", true), ("v2", true)]);
}

#[test]
fn listening_takes_one_trigger_while_the_workflow_is_not_live() {
    let mut shard = Core::new();
    let minute = || WorkflowChange::Listen(Some(Duration::from_secs(60)));
    shard.draft(version("w", "v2", &["e"]));
    assert_eq!(refusal(shard.change(minute())), Some(Code::WorkflowLive));
    shard.change(WorkflowChange::SetOff(true)).unwrap();
    let promised = shard.change(minute()).unwrap().idempotency_record.runs[0];
    shard.change(WorkflowChange::Pin { step: "step".into(), output: Some("1".into()) }).unwrap();
    shard.fail_over(shard.commits().len());
    assert_eq!(
        [1, 2].map(|sequence| shard.send(shard.trigger_of(sequence, "e")).unwrap()),
        [Triggered::Delivered, Triggered::DeadLetter]
    );
    assert_eq!((shard.open(), shard.get(promised).length), (vec![("v2", true)], 2));

    shard.change(minute()).unwrap();
    shard.pass(60);
    assert_eq!(shard.send(shard.trigger_of(3, "e")), Ok(Triggered::DeadLetter));
}

#[test]
fn a_workflow_that_is_off_skips_its_ticks() {
    let mut shard = Core::default();
    shard.deploy(vec![declared(r#"{"name": "w", "triggers": [{"every": "10s", "catchUp": "all"}]}"#)]).unwrap();
    shard.change(WorkflowChange::SetOff(true)).unwrap();
    shard.pass(35);
    shard.change(WorkflowChange::SetOff(false)).unwrap();
    shard.pass(1);
    assert_eq!(shard.open().len(), 0);
    shard.pass(5);
    assert_eq!(shard.open().len(), 1);
}

#[test]
fn a_draft_is_kept_however_long_it_is_unused() {
    let mut shard = Core::new();
    for id in ["v2", "v3"] {
        shard.draft(version("w", id, &[]));
    }
    for _ in 0..2 {
        shard.decide(|decider| decider.retire_versions());
        shard.pass(40 * 24 * 3600);
    }
    let versions = shard.send(GetVersions { organization: DEFAULT_ORGANIZATION, workflow: "w".into() });
    assert_eq!(versions.into_iter().map(|(_, id)| id).collect::<Vec<_>>(), ["v3", "v1"]);
}
