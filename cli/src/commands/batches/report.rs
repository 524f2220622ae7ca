//! Prints the API's responses about batches.

use stepwell_model::{BatchAction, label};
use stepwell_views::batches::{BatchPreview, BatchView};
use stepwell_views::lists::Batches;

use crate::client::ApiResponse;
use crate::describe;
use crate::output::{self, optional};

pub fn list(response: &ApiResponse<Batches>, json: bool) {
    let header = ["BATCH", "ACTION", "STATUS", "DONE", "SKIPPED", "STARTED", "FILTER"];
    output::list(response, json, header, |batch| {
        [
            batch.id.to_string(),
            batch.action.to_string(),
            batch.status.to_string(),
            batch.done.to_string(),
            batch.skipped.to_string(),
            batch.started_at.to_string(),
            filter(batch),
        ]
    });
}

pub fn batch(batch: &ApiResponse<BatchView>, json: bool) {
    if json {
        return output::json(&batch.json);
    }
    let starts_runs = batch.action.known().is_some_and(BatchAction::makes_new_runs);
    output::fields([
        ("Batch", Some(batch.id.to_string())),
        ("Action", Some(batch.action.to_string())),
        ("Filter", Some(filter(batch))),
        ("Version", starts_runs.then(|| batch.version.to_string())),
        ("Rate", Some(format!("{} a second", describe::counted(batch.rate.into(), "run")))),
        ("Reason", optional(&batch.reason)),
        ("By", Some(batch.by.to_string())),
        ("Status", Some(format!("{}, {}", batch.status, progress(batch)))),
        ("Last skip", optional(&batch.last_skip)),
        ("Started", Some(batch.started_at.to_string())),
        ("Finished", optional(&batch.finished_at)),
    ]);
}

pub fn dry_run(preview: &ApiResponse<BatchPreview>, json: bool) {
    let at_least = if preview.complete { "" } else { "at least " };
    let runs = describe::counted(preview.count, "run");
    let mut lines = vec![format!("Would {} {at_least}{runs}; nothing was changed.", label(preview.action))];
    lines.extend(preview.sample.iter().map(|run| format!("  such as {run}")));
    lines.extend(preview.skipped_because.iter().map(|(why, count)| format!("Would skip {at_least}{count}: {why}")));
    output::json_or_text(&preview.json, json, lines.join("\n"));
}

pub fn progress(batch: &BatchView) -> String {
    format!("{} done, {} skipped", batch.done, batch.skipped)
}

/// Writes a batch's filter as `--query` accepts it.
fn filter(batch: &BatchView) -> String {
    let mut fields = Vec::from_iter(&batch.filter);
    // Every batch has an `until`, so that condition is the least informative and comes last.
    fields.sort_by_key(|&(name, _)| (name == "until", name));
    let conditions = fields.into_iter().map(|(name, value)| match name.as_str() {
        "since" => format!("startedAt >= {value}"),
        "until" => format!("startedAt < {value}"),
        _ => format!("{name} = {value}"),
    });
    conditions.collect::<Vec<_>>().join(" AND ")
}
