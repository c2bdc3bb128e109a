//! The cache through which an indirect call or jump finds its target's count without calling the runtime.
//!
//! It has an entry of two words for each slot, and is private to a process. The first word stands for the slot's site and
//! target. With shards, the second is the address at which to enter that target past its check. Neither changes once set.
//!
//! A site compares the entry of the target's first slot with the target's address. That identifies the site as well,
//! because no two sites have the same first slot. Any other entry is *marked* with its site, so that no site
//! matches it. On x86-64, `rbolt_record` looks for those.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::counters::{self, Counters};
use crate::shared::format::{Field, SKIPS_CHECKS, SLOT_PROBES, SLOT_WINDOW};

/// A marked entry is `target + ((2 * first_slot + 1) << MARK_SHIFT)`. No user address has that lowest added bit set.
pub const MARK_SHIFT: u32 = 47;

pub fn cache() -> usize {
    crate::loaded(Field::State) + 2 * crate::tables().get(Field::StateSize) as usize
}

/// Counts a target that is not in the cache, and puts it there if one of its slots is free.
pub extern "C" fn record(site: u32, first_slot: usize, target: usize) {
    let (counters, key) = (Counters::new(crate::tables()), counters::key((site & !SKIPS_CHECKS) as usize, target));
    let (first, marked) = (first_slot + target % SLOT_WINDOW, target.wrapping_add((2 * first_slot + 1) << MARK_SHIFT));
    let Some(slot) = (first..first + SLOT_PROBES).find(|&slot| counters.add_to_slot(slot, key, 1)) else {
        return counters.add_elsewhere(key, 1);
    };
    // Until start-up, the slots are not those of the counter file.
    if crate::private().has_started.load(Acquire) == 0 {
        return;
    }
    // SAFETY: rbolt has reserved an entry for each slot.
    let [word, entry] = unsafe { &*(cache() as *const [AtomicUsize; 2]).add(slot) };
    if word.load(Relaxed) == 0 {
        let past_check = if site & SKIPS_CHECKS == 0 { Some(target) } else { crate::shards::past_check(target) };
        let past_check = past_check.filter(|_| slot == first);
        if let Some(past_check) = past_check {
            entry.store(past_check, Relaxed);
        }
        let _ = word.compare_exchange(0, if past_check.is_some() { target } else { marked }, Release, Relaxed);
    }
}
