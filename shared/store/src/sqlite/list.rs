//! Listings, newest first.

use anyhow::Result;
use rusqlite::types::Value;
use rusqlite::{Connection, params, params_from_iter};
use stepwell_model::query::{Listing, Page, RunFilter};
use stepwell_model::{DeadLetter, Run, Status, StatusGroup, label};

use super::decode;

pub fn runs(connection: &Connection, listing: &Listing, filter: &RunFilter) -> Result<Page<Run>> {
    let below = listing.upper_bound(filter.until);
    let group = filter.group();
    let rare_group = group.is_some_and(|group| group != StatusGroup::Worked);
    // Without statistics, SQLite cannot tell which of these is the narrowest.
    let (index, implied) = match filter {
        RunFilter { workflow_id: Some(_), .. } => ("runs_by_workflow_id", ""),
        RunFilter { parent_run_id: Some(_), .. } => ("runs_by_parent", ""),
        _ if filter.test() == Some(true) => ("test_runs", " AND test"),
        _ if rare_group => ("runs_by_state", " AND state != 'worked'"),
        RunFilter { status: Some(Status::ContinuedAsNew), .. } => {
            ("continued_runs", " AND status = 'continued_as_new'")
        }
        RunFilter { workflow: Some(_), .. } => ("runs_by_workflow", ""),
        RunFilter { origin: Some(_), .. } => ("runs_by_origin", ""),
        _ => ("runs_by_time", ""),
    };
    let mut sql = format!(
        "SELECT record FROM runs INDEXED BY {index}
         WHERE organization = ? AND (started_at, id) < (?, ?) AND started_at >= ?{implied}"
    );
    let mut values: Vec<Value> = vec![
        listing.organization.to_string().into(),
        below.at.0.into(),
        below.id.0.as_bytes().to_vec().into(),
        filter.since.map_or(i64::MIN, |since| since.0).into(),
    ];
    for (column, wanted) in [
        ("status", filter.status.map(label)),
        ("state", group.map(label)),
        ("workflow", filter.workflow.as_deref().map(String::from)),
        ("version", filter.version.as_deref().map(String::from)),
        ("origin", filter.origin.map(label)),
        ("workflow_id", filter.workflow_id.clone()),
        ("error_code", filter.error_code.map(label)),
    ] {
        if let Some(wanted) = wanted {
            sql.push_str(&format!(" AND {column} = ?"));
            values.push(wanted.into());
        }
    }
    if let Some(test) = filter.test() {
        sql.push_str(" AND test = ?");
        values.push(test.into());
    }
    if let Some(parent) = filter.parent_run_id {
        sql.push_str(" AND parent = ?");
        values.push(parent.0.as_bytes().to_vec().into());
    }
    sql.push_str(" ORDER BY started_at DESC, id DESC LIMIT ?");
    values.push((listing.limit as i64 + 1).into());
    let mut select = connection.prepare_cached(&sql)?;
    let runs = select.query_and_then(params_from_iter(values), decode)?.collect::<Result<_>>()?;
    Ok(Page::of(runs, listing.limit, Run::cursor))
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
