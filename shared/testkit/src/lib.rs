//! Runs users' tests: the real scheduler core and real sandboxes, with no servers, no store and no real time.

mod engine;
mod harness;
mod leftovers;
mod replays;
mod requests;
mod script;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use stepwell_guests::describe;
use stepwell_model::bundle::{Bundle, Problem};
use stepwell_model::{Limits, Timestamp};
use stepwell_sandbox::Program;

use engine::{Engine, Loaded};
use harness::Harness;
use script::{Message, TestScript};

/// A test's whole time, by the real clock.
const TIME_MAX: Duration = Duration::from_secs(30);

/// A thread that uses it needs the sandbox's stack, and has its clock stopped.
pub struct Project {
    limits: Arc<Limits>,
    workflows: Vec<Loaded>,
    began: Timestamp,
}

pub struct TestFile<'a> {
    project: &'a Project,
    program: Arc<Program>,
    pub names: Vec<String>,
}

pub struct TestOutcome {
    pub failure: Option<String>,
    /// By the test and by its runs.
    pub logs: Vec<String>,
}

impl Project {
    pub fn new(workflows: Vec<Bundle>) -> Result<Self, Vec<Problem>> {
        let limits = Arc::new(Limits { dispatch_cpu: TIME_MAX, ..Limits::default() });
        let workflows = describe(workflows, &limits)?.into_iter().map(Loaded::from).collect();
        Ok(Self { limits, workflows, began: Timestamp(Timestamp::now().millis() * 1000) })
    }

    pub fn open(&self, tests: Bundle) -> Result<TestFile<'_>, String> {
        let program = Program::new(tests);
        let names = TestScript::load(&program, &self.limits)?.names()?;
        Ok(TestFile { project: self, program, names })
    }
}

impl TestFile<'_> {
    /// Each has an engine of its own, and the file loaded anew.
    pub fn run(&self, index: usize) -> TestOutcome {
        let Project { limits, workflows, began } = self.project;
        began.stop_clock();
        let mut engine = Engine::new(limits.clone());
        workflows.iter().for_each(|loaded| engine.deploy(loaded));
        match TestScript::load(&self.program, limits) {
            Ok(script) => {
                let mut harness = Harness::new(engine, script);
                TestOutcome { failure: run_test(&mut harness, index).err(), logs: harness.script.take_logs() }
            }
            Err(failure) => TestOutcome { failure: Some(failure), logs: Vec::new() },
        }
    }
}

fn run_test(harness: &mut Harness, index: usize) -> Result<(), String> {
    harness.script.begin(index)?;
    loop {
        match harness.script.next().ok_or("the test awaits a promise that nothing can settle")? {
            Message::Ended(outcome) => return outcome.map(drop).map_err(|error| harness.script.explain(&error)),
            Message::Request(request) => {
                let answer = harness.handle(request);
                // No `catch` in the test may hide it.
                harness.check()?;
                harness.script.reply(answer)?;
            }
            Message::Answer(_) => {}
        }
    }
}
