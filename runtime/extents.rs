//! The addresses of the spill tables and the shards, which `shared/directory.rs` describes.
//!
//! Forked processes can share only what was mapped before the fork, so the addresses of all the extents are reserved at
//! start-up. They are inaccessible, and so take no memory even under `mlockall`, until a process *opens* them. In
//! continuous mode they map what lies beyond the end of the counter file, and handing one out extends the file.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::paths::PATH_SIZE;
use crate::shared::format::{Field, Flag};
use crate::shared::tables::Tables;
use crate::system::{self, Errno, File, Memory, Status};
use crate::{collector, continuous};

/// Limits the spill tables to 128 MiB, which is room for eight million targets.
const MOST_SPILL_WORDS: usize = 1 << 24;
/// If the process has a limit on its address space, the spill tables get at most this fraction of it, and so do shards.
const LIMIT_DIVISOR: usize = 64;

/// The values of [`Extents::user`] that are no thread's id.
const NOBODY: u64 = 0;
const SEVERAL: u64 = u64::MAX - 1;
const RELEASED: u64 = u64::MAX;

/// One process's view of the extents.
#[repr(C)]
pub struct Extents {
    start: AtomicUsize,
    /// How many words are reserved. If writes are incremental, as many follow for what has been written of each.
    capacity: AtomicUsize,
    /// How many of those words shards may take between them.
    shard_capacity: AtomicUsize,
    /// How many words this process has made accessible.
    opened: AtomicUsize,
    /// The only thread that has used them, or [`NOBODY`], [`SEVERAL`] or [`RELEASED`].
    user: AtomicU64,
    /// The address of the counter file's path, or 0, and the identity of the file that is mapped.
    path: AtomicUsize,
    identity: AtomicU64,
}

fn most_words() -> usize {
    system::address_space_limit() / LIMIT_DIVISOR / 8
}

/// Enough words for each site to reach every function and label, with the tables half empty.
fn spill_capacity(tables: Tables<'_>) -> usize {
    let targets = tables.function_count() + tables.list(Field::EntryPoints).len() / 16 + 1;
    let wanted = tables.site_count().saturating_mul(targets).saturating_mul(4);
    let most = MOST_SPILL_WORDS.min(most_words());
    let (mut total, mut next) = (0, 2 * tables.get(Field::Overflow) as usize);
    while total < wanted && total + next <= most {
        total += next;
        next *= 2;
    }
    total
}

impl Extents {
    /// If this fails, the user is told when a target first needs the room.
    pub fn reserve_in_memory(&self, tables: Tables<'_>) {
        self.path.store(0, Relaxed);
        self.reserve(tables, None, 0);
    }

    /// `used` is how many words of extents the file has already.
    pub fn reserve_in_file(&self, tables: Tables<'_>, file: &File, status: &Status, full_path: Memory, used: usize) {
        self.path.store(full_path.leak(), Relaxed);
        self.identity.store(status.identity(), Relaxed);
        self.reserve(tables, Some(file), used);
    }

    fn reserve(&self, tables: Tables<'_>, file: Option<&File>, used: usize) {
        let offset = file.map_or(0, |_| continuous::least_size(tables));
        let (spill, page) = (spill_capacity(tables), 4096 / 8);
        let wanted = crate::shards::wanted_words(tables).min(most_words() / page * page);
        self.opened.store(0, Relaxed);
        self.capacity.store(0, Relaxed);
        // Strict accounting of memory may refuse the larger size. An earlier run's shards may lie among the spill tables.
        for (capacity, for_shards) in [(spill + wanted, wanted), (spill + used, 0), (spill, 0)] {
            let map = |hint| Memory::reserved(file, offset, 8 * capacity * self.copies(), hint);
            let memory = if for_shards > 0 { crate::shards::map_in_reach(map) } else { map(0) };
            if let Ok(memory) = memory {
                self.start.store(memory.leak(), Relaxed);
                self.shard_capacity.store(for_shards, Relaxed);
                return self.capacity.store(capacity, Release);
            }
        }
    }

    fn copies(&self) -> usize {
        if crate::has(Flag::Incremental) && self.path.load(Relaxed) == 0 { 2 } else { 1 }
    }

    #[cfg(target_arch = "x86_64")]
    pub fn start(&self) -> usize {
        self.address(0)
    }

    #[cfg(target_arch = "x86_64")]
    pub fn shard_capacity(&self) -> usize {
        self.shard_capacity.load(Relaxed)
    }

    /// Says that a thread is about to use the extents, or with `None` that any may from now on. It must not if this
    /// gives `false`.
    pub fn admit(&self, thread: Option<u64>) -> bool {
        let thread = thread.unwrap_or(SEVERAL);
        let update = |user| match user {
            RELEASED | SEVERAL => None,
            NOBODY => Some(thread),
            _ => (user != thread).then_some(SEVERAL),
        };
        self.user.fetch_update(AcqRel, Acquire, update) != Err(RELEASED)
    }

    /// Makes the first `len` words accessible, and gives them. They must have been handed out, and the caller admitted.
    pub fn open(&self, len: usize) -> Result<&'static [AtomicU64], Errno> {
        if len > self.opened.load(Acquire) {
            if len > self.capacity.load(Acquire) {
                return Err(Errno::NO_MEMORY);
            }
            // SAFETY: each range lies within the reservation.
            (0..self.copies()).try_for_each(|copy| unsafe { system::make_accessible(self.address(copy), 8 * len) })?;
            self.opened.fetch_max(len, Release);
        }
        Ok(self.copy(0, len))
    }

    /// Hands out so many words of zeros, and gives their offset. `used` is the directory's count of such words.
    pub fn allocate(&self, used: &AtomicU64, words: usize) -> Result<usize, Errno> {
        loop {
            let start = used.load(Acquire);
            let end = start as usize + words;
            if end > self.capacity.load(Acquire) {
                return Err(Errno::NO_MEMORY);
            }
            // The file grows first, so that `used` never covers a page that would raise SIGBUS.
            self.extend_file(end)?;
            if used.compare_exchange(start, end as u64, AcqRel, Acquire).is_ok() {
                return Ok(start as usize);
            }
        }
    }

    fn extend_file(&self, len: usize) -> Result<(), Errno> {
        let path = self.path.load(Relaxed);
        if path == 0 {
            return Ok(());
        }
        // SAFETY: `reserve_in_file` was given that much memory, which stays mapped until the extents are released.
        let file = collector::open(unsafe { core::slice::from_raw_parts(path as *const u8, PATH_SIZE) })?;
        if file.status()?.identity() != self.identity.load(Relaxed) {
            return Err(Errno::NOT_FOUND);
        }
        file.reserve(continuous::least_size(crate::tables()) + 8 * len)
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
        // SAFETY: the callers ask only for words that are open. Those stay mapped for as long as an admitted thread may
        // use them, and are only used atomically.
        unsafe { core::slice::from_raw_parts(self.address(copy) as *const AtomicU64, len) }
    }

    /// Gives the addresses back when a library is unloaded, after calling `leave`. They stay if another thread has used
    /// them, because the same hook runs when the process exits, and that thread may then still be counting.
    pub fn release(&self, leave: impl FnOnce()) {
        let this = system::thread_id();
        let update = |user| (user == NOBODY || user == this).then_some(RELEASED);
        if self.user.fetch_update(AcqRel, Acquire, update).is_err() {
            return;
        }
        leave();
        let size = 8 * self.capacity.load(Relaxed) * self.copies();
        for (start, size) in [(self.start.load(Relaxed), size), (self.path.load(Relaxed), PATH_SIZE)] {
            if start != 0 {
                // SAFETY: it was leaked with this size, nothing refers to it, and `admit` now refuses.
                drop(unsafe { Memory::reclaim(start, size) });
            }
        }
    }
}
