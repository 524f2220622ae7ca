//! Decides which steps and variables an expression can see.
//!
//! An expression sees no step that could be running concurrently with it. So its value is the same in every attempt and
//! on every replay.

use std::collections::BTreeMap;

use super::fault::{Fault, suggestion};
use crate::plan::{INPUT, KEY, RUN, SECRETS, Slot};

/// A loop or a branch that encloses a step or an expression. Each container is identified by its step's id or slot.
#[derive(Clone, PartialEq)]
pub(super) enum Container {
    ForEach(String),
    While(Slot),
    Branch { parallel: Slot, index: usize },
}

#[derive(Default)]
struct StepEntry {
    slot: Slot,
    /// The containers around the step. It is `None` while the step has been referred to but not declared.
    within: Option<Vec<Container>>,
    /// Whether the step has been read so far that later expressions can use its result.
    is_complete: bool,
}

/// A reference to a step that had not been read completely at that point.
struct ForwardReference {
    id: String,
    at: usize,
    within: Vec<Container>,
}

/// The steps and variables that are known at the point being read.
pub(super) struct Names {
    pub within: Vec<Container>,
    pub variables: Vec<(String, Slot)>,
    pub is_read: Vec<bool>,
    steps: BTreeMap<String, StepEntry>,
    forward_references: Vec<ForwardReference>,
}

impl Names {
    pub fn new() -> Self {
        let variables = [("input", INPUT), ("run", RUN), ("idempotencyKey", KEY), ("secrets", SECRETS)];
        let is_read = vec![false; variables.len()];
        let variables = variables.map(|(name, slot)| (name.to_owned(), slot)).into();
        Self { within: Vec::new(), variables, is_read, steps: BTreeMap::new(), forward_references: Vec::new() }
    }

    fn new_slot(&mut self) -> Slot {
        self.is_read.push(false);
        self.is_read.len() - 1
    }

    /// Declares a variable, which is visible until it is removed from `variables`.
    pub fn add_variable(&mut self, name: &str) -> Slot {
        let slot = self.new_slot();
        self.variables.push((name.to_owned(), slot));
        slot
    }

    pub fn variable(&self, name: &str) -> Option<Slot> {
        self.variables.iter().rfind(|(other, _)| other == name).map(|(_, slot)| *slot)
    }

    fn step_entry(&mut self, id: &str) -> &mut StepEntry {
        if !self.steps.contains_key(id) {
            let slot = self.new_slot();
            self.steps.insert(id.to_owned(), StepEntry { slot, ..StepEntry::default() });
        }
        self.steps.get_mut(id).expect("it is there now")
    }

    pub fn declare(&mut self, id: &str, at: usize) -> Result<Slot, Fault> {
        let within = self.within.clone();
        let step_entry = self.step_entry(id);
        match step_entry.within.replace(within) {
            Some(_) => Err(Fault::new(at, format!("another step has the id `{id}`"))),
            None => Ok(step_entry.slot),
        }
    }

    pub fn mark_complete(&mut self, id: &str) {
        self.step_entry(id).is_complete = true;
    }

    /// Resolves a reference to a step, and returns the slot of the step's result.
    pub fn step(&mut self, id: &str, at: usize) -> Result<Slot, Fault> {
        let within = self.within.clone();
        let StepEntry { slot, within: own, is_complete } = self.step_entry(id);
        let slot = *slot;
        match own {
            Some(own) if *is_complete => check_visible(id, own, &within).map_err(|why| Fault::new(at, why))?,
            _ => self.forward_references.push(ForwardReference { id: id.to_owned(), at, within }),
        }
        Ok(slot)
    }

    /// Returns all steps that are visible here, for an expression that uses `steps` as a whole.
    pub fn earlier_steps(&self) -> impl Iterator<Item = (String, Slot)> {
        let is_seen = |id, step_entry: &StepEntry| {
            step_entry.within.as_ref().is_some_and(|own| check_visible(id, own, &self.within).is_ok())
        };
        let seen = self.steps.iter().filter(move |(id, step_entry)| step_entry.is_complete && is_seen(id, step_entry));
        seen.map(|(id, step_entry)| (id.clone(), step_entry.slot))
    }

    /// Checks the forward references, once all steps are known. They are valid only in a `while`, where a later step
    /// can have run in an earlier pass.
    pub fn check_forward_references(&self) -> impl Iterator<Item = Fault> {
        self.forward_references.iter().filter_map(|ForwardReference { id, at, within }| {
            let declared = self.steps.iter().filter(|(_, step_entry)| step_entry.within.is_some());
            let why = match &self.steps[id].within {
                None => format!("there is no step `{id}`{}", suggestion(id, declared.map(|(id, _)| id.as_str()))),
                Some(own) => match check_visible(id, own, within) {
                    Err(why) => why,
                    Ok(()) if repeats(own, within) => return None,
                    Ok(()) => format!("the step `{id}` has not run yet at this point"),
                },
            };
            Some(Fault::new(*at, why))
        })
    }
}

fn shared_length(one: &[Container], other: &[Container]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

/// Returns whether a `while` repeats both the step and the expression that reads it. Each item of a `forEach` starts
/// with a fresh scope, so the `while` must be inside every `forEach` that contains both.
fn repeats(step: &[Container], reader: &[Container]) -> bool {
    let loops =
        step[..shared_length(step, reader)].iter().rfind(|container| !matches!(container, Container::Branch { .. }));
    matches!(loops, Some(Container::While(_)))
}

/// Fails if the step is in another branch than the expression that reads it, or in a `forEach` that does not contain
/// the expression.
fn check_visible(id: &str, step: &[Container], reader: &[Container]) -> Result<(), String> {
    let shared = shared_length(step, reader);
    if let (Some(Container::Branch { parallel: one, .. }), Some(Container::Branch { parallel: other, .. })) =
        (step.get(shared), reader.get(shared))
        && one == other
    {
        return Err(format!(
            "the step `{id}` is in another branch, and may still be running; use it after the `parallel`"
        ));
    }
    match step[shared..].iter().find(|container| matches!(container, Container::ForEach(_))) {
        Some(Container::ForEach(each)) => {
            Err(format!("the step `{id}` runs once for each item; the step `{each}` gives the list of results"))
        }
        _ => Ok(()),
    }
}
