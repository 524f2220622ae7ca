//! The routes with which workers poll for tasks and report on them.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepwell_bus::blobs;
use stepwell_model::messages::{Action, GetQueues, ReportTask, TakeTasks, TakenTask, TaskReport};
use stepwell_model::time::Span;
use stepwell_model::{
    Code, Digest, Failure, HistoryEventId, HistoryEventKind, Name, PROGRESS_BYTES_MAX, Refusal, Retry, StepCommand,
    StepEvent, TaskEnvironment, Timestamp, Value, check_queue_name, idempotency_key, label,
};
use stepwell_views::lists;
use stepwell_views::{FetchedTask, RefusalView, TaskView};
use tokio::time::Instant;

use super::request::api_request::ApiRequest;
use super::request::auth::Caller;
use super::request::input::{IngressState, Parameters, Segment, WaitParameter, check_label, parse_object};
use super::response::error::ApiResult;
use crate::incoming::{check_size, invalid};
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

/// The maximum number of tasks in a response, and of reports in a request.
const BATCH_LENGTH_MAX: usize = 1000;

pub(super) async fn queues(Caller { tenant, .. }: Caller) -> ApiResult {
    let queues = with_timeout(tenant.link.send(GetQueues(tenant.organization.clone()))).await?;
    Ok(Json(lists::Queues { queues }).into_response())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Poll {
    queue: Name,
    /// The worker's name, which runs and errors show. The default is the name of the API key.
    worker: Option<Name>,
    /// The maximum number of tasks to return. The default is 1. Repeating a poll with the same `Idempotency-Key` and a
    /// `max` of 0 ends that poll and returns the tasks that it has taken.
    #[schemars(range(max = BATCH_LENGTH_MAX))]
    max: Option<usize>,
    /// With `test`, the worker gets only the tasks of test runs.
    environment: Option<TaskEnvironment>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Tasks<'a> {
    tasks: Vec<TaskView<'a>>,
}

pub(super) async fn poll(
    State(ingress): IngressState,
    Parameters(wait): Parameters<WaitParameter>,
    request: ApiRequest,
) -> ApiResult {
    let Poll { queue, worker, max, environment } = parse_object(&request.body)?;
    let Caller { tenant, key, .. } = &request.caller;
    check_queue_name(&queue).map_err(invalid)?;
    let queue = environment.unwrap_or_default().queue_key(&queue);
    check_label("worker", worker.as_deref())?;
    let count = max.unwrap_or(1);
    if count > BATCH_LENGTH_MAX {
        Err(invalid(format!("max can be at most {BATCH_LENGTH_MAX}")))?;
    }
    let organization = tenant.organization.clone();
    let worker = worker.unwrap_or_else(|| key.actor());
    let poll =
        request.header("idempotency-key").map(|key| idempotency_key(&organization, &format!("poll {queue}"), key));
    let take = TakeTasks { organization, queue, worker, poll: poll.unwrap_or_else(Digest::random), count };
    let taken = ingress.poll(tenant, take, poll.is_some(), wait.until()?.unwrap_or_else(Instant::now)).await?;

    let fetches = Vec::from_iter(taken.tasks.iter().map(|task| fetch(&ingress, tenant, task)));
    let inputs: Vec<FetchedTask> = stream::iter(fetches).buffered(32).try_collect().await?;
    let tasks = taken.tasks.iter().zip(&inputs).map(|(task, input)| TaskView::of(task, input));
    let response = Json(Tasks { tasks: tasks.collect::<Result<_, _>>()? }).into_response();
    taken.deliver();
    Ok(response)
}

async fn fetch(ingress: &Ingress, tenant: &Tenant, task: &TakenTask) -> Result<FetchedTask, Refusal> {
    let spec = match task.spec.clone() {
        Ok(spec) => spec,
        Err(index) => {
            match Box::pin(ingress.page(tenant, task.id.run, index)).await?.first().map(|event| &event.kind) {
                Some(HistoryEventKind::Step { event: StepEvent::CommandIssued { command, .. }, .. })
                    if let StepCommand::Task(spec) = &**command =>
                {
                    spec.clone()
                }
                _ => {
                    return Err(Refusal::new(
                        Code::Unavailable,
                        format!("the order of the task {} is not to be had", task.id),
                    ));
                }
            }
        }
    };
    Ok(FetchedTask { input: ingress.resolve(&tenant.organization, &spec.input).await?, spec })
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ReportType")]
pub(super) enum Kind {
    Heartbeat,
    Complete,
    Fail,
    Release,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Report<'a> {
    /// The task's id. It is needed only in a batch of reports, because otherwise it is in the path.
    id: Option<String>,
    /// The type of the report. It is needed only in a batch of reports, because otherwise it is in the path.
    r#type: Option<Kind>,
    /// The progress that a heartbeat reports: any JSON up to 16 KiB. The next attempt receives it.
    #[serde(borrow)]
    progress: Option<&'a RawValue>,
    /// The output of a completed task.
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    /// The error of a failed task.
    error: Option<TaskError>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TaskError {
    message: String,
    name: Option<String>,
    stack: Option<String>,
    /// If this is false, the task is not retried.
    retry: Option<bool>,
    /// The delay before the next attempt. It replaces the step's backoff.
    retry_after: Option<Span>,
}

impl Report<'_> {
    fn read(self, kind: Kind, ingress: &Ingress, request: &ApiRequest) -> Result<TaskReport, Refusal> {
        let Self { progress, output, error, .. } = self;
        let fields = [
            ("progress", progress.is_some(), Kind::Heartbeat),
            ("output", output.is_some(), Kind::Complete),
            ("error", error.is_some(), Kind::Fail),
        ];
        if let Some((name, _, owner)) = fields.into_iter().find(|(_, is_given, owner)| *is_given && *owner != kind) {
            return Err(invalid(format!("{name} has a meaning only for {}", label(owner))));
        }
        let [progress, output] =
            [progress, output].map(|json| json.map(|json| request.body.slice_ref(json.get().as_bytes())));
        Ok(match kind {
            Kind::Heartbeat
                if let Some(bytes) =
                    progress.as_ref().map(|json| json.len()).filter(|bytes| *bytes > PROGRESS_BYTES_MAX) =>
            {
                let message = format!("limit progressBytes={PROGRESS_BYTES_MAX} was reached by {bytes} bytes");
                return Err(Refusal::new(Code::PayloadTooLarge, message));
            }
            Kind::Heartbeat => TaskReport::Heartbeat(progress),
            Kind::Complete => {
                check_size("the output", output.as_ref().map_or(0, |json| json.len()), &ingress.limits)?;
                TaskReport::Completed(output.map_or_else(Value::null, Value::Inline))
            }
            Kind::Fail => {
                let TaskError { message, name, stack, retry, retry_after } =
                    error.ok_or_else(|| invalid(r#"a failure needs an error such as {"message": "…"}"#))?;
                let failure = Failure::new(Code::StepFailed, name.as_deref().unwrap_or("Error"), message);
                let retry = match retry {
                    Some(false) => Retry::Never,
                    _ => retry_after.map_or(Retry::AsUsual, |pause| Retry::At(Timestamp::now() + pause.0)),
                };
                TaskReport::Failed { error: Box::new(failure.with_details(stack, None)), retry }
            }
            Kind::Release => TaskReport::Released,
        })
    }
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ReportResult")]
pub(super) struct Outcome {
    /// Set in the response to a heartbeat. If it is true, the worker should stop the task and then report on it as
    /// usual.
    cancel_requested: Option<bool>,
    /// In a batch of reports, the reason why this report was refused.
    error: Option<RefusalView>,
}

/// Sends a report to the scheduler. `key` lets a retry succeed, which would otherwise find that the lease has ended.
async fn send(
    ingress: &Ingress,
    request: &ApiRequest,
    id: &str,
    mut report: TaskReport,
    key: Option<Digest>,
) -> Result<Outcome, Refusal> {
    let id: HistoryEventId =
        id.parse().map_err(|()| Refusal::new(Code::NotFound, format!("{id:?} is not the id of a task")))?;
    let tenant = &request.caller.tenant;
    let is_heartbeat = matches!(report, TaskReport::Heartbeat(_));
    if key.is_some() && !is_heartbeat {
        Box::pin(ingress.submit(tenant, request.action_request_with_keys(key, Action::Task { id, report }))).await?;
        return Ok(Outcome::default());
    }
    let sending = async {
        if let TaskReport::Completed(output) = &mut report {
            blobs::offload(&ingress.bus, &tenant.organization, output).await;
        }
        tenant.link.send(ReportTask { organization: tenant.organization.clone(), id, report }).await
    };
    let is_cancel_requested = with_timeout(sending).await??;
    let cancel_requested = if is_heartbeat { Some(is_cancel_requested) } else { None };
    Ok(Outcome { cancel_requested, error: None })
}

pub(super) async fn report(
    kind: Kind,
    State(ingress): IngressState,
    Segment(id): Segment,
    request: ApiRequest,
) -> ApiResult {
    let report: Report = parse_object(&request.body)?;
    if report.id.as_ref().is_some_and(|other| *other != id) || report.r#type.is_some_and(|other| other != kind) {
        Err(invalid("the body has another id or type than the path"))?;
    }
    Ok(Json(send(&ingress, &request, &id, report.read(kind, &ingress, &request)?, request.key()).await?)
        .into_response())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reports<'a> {
    #[serde(borrow)]
    #[schemars(length(max = BATCH_LENGTH_MAX))]
    reports: Vec<Report<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Results {
    results: Vec<Outcome>,
}

pub(super) async fn report_many(State(ingress): IngressState, request: ApiRequest) -> ApiResult {
    let Reports { reports } = parse_object(&request.body)?;
    let key = request.key();
    if reports.len() > BATCH_LENGTH_MAX {
        Err(invalid(format!("a request can have at most {BATCH_LENGTH_MAX} reports")))?;
    }
    let ingress = &*ingress;
    let request = &request;
    let sends = Vec::from_iter(reports.into_iter().map(|mut report| {
        let named = report.id.take().zip(report.r#type).ok_or_else(|| invalid("a report needs an id and a type"));
        let read = named.and_then(|(id, kind)| Ok((id, report.read(kind, ingress, request)?)));
        async move {
            let (id, report) = read?;
            send(ingress, request, &id, report, key.map(|key| key.derive(&[id.as_bytes()]))).await
        }
    }));
    let results = futures_util::future::join_all(sends).await.into_iter();
    let results =
        results.map(|result| result.unwrap_or_else(|why| Outcome { cancel_requested: None, error: Some(why.into()) }));
    Ok(Json(Results { results: results.collect() }).into_response())
}
