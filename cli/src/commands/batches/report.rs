//! Printing the API's answers about batches.

use crate::client::Object;
use crate::{output, words};

pub fn list(answer: &str, json: bool) -> anyhow::Result<()> {
    let header = ["BATCH", "ACTION", "STATUS", "DONE", "SKIPPED", "STARTED", "FILTER"];
    output::list(answer, json, "batches", header, |batch| {
        let [id, action, status, done, skipped, at] =
            ["id", "action", "status", "done", "skipped", "startedAt"].map(|field| batch.text(field));
        [id, action, status, done, skipped, at, filter(batch)]
    })
}

pub fn batch(answer: &str, json: bool) -> anyhow::Result<()> {
    if json {
        output::json(answer);
        return Ok(());
    }
    let batch = Object::parse(answer)?;
    let starts_runs = matches!(batch.text("action").as_str(), "rerun" | "reset");
    output::fields([
        ("Batch", batch.optional("id")),
        ("Action", batch.optional("action")),
        ("Filter", Some(filter(&batch))),
        ("Version", batch.optional("version").filter(|_| starts_runs)),
        ("Rate", Some(format!("{} a second", words::counted(batch.count("rate"), "run")))),
        ("Reason", batch.optional("reason")),
        ("By", batch.optional("by")),
        ("Status", Some(format!("{}, {}", batch.text("status"), progress(&batch)))),
        ("Last skip", batch.optional("lastSkip")),
        ("Started", batch.optional("startedAt")),
        ("Finished", batch.optional("finishedAt")),
    ]);
    Ok(())
}

pub fn dry_run(answer: &str, json: bool) -> anyhow::Result<()> {
    let found = Object::parse(answer)?;
    let at_least = if found.is_true("complete") { "" } else { "at least " };
    let runs = words::counted(found.count("count"), "run");
    let mut lines = vec![format!("Would {} {at_least}{runs}; nothing was changed.", found.text("action"))];
    lines.extend(found.strings("sample").iter().map(|run| format!("  such as {run}")));
    if let Some(skips) = found.object("skippedBecause") {
        lines.extend(skips.fields().map(|(why, count)| format!("Would skip {at_least}{count}: {why}")));
    }
    output::answer(answer, json, lines.join("\n"));
    Ok(())
}

pub fn progress(batch: &Object) -> String {
    format!("{} done, {} skipped", batch.text("done"), batch.text("skipped"))
}

/// As `--query` takes it.
fn filter(batch: &Object) -> String {
    let condition = |(name, value)| match name {
        "since" => format!("startedAt >= {value}"),
        "until" => format!("startedAt < {value}"),
        _ => format!("{name} = {value}"),
    };
    let Some(filter) = batch.object("filter") else { return String::new() };
    // Every batch has an `until`, so it says the least.
    let mut fields: Vec<_> = filter.fields().collect();
    fields.sort_by_key(|(name, _)| *name == "until");
    fields.into_iter().map(condition).collect::<Vec<_>>().join(" AND ")
}
