//! What is derived from a run's seed: its idempotency keys, and its random numbers outside steps.

use rand::rngs::ChaCha20Rng;
use rand::{Rng, SeedableRng};
use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{Digest, Name, StepId};

use crate::{Call, Owner, RunContext};

#[derive(Default)]
pub(crate) struct Keys {
    undone: Undone,
    /// The keys that `step.idempotencyKey` has returned while the run needed a release.
    named_before_release: HashSet<String>,
    random: Option<Box<ChaCha20Rng>>,
}

/// What earlier runs with the same seed undid. Doing it again is a new change, which its old key would hide.
#[derive(Default)]
struct Undone {
    times: HashMap<StepId, u32>,
    times_by_name: HashMap<Name, u32>,
    /// The hashes of the keys that those steps sent.
    spent: HashSet<Digest>,
}

impl Keys {
    pub fn replay_undone(&mut self, step: StepId, keys: Vec<Digest>) {
        *self.undone.times_by_name.entry(step.name.clone()).or_default() += 1;
        *self.undone.times.entry(step).or_default() += 1;
        self.undone.spent.extend(keys);
    }

    pub fn has_named_key_in(&self, header: &str) -> bool {
        self.named_before_release.iter().any(|key| header.contains(key))
    }
}

impl Undone {
    fn times(&self, step: &StepId) -> u32 {
        self.times.get(&step.of_step()).copied().unwrap_or(0)
    }
}

/// By which a request's `Idempotency-Key` is recorded.
pub(crate) fn hash_of_key(key: &str) -> Digest {
    Digest::of(&[key.as_bytes()])
}

impl RunContext {
    pub(crate) fn step_key(&self, call: Call) -> Option<String> {
        Some(self.key_of_step(&self.steps.get(call)?.id))
    }

    pub(crate) fn next_step_key(&self, name: &str) -> String {
        self.key_of_step(&self.calls.next_step_id(name))
    }

    fn key_of_step(&self, id: &StepId) -> String {
        let numbers = [id.occurrence, id.undo.into(), self.keys.undone.times(id)].map(u32::to_le_bytes);
        self.key(&[b"step key", id.name.as_bytes(), numbers.as_flattened()])
    }

    /// The same for one name, unless a step that has the name, asks for the key or sent the key was undone.
    pub(crate) fn named_key(&mut self, owner: Owner, name: &str) -> String {
        let earlier = &self.keys.undone;
        let attempt = if let Owner::Attempt(handle) = owner { self.attempts.get(handle) } else { None };
        let times = attempt.map_or(0, |running| earlier.times(&self.steps[running.call].id));
        let times = times.max(earlier.times_by_name.get(name).copied().unwrap_or(0));
        let mut keys = (times..).map(|times| self.key(&[b"named key", name.as_bytes(), &times.to_le_bytes()]));
        let key = keys.find(|key| !earlier.spent.contains(&hash_of_key(key))).expect("only so many keys are spent");
        if self.effects.needs_release().is_some() {
            self.keys.named_before_release.insert(key.clone());
        }
        key
    }

    fn key(&self, parts: &[&[u8]]) -> String {
        self.run.acceptance().source.seed.derive(parts).to_uuid().to_string()
    }

    pub(crate) fn fill_random(&mut self, owner: Owner, bytes: &mut [u8]) {
        if owner != Owner::Workflow {
            return stepwell_ambient::fill_random(bytes);
        }
        let seed = || {
            let halves =
                [b"random 1", b"random 2"].map(|half| *self.run.acceptance().source.seed.derive(&[half]).as_bytes());
            Box::new(ChaCha20Rng::from_seed(halves.as_flattened().try_into().expect("two halves of 16 bytes")))
        };
        self.keys.random.get_or_insert_with(seed).fill_bytes(bytes);
    }
}
