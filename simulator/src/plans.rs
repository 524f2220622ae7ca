//! Making up what a run is to do. `workflows/planned.ts` carries it out.

use serde_json::{Value, json};

use crate::dice;

pub const WORKFLOWS: [&str; 5] = ["free", "free", "limited", "keyed", "throttled"];

const STEPS: &str = "compute large read pay pay library throws undoable undoable model flaky rated secret count sleep signal event approval \
                     task ping respond memo";
const WITH_PLANS: &str = "call call start emit all all race";

/// Each simulation has only some kinds of deeds, so that those meet each other more often.
pub struct Planner {
    steps: Vec<&'static str>,
    with_plans: Vec<&'static str>,
    named: u64,
}

pub fn deed(does: &str, name: &str, branches: Vec<Vec<Value>>) -> Value {
    json!({
        "does": does,
        "name": name,
        "ms": dice::millis(3000),
        "variant": dice::one_in(2),
        "keys": ([(); 2].map(|()| dice::pick(&["none", "none", "own", "random"]))),
        "onError": dice::pick(&["ignore", "ignore", "throw", "wrap"]),
        "branches": branches,
    })
}

impl Planner {
    pub fn new() -> Self {
        let some = |all: &'static str| all.split_whitespace().filter(|_| dice::one_in(2)).collect::<Vec<_>>();
        Self { steps: [some(STEPS), vec!["pay"]].concat(), with_plans: some(WITH_PLANS), named: 0 }
    }

    pub fn name(&mut self, kind: &str) -> String {
        self.named += 1;
        format!("{kind}-{}", self.named)
    }

    /// Of a whole run.
    pub fn run(&mut self, depth: u32) -> Vec<Value> {
        let mut deeds = self.sequence(depth);
        match dice::below(8) {
            0 | 2 => deeds.push(deed("fail", "", Vec::new())),
            1 if depth > 0 => deeds.push(deed("continue", "", vec![self.run(depth - 1)])),
            _ => {}
        }
        deeds
    }

    pub fn sequence(&mut self, depth: u32) -> Vec<Value> {
        (0..=dice::below(4)).map(|_| self.one(depth)).collect()
    }

    fn one(&mut self, depth: u32) -> Value {
        let has_plans = depth > 0 && !self.with_plans.is_empty() && dice::one_in(4);
        let does = dice::pick(if has_plans { &self.with_plans } else { &self.steps });
        let workflow = dice::pick(&WORKFLOWS);
        let branches = match does {
            "all" | "race" => (0..2 + dice::below(2)).map(|_| self.sequence(depth - 1)).collect(),
            _ if has_plans => vec![self.run(depth - 1)],
            _ => Vec::new(),
        };
        let mut deed = deed(does, &self.name(does), branches);
        deed["workflow"] = workflow.into();
        deed
    }
}
