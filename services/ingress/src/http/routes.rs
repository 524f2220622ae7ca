//! Every route of the API with the least key that may use it. The router and the test of access are made from this.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodRouter, on};
use stepwell_model::Role;
use stepwell_model::action::Control;

use super::auth::{Need, authorize};
use super::{
    Answer, Shared, approvals, batches, control, dead_letters, deployments, handlers, history, keys, organizations,
    runs, schedules, secrets, start, stream, testing, workflows,
};
use crate::Ingress;

const VIEWER: Need = Need::Role(Role::Viewer);
const OPERATOR: Need = Need::Role(Role::Operator);
const DEVELOPER: Need = Need::Role(Role::Developer);
const ADMIN: Need = Need::Role(Role::Admin);
const PLATFORM_ADMIN: Need = Need::PlatformAdmin;

pub struct Route {
    pub method: Method,
    pub path: String,
    pub need: Need,
    pub(super) handler: MethodRouter<Arc<Ingress>>,
}

macro_rules! table {
    ($($method:ident $path:literal $need:ident => $handler:expr,)*) => {
        vec![$(Route::new(Method::$method, $path, $need, $handler)),*]
    };
}

pub fn routes() -> Vec<Route> {
    let mut routes = table! {
        POST "/v1/deployments" DEVELOPER => deployments::deploy,
        POST "/v1/publications" DEVELOPER => deployments::publish_drafts,
        GET "/v1/workflows" VIEWER => workflows::list,
        GET "/v1/workflows/{name}" VIEWER => workflows::get,
        POST "/v1/workflows/{name}/pause" OPERATOR => workflows::set_paused::<true>,
        POST "/v1/workflows/{name}/resume" OPERATOR => workflows::set_paused::<false>,
        POST "/v1/workflows/{name}/off" OPERATOR => workflows::set_off::<true>,
        POST "/v1/workflows/{name}/on" OPERATOR => workflows::set_off::<false>,
        POST "/v1/workflows/{name}/webhook-url" DEVELOPER => workflows::replace_webhook_url,
        GET "/v1/workflows/{name}/versions" VIEWER => deployments::versions,
        POST "/v1/workflows/{name}/publish" DEVELOPER => deployments::publish,
        POST "/v1/workflows/{name}/listen" DEVELOPER => testing::listen,
        DELETE "/v1/workflows/{name}/listen" DEVELOPER => testing::stop_listening,
        GET "/v1/workflows/{name}/pins" DEVELOPER => testing::pins,
        PUT "/v1/workflows/{name}/pins/{part}" DEVELOPER => testing::set_pin::<true>,
        DELETE "/v1/workflows/{name}/pins/{part}" DEVELOPER => testing::set_pin::<false>,
        POST "/v1/workflows/{name}/runs" OPERATOR => start::start,
        GET "/v1/runs" VIEWER => runs::list,
        POST "/v1/events" OPERATOR => start::emit,
        POST "/v1/events/{*name}" OPERATOR => start::emit,
        GET "/v1/approvals" VIEWER => approvals::list,
        GET "/v1/approvals/{name}" VIEWER => approvals::get,
        POST "/v1/approvals/{name}" OPERATOR => approvals::decide,
        GET "/v1/schedules" VIEWER => schedules::list,
        GET "/v1/schedules/{name}/{part}" VIEWER => schedules::get,
        POST "/v1/schedules/{name}/{part}/pause" OPERATOR => schedules::set_paused::<true>,
        POST "/v1/schedules/{name}/{part}/resume" OPERATOR => schedules::set_paused::<false>,
        POST "/v1/schedules/{name}/{part}/fire" OPERATOR => schedules::fire,
        GET "/v1/batches" VIEWER => batches::list,
        POST "/v1/batches" OPERATOR => batches::start,
        GET "/v1/batches/{name}" VIEWER => batches::get,
        POST "/v1/batches/{name}/stop" OPERATOR => batches::stop,
        GET "/v1/dead-letters" DEVELOPER => dead_letters::list,
        POST "/v1/dead-letters/{name}/replay" DEVELOPER => dead_letters::replay,
        GET "/v1/secrets" DEVELOPER => secrets::list,
        PUT "/v1/secrets/{name}" DEVELOPER => secrets::set,
        DELETE "/v1/secrets/{name}" DEVELOPER => secrets::delete,
        GET "/v1/keys" ADMIN => keys::list,
        POST "/v1/keys" ADMIN => keys::create,
        DELETE "/v1/keys/{name}" ADMIN => keys::revoke,
        GET "/v1/orgs" PLATFORM_ADMIN => organizations::list,
        POST "/v1/orgs" PLATFORM_ADMIN => organizations::create,
        GET "/v1/orgs/{name}" PLATFORM_ADMIN => organizations::get,
        PATCH "/v1/orgs/{name}" PLATFORM_ADMIN => organizations::change,
        POST "/v1/orgs/{name}/nats-credentials" PLATFORM_ADMIN => organizations::replace_credentials,
    };
    for run in ["/v1/runs/{run}", "/v1/workflow-ids/{workflow_id}"] {
        routes.extend(of_a_run().into_iter().map(|route| Route { path: format!("{run}{}", route.path), ..route }));
    }
    routes
}

fn of_a_run() -> Vec<Route> {
    table! {
        GET "" VIEWER => runs::get,
        GET "/steps" VIEWER => history::steps,
        GET "/timeline" VIEWER => history::timeline,
        GET "/logs" VIEWER => history::logs,
        GET "/egress" VIEWER => history::egress,
        GET "/payload" DEVELOPER => history::payload,
        GET "/stream" VIEWER => stream::stream,
        GET "/queries/{name}" VIEWER => handlers::query,
        POST "/cancel" OPERATOR => |ingress, run, posted| control::control(Control::Cancel, ingress, run, posted),
        POST "/terminate" OPERATOR => |ingress, run, posted| control::control(Control::Terminate, ingress, run, posted),
        POST "/pause" OPERATOR => |ingress, run, posted| control::control(Control::Pause, ingress, run, posted),
        POST "/resume" OPERATOR => |ingress, run, posted| control::control(Control::Resume, ingress, run, posted),
        POST "/rerun" OPERATOR => control::rerun,
        POST "/reset" OPERATOR => control::reset,
        POST "/signals/{name}" OPERATOR => handlers::signal,
        POST "/updates/{name}" OPERATOR => handlers::update,
    }
}

impl Route {
    fn new<T: 'static>(method: Method, path: &str, need: Need, handler: impl Handler<T, Arc<Ingress>>) -> Self {
        let guarded = move |State(ingress): Shared, mut request: Request| async move {
            let caller = authorize(request.headers(), &ingress, need).await?;
            request.extensions_mut().insert(caller);
            Answer::Ok(handler.call(request, ingress).await)
        };
        let handler = on(method.clone().try_into().expect("the method is a standard one"), guarded);
        Self { method, path: path.to_owned(), need, handler }
    }
}
