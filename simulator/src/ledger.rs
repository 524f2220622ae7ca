//! Records the side effects that the outside world has carried out, and checks them as a customer would, with no
//! knowledge of the engine's rules.
//!
//! A side effect may be booked once. It may be sent again with the same idempotency key, after it was refunded, or if a
//! person has asked for that.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Ledger {
    /// The accounts, by job and by the name of the side effect.
    accounts: BTreeMap<(String, String), Account>,
    /// How often a person has allowed each job's side effects to be repeated.
    permissions: BTreeMap<String, usize>,
    refunded_charges: BTreeSet<u64>,
    /// The side effects that were booked without an idempotency key, and whose sender got no definite response.
    pub in_doubt: Vec<String>,
}

#[derive(Default)]
struct Account {
    bookings: usize,
    refunds: usize,
    keys: BTreeSet<String>,
}

/// A side effect of a job. A job is one piece of work, however many runs it takes.
pub struct SideEffect<'a> {
    pub job: &'a str,
    pub name: &'a str,
    pub key: Option<&'a str>,
}

impl Ledger {
    pub fn permit_repeat(&mut self, job: &str) {
        *self.permissions.entry(job.to_owned()).or_default() += 1;
    }

    /// Books a side effect. Returns false if it is a repeat with a known idempotency key, and fails if it has been
    /// booked too often.
    pub fn book(&mut self, SideEffect { job, name, key }: SideEffect) -> Result<bool> {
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

    /// Books a refund. `charge` is `None` if the step that is undone had no result, and `run` then tells refunds apart.
    pub fn refund(&mut self, SideEffect { job, name, key }: SideEffect, charge: Option<u64>, run: &str) -> Result<()> {
        let refund = format!("the refund of {name} ({})", charge.map_or(run.to_owned(), |charge| charge.to_string()));
        if self.book(SideEffect { job, name: &refund, key })? {
            self.accounts.entry((job.to_owned(), name.to_owned())).or_default().refunds += 1;
            self.refunded_charges.extend(charge);
        }
        Ok(())
    }

    pub fn is_refunded(&self, charge: u64) -> bool {
        self.refunded_charges.contains(&charge)
    }
}
