//! How readily each instruction draws samples, for each time that it runs.
//!
//! A timer's interrupt names the instruction after the one that the processor was waiting for. So an instruction's
//! exposure depends on the one before it. The rates follow a fit of samples to the counts of the same run.

use crate::base::Addr;
use crate::ir::cfg::{Block, Cfg, Exit};
use crate::ir::code::CACHE_LINE;
use crate::ir::{Effect, Op};
use crate::profile::bind::BlockFinder;
use crate::profile::flow::sampled::{self, Part};
use crate::program::Program;

const FIRST_OF_BLOCK: f32 = 0.3;
const AFTER_LOAD: f32 = 1.5;
const AFTER_OTHER: f32 = 0.4;
// These are added where the instruction before may have had to be fetched.
const AFTER_FIRST_OF_BLOCK: f32 = 0.7;
const AFTER_FIRST_OF_LINE: f32 = 0.7;
const AFTER_RETURN: f32 = 1.0;
/// What a jump adds to the second instruction at its target.
pub const JUMP: f32 = 6.0;
pub const CALL: f32 = 10.0;

/// Each block's exposure, and the samples that it drew.
pub fn blocks<'a>(
    program: Program<'_>,
    cfg: &Cfg,
    samples: impl Iterator<Item = &'a (Addr, u64)>,
) -> Vec<sampled::Block> {
    let mut samples: Vec<_> = samples.copied().collect();
    samples.sort_unstable();
    let drawn = BlockFinder::new(cfg).tally(cfg, samples.iter());
    let at = |address: Addr| {
        let from_there = &samples[samples.partition_point(|&(at, _)| at < address)..];
        from_there.iter().take_while(|&&(at, _)| at == address).fold(0_u64, |sum, it| sum.saturating_add(it.1))
    };
    // YAML keeps only each block's sum, and puts it at the block's start.
    let has_only_sums = cfg.blocks.iter().zip(&drawn).all(|(block, &drawn)| at(block.start) >= drawn);

    let mut effects = Vec::new();
    let block = |(block, drawn): (&Block, u64)| {
        effects.clear();
        program.arch.effects(program.image.code(block.start..block.end()), block.start, &mut effects);
        let exposure = FIRST_OF_BLOCK + (1..effects.len()).map(|index| of_next(&effects[..index])).sum::<f32>();
        let whole = Part { samples: drawn as f32, exposure };
        match effects.get(1) {
            None => sampled::Block { target: Part::default(), body: whole },
            Some(_) if has_only_sums => sampled::Block { target: whole, body: Part::default() },
            Some(second) => {
                let (samples, own) = (at(second.addr).min(drawn), of_next(&effects[..1]));
                let body = Part { samples: (drawn - samples) as f32, exposure: exposure - own };
                sampled::Block { target: Part { samples: samples as f32, exposure: own }, body }
            }
        }
    };
    cfg.blocks.iter().zip(drawn).map(block).collect()
}

/// The exposure of the instruction that follows these, which start its block.
fn of_next(before: &[Effect]) -> f32 {
    let [earlier @ .., last] = before else { return FIRST_OF_BLOCK };
    let line = |address: Addr| address.0.wrapping_sub(1) / u64::from(CACHE_LINE);
    let fetch = match earlier.last() {
        None => AFTER_FIRST_OF_BLOCK,
        Some(Effect { op: Op::Call(_), .. }) => AFTER_RETURN,
        Some(_) if line(last.addr) != line(last.addr + last.len.into()) => AFTER_FIRST_OF_LINE,
        Some(_) => 0.0,
    };
    fetch + if last.loads || matches!(last.op, Op::Call(_)) { AFTER_LOAD } else { AFTER_OTHER }
}

/// The exposure of a block's edge, by its place among the block's edges.
pub fn of_edge(block: &Block, number: usize) -> f32 {
    if matches!((block.exit, number), (Exit::FallThrough, _) | (Exit::Branch, 1)) { 0.0 } else { JUMP }
}
