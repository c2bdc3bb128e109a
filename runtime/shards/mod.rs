//! Gives each thread a shard, in which it counts without the bus lock.
//!
//! A counter is `incq %gs:counter(%rip)`, and a thread's GS base is the distance from the shared counters to its shard.
//! One instruction cannot be split by a signal. Linux leaves GS to programs, and few use it.
//!
//! A new thread or a forked child inherits the base, so instrumented code calls `rbolt_arrive` wherever control may
//! arrive from code that is not instrumented. That looks the base up in a table of the thread pointers that have
//! shards, which a forked child finds empty, and calls [`arrive`] unless it finds its own.
//!
//! If anything else uses GS, or a thread cannot get a shard, [`locking`] turns every counter of this file into a locked
//! increment of the shared counters, for the rest of the process's life. That is slower, and just as exact.

mod locking;
mod owners;
mod segments;

use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::counters::Counters;
use crate::shared::directory::{Directory, MOST_SHARDS};
use crate::shared::format::{Field, Flag};
use crate::shared::tables::Tables;
use crate::system::{self, Errno, Memory};

/// Limits all the shards together to 1 GiB.
const MOST_WORDS: usize = 1 << 27;
/// The table of threads has a word for each value of the third and fourth bytes of a base. No two shards share one,
/// because each has over 64 KiB.
const THREADS_SIZE: usize = 8 << 16;
const PAGE_SIZE: usize = 4096;

/// Assembly reads the public fields.
#[repr(C)]
pub struct State {
    /// The address of the cache of [`crate::targets`]. Sites find it in the first of the private words.
    pub cache: AtomicUsize,
    /// The distance from an entry of that cache to its slot's count.
    pub cache_to_count: AtomicUsize,
    /// The address of the table of threads. It is 0 whenever threads have no shards: before start-up, once the counters
    /// are locked, and after a library's end.
    pub threads: AtomicUsize,
    /// Whether the counters have been locked.
    pub is_locked: AtomicUsize,
    /// The first thread that ran instrumented code while there were no shards, or 0.
    lone_thread: AtomicU64,
    /// The address of the table of threads, for as long as that is mapped.
    threads_mapping: AtomicUsize,
    /// The number of the shard that a thread of this process took last.
    latest_shard: AtomicUsize,
    locking: locking::State,
}

fn state() -> &'static State {
    &crate::private().shards
}

/// The two lists that follow the tables, as `shared/format.rs` describes them: functions, and increments.
fn lists() -> [&'static [u8]; 2] {
    let mut size = crate::tables().0.as_ptr_range().end.cast::<usize>();
    [(); 2].map(|()| {
        // SAFETY: only a file with shards has a use for them, and rbolt has put each there after its size.
        let list = unsafe { core::slice::from_raw_parts(size.add(1).cast::<u8>(), size.read_unaligned()) };
        size = list.as_ptr_range().end.cast();
        list
    })
}

/// How many words of extents to reserve for shards.
pub fn wanted_words(tables: Tables<'_>) -> usize {
    let is_wanted = crate::has(Flag::Sharded) && segments::gs_base() == Some(0) && segments::are_bases_readable();
    if is_wanted { MOST_WORDS.min(MOST_SHARDS * Directory::of(tables).shard_words()) } else { 0 }
}

/// Maps the extents above the counters, by calling `map` with a hint. A base that leads downwards would work, but
/// ptrace refuses to set the registers of a thread that has one, which would break debuggers.
pub fn map_in_reach(map: impl Fn(usize) -> Result<Memory, Errno>) -> Result<Memory, Errno> {
    /// The main stack starts within 16 GiB of the top of the address space, and this leaves it 4 GiB more.
    const BELOW_STACK: usize = (1 << 47) - (20 << 30);
    let is_above = |memory: &Memory| memory.addresses().start > crate::loaded(Field::State);
    let first = map(0)?;
    if is_above(&first) {
        return Ok(first);
    }
    // A library lies above all later mappings, but address randomization leaves a gap between it and the stack.
    let len = first.addresses().len();
    drop(first);
    (1..=8).filter_map(|tries| map(BELOW_STACK - tries * len).ok()).find(is_above).ok_or(Errno::NO_MEMORY)
}

/// Whether instrumented code may have run before start-up.
pub fn may_have_counted() -> bool {
    !crate::has(Flag::Sharded) || state().lone_thread.load(Relaxed) != 0
}

/// Lets threads take shards from now on, or else locks the counters.
pub fn start(are_counters_shared: bool) {
    let state = state();
    locate_cache();
    if !crate::has(Flag::Sharded) || state.is_locked.load(Acquire) != 0 {
        return;
    }
    let has_room = are_counters_shared && crate::private().extents.shard_capacity() > 0;
    let threads = has_room.then(|| Memory::private(THREADS_SIZE).ok().filter(Memory::wipe_on_fork)).flatten();
    let Some(threads) = threads.map(Memory::leak) else { return locking::lock(segments::gs_base() != Some(0)) };
    state.threads_mapping.store(threads, Relaxed);
    state.threads.store(threads, Release);
    // A library that starts later must see that GS is taken.
    arrive();
}

/// Gives GS back, before a library's extents go. No other thread has had a shard.
pub fn stop() {
    let threads = state().threads_mapping.swap(0, Relaxed);
    if threads != 0 {
        state().threads.store(0, Release);
        if is_own(segments::read_gs_base()) {
            segments::write_gs_base(0);
        }
        // SAFETY: `start` leaked it, and its address has just been withdrawn.
        drop(unsafe { Memory::reclaim(threads, THREADS_SIZE) });
    }
}

/// Whether a GS base leads to one of this file's shards.
fn is_own(base: usize) -> bool {
    let counters = Counters::new(crate::tables());
    let offset = base.wrapping_add(crate::loaded(Field::State)).wrapping_sub(crate::private().extents.start());
    let is_at_offset = |shard: Range<usize>| 8 * shard.start.wrapping_sub(counters.words.len()) == offset;
    counters.directory().shards(|index| counters.word(index)).any(is_at_offset)
}

/// Makes sure that the calling thread can count exactly.
pub extern "C" fn arrive() {
    let threads = state().threads.load(Acquire);
    if state().is_locked.load(Acquire) != 0 {
        return;
    } else if threads == 0 {
        return arrive_without_shards();
    }
    let inherited = segments::read_gs_base();
    if inherited != 0 && !is_own(inherited) {
        return locking::lock(true);
    }
    let Some(shard) = owners::shard_of_caller(Counters::new(crate::tables())) else { return locking::lock(false) };
    let base = shard.as_ptr() as usize - crate::loaded(Field::State);
    // SAFETY: the table has that many words, and stays for as long as a thread has a shard.
    let word = unsafe { &*(threads as *const AtomicUsize).add(((base >> 16) as u16).swap_bytes().into()) };
    // `rbolt_arrive` adds both bases and 1 to this with `lea`, and tests for 0 with `jrcxz`. Neither changes the flags.
    word.store(!base.wrapping_add(segments::read_fs_base()), Relaxed);
    segments::write_gs_base(base);
}

/// With a base of 0, one thread can count in the shared counters without a lock.
fn arrive_without_shards() {
    locate_cache();
    let (thread, is_gs_taken) = (system::thread_id(), segments::gs_base() != Some(0));
    let first = state().lone_thread.compare_exchange(0, thread, AcqRel, Acquire).err().unwrap_or(thread);
    if is_gs_taken || first != thread {
        locking::lock(is_gs_taken);
    }
}

/// Tells sites where the cache is. It must run before any of them does.
fn locate_cache() {
    let first_count = crate::loaded(Field::State) + 8 * (crate::tables().get(Field::Counters) as usize + 1);
    state().cache_to_count.store(first_count.wrapping_sub(crate::targets::cache()), Relaxed);
    state().cache.store(crate::targets::cache(), Release);
}

/// Where an indirect call may enter this function, if it needs no check there and none after the return.
pub fn past_check(target: usize) -> Option<usize> {
    let code = crate::loaded(Field::CodeStart);
    let (offset, functions) = (u32::try_from(target.wrapping_sub(code)).ok()?, lists()[0].as_chunks().0.as_chunks().0);
    let index = functions.binary_search_by_key(&offset, |&[pointer, _]| u32::from_le_bytes(pointer)).ok()?;
    functions.get(index).map(|&[_, entry]| code + u32::from_le_bytes(entry) as usize)
}
