//! Room for the indirect targets that find no place in the overflow table.
//!
//! A table cannot be rehashed while other threads and processes count in it. So it is followed by *spill tables*, the
//! first of its own size and each later one of twice the last, and a key goes to the first table that has room for it.
//!
//! Forked processes can share only what was mapped before the fork, so the addresses of all the tables are reserved at
//! start-up. They are inaccessible, and so take no memory even under `mlockall`, until a process *opens* a table. In
//! continuous mode they map what lies beyond the end of the counter file, and opening a table extends the file.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::paths::PATH_SIZE;
use crate::shared::format::{Field, Flag};
use crate::shared::tables::Tables;
use crate::system::{self, Errno, File, Memory, Mode, Status};
use crate::{continuous, messages};

/// Limits the reserved addresses to 128 MiB for each copy, which is room for eight million targets.
const MOST_WORDS: usize = 1 << 24;
/// If the process has a limit on its address space, each copy gets at most this fraction of it.
const LIMIT_DIVISOR: usize = 64;

const UNUSED: usize = 0;
const IN_USE: usize = 1;
const RELEASED: usize = 2;

/// One process's view of the spill tables.
#[repr(C)]
pub struct Spill {
    start: AtomicUsize,
    /// How many words are reserved. If writes are incremental, as many follow for what has been written of each.
    capacity: AtomicUsize,
    /// How many of them this process has made accessible.
    opened: AtomicUsize,
    /// [`UNUSED`], [`IN_USE`] or [`RELEASED`].
    usage: AtomicUsize,
    /// The address of the counter file's path, or 0, and the identity of the file that is mapped.
    path: AtomicUsize,
    identity: AtomicU64,
    /// How many words the counter file had room for at start-up.
    in_file: AtomicUsize,
    /// Whether the user has been told that a table could not be opened. After that, none is tried again.
    has_failed: AtomicUsize,
}

/// Enough words for each site to reach every function and label, with the tables half empty.
fn capacity(tables: Tables<'_>) -> usize {
    let targets = tables.function_count() + tables.list(Field::EntryPoints).len() / 16 + 1;
    let wanted = tables.site_count().saturating_mul(targets).saturating_mul(4);
    let most = MOST_WORDS.min(system::address_space_limit() / LIMIT_DIVISOR / 8);
    let (mut total, mut next) = (0, 2 * tables.get(Field::Overflow) as usize);
    while total < wanted && total + next <= most {
        total += next;
        next *= 2;
    }
    total
}

/// If this fails, the user is told when a target first needs the room.
pub fn reserve_in_memory(tables: Tables<'_>) {
    let (spill, capacity) = (&crate::private().spill, capacity(tables));
    spill.path.store(0, Relaxed);
    spill.adopt(Memory::reserved(None, 0, 8 * capacity * spill.copies()), capacity);
}

pub fn reserve_in_file(tables: Tables<'_>, file: &File, status: &Status, full_path: Memory) {
    let (spill, capacity, offset) = (&crate::private().spill, capacity(tables), continuous::least_size(tables));
    spill.path.store(full_path.leak(), Relaxed);
    spill.identity.store(status.identity(), Relaxed);
    spill.in_file.store(status.size().saturating_sub(offset) / 8, Relaxed);
    spill.adopt(Memory::reserved(Some(file), offset, 8 * capacity), capacity);
}

impl Spill {
    fn adopt(&self, memory: Result<Memory, Errno>, capacity: usize) {
        let capacity = if memory.is_ok() { capacity } else { 0 };
        self.opened.store(0, Relaxed);
        self.has_failed.store(0, Relaxed);
        self.start.store(memory.map_or(0, Memory::leak), Relaxed);
        self.capacity.store(capacity, Release);
    }

    fn copies(&self) -> usize {
        if crate::has(Flag::Incremental) && self.path.load(Relaxed) == 0 { 2 } else { 1 }
    }

    /// Opens the tables that make up the first `len` words, and gives those words.
    pub fn open(&self, len: usize) -> Option<&'static [AtomicU64]> {
        if len > self.opened.load(Acquire) {
            let is_released = self.usage.compare_exchange(UNUSED, IN_USE, Relaxed, Relaxed) == Err(RELEASED);
            if is_released || self.has_failed.load(Relaxed) != 0 {
                return None;
            }
            if let Err(errno) = self.make_accessible(len) {
                if self.has_failed.swap(1, Relaxed) == 0 {
                    messages::cannot(b"record any more indirect targets for", crate::tables().list(Field::Path), errno);
                }
                return None;
            }
            self.opened.fetch_max(len, Release);
        }
        Some(self.copy(0, len))
    }

    /// What has been written of each word that is open, or nothing if writes are not incremental.
    pub fn written(&self) -> &'static [AtomicU64] {
        if self.copies() == 2 { self.copy(1, self.opened.load(Acquire)) } else { &[] }
    }

    fn address(&self, copy: usize) -> usize {
        self.start.load(Relaxed) + 8 * copy * self.capacity.load(Relaxed)
    }

    fn copy(&self, copy: usize, len: usize) -> &'static [AtomicU64] {
        if len == 0 {
            return &[];
        }
        // SAFETY: the callers ask only for words that are open. Those are never unmapped, and only used atomically.
        unsafe { core::slice::from_raw_parts(self.address(copy) as *const AtomicU64, len) }
    }

    fn make_accessible(&self, len: usize) -> Result<(), Errno> {
        if len > self.capacity.load(Acquire) {
            return Err(Errno::NO_MEMORY);
        }
        let path = self.path.load(Relaxed);
        if path != 0 && len > self.in_file.load(Relaxed) {
            // SAFETY: `reserve_in_file` was given that much memory, which stays mapped while the tables are in use.
            let file =
                File::open(unsafe { core::slice::from_raw_parts(path as *const u8, PATH_SIZE) }, Mode::Existing)?;
            if file.status()?.identity() != self.identity.load(Relaxed) {
                return Err(Errno::NOT_FOUND);
            }
            file.reserve(continuous::least_size(crate::tables()) + 8 * len)?;
        }
        // SAFETY: each range lies within the reservation.
        (0..self.copies()).try_for_each(|copy| unsafe { system::make_accessible(self.address(copy), 8 * len) })
    }

    /// Gives the addresses back when a library is unloaded. Tables that are in use stay, because the same hook runs
    /// when the process exits, and other threads may then still be counting.
    pub fn release(&self) {
        if self.usage.compare_exchange(UNUSED, RELEASED, Relaxed, Relaxed).is_err() {
            return;
        }
        let size = 8 * self.capacity.load(Relaxed) * self.copies();
        for (start, size) in [(self.start.load(Relaxed), size), (self.path.load(Relaxed), PATH_SIZE)] {
            if start != 0 {
                // SAFETY: it was leaked with this size, nothing refers to it, and `open` now refuses.
                drop(unsafe { Memory::reclaim(start, size) });
            }
        }
    }
}
