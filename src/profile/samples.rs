//! Counts from plain samples, which say where time went but not how control got there.

use gimli::Reader as _;
use rayon::prelude::*;

use super::bind::BlockFinder;
use super::flow::Estimate;
use super::{Profile, Records, flow};
use crate::base::{Addr, BlockId, UnitId, put_uleb, reader};
use crate::ir::Insn;
use crate::ir::cfg::{Cfg, Dest, Exit};
use crate::lift::lift;
use crate::program::Program;

/// The counts that were inferred for a unit's graph, as it was lifted.
pub(super) struct Solution {
    entries: u64,
    blocks_and_edges: [usize; 2],
    /// The count of each block and then of each edge, in ULEB128. Most are zero, and take one byte.
    counts: Box<[u8]>,
}

impl Solution {
    fn of(cfg: &Cfg, entries: u64) -> Self {
        let mut counts = Vec::new();
        for count in cfg.blocks.iter().map(|block| block.count).chain(cfg.edges.iter().map(|edge| edge.count)) {
            put_uleb(&mut counts, count);
        }
        Self { entries, blocks_and_edges: [cfg.blocks.len(), cfg.edges.len()], counts: counts.into() }
    }

    fn fits(&self, cfg: &Cfg) -> bool {
        self.blocks_and_edges == [cfg.blocks.len(), cfg.edges.len()]
    }

    fn copy_to(&self, cfg: &mut Cfg) {
        let mut counts = reader(&self.counts);
        let of_blocks = cfg.blocks.iter_mut().map(|block| &mut block.count);
        for count in of_blocks.chain(cfg.edges.iter_mut().map(|edge| &mut edge.count)) {
            *count = counts.read_uleb128().unwrap_or(0);
        }
    }
}

/// Gives every block and edge a count, and returns how often the unit was entered.
pub(super) fn infer(program: Program<'_>, unit: UnitId, cfg: &mut Cfg, profile: &Profile) -> u64 {
    if let Some(solution) = profile.solutions.get(&unit).filter(|solution| solution.fits(cfg)) {
        solution.copy_to(cfg);
        return solution.entries;
    }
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

/// Infers the counts of every sampled unit, and keeps them in the profile for binding.
///
/// A short function can run often and draw no sample. Its callers' counts show that it ran, so it is hot too, and that
/// must be known before the functions to move are chosen. The result has the records of such calls.
pub(super) fn solve_all(program: Program<'_>, profile: &mut Profile) -> Vec<Records> {
    let units = (0..program.survey.units.len()).into_par_iter().map(UnitId::new);
    let sampled = units.filter(|&unit| profile.samples_in(program, unit).next().is_some());
    let solve = |unit| {
        let mut cfg = lift(program, unit).ok()?;
        let entries = infer(program, unit, &mut cfg, profile);
        let mut records = Records::default();
        for (.., target, count) in calls(&cfg) {
            records.reach(program, profile, target, count);
        }
        Some(((unit, Solution::of(&cfg, entries)), records))
    };
    let (solutions, records) = sampled.filter_map(solve).unzip();
    profile.solutions = solutions;
    records
}
