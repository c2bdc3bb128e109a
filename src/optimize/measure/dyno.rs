//! Counts what the profiled run would execute with a given order of blocks.

use std::ops::AddAssign;

use crate::ir::Kind;
use crate::ir::cfg::{Addition, Arrangement, Cfg, Dest, Exit};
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
        let (mut stats, mut effects) = (Self::default(), Vec::new());
        for block in cfg.blocks.iter().filter(|block| block.count > 0) {
            effects.clear();
            program.arch.effects(program.image.code(block.start..block.span_end()), block.start, &mut effects);
            for effect in &effects {
                stats.add(Stat::Instructions, block.count);
                stats.add(Stat::Loads, block.count * u64::from(effect.loads));
                stats.add(Stat::Stores, block.count * u64::from(effect.stores));
            }
            for call in cfg.calls(block) {
                stats.call(program, block.count, (call.kind == Kind::Call).then_some(call.target));
            }
            match block.exit {
                Exit::Table(_) => stats.add(Stat::TableJumps, block.count),
                Exit::Indirect => stats.add(Stat::UnknownJumps, block.count),
                _ => {}
            }
        }
        stats.branches(program, cfg, arrangement);
        cfg.splices.iter().for_each(|splice| stats.addition(splice.what, cfg.block(splice.block).count));
        stats
    }

    fn remove(&mut self, stat: Stat, count: u64) {
        self.0[stat as usize] = self.0[stat as usize].saturating_sub(count);
    }

    /// An inlined body's own instructions are still counted with its function.
    fn addition(&mut self, what: Addition, count: u64) {
        let (avoided, hits, taken) = match what {
            Addition::Inline { .. } => {
                self.remove(Stat::Calls, count);
                return self.remove(Stat::Instructions, count.saturating_mul(2));
            }
            Addition::Stub { .. } => {
                self.remove(Stat::PltCalls, count);
                return self.add(Stat::IndirectCalls, count);
            }
            Addition::Promote { hits, .. } => {
                self.add(Stat::Unconditional, count.saturating_sub(hits));
                (Stat::IndirectCalls, hits, count.saturating_sub(hits))
            }
            Addition::Shortcut { hits, .. } => (Stat::TableJumps, hits, hits),
            _ => return,
        };
        self.remove(avoided, hits);
        self.add(Stat::Forward, count);
        self.add(Stat::TakenForward, taken.min(count));
        self.add(Stat::Instructions, count.saturating_mul(3));
    }

    fn call(&mut self, program: Program<'_>, count: u64, target: Option<crate::base::Addr>) {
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
