//! The table of API routes, with each route's required permission and its request and response types. The router, the
//! OpenAPI document and the access test are generated from this table.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::{Method, StatusCode};
use serde_json::Value;
use stepwell_model::messages::{Control, Overview};
use stepwell_model::{OrganizationSettings, Role, RunFilter, StartOptions};
use stepwell_views::access::{
    Confirmation, Credentials, DeletedSecret, KeyView, NewKey, NewOrganization, OrganizationView, SecretValue,
    SecretView,
};
use stepwell_views::approvals::{ApprovalView, Choice};
use stepwell_views::batches::{BatchPreview, BatchRequest, BatchView};
use stepwell_views::control::{ControlRequest, RerunRequest, ResetRequest};
use stepwell_views::deployments::{ChosenVersion, DeployRequest, Deployment, Drafts, ListenRequest, Listener, Pins};
use stepwell_views::events::{Correction, Emitted};
use stepwell_views::{RunView, ScheduleView, WorkflowView, lists};

use super::access::{keys, organizations, restored_credentials, secrets};
use super::agents::{mcp, tools};
use super::request::auth::RequiredAccess;
use super::request::input::WaitParameter as Wait;
use super::response::masking::ResponseContent;
use super::route::{Part, Route, guarded};
use super::runs::{approvals, batches, control, dead_letters, handlers, history, overview, read, start, stream};
use super::tasks;
use super::tasks::{Kind, Outcome, Report};
use super::workflows::{deployments, manage, schedules, testing};
use crate::Ingress;

const VIEWER: RequiredAccess = RequiredAccess::Role(Role::Viewer);
const OPERATOR: RequiredAccess = RequiredAccess::Role(Role::Operator);
const DEVELOPER: RequiredAccess = RequiredAccess::Role(Role::Developer);
const ADMIN: RequiredAccess = RequiredAccess::Role(Role::Admin);
const WORKER: RequiredAccess = RequiredAccess::Tasks;
const PLATFORM_ADMIN: RequiredAccess = RequiredAccess::PlatformAdmin;

const QUERY: Part = Part::Query;
const BODY: Part = Part::Body;
const OK: Part = Part::Response(StatusCode::OK);
const CREATED: Part = Part::Response(StatusCode::CREATED);
const ACCEPTED: Part = Part::Response(StatusCode::ACCEPTED);
const EVENTS: Part = Part::Events;

macro_rules! table {
    ($($method:ident $path:literal $need:ident => $handler:expr, $id:ident $summary:literal [$($part:ident $type:ty),*])*) => {
        vec![$(Route {
            method: Method::$method,
            path: $path.to_owned(),
            need: $need,
            handler: guarded(Method::$method, $need, ResponseContent::of($path), $handler),
            id: stringify!($id).to_owned(),
            summary: $summary,
            parts: vec![$($part.of::<$type>()),*],
        }),*]
    };
}

pub fn routes() -> Vec<Route> {
    let mut routes =
        Vec::from_iter([workflow_routes(), work_routes(), worker_routes(), access_routes()].into_iter().flatten());
    for (run, suffix) in [("/v1/runs/{run}", ""), ("/v1/workflow-ids/{workflow_id}", "ByWorkflowId")] {
        let with_prefix = |route: Route| Route { path: format!("{run}{}", route.path), id: route.id + suffix, ..route };
        routes.extend(single_run_routes().into_iter().map(with_prefix));
    }
    routes
}

/// Returns a router for every route in the table.
pub(super) fn router() -> Router<Arc<Ingress>> {
    // Each request to `/mcp` needs a router, so it is built only once.
    static ROUTER: LazyLock<Router<Arc<Ingress>>> = LazyLock::new(|| {
        routes().into_iter().fold(Router::new(), |router, route| router.route(&route.path, route.handler))
    });
    ROUTER.clone()
}

fn workflow_routes() -> Vec<Route> {
    table! {
        POST "/v1/deployments" DEVELOPER => deployments::deploy,
            deploy "Deploy a project" [BODY DeployRequest, OK Deployment]
        POST "/v1/publications" DEVELOPER => deployments::publish_drafts,
            publishDrafts "Publish several drafts atomically" [BODY Drafts, OK lists::Workflows]
        GET "/v1/workflows" VIEWER => manage::list,
            listWorkflows "List the workflows" [OK lists::Workflows]
        GET "/v1/workflows/{name}" VIEWER => manage::get,
            getWorkflow "Get a workflow" [OK WorkflowView]
        POST "/v1/workflows/{name}/pause" OPERATOR => manage::set_paused::<true>,
            pauseWorkflow "Pause a workflow, so that its runs wait" [OK WorkflowView]
        POST "/v1/workflows/{name}/resume" OPERATOR => manage::set_paused::<false>,
            resumeWorkflow "Resume a paused workflow" [OK WorkflowView]
        POST "/v1/workflows/{name}/off" OPERATOR => manage::set_off::<true>,
            turnOff "Turn off a workflow's triggers" [OK WorkflowView]
        POST "/v1/workflows/{name}/on" OPERATOR => manage::set_off::<false>,
            turnOn "Turn on a workflow's triggers" [OK WorkflowView]
        POST "/v1/workflows/{name}/webhook-url" DEVELOPER => manage::replace_webhook_url,
            replaceWebhookUrl "Replace a webhook's URL" [OK WorkflowView]
        GET "/v1/workflows/{name}/versions" VIEWER => deployments::versions,
            listVersions "List a workflow's versions" [OK lists::Versions]
        GET "/v1/workflows/{name}/source" DEVELOPER => deployments::source,
            getSource "Get the source and the steps of a flow's draft" [OK deployments::FlowSource]
        POST "/v1/workflows/{name}/publish" DEVELOPER => deployments::publish,
            publish "Publish the draft, or an earlier version" [BODY ChosenVersion, OK WorkflowView]
        POST "/v1/workflows/{name}/listen" DEVELOPER => testing::listen,
            listen "Let the next real trigger start a test run" [BODY ListenRequest, OK Listener]
        DELETE "/v1/workflows/{name}/listen" DEVELOPER => testing::stop_listening,
            stopListening "Stop listening for a test trigger" [OK WorkflowView]
        GET "/v1/workflows/{name}/pins" DEVELOPER => testing::pins,
            getPins "Get the step outputs that are pinned for test runs" [OK Pins]
        PUT "/v1/workflows/{name}/pins/{part}" DEVELOPER => testing::set_pin::<true>,
            pin "Pin a step's output" [BODY Value, OK Pins]
        DELETE "/v1/workflows/{name}/pins/{part}" DEVELOPER => testing::set_pin::<false>,
            unpin "Delete a step's pin" [OK Pins]
        GET "/v1/schedules" VIEWER => schedules::list,
            listSchedules "List the schedules" [QUERY schedules::Filter, OK lists::Schedules]
        GET "/v1/schedules/{name}/{part}" VIEWER => schedules::get,
            getSchedule "Get a workflow's schedule" [OK ScheduleView]
        POST "/v1/schedules/{name}/{part}/pause" OPERATOR => schedules::set_paused::<true>,
            pauseSchedule "Pause a schedule" [OK ScheduleView]
        POST "/v1/schedules/{name}/{part}/resume" OPERATOR => schedules::set_paused::<false>,
            resumeSchedule "Resume a schedule" [OK ScheduleView]
        POST "/v1/schedules/{name}/{part}/fire" OPERATOR => schedules::fire,
            fireSchedule "Start a schedule's run now" [QUERY Wait, OK RunView, ACCEPTED RunView]
    }
}

fn work_routes() -> Vec<Route> {
    table! {
        POST "/v1/workflows/{name}/runs" OPERATOR => start::start,
            start "Start a run" [QUERY Wait, BODY StartOptions, OK RunView, ACCEPTED RunView]
        GET "/v1/runs" VIEWER => read::list,
            listRuns "List runs, newest first" [QUERY RunFilter, QUERY read::Search, OK lists::Runs]
        GET "/v1/run-counts" VIEWER => overview::counts,
            countRuns "Count runs by state, up to 1,000 of each" [QUERY RunFilter, OK overview::Counts]
        GET "/v1/overview" VIEWER => overview::overview,
            getOverview "Get the last hour's activity, and the executors" [OK Overview]
        POST "/v1/events" OPERATOR => start::emit,
            emitCloudEvent "Send a CloudEvent" [BODY Value, ACCEPTED Emitted]
        POST "/v1/events/{*name}" OPERATOR => start::emit,
            emit "Send an event" [BODY Value, ACCEPTED Emitted]
        GET "/v1/approvals" VIEWER => approvals::list,
            listApprovals "List the open approvals" [QUERY approvals::ApprovalsQuery, OK lists::Approvals]
        GET "/v1/approvals/{name}" VIEWER => approvals::get,
            getApproval "Get an approval" [OK ApprovalView]
        POST "/v1/approvals/{name}" OPERATOR => approvals::decide,
            decide "Approve or reject an approval request" [BODY Choice, OK ApprovalView]
        GET "/v1/batches" VIEWER => batches::list,
            listBatches "List the batches" [OK lists::Batches]
        POST "/v1/batches" OPERATOR => batches::start,
            startBatch "Start a batch on matching runs" [BODY BatchRequest, OK BatchPreview, ACCEPTED BatchView]
        GET "/v1/batches/{name}" VIEWER => batches::get,
            getBatch "Get a batch" [OK BatchView]
        POST "/v1/batches/{name}/stop" OPERATOR => batches::stop,
            stopBatch "Stop a batch" [OK BatchView]
        GET "/v1/dead-letters" DEVELOPER => dead_letters::list,
            listDeadLetters "List the dead letters" [QUERY dead_letters::Paging, OK lists::DeadLetters]
        POST "/v1/dead-letters/{name}/replay" DEVELOPER => dead_letters::replay,
            replay "Replay a dead letter" [BODY Correction, ACCEPTED Emitted]
    }
}

fn worker_routes() -> Vec<Route> {
    table! {
        GET "/v1/tasks" VIEWER => tasks::queues,
            listQueues "List the task queues" [OK lists::Queues]
        POST "/v1/tasks/poll" WORKER => tasks::poll,
            poll "Poll a queue for tasks" [QUERY Wait, BODY tasks::Poll, OK tasks::Tasks]
        POST "/v1/tasks/reports" WORKER => tasks::report_many,
            report "Report on several tasks" [BODY tasks::Reports, OK tasks::Results]
        POST "/v1/tasks/{name}/heartbeat" WORKER =>
            |state, id, request| tasks::report(Kind::Heartbeat, state, id, request),
            heartbeat "Extend a task's lease" [BODY Report, OK Outcome]
        POST "/v1/tasks/{name}/complete" WORKER =>
            |state, id, request| tasks::report(Kind::Complete, state, id, request),
            complete "Complete a task with its output" [BODY Report, OK Outcome]
        POST "/v1/tasks/{name}/fail" WORKER =>
            |state, id, request| tasks::report(Kind::Fail, state, id, request),
            fail "Report that a task's attempt has failed" [BODY Report, OK Outcome]
        POST "/v1/tasks/{name}/release" WORKER =>
            |state, id, request| tasks::report(Kind::Release, state, id, request),
            release "Return a task that was not started to its queue" [OK Outcome]
        GET "/v1/tools" VIEWER => tools::list,
            listTools "List the workflows as tools for a model" [QUERY tools::ToolsQuery, OK tools::Tools]
        POST "/v1/tools/{name}" OPERATOR => tools::call,
            callTool "Run a tool, and wait for it" [QUERY Wait, BODY tools::ToolCall, OK RunView, ACCEPTED RunView]
        POST "/mcp" VIEWER => |state, request| mcp::serve(router(), state, request),
            mcp "Call an MCP tool, which needs the role of the route that it uses" []
    }
}

fn access_routes() -> Vec<Route> {
    table! {
        GET "/v1/secrets" DEVELOPER => secrets::list,
            listSecrets "List the secrets' names" [OK lists::Secrets]
        PUT "/v1/secrets/{name}" DEVELOPER => secrets::set,
            setSecret "Set a secret" [BODY SecretValue, OK SecretView]
        DELETE "/v1/secrets/{name}" DEVELOPER => secrets::delete,
            deleteSecret "Delete a secret" [OK DeletedSecret]
        GET "/v1/keys" ADMIN => keys::list,
            listKeys "List the API keys" [OK lists::Keys]
        POST "/v1/keys" ADMIN => keys::create,
            createKey "Create an API key" [BODY NewKey, CREATED KeyView]
        DELETE "/v1/keys/{name}" ADMIN => keys::revoke,
            revokeKey "Revoke an API key" [OK KeyView]
        GET "/v1/restored-credentials" ADMIN => restored_credentials::list,
            listRestoredCredentials "List the restored credentials that need confirmation"
            [QUERY restored_credentials::OrganizationFilter, OK lists::RestoredCredentials]
        POST "/v1/restored-credentials/confirm" ADMIN => restored_credentials::confirm,
            confirmRestoredCredentials "Confirm restored credentials"
            [BODY Confirmation, OK lists::RestoredCredentials]
        GET "/v1/orgs" PLATFORM_ADMIN => organizations::list,
            listOrganizations "List the organizations" [OK lists::Organizations]
        POST "/v1/orgs" PLATFORM_ADMIN => organizations::create,
            createOrganization "Create an organization" [BODY NewOrganization, CREATED Credentials]
        GET "/v1/orgs/{name}" PLATFORM_ADMIN => organizations::get,
            getOrganization "Get an organization" [OK OrganizationView]
        PATCH "/v1/orgs/{name}" PLATFORM_ADMIN => organizations::change,
            changeOrganization "Change an organization's settings" [BODY OrganizationSettings, OK OrganizationView]
        POST "/v1/orgs/{name}/nats-credentials" PLATFORM_ADMIN => organizations::replace_credentials,
            replaceNatsCredentials "Replace an organization's NATS password" [OK Credentials]
    }
}

fn single_run_routes() -> Vec<Route> {
    table! {
        GET "" VIEWER => read::get,
            getRun "Get a run" [QUERY Wait, OK RunView]
        GET "/steps" VIEWER => history::steps,
            listSteps "List a run's steps" [QUERY history::StepsQuery, OK lists::Steps]
        GET "/timeline" VIEWER => history::timeline,
            getTimeline "Get a run's timeline" [QUERY history::HistoryCursor, OK history::Timeline]
        GET "/logs" VIEWER => history::logs,
            getLogs "Get a run's logs" [QUERY history::HistoryCursor, OK lists::Logs]
        GET "/egress" VIEWER => history::egress,
            getEgress "List a run's outbound requests" [QUERY history::HistoryCursor, OK history::Requests]
        GET "/payload" DEVELOPER => history::payload,
            getPayload "Get a run's input" [OK Value]
        GET "/stream" VIEWER => stream::stream,
            stream "Follow a run's timeline and logs" [QUERY history::HistoryCursor, EVENTS Value]
        GET "/queries/{name}" VIEWER => handlers::query,
            query "Query a run" [QUERY handlers::Argument, OK Value]
        POST "/cancel" OPERATOR =>
            |ingress, run, request| control::control(Control::Cancel, ingress, run, request),
            cancel "Request the cancellation of a run" [BODY ControlRequest, OK RunView]
        POST "/terminate" OPERATOR =>
            |ingress, run, request| control::control(Control::Terminate, ingress, run, request),
            terminate "Terminate a run immediately" [BODY ControlRequest, OK RunView]
        POST "/pause" OPERATOR =>
            |ingress, run, request| control::control(Control::Pause, ingress, run, request),
            pause "Pause a run" [BODY ControlRequest, OK RunView]
        POST "/resume" OPERATOR =>
            |ingress, run, request| control::control(Control::Resume, ingress, run, request),
            resume "Resume a run" [BODY ControlRequest, OK RunView]
        POST "/release" OPERATOR =>
            |ingress, run, request| control::control(Control::Release, ingress, run, request),
            releaseRun "Allow a restored run to perform side effects" [BODY ControlRequest, OK RunView]
        POST "/rerun" OPERATOR => control::rerun,
            rerun "Rerun a run from the beginning" [QUERY Wait, BODY RerunRequest, OK RunView, ACCEPTED RunView]
        POST "/reset" OPERATOR => control::reset,
            reset "Reset a run to a step" [QUERY Wait, BODY ResetRequest, OK RunView, ACCEPTED RunView]
        POST "/signals/{name}" OPERATOR => handlers::signal,
            signal "Send a signal to a run" [BODY Value, ACCEPTED RunView]
        POST "/updates/{name}" OPERATOR => handlers::update,
            update "Send an update, and wait for its result" [QUERY Wait, BODY Value, OK Value, ACCEPTED RunView]
    }
}
