//! Counts from plain samples, which say where time went but not how control got there.

use rayon::prelude::*;

use super::bind::BlockFinder;
use super::flow::Estimate;
use super::{Profile, Records, flow};
use crate::base::{Addr, BlockId, UnitId};
use crate::ir::Insn;
use crate::ir::cfg::{Cfg, Dest, Exit};
use crate::lift::lift;
use crate::program::Program;

/// Gives every block and edge a count, and returns the number of entries.
pub(super) fn infer(program: Program<'_>, unit: UnitId, cfg: &mut Cfg, profile: &Profile) -> u64 {
    let samples = BlockFinder::new(cfg).tally(cfg, profile.samples_in(program, unit));
    let of_block =
        |cfg: &Cfg, id: BlockId| Estimate::Samples { samples: samples[id.index()], size: cfg.block(id).size().max(1) };
    flow::infer(cfg, of_block, |_| Estimate::Unknown)
}

/// The direct calls and tail calls that a graph's counts imply: the block, the instruction, its target and the count.
pub(super) fn calls(cfg: &Cfg) -> impl Iterator<Item = (BlockId, &Insn, Addr, u64)> {
    let all = cfg.ids().zip(&cfg.blocks).flat_map(|(id, block)| {
        let calls = cfg.calls(block).filter(|call| call.is_direct()).map(move |it| (id, it, it.target, block.count));
        let jumps = cfg.edges(block).iter().filter(|_| block.exit != Exit::FallThrough);
        calls.chain(jumps.filter_map(move |edge| match edge.to {
            Dest::Outside(target) => Some((id, &block.last, target, edge.count)),
            Dest::Block(_) => None,
        }))
    });
    all.filter(|call| call.3 > 0)
}

/// A short function can run often and draw no sample. Its callers' counts show that it ran, and so it is hot too.
pub(super) fn unsampled_callees(program: Program<'_>, profile: &Profile) -> Vec<Records> {
    let units = (0..program.survey.units.len()).into_par_iter().map(UnitId::new);
    let sampled = units.filter(|&unit| profile.samples_in(program, unit).next().is_some());
    let of_caller = |unit| {
        let mut cfg = lift(program, unit).ok()?;
        infer(program, unit, &mut cfg, profile);
        let mut records = Records::default();
        calls(&cfg).for_each(|(.., target, count)| records.reach(program, profile, target, count));
        Some(records)
    };
    sampled.filter_map(of_caller).collect()
}
