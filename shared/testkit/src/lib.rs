//! Runs users' tests: the real scheduler core and real sandboxes, with no servers, no store and no real time.

mod engine;
mod harness;
mod replays;
mod requests;
mod script;
mod unread_signals;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use stepwell_guests::describe;
use stepwell_model::bundle::{Bundle, Problem};
use stepwell_model::{Limits, Timestamp};
use stepwell_sandbox::Program;

use engine::{Engine, LoadedProgram};
use harness::Harness;
use script::{Message, TestScript};

/// The time limit of a whole test, by the real clock.
const TIME_MAX: Duration = Duration::from_secs(30);

/// The workflows under test. A thread that uses a project needs a stack of the sandbox's size, and running a test stops
/// that thread's clock.
pub struct Project {
    limits: Arc<Limits>,
    workflows: Vec<LoadedProgram>,
    started_at: Timestamp,
}

pub struct TestFile<'a> {
    project: &'a Project,
    program: Arc<Program>,
    pub names: Vec<String>,
}

pub struct TestOutcome {
    pub failure: Option<String>,
    /// The lines that the test and its runs have logged.
    pub logs: Vec<String>,
}

impl Project {
    pub fn new(workflows: Vec<Bundle>) -> Result<Self, Vec<Problem>> {
        let limits = Arc::new(Limits { dispatch_cpu: TIME_MAX, ..Limits::default() });
        let workflows = describe(workflows, &limits)?.into_iter().map(LoadedProgram::from).collect();
        Ok(Self { limits, workflows, started_at: Timestamp(Timestamp::now().millis() * 1000) })
    }

    pub fn open(&self, tests: Bundle) -> Result<TestFile<'_>, String> {
        let program = Program::new(tests);
        let names = TestScript::load(&program, &self.limits)?.names()?;
        Ok(TestFile { project: self, program, names })
    }
}

impl TestFile<'_> {
    /// Runs one test. Each test has its own engine, and loads the file again.
    pub fn run(&self, index: usize) -> TestOutcome {
        let Project { limits, workflows, started_at } = self.project;
        started_at.stop_clock();
        let mut engine = Engine::new(limits.clone());
        for loaded in workflows {
            engine.deploy(loaded);
        }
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
    harness.script.start_test(index)?;
    loop {
        match harness.script.next().ok_or("the test awaits a promise that nothing can settle")? {
            Message::Ended(outcome) => return outcome.map(drop).map_err(|error| harness.script.explain(&error)),
            Message::Request(request) => {
                let answer = harness.handle(request);
                // An error of the harness ends the test here, so that no `catch` in the test can hide it.
                harness.check()?;
                harness.script.reply(answer)?;
            }
            Message::Answer(_) => {}
        }
    }
}
