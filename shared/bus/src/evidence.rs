//! Finding out what the scheduler wants to know before it decides: old records, and how large values fare in checks.

use futures_util::future::OptionFuture;
use stepwell_model::action::{Evidence, Wanted};
use stepwell_model::query::LookUp;
use stepwell_model::{Check, Examination, Judgement, Name, Shard, codec};

use crate::records::ask;
use crate::{Bus, blobs};

/// Applies a trigger filter or an input schema to JSON text. The caller supplies it, so that this crate needs no parser.
pub type ApplyCheck = fn(check: &Check, input: &[u8], trigger: Option<&[u8]>) -> Result<(), String>;

/// Returns one lookup result for each request in `wanted`.
pub async fn look_up(
    bus: &Bus,
    shard: Shard,
    organization: &Name,
    wanted: &[Wanted],
    apply_check: ApplyCheck,
) -> anyhow::Result<Vec<Evidence>> {
    // By the most that the answers could take.
    let weight = |wanted: &Wanted| codec::length(wanted) + 400 * wanted.receipts.len() + 50_000 * wanted.runs.len();
    let questions = stepwell_model::pieces(wanted, crate::link::BATCH_BYTES, weight)
        .map(|some| ask(bus, LookUp { shard, organization: organization.clone(), wanted: some.to_vec() }));
    let mut all = futures_util::future::try_join_all(questions).await?.concat();
    for (evidence, wanted) in all.iter_mut().zip(wanted) {
        if let Some(examination) = &wanted.examination {
            evidence.judgements.extend(Box::pin(examine(bus, organization, examination, apply_check)).await?);
        }
    }
    Ok(all)
}

async fn examine(
    bus: &Bus,
    organization: &Name,
    examination: &Examination,
    apply_check: ApplyCheck,
) -> anyhow::Result<Vec<Judgement>> {
    let Examination { checks, input, trigger } = examination.clone();
    let read = async {
        let trigger = OptionFuture::from(trigger.as_ref().map(|value| blobs::resolve(bus, organization, value))).await;
        anyhow::Ok((blobs::resolve(bus, organization, &input).await?, trigger.transpose()?))
    };
    let values = match read.await {
        Ok(values) => Ok(values),
        Err(error) => Err(error.downcast::<blobs::Lost>()?.to_string()),
    };
    let judge = move |check: Check| {
        let judged = values.clone().and_then(|(input, trigger)| apply_check(&check, &input, trigger.as_deref()));
        (check.id(), judged)
    };
    Ok(stepwell_ambient::blocking(|| checks.into_iter().map(judge).collect()).await?)
}
