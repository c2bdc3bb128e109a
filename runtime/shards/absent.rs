//! What stands for shards on a target where all threads count in the shared counters, with atomic instructions.

use crate::shared::tables::Tables;
use crate::system::{Errno, Memory};

#[repr(C)]
pub struct State;

pub fn wanted_words(_: Tables<'_>) -> usize {
    0
}

pub fn map_in_reach(map: impl Fn(usize) -> Result<Memory, Errno>) -> Result<Memory, Errno> {
    map(0)
}

pub fn may_have_counted() -> bool {
    true
}

pub fn start(_are_counters_shared: bool) {}

pub fn stop() {}

pub fn past_check(_: usize) -> Option<usize> {
    None
}
