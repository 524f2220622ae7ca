//! Which steps and variables an expression can see.
//!
//! It sees no step that could be running beside it. So what it gives is the same for every try and on every replay.

use std::collections::BTreeMap;

use super::fault::{Fault, suggestion};
use crate::plan::{INPUT, KEY, RUN, SECRETS, Slot};

/// What holds the place that is being read. Each has a number of its own.
#[derive(Clone, PartialEq)]
pub(super) enum Container {
    ForEach(String),
    While(Slot),
    Branch { parallel: Slot, index: usize },
}

#[derive(Default)]
struct Named {
    slot: Slot,
    /// Nothing while it has only been mentioned.
    within: Option<Vec<Container>>,
    is_read_through: bool,
}

/// To a step that was not read through by then.
struct Early {
    id: String,
    at: usize,
    within: Vec<Container>,
}

pub(super) struct Names {
    pub within: Vec<Container>,
    pub variables: Vec<(String, Slot)>,
    pub is_read: Vec<bool>,
    steps: BTreeMap<String, Named>,
    early: Vec<Early>,
}

impl Names {
    pub fn new() -> Self {
        let variables = [("input", INPUT), ("run", RUN), ("idempotencyKey", KEY), ("secrets", SECRETS)];
        let (within, steps, early) = Default::default();
        let is_read = vec![false; variables.len()];
        Self { within, variables: variables.map(|(name, slot)| (name.to_owned(), slot)).into(), is_read, steps, early }
    }

    fn new_slot(&mut self) -> Slot {
        self.is_read.push(false);
        self.is_read.len() - 1
    }

    /// It is seen until it is taken off `variables`.
    pub fn add_variable(&mut self, name: &str) -> Slot {
        let slot = self.new_slot();
        self.variables.push((name.to_owned(), slot));
        slot
    }

    pub fn variable(&self, name: &str) -> Option<Slot> {
        self.variables.iter().rfind(|(other, _)| other == name).map(|(_, slot)| *slot)
    }

    fn named(&mut self, id: &str) -> &mut Named {
        if !self.steps.contains_key(id) {
            let slot = self.new_slot();
            self.steps.insert(id.to_owned(), Named { slot, ..Named::default() });
        }
        self.steps.get_mut(id).expect("it is there now")
    }

    pub fn declare(&mut self, id: &str, at: usize) -> Result<Slot, Fault> {
        let within = self.within.clone();
        let named = self.named(id);
        match named.within.replace(within) {
            Some(_) => Err(Fault::new(at, format!("another step has the id `{id}`"))),
            None => Ok(named.slot),
        }
    }

    pub fn has_read_through(&mut self, id: &str) {
        self.named(id).is_read_through = true;
    }

    pub fn step(&mut self, id: &str, at: usize) -> Result<Slot, Fault> {
        let within = self.within.clone();
        let Named { slot, within: own, is_read_through } = self.named(id);
        let slot = *slot;
        match own.as_ref().filter(|_| *is_read_through) {
            Some(own) => check_apart(id, own, &within).map_err(|why| Fault::new(at, why))?,
            None => self.early.push(Early { id: id.to_owned(), at, within }),
        }
        Ok(slot)
    }

    /// For an expression that uses `steps` as a whole.
    pub fn earlier_steps(&self) -> impl Iterator<Item = (String, Slot)> {
        let is_seen =
            |id, named: &Named| named.within.as_ref().is_some_and(|own| check_apart(id, own, &self.within).is_ok());
        let seen = self.steps.iter().filter(move |(id, named)| named.is_read_through && is_seen(id, named));
        seen.map(|(id, named)| (id.clone(), named.slot))
    }

    /// Once all steps are known. Only in a `while` has a later step run before.
    pub fn check_early(&self) -> impl Iterator<Item = Fault> {
        self.early.iter().filter_map(|Early { id, at, within }| {
            let declared = self.steps.iter().filter(|(_, named)| named.within.is_some());
            let why = match &self.steps[id].within {
                None => format!("there is no step `{id}`{}", suggestion(id, declared.map(|(id, _)| id.as_str()))),
                Some(own) => match check_apart(id, own, within) {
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

/// Each item of a `forEach` begins afresh, so the `while` must be inside any that holds both.
fn repeats(step: &[Container], reader: &[Container]) -> bool {
    let loops = step[..shared_length(step, reader)].iter().rfind(|it| !matches!(it, Container::Branch { .. }));
    matches!(loops, Some(Container::While(_)))
}

fn check_apart(id: &str, step: &[Container], reader: &[Container]) -> Result<(), String> {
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
