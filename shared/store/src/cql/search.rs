//! Searches for pages of records. Candidates come from the narrowest list, and the filter is applied to their records.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use stepwell_model::messages::Listing;
use stepwell_model::{Cursor, DeadLetter, Name, Page, Run, RunCondition, RunFilter, RunId, StatusGroup, Timestamp};

use super::Cql;
use super::client::{REQUESTS_PER_CALL, concurrently};
use super::lists::List;

/// A search stops after this many candidates, and returns a cursor from which to continue.
pub const CANDIDATES_MAX: usize = 2000;
/// The database refuses keys of 64 KiB, so nothing is stored under a name that comes near that size.
const NAME_BYTES_MAX: usize = 32 * 1024;

enum CandidateSource<'a> {
    WorkflowId { organization: &'a Name, workflow_id: &'a str },
    Lists(Vec<List>),
}

/// How many runs a source is expected to hold, from the fewest to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Breadth {
    Nothing,
    WorkflowId,
    Children,
    UnknownEffects,
    State,
    AllErrors,
    Workflow,
}

impl<'a> CandidateSource<'a> {
    fn narrowest(organization: &'a Name, filter: &'a RunFilter) -> Self {
        let sources = filter.conditions().filter_map(|condition| Self::for_condition(organization, filter, condition));
        match sources.min_by_key(|(breadth, _)| *breadth) {
            Some((_, source)) => source,
            None => Self::Lists(vec![List::all_runs(organization)]),
        }
    }

    /// Returns a source that has every run that meets the condition, if there is a narrower one than all runs.
    fn for_condition(
        organization: &'a Name,
        filter: &RunFilter,
        condition: RunCondition<'a>,
    ) -> Option<(Breadth, Self)> {
        let of_group = |group| List::of_group(organization, group);
        Some(match condition {
            RunCondition::WorkflowId(name) | RunCondition::Workflow(name) if name.len() > NAME_BYTES_MAX => {
                (Breadth::Nothing, Self::Lists(Vec::new()))
            }
            RunCondition::WorkflowId(id) => (Breadth::WorkflowId, Self::WorkflowId { organization, workflow_id: id }),
            RunCondition::Parent(parent) => {
                (Breadth::Children, Self::Lists(vec![List::of_parent(organization, parent)]))
            }
            // Runs that an earlier release stored are not in this list, but a search by error code finds them.
            RunCondition::HasUnknownEffects(true) if filter.error_code.is_none() => {
                (Breadth::UnknownEffects, Self::Lists(vec![List::with_unknown_effects(organization)]))
            }
            RunCondition::State(group) => (Breadth::State, Self::Lists(vec![of_group(group)?])),
            RunCondition::ErrorCode(_) => {
                let lists = [StatusGroup::Failed, StatusGroup::Cancelled].into_iter().filter_map(of_group);
                (Breadth::AllErrors, Self::Lists(lists.collect()))
            }
            RunCondition::Workflow(name) => {
                (Breadth::Workflow, Self::Lists(vec![List::of_workflow(organization, name)]))
            }
            _ => return None,
        })
    }
}

impl Cql {
    pub(super) async fn search_runs(&self, listing: &Listing, filter: &RunFilter) -> Result<Page<Run>> {
        let fetch = |entry: Cursor| async move {
            let is_entry = |run: &Run| run.cursor() == entry && run.organization == listing.organization;
            Ok(self.run(entry.id).await?.filter(|run| is_entry(run) && filter.matches(run)))
        };
        let range = earliest(filter.since)..listing.upper_bound(filter.until);
        self.search(CandidateSource::narrowest(&listing.organization, filter), range, listing.limit, fetch, Run::cursor)
            .await
    }

    pub(super) async fn search_dead_letters(&self, listing: &Listing) -> Result<Page<DeadLetter>> {
        let organization = listing.organization.as_str();
        let fetch = |entry: Cursor| {
            self.client.record(&self.statements.letter, (organization, entry.at.0, *entry.id.0.as_bytes()))
        };
        let source = CandidateSource::Lists(vec![List::dead_letters(&listing.organization)]);
        self.search(source, earliest(None)..listing.upper_bound(None), listing.limit, fetch, DeadLetter::cursor).await
    }

    async fn search<T: Send, F: Future<Output = Result<Option<T>>> + Send>(
        &self,
        source: CandidateSource<'_>,
        mut range: Range<Cursor>,
        limit: usize,
        fetch: impl Fn(Cursor) -> F,
        cursor: fn(&T) -> Cursor,
    ) -> Result<Page<T>> {
        let mut items = Vec::new();
        // In most searches every candidate matches, so no second round is needed.
        let mut count = limit + 1;
        let mut remaining = CANDIDATES_MAX.max(limit + 1);
        while remaining > 0 {
            let candidates = self.candidates(&source, range.clone(), count).await?;
            for group in candidates.chunks(REQUESTS_PER_CALL) {
                items.extend(concurrently(group.len(), group.iter().copied().map(&fetch)).await?.into_iter().flatten());
                if items.len() > limit {
                    break;
                }
            }
            if items.len() > limit || candidates.len() < count {
                return Ok(Page::of(items, limit, cursor));
            }
            range.end = candidates[count - 1];
            remaining -= count;
            count = remaining.min(count * 4);
        }
        Ok(Page { items, next: Some(range.end) })
    }

    /// Returns up to `count` candidates, newest first. A shorter result means that there are no more.
    async fn candidates(
        &self,
        source: &CandidateSource<'_>,
        range: Range<Cursor>,
        count: usize,
    ) -> Result<Vec<Cursor>> {
        let entries: BTreeSet<Cursor> = match source {
            _ if range.is_empty() => BTreeSet::new(),
            CandidateSource::WorkflowId { organization, workflow_id: id } => {
                let values = (organization.as_str(), *id, range.end.at.0, *range.end.id.0.as_bytes(), count as i32);
                self.entries(&self.statements.workflow_ids, values, count).await?
            }
            CandidateSource::Lists(lists) => {
                let reads = lists.iter().map(|list| self.newest(list, range.clone(), count));
                concurrently(REQUESTS_PER_CALL, reads).await?.into_iter().flatten().collect()
            }
        };
        Ok(entries.range(range.start..).rev().take(count).copied().collect())
    }
}

fn earliest(since: Option<Timestamp>) -> Cursor {
    Cursor { at: since.unwrap_or(Timestamp(i64::MIN)), id: RunId::from_bytes([0; 16]) }
}
