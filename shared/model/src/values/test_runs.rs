//! Test runs use their own names for everything that runs share, so that they never affect production.

use crate::{Acceptance, Digest, Name, Run, StartParameters, StateKey};

/// The prefix of the workflow ids of test runs.
pub const TEST_PREFIX: &str = "~test~";
/// The limit on the total size of one workflow's pinned outputs.
pub const PINS_BYTES_MAX: usize = 256 * 1024;

pub fn for_tests(name: &str) -> String {
    [TEST_PREFIX, name.strip_prefix(TEST_PREFIX).unwrap_or(name)].concat()
}

impl Digest {
    /// Returns the key for a test run or a production run, so that the two environments never share a key.
    pub fn in_environment(self, test: bool) -> Self {
        if test { self.derive(&[b"test"]) } else { self }
    }
}

impl StateKey {
    pub fn new(organization: &Name, workflow: &Name, test: bool, key: String) -> Self {
        let workflow = if test { for_tests(workflow).into() } else { workflow.clone() };
        Self { organization: organization.clone(), workflow, key }
    }
}

impl StartParameters {
    pub fn environment(&self) -> &'static str {
        if self.test { "test" } else { "production" }
    }
}

impl Acceptance {
    pub fn is_test(&self) -> bool {
        self.parameters.as_ref().is_some_and(|parameters| parameters.test)
    }
}

impl Run {
    pub fn is_test(&self) -> bool {
        self.parameters().test
    }
}
