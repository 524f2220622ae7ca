//! Listings, newest first.

use anyhow::Result;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, params, params_from_iter};
use stepwell_model::messages::Listing;
use stepwell_model::{
    Cursor, DeadLetter, Page, Run, RunCondition, RunFilter, RunId, Status, StatusGroup, Timestamp, label,
};

use super::decode;

/// After skipping this many rows, a search returns what it has found, with a cursor from which to continue.
const SCANNED_MAX: usize = 50_000;

/// An index of the table `runs`. Each index is ordered by the start time and id after its key column.
struct Index {
    name: &'static str,
    /// Whether the index holds every run that meets the condition.
    serves: fn(&RunCondition) -> bool,
    /// The column that must equal a value for the index to be searched.
    key_column: Option<&'static str>,
    /// The `WHERE` clause of a partial index. SQLite uses the index only if the query repeats the clause.
    partial: Option<&'static str>,
}

/// The narrowest index comes first. SQLite cannot choose by itself, because it has no statistics.
const INDEXES: &[Index] = &[
    Index {
        name: "runs_by_workflow_id",
        serves: |condition| matches!(condition, RunCondition::WorkflowId(_)),
        key_column: Some("workflow_id"),
        partial: None,
    },
    Index {
        name: "runs_by_parent",
        serves: |condition| matches!(condition, RunCondition::Parent(_)),
        key_column: Some("parent"),
        partial: None,
    },
    Index {
        name: "runs_with_unknown_effects",
        serves: |condition| matches!(condition, RunCondition::HasUnknownEffects(true)),
        key_column: None,
        partial: Some("unknown_effects"),
    },
    Index {
        name: "test_runs",
        serves: |condition| matches!(condition, RunCondition::IsTest(true)),
        key_column: None,
        partial: Some("test"),
    },
    Index {
        name: "runs_by_state",
        serves: |condition| matches!(condition, RunCondition::State(group) if *group != StatusGroup::Worked),
        key_column: Some("state"),
        partial: Some("state != 'worked'"),
    },
    Index {
        name: "continued_runs",
        serves: |condition| matches!(condition, RunCondition::Status(Status::ContinuedAsNew)),
        key_column: None,
        partial: Some("status = 'continued_as_new'"),
    },
    Index {
        name: "runs_by_workflow",
        serves: |condition| matches!(condition, RunCondition::Workflow(_)),
        key_column: Some("workflow"),
        partial: None,
    },
    Index {
        name: "runs_by_origin",
        serves: |condition| matches!(condition, RunCondition::Origin(_)),
        key_column: Some("origin"),
        partial: None,
    },
];

const BY_TIME: Index = Index { name: "runs_by_time", serves: |_| true, key_column: None, partial: None };

fn narrowest_index(filter: &RunFilter) -> &'static Index {
    INDEXES.iter().find(|index| filter.conditions().any(|condition| (index.serves)(&condition))).unwrap_or(&BY_TIME)
}

/// Returns the column that decides a condition and the value that the column must have, if there is such a column.
fn column_of(condition: RunCondition) -> Option<(&'static str, Value)> {
    Some(match condition {
        RunCondition::Status(status) => ("status", label(status).into()),
        RunCondition::State(group) => ("state", label(group).into()),
        RunCondition::Workflow(name) => ("workflow", name.to_owned().into()),
        RunCondition::Origin(origin) => ("origin", label(origin).into()),
        RunCondition::WorkflowId(id) => ("workflow_id", id.to_owned().into()),
        RunCondition::Version(version) => ("version", version.to_owned().into()),
        RunCondition::ErrorCode(code) => ("error_code", label(code).into()),
        RunCondition::Parent(parent) => ("parent", parent.0.as_bytes().to_vec().into()),
        RunCondition::IsTest(value) => ("test", value.into()),
        RunCondition::HasUnknownEffects(value) => ("unknown_effects", value.into()),
        _ => return None,
    })
}

pub fn runs(connection: &Connection, listing: &Listing, filter: &RunFilter) -> Result<Page<Run>> {
    let below = listing.upper_bound(filter.until);
    let index = narrowest_index(filter);
    let mut values: Vec<Value> = vec![
        listing.organization.to_string().into(),
        below.at.0.into(),
        below.id.0.as_bytes().to_vec().into(),
        filter.since.map_or(i64::MIN, |since| since.0).into(),
    ];
    // Only what the index answers goes into the WHERE clause. The other rows come back without their record, so that
    // the loop below can count them and bound the search.
    let mut index_conditions = index.partial.map(|clause| format!(" AND {clause}")).unwrap_or_default();
    let mut row_conditions = "TRUE".to_owned();
    let mut checked_on_record = Vec::new();
    for condition in filter.conditions() {
        let Some((column, value)) = column_of(condition) else {
            checked_on_record.push(condition);
            continue;
        };
        values.push(value);
        let comparison = format!(" AND {column} = ?{}", values.len());
        if index.key_column == Some(column) {
            index_conditions += &comparison;
        } else {
            row_conditions += &comparison;
        }
    }
    let index = index.name;
    let mut select = connection.prepare_cached(&format!(
        "SELECT CASE WHEN {row_conditions} THEN record END, started_at, id FROM runs INDEXED BY {index}
         WHERE organization = ?1 AND (started_at, id) < (?2, ?3) AND started_at >= ?4{index_conditions}
         ORDER BY started_at DESC, id DESC"
    ))?;
    let mut rows = select.query(params_from_iter(values))?;
    let mut items = Vec::new();
    let mut skipped = 0;
    while items.len() <= listing.limit
        && let Some(row) = rows.next()?
    {
        if row.get_ref(0)? != ValueRef::Null {
            let run = decode(row)?;
            if checked_on_record.iter().all(|condition| condition.holds_for(&run)) {
                items.push(run);
                continue;
            }
        }
        if skipped == SCANNED_MAX {
            let next = Cursor { at: Timestamp(row.get(1)?), id: RunId::from_bytes(row.get(2)?) };
            return Ok(Page { items, next: Some(next) });
        }
        skipped += 1;
    }
    Ok(Page::of(items, listing.limit, Run::cursor))
}

pub fn dead_letters(connection: &Connection, listing: &Listing) -> Result<Page<DeadLetter>> {
    let mut select = connection.prepare_cached(
        "SELECT record FROM dead_letters WHERE organization = ? AND (at, id) < (?, ?) ORDER BY at DESC, id DESC LIMIT ?",
    )?;
    let below = listing.upper_bound(None);
    let values = params![listing.organization.as_str(), below.at.0, below.id.0.as_bytes(), listing.limit as i64 + 1];
    let letters = select.query_and_then(values, decode)?.collect::<Result<_>>()?;
    Ok(Page::of(letters, listing.limit, DeadLetter::cursor))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{accepted, pages, time};

    #[test]
    fn each_filter_gets_its_narrowest_index() {
        let of_workflow = RunFilter { workflow: Some("w".into()), ..RunFilter::default() };
        for (filter, index) in [
            (RunFilter::default(), "runs_by_time"),
            (RunFilter { status: Some(Status::Completed), ..of_workflow.clone() }, "runs_by_workflow"),
            (RunFilter { status: Some(Status::TimedOut), ..of_workflow.clone() }, "runs_by_state"),
            (RunFilter { status: Some(Status::ContinuedAsNew), ..of_workflow.clone() }, "continued_runs"),
            (RunFilter { unknown_effects: Some(false), ..of_workflow.clone() }, "runs_by_workflow"),
            (RunFilter { unknown_effects: Some(true), ..of_workflow.clone() }, "runs_with_unknown_effects"),
            (RunFilter { workflow_id: Some("id".into()), ..of_workflow.clone() }, "runs_by_workflow_id"),
        ] {
            assert_eq!(narrowest_index(&filter).name, index, "{filter:?}");
        }
    }

    #[tokio::test]
    async fn a_search_for_something_rare_continues_from_a_cursor() {
        let folder = tempfile::tempdir().unwrap();
        let store = crate::open(&format!("sqlite://{}/store", folder.path().display())).await.unwrap();
        // Odd numbers have the version v1.
        let numbers = [0].into_iter().chain((1..).step_by(2).take(SCANNED_MAX + 1));
        let runs = numbers.map(|number| accepted(number, "w", time(number))).collect();
        store.write(crate::Batch { runs, ..Default::default() }.into()).await.unwrap();
        let found = pages(&*store, 10, &RunFilter { version: Some("v0".into()), ..RunFilter::default() }).await;
        assert_eq!(Vec::from_iter(found.iter().map(Vec::len)), [0, 1]);
    }
}
