use super::*;
use crate::{Code, Digest, Ending, Failure, Finish, RequestRecord, Timestamp, TryId};

use EffectStatus::{Applied, Unknown};

fn step(occurrence: u32) -> StepId {
    StepId { name: "pay".into(), occurrence, undo: false }
}

fn begun(step: &StepId, number: u32, key: Option<&str>) -> FactKind {
    let (key, request) =
        (key.map(|key| Digest::of(&[key.as_bytes()])), Some(format!("POST http://shop.test/{number}")));
    FactKind::Step(step.clone(), StepFact::EffectBegun(SideEffect { key, request, number, ..SideEffect::default() }))
}

fn ended(step: &StepId, number: u32, effect: EffectStatus) -> FactKind {
    FactKind::Request(Box::new(RequestRecord {
        source: TryId { step: step.clone(), attempt: 1 },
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

fn finished(step: &StepId, error: Option<Code>) -> FactKind {
    let outcome = error.map_or(Ok(None), |code| Err(Box::new(Failure::new(code, "Error", ""))));
    let kind = if step.undo { StepKind::Undo } else { StepKind::Run };
    let finish = Finish { kind, attempt: 1, started_at: Timestamp(0), outcome, busy_micros: 0, writes: Vec::new() };
    FactKind::Step(step.clone(), StepFact::Finished(finish))
}

fn fold(facts: &[FactKind]) -> (Effects, Option<Box<Effects>>) {
    let (mut whole, mut summary) = (Effects::default(), None);
    for fact in facts {
        whole.apply(fact);
        Effects::summarize(&mut summary, fact);
    }
    (whole, summary)
}

#[test]
fn an_answer_says_what_came_of_a_change() {
    for (statuses, has_retry_after, expected) in [
        (&[200, 201, 204, 301, 302, 303][..], false, Applied),
        (&[400, 404, 409, 429, 501, 505], false, EffectStatus::None),
        (&[500, 502, 503, 504], true, EffectStatus::None),
        (&[304, 307, 500, 502, 503, 504, 599], false, Unknown),
    ] {
        for status in statuses {
            assert_eq!(EffectStatus::of_answer(*status, has_retry_after), expected, "{status}");
        }
    }
}

#[test]
fn the_record_and_its_summary_agree() {
    let (s, u, key) = (&step(1), &step(1).of_undo(), Some("key"));
    let (ok, failed) = (finished(s, None), finished(s, Some(Code::StepFailed)));
    let refused_by_an_earlier_release = FactKind::Step(s.clone(), StepFact::EffectRefused { key: None });
    let run_ended = FactKind::Ended(Ending::Completed(None));
    // The case, its facts, how many effects are unknown, and whether the step can run again.
    #[rustfmt::skip]
    let table = [
        ("applied", vec![begun(s, 1, None), ended(s, 1, Applied), ok.clone()], 0, false),
        ("refused", vec![begun(s, 1, None), ended(s, 1, EffectStatus::None), failed.clone()], 0, true),
        ("in flight", vec![begun(s, 1, None)], 0, false),
        ("cut off", vec![begun(s, 1, None), begun(s, 2, None), ended(s, 1, Applied), FactKind::HolderLost], 1, false),
        ("unknown, and dealt with", vec![begun(s, 1, None), ended(s, 1, Unknown), ok.clone()], 1, false),
        ("keyed, and still retried", vec![begun(s, 1, key), ended(s, 1, Unknown)], 0, true),
        ("keyed, and given up", vec![begun(s, 1, key), ended(s, 1, Unknown), failed.clone()], 1, true),
        ("keyed, and its run ended", vec![begun(s, 1, key), run_ended], 1, true),
        ("keyed, and settled", vec![begun(s, 1, key), ended(s, 1, Unknown), begun(s, 2, key), ended(s, 2, Applied), failed.clone()], 0, true),
        ("keyed, and its repeat refused", vec![begun(s, 1, key), ended(s, 1, Unknown), begun(s, 2, key), ended(s, 2, EffectStatus::None), failed.clone()], 1, true),
        ("its key was lost", vec![begun(s, 1, key), ended(s, 1, Unknown), finished(s, Some(Code::OutcomeUnknown))], 1, false),
        ("undone", vec![begun(s, 1, None), ended(s, 1, Unknown), failed.clone(), begun(u, 2, None), ended(u, 2, Applied), finished(u, None)], 0, true),
        ("its undo is unknown", vec![begun(s, 1, None), ended(s, 1, Applied), ok, begun(u, 2, None), ended(u, 2, Unknown), finished(u, None)], 1, false),
        ("applied under an earlier release", vec![begun(s, 0, None), failed.clone()], 0, false),
        ("refused under an earlier release", vec![begun(s, 0, None), refused_by_an_earlier_release, failed], 0, true),
    ];
    for (case, facts, unknown, can_run_again) in table {
        let (whole, summary) = fold(&facts);
        assert_eq!((whole.unknown().count(), whole.of(s).unrepeatable().is_none()), (unknown, can_run_again), "{case}");
        assert_eq!(
            Vec::from_iter(summary.iter().flat_map(|it| it.unknown())),
            Vec::from_iter(whole.unknown()),
            "{case}"
        );
    }
}

#[test]
fn a_summary_stays_small_and_still_knows_that_something_is_unknown() {
    let (s, numbers) = (&step(1), 1..=5000);
    let begins = Vec::from_iter(numbers.clone().map(|number| begun(s, number, None)));
    let (_, summary) = fold(&[&begins[..], &[FactKind::HolderLost]].concat());
    assert!(crate::codec::length(&summary) < 200_000);
    assert!(summary.is_some_and(|summary| summary.unknown().count() + summary.unlisted as usize == 5000));

    let answers = Vec::from_iter(numbers.map(|number| ended(s, number, Applied)));
    assert_eq!(fold(&[begins, answers, vec![finished(s, None)]].concat()).1, None);
}
