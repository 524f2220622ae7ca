//! A JavaScript heap that can be copied and restored, byte for byte.
//!
//! It is one reservation of address space. The allocator's own state lies at its start, so that a copy of the used
//! part is the whole state of a QuickJS runtime. That holds as long as no JavaScript value made after the copy owns
//! Rust memory, and Rust keeps no such value.
#![expect(unsafe_code, reason = "this is an allocator")]

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use dlmalloc::Dlmalloc;
use memmap2::{MmapOptions, MmapRaw};

use crate::guard::Watch;

/// The heap grows in small steps, because a snapshot also copies the unused space at the top.
const GROWTH_BYTES: usize = 8 * 1024;
const STATE_BYTES: usize = size_of::<Dlmalloc<Space>>().next_multiple_of(4096);
/// The header before each block holds the block's size, padded to keep the block aligned.
const HEADER_BYTES: usize = 16;
const CACHE_LINE_BYTES: usize = 64;
/// This is about as much as a core's own cache holds.
const WARMED_BYTES_MAX: usize = 1024 * 1024;

pub(crate) struct Heap {
    memory: MmapRaw,
}

pub(crate) struct Snapshot(Box<[u8]>);

/// The part of the reservation that the allocator has taken so far.
struct Space {
    start: *mut u8,
    used: Cell<usize>,
    capacity: usize,
}

// SAFETY: the pointer is to the reservation that holds this value, which any thread may use.
unsafe impl Send for Space {}

// SAFETY: `alloc` returns each byte of the reservation at most once, and no memory is ever freed.
unsafe impl dlmalloc::Allocator for Space {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let used = self.used.get();
        if size > self.capacity - used {
            return (ptr::null_mut(), 0, 0);
        }
        self.used.set(used + size);
        (self.start.wrapping_add(used), size, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    /// The memory above a restored snapshot still holds what the last run wrote.
    fn allocates_zeros(&self) -> bool {
        false
    }

    fn page_size(&self) -> usize {
        4096
    }
}

impl Heap {
    pub fn reserve(bytes: usize) -> std::io::Result<Arc<Self>> {
        let capacity = STATE_BYTES + bytes;
        let memory = MmapRaw::from(MmapOptions::new().len(capacity).no_reserve_swap().map_anon()?);
        // A huge page would make each small sandbox cost two megabytes. Not every kernel has them.
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::NoHugePage).ok();
        let space = Space { start: memory.as_mut_ptr(), used: Cell::new(STATE_BYTES), capacity };
        let mut allocator = Dlmalloc::new_with_allocator(space);
        assert!(allocator.set_granularity(GROWTH_BYTES));
        // SAFETY: the reservation is page-aligned, and its first STATE_BYTES are reserved for the allocator.
        unsafe { memory.as_mut_ptr().cast::<Dlmalloc<Space>>().write(allocator) };
        Ok(Arc::new(Self { memory }))
    }

    pub fn addresses(&self) -> std::ops::Range<usize> {
        self.memory.as_ptr().addr()..self.memory.as_ptr().addr() + self.memory.len()
    }

    /// Makes every later access to the heap cause a fault.
    pub fn revoke(&self) {
        // SAFETY: the range is this reservation, which holds nothing that is dropped.
        unsafe { libc::mprotect(self.memory.as_mut_ptr().cast(), self.memory.len(), libc::PROT_NONE) };
    }

    fn allocator(&self) -> *mut Dlmalloc<Space> {
        self.memory.as_mut_ptr().cast()
    }

    /// # Safety
    /// The runtime on this heap must not be in use.
    pub unsafe fn used_bytes(&self) -> usize {
        // SAFETY: nothing else refers to the allocator, as the caller promises.
        unsafe { (*self.allocator()).allocator().used.get() }
    }

    /// Reads a small heap into the processor's cache. A sequential read is several times faster than letting QuickJS
    /// load the heap by following pointers. Prefetch instructions help far less, because the processor drops most of
    /// them.
    ///
    /// # Safety
    /// The runtime on this heap must not be in use.
    pub unsafe fn warm(&self) {
        // SAFETY: the caller promises that the runtime is not in use, and the used part is mapped.
        unsafe {
            let used = Some(self.used_bytes()).filter(|used| *used <= WARMED_BYTES_MAX).unwrap_or(0);
            (0..used).step_by(CACHE_LINE_BYTES).for_each(|offset| _ = self.memory.as_ptr().add(offset).read_volatile());
        }
    }

    /// # Safety
    /// The runtime on this heap must not be in use.
    pub unsafe fn snapshot(&self) -> Snapshot {
        // SAFETY: the range is mapped, and nothing is writing to it.
        Snapshot(unsafe { std::slice::from_raw_parts(self.memory.as_ptr(), self.used_bytes()) }.into())
    }

    /// # Safety
    /// The snapshot must be of this heap, the runtime must not be in use, and Rust must hold exactly the JavaScript
    /// values that it held when the snapshot was taken.
    pub unsafe fn restore(&self, snapshot: &Snapshot) {
        // SAFETY: the snapshot is no longer than the reservation that it was copied from.
        unsafe { ptr::copy_nonoverlapping(snapshot.0.as_ptr(), self.memory.as_mut_ptr(), snapshot.0.len()) };
    }
}

impl Snapshot {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

/// The allocator through which QuickJS uses a heap. The runtime's lock prevents concurrent calls.
pub(crate) struct HeapAllocator {
    pub heap: Arc<Heap>,
    pub watch: Arc<Watch>,
}

impl HeapAllocator {
    /// Allocates `size` bytes, or returns null. `old` is the block to reallocate, or null for a new block.
    unsafe fn resize(&mut self, old: *mut u8, size: usize) -> *mut u8 {
        // Refusing memory stops a native function that never checks for interrupts.
        if !self.watch.may_allocate() {
            return ptr::null_mut();
        }
        let total = size.saturating_add(HEADER_BYTES);
        // SAFETY: only this value uses the allocator while the runtime is in use, and `old` came from it.
        unsafe {
            let allocator = &mut *self.heap.allocator();
            let block = match old.is_null() {
                true => allocator.c_malloc(total),
                false => allocator.c_realloc(old.sub(HEADER_BYTES), total),
            };
            if block.is_null() {
                self.watch.ran_out_of_memory();
                return block;
            }
            block.cast::<usize>().write(size);
            block.add(HEADER_BYTES)
        }
    }
}

// SAFETY: blocks are at least as large as requested, are aligned to 16 bytes, and have their size in a header.
unsafe impl rquickjs::allocator::Allocator for HeapAllocator {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        // SAFETY: there is no old block.
        unsafe { self.resize(ptr::null_mut(), size) }
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        let bytes = count.saturating_mul(size);
        let block = self.alloc(bytes);
        if !block.is_null() {
            // SAFETY: the block has that many bytes.
            unsafe { block.write_bytes(0, bytes) };
        }
        block
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        // SAFETY: the caller got the block from this allocator.
        unsafe { (*self.heap.allocator()).c_free(block.sub(HEADER_BYTES)) }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: the caller got the block from this allocator, or it is null.
        unsafe { self.resize(block, size) }
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        // SAFETY: the caller got the block from this allocator, which wrote its size there.
        unsafe { block.sub(HEADER_BYTES).cast::<usize>().read() }
    }
}
