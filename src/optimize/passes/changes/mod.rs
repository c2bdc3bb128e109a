//! The passes that change a unit's code. They run once its graph has counts, and before its blocks are ordered.
//!
//! None changes the state between blocks, so control may still cross between old and new code at any of them.

mod bind;
mod branches;
mod inline;
mod nops;
mod plt;
mod promote;
mod shorten;

use std::ops::AddAssign;

pub use branches::drop_unreachable;
pub use inline::Bodies;

use super::BytePrice;
use crate::base::{BlockId, UnitId};
use crate::ir::Insn;
use crate::ir::cfg::{Block, Cfg};
use crate::options::Changes;
use crate::profile::Call;
use crate::program::Program;

/// How often each change to the code was made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChangeCounts {
    /// Functions that share another's copy.
    pub folded: u64,
    /// Calls that were replaced by their callee's body, or by its fast path.
    pub inlined: u64,
    /// Calls that no longer go through the PLT.
    pub plt_calls: u64,
    /// Calls and tail calls that go straight to the file's own function, where they went through the PLT.
    pub bound: u64,
    /// Indirect calls and switches that test for their usual target.
    pub promoted: u64,
    /// Branches and jumps that were sent straight on, or dropped.
    pub branches: u64,
    /// Instructions that got a shorter encoding.
    pub shortened: u64,
    /// Jumps whose target was copied, so that control falls into it.
    pub duplicated: u64,
}

impl AddAssign for ChangeCounts {
    fn add_assign(&mut self, other: Self) {
        self.folded += other.folded;
        self.inlined += other.inlined;
        self.plt_calls += other.plt_calls;
        self.bound += other.bound;
        self.promoted += other.promoted;
        self.branches += other.branches;
        self.shortened += other.shortened;
        self.duplicated += other.duplicated;
    }
}

/// What a pass works with.
pub struct Editor<'a> {
    pub program: Program<'a>,
    pub cfg: &'a mut Cfg,
    /// The calls that the profile saw.
    pub calls: &'a mut Vec<Call>,
    pub bodies: &'a Bodies<'a>,
    /// The blocks of other units that inlined code calls.
    pub entered: &'a mut Vec<(UnitId, BlockId)>,
    pub how: &'a Changes,
    pub price: BytePrice,
    pub counts: ChangeCounts,
}

/// The passes, in the order in which they run. Each looks in the options for whether it is wanted.
const PASSES: &[fn(&mut Editor<'_>)] = &[
    bind::bind_own_calls,
    branches::simplify,
    inline::inline_calls,
    plt::bypass,
    promote::promote,
    branches::add_traps,
    nops::remove_nops,
    shorten::shorten,
];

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

/// Whether a landing pad follows a call. Its callee may return by an indirect jump, so any new call would need one too.
fn returns_to_pad(program: Program<'_>, call: &Insn, block: &Block) -> bool {
    let mut insns = Vec::new();
    program.arch.decode(program.image.code(call.end()..block.span_end().max(call.end())), call.end(), &mut insns);
    insns.first().is_some_and(Insn::is_landing_pad)
}
