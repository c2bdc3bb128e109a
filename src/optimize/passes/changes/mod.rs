//! The passes that change a unit's code. They run once its graph has counts, and before its blocks are ordered.
//!
//! None changes the state between blocks, so control may still cross between old and new code at any of them.

mod branches;
mod inline;
mod plt;
mod promote;

use std::ops::AddAssign;

pub use branches::drop_unreachable;
pub use inline::Leaves;

use crate::ir::cfg::Cfg;
use crate::options::Changes;
use crate::profile::Heat;
use crate::program::Program;

/// How often each change to the code was made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChangeCounts {
    /// Functions that share another's copy.
    pub folded: u64,
    /// Calls that were replaced by their callee's body.
    pub inlined: u64,
    /// Calls that no longer go through the PLT.
    pub plt_calls: u64,
    /// Indirect calls and switches that test for their usual target.
    pub promoted: u64,
    /// Branches and jumps that were sent straight on, or dropped.
    pub branches: u64,
}

impl AddAssign for ChangeCounts {
    fn add_assign(&mut self, other: Self) {
        self.folded += other.folded;
        self.inlined += other.inlined;
        self.plt_calls += other.plt_calls;
        self.promoted += other.promoted;
        self.branches += other.branches;
    }
}

pub fn change(
    program: Program<'_>,
    cfg: &mut Cfg,
    heat: Option<&Heat>,
    leaves: &Leaves<'_>,
    how: &Changes,
) -> ChangeCounts {
    let counts = ChangeCounts {
        folded: 0,
        branches: branches::simplify(program, cfg, how),
        inlined: leaves.inline(cfg),
        plt_calls: plt::bypass(program, cfg, how.plt_calls),
        promoted: heat.map_or(0, |heat| promote::promote(program, cfg, heat, how)),
    };
    if how.trap_after_tail_calls {
        branches::add_traps(cfg);
    }
    cfg.splices.sort_by_key(|splice| (splice.block, splice.at));
    counts
}
