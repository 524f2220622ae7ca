//! Generates random plans, the lists of operations that `workflows/planned.ts` carries out.

use serde_json::{Value, json};

use crate::random;

pub const WORKFLOWS: [&str; 5] = ["free", "free", "limited", "keyed", "throttled"];

const STEPS: &str = "compute large read pay pay library throws undoable undoable model flaky rated secret count sleep signal event approval \
                     task ping respond memo";
const NESTING_OPERATIONS: &str = "call call start emit all all race";

/// Generates plans. Each simulation uses only some kinds of operations, so that those kinds interact more often.
pub struct Planner {
    steps: Vec<&'static str>,
    nesting_operations: Vec<&'static str>,
    names_generated: u64,
}

pub fn operation(kind: &str, name: &str, branches: Vec<Vec<Value>>) -> Value {
    json!({
        "does": kind,
        "name": name,
        "ms": random::millis(3000),
        "variant": random::one_in(2),
        "keys": ([(); 2].map(|()| random::pick(&["none", "none", "own", "random"]))),
        "onError": random::pick(&["ignore", "ignore", "throw", "wrap"]),
        "branches": branches,
    })
}

impl Planner {
    pub fn new() -> Self {
        let random_subset =
            |all: &'static str| all.split_whitespace().filter(|_| random::one_in(2)).collect::<Vec<_>>();
        Self {
            steps: [random_subset(STEPS), vec!["pay"]].concat(),
            nesting_operations: random_subset(NESTING_OPERATIONS),
            names_generated: 0,
        }
    }

    pub fn name(&mut self, kind: &str) -> String {
        self.names_generated += 1;
        format!("{kind}-{}", self.names_generated)
    }

    /// Returns the plan of a whole run, which may end by failing or by continuing as new.
    pub fn run(&mut self, depth: u32) -> Vec<Value> {
        let mut operations = self.sequence(depth);
        match random::below(8) {
            0 | 2 => operations.push(operation("fail", "", Vec::new())),
            1 if depth > 0 => operations.push(operation("continue", "", vec![self.run(depth - 1)])),
            _ => {}
        }
        operations
    }

    pub fn sequence(&mut self, depth: u32) -> Vec<Value> {
        (0..=random::below(4)).map(|_| self.random_operation(depth)).collect()
    }

    fn random_operation(&mut self, depth: u32) -> Value {
        let is_nesting = depth > 0 && !self.nesting_operations.is_empty() && random::one_in(4);
        let kind = random::pick(if is_nesting { &self.nesting_operations } else { &self.steps });
        let workflow = random::pick(&WORKFLOWS);
        let branches = match kind {
            "all" | "race" => (0..2 + random::below(2)).map(|_| self.sequence(depth - 1)).collect(),
            _ if is_nesting => vec![self.run(depth - 1)],
            _ => Vec::new(),
        };
        let mut operation = operation(kind, &self.name(kind), branches);
        operation["workflow"] = workflow.into();
        operation
    }
}
