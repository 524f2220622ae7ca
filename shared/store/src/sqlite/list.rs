//! Listings, newest first.

use anyhow::Result;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, params, params_from_iter};
use stepwell_model::query::{Cursor, Listing, Page, RunFilter};
use stepwell_model::{DeadLetter, Run, RunId, Status, StatusGroup, Timestamp, label};

use super::decode;

/// A search for something rare then gives what it has, and a cursor.
const SCANNED_MAX: usize = 50_000;

pub fn runs(connection: &Connection, listing: &Listing, filter: &RunFilter) -> Result<Page<Run>> {
    let below = listing.upper_bound(filter.until);
    let group = filter.group();
    let rare_group = group.is_some_and(|group| group != StatusGroup::Worked);
    // Without statistics, SQLite cannot tell which of these is the narrowest.
    let (index, indexed, implied) = match filter {
        RunFilter { workflow_id: Some(_), .. } => ("runs_by_workflow_id", "workflow_id", ""),
        RunFilter { parent_run_id: Some(_), .. } => ("runs_by_parent", "parent", ""),
        RunFilter { unknown_effects: Some(true), .. } => ("runs_with_unknown_effects", "", " AND unknown_effects"),
        _ if filter.test() == Some(true) => ("test_runs", "", " AND test"),
        _ if rare_group => ("runs_by_state", "state", " AND state != 'worked'"),
        RunFilter { status: Some(Status::ContinuedAsNew), .. } => {
            ("continued_runs", "", " AND status = 'continued_as_new'")
        }
        RunFilter { workflow: Some(_), .. } => ("runs_by_workflow", "workflow", ""),
        RunFilter { origin: Some(_), .. } => ("runs_by_origin", "origin", ""),
        _ => ("runs_by_time", "", ""),
    };
    let mut values: Vec<Value> = vec![
        listing.organization.to_string().into(),
        below.at.0.into(),
        below.id.0.as_bytes().to_vec().into(),
        filter.since.map_or(i64::MIN, |since| since.0).into(),
    ];
    let (mut scanned, mut wanted) = (implied.to_owned(), "TRUE".to_owned());
    for (column, value) in [
        ("origin", filter.origin.map(label).map(Value::from)),
        ("status", filter.status.map(label).map(Value::from)),
        ("state", group.map(label).map(Value::from)),
        ("workflow", filter.workflow.as_deref().map(String::from).map(Value::from)),
        ("version", filter.version.as_deref().map(String::from).map(Value::from)),
        ("workflow_id", filter.workflow_id.clone().map(Value::from)),
        ("error_code", filter.error_code.map(label).map(Value::from)),
        ("unknown_effects", filter.unknown_effects.map(Value::from)),
        ("test", filter.test().map(Value::from)),
        ("parent", filter.parent_run_id.map(|parent| parent.0.as_bytes().to_vec().into())),
    ] {
        if let Some(value) = value {
            values.push(value);
            *(if column == indexed { &mut scanned } else { &mut wanted }) +=
                &format!(" AND {column} = ?{}", values.len());
        }
    }
    let mut select = connection.prepare_cached(&format!(
        "SELECT CASE WHEN {wanted} THEN record END, started_at, id FROM runs INDEXED BY {index}
         WHERE organization = ?1 AND (started_at, id) < (?2, ?3) AND started_at >= ?4{scanned}
         ORDER BY started_at DESC, id DESC"
    ))?;
    let (mut rows, mut items, mut passed) = (select.query(params_from_iter(values))?, Vec::new(), 0);
    while items.len() <= listing.limit
        && let Some(row) = rows.next()?
    {
        if row.get_ref(0)? != ValueRef::Null {
            // No column says whether a run needs a release.
            items.extend(Some(decode(row)?).filter(|run| filter.needs_release.is_none() || filter.matches(run)));
        } else if passed == SCANNED_MAX {
            let next = Cursor { at: Timestamp(row.get(1)?), id: RunId::from_bytes(row.get(2)?) };
            return Ok(Page { items, next: Some(next) });
        } else {
            passed += 1;
        }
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

    #[tokio::test]
    async fn a_search_for_something_rare_goes_on_from_a_cursor() {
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
