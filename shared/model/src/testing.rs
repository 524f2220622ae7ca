//! Test runs have names of their own for whatever runs share, so that they never meet production.

use crate::{Acceptance, Digest, Name, Run, StateKey, Terms};

/// How the workflow ids of test runs begin.
pub const TEST_PREFIX: &str = "~test~";
/// Of all the pinned outputs of one workflow.
pub const PINS_BYTES_MAX: usize = 256 * 1024;

pub fn for_tests(name: &str) -> String {
    [TEST_PREFIX, name.strip_prefix(TEST_PREFIX).unwrap_or(name)].concat()
}

impl Digest {
    /// A key as a run of that kind uses it.
    pub fn kept_apart(self, test: bool) -> Self {
        if test { self.derive(&[b"test"]) } else { self }
    }
}

impl StateKey {
    pub fn new(organization: &Name, workflow: &Name, test: bool, key: String) -> Self {
        let workflow = if test { for_tests(workflow).into() } else { workflow.clone() };
        Self { organization: organization.clone(), workflow, key }
    }
}

impl Terms {
    pub fn environment(&self) -> &'static str {
        if self.test { "test" } else { "production" }
    }
}

impl Acceptance {
    pub fn is_test(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.test)
    }
}

impl Run {
    pub fn is_test(&self) -> bool {
        self.terms().test
    }
}
