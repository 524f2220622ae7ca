//! Every route of the API, with the least key that may use it and what it takes and gives.
//! The router, the OpenAPI document and the test of access are made from this.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::{Method, StatusCode};
use serde_json::Value;
use stepwell_model::action::Control;
use stepwell_model::overview::Overview;
use stepwell_model::query::RunFilter;
use stepwell_model::{OrganizationSettings, Role, StartOptions};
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

use super::access::{keys, organizations, restored, secrets};
use super::agents::{mcp, tools};
use super::request::auth::Need;
use super::request::input::WaitParameter as Wait;
use super::response::masking::Shows;
use super::route::{Part, Route, guarded};
use super::runs::{approvals, batches, control, dead_letters, handlers, history, overview, read, start, stream};
use super::tasks;
use super::tasks::{Kind, Outcome, Report};
use super::workflows::{deployments, manage, schedules, testing};
use crate::Ingress;

const VIEWER: Need = Need::Role(Role::Viewer);
const OPERATOR: Need = Need::Role(Role::Operator);
const DEVELOPER: Need = Need::Role(Role::Developer);
const ADMIN: Need = Need::Role(Role::Admin);
const WORKER: Need = Need::Tasks;
const PLATFORM_ADMIN: Need = Need::PlatformAdmin;

const QUERY: Part = Part::Query;
const BODY: Part = Part::Body;
const OK: Part = Part::Answer(StatusCode::OK);
const CREATED: Part = Part::Answer(StatusCode::CREATED);
const ACCEPTED: Part = Part::Answer(StatusCode::ACCEPTED);
const EVENTS: Part = Part::Events;

macro_rules! table {
    ($($method:ident $path:literal $need:ident => $handler:expr, $id:ident $summary:literal [$($part:ident $type:ty),*])*) => {
        vec![$(Route {
            method: Method::$method,
            path: $path.to_owned(),
            need: $need,
            handler: guarded(Method::$method, $need, Shows::of($path), $handler),
            id: stringify!($id).to_owned(),
            summary: $summary,
            parts: vec![$($part.of::<$type>()),*],
        }),*]
    };
}

pub fn routes() -> Vec<Route> {
    let mut routes = Vec::from_iter([of_workflows(), of_work(), of_workers(), of_access()].into_iter().flatten());
    for (run, suffix) in [("/v1/runs/{run}", ""), ("/v1/workflow-ids/{workflow_id}", "ByWorkflowId")] {
        let place = |route: Route| Route { path: format!("{run}{}", route.path), id: route.id + suffix, ..route };
        routes.extend(of_a_run().into_iter().map(place));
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

fn of_workflows() -> Vec<Route> {
    table! {
        POST "/v1/deployments" DEVELOPER => deployments::deploy,
            deploy "Deploy a project" [BODY DeployRequest, OK Deployment]
        POST "/v1/publications" DEVELOPER => deployments::publish_drafts,
            publishDrafts "Publish drafts, all or none" [BODY Drafts, OK lists::Workflows]
        GET "/v1/workflows" VIEWER => manage::list,
            listWorkflows "List the workflows" [OK lists::Workflows]
        GET "/v1/workflows/{name}" VIEWER => manage::get,
            getWorkflow "Get a workflow" [OK WorkflowView]
        POST "/v1/workflows/{name}/pause" OPERATOR => manage::set_paused::<true>,
            pauseWorkflow "Keep a workflow's runs waiting" [OK WorkflowView]
        POST "/v1/workflows/{name}/resume" OPERATOR => manage::set_paused::<false>,
            resumeWorkflow "Let a workflow's runs go on" [OK WorkflowView]
        POST "/v1/workflows/{name}/off" OPERATOR => manage::set_off::<true>,
            turnOff "Keep a workflow's triggers from firing" [OK WorkflowView]
        POST "/v1/workflows/{name}/on" OPERATOR => manage::set_off::<false>,
            turnOn "Let a workflow's triggers fire" [OK WorkflowView]
        POST "/v1/workflows/{name}/webhook-url" DEVELOPER => manage::replace_webhook_url,
            replaceWebhookUrl "Replace a webhook's URL" [OK WorkflowView]
        GET "/v1/workflows/{name}/versions" VIEWER => deployments::versions,
            listVersions "List a workflow's versions" [OK lists::Versions]
        GET "/v1/workflows/{name}/source" DEVELOPER => deployments::source,
            getSource "Get the text and the shape of a flow's draft" [OK deployments::FlowSource]
        POST "/v1/workflows/{name}/publish" DEVELOPER => deployments::publish,
            publish "Publish the draft, or an earlier version" [BODY ChosenVersion, OK WorkflowView]
        POST "/v1/workflows/{name}/listen" DEVELOPER => testing::listen,
            listen "Let the next real trigger start a test run" [BODY ListenRequest, OK Listener]
        DELETE "/v1/workflows/{name}/listen" DEVELOPER => testing::stop_listening,
            stopListening "Stop listening" [OK WorkflowView]
        GET "/v1/workflows/{name}/pins" DEVELOPER => testing::pins,
            getPins "Get the outputs that steps give in test runs" [OK Pins]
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

fn of_work() -> Vec<Route> {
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
            listApprovals "List the open approvals" [QUERY approvals::Which, OK lists::Approvals]
        GET "/v1/approvals/{name}" VIEWER => approvals::get,
            getApproval "Get an approval" [OK ApprovalView]
        POST "/v1/approvals/{name}" OPERATOR => approvals::decide,
            decide "Approve or reject" [BODY Choice, OK ApprovalView]
        GET "/v1/batches" VIEWER => batches::list,
            listBatches "List the batches" [OK lists::Batches]
        POST "/v1/batches" OPERATOR => batches::start,
            startBatch "Act on all runs of a filter" [BODY BatchRequest, OK BatchPreview, ACCEPTED BatchView]
        GET "/v1/batches/{name}" VIEWER => batches::get,
            getBatch "Get a batch" [OK BatchView]
        POST "/v1/batches/{name}/stop" OPERATOR => batches::stop,
            stopBatch "Stop a batch" [OK BatchView]
        GET "/v1/dead-letters" DEVELOPER => dead_letters::list,
            listDeadLetters "List the events that could not be used" [QUERY dead_letters::Paging, OK lists::DeadLetters]
        POST "/v1/dead-letters/{name}/replay" DEVELOPER => dead_letters::replay,
            replay "Try a dead letter again" [BODY Correction, ACCEPTED Emitted]
    }
}

fn of_workers() -> Vec<Route> {
    table! {
        GET "/v1/tasks" VIEWER => tasks::queues,
            listQueues "List the task queues" [OK lists::Queues]
        POST "/v1/tasks/poll" WORKER => tasks::poll,
            poll "Take tasks from a queue" [QUERY Wait, BODY tasks::Poll, OK tasks::Tasks]
        POST "/v1/tasks/reports" WORKER => tasks::report_many,
            report "Report on several tasks" [BODY tasks::Reports, OK tasks::Results]
        POST "/v1/tasks/{name}/heartbeat" WORKER => |state, id, posted| tasks::report(Kind::Heartbeat, state, id, posted),
            heartbeat "Keep a task's lease" [BODY Report, OK Outcome]
        POST "/v1/tasks/{name}/complete" WORKER => |state, id, posted| tasks::report(Kind::Complete, state, id, posted),
            complete "Give a task's output" [BODY Report, OK Outcome]
        POST "/v1/tasks/{name}/fail" WORKER => |state, id, posted| tasks::report(Kind::Fail, state, id, posted),
            fail "Fail a task's try" [BODY Report, OK Outcome]
        POST "/v1/tasks/{name}/release" WORKER => |state, id, posted| tasks::report(Kind::Release, state, id, posted),
            release "Give back a task that was not begun" [OK Outcome]
        GET "/v1/tools" VIEWER => tools::list,
            listTools "List the workflows as tools for a model" [QUERY tools::Wanted, OK tools::Tools]
        POST "/v1/tools/{name}" OPERATOR => tools::call,
            callTool "Run a tool, and wait for it" [QUERY Wait, BODY tools::ToolCall, OK RunView, ACCEPTED RunView]
        POST "/mcp" VIEWER => |state, posted| mcp::serve(router(), state, posted),
            mcp "Each of its tools needs the role of the route that it calls" []
    }
}

fn of_access() -> Vec<Route> {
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
        GET "/v1/restored-credentials" ADMIN => restored::list,
            listRestoredCredentials "List the credentials that wait for confirmation after a restore" [QUERY restored::Which, OK lists::RestoredCredentials]
        POST "/v1/restored-credentials/confirm" ADMIN => restored::confirm,
            confirmRestoredCredentials "Let restored credentials work again" [BODY Confirmation, OK lists::RestoredCredentials]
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

fn of_a_run() -> Vec<Route> {
    table! {
        GET "" VIEWER => read::get,
            getRun "Get a run" [QUERY Wait, OK RunView]
        GET "/steps" VIEWER => history::steps,
            listSteps "List a run's steps" [QUERY history::WhichSteps, OK lists::Steps]
        GET "/timeline" VIEWER => history::timeline,
            getTimeline "List what has happened to a run" [QUERY history::From, OK history::Timeline]
        GET "/logs" VIEWER => history::logs,
            getLogs "List what a run has logged" [QUERY history::From, OK lists::Logs]
        GET "/egress" VIEWER => history::egress,
            getEgress "List a run's outbound requests" [QUERY history::From, OK history::Requests]
        GET "/payload" DEVELOPER => history::payload,
            getPayload "Get a run's input" [OK Value]
        GET "/stream" VIEWER => stream::stream,
            stream "Follow a run's timeline and logs" [QUERY history::From, EVENTS Value]
        GET "/queries/{name}" VIEWER => handlers::query,
            query "Ask a run's query handler" [QUERY handlers::Argument, OK Value]
        POST "/cancel" OPERATOR => |ingress, run, posted| control::control(Control::Cancel, ingress, run, posted),
            cancel "Ask a run's code to stop" [BODY ControlRequest, OK RunView]
        POST "/terminate" OPERATOR => |ingress, run, posted| control::control(Control::Terminate, ingress, run, posted),
            terminate "End a run at once" [BODY ControlRequest, OK RunView]
        POST "/pause" OPERATOR => |ingress, run, posted| control::control(Control::Pause, ingress, run, posted),
            pause "Pause a run" [BODY ControlRequest, OK RunView]
        POST "/resume" OPERATOR => |ingress, run, posted| control::control(Control::Resume, ingress, run, posted),
            resume "Resume a run" [BODY ControlRequest, OK RunView]
        POST "/release" OPERATOR => |ingress, run, posted| control::control(Control::Release, ingress, run, posted),
            releaseRun "Let a restored run make its changes" [BODY ControlRequest, OK RunView]
        POST "/rerun" OPERATOR => control::rerun,
            rerun "Start a run again from the top" [QUERY Wait, BODY RerunRequest, OK RunView, ACCEPTED RunView]
        POST "/reset" OPERATOR => control::reset,
            reset "Start a run again from a step" [QUERY Wait, BODY ResetRequest, OK RunView, ACCEPTED RunView]
        POST "/signals/{name}" OPERATOR => handlers::signal,
            signal "Send a signal to a run" [BODY Value, ACCEPTED RunView]
        POST "/updates/{name}" OPERATOR => handlers::update,
            update "Send an update, and wait for its answer" [QUERY Wait, BODY Value, OK Value, ACCEPTED RunView]
    }
}
