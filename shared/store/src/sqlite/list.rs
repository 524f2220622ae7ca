//! Listings, newest first.

use anyhow::Result;
use rusqlite::types::Value;
use rusqlite::{Connection, params, params_from_iter};
use stepwell_model::query::{Cursor, Listing, RunFilter};
use stepwell_model::{DeadLetter, Run, RunId, Status, StatusGroup, label};

use super::decode;
use crate::upper_bound;

pub fn runs(connection: &Connection, listing: &Listing, filter: &RunFilter) -> Result<Vec<Run>> {
    let mut below = upper_bound(listing);
    if let Some(until) = filter.until.filter(|until| *until <= below.at) {
        below = Cursor { at: until, id: RunId(Default::default()) };
    }
    let group = filter.state.or(filter.status.map(Status::group));
    let rare_group = group.is_some_and(|group| group != StatusGroup::Worked);
    // Without statistics, SQLite cannot tell which of these is the narrowest.
    let (index, implied) = match filter {
        RunFilter { workflow_id: Some(_), .. } => ("runs_by_workflow_id", ""),
        _ if rare_group => ("runs_by_state", " AND state != 'worked'"),
        RunFilter { workflow: Some(_), .. } => ("runs_by_workflow", ""),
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
    sql.push_str(" ORDER BY started_at DESC, id DESC LIMIT ?");
    values.push((listing.limit as i64).into());
    connection.prepare_cached(&sql)?.query_and_then(params_from_iter(values), decode)?.collect()
}

pub fn dead_letters(connection: &Connection, listing: &Listing) -> Result<Vec<DeadLetter>> {
    let mut select = connection.prepare_cached(
        "SELECT record FROM dead_letters WHERE organization = ? AND (at, id) < (?, ?) ORDER BY at DESC, id DESC LIMIT ?",
    )?;
    let below = upper_bound(listing);
    let values = params![listing.organization.as_str(), below.at.0, below.id.0.as_bytes(), listing.limit as i64];
    select.query_and_then(values, decode)?.collect()
}
