//! The code of recently run versions, each with its idle sandboxes.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lru::LruCache;
use parking_lot::Mutex;
use stepwell_bus::blobs::Lost;
use stepwell_bus::{Bus, blobs};
use stepwell_model::{Failure, Limits, Name, Program as Code, codec};
use stepwell_sandbox::{Program, Sandbox, SharedContext, Watch};
use tokio::sync::OnceCell;

use crate::stored::fetch;

const PROGRAMS_MAX: NonZeroUsize = NonZeroUsize::new(256).unwrap();

type Loading = Arc<OnceCell<Arc<Pool>>>;

/// By organization too, so that a sandbox never serves two.
pub(crate) struct Programs(Mutex<LruCache<(Name, Code), Loading>>);

pub(crate) struct Pool {
    program: Arc<Program>,
    /// The last is used first, since its memory is in the processor's cache.
    idle: Mutex<Vec<Sandbox>>,
    /// The fewest that were idle since the pool was last trimmed.
    unused: AtomicUsize,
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
            let shed: Vec<Sandbox> = idle.drain(..count).collect();
            pool.unused.store(idle.len(), Relaxed);
            drop(idle);
            drop(shed);
        }
    }
}

impl Pool {
    /// May run the program's top-level code, so `running` is told the sandbox's watch before that.
    pub fn take(
        &self,
        limits: &Arc<Limits>,
        run: &SharedContext,
        running: impl Fn(&Arc<Watch>),
    ) -> Result<Sandbox, Failure> {
        let idle = {
            let mut idle = self.idle.lock();
            self.unused.fetch_min(idle.len().saturating_sub(1), Relaxed);
            idle.pop()
        };
        let watch = idle.as_ref().map_or_else(Arc::default, |sandbox| sandbox.watch().clone());
        running(&watch);
        let mut sandbox = idle.map_or_else(|| Sandbox::new(&self.program, limits, watch), Ok)?;
        sandbox.attach(run.clone());
        Ok(sandbox)
    }

    pub fn give_back(&self, sandbox: Sandbox) {
        if let Some(sandbox) = sandbox.recycle() {
            self.idle.lock().push(sandbox);
        }
    }
}
