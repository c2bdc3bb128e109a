//! Counts what the profiled run would execute with a given order of blocks.

use std::ops::AddAssign;

use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Arrangement, Cfg, Dest, Exit, Piece};
use crate::ir::code::{Snippet, Target};
use crate::ir::{Effect, Kind, LinkKind, Op};
use crate::program::Program;

/// Profile-weighted counts of instructions and branches, under llvm-bolt's labels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DynoStats([u64; 13]);

#[derive(Clone, Copy)]
enum Stat {
    Forward,
    TakenForward,
    Backward,
    TakenBackward,
    Unconditional,
    Calls,
    IndirectCalls,
    PltCalls,
    Instructions,
    Loads,
    Stores,
    TableJumps,
    UnknownJumps,
}

const LABELS: [&str; 13] = [
    "executed forward branches",
    "taken forward branches",
    "executed backward branches",
    "taken backward branches",
    "executed unconditional branches",
    "all function calls",
    "indirect calls",
    "PLT calls",
    "executed instructions",
    "executed load instructions",
    "executed store instructions",
    "taken jump table branches",
    "taken unknown indirect branches",
];

impl DynoStats {
    /// Each label with its count, in the order that they are printed.
    pub fn rows(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let sum = |stats: &[Stat]| stats.iter().fold(0_u64, |sum, &stat| sum.saturating_add(self.0[stat as usize]));
        let (conditional, taken) =
            (sum(&[Stat::Forward, Stat::Backward]), sum(&[Stat::TakenForward, Stat::TakenBackward]));
        let unconditional = sum(&[Stat::Unconditional]);
        LABELS.into_iter().zip(self.0).chain([
            ("total branches", conditional.saturating_add(unconditional)),
            ("taken branches", taken.saturating_add(unconditional)),
            ("non-taken conditional branches", conditional.saturating_sub(taken)),
            ("taken conditional branches", taken),
            ("all conditional branches", conditional),
        ])
    }

    pub(crate) fn taken_branches(&self) -> u64 {
        let taken = [Stat::TakenForward, Stat::TakenBackward, Stat::Unconditional];
        taken.into_iter().map(|stat| self.0[stat as usize]).fold(0, u64::saturating_add)
    }

    fn add(&mut self, stat: Stat, count: u64) {
        self.0[stat as usize] = self.0[stat as usize].saturating_add(count);
    }

    pub(crate) fn measure(program: Program<'_>, cfg: &Cfg, arrangement: &Arrangement) -> Self {
        let mut stats = Self::default();
        for id in cfg.ids().filter(|&id| cfg.block(id).count > 0) {
            let block = cfg.block(id);
            let mut count = block.count;
            for piece in cfg.pieces(block) {
                match piece {
                    Piece::Copied { start, len } => {
                        let range = start..start + len.into();
                        stats.instructions(program, program.image.code(range.clone()), count);
                        for call in cfg.calls(block).filter(|call| range.contains(&call.addr)) {
                            stats.call(program, count, (call.kind == Kind::Call).then_some(call.target));
                        }
                    }
                    Piece::Replacement { snippet, .. } => count = stats.replacement(program, cfg, id, snippet, count),
                    // In an optimized file this is a trap, which never runs.
                    Piece::Added { .. } => {}
                }
            }
            match block.exit {
                Exit::Table(_) => stats.add(Stat::TableJumps, count),
                Exit::Indirect => stats.add(Stat::UnknownJumps, count),
                _ => {}
            }
        }
        stats.branches(program, cfg, arrangement);
        stats
    }

    /// Counts straight code, and returns its effects.
    fn instructions(&mut self, program: Program<'_>, bytes: &[u8], count: u64) -> Vec<Effect> {
        let mut effects = Vec::new();
        program.arch.effects(bytes, Addr(0), &mut effects);
        for effect in &effects {
            self.add(Stat::Instructions, count);
            self.add(Stat::Loads, count * u64::from(effect.loads));
            self.add(Stat::Stores, count * u64::from(effect.stores));
        }
        effects
    }

    /// Counts new code that is entered `count` times, and returns how often it runs to its end.
    fn replacement(&mut self, program: Program<'_>, cfg: &Cfg, id: BlockId, snippet: Snippet, mut count: u64) -> u64 {
        let effects = self.instructions(program, cfg.snippets.bytes(snippet), count);
        for (_, link) in cfg.snippets.links(snippet) {
            if let (LinkKind::Branch { .. }, Target::Label(label)) = (link.kind, link.target) {
                let implicit = cfg.implicit.iter().filter(|(from, _)| *from == id).map(|(_, edge)| edge);
                let mut edges = cfg.edges(cfg.block(id)).iter().chain(implicit);
                let taken =
                    edges.find(|edge| edge.to == Dest::Block(BlockId(label.0))).map_or(0, |edge| edge.count.min(count));
                self.add(Stat::Forward, count);
                self.add(Stat::TakenForward, taken);
                count -= taken;
            }
        }
        let is_direct = cfg.snippets.links(snippet).any(|(_, link)| link.kind == LinkKind::Call);
        if is_direct {
            self.add(Stat::Calls, count);
        } else if effects.iter().any(|effect| effect.op == Op::Call(None)) {
            self.call(program, count, None);
        }
        count
    }

    fn call(&mut self, program: Program<'_>, count: u64, target: Option<Addr>) {
        self.add(Stat::Calls, count);
        match target {
            None => self.add(Stat::IndirectCalls, count),
            Some(target) if program.is_plt(target) => self.add(Stat::PltCalls, count),
            Some(_) => {}
        }
    }

    fn branches(&mut self, program: Program<'_>, cfg: &Cfg, arrangement: &Arrangement) {
        let mut positions = vec![0; cfg.blocks.len()];
        arrangement.order.iter().enumerate().for_each(|(position, id)| positions[id.index()] = position);
        for blocks in arrangement.fragments() {
            for (index, &id) in blocks.iter().enumerate() {
                let (branch, jump) = cfg.jumps(id, blocks.get(index + 1).copied());
                if let Some(branch) = branch {
                    let executed =
                        cfg.edges(cfg.block(id)).iter().fold(0_u64, |sum, edge| sum.saturating_add(edge.count));
                    let is_backward =
                        branch.edge.to.block().is_some_and(|to| positions[to.index()] <= positions[id.index()]);
                    self.add(if is_backward { Stat::Backward } else { Stat::Forward }, executed);
                    self.add(if is_backward { Stat::TakenBackward } else { Stat::TakenForward }, branch.edge.count);
                    self.add(Stat::Instructions, executed);
                    if let Dest::Outside(target) = branch.edge.to {
                        self.call(program, branch.edge.count, Some(target));
                    }
                }
                if let Some(jump) = jump {
                    self.add(Stat::Instructions, jump.count);
                    match jump.to {
                        Dest::Block(_) => self.add(Stat::Unconditional, jump.count),
                        Dest::Outside(target) => self.call(program, jump.count, Some(target)),
                    }
                }
            }
        }
    }
}

impl AddAssign for DynoStats {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum = sum.saturating_add(count));
    }
}
