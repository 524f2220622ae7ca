//! Giving up a thread that QuickJS has crashed or will not leave, so that the process goes on.
//!
//! QuickJS follows a null pointer after some refused allocations, does not check the stack in every recursion, and has
//! loops that look at no interrupt. All its state is in one heap, so nothing needs to be unwound: the thread ends where
//! it is, and the memory of its heap and stack goes back to the system. Any other fault still ends the process.
#![expect(unsafe_code, reason = "this is a signal handler")]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::{THREAD_STACK_BYTES, Watch};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
/// A multiple of any page size. It is more than a thread has used when it installs a guard, and than one frame.
const MARGIN: usize = 256 * 1024;

static EARLIER: OnceLock<[libc::sigaction; 2]> = OnceLock::new();

thread_local! {
    /// The watch of the thread's crash guard, and about where its stack ends.
    static GUARDED: Cell<Option<(*const Watch, usize)>> = const { Cell::new(None) };
}

pub(crate) enum Trap {
    Null,
    Overflow,
    Revoked,
}

/// While it lives, a crash of its sandbox on this thread ends only the thread. See [`Watch::crash`].
pub struct CrashGuard {
    _watch: Arc<Watch>,
    _of_this_thread: std::marker::PhantomData<*const ()>,
}

impl CrashGuard {
    /// The thread must have [`THREAD_STACK_BYTES`], nearly all of it unused, and nobody may wait for its end.
    pub fn install(watch: &Arc<Watch>) -> Self {
        EARLIER.get_or_init(|| SIGNALS.map(install_handler));
        let here = 0_u8;
        GUARDED.set(Some((Arc::as_ptr(watch), (&raw const here).addr() - THREAD_STACK_BYTES)));
        Self { _watch: watch.clone(), _of_this_thread: std::marker::PhantomData }
    }
}

impl Drop for CrashGuard {
    fn drop(&mut self) {
        GUARDED.set(None);
    }
}

fn install_handler(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and `handle` has the signature that SA_SIGINFO asks for. Rust gives each
    // of its threads the second stack that SA_ONSTACK uses.
    unsafe {
        let [mut action, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handle as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        libc::sigaction(signal, &raw const action, &raw mut earlier);
        earlier
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, and a guard keeps its watch alive while it is in GUARDED.
    let (address, guarded) = unsafe { ((*info).si_addr().addr(), GUARDED.get().map(|(watch, end)| (&*watch, end))) };
    if let Some((watch, stack_end)) = guarded {
        let heap = watch.heap.get().map_or(0..0, |heap| heap.addresses());
        // SAFETY: as above. A wild pointer can be reported with no address, but then not as an unmapped one.
        let is_unmapped = unsafe { (*info).si_code } == 1;
        let trap = match address {
            ..4096 if is_unmapped => Some(Trap::Null),
            _ if heap.contains(&address) => Some(Trap::Revoked),
            _ if address.abs_diff(stack_end) < MARGIN => Some(Trap::Overflow),
            _ => None,
        };
        if let Some(trap) = trap {
            let stack = (stack_end + MARGIN).next_multiple_of(MARGIN);
            [heap, stack..stack + THREAD_STACK_BYTES - 3 * MARGIN].into_iter().for_each(release);
            watch.trapped.set(trap).ok();
            abandon_thread();
        }
    }
    // The fault comes again at once, to whoever had the signal before.
    for (known, earlier) in
        SIGNALS.iter().zip(EARLIER.get().into_iter().flatten()).filter(|(known, _)| **known == signal)
    {
        // SAFETY: it is what `sigaction` gave.
        unsafe { libc::sigaction(*known, earlier, std::ptr::null_mut()) };
    }
}

fn release(range: Range<usize>) {
    // SAFETY: only the thread that ends here has used these pages, and they stay mapped.
    unsafe { libc::madvise(std::ptr::without_provenance_mut(range.start), range.len(), libc::MADV_DONTNEED) };
}

/// With no destructor run, since they would call into QuickJS.
fn abandon_thread() -> ! {
    loop {
        // SAFETY: both calls may be made in a signal handler. The first ends only this thread.
        unsafe {
            #[cfg(target_os = "linux")]
            libc::syscall(libc::SYS_exit, 0);
            libc::pause();
        }
    }
}
