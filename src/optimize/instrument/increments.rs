//! The code that adds one to a counter, which differs with the kind of function that it is in.

use super::Sharding;
use crate::arch::Arch;
use crate::arch::capabilities::{GoConventions, Shards};
use crate::base::Addr;
use crate::ir::RegSet;
use crate::ir::code::{Code, Target};
use crate::program::Program;

#[derive(Clone, Copy)]
pub enum Increments {
    Atomic(&'static dyn Arch),
    Sharded(&'static dyn Arch, &'static dyn Shards),
    /// Atomic, and with no use of the stack.
    Go(&'static dyn GoConventions),
}

impl Increments {
    pub fn for_function(program: Program<'_>, entry: Addr, sharding: Option<&Sharding>) -> Self {
        match (program.arch.capabilities().go.filter(|_| program.image.go.holds(entry)), sharding) {
            (Some(conventions), _) => Self::Go(conventions),
            (None, Some(sharding)) => Self::Sharded(program.arch, sharding.shards),
            (None, None) => Self::Atomic(program.arch),
        }
    }

    /// Roughly how many instructions it takes where the registers in `free` are dead. `None` if it is impossible there.
    pub fn cost(self, free: RegSet) -> Option<u32> {
        match self {
            Self::Atomic(arch) | Self::Sharded(arch, _) => Some(arch.counter_cost(free)),
            Self::Go(conventions) => conventions.counter_cost(free),
        }
    }

    pub fn emit(self, code: &mut Code, counter: Target, free: RegSet) {
        match self {
            Self::Atomic(arch) => arch.count(code, counter, free),
            Self::Sharded(_, shards) => shards.count(code, counter, free),
            Self::Go(conventions) => conventions.count(code, counter, free),
        }
    }
}
