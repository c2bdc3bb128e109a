//! Cuts a unit's reachable instructions into basic blocks, and joins the blocks by edges.
//!
//! A block is a span of the input's bytes. Only the instructions that need attention when the span is copied, such as
//! calls and pc-relative operands, are recorded, as its sites.

use rustc_hash::FxHashMap;

use super::Lifter;
use super::go::NeededNops;
use super::tables::Jump;
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Block, Cfg, Dest, Edge, Exit, Site, Table};
use crate::ir::{Insn, Kind, Operand};

/// Compilers align loops to at least this many bytes. No-ops that lead up to such a boundary are taken for alignment
/// padding, and are not copied. A larger value copies more stale padding.
const LOOP_ALIGNMENT: u32 = 8;

impl Lifter<'_> {
    /// Builds the graph of the instructions that are known to be reachable so far.
    pub(super) fn blocks(&self) -> Cfg {
        let listing = &self.listing;
        let (mut leaders, mut count) = (vec![0; listing.insns.len()], 0);
        for (index, state) in listing.states.iter().enumerate() {
            // Writing every index and keeping only some is quicker than a branch that cannot be predicted.
            leaders[count] = index;
            count += usize::from(state.starts_block);
        }
        leaders.truncate(count);
        // The sweep has left all but the overlapping instructions in this order.
        if listing.has_overlaps() {
            leaders.sort_by_key(|&index| (listing.part_of(listing.insns[index].addr), listing.insns[index].addr));
        }
        let mut ids = vec![BlockId(0); listing.insns.len()];
        for (id, &index) in leaders.iter().enumerate() {
            ids[index] = BlockId::new(id);
        }
        let dest = |index: Option<usize>, address| match index.filter(|&index| listing.states[index].starts_block) {
            Some(index) => Dest::Block(ids[index]),
            None => Dest::Outside(address),
        };
        let edge = |to| Edge { to, count: 0 };

        let mut cfg = Cfg {
            blocks: Vec::with_capacity(leaders.len()),
            edges: Vec::with_capacity(leaders.len() * 2),
            sites: Vec::with_capacity(leaders.len()),
            ..Cfg::default()
        };
        // Tracers patch the no-ops at these addresses, so the no-ops must be copied.
        let kept: Vec<_> = self.references.iter().filter(|it| it.is_listed()).map(|it| it.target).collect();
        for first in leaders {
            let (first_site, first_edge) = (cfg.sites.len() as u32, cfg.edges.len() as u32);
            let start = listing.insns[first].addr;
            let prefix = self.prefix(first, &kept);
            let mut useful_end = start + prefix.into();
            let mut index = first;
            let (last, next) = loop {
                let insn = listing.insns[index];
                let is_special = matches!(
                    insn.kind,
                    Kind::IndirectJump | Kind::SystemCall | Kind::LoadExclusive | Kind::StoreExclusive
                );
                if is_special || insn.is_call() || insn.is_pc_relative() || insn.operand == Operand::Displaced {
                    cfg.sites.push(Site { insn, ends_process: false });
                }
                let is_needed = |nops: &NeededNops| nops.include(&insn, listing.before(insn.addr));
                if insn.kind != Kind::Nop || kept.contains(&insn.addr) || self.needed_nops.iter().any(is_needed) {
                    useful_end = useful_end.max(insn.end());
                }
                match insn.falls_through().then(|| listing.after(index)).flatten() {
                    Some(next) if !listing.states[next].starts_block => index = next,
                    next => break (insn, next),
                }
            };
            let (exit, end) = match last.kind {
                Kind::Jump => (Exit::Jump, last.addr),
                Kind::Branch => (Exit::Branch, last.addr),
                Kind::Return | Kind::Trap => (Exit::Stop, last.end()),
                Kind::IndirectJump => match self.jumps.get(&last.addr).and_then(Jump::table) {
                    None => (Exit::Indirect, last.end()),
                    Some(table) => {
                        let mut numbers = FxHashMap::default();
                        let entries = table.targets.iter().map(|&target| {
                            *numbers.entry(target).or_insert_with(|| {
                                cfg.edges.push(edge(dest(listing.find(target), target)));
                                cfg.edges.len() as u32 - 1 - first_edge
                            })
                        });
                        cfg.tables.push(Table { dispatch: table.dispatch, entries: entries.collect(), len: table.len });
                        (Exit::Table(cfg.tables.len() as u32 - 1), last.end())
                    }
                },
                _ => (Exit::FallThrough, span_end(&last, next.map(|next| &listing.insns[next]), useful_end)),
            };
            if matches!(exit, Exit::Jump | Exit::Branch) {
                cfg.edges.push(edge(dest(listing.find(last.target), last.target)));
            }
            if matches!(exit, Exit::FallThrough | Exit::Branch) {
                cfg.edges.push(edge(dest(next, last.end())));
            }
            cfg.blocks.push(Block {
                prefix,
                entry_kind: listing.states[first].entry_kind,
                sites: first_site..cfg.sites.len() as u32,
                edges: first_edge..cfg.edges.len() as u32,
                ..Block::new(start, (end - start) as u32, last, exit)
            });
        }
        cfg
    }

    /// The length of the bytes that must stay at the very start of a block: its `endbr64` or `bti` instruction, and the
    /// run of no-ops after that, if a probe or a tracer refers to the run.
    fn prefix(&self, first: usize, kept: &[Addr]) -> u16 {
        let listing = &self.listing;
        let following = |&index: &usize| listing.after(index).filter(|&next| !listing.states[next].starts_block);
        let mut insns = std::iter::successors(Some(first), following).map(|index| &listing.insns[index]).peekable();
        let mut len = insns.next_if(|insn| insn.is_landing_pad()).map_or(0, |pad| u16::from(pad.len));
        if insns.peek().is_some_and(|insn| kept.contains(&insn.addr)) {
            len = insns
                .take_while(|insn| insn.kind == Kind::Nop)
                .fold(len, |len, nop| len.checked_add(nop.len.into()).unwrap_or(len));
        }
        len
    }
}

/// Where the copied span of a block that falls through ends. `useful_end` is its end without trailing no-ops.
fn span_end(last: &Insn, next: Option<&Insn>, useful_end: Addr) -> Addr {
    match next {
        // `longjmp` returns to the instruction after a `setjmp` call by an indirect jump. So the `endbr64` or `bti`
        // there must stay with the call, wherever the next block is placed.
        Some(pad) if pad.kind == Kind::LandingPad && last.is_call() => pad.end(),
        Some(next) if next.addr.alignment(LOOP_ALIGNMENT) == LOOP_ALIGNMENT => useful_end,
        _ => last.end(),
    }
}
