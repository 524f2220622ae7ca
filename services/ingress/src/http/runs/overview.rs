//! Figures about an organization's runs.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};
use stepwell_model::overview::GetOverview;
use stepwell_model::query::{Listing, RunFilter};
use stepwell_model::{Refusal, StatusGroup, label};
use tokio::time::Instant;

use crate::http::request::auth::Caller;
use crate::http::request::filter;
use crate::http::request::input::{Parameters, Shared};
use crate::http::response::error::Answer;
use crate::reads::patiently;
use crate::{Ingress, Tenant};

/// The CQL store can count only by reading.
const COUNTED_MAX: usize = 1000;
const COUNTING_TIME: Duration = Duration::from_millis(250);

pub(crate) async fn overview(Caller { tenant, .. }: Caller) -> Answer {
    Ok(Json(patiently(tenant.link.send(GetOverview(tenant.organization.clone()))).await?).into_response())
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Tally {
    count: usize,
    /// Otherwise there may be more.
    exact: bool,
}

/// By state.
pub(crate) type Counts = BTreeMap<String, Tally>;

pub(crate) async fn counts(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Parameters(mut given): Parameters<Map<String, Value>>,
) -> Answer {
    use StatusGroup::{Cancelled, Failed, Held, Queued, Running, Worked};
    let query = given.remove("query");
    let (filter, listing) =
        (filter::parse(given, query.as_ref().and_then(Value::as_str))?, tenant.listing(COUNTED_MAX, None).await?);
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
    let (began, mut tally) =
        (Instant::now(), Tally { count: 0, exact: filter.group().is_some_and(|only| only != state) });
    while !tally.exact && listing.limit > 0 && began.elapsed() < COUNTING_TIME {
        let page = ingress.runs(tenant, listing.clone(), RunFilter { state: Some(state), ..filter.clone() }).await?;
        tally = Tally { count: tally.count + page.items.len(), exact: page.next.is_none() };
        (listing.limit, listing.cursor) = (COUNTED_MAX - tally.count, page.next);
    }
    Ok(tally)
}
