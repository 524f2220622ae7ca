//! Counts what each organization's runs have done in the last hour, or since this scheduler became the leader.

use std::collections::VecDeque;

use stepwell_ambient::HashMap;
use stepwell_model::messages::Activity;
use stepwell_model::{Name, Status, StatusGroup, Timestamp};

const SPAN_MICROS: i64 = 30_000_000;
const SPANS: i64 = 120;

pub struct Activities {
    since: Timestamp,
    /// Each organization's time spans, oldest first. Spans in which nothing happened are left out.
    by_organization: HashMap<Name, VecDeque<Activity>>,
}

fn span_of(time: Timestamp) -> i64 {
    time.0.div_euclid(SPAN_MICROS)
}

impl Activities {
    pub fn new(since: Timestamp) -> Self {
        Self { since, by_organization: HashMap::default() }
    }

    fn current_span(&mut self, organization: &Name, now: Timestamp) -> &mut Activity {
        let spans = self.by_organization.entry(organization.clone()).or_default();
        let at = Timestamp(span_of(now) * SPAN_MICROS);
        if spans.back().is_none_or(|last| last.at < at) {
            spans.retain(|span| span_of(span.at) > span_of(now) - SPANS);
            spans.push_back(Activity { at, ..Activity::default() });
        }
        spans.back_mut().expect("there is one")
    }

    pub fn ended(&mut self, organization: &Name, status: Status, now: Timestamp) {
        let span = self.current_span(organization, now);
        span.finished += 1;
        if status.group() == StatusGroup::Failed {
            span.failed += 1;
        }
    }

    pub fn saw_queued<'a>(&mut self, counts: impl Iterator<Item = (&'a Name, usize)>, now: Timestamp) {
        for (organization, queued) in counts.filter(|(_, queued)| *queued > 0) {
            let span = self.current_span(organization, now);
            span.queued = span.queued.max(queued);
        }
    }

    /// Returns the organization's time spans of the last hour, including the empty spans.
    pub fn of(&self, organization: &Name, now: Timestamp) -> Vec<Activity> {
        let times = (span_of(self.since).max(span_of(now) - SPANS + 1)..=span_of(now))
            .map(|span| Timestamp(span * SPAN_MICROS));
        let known = |at| self.by_organization.get(organization)?.iter().find(|span| span.at == at).copied();
        times.map(|at| known(at).unwrap_or(Activity { at, ..Activity::default() })).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_organization_has_its_own_last_hour_with_no_gaps() {
        let at = |seconds: i64| Timestamp(seconds * 1_000_000);
        let [a, b] = ["a", "b"].map(Name::from);
        let mut activities = Activities::new(at(40));
        activities.ended(&a, Status::Completed, at(41));
        activities.ended(&a, Status::TimedOut, at(59));
        activities.ended(&b, Status::Failed, at(70));
        for queued in [7, 3] {
            activities.saw_queued([(&a, queued)].into_iter(), at(95));
        }
        let rows = |now| {
            Vec::from_iter(activities.of(&a, at(now)).iter().map(|span| (span.finished, span.failed, span.queued)))
        };
        assert_eq!(rows(100), [(2, 1, 0), (0, 0, 0), (0, 0, 7)]);
        assert_eq!((rows(3660).len(), rows(3660)[0]), (120, (0, 0, 7)));
    }
}
