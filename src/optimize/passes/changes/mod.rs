//! The passes that change a unit's code. They run once its graph has counts, and before its blocks are ordered.
//!
//! None changes the state between blocks, so control may still cross between old and new code at any of them.

mod branches;
mod inline;
mod nops;
mod plt;
mod promote;

use std::ops::AddAssign;

pub use branches::drop_unreachable;
pub use inline::Leaves;

use crate::ir::cfg::Cfg;
use crate::options::Changes;
use crate::profile::Call;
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

/// What a pass works with.
pub struct Editor<'a> {
    pub program: Program<'a>,
    pub cfg: &'a mut Cfg,
    /// The calls that the profile saw.
    pub calls: &'a mut Vec<Call>,
    pub leaves: &'a Leaves<'a>,
    pub how: &'a Changes,
    pub counts: ChangeCounts,
}

/// The passes, in the order in which they run. Each looks in the options for whether it is wanted.
const PASSES: &[fn(&mut Editor<'_>)] =
    &[branches::simplify, inline::inline_leaves, plt::bypass, promote::promote, branches::add_traps, nops::remove_nops];

/// Runs every pass, and returns those of the profile's calls that are gone because they were inlined.
pub fn change(editor: &mut Editor<'_>) -> Vec<Call> {
    let mut inlined = Vec::new();
    for pass in PASSES {
        let blocks_before = editor.cfg.blocks.len();
        pass(editor);
        if editor.cfg.blocks.len() > blocks_before {
            editor.calls.retain_mut(|call| {
                let block = editor.cfg.block_holding(call.block, call.at);
                match block {
                    Some(block) => call.block = block,
                    None => inlined.push(*call),
                }
                block.is_some()
            });
        }
    }
    inlined
}
