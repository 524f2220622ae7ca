//! Tests of the room in a run's inbox, and of the steps that handle its unread signals.

use super::*;

const CART: &str =
    r#"{"name": "cart", "workflowId": "cart", "triggers": [{"event": "item", "signal": "item", "start": true}]}"#;

fn item(bytes: usize) -> Signal {
    Signal::new("item".into(), Value::Inline(vec![b'1'; bytes].into()))
}

fn read(signal: Signal) -> HistoryEventKind {
    let HistoryEventKind::Step { event: StepEvent::Finished(finish), .. } = step_done() else { unreachable!() };
    let finish = StepResult { kind: StepKind::WaitForSignal, outcome: Ok(Some(signal.body)), ..finish };
    HistoryEventKind::Step { step: step(&signal.name), event: StepEvent::Finished(finish) }
}

impl Core {
    fn with_cart(limits: Limits) -> (Self, RunId) {
        let mut shard = Self { limits, ..Self::new() };
        shard.deploy(vec![declared(CART)]).unwrap();
        let run = shard.launch("cart", "{}");
        (shard, run)
    }

    /// Returns the code of the refusal.
    fn signal_cart(&mut self, signal: Signal) -> Option<Code> {
        refusal(self.act(Action::Signal { target: Target::WorkflowId("cart".into()), signal }))
    }

    fn letters(&self) -> Vec<DeadLetter> {
        let events = self.commits().into_iter().flat_map(|commit| commit.events);
        events
            .filter_map(|event| if let JournalEvent::DeadLetter(letter) = event { Some(*letter) } else { None })
            .collect()
    }

    fn unread_signals(&mut self) -> Vec<UnreadSignals> {
        self.send(GetUnreadSignals { organization: DEFAULT_ORGANIZATION, after: None })
    }

    fn settle_unread_signals(&mut self, run: RunId, step: UnreadSignalsStep) {
        let lookup_result = LookupResult::default();
        self.send(SettleUnreadSignals { organization: DEFAULT_ORGANIZATION, run, lookup_result, step }).unwrap();
    }
}

#[test]
fn every_sender_of_a_signal_too_many_is_refused_and_the_run_lives() {
    let (mut shard, run) = Core::with_cart(Limits { signals_per_run: 2, ..Limits::default() });
    assert_eq!([(); 3].map(|()| shard.signal_cart(item(1))), [None, None, Some(Code::SignalLimit)]);
    let with_signal = launch("cart", r#"{"signal": {"name": "item"}}"#);
    assert_eq!(refusal(shard.act(Action::Start(with_signal))), Some(Code::SignalLimit));

    assert_eq!(shard.send(shard.trigger_of(1, "item")), Ok(Triggered::DeadLetter));
    assert_eq!(Vec::from_iter(shard.letters().iter().map(|letter| letter.reason.code)), [Code::SignalLimit]);

    let sender = shard.launch("w", "{}");
    shard.execute(sender, &[command_issued("send", StepCommand::Send { target: Target::Run(run), signal: item(1) })]);
    let answer = shard.inbox(sender).remove(0);
    assert!(
        matches!(answer, InboxMessage::Answer { answer: Answer::Outcome(Err(error)), .. } if error.code == Code::SignalLimit)
    );
    assert_eq!((shard.get(run).status(), shard.inbox(run).len()), (Status::Queued, 2));
}

#[test]
fn updates_that_wait_count_towards_their_limit() {
    let (mut shard, run) = Core::with_cart(Limits { updates_per_run: 2, ..Limits::default() });
    let update = |number| Update { id: Digest::of(&[&[number]]), name: "add".into(), body: Value::null() };
    let send = |shard: &mut Core, number| {
        refusal(shard.act(Action::Update { target: Target::Run(run), update: update(number) }))
    };
    assert_eq!([1, 2, 3].map(|number| send(&mut shard, number)), [None, None, Some(Code::SignalLimit)]);
    let why = Box::new(Failure::new(Code::UpdateRejected, "Error", ""));
    let taken = [UpdateEvent::Accepted(update(1)), UpdateEvent::Rejected { id: update(2).id, error: why }];
    shard.execute(run, &taken.map(|event| HistoryEventKind::Update(Box::new(event))));
    assert_eq!([4, 5].map(|number| send(&mut shard, number)), [None, Some(Code::SignalLimit)]);
    assert!(shard.get(run).is_open());
}

#[test]
fn a_run_has_room_to_read_all_that_it_was_sent_and_so_has_the_next() {
    let blob = Signal::new("item".into(), Value::Blob(BlobRef { id: Digest::of(&[]), bytes: 100_000 }));
    for (signal, continues) in [(item(30_000), false), (item(30_000), true), (blob.clone(), false), (blob, true)] {
        let limits = Limits { history_bytes: 2_000_000, history_blob_bytes: 4_000_000, ..Limits::default() };
        let (mut shard, mut run) = Core::with_cart(limits);
        let fill = |shard: &mut Core| (0..100).take_while(|_| shard.signal_cart(signal.clone()).is_none()).count();
        let mut count = fill(&mut shard);
        assert!(count > 10 && shard.signal_cart(signal.clone()) == Some(Code::SignalLimit));
        if continues {
            shard.execute(run, &[continued()]);
            run = shard.get(run).state().next_run.unwrap();
            // These signals arrive before the new run has copied anything.
            let more = fill(&mut shard);
            let inherited = HistoryEventKind::Inherited(Box::new(HistoryEventKind::MessageReceived(Box::new(
                InboxMessage::Signal(signal.clone()),
            ))));
            shard.execute(run, &[vec![inherited; count], vec![HistoryEventKind::InheritanceCompleted]].concat());
            count += more;
        }
        assert_eq!(shard.signal_cart(Signal::new("stop".into(), Value::null())), None);
        shard.execute(run, &[vec![read(signal.clone()); count], vec![COMPLETED]].concat());
        assert_eq!(shard.get(run).status(), Status::Completed);
    }
}

#[test]
fn whatever_starts_the_next_run_it_alone_inherits_the_unread_signals() {
    let (mut shard, old) = Core::with_cart(Limits::default());
    shard.send(shard.trigger_of(1, "item")).unwrap();
    let InboxMessage::Signal(signal) = shard.inbox(old).remove(0) else { unreachable!() };
    shard.control(old, Control::Terminate);
    shard.fail_over(shard.journal.len());
    assert_eq!(shard.unread_signals()[0].next_run, NextRun::Due);

    let next = shard.launch("cart", "{}");
    assert_eq!(shard.get(next).inherits_from(), Some(old));
    shard.execute(next, &[HistoryEventKind::InheritanceCompleted, COMPLETED]);
    // A late ingress does not start a second run.
    shard.settle_unread_signals(
        old,
        UnreadSignalsStep::StartNextRun(Some((signal.start.unwrap(), Document::new("1".into())))),
    );
    let last = shard.launch("cart", "{}");
    assert_eq!(shard.get(last).inherits_from(), None);
}

#[test]
fn each_page_of_dead_letters_is_taken_once_through_repeats_and_failovers() {
    let (mut shard, run) = Core::with_cart(Limits::default());
    assert_eq!([1, 2].map(|bytes| shard.signal_cart(item(bytes))), [None; 2]);
    shard.control(run, Control::Cancel);
    for from in [0, 0, 1, 0, 1] {
        let signal = item(from as usize + 1);
        let reason = Refusal::new(Code::SignalUnread, "");
        let letters = vec![UndeliveredSignal { signal, reason, goes_with_reset: true }];
        shard.settle_unread_signals(run, UnreadSignalsStep::Letters { from, letters, is_last: from == 1 });
        shard.fail_over(shard.journal.len());
    }
    assert_eq!(Vec::from_iter(shard.letters().iter().map(|letter| letter.body.inline_bytes())), [1, 2]);
    assert_eq!(shard.unread_signals(), []);
}
