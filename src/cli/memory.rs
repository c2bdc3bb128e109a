//! The allocator, and how rbolt ends when memory runs out: with one error and status 1.
//!
//! Nothing has to be cleaned up then. Output files have no names until they are committed, and the scratch folder of
//! `pgo` is removed by its guard process.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use memmap2::MmapMut;
use mimalloc::MiMalloc;

const MESSAGE: &[u8] = b"BOLT-ERROR: out of memory; raise the limit, or try a lower -thread-count\n";
/// More than a thread's stack, which is the largest mapping whose failure is a panic.
const PROBE_SIZE: usize = 8 << 20;

/// Lifting makes millions of small, short-lived allocations on every thread, which mimalloc is fast at. Stable Rust has
/// no hook for a failed allocation, so this wrapper looks for one.
pub struct Allocator;

// SAFETY: every block comes from and goes back to an allocator that keeps the contract, and no call unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        if new_size >= layout.size() - layout.size() / 8 {
            // SAFETY: the caller keeps the same contract.
            return or_exit(unsafe { MiMalloc.realloc(block, layout, new_size) });
        }
        // mimalloc gives nothing back from a block that shrinks by less than half, as most kept vectors do.
        // SAFETY: the caller promises that the new size is valid for this alignment, and that `block` has `layout`. So it
        // holds the bytes that are copied, and the new block is apart from it.
        unsafe {
            let smaller = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
            smaller.copy_from_nonoverlapping(block, new_size);
            self.dealloc(block, layout);
            smaller
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[inline]
fn or_exit(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        exit_out_of_memory();
    }
    block
}

/// Has freed memory given back to the system after a tenth of a second, and not a whole one. Instrumenting reaches its
/// peak while it makes and drops large tables, which this lowers by 6%. Optimizing would only take more page faults.
pub fn give_back_sooner() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 100);
}

/// The allocator has turned huge pages off for this process, and a user's command would inherit that.
pub fn allow_huge_pages() {
    let _ = rustix::thread::disable_transparent_huge_pages(false);
}

/// Covers the memory that does not come from the allocator. The standard library panics if it cannot map a new
/// thread's signal stack, and the C library aborts if it cannot register a thread's destructors. Any other panic or
/// abort is a bug, and is reported as usual.
pub fn catch_other_failures() -> std::io::Result<()> {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        exit_if_exhausted();
        report_panic(panic);
    }));
    // SAFETY: the handler makes only system calls and atomic operations.
    unsafe { signal_hook::low_level::register(signal_hook::consts::SIGABRT, on_abort) }?;
    Ok(())
}

fn on_abort() {
    exit_if_exhausted();
    let _ = signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGABRT);
}

fn exit_if_exhausted() {
    if MmapMut::map_anon(PROBE_SIZE).is_err() {
        exit_out_of_memory();
    }
}

/// Returns only to the first thread that calls it, which must then report its error and end the process. Several
/// threads may run out of memory at once, and only one error is printed.
pub fn claim_exit() {
    static REPORTER: AtomicI32 = AtomicI32::new(0);
    let this_thread = rustix::thread::gettid().as_raw_nonzero().get();
    if REPORTER.compare_exchange(0, this_thread, SeqCst, SeqCst).is_err_and(|first| first != this_thread) {
        loop {
            std::thread::sleep(Duration::MAX);
        }
    }
}

/// Allocates nothing and takes no lock, because the caller may be anywhere.
#[cold]
fn exit_out_of_memory() -> ! {
    claim_exit();
    let _ = rustix::io::write(std::io::stderr(), MESSAGE);
    signal_hook::low_level::exit(1)
}
