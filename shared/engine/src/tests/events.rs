use super::*;

fn waiting(name: &str, fields: &str, until: Option<Timestamp>) -> HistoryEventKind {
    command_issued(name, StepCommand::Event { pattern: Pattern::new("paid", fields).unwrap(), until })
}

impl Core {
    fn with_listener() -> Self {
        let mut shard = Self::new();
        shard.deploy(vec![version("listener", "v1", &[])]).unwrap();
        shard
    }

    /// Returns the number of waits that the event ended.
    fn emit(&mut self, body: &'static str) -> u32 {
        self.pass(1);
        let action = Action::Emit { event: "paid".into(), body: Document::new(body.into()), trigger: Value::null() };
        self.act(action).unwrap().idempotency_record.woken
    }

    /// Returns each answered step, with its event's body.
    fn received(&self, run: RunId) -> Vec<String> {
        let describe = |message| match message {
            InboxMessage::Answer { step, answer: Answer::Event { body: Value::Inline(body), .. } } => {
                format!("{} {}", step.name, str::from_utf8(&body).unwrap())
            }
            InboxMessage::Answer { step, .. } => format!("{} expired", step.name),
            other => panic!("{other:?}"),
        };
        self.inbox(run).into_iter().map(describe).collect()
    }
}

#[test]
fn a_wait_looks_back_a_minute_to_its_runs_start_and_takes_each_event_once() {
    let mut shard = Core::with_listener();
    shard.launch("listener", "{}");
    shard.emit(r#"{"n":0}"#);
    shard.pass(1);
    let run = shard.launch("listener", "{}");
    shard.execute(run, &[waiting("early", "{}", Some(shard.now))]);
    shard.pass(0);
    shard.emit(r#"{"n":1}"#);
    shard.pass(61);
    for body in [r#"{"n":2}"#, r#"{"n":3}"#] {
        shard.emit(body);
    }
    shard.execute(run, &[waiting("a", r#"{"n": 3}"#, None), waiting("b", "{}", None), waiting("c", "{}", None)]);
    assert_eq!(shard.emit(r#"{"n":4}"#), 1);
    shard.execute(run, &[waiting("d", "{}", None)]);
    assert_eq!(shard.received(run), ["early expired", r#"a {"n":3}"#, r#"b {"n":2}"#, r#"c {"n":4}"#]);

    shard.record();
    assert_eq!(shard.state.indexes.event_waits.retained_bytes, 0);
}

#[test]
fn an_event_wakes_the_waits_that_match_and_no_expired_one() {
    let mut shard = Core::with_listener();
    let runs = [r#"{"id": 1}"#, r#"{"id": 2}"#, r#"{"id": 1, "ok": true}"#].map(|fields| {
        let run = shard.launch("listener", "{}");
        shard.execute(
            run,
            &[waiting("first", fields, Some(Timestamp(1))), waiting("second", fields, None), asleep(None, 1)],
        );
        run
    });
    assert_eq!(shard.emit(r#"{"id":1,"ok":true}"#), 2);
    let both = ["first expired", r#"second {"id":1,"ok":true}"#];
    assert_eq!(runs.map(|run| shard.received(run)), [&both[..], &both[..1], &both]);

    shard.act(Action::Control { target: Target::Run(runs[1]), control: Control::Terminate, reason: None }).unwrap();
    assert_eq!(shard.emit(r#"{"id":2}"#), 0);
}

#[test]
fn a_run_that_suspends_with_an_inbox_message_unseen_wakes_again() {
    for (seen, expected) in [(0, Status::Running), (1, Status::Sleeping)] {
        let mut shard = Core::new();
        let run = shard.launch("w", "{}");
        shard.execute(run, &[step_done()]);
        shard
            .act(Action::Signal { target: Target::Run(run), signal: Signal::new("go".into(), Value::null()) })
            .unwrap();
        shard.execute(run, &[asleep(None, seen)]);
        assert_eq!(shard.get(run).status(), expected);
    }
}

#[test]
fn changes_to_state_count_once_wherever_the_store_stands() {
    let key = StateKey { organization: DEFAULT_ORGANIZATION, workflow: "w".into(), key: "count".into() };
    let changes = [
        StateChange::Add(1.0),
        StateChange::Add(2.0),
        StateChange::Set(Some("10".into())),
        StateChange::Add(5.0),
        StateChange::Set(None),
        StateChange::Add(0.5),
    ];
    let values = [Some("1"), Some("3"), Some("10"), Some("15"), None, Some("0.5")];
    let at = |count: usize| Position::default().plus(count);
    for made in 1..=changes.len() {
        for (forgotten, stored) in (0..=made).flat_map(|stored| (0..=stored).map(move |forgotten| (forgotten, stored)))
        {
            let mut state = State::default();
            for (index, change) in changes[..made].iter().enumerate() {
                state.apply(JournalEvent::State { key: key.clone(), change: change.clone() }, at(index + 1));
            }
            state.forget(at(forgotten), Timestamp(0));
            let entry = stored.checked_sub(1).map(|index| KvEntry {
                id: key.entry_id(),
                position: at(stored),
                expires: None,
                value: KvValue::State { key: key.clone(), json: values[index].map(Into::into) },
            });
            assert_eq!(
                state_value(entry, &state.writes.since_recorded(&key).unwrap()),
                values[made - 1].map(Into::into)
            );
        }
    }
}

#[test]
fn a_message_that_no_run_looks_back_on_becomes_a_dead_letter_even_after_a_failover() {
    let mut shard = Core::with_listener();
    let run = shard.launch("listener", "{}");
    for (sequence, event) in [(1, "paid"), (2, "typo")] {
        shard.pass(1);
        assert_eq!(shard.send(shard.trigger_of(sequence, event)), Ok(Triggered::Delivered));
    }
    shard.execute(run, &[waiting("a", "{}", None)]);
    shard.fail_over(shard.commits().len());
    for (seconds, expected) in [(59, &[][..]), (2, &["typo"]), (60, &["typo"])] {
        shard.pass(seconds);
        let events = shard.commits().into_iter().flat_map(|commit| commit.events);
        let letters =
            events.filter_map(|event| if let JournalEvent::DeadLetter(it) = event { Some(it.event) } else { None });
        assert_eq!(Vec::from_iter(letters), expected);
    }
}
