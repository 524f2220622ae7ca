use super::*;
use crate::{AttemptId, Code, Digest, Ending, Failure, RequestRecord, StepResult, Timestamp};

use EffectStatus::{Applied, Unknown};

fn step(occurrence: u32) -> StepId {
    StepId { name: "pay".into(), occurrence, undo: false }
}

fn intent(step: &StepId, number: u32, key: Option<&str>) -> HistoryEventKind {
    let key = key.map(|key| Digest::of(&[key.as_bytes()]));
    let request = Some(format!("POST http://shop.test/{number}"));
    HistoryEventKind::Step {
        step: step.clone(),
        event: StepEvent::EffectIntent(SideEffect { key, request, number, ..SideEffect::default() }),
    }
}

fn ended(step: &StepId, number: u32, effect: EffectStatus) -> HistoryEventKind {
    HistoryEventKind::Request(Box::new(RequestRecord {
        source: AttemptId { step: step.clone(), attempt: 1 },
        method: "POST".into(),
        url: String::new(),
        started_at: Timestamp(0),
        status: None,
        error: None,
        request_bytes: 0,
        response_bytes: 0,
        number,
        effect: Some(effect),
        is_start: false,
    }))
}

fn finished(step: &StepId, error: Option<Code>) -> HistoryEventKind {
    let outcome = error.map_or(Ok(None), |code| Err(Box::new(Failure::new(code, "Error", ""))));
    let kind = if step.undo { StepKind::Undo } else { StepKind::Run };
    let result = StepResult { kind, attempt: 1, started_at: Timestamp(0), outcome, busy_micros: 0, writes: Vec::new() };
    HistoryEventKind::Step { step: step.clone(), event: StepEvent::Finished(result) }
}

fn fold(events: &[HistoryEventKind]) -> (Effects, Option<Box<Effects>>) {
    let mut whole = Effects::default();
    let mut summary = None;
    for event in events {
        whole.apply(event);
        Effects::summarize(&mut summary, event);
    }
    (whole, summary)
}

#[test]
fn the_http_status_decides_the_status_of_a_side_effect() {
    for (statuses, has_retry_after, expected) in [
        (&[200, 201, 204, 301, 302, 303][..], false, Applied),
        (&[400, 404, 409, 429, 501, 505], false, EffectStatus::None),
        (&[500, 502, 503, 504], true, EffectStatus::None),
        (&[304, 307, 500, 502, 503, 504, 599], false, Unknown),
    ] {
        for status in statuses {
            assert_eq!(EffectStatus::of_response(*status, has_retry_after), expected, "{status}");
        }
    }
}

#[test]
fn the_record_and_its_summary_agree() {
    let pay = &step(1);
    let undo = &pay.of_undo();
    let key = Some("key");
    let ok = finished(pay, None);
    let failed = finished(pay, Some(Code::StepFailed));
    let refused_by_an_earlier_release =
        HistoryEventKind::Step { step: pay.clone(), event: StepEvent::EffectRefused { key: None } };
    let run_ended = HistoryEventKind::Ended(Ending::Completed(None));
    // Each row has a name, the history events, the number of unknown effects, and whether the step can run again.
    #[rustfmt::skip]
    let table = [
        ("applied", vec![intent(pay, 1, None), ended(pay, 1, Applied), ok.clone()], 0, false),
        ("refused", vec![intent(pay, 1, None), ended(pay, 1, EffectStatus::None), failed.clone()], 0, true),
        ("in flight", vec![intent(pay, 1, None)], 0, false),
        ("cut off", vec![intent(pay, 1, None), intent(pay, 2, None), ended(pay, 1, Applied), HistoryEventKind::HolderLost], 1, false),
        ("unknown, and dealt with", vec![intent(pay, 1, None), ended(pay, 1, Unknown), ok.clone()], 1, false),
        ("keyed, and still retried", vec![intent(pay, 1, key), ended(pay, 1, Unknown)], 0, true),
        ("keyed, and given up", vec![intent(pay, 1, key), ended(pay, 1, Unknown), failed.clone()], 1, true),
        ("keyed, and its run ended", vec![intent(pay, 1, key), run_ended], 1, true),
        ("keyed, and settled", vec![intent(pay, 1, key), ended(pay, 1, Unknown), intent(pay, 2, key), ended(pay, 2, Applied), failed.clone()], 0, true),
        ("keyed, and its repeat refused", vec![intent(pay, 1, key), ended(pay, 1, Unknown), intent(pay, 2, key), ended(pay, 2, EffectStatus::None), failed.clone()], 1, true),
        ("its key was lost", vec![intent(pay, 1, key), ended(pay, 1, Unknown), finished(pay, Some(Code::OutcomeUnknown))], 1, false),
        ("undone", vec![intent(pay, 1, None), ended(pay, 1, Unknown), failed.clone(), intent(undo, 2, None), ended(undo, 2, Applied), finished(undo, None)], 0, true),
        ("its undo is unknown", vec![intent(pay, 1, None), ended(pay, 1, Applied), ok, intent(undo, 2, None), ended(undo, 2, Unknown), finished(undo, None)], 1, false),
        ("applied under an earlier release", vec![intent(pay, 0, None), failed.clone()], 0, false),
        ("refused under an earlier release", vec![intent(pay, 0, None), refused_by_an_earlier_release, failed], 0, true),
    ];
    for (case, events, unknown, can_run_again) in table {
        let (whole, summary) = fold(&events);
        assert_eq!(
            (whole.unknown().count(), whole.of(pay).unrepeatable().is_none()),
            (unknown, can_run_again),
            "{case}"
        );
        assert_eq!(
            Vec::from_iter(summary.iter().flat_map(|effects| effects.unknown())),
            Vec::from_iter(whole.unknown()),
            "{case}"
        );
    }
}

#[test]
fn a_summary_stays_small_and_still_knows_that_something_is_unknown() {
    let pay = &step(1);
    let numbers = 1..=5000;
    let intents = Vec::from_iter(numbers.clone().map(|number| intent(pay, number, None)));
    let (_, summary) = fold(&[&intents[..], &[HistoryEventKind::HolderLost]].concat());
    assert!(crate::codec::length(&summary) < 200_000);
    assert!(summary.is_some_and(|summary| summary.unknown().count() + summary.unlisted as usize == 5000));

    let answers = Vec::from_iter(numbers.map(|number| ended(pay, number, Applied)));
    assert_eq!(fold(&[intents, answers, vec![finished(pay, None)]].concat()).1, None);
}
