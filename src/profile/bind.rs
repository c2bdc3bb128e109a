//! Puts a profile's counts on a unit's blocks and edges.
//!
//! Whoever wrote the profile cut the code into blocks in a slightly different way, so records are matched by
//! address, an instruction may be named by any of its bytes, and fall-throughs that were left out are inferred.

use super::{NOWHERE, Profile, Transfer, samples, within};
use crate::base::{Addr, BlockId, UnitId};
use crate::ir::Kind;
use crate::ir::cfg::{Block, Cfg, Dest, Edge, EntryKind, Exit};
use crate::program::Program;

/// A fall-through record spans at most this many bytes: one instruction, and any alignment padding after it.
const STEP_LIMIT: u64 = 96;

/// What binding learned, beyond the counts in the graph.
#[derive(Debug)]
pub struct Heat {
    /// How often the unit was entered.
    pub entries: u64,
    pub calls: Vec<Call>,
    /// The sum of the counts of the unit's records. `misfit` is the part of that which fits no instruction or edge.
    pub total: u64,
    pub misfit: u64,
    pub detail: Detail,
}

impl Heat {
    pub const NONE: Self = Self { entries: 0, calls: Vec::new(), total: 0, misfit: 0, detail: Detail::Nothing };
}

/// How much the counts say about the inside of a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Nothing,
    /// A block without a count did not run, or hardly can have.
    Exact,
}

/// A call or a tail call.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub block: BlockId,
    pub at: Addr,
    pub callee: UnitId,
    pub count: u64,
}

/// A graph's blocks, by address.
pub(super) struct BlockFinder(Vec<(Addr, BlockId)>);

impl BlockFinder {
    pub fn new(cfg: &Cfg) -> Self {
        let mut by_address: Vec<_> = cfg.ids().map(|id| (cfg.block(id).start, id)).collect();
        by_address.sort_unstable();
        Self(by_address)
    }

    /// The blocks that hold an address. There are two where instructions overlap.
    fn at(&self, cfg: &Cfg, address: Addr) -> impl Iterator<Item = BlockId> {
        let before = &self.0[..self.0.partition_point(|&(start, _)| start <= address)];
        before.iter().rev().take(2).map(|&(_, id)| id).filter(move |&id| address < cfg.block(id).end())
    }

    /// For each block, the sum of the counts at its addresses.
    pub fn tally<'c>(&self, cfg: &Cfg, counts: impl Iterator<Item = &'c (Addr, u64)>) -> Vec<u64> {
        let mut sums = vec![0_u64; cfg.blocks.len()];
        for (id, count) in counts.filter_map(|&(address, count)| Some((self.at(cfg, address).next()?, count))) {
            sums[id.index()] = sums[id.index()].saturating_add(count);
        }
        sums
    }
}

struct Binder<'a> {
    program: Program<'a>,
    unit: UnitId,
    cfg: &'a mut Cfg,
    finder: BlockFinder,
    heat: Heat,
}

pub fn bind(program: Program<'_>, unit: UnitId, cfg: &mut Cfg, profile: &Profile) -> Heat {
    let ranges = || program.parts(unit).map(|part| part.start..part.limit);
    let finder = BlockFinder::new(cfg);
    let floors = finder.tally(cfg, ranges().flat_map(|range| within(&profile.floors, range, |it| it.0)));
    cfg.blocks.iter_mut().zip(floors).for_each(|(block, floor)| block.count = floor);
    let mut binder = Binder { program, unit, cfg, finder, heat: Heat::NONE };
    for range in ranges() {
        for from_one_place in within(&profile.transfers, range, |it| it.from).chunk_by(|a, b| a.from == b.from) {
            binder.transfers(from_one_place);
        }
    }
    binder.heat.entries = binder.heat.entries.saturating_add(profile.arrivals_at(program.entry(unit)));
    binder.balance();
    binder.samples(profile);
    binder.heat
}

impl Binder<'_> {
    fn blocks_at(&self, address: Addr) -> impl Iterator<Item = BlockId> {
        self.finder.at(self.cfg, address)
    }

    fn starting_at(&self, address: Addr) -> Option<BlockId> {
        self.blocks_at(address).find(|&id| self.cfg.block(id).start == address)
    }

    fn transfers(&mut self, transfers: &[Transfer]) {
        let candidates: smallvec::SmallVec<[BlockId; 2]> = self.blocks_at(transfers[0].from).collect();
        let mut called = 0_u64;
        for transfer in transfers {
            self.heat.total = self.heat.total.saturating_add(transfer.count);
            let fits =
                transfer.to != NOWHERE && candidates.iter().any(|&block| self.transfer(block, transfer, &mut called));
            // A computed jump may lead to code that was not lifted, and which then ran where it is.
            if !fits && (transfer.to == NOWHERE || !candidates.is_empty() || self.cfg.entry_follows) {
                self.heat.misfit = self.heat.misfit.saturating_add(transfer.count);
            }
        }
    }

    /// `called` is the sum of the calls from this place so far.
    fn transfer(&mut self, id: BlockId, &Transfer { from, to, count }: &Transfer, called: &mut u64) -> bool {
        let block = self.cfg.block(id).clone();

        let in_last = from >= block.last.addr;
        let call = self.cfg.calls(&block).find(|call| from - call.addr < call.len.into()).copied();
        if let Some(call) = call.filter(|call| to != call.end() && !(in_last && self.edge_to(id, to).is_some())) {
            *called = called.saturating_add(count);
            self.at_least(id, *called);
            self.call(id, call.addr, to, count);
            return true;
        }
        if !in_last || block.exit == Exit::FallThrough {
            self.at_least(id, count);
            // The profile's writer may have ended this block before padding that ours includes, or the other way round.
            let leaves = block.exit == Exit::FallThrough && block.span_end() - from.min(block.span_end()) <= STEP_LIMIT;
            let edge = self.edge_to(id, to).filter(|_| leaves);
            if let Some(edge) = edge {
                self.cfg.edges[edge].count = self.cfg.edges[edge].count.saturating_add(count);
            }
            return edge.is_some() || call.is_some() || self.is_step(&block, from, to);
        }
        match (block.exit, self.starting_at(to)) {
            (Exit::Stop, _) => self.at_least(id, count),
            (Exit::Indirect, Some(label)) if label != Cfg::ENTRY => {
                self.cfg.implicit.push((id, Edge { to: Dest::Block(label), count }))
            }
            (Exit::Indirect, _) => {
                *called = called.saturating_add(count);
                self.at_least(id, *called);
                self.call(id, block.last.addr, to, count);
            }
            _ => {
                let Some(edge) = self.edge_to(id, to).or_else(|| self.edge_into(id, from, to)) else { return false };
                self.cfg.edges[edge].count = self.cfg.edges[edge].count.saturating_add(count);
                if let Dest::Outside(target) = self.cfg.edges[edge].to {
                    self.call(id, block.last.addr, target, count);
                }
            }
        }
        true
    }

    /// Whether `to` is the instruction after the one at `from`, apart from padding.
    fn is_step(&self, block: &Block, from: Addr, to: Addr) -> bool {
        let mut insns = Vec::new();
        self.program.arch.decode(self.program.image.code(block.start..block.end()), block.start, &mut insns);
        // A pair that acts as one instruction is two where something jumps to its second half.
        if self.starting_at(to).is_some() && insns.iter().any(|insn| insn.addr <= from && from < to && to < insn.end())
        {
            return true;
        }
        let mut following = insns.iter().skip_while(|insn| insn.addr <= from);
        following.find(|insn| insn.addr == to || insn.kind != Kind::Nop).map_or(block.end(), |insn| insn.addr) == to
    }

    fn at_least(&mut self, block: BlockId, count: u64) {
        let known = &mut self.cfg.blocks[block.index()].count;
        *known = count.max(*known);
    }

    fn call(&mut self, block: BlockId, at: Addr, to: Addr, count: u64) {
        match self.program.unit_at(to) {
            Some(callee) if callee != self.unit => self.heat.calls.push(Call { block, at, callee, count }),
            _ if to == self.program.entry(self.unit) => self.heat.entries = self.heat.entries.saturating_add(count),
            _ => {}
        }
    }

    /// The edge that leads to an address, directly or through a block of nothing but padding or a jump.
    fn edge_to(&self, id: BlockId, to: Addr) -> Option<usize> {
        let cfg = &*self.cfg;
        let edges = cfg.block(id).edges.clone().map(|edge| edge as usize);
        let passes_on = |edge: &usize| {
            let next = cfg.edges[*edge].to.block().map(|next| cfg.block(next));
            next.is_some_and(|next| next.len == 0 && matches!(cfg.edges(next), [only] if cfg.address(only.to) == to))
        };
        edges.clone().find(|&edge| cfg.address(cfg.edges[edge].to) == to).or_else(|| edges.rev().find(passes_on))
    }

    /// The edge that leads into the function at `to`, or out of the binary. llvm-bolt records such a target with the
    /// offset 0, so the exact address cannot be matched.
    fn edge_into(&self, id: BlockId, from: Addr, to: Addr) -> Option<usize> {
        let function_at = |address| self.program.functions.around(address);
        let mut edges = self.cfg.block(id).edges.clone().map(|edge| edge as usize);
        edges.find(|&edge| {
            let reached = function_at(self.cfg.address(self.cfg.edges[edge].to));
            reached != function_at(from) && (reached == function_at(to) || function_at(to).is_none())
        })
    }

    /// Infers the fall-throughs that have no record, and gives each block its count.
    fn balance(&mut self) {
        let cfg = &mut *self.cfg;
        let (mut inflow, mut outflow) = (vec![0_u64; cfg.blocks.len()], vec![0_u64; cfg.blocks.len()]);
        inflow[0] = self.heat.entries;
        let direct = cfg.ids().flat_map(|id| cfg.edges(cfg.block(id)).iter().map(move |edge| (id, *edge)));
        for (from, edge) in direct.chain(cfg.implicit.iter().copied()) {
            outflow[from.index()] = outflow[from.index()].saturating_add(edge.count);
            if let Some(to) = edge.to.block() {
                inflow[to.index()] = inflow[to.index()].saturating_add(edge.count);
            }
        }
        let is_informed = cfg.blocks.len() == 1
            || outflow.iter().chain(cfg.blocks.iter().map(|it| &it.count)).any(|&count| count > 0);
        if is_informed && self.heat.misfit <= self.heat.total / 2 {
            self.heat.detail = Detail::Exact;
        }

        let backwards = cfg.ids().rev().map(|id| (id, false));
        for (id, forwards) in backwards.chain(cfg.ids().map(|id| (id, true))) {
            let block = cfg.block(id);
            let (Exit::FallThrough | Exit::Branch, Some(&Edge { to: Dest::Block(next), count: 0 })) =
                (block.exit, cfg.edges(block).last())
            else {
                continue;
            };
            let count = if forwards {
                // What enters a block leaves by its fall-through only if there is no other way on. A call need not
                // return, and a branch that stays in the unit has a record for each side.
                let only_way_on = cfg.edges(block).iter().filter(|edge| edge.to.block().is_some()).count() == 1;
                let flows_on = only_way_on && cfg.calls(block).next().is_none();
                if flows_on { inflow[id.index()].saturating_sub(outflow[id.index()]) } else { 0 }
            } else if cfg.block(next).entry_kind == EntryKind::None && inflow[next.index()] == 0 {
                outflow[next.index()].max(cfg.block(next).count)
            } else {
                0
            };
            let edge = block.edges.end as usize - 1;
            cfg.edges[edge].count = count;
            outflow[id.index()] = outflow[id.index()].saturating_add(count);
            inflow[next.index()] = inflow[next.index()].saturating_add(count);
        }
        for (index, block) in cfg.blocks.iter_mut().enumerate() {
            block.count = block.count.max(inflow[index]).max(outflow[index]);
        }
    }

    fn samples(&mut self, profile: &Profile) {
        let total = profile.samples_in(self.program, self.unit).fold(0_u64, |sum, it| sum.saturating_add(it.1));
        self.heat.total = self.heat.total.saturating_add(total);
        let Some(entries) = profile.solutions.get(&self.unit).and_then(|it| it.copy_to(self.cfg)) else { return };
        (self.heat.entries, self.heat.detail) = (entries, Detail::Exact);
        let calls: Vec<_> = samples::calls(self.cfg).map(|(id, insn, to, count)| (id, insn.addr, to, count)).collect();
        calls.into_iter().for_each(|(block, at, to, count)| self.call(block, at, to, count));
    }
}
