//! Answering a query, by a replay that records nothing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use stepwell_context::{Idle, Json, SliceEnd};
use stepwell_model::command::Inspect;
use stepwell_model::{Code, FactKind, Failure, codec};

use crate::executor::Executor;
use crate::{load, stored};

const AT_ONCE: usize = 16;
/// The ingress has given up by then.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);
/// It travels in one message.
const ANSWER_BYTES_MAX: usize = 512 * 1024;

pub(crate) async fn serve(executor: Arc<Executor>, requests: stepwell_bus::nats::Messages) {
    let answer = async |message: async_nats::Message| {
        let (Some(inbox), Ok(inspect)) = (message.reply, codec::decode(&message.payload)) else { return };
        if let Ok(answer) = tokio::time::timeout(QUERY_TIMEOUT, replay(&executor, inspect)).await {
            executor.bus.nats.publish(inbox, codec::encode(&answer)).await.ok();
        }
    };
    requests.take_until(executor.draining.cancelled()).for_each_concurrent(AT_ONCE, answer).await;
}

async fn replay(executor: &Executor, Inspect { shard, run, code, name, argument }: Inspect) -> Json {
    // A fresh sandbox and not the cached one, so that a query which changes a variable harms no run.
    let (link, lost) = (executor.links.to(shard), |lost| Box::new(stored::failure(&lost)));
    let history = load::history(executor, &link, run, 0, None).await.map_err(lost)?;
    if history.is_empty() {
        return Err(Box::new(Failure::new(Code::QueryFailed, "Error", "the run has expired")));
    }
    let is_open = history.last().is_some_and(|last| !matches!(last.kind, FactKind::Ended(_)));
    let (mut hosted, _) = load::hosted_run(executor, &link, run, history, (code, false, None)).await.map_err(lost)?;
    hosted.context.lock().inspect(name, argument, is_open);
    loop {
        match hosted.run_slice(&*executor.host, &executor.limits).await {
            SliceEnd::Idle(Idle::Needs(blob)) => hosted.fetch(&executor.values, &executor.bus, blob).await,
            SliceEnd::Paused => drop(hosted.context.lock().take_output()),
            SliceEnd::Idle(_) => break,
        }
    }
    let answer = hosted.context.lock().take_inspection();
    hosted.dismiss();
    match answer
        .unwrap_or_else(|| Err(Box::new(Failure::new(Code::QueryFailed, "Error", "the run could not be replayed"))))?
    {
        Some(json) if json.len() > ANSWER_BYTES_MAX => {
            let what = format!("the answer has {} bytes", json.len());
            Err(Box::new(Failure::limit(Code::QueryFailed, "queryAnswerBytes", ANSWER_BYTES_MAX, what)))
        }
        json => Ok(json),
    }
}
