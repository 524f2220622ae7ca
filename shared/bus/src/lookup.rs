//! Lookups that the scheduler needs before it decides: stored records, and the results of checks on large values.

use futures_util::future::OptionFuture;
use stepwell_model::messages::LookUp;
use stepwell_model::{Check, CheckRequest, CheckResult, LookupRequest, LookupResult, Name, Shard, codec};

use crate::records::query_recorder;
use crate::{Bus, blobs};

/// Applies a trigger filter or an input schema to JSON text. The caller supplies it, so that this crate needs no
/// parser.
pub type ApplyCheck = fn(check: &Check, input: &[u8], trigger: Option<&[u8]>) -> Result<(), String>;

/// Returns one lookup result for each lookup request.
pub async fn look_up(
    bus: &Bus,
    shard: Shard,
    organization: &Name,
    requests: &[LookupRequest],
    apply_check: ApplyCheck,
) -> anyhow::Result<Vec<LookupResult>> {
    // Requests are batched by the largest size that their answers could have.
    let weight = |request: &LookupRequest| {
        codec::length(request) + 400 * request.idempotency_records.len() + 50_000 * request.runs.len()
    };
    let queries = stepwell_model::pieces(requests, crate::link::BATCH_BYTES, weight).map(|batch| {
        query_recorder(bus, LookUp { shard, organization: organization.clone(), requests: batch.to_vec() })
    });
    let mut results = futures_util::future::try_join_all(queries).await?.concat();
    for (lookup_result, request) in results.iter_mut().zip(requests) {
        if let Some(check_request) = &request.checks {
            lookup_result
                .check_results
                .extend(Box::pin(run_checks(bus, organization, check_request, apply_check)).await?);
        }
    }
    Ok(results)
}

async fn run_checks(
    bus: &Bus,
    organization: &Name,
    check_request: &CheckRequest,
    apply_check: ApplyCheck,
) -> anyhow::Result<Vec<CheckResult>> {
    let CheckRequest { checks, input, trigger } = check_request.clone();
    let read = async {
        let trigger = OptionFuture::from(trigger.as_ref().map(|value| blobs::resolve(bus, organization, value))).await;
        anyhow::Ok((blobs::resolve(bus, organization, &input).await?, trigger.transpose()?))
    };
    let values = match read.await {
        Ok(values) => Ok(values),
        Err(error) => Err(error.downcast::<blobs::Lost>()?.to_string()),
    };
    let run_check = move |check: Check| {
        let result = values.clone().and_then(|(input, trigger)| apply_check(&check, &input, trigger.as_deref()));
        (check.id(), result)
    };
    Ok(stepwell_ambient::blocking(|| checks.into_iter().map(run_check).collect()).await?)
}
