//! Removes the entries of deleted records from lists. A record does not know its stripes, so each stripe is read.

use anyhow::Result;
use futures_util::{StreamExt as _, TryStreamExt as _};
use stepwell_model::{Cursor, DeadLetter};

use super::client::{REQUESTS_PER_CALL, concurrently};
use super::lists::{DEAD_LETTERS, ROWS_PER_WRITE, day};
use super::{Cql, cursor};
use crate::retention::Stripe;

impl Cql {
    /// Deletes the stripe's entries whose records are gone, and returns whether any entries remain.
    pub(super) async fn prune_stripe(&self, stripe: &Stripe) -> Result<bool> {
        let Self { client, statements, .. } = self;
        let key @ (organization, list, bucket, number) =
            (stripe.organization.as_str(), stripe.list.as_str(), stripe.bucket, stripe.number);
        let entries: Vec<Cursor> =
            client.rows(&statements.all_entries, key).map(|row| cursor(row?)).try_collect().await?;
        let exists =
            concurrently(REQUESTS_PER_CALL, entries.iter().map(|entry| self.has_record(stripe, *entry))).await?;
        if exists.contains(&true) {
            let gone = entries.iter().zip(exists).filter(|(_, exists)| !exists);
            let rows: Vec<_> = gone
                .map(|(entry, _)| (organization, list, bucket, number, entry.at.0, *entry.id.0.as_bytes()))
                .collect();
            for group in rows.chunks(ROWS_PER_WRITE) {
                client.write_rows(&statements.delete_entry, group.to_vec()).await?;
            }
            return Ok(true);
        }
        let day = day(bucket);
        client.write(&statements.delete_entries, key).await?;
        client.write(&statements.delete_stripe, (organization, list, day, bucket, number)).await?;
        let others = client.row::<(i64, i64)>(&statements.stripes, (organization, list, day, i64::MIN, i64::MAX));
        if others.await?.is_none() {
            // The deletion has an old timestamp, because a writer may be opening another stripe of that day right now.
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
