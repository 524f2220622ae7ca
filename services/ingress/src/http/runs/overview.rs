//! The routes that return statistics about an organization's runs.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};
use stepwell_model::messages::{GetOverview, Listing};
use stepwell_model::{Refusal, RunFilter, StatusGroup, label};
use tokio::time::Instant;

use crate::http::request::auth::Caller;
use crate::http::request::filter;
use crate::http::request::input::{IngressState, Parameters};
use crate::http::response::error::ApiResult;
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

/// Counting stops at this number, because the CQL store can count runs only by reading them.
const COUNTED_MAX: usize = 1000;
const COUNTING_TIME: Duration = Duration::from_millis(250);

pub(crate) async fn overview(Caller { tenant, .. }: Caller) -> ApiResult {
    Ok(Json(with_timeout(tenant.link.send(GetOverview(tenant.organization.clone()))).await?).into_response())
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Tally {
    count: usize,
    /// Whether the count is exact. If it is not, there may be more runs.
    exact: bool,
}

/// The number of runs in each state.
pub(crate) type Counts = BTreeMap<String, Tally>;

pub(crate) async fn counts(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    Parameters(mut fields): Parameters<Map<String, Value>>,
) -> ApiResult {
    use StatusGroup::{Cancelled, Failed, Held, Queued, Running, Worked};
    let query = fields.remove("query");
    let filter = filter::parse(fields, query.as_ref().and_then(Value::as_str))?;
    let listing = tenant.listing(COUNTED_MAX, None).await?;
    let states = [Queued, Running, Held, Worked, Failed, Cancelled];
    let tallies = states.map(|state| count(&ingress, &tenant, listing.clone(), &filter, state));
    Ok(Json(Counts::from_iter(states.map(label).into_iter().zip(try_join_all(tallies).await?))).into_response())
}

async fn count(
    ingress: &Ingress,
    tenant: &Tenant,
    mut listing: Listing,
    filter: &RunFilter,
    state: StatusGroup,
) -> Result<Tally, Refusal> {
    let started_at = Instant::now();
    let mut tally = Tally { count: 0, exact: filter.group().is_some_and(|only| only != state) };
    while !tally.exact && listing.limit > 0 && started_at.elapsed() < COUNTING_TIME {
        let page = ingress.runs(tenant, listing.clone(), RunFilter { state: Some(state), ..filter.clone() }).await?;
        tally = Tally { count: tally.count + page.items.len(), exact: page.next.is_none() };
        listing.limit = COUNTED_MAX - tally.count;
        listing.cursor = page.next;
    }
    Ok(tally)
}
