//! Runs users' tests: the real scheduler core and real sandboxes, with no servers, no store and no real time.

mod engine;
mod leftovers;
mod orders;
mod replays;
mod script;
mod stage;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use stepwell_model::bundle::{Bundle, Problem};
use stepwell_model::{Limits, Timestamp};
use stepwell_sandbox::{Program, describe};

use engine::{Engine, Loaded};
use script::{Message, TestScript};
use stage::Stage;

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

pub struct Verdict {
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
        let program = Program::new(tests).expect("this release has just made the bundle");
        let names = TestScript::load(&program, &self.limits)?.names()?;
        Ok(TestFile { project: self, program, names })
    }
}

impl TestFile<'_> {
    /// Each has an engine of its own, and the file loaded anew.
    pub fn run(&self, index: usize) -> Verdict {
        let Project { limits, workflows, began } = self.project;
        began.stop_clock();
        let mut engine = Engine::new(limits.clone());
        workflows.iter().for_each(|loaded| engine.deploy(loaded));
        match TestScript::load(&self.program, limits) {
            Ok(script) => {
                let mut stage = Stage::new(engine, script);
                Verdict { failure: play(&mut stage, index).err(), logs: stage.script.take_logs() }
            }
            Err(failure) => Verdict { failure: Some(failure), logs: Vec::new() },
        }
    }
}

fn play(stage: &mut Stage, index: usize) -> Result<(), String> {
    stage.script.begin(index)?;
    loop {
        match stage.script.next().ok_or("the test awaits a promise that nothing can settle")? {
            Message::Ended(outcome) => return outcome.map(drop).map_err(|error| stage.script.explain(&error)),
            Message::Order(order) => {
                let answer = stage.obey(order);
                // No `catch` in the test may hide it.
                stage.check()?;
                stage.script.reply(answer)?;
            }
            Message::Answer(_) => {}
        }
    }
}
