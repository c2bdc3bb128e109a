//! Register liveness: finds which registers and flags are dead at each instruction, so that a counter may overwrite
//! them.
//!
//! The calling convention is trusted only for what a call through the PLT may clobber. gcc's `-fipa-ra` lets a caller
//! keep values in any register that the callee does not write, and assembly passes values in any register or flag. So
//! every other register counts as live at a call or a return, and so do the flags unless [`FlagArguments`] rules that out.
//! Go's compiler does keep to its convention, so in a Go function that is trusted.

use std::ops::Range;

use super::flag_arguments::{FlagArguments, flags};
use super::{effects, go};
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Cfg, Dest, EntryKind, Exit};
use crate::ir::{Effect, Op, RegSet};
use crate::program::Program;

pub struct Liveness<'a> {
    /// Whether the flags are dead at the indirect jumps that go through no proved table.
    pub are_flags_dead_at_jumps: bool,
    outside: Outside<'a>,
    steps: Vec<Transfer>,
    blocks: Vec<Summary>,
}

/// How one instruction, or a whole block, changes liveness: `live before = reads | (live after & !kills)`.
#[derive(Clone, Copy)]
struct Transfer {
    addr: Addr,
    reads: RegSet,
    kills: RegSet,
}

struct Summary {
    steps: Range<usize>,
    live_in: RegSet,
    live_out: RegSet,
}

/// What is known of the code that a unit calls, jumps to or returns to.
#[derive(Clone, Copy)]
enum Outside<'a> {
    Native(&'a FlagArguments),
    Go,
}

impl Transfer {
    fn of(program: Program<'_>, outside: Outside<'_>, effect: &Effect) -> Self {
        let (reads, kills) = match (effect.op, outside) {
            (Op::Call(target), Outside::Go) => {
                let kills = effect.kills | go::dead_at(program, target);
                (effect.reads | !(kills | go::unread_by(program, target)), kills)
            }
            (Op::Call(target), Outside::Native(arguments)) => {
                let kills = effect.kills | target.map_or(RegSet::NONE, |target| !outside.live_at(program, target));
                let is_unread = target.is_none() && arguments.are_unread_by_indirect_calls;
                (effect.reads | !(kills | if is_unread { flags(program) } else { RegSet::NONE }), kills)
            }
            _ => (effect.reads, effect.kills),
        };
        Self { addr: effect.addr, reads, kills }
    }

    fn before(&self, after: RegSet) -> RegSet {
        self.reads | (after & !self.kills)
    }
}

impl<'a> Liveness<'a> {
    pub fn solve(program: Program<'_>, cfg: &Cfg, arguments: &'a FlagArguments) -> Self {
        let are_flags_dead_at_jumps = arguments.are_unread_by_indirect_jumps(program, cfg);
        let is_go = program.image.go.holds(cfg.block(Cfg::ENTRY).start);
        let outside = if is_go { Outside::Go } else { Outside::Native(arguments) };
        // If no jump leads to old code, each indirect one is a tail call or leads to a block of this graph.
        let are_labels_known = is_go && cfg.never_leads_to_old_code;
        let size: u64 = cfg.blocks.iter().map(|block| block.size()).sum();
        let (mut steps, mut effects) = (Vec::with_capacity(size as usize / 3), Vec::new());
        let mut transfers = Vec::with_capacity(cfg.blocks.len());
        let blocks = cfg.blocks.iter().map(|block| {
            effects.clear();
            effects::roughly(program, cfg, block, &mut effects);
            let first = steps.len();
            steps.extend(effects.iter().map(|effect| Transfer::of(program, outside, effect)));
            let whole = Transfer { addr: block.start, reads: RegSet::NONE, kills: RegSet::NONE };
            transfers.push(steps[first..].iter().rfold(whole, |rest, step| Transfer {
                reads: step.before(rest.reads),
                kills: rest.kills | step.kills,
                ..rest
            }));
            let leaves = match block.exit {
                Exit::Stop | Exit::Indirect => true,
                Exit::Table(table) => cfg.tables[table as usize].may_leave(),
                _ => false,
            };
            let exits = cfg.edges(block).iter().filter(|edge| edge.to.block().is_none());
            let live_out = exits.fold(RegSet::NONE, |live, edge| live | outside.live_at(program, cfg.address(edge.to)));
            Summary {
                steps: first..steps.len(),
                live_in: RegSet::NONE,
                live_out: match block.exit {
                    Exit::Indirect if are_flags_dead_at_jumps => !flags(program),
                    Exit::Stop if is_go => !go::dead_at(program, None),
                    _ if leaves && are_labels_known => !go::dead_at(program, None),
                    _ if leaves => RegSet::ALL,
                    _ => live_out,
                },
            }
        });
        let mut blocks: Vec<_> = blocks.collect();

        // Every edge as (successor, predecessor), sorted so that a block's predecessors lie together.
        let mut predecessors: Vec<(BlockId, BlockId)> = cfg
            .ids()
            .flat_map(|id| cfg.edges(cfg.block(id)).iter().filter_map(move |edge| Some((edge.to.block()?, id))))
            .collect();
        for jump in cfg.ids().filter(|&id| are_labels_known && cfg.block(id).exit == Exit::Indirect) {
            let labels = cfg.ids().filter(|&id| cfg.block(id).entry_kind == EntryKind::Open);
            predecessors.extend(labels.map(|label| (label, jump)));
        }
        predecessors.sort_unstable();
        let mut pending: Vec<_> = cfg.ids().collect();
        while let Some(id) = pending.pop() {
            let live_in = transfers[id.index()].before(blocks[id.index()].live_out);
            if std::mem::replace(&mut blocks[id.index()].live_in, live_in) == live_in {
                continue;
            }
            let first = predecessors.partition_point(|&(to, _)| to < id);
            for &(_, from) in predecessors[first..].iter().take_while(|&&(to, _)| to == id) {
                let live_out = &mut blocks[from.index()].live_out;
                if !(live_in & !*live_out).is_empty() {
                    *live_out |= live_in;
                    pending.push(from);
                }
            }
        }
        Self { are_flags_dead_at_jumps, outside, steps, blocks }
    }

    /// The registers that are dead where control arrives at `dest`.
    pub fn free_at(&self, program: Program<'_>, dest: Dest) -> RegSet {
        match dest {
            Dest::Block(block) => !self.blocks[block.index()].live_in,
            Dest::Outside(address) => !self.outside.live_at(program, address),
        }
    }

    /// Each instruction of a block, from last to first, with the registers that are dead just before it.
    pub fn free_within(&self, block: BlockId) -> impl Iterator<Item = (Addr, RegSet)> {
        let summary = &self.blocks[block.index()];
        self.steps[summary.steps.clone()].iter().rev().scan(summary.live_out, |live, step| {
            *live = step.before(*live);
            Some((step.addr, !*live))
        })
    }
}

impl Outside<'_> {
    /// The registers that must be taken as live at an address outside the unit.
    fn live_at(self, program: Program<'_>, address: Addr) -> RegSet {
        match self {
            Self::Go => !go::dead_at(program, Some(address)),
            Self::Native(arguments) if arguments.are_overwritten_at(program, address) => !flags(program),
            Self::Native(_) if program.is_plt(address) => !program.arch.facts().plt_clobbers,
            Self::Native(_) => RegSet::ALL,
        }
    }
}
