//! A unit's control-flow graph. A block is a span of input bytes, and the few instructions in it that need attention.

use std::ops::Range;
use std::sync::Arc;

use super::code::{Boundary, Temperature};
use super::{Dispatch, Frame, Insn, Reg, RegSet};
use crate::base::{Addr, BlockId};

pub struct Cfg {
    /// The entry first, then the other lifted blocks by part and address, then any that passes have added.
    pub blocks: Vec<Block>,
    pub edges: Vec<Edge>,
    /// Calls, indirect jumps, system calls, exclusive accesses, and instructions with a pc-relative operand.
    /// Every other instruction is copied unseen.
    pub sites: Vec<Site>,
    pub tables: Vec<Table>,
    /// Computed gotos that the profile saw. They guide layout, and need no code.
    pub computed: Vec<(BlockId, Edge)>,
    /// Code that passes have added, sorted by block and address.
    pub splices: Vec<Splice>,
    /// The functions that are inlined.
    pub bodies: Vec<Arc<Body>>,
    pub frame: Option<Frame>,
    /// Where old code may be patched with a jump to new code.
    pub ports: Vec<Port>,
    /// Whether the unit's own bytes allow its address to be redirected.
    pub entry_follows: bool,
    /// Whether every reference to the unit's labels is known, so that they can be redirected.
    pub labels_follow: bool,
    /// Whether none of its indirect jumps can lead to old code, except by a reference that is known.
    pub never_leads_to_old_code: bool,
    /// Present if old blocks may be run, and given ports: the end of the entry's own port.
    pub old_body_from: Option<Addr>,
}

/// A leaf function, ready to be inlined.
pub struct Body {
    pub cfg: Cfg,
    pub order: Vec<BlockId>,
}

#[derive(Debug, Clone)]
pub struct Block {
    pub start: Addr,
    /// The length of what is copied. It leaves out a final direct jump or branch, and alignment padding.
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
}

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

/// Code added before the instruction at `at`, or at the end of the block's span.
#[derive(Debug, Clone, Copy)]
pub struct Splice {
    pub block: BlockId,
    pub at: Addr,
    pub what: Addition,
}

#[derive(Debug, Clone, Copy)]
pub enum Addition {
    /// Increments the unit's counter of this number, and may overwrite the `free` registers.
    Count {
        counter: u32,
        free: RegSet,
        /// Whether the main thread takes its own copy.
        is_gated: bool,
    },
    /// Records where this indirect call or jump is about to go, in the unit's site of this number.
    RecordTarget {
        site: u32,
        insn: Insn,
    },
    /// A copy of the landing-pad instruction that the block leads to.
    LandingPad(Insn),
    /// Writes the profile.
    Dump,
    Trap,
    /// Replaces the call with the unit's body of this number.
    Inline {
        call: Insn,
        body: u32,
    },
    /// Replaces the call with its PLT entry, whose final jump becomes a call.
    Stub {
        call: Insn,
        jump: Insn,
    },
    /// Replaces the indirect call with a direct one, for the `hits` times that it would go there.
    Promote {
        call: Insn,
        callee: Addr,
        scratch: Reg,
        hits: u64,
    },
    /// Branches to a case, if the switch's jump would go there.
    Shortcut {
        jump: Insn,
        case: BlockId,
        scratch: Reg,
        hits: u64,
    },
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
    /// The end of what is copied.
    pub fn span_end(&self) -> Addr {
        self.start + self.len.into()
    }

    /// The end in the input.
    pub fn end(&self) -> Addr {
        self.last.end()
    }

    /// The size that layout should reckon with.
    pub fn size(&self) -> u64 {
        u64::from(self.len) + if matches!(self.exit, Exit::Jump | Exit::Branch) { self.last.len.into() } else { 0 }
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

    /// Puts an empty block on an edge of a branch or a table, and returns it.
    pub fn split_edge(&mut self, from: BlockId, edge: usize) -> BlockId {
        let id = BlockId::new(self.blocks.len());
        let source = self.block(from);
        // The jump changes no register that unwinding needs, so its row holds on the edge too.
        let last = source.last;
        let edge = source.edges.start as usize + edge;
        let onward = self.edges[edge];
        self.edges[edge].to = Dest::Block(id);
        self.edges.push(onward);
        let edges = self.edges.len() as u32 - 1..self.edges.len() as u32;
        self.blocks.push(Block {
            start: last.addr,
            len: 0,
            prefix: 0,
            last: Insn { len: 0, ..last },
            exit: Exit::FallThrough,
            entry_kind: EntryKind::None,
            exclusive: false,
            sites: 0..0,
            edges,
            count: onward.count,
        });
        id
    }
}

/// The order of a unit's blocks, and where it is cut into fragments.
#[derive(Debug, Clone)]
pub struct Arrangement {
    pub order: Vec<BlockId>,
    /// Where each fragment after the first starts, in rising order. The first fragment is hot.
    pub cuts: Vec<Cut>,
    /// The blocks that start on a boundary, by id.
    pub boundaries: Vec<(BlockId, Boundary)>,
    /// The cold blocks that get no copy, and run where they are.
    pub left: Vec<BlockId>,
}

/// The start of a fragment.
#[derive(Debug, Clone, Copy)]
pub struct Cut {
    /// The position of its first block in the order.
    pub at: usize,
    pub temperature: Temperature,
}

impl Cut {
    pub fn cold(at: usize) -> Self {
        Self { at, temperature: Temperature::Cold }
    }
}

impl Arrangement {
    pub fn whole(order: Vec<BlockId>) -> Self {
        Self { order, cuts: Vec::new(), boundaries: Vec::new(), left: Vec::new() }
    }

    /// How many blocks the first fragment has.
    pub fn first_len(&self) -> usize {
        self.cuts.first().map_or(self.order.len(), |cut| cut.at)
    }

    pub fn temperature(&self, fragment: usize) -> Temperature {
        fragment.checked_sub(1).map_or(Temperature::Hot, |cut| self.cuts[cut].temperature)
    }

    pub fn boundary(&self, id: BlockId) -> Option<Boundary> {
        self.boundaries.binary_search_by_key(&id, |it| it.0).ok().map(|index| self.boundaries[index].1)
    }

    pub fn fragments(&self) -> impl Iterator<Item = &[BlockId]> {
        let ends = self.cuts.iter().map(|cut| cut.at).chain([self.order.len()]);
        ends.scan(0, |start, end| Some(&self.order[std::mem::replace(start, end)..end]))
    }
}
