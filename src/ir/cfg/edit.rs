//! How passes change a graph.
//!
//! A block is a short list of *pieces*. It starts as one, a copy of its span of the input, and each edit cuts that and
//! puts new code between the parts. Every piece has an origin, which is an address in the input. That gives it an unwind
//! row, an exception handler and a source line, so a pass describes none of those. New code counts towards its block's
//! size at once, and new blocks are ordered and split like any others.
//!
//! An edit must leave the machine's state at the start and end of each lifted block as it was, because control may cross
//! between old and new code there.

use std::num::NonZeroU32;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Block, Cfg, Dest, Edge, EntryKind, Exit};
use crate::base::{Addr, BlockId};
use crate::ir::code::{Code, Snippet, Target};
use crate::ir::{Insn, Kind, LinkKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece {
    /// Instructions of the input, as they are.
    Copied { start: Addr, len: u32 },
    /// New code that the program cannot observe, such as a counter. It comes before the input's instruction at `at`.
    Added { at: Addr, snippet: Snippet },
    /// New code that stands for the input's instructions which end at `end`. The verifier checks that it does.
    Replacement { end: Addr, snippet: Snippet },
}

/// Where a block came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    /// It is the one copy of some of the unit's own code, so the old code at its address could run in its place.
    Lifted,
    /// A pass made it.
    Added,
    /// It is a block of a function that replaces the call at this address. Control enters at the one that `is_first`.
    Inlined { call: Addr, is_first: bool },
}

/// The part of a function that is to replace a call.
pub struct Graft<'a> {
    /// The function, unedited.
    pub callee: &'a Cfg,
    /// The blocks to copy, as they lie if no profile reorders them. Each ends in a direct edge or a return.
    pub blocks: &'a [BlockId],
    /// Where control enters them.
    pub first: BlockId,
    /// The target's direct call.
    pub call: &'a [u8],
}

/// What has been done to one block. Most blocks are never edited, and have none.
#[derive(Debug, Clone)]
pub struct Edit {
    pieces: SmallVec<[Piece; 3]>,
    provenance: Provenance,
    /// The block that it was put after, for when there is no profile to order blocks by.
    follows: Option<BlockId>,
    /// The block that has taken over the end of its span.
    rest: Option<BlockId>,
}

impl Piece {
    /// The address in the input at which it starts, or that new code comes before.
    fn position(self) -> Addr {
        match self {
            Self::Copied { start: position, .. }
            | Self::Added { at: position, .. }
            | Self::Replacement { end: position, .. } => position,
        }
    }
}

impl Block {
    fn whole(&self) -> Option<Piece> {
        (self.len > 0).then_some(Piece::Copied { start: self.start, len: self.len })
    }

    /// Makes the block end at `at`, and fall through from there.
    fn shorten(&mut self, at: Addr) {
        (self.len, self.last, self.exit) = ((at - self.start) as u32, Insn::new(at, 0, Kind::Plain), Exit::FallThrough);
    }
}

impl Cfg {
    fn edit_of(&self, block: &Block) -> Option<&Edit> {
        block.edit.map(|number| &self.edits[number.get() as usize - 1])
    }

    /// A block's code, without the jump or branch that ends it.
    pub fn pieces(&self, block: &Block) -> impl Iterator<Item = Piece> {
        let edited = self.edit_of(block).map(|edit| &edit.pieces);
        let whole = block.whole().filter(|_| edited.is_none());
        whole.into_iter().chain(edited.into_iter().flatten().copied())
    }

    pub fn provenance(&self, block: &Block) -> Provenance {
        self.edit_of(block).map_or(Provenance::Lifted, |edit| edit.provenance)
    }

    /// The part of a block's span that passes may change. It leaves out the instructions that must stay first, and
    /// those of a switch from its table's load on.
    pub fn editable(&self, block: &Block) -> Range<Addr> {
        let start = block.start + block.prefix.into();
        match block.exit {
            _ if block.exclusive => start..start,
            Exit::Table(table) => start..self.tables[table as usize].dispatch.load.addr,
            _ => start..block.span_end(),
        }
    }

    /// Makes room for a pass that will add a snippet to most blocks, and split many edges.
    pub fn reserve_for_edits(&mut self) {
        let blocks = self.blocks.len();
        self.blocks.reserve_exact(blocks / 2);
        self.edits.reserve(blocks + 1);
        self.snippets.reserve(blocks + 1);
    }

    /// Puts code that the program cannot observe before the instruction at `at`, or at the end of the block's span. It
    /// goes after any that is there already.
    pub fn insert(&mut self, id: BlockId, at: Addr, emit: impl FnOnce(&mut Code)) {
        let snippet = self.snippets.record(|code| {
            code.adding(at);
            emit(code);
        });
        let index = self.cut(id, at);
        self.edit(id).pieces.insert(index, Piece::Added { at, snippet });
        self.blocks[id.index()].growth += self.snippets.bytes(snippet).len() as i32;
    }

    /// Puts new code in the place of one instruction. If the range is empty, the instruction stays, and the new code
    /// does its work in some cases. The code may branch to the blocks that [`Cfg::edges`] or [`Cfg::implicit`] list.
    pub fn replace(&mut self, id: BlockId, old: Range<Addr>, emit: impl FnOnce(&mut Code)) {
        let snippet = self.snippets.record(|code| {
            code.replacing(old.start, (old.end - old.start) as u8);
            emit(code);
        });
        let index = self.remove(id, old.clone());
        self.edit(id).pieces.insert(index, Piece::Replacement { end: old.end, snippet });
        self.blocks[id.index()].growth += self.snippets.bytes(snippet).len() as i32;
    }

    /// Leaves some of the input's instructions out of a block, and returns their place among its pieces.
    pub fn remove(&mut self, id: BlockId, old: Range<Addr>) -> usize {
        let first = self.cut(id, old.start);
        self.cut(id, old.end);
        let pieces = &mut self.edit(id).pieces;
        let mut removed = 0;
        while let Some(&Piece::Copied { start, len }) = pieces.get(first)
            && start < old.end
        {
            pieces.remove(first);
            removed += len;
        }
        self.blocks[id.index()].growth -= removed as i32;
        first
    }

    /// Moves a block's instructions from `at` on, and its exit, to a new block, which is returned.
    pub fn split_block(&mut self, id: BlockId, at: Addr) -> BlockId {
        let (tail_id, index) = (BlockId::new(self.blocks.len()), self.cut(id, at));
        let head_edit = self.edit(id);
        let pieces: SmallVec<_> = head_edit.pieces.drain(index..).collect();
        let provenance = match head_edit.provenance {
            Provenance::Inlined { call, .. } => Provenance::Inlined { call, is_first: false },
            other => other,
        };
        let edit = Edit { pieces, provenance, follows: Some(id), rest: head_edit.rest.replace(tail_id) };

        let whole = self.block(id).clone();
        let first_site = whole.sites.start + self.sites(&whole).partition_point(|site| site.insn.addr < at) as u32;
        let len = (whole.span_end() - at) as u32;
        let growth = edit.pieces.iter().map(|&piece| self.size_of(piece) as i32).sum::<i32>() - len as i32;
        let sites = first_site..whole.sites.end;
        self.add_block(Block { start: at, len, prefix: 0, entry_kind: EntryKind::None, sites, growth, ..whole }, edit);
        if whole.exit == Exit::Indirect {
            for (from, _) in self.implicit.iter_mut().filter(|(from, _)| *from == id) {
                *from = tail_id;
            }
        }

        let edges = self.add_edges([Edge { to: Dest::Block(tail_id), count: whole.count }]);
        let head = &mut self.blocks[id.index()];
        head.shorten(at);
        (head.sites.end, head.edges, head.growth) = (first_site, edges, whole.growth - growth);
        tail_id
    }

    /// Adds a copy of a block, with the same successors. Nothing leads to it yet, and its counts are zero.
    pub fn clone_block(&mut self, id: BlockId) -> BlockId {
        let block = self.block(id).clone();
        let provenance = match self.provenance(&block) {
            Provenance::Lifted => Provenance::Added,
            other => other,
        };
        let edit = Edit { pieces: self.pieces(&block).collect(), provenance, follows: None, rest: None };
        let edges: SmallVec<[_; 2]> = self.edges(&block).iter().map(|edge| Edge { count: 0, ..*edge }).collect();
        let edges = self.add_edges(edges);
        self.add_block(Block { entry_kind: EntryKind::None, edges, count: 0, ..block }, edit)
    }

    /// Puts an empty block on an edge of a branch or a table, and returns it.
    pub fn split_edge(&mut self, from: BlockId, edge: usize) -> BlockId {
        // The jump changes no register that unwinding needs, so its row holds on the edge too.
        let last = self.block(from).last;
        let edge = self.block(from).edges.start as usize + edge;
        let onward = self.edges[edge];
        let edges = self.add_edges([onward]);
        let block = Block {
            edges,
            count: onward.count,
            ..Block::new(last.addr, 0, Insn { len: 0, ..last }, Exit::FallThrough)
        };
        let edit = Edit { pieces: SmallVec::new(), provenance: Provenance::Added, follows: None, rest: None };
        let id = self.add_block(block, edit);
        self.edges[edge].to = Dest::Block(id);
        id
    }

    /// Replaces a call with a copy of some of the callee's blocks, whose returns lead to the instruction after the call.
    /// An edge to any other code becomes a call of that code. `scale` turns one of the callee's counts into a count for
    /// this call.
    pub fn graft(&mut self, id: BlockId, call: &Insn, graft: &Graft<'_>, scale: impl Fn(u64) -> u64) {
        let &Graft { callee, blocks, first, .. } = graft;
        let tail = self.split_block(id, call.end());
        self.remove(id, call.addr..call.end());
        let head = &mut self.blocks[id.index()];
        head.shorten(call.addr);
        (head.sites.end, head.growth) = (head.sites.end - 1, head.growth + i32::from(call.len));

        // What each new block stands for: the copies come first, and then the calls.
        let (base, mut dests) = (self.blocks.len(), blocks.iter().map(|&id| Dest::Block(id)).collect::<Vec<_>>());
        let mut calls = Vec::new();
        for edge in blocks.iter().flat_map(|&id| callee.edges(callee.block(id))) {
            match dests.iter().position(|&dest| dest == edge.to).map(|index| index.checked_sub(blocks.len())) {
                Some(None) => {}
                Some(Some(index)) => calls[index] = edge.count.saturating_add(calls[index]),
                None => {
                    dests.push(edge.to);
                    calls.push(edge.count);
                }
            }
        }
        let new_block =
            |dest: Dest| Dest::Block(BlockId::new(base + dests.iter().take_while(|&&it| it != dest).count()));
        let head_edge = self.block(id).edges.start as usize;
        self.edges[head_edge].to = new_block(Dest::Block(first));

        let mut follows = id;
        for (index, &dest) in dests.iter().enumerate() {
            let (block, piece) = match index.checked_sub(blocks.len()) {
                None => {
                    self.copy_from(callee, blocks[index], tail, |edge| Edge { to: new_block(edge.to), ..edge }, &scale)
                }
                Some(index) => self.late_call(
                    call,
                    graft.call,
                    callee.address(dest),
                    Edge { to: Dest::Block(tail), count: scale(calls[index]) },
                ),
            };
            let provenance = Provenance::Inlined { call: call.addr, is_first: dest == Dest::Block(first) };
            follows = self.add_block(
                block,
                Edit { pieces: piece.into_iter().collect(), provenance, follows: Some(follows), rest: None },
            );
        }
    }

    /// A copy of one of a callee's blocks, in which a return leads to `tail`.
    fn copy_from(
        &mut self,
        callee: &Cfg,
        id: BlockId,
        tail: BlockId,
        retarget: impl Fn(Edge) -> Edge,
        scale: impl Fn(u64) -> u64,
    ) -> (Block, Option<Piece>) {
        let source = callee.block(id);
        // Only a call needs the landing pad at the callee's entry.
        let start = source.start + if id == Self::ENTRY { source.prefix.into() } else { 0 };
        let count = scale(source.count);
        let (exit, end, edges) = if source.exit == Exit::Stop {
            (Exit::Jump, source.last.addr, self.add_edges([Edge { to: Dest::Block(tail), count }]))
        } else {
            let edges = callee.edges(source).iter().map(|edge| retarget(Edge { count: scale(edge.count), ..*edge }));
            (source.exit, source.span_end(), self.add_edges(edges))
        };
        let first_site = self.sites.len() as u32;
        self.sites.extend(callee.sites(source));
        let sites = first_site..self.sites.len() as u32;
        let block = Block { sites, edges, count, ..Block::new(start, (end - start) as u32, source.last, exit) };
        let piece = block.whole();
        (block, piece)
    }

    /// A block that makes an inlined `call` after all, to the `target` that its copy has come to.
    fn late_call(&mut self, call: &Insn, template: &[u8], target: Addr, onward: Edge) -> (Block, Option<Piece>) {
        let snippet = self.snippets.record(|code| {
            code.replacing(call.addr, call.len);
            code.link(LinkKind::Call, template, Target::Code(target));
        });
        let block = Block {
            edges: self.add_edges([onward]),
            count: onward.count,
            growth: template.len() as i32,
            ..Block::new(call.addr, 0, Insn::new(call.addr, 0, Kind::Plain), Exit::FallThrough)
        };
        (block, Some(Piece::Added { at: call.addr, snippet }))
    }

    /// The block that has the instruction at `at` now, which block `id` had before any was split. If the instruction
    /// is a call that has been inlined, none has.
    pub fn block_holding(&self, mut id: BlockId, at: Addr) -> Option<BlockId> {
        while at >= self.block(id).end()
            && let Some(rest) = self.edit_of(self.block(id)).and_then(|edit| edit.rest)
        {
            id = rest;
        }
        (at >= self.block(id).start).then_some(id)
    }

    /// The blocks as they lay in the input, with each new one after the block that it came from, or else at the end.
    pub fn input_order(&self) -> Vec<BlockId> {
        let follows = |id: BlockId| self.edit_of(self.block(id)).and_then(|edit| edit.follows);
        let mut followers: Vec<_> = self.ids().filter_map(|id| Some((follows(id)?, id))).collect();
        followers.sort_unstable();
        let mut pending: Vec<_> = self.ids().rev().filter(|&id| follows(id).is_none()).collect();
        let mut order = Vec::with_capacity(self.blocks.len());
        while let Some(id) = pending.pop() {
            order.push(id);
            // The one that was added last lies nearest, and so is pushed last.
            let own = &followers[followers.partition_point(|&(before, _)| before < id)..];
            pending.extend(own.iter().take_while(|&&(before, _)| before == id).map(|&(_, follower)| follower));
        }
        order
    }

    fn size_of(&self, piece: Piece) -> u32 {
        match piece {
            Piece::Copied { len, .. } => len,
            Piece::Added { snippet, .. } | Piece::Replacement { snippet, .. } => {
                self.snippets.bytes(snippet).len() as u32
            }
        }
    }

    fn edit(&mut self, id: BlockId) -> &mut Edit {
        let block = &mut self.blocks[id.index()];
        let number = match block.edit {
            Some(number) => number.get() as usize,
            None => {
                let pieces = block.whole().map_or_else(SmallVec::new, |whole| smallvec![whole]);
                self.edits.push(Edit { pieces, provenance: Provenance::Lifted, follows: None, rest: None });
                block.edit = NonZeroU32::new(self.edits.len() as u32);
                self.edits.len()
            }
        };
        &mut self.edits[number - 1]
    }

    /// Makes a piece start at `at`, and returns its index. New code that is there already comes before it.
    fn cut(&mut self, id: BlockId, at: Addr) -> usize {
        let pieces = &mut self.edit(id).pieces;
        let index = pieces.partition_point(|piece| match piece {
            Piece::Copied { start, .. } => *start < at,
            new => new.position() <= at,
        });
        if let Some(Piece::Copied { start, len }) = index.checked_sub(1).map(|before| &mut pieces[before])
            && at - *start < u64::from(*len)
        {
            let kept = (at - *start) as u32;
            let rest = Piece::Copied { start: at, len: std::mem::replace(len, kept) - kept };
            pieces.insert(index, rest);
        }
        index
    }

    fn add_block(&mut self, block: Block, edit: Edit) -> BlockId {
        self.edits.push(edit);
        self.blocks.push(Block { edit: NonZeroU32::new(self.edits.len() as u32), ..block });
        BlockId::new(self.blocks.len() - 1)
    }

    fn add_edges(&mut self, edges: impl IntoIterator<Item = Edge>) -> Range<u32> {
        let first = self.edges.len() as u32;
        self.edges.extend(edges);
        first..self.edges.len() as u32
    }
}
