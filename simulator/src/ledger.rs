//! What the outside world has booked, judged as a customer would judge it, with no knowledge of the engine's rules.
//!
//! A change may be booked once. It may come again under the key that it had, after it was refunded, or if a person has
//! asked for that.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Ledger {
    /// By the job and the name of the change.
    accounts: BTreeMap<(String, String), Account>,
    /// How often a person has allowed the changes of each job to be made again.
    permissions: BTreeMap<String, usize>,
    refunded_charges: BTreeSet<u64>,
    /// The changes that were booked with no key, and whose sender was told nothing definite.
    pub in_doubt: Vec<String>,
}

#[derive(Default)]
struct Account {
    bookings: usize,
    refunds: usize,
    keys: BTreeSet<String>,
}

/// A job is one piece of work, however many runs it takes.
pub struct Change<'a> {
    pub job: &'a str,
    pub name: &'a str,
    pub key: Option<&'a str>,
}

impl Ledger {
    pub fn permit_repeat(&mut self, job: &str) {
        *self.permissions.entry(job.to_owned()).or_default() += 1;
    }

    /// Returns whether the change is new, and not a repeat under a known key.
    pub fn book(&mut self, Change { job, name, key }: Change) -> Result<bool> {
        let permissions = self.permissions.get(job).copied().unwrap_or(0);
        let account = self.accounts.entry((job.to_owned(), name.to_owned())).or_default();
        if key.is_some_and(|key| !account.keys.insert(key.to_owned())) {
            return Ok(false);
        }
        account.bookings += 1;
        let Account { bookings, refunds, .. } = *account;
        ensure!(
            bookings <= 1 + refunds + permissions,
            "{name} of the job {job} was booked {bookings} times, with {refunds} refunds and {permissions} permissions"
        );
        Ok(true)
    }

    /// `charge` is missing if the step that is undone had no result. `run` tells such refunds apart.
    pub fn refund(&mut self, Change { job, name, key }: Change, charge: Option<u64>, run: &str) -> Result<()> {
        let refund = format!("the refund of {name} ({})", charge.map_or(run.to_owned(), |charge| charge.to_string()));
        if self.book(Change { job, name: &refund, key })? {
            self.accounts.entry((job.to_owned(), name.to_owned())).or_default().refunds += 1;
            self.refunded_charges.extend(charge);
        }
        Ok(())
    }

    pub fn is_refunded(&self, charge: u64) -> bool {
        self.refunded_charges.contains(&charge)
    }
}
