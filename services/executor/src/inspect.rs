//! Answers a query by a replay that records nothing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use stepwell_context::{Idle, Json, SliceEnd};
use stepwell_model::messages::Inspect;
use stepwell_model::{Code, Failure, HistoryEventKind, codec};

use crate::executor::Executor;
use crate::{load, stored};

const QUERIES_AT_ONCE: usize = 16;
/// The ingress has stopped waiting for the answer after this time.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);
/// The answer must fit in one message.
const ANSWER_BYTES_MAX: usize = 512 * 1024;

pub(crate) async fn serve(executor: Arc<Executor>, requests: stepwell_bus::nats::Messages) {
    let answer = async |message: async_nats::Message| {
        let (Some(inbox), Ok(inspect)) = (message.reply, codec::decode(&message.payload)) else { return };
        if let Ok(answer) = tokio::time::timeout(QUERY_TIMEOUT, replay(&executor, inspect)).await {
            executor.bus.nats.publish(inbox, codec::encode(&answer)).await.ok();
        }
    };
    requests.take_until(executor.draining.cancelled()).for_each_concurrent(QUERIES_AT_ONCE, answer).await;
}

async fn replay(executor: &Executor, Inspect { shard, run, code, name, argument }: Inspect) -> Json {
    // The replay does not use the run's cached sandbox, so that a query which changes a variable harms no run.
    let link = executor.links.to(shard);
    let to_failure = |lost| Box::new(stored::failure(&lost));
    let history = load::history(executor, &link, run, 0, None).await.map_err(to_failure)?;
    if history.is_empty() {
        return Err(Box::new(Failure::new(Code::QueryFailed, "Error", "the run has expired")));
    }
    let is_open = history.last().is_some_and(|last| !matches!(last.kind, HistoryEventKind::Ended(_)));
    let (mut hosted, _) =
        load::hosted_run(executor, &link, run, history, (code, false, None)).await.map_err(to_failure)?;
    hosted.context.lock().inspect(name, argument, is_open);
    loop {
        match hosted.run_slice(&*executor.host, &executor.limits).await {
            SliceEnd::Idle(Idle::Needs(blob)) => hosted.fetch(&executor.values, &executor.bus, blob).await,
            SliceEnd::Paused => drop(hosted.context.lock().take_output()),
            SliceEnd::Idle(_) => break,
        }
    }
    let answer = hosted.context.lock().take_inspection();
    hosted.release_guest();
    let Some(answer) = answer else {
        return Err(Box::new(Failure::new(Code::QueryFailed, "Error", "the run could not be replayed")));
    };
    match answer? {
        Some(json) if json.len() > ANSWER_BYTES_MAX => {
            let what = format!("the answer has {} bytes", json.len());
            Err(Box::new(Failure::limit(Code::QueryFailed, "queryAnswerBytes", ANSWER_BYTES_MAX, what)))
        }
        json => Ok(json),
    }
}
