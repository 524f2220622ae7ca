//! Distinguishes the engine's streams from the streams of other programs in the same NATS account.
//!
//! The engine empties its work queues and trims its journals, so it must never take over a stream by its name alone.
//! A stream is the engine's if it also has the subject and the retention that every release has given it.

use anyhow::{Result, bail, ensure};
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::RetentionPolicy;
use futures_util::future;
use serde::Deserialize;
use serde_json::json;
use stepwell_model::Shard;

use crate::subjects::{self, BLOBS_STREAM, CODE_STREAM, WORK_STREAM};
use crate::{Server, retry_forever};

const REMEDY: &str = "give Stepwell a NATS account of its own, or remove that stream";
/// No other program's stream may listen below these subjects. Any stream may store the announcements of finished runs.
const RESERVED: [&str; 10] = [
    subjects::JOURNAL,
    subjects::WORK,
    subjects::BLOBS,
    subjects::CODE,
    subjects::COMMANDS,
    subjects::QUERIES,
    subjects::PROGRESS,
    subjects::INSPECT,
    subjects::INSPECTED,
    subjects::TRIGGERS,
];

/// The part of a stream's settings that shows who owns the stream.
#[derive(Deserialize)]
pub(crate) struct Settings {
    pub name: String,
    #[serde(default)]
    pub subjects: Vec<String>,
    pub retention: RetentionPolicy,
}

impl Settings {
    fn is_ours(&self) -> bool {
        let [subject] = self.subjects.as_slice() else { return false };
        let (has_our_subject, retention) = match self.name.as_str() {
            WORK_STREAM => (*subject == subjects::work("*"), RetentionPolicy::WorkQueue),
            BLOBS_STREAM => (*subject == format!("{}.>", subjects::BLOBS), RetentionPolicy::WorkQueue),
            CODE_STREAM => (*subject == format!("{}.>", subjects::CODE), RetentionPolicy::Limits),
            name => match name.split_once('_') {
                Some(("JOURNAL", shard)) => {
                    let random = subject.strip_prefix(&format!("{}.{shard}.", subjects::JOURNAL));
                    (random.is_some_and(|random| !random.contains(['*', '>'])), RetentionPolicy::Limits)
                }
                Some(("TRIGGERS", organization)) => {
                    (*subject == format!("{}>", subjects::triggers(organization)), RetentionPolicy::WorkQueue)
                }
                _ => return false,
            },
        };
        has_our_subject && self.retention == retention
    }

    /// Fails unless the stream is the engine's. Call it for a stream with a name that the engine needs.
    pub(crate) fn ensure_ours(&self) -> Result<()> {
        let Self { name, subjects, .. } = self;
        ensure!(self.is_ours(), "NATS has a stream named {name} that is not Stepwell's (on {subjects:?}); {REMEDY}");
        Ok(())
    }
}

/// Fails if another program's stream has a name or a subject that the engine needs. It changes nothing, and waits
/// for JetStream to answer.
pub async fn check_account(server: &Server, shards: Shard, organizations: &[&str]) -> Result<()> {
    let mut needed = Vec::from([WORK_STREAM, BLOBS_STREAM, CODE_STREAM].map(String::from));
    needed.extend((0..shards).map(subjects::journal_stream));
    needed.extend(organizations.iter().copied().map(subjects::triggers_stream));
    for stream in settings_of_all(server, &needed).await {
        stream.ensure_ours()?;
    }

    let mut others = match names_on_our_subjects(server).await {
        Ok(names) => names,
        // The NATS settings of earlier releases do not allow the listing. NATS still refuses overlapping streams.
        Err(error) => {
            tracing::warn!("cannot list the streams of NATS ({error:#}); run `stepwell bootstrap` again to allow that");
            return Ok(());
        }
    };
    others.retain(|name| !needed.contains(name));
    for stream in settings_of_all(server, &others).await.into_iter().filter(|stream| !stream.is_ours()) {
        if let Some(subject) = stream.subjects.iter().find(|subject| is_reserved(subject)) {
            bail!("the NATS stream {} takes {subject:?}, which overlaps Stepwell's subjects; {REMEDY}", stream.name);
        }
    }
    Ok(())
}

fn is_reserved(subject: &str) -> bool {
    RESERVED.iter().any(|prefix| {
        let mut tokens = subject.split('.');
        for expected in prefix.split('.') {
            match tokens.next() {
                Some(">") => return true,
                Some(token) if token == "*" || token == expected => {}
                _ => return false,
            }
        }
        tokens.next().is_some()
    })
}

/// Returns the settings of each named stream that exists.
async fn settings_of_all(server: &Server, names: &[String]) -> Vec<Settings> {
    let read_settings = |name| retry_forever("look at the streams of NATS", move || settings_of(server, name));
    future::join_all(names.iter().map(String::as_str).map(read_settings)).await.into_iter().flatten().collect()
}

async fn settings_of(server: &Server, name: &str) -> Result<Option<Settings>> {
    #[derive(Deserialize)]
    struct Info {
        config: Settings,
    }
    match server.jetstream.request(format!("STREAM.INFO.{name}"), &json!({})).await? {
        Response::Ok(Info { config }) => Ok(Some(config)),
        // A stream whose servers are all down must not stop the engine from starting. It is checked before its use.
        Response::Err { error }
            if [ErrorCode::STREAM_NOT_FOUND, ErrorCode::STREAM_OFFLINE].contains(&error.error_code()) =>
        {
            Ok(None)
        }
        Response::Err { error } => Err(error.into()),
    }
}

/// Lists the streams on the engine's subjects. One answer holds 1,024 names, which is more than the engine has streams.
async fn names_on_our_subjects(server: &Server) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Names {
        streams: Option<Vec<String>>,
    }
    match server.jetstream.request("STREAM.NAMES", &json!({ "subject": "stepwell.>" })).await? {
        Response::Ok(Names { streams }) => Ok(streams.unwrap_or_default()),
        Response::Err { error } => Err(error.into()),
    }
}
