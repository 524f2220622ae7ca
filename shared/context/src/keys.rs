//! What is derived from a run's seed: its idempotency keys, and its random numbers outside steps.

use rand::rngs::ChaCha20Rng;
use rand::{Rng, SeedableRng};
use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{Digest, Name, StepId};

use crate::{Call, Owner, RunContext};

/// What earlier runs with the same seed undid. Doing it again is a new change, which its old key would hide.
#[derive(Default)]
pub(crate) struct Undone {
    times: HashMap<StepId, u32>,
    times_by_name: HashMap<Name, u32>,
    /// The hashes of the keys that those steps sent.
    spent: HashSet<Digest>,
}

impl Undone {
    pub fn note(&mut self, step: StepId, keys: Vec<Digest>) {
        *self.times_by_name.entry(step.name.clone()).or_default() += 1;
        *self.times.entry(step).or_default() += 1;
        self.spent.extend(keys);
    }

    fn times(&self, step: &StepId) -> u32 {
        self.times.get(&step.of_step()).copied().unwrap_or(0)
    }
}

/// By which a request's `Idempotency-Key` is recorded.
pub(crate) fn hash_of_key(key: &str) -> Digest {
    Digest::of(&[key.as_bytes()])
}

impl RunContext {
    /// The same for every try of one occurrence of a step.
    pub fn step_key(&self, call: Call) -> Option<String> {
        Some(self.key_of_step(&self.steps.get(&call)?.id))
    }

    /// That of the next call of a step with this name.
    pub fn next_step_key(&self, name: &str) -> String {
        self.key_of_step(&self.next_step_id(name))
    }

    pub(crate) fn next_step_id(&self, name: &str) -> StepId {
        let occurrence = self.occurrences.get(name).map_or(1, |calls| calls + 1);
        StepId { name: name.into(), occurrence, undo: false }
    }

    fn key_of_step(&self, id: &StepId) -> String {
        let numbers = [id.occurrence, id.undo.into(), self.undos.earlier.times(id)].map(u32::to_le_bytes);
        self.key(&[b"step key", id.name.as_bytes(), numbers.as_flattened()])
    }

    /// The same for one name, unless a step that has the name, asks for the key or sent the key was undone.
    pub fn named_key(&mut self, owner: Owner, name: &str) -> String {
        let earlier = &self.undos.earlier;
        let asking = if let Owner::Try(handle) = owner { self.tries.get(&handle) } else { None };
        let times = asking.map_or(0, |running| earlier.times(&self.steps[&running.call].id));
        let times = times.max(earlier.times_by_name.get(name).copied().unwrap_or(0));
        let mut keys = (times..).map(|times| self.key(&[b"named key", name.as_bytes(), &times.to_le_bytes()]));
        let key = keys.find(|key| !earlier.spent.contains(&hash_of_key(key))).expect("only so many keys are spent");
        if self.effects.needs_release().is_some() {
            self.release.named_keys.insert(key.clone());
        }
        key
    }

    fn key(&self, parts: &[&[u8]]) -> String {
        self.acceptance.source.seed.derive(parts).to_uuid().to_string()
    }

    /// Outside steps, the same bytes on every replay.
    pub fn fill_random(&mut self, owner: Owner, bytes: &mut [u8]) {
        if owner != Owner::Workflow {
            return stepwell_ambient::fill_random(bytes);
        }
        let seed = || {
            let halves = [b"random 1", b"random 2"].map(|half| *self.acceptance.source.seed.derive(&[half]).as_bytes());
            Box::new(ChaCha20Rng::from_seed(halves.as_flattened().try_into().expect("two halves of 16 bytes")))
        };
        self.random.get_or_insert_with(seed).fill_bytes(bytes);
    }
}
