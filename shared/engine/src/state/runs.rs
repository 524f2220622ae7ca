//! The runs in the scheduler's memory. A run that only waits is stored encoded, in less than half the space.

use std::collections::VecDeque;
use std::sync::{Mutex, OnceLock};

use stepwell_ambient::HashMap;
use stepwell_model::{HistoryEvent, Phase, Run, RunId, codec};

/// A run in decoded form.
pub(crate) struct HotRun {
    pub run: Run,
    /// The newest events of the run's history, which are not known to be in the store.
    pub tail: VecDeque<HistoryEvent>,
}

#[derive(Default)]
pub(crate) struct Runs {
    slots: HashMap<RunId, Slot>,
    /// The packed runs that a reader has unpacked since the last call of `drop_read_copies`.
    read: Mutex<Vec<RunId>>,
}

struct Slot {
    /// The encoded run. It is empty unless it is up to date.
    packed: Box<[u8]>,
    unpacked: OnceLock<Box<HotRun>>,
}

impl Slot {
    fn of(run: Run) -> Self {
        Self { packed: Box::default(), unpacked: Box::new(HotRun { run, tail: VecDeque::new() }).into() }
    }

    fn packed(run: &Run) -> Option<Self> {
        let is_dormant = matches!(run.phase, Phase::Delayed(_) | Phase::Queued(_) | Phase::Waiting(_));
        is_dormant.then(|| Self { packed: codec::encode(run)[..].into(), unpacked: OnceLock::new() })
    }

    fn unpack(&self, note: impl FnOnce()) -> &HotRun {
        self.unpacked.get_or_init(|| {
            note();
            Box::new(HotRun { run: codec::decode(&self.packed).expect("it was packed here"), tail: VecDeque::new() })
        })
    }
}

impl Runs {
    pub fn insert(&mut self, run: Run) {
        let id = run.id;
        assert!(self.slots.insert(id, Slot::of(run)).is_none(), "run {id} is accepted twice");
    }

    pub fn insert_recorded(&mut self, run: Run) {
        self.slots.insert(run.id, Slot::packed(&run).unwrap_or_else(|| Slot::of(run)));
    }

    pub fn get(&self, id: RunId) -> Option<&HotRun> {
        Some(self.slots.get(&id)?.unpack(|| self.read.lock().expect("pushing does not panic").push(id)))
    }

    pub fn get_mut(&mut self, id: RunId) -> Option<&mut HotRun> {
        let slot = self.slots.get_mut(&id)?;
        slot.unpack(|| ());
        slot.packed = Box::default();
        slot.unpacked.get_mut().map(|hot| &mut **hot)
    }

    /// Packs or removes a run whose whole history is in the store. Returns the run if it has ended and was removed.
    pub fn pack_or_remove(&mut self, id: RunId) -> Option<Box<HotRun>> {
        let slot = self.slots.get_mut(&id)?;
        let hot = slot.unpacked.get_mut()?;
        if !hot.run.is_open() {
            return self.slots.remove(&id)?.unpacked.into_inner();
        }
        hot.tail = VecDeque::new();
        if let Some(packed) = Slot::packed(&hot.run) {
            *slot = packed;
        }
        None
    }

    /// Drops the decoded copies of runs that were unpacked only to be read.
    pub fn drop_read_copies(&mut self) {
        for id in std::mem::take(self.read.get_mut().expect("pushing does not panic")) {
            if let Some(slot) = self.slots.get_mut(&id).filter(|slot| !slot.packed.is_empty()) {
                slot.unpacked.take();
            }
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Run> {
        self.slots.keys().filter_map(|id| self.get(*id)).map(|hot| &hot.run)
    }

    pub fn unpacked(&self) -> impl Iterator<Item = &Run> {
        self.slots.values().filter_map(|slot| slot.unpacked.get()).map(|hot| &hot.run)
    }
}
