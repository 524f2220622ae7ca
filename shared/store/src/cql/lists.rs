//! Lists of times and ids, spread over partitions of bounded size: days hold buckets, and buckets hold stripes.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt as _, TryStreamExt as _};
use lru::LruCache;
use parking_lot::Mutex;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use stepwell_model::{Cursor, Name, RunId, StatusGroup, Timestamp, label};

use super::client::concurrently;
use super::{Cql, cursor};
use crate::retention::{CleanupTask, Queue, Stripe};

const BUCKET_MICROS: i64 = 600_000_000;
const BUCKETS_PER_DAY: i64 = 144;
const STRIPE_ROWS: usize = 50_000;
const STRIPES_REMEMBERED: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
/// A stripe accepts entries only for this long, so that no writer uses a stripe that is being pruned.
const STRIPE_OPEN: Duration = Duration::from_secs(600);
pub const DEAD_LETTERS: &str = "dead_letters";
pub const ROWS_PER_WRITE: usize = 200;
const STRIPE_REQUESTS: usize = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct List {
    organization: Name,
    name: Name,
}

impl List {
    pub fn all_runs(organization: &Name) -> Self {
        Self::new(organization, "runs")
    }

    pub fn of_workflow(organization: &Name, workflow: &str) -> Self {
        Self::new(organization, format!("workflow:{workflow}"))
    }

    pub fn of_parent(organization: &Name, parent: RunId) -> Self {
        Self::new(organization, format!("parent:{parent}"))
    }

    /// Returns the list for a status group, if it has one. Most runs succeed and open runs change their status, so only
    /// the other groups have a list.
    pub fn of_group(organization: &Name, group: StatusGroup) -> Option<Self> {
        (!group.is_open() && group != StatusGroup::Worked).then(|| Self::new(organization, label(group)))
    }

    /// A run stays in this list after its effects are settled. That is harmless, because a search checks the record.
    pub fn with_unknown_effects(organization: &Name) -> Self {
        Self::new(organization, "unknown_effects")
    }

    pub fn dead_letters(organization: &Name) -> Self {
        Self::new(organization, DEAD_LETTERS)
    }

    fn new(organization: &Name, name: impl Into<Name>) -> Self {
        Self { organization: organization.clone(), name: name.into() }
    }

    fn key(&self) -> (&str, &str) {
        (&self.organization, &self.name)
    }
}

pub fn bucket(at: Timestamp) -> i64 {
    at.0.div_euclid(BUCKET_MICROS)
}

pub fn day(bucket: i64) -> i64 {
    bucket.div_euclid(BUCKETS_PER_DAY)
}

struct OpenStripe {
    number: i64,
    rows: usize,
    closed: Timestamp,
}

/// The stripe that this writer is filling in each bucket of each list. If a stripe is evicted from this cache, the
/// writer simply starts a new stripe.
pub struct OpenStripes {
    stripes: Mutex<LruCache<(List, i64), OpenStripe>>,
    pub rows_max: usize,
}

impl Default for OpenStripes {
    fn default() -> Self {
        Self { stripes: Mutex::new(LruCache::new(STRIPES_REMEMBERED)), rows_max: STRIPE_ROWS }
    }
}

impl Cql {
    pub(super) async fn append(&self, list: List, bucket: i64, entries: Vec<Cursor>) -> Result<()> {
        let (organization, name) = list.key();
        for entries in entries.chunks(self.open_stripes.rows_max) {
            let stripe = self.stripe_with_room(&list, bucket, entries.len()).await?;
            let row = |entry: &Cursor| (organization, name, bucket, stripe, entry.at.0, *entry.id.0.as_bytes());
            let write = |entries: &[Cursor]| {
                self.client.write_rows(&self.statements.put_entry, entries.iter().map(row).collect())
            };
            concurrently(STRIPE_REQUESTS, entries.chunks(ROWS_PER_WRITE).map(write)).await?;
        }
        Ok(())
    }

    async fn stripe_with_room(&self, list: &List, bucket: i64, rows: usize) -> Result<i64> {
        let key = (list.clone(), bucket);
        if let Some(open) = self.open_stripes.stripes.lock().get_mut(&key)
            && open.rows + rows <= self.open_stripes.rows_max
            && Timestamp::now() < open.closed
        {
            open.rows += rows;
            return Ok(open.number);
        }
        let (organization, name) = list.key();
        let stripe = rand::random();
        let closed = Timestamp::now() + STRIPE_OPEN;
        let prune = Stripe { organization: organization.into(), list: name.into(), bucket, number: stripe, closed };
        tokio::try_join!(
            self.put_cleanup_tasks(vec![(Queue::Runs, closed, CleanupTask::PruneStripe(prune))]),
            self.client.write(&self.statements.put_day, (organization, name, day(bucket))),
            self.client.write(&self.statements.put_stripe, (organization, name, day(bucket), bucket, stripe)),
        )?;
        // The stripe is cached only now, when readers can find it.
        self.open_stripes.stripes.lock().put(key, OpenStripe { number: stripe, rows, closed });
        Ok(stripe)
    }

    /// Returns the newest `count` entries before the end of the range. They may include entries from before its start.
    pub(super) async fn newest(&self, list: &List, range: Range<Cursor>, count: usize) -> Result<BTreeSet<Cursor>> {
        let (organization, name) = list.key();
        let below = range.end;
        let first = bucket(range.start.at);
        let last = bucket(range.end.at);
        let days = self.client.rows(&self.statements.days, (organization, name, day(first), day(last)));
        let stripes = days
            .map_ok(|(day,): (i64,)| self.client.rows(&self.statements.stripes, (organization, name, day, first, last)))
            .try_flatten();
        let read = |(bucket, stripe): (i64, i64)| async move {
            let values = (organization, name, bucket, stripe, below.at.0, *below.id.0.as_bytes(), count as i32);
            Ok((bucket, self.entries(&self.statements.entries, values, count).await?))
        };
        let mut stripes = stripes.map_ok(read).try_buffered(STRIPE_REQUESTS).boxed();
        let mut newest = BTreeSet::<Cursor>::new();
        while let Some((this_bucket, entries)) = stripes.try_next().await? {
            if newest.len() == count && newest.first().is_some_and(|oldest| bucket(oldest.at) > this_bucket) {
                break;
            }
            newest.extend(entries);
            while newest.len() > count {
                newest.pop_first();
            }
        }
        Ok(newest)
    }

    /// Runs a statement that selects at most `count` times and ids, and returns them as cursors.
    pub(super) async fn entries(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow + Send + Sync,
        count: usize,
    ) -> Result<BTreeSet<Cursor>> {
        let mut statement = statement.clone();
        statement.set_page_size(count as i32 + 1);
        self.client.rows(&statement, values).map(|row| cursor(row?)).try_collect().await
    }
}
