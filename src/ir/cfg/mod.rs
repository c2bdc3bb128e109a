//! A unit's control-flow graph.
//!
//! Lifting makes each block a span of the input's bytes, and lists the few instructions in it that need attention.
//! Passes then change it through the methods of `edit.rs`.

mod arrangement;
mod edit;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;
use std::ops::Range;

pub use arrangement::{Arrangement, Cut};
pub use edit::{Graft, Piece, Provenance};

use self::edit::Edit;
use super::code::Snippets;
use super::{Dispatch, Frame, Insn};
use crate::base::{Addr, BlockId};

#[derive(Default)]
pub struct Cfg {
    /// The entry first, then the other lifted blocks by part and address, then any that passes have added.
    pub blocks: Vec<Block>,
    pub edges: Vec<Edge>,
    /// Calls, indirect jumps, system calls, exclusive accesses, and instructions with a pc-relative operand.
    /// Every other instruction is copied unseen.
    pub sites: Vec<Site>,
    pub tables: Vec<Table>,
    /// The edges that guide layout but need no jump from lowering: computed gotos that the profile saw, and branches
    /// inside new code.
    pub implicit: Vec<(BlockId, Edge)>,
    /// What passes have done to blocks, and the new code that they have made.
    pub edits: Vec<Edit>,
    pub snippets: Snippets,
    pub frame: Option<Frame>,
    /// Where old code may be patched with a jump to new code.
    pub ports: Vec<Port>,
    /// Whether the unit's own bytes allow its address to be redirected.
    pub entry_follows: bool,
    /// Whether every reference to the unit's labels is known, so that they can be redirected.
    pub labels_follow: bool,
    /// Whether none of its indirect jumps can lead to old code, except by a reference that is known.
    pub never_leads_to_old_code: bool,
    /// Present if old blocks may be run, and given ports: the bytes from the entry's port on that no old jump lands in.
    pub unentered: Option<Range<Addr>>,
}

#[derive(Debug, Clone)]
pub struct Block {
    pub start: Addr,
    /// The length of its span of the input. It leaves out a final direct jump or branch, and alignment padding.
    pub len: u32,
    /// How many leading bytes must stay first: a landing-pad instruction, or a tracer's no-ops.
    pub prefix: u16,
    pub last: Insn,
    pub exit: Exit,
    pub entry_kind: EntryKind,
    /// Whether it is part of a load-exclusive and store-exclusive loop, which nothing may be added to or taken from.
    pub exclusive: bool,
    pub sites: Range<u32>,
    pub edges: Range<u32>,
    pub count: u64,
    /// Its place in [`Cfg::edits`], counted from 1, if it has been edited or added.
    pub edit: Option<NonZeroU32>,
    /// How many bytes the edits have added.
    pub growth: i32,
}

// The graphs of all hot functions are in memory at once.
const _: () = assert!(size_of::<Block>() <= 80);

/// How a block ends, and so what its edges mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// One edge.
    FallThrough,
    /// One edge.
    Jump,
    /// The taken edge, then the fall-through.
    Branch,
    /// An edge to each distinct target of this table.
    Table(u32),
    /// An indirect jump with no proved table: a tail call or a computed goto. No edges.
    Indirect,
    /// A return or a trap. No edges.
    Stop,
}

/// How control arrives, other than by the graph's edges.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntryKind {
    None,
    LandingPad,
    /// From other functions, from old code, or by a computed goto.
    Open,
}

#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub to: Dest,
    pub count: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dest {
    Block(BlockId),
    Outside(Addr),
}

/// A block's conditional branch, as some order needs it.
#[derive(Debug, Clone, Copy)]
pub struct Branch {
    pub edge: Edge,
    pub inverted: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Site {
    pub insn: Insn,
    /// For a system call or an indirect transfer, whether it is known to end or replace the process.
    pub ends_process: bool,
}

/// A jump table, which the new code gets a private copy of.
#[derive(Debug, Clone)]
pub struct Table {
    pub dispatch: Dispatch,
    /// For each entry, which of its block's edges it takes.
    pub entries: Vec<u32>,
    /// How many entries the copy has. Those beyond `entries` lead where the original's bytes do.
    pub len: u32,
}

impl Table {
    /// Whether some index, which no compiler intends, would lead to old code.
    pub fn may_leave(&self) -> bool {
        self.dispatch.guard.is_some() || self.len as usize > self.entries.len()
    }
}

/// A place in old code that may be overwritten with a jump to the same place in new code.
#[derive(Debug, Clone, Copy)]
pub struct Port {
    pub block: BlockId,
    /// The length of a landing-pad instruction that must stay before the jump.
    pub skip: u8,
    /// How many bytes after that no other way into the function lands on.
    pub room: u8,
}

impl Block {
    /// A block that has no sites, edges or count yet, and that only its graph's edges lead to.
    pub fn new(start: Addr, len: u32, last: Insn, exit: Exit) -> Self {
        let (entry_kind, sites, edges) = (EntryKind::None, 0..0, 0..0);
        Self {
            start,
            len,
            prefix: 0,
            last,
            exit,
            entry_kind,
            exclusive: false,
            sites,
            edges,
            count: 0,
            edit: None,
            growth: 0,
        }
    }

    /// The end of its span.
    pub fn span_end(&self) -> Addr {
        self.start + self.len.into()
    }

    /// The end in the input.
    pub fn end(&self) -> Addr {
        self.last.end()
    }

    /// The size that layout should reckon with: its pieces, and the jump or branch that ends it.
    pub fn size(&self) -> u64 {
        u64::from(self.len.wrapping_add_signed(self.growth))
            + if matches!(self.exit, Exit::Jump | Exit::Branch) { self.last.len.into() } else { 0 }
    }
}

impl Dest {
    pub fn block(self) -> Option<BlockId> {
        match self {
            Self::Block(block) => Some(block),
            Self::Outside(_) => None,
        }
    }
}

impl Cfg {
    pub const ENTRY: BlockId = BlockId(0);

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = BlockId> + use<> {
        (0..self.blocks.len()).map(BlockId::new)
    }

    /// Gives back spare capacity, for a graph that is to be kept.
    pub fn shrink_to_fit(&mut self) {
        self.blocks.shrink_to_fit();
        self.edges.shrink_to_fit();
        self.sites.shrink_to_fit();
    }

    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id.index()]
    }

    pub fn edges(&self, block: &Block) -> &[Edge] {
        &self.edges[block.edges.start as usize..block.edges.end as usize]
    }

    pub fn sites(&self, block: &Block) -> &[Site] {
        &self.sites[block.sites.start as usize..block.sites.end as usize]
    }

    pub fn calls(&self, block: &Block) -> impl Iterator<Item = &Insn> {
        self.sites(block).iter().map(|site| &site.insn).filter(|insn| insn.is_call())
    }

    /// Where an edge leads in the input.
    pub fn address(&self, dest: Dest) -> Addr {
        match dest {
            Dest::Block(block) => self.block(block).start,
            Dest::Outside(address) => address,
        }
    }

    /// The conditional branch and the jump that a block needs at its end, if `next` follows it.
    pub fn jumps(&self, id: BlockId, next: Option<BlockId>) -> (Option<Branch>, Option<Edge>) {
        let block = self.block(id);
        let is_next = |edge: Edge| next.is_some() && edge.to.block() == next;
        let (branch, onward) = match (block.exit, self.edges(block)) {
            (Exit::FallThrough | Exit::Jump, &[edge]) => (None, edge),
            (Exit::Branch, &[taken, other]) => {
                // If neither side comes next, the likelier one should not need two jumps.
                let inverted = !is_next(other) && (is_next(taken) || other.count > taken.count);
                let (edge, onward) = if inverted { (other, taken) } else { (taken, other) };
                (Some(Branch { edge, inverted }), onward)
            }
            _ => return (None, None),
        };
        (branch, Some(onward).filter(|&edge| !is_next(edge)))
    }
}
