//! The runs that the scheduler holds. One that only waits is kept encoded, in less than half the memory.

use std::collections::VecDeque;
use std::sync::{Mutex, OnceLock};

use stepwell_ambient::HashMap;
use stepwell_model::{Fact, Phase, Run, RunId, codec};

pub(crate) struct HotRun {
    pub run: Run,
    /// The end of its history, which is not known to be in the store.
    pub tail: VecDeque<Fact>,
}

#[derive(Default)]
pub(crate) struct Runs {
    slots: HashMap<RunId, Slot>,
    /// Packed ones that a reader has unpacked since the last tidying.
    read: Mutex<Vec<RunId>>,
}

struct Slot {
    /// Empty unless it is current.
    packed: Box<[u8]>,
    unpacked: OnceLock<Box<HotRun>>,
}

impl Slot {
    fn of(run: Run) -> Self {
        Self { packed: Box::default(), unpacked: Box::new(HotRun { run, tail: VecDeque::new() }).into() }
    }

    fn packed(run: &Run) -> Option<Self> {
        let is_dormant = matches!(run.phase, Phase::Delayed(_) | Phase::InLine(_) | Phase::Waiting(_));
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

    /// For one whose tail is gone. Gives it if it has ended, and so is forgotten.
    pub fn put_away(&mut self, id: RunId) -> Option<Box<HotRun>> {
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

    /// Drops what was unpacked only to be read.
    pub fn tidy(&mut self) {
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
