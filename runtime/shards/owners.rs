//! Which thread has which shard.
//!
//! A thread never gives its shard back, because nothing tells the runtime of its end. A new thread instead takes over
//! the shard of one that has gone, counts and all. So there are only as many shards as threads that ran at one time.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::arch::number;
use crate::counters::Counters;
use crate::shared::directory::MOST_SHARDS;
use crate::system::{self, Errno, Status};

/// A thread's id in the lower half, and its PID namespace in the upper. Several containers may share a counter file.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Owner(u64);

impl Owner {
    const NOBODY: Self = Self(0);

    fn caller(thread: u64) -> Self {
        let namespace = Status::of_target(b"/proc/self/ns/pid\0").map_or(0, |status| status.identity());
        Self(namespace << 32 | thread)
    }

    /// `kill` cannot reach a thread of another namespace, so it is taken to be alive.
    fn has_gone(self, caller: Self) -> bool {
        const NO_SUCH_PROCESS: Errno = Errno(3);
        // SAFETY: signal 0 is never sent.
        self.0 >> 32 == caller.0 >> 32
            && unsafe { system::call(number::KILL, [self.0 as u32 as usize, 0, 0, 0, 0, 0]) } == Err(NO_SUCH_PROCESS)
    }
}

/// The shard that the calling thread has, or else one that it now takes. `None` if there is no room for another.
pub fn shard_of_caller(counters: Counters<'static>) -> Option<&'static [AtomicU64]> {
    let (extents, directory, thread) = (&crate::private().extents, counters.directory(), system::thread_id());
    if !extents.admit(Some(thread)) {
        return None;
    }
    let (caller, words) = (Owner::caller(thread), directory.shard_words());
    let most = MOST_SHARDS.min(extents.shard_capacity() / words);
    let owner_of = |number| Owner(counters.word(directory.owner(number)));
    let take = |&number: &usize| {
        let (owner, entry) = (owner_of(number), counters.words.get(directory.owner(number)));
        (owner == Owner::NOBODY || owner.has_gone(caller))
            && entry.is_some_and(|entry| entry.compare_exchange(owner.0, caller.0, AcqRel, Acquire).is_ok())
    };
    // The shards that have ever had an owner come first. Testing whether an owner lives takes a system call, so the
    // search starts at the shard that was taken last, whose owner is the likeliest to have gone.
    let taken = (0..most).take_while(|&number| owner_of(number) != Owner::NOBODY).count();
    let latest = super::state().latest_shard.load(Relaxed).min(taken);
    let mut candidates = (latest..taken).chain((0..latest).rev()).chain(taken..most);
    let number = (0..taken).find(|&number| owner_of(number) == caller).or_else(|| candidates.find(take))?;
    super::state().latest_shard.store(number, Relaxed);
    counters.extent(directory.shard(number), words).ok()
}
