//! Chooses the blocks that start on a boundary.

use crate::ir::cfg::{Arrangement, Cfg, Dest};
use crate::ir::code::Boundary;
use crate::options::BlockAlignment;

/// Padding pays before a block that runs many times for each call, and is mostly jumped to.
pub fn align_blocks(cfg: &Cfg, arrangement: &mut Arrangement, entries: u64, how: BlockAlignment) {
    let least = u128::from(entries.max(1)) * u128::from(how.threshold_percent);
    let pairs = arrangement.fragments().flat_map(|blocks| blocks.windows(2));
    let chosen = pairs.filter_map(|pair| {
        let (before, block) = (cfg.block(pair[0]), cfg.block(pair[1]));
        let edges = cfg.edges(before).iter().filter(|edge| edge.to == Dest::Block(pair[1]));
        let through_padding = edges.map(|edge| edge.count).max().unwrap_or(0);
        let pays = u128::from(block.count) * 100 > least && through_padding <= block.count / 2;
        let is_allowed = block.len > 0 && block.size() >= how.min_size.into() && !(block.exclusive && before.exclusive);
        let most_padding = block.size().min(u64::from(how.boundary) - 1) as u8;
        (pays && is_allowed).then_some((pair[1], Boundary { log2: how.boundary.ilog2() as u8, most_padding }))
    });
    let mut chosen: Vec<_> = chosen.collect();
    chosen.sort_unstable_by_key(|&(id, _)| id);
    arrangement.boundaries = chosen;
}
