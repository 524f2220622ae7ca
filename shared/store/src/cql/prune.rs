//! Taking the entries of deleted records out of lists. A record does not know its stripes, so each stripe is read.

use anyhow::Result;
use futures_util::{StreamExt as _, TryStreamExt as _};
use stepwell_model::DeadLetter;
use stepwell_model::query::Cursor;

use super::client::{REQUESTS_PER_CALL, concurrently};
use super::lists::{DEAD_LETTERS, ROWS_PER_WRITE, day};
use super::{Cql, cursor};
use crate::retention::Stripe;

impl Cql {
    /// Gives whether any entries are left.
    pub(super) async fn prune_stripe(&self, stripe: &Stripe) -> Result<bool> {
        let (client, statements) = (&self.client, &self.statements);
        let key @ (organization, list, bucket, number) =
            (stripe.organization.as_str(), stripe.list.as_str(), stripe.bucket, stripe.number);
        let entries: Vec<Cursor> =
            client.rows(&statements.all_entries, key).map(|row| cursor(row?)).try_collect().await?;
        let kept = concurrently(REQUESTS_PER_CALL, entries.iter().map(|entry| self.has_record(stripe, *entry))).await?;
        if kept.contains(&true) {
            let gone = entries.iter().zip(kept).filter(|(_, kept)| !kept);
            let rows: Vec<_> = gone
                .map(|(entry, _)| (organization, list, bucket, number, entry.at.0, *entry.id.0.as_bytes()))
                .collect();
            for some in rows.chunks(ROWS_PER_WRITE) {
                client.write_rows(&statements.delete_entry, some.to_vec()).await?;
            }
            return Ok(true);
        }
        let day = day(bucket);
        client.write(&statements.delete_entries, key).await?;
        client.write(&statements.delete_stripe, (organization, list, day, bucket, number)).await?;
        let others = client.row::<(i64, i64)>(&statements.stripes, (organization, list, day, i64::MIN, i64::MAX));
        if others.await?.is_none() {
            // As of long ago, because a writer may be opening another stripe of that day just now.
            client.write(&statements.delete_day, (stripe.closed.0, organization, list, day)).await?;
        }
        Ok(false)
    }

    async fn has_record(&self, stripe: &Stripe, Cursor { at, id }: Cursor) -> Result<bool> {
        if stripe.list != DEAD_LETTERS {
            return Ok(self.run(id).await?.is_some());
        }
        let key = (stripe.organization.as_str(), at.0, *id.0.as_bytes());
        Ok(self.client.record::<DeadLetter>(&self.statements.letter, key).await?.is_some())
    }
}
