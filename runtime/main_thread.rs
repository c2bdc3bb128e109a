//! Lets one thread count without the bus lock, which is most of what a counter costs.
//!
//! The main thread has a copy of the counters that nothing else writes to. It is told from other threads by its
//! stack, which lies above all other memory: the *gate* holds the lowest stack pointer that can be its own. The gate
//! is zero, and so shut, before start-up and in a forked child.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::shared::format::{CACHE_BITS, CACHE_ENTRY_SIZE, Field, GATE_SIZE, MAIN_THREAD_SIZE};
use crate::system::Memory;

/// The kernel leaves at least twice this free below the main stack.
const STACK_REACH: usize = 64 << 20;
/// Scatters the sum of a site and a target over the cache.
pub const SCATTER: u32 = 0x61c8_8647;

fn gate() -> usize {
    crate::loaded(Field::State) + 3 * crate::tables().get(Field::StateSize) as usize
}

/// `stack` is an address in the main thread's own stack. If anything is unusual, the gate stays shut.
pub fn open_gate(stack: usize) {
    let Ok(memory) = Memory::private(MAIN_THREAD_SIZE) else { return };
    let limit = stack.saturating_sub(STACK_REACH);
    // An emulator may put later mappings, and so other threads' stacks, above this one.
    if (memory.words().as_ptr() as usize) < limit && memory.wipe_on_fork() {
        // Subtracting the stack pointer from this overflows if that is above the limit, and from zero it never does.
        memory.words().iter().take(1).for_each(|gate| gate.store(limit as u64 | 1 << 63, Relaxed));
        // SAFETY: rbolt has reserved that much there, and nothing has written to it.
        unsafe { memory.move_to(gate()) };
    }
}

/// Notes which of the main thread's counts an indirect call or jump adds to. Only that thread may call this.
pub fn remember(site: usize, target: usize, count: usize) {
    let index = (site.wrapping_add(target) as u32).wrapping_mul(SCATTER) >> (32 - CACHE_BITS);
    // SAFETY: the cache has that many entries, and follows the gate.
    let entry = unsafe { &*((gate() + GATE_SIZE + index as usize * CACHE_ENTRY_SIZE) as *const [AtomicUsize; 3]) };
    // A signal handler must not find half an entry.
    for (word, value) in [(0, 0), (1, target), (2, count), (0, site)] {
        entry[word].store(value, core::sync::atomic::Ordering::Release);
    }
}
