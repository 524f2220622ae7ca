//! The code of recently run versions, each with its idle guests.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lru::LruCache;
use parking_lot::Mutex;
use stepwell_bus::blobs::Lost;
use stepwell_bus::{Bus, blobs};
use stepwell_context::{AttachedGuest, DriverHandle, Guest};
use stepwell_guests::Program;
use stepwell_model::{Failure, Limits, Name, Program as Code, codec};
use stepwell_sandbox::Watch;
use tokio::sync::OnceCell;

use crate::stored::fetch;

const PROGRAMS_MAX: NonZeroUsize = NonZeroUsize::new(256).unwrap();

type Loading = Arc<OnceCell<Arc<Pool>>>;

/// By organization too, so that a sandbox never serves two.
pub(crate) struct Programs(Mutex<LruCache<(Name, Code), Loading>>);

pub(crate) struct Pool {
    program: Program,
    /// The last is used first, since its memory is in the processor's cache.
    idle: Mutex<Vec<IdleGuest>>,
    /// The fewest that were idle since the pool was last trimmed.
    unused: AtomicUsize,
}

struct IdleGuest {
    guest: Box<dyn Guest>,
    watch: Arc<Watch>,
}

/// A guest that serves a run.
pub(crate) struct ActiveGuest {
    pub attached: AttachedGuest,
    /// Another thread stops the guest through this.
    pub watch: Arc<Watch>,
}

impl Default for Programs {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(PROGRAMS_MAX)))
    }
}

impl Programs {
    pub async fn get(&self, bus: &Bus, organization: &Name, code: Code) -> Result<Arc<Pool>, Lost> {
        let loading = self.0.lock().get_or_insert((organization.clone(), code), Loading::default).clone();
        let Code::Script(blob) = code;
        let read =
            || async { anyhow::Ok(Program::new(codec::decode(&blobs::get_code(bus, organization, blob).await?)?)?) };
        let load = || {
            Box::pin(async {
                let program = fetch(read).await?;
                Ok(Arc::new(Pool { program, idle: Mutex::default(), unused: AtomicUsize::new(0) }))
            })
        };
        loading.get_or_try_init(load).await.cloned()
    }

    /// Frees an eighth of the sandboxes that were not needed since the last call.
    pub fn shed_unused(&self) {
        let pools: Vec<_> = self.0.lock().iter().filter_map(|(_, loading)| loading.get().cloned()).collect();
        for pool in pools {
            let mut idle = pool.idle.lock();
            let count = pool.unused.load(Relaxed).min(idle.len()).saturating_sub(1).div_ceil(8);
            let shed: Vec<IdleGuest> = idle.drain(..count).collect();
            pool.unused.store(idle.len(), Relaxed);
            drop(idle);
            drop(shed);
        }
    }
}

impl Pool {
    /// May run the program's top-level code, so `running` is given the guest's watch before that.
    pub fn take(
        &self,
        limits: &Arc<Limits>,
        run: &DriverHandle,
        running: impl Fn(&Arc<Watch>),
    ) -> Result<ActiveGuest, Failure> {
        let idle = {
            let mut idle = self.idle.lock();
            self.unused.fetch_min(idle.len().saturating_sub(1), Relaxed);
            idle.pop()
        };
        let (guest, watch) = match idle {
            Some(IdleGuest { guest, watch }) => {
                running(&watch);
                (guest, watch)
            }
            None => {
                let watch = Arc::default();
                running(&watch);
                (self.program.new_guest(limits, watch.clone())?, watch)
            }
        };
        Ok(ActiveGuest { attached: AttachedGuest::new(guest, run.clone()), watch })
    }

    pub fn give_back(&self, ActiveGuest { attached, watch }: ActiveGuest) {
        if let Some(guest) = attached.detach() {
            self.idle.lock().push(IdleGuest { guest, watch });
        }
    }
}
