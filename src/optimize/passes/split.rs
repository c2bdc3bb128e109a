//! Cuts the blocks that never ran off a unit.

use fastrand::Rng;
use rustc_hash::FxHashSet;

use crate::base::BlockId;
use crate::ir::cfg::{Arrangement, Cfg, Cut, EntryKind, Provenance};
use crate::options::{Options, SplitStrategy, Splitting};
use crate::profile::Detail;

/// Roughly what a branch grows by when its target goes to another fragment.
pub(super) const CROSSING_COST: u64 = 4;

pub fn split(cfg: &Cfg, order: Vec<BlockId>, detail: Detail, how: Splitting, rng: &mut Rng) -> Arrangement {
    let may_cut =
        |&position: &usize| !(cfg.block(order[position - 1]).exclusive && cfg.block(order[position]).exclusive);
    let mut cuts: Vec<_> = match how.strategy {
        SplitStrategy::Profile | SplitStrategy::CallDistance if detail == Detail::Exact => {
            return by_profile(cfg, order, how);
        }
        SplitStrategy::Profile | SplitStrategy::CallDistance => Vec::new(),
        _ => (1..order.len()).filter(may_cut).collect(),
    };
    let kept = match how.strategy {
        SplitStrategy::RandomTwo => 1,
        SplitStrategy::RandomMany => rng.u32(..=cuts.len() as u32) as usize,
        _ => cuts.len(),
    };
    rng.shuffle(&mut cuts);
    cuts.truncate(kept);
    cuts.sort_unstable();
    Arrangement { cuts: cuts.into_iter().map(Cut::cold).collect(), ..Arrangement::whole(order) }
}

/// Whether a block may be put outside its unit's first fragment.
pub(super) fn may_leave(cfg: &Cfg, id: BlockId, how: Splitting) -> bool {
    let block = cfg.block(id);
    let has_pad = |call: &crate::ir::Insn| {
        cfg.frame.iter().any(|frame| frame.pads_within(call.addr..call.end()).next().is_some())
    };
    let handles_exceptions = || block.entry_kind == EntryKind::LandingPad || cfg.calls(block).any(has_pad);
    id != Cfg::ENTRY && !block.exclusive && (how.landing_pads || !handles_exceptions())
}

/// Whether every landing pad is sure to get a higher address than the start of each fragment that has a call for it.
pub fn has_pads_after_calls(cfg: &Cfg, arrangement: &Arrangement, options: &Options) -> bool {
    // Otherwise a unit's fragments are placed in their order.
    if options.placement.hot_at_end || options.reuses_old_text() {
        return arrangement.cuts.is_empty();
    }
    // The pads of the fragments so far, and the one that starts the present fragment.
    let mut too_low = FxHashSet::default();
    for blocks in arrangement.fragments() {
        let blocks = || blocks.iter().map(|&id| cfg.block(id));
        too_low.extend(blocks().next().map(|first| first.start));
        let origins = blocks().map(|block| match cfg.provenance(block) {
            Provenance::Inlined { call, .. } => call..call + 1,
            // The jump that may be added after a block has the origin of the next instruction.
            _ => block.start..block.end() + 1,
        });
        let mut pads = origins.flat_map(|origin| cfg.frame.iter().flat_map(move |it| it.pads_within(origin.clone())));
        if pads.any(|pad| too_low.contains(&pad)) {
            return false;
        }
        too_low.extend(blocks().map(|block| block.start));
    }
    true
}

fn by_profile(cfg: &Cfg, order: Vec<BlockId>, how: Splitting) -> Arrangement {
    let last_run = order.iter().rposition(|&id| cfg.block(id).count > 0).unwrap_or(0);
    let mut is_cold = vec![false; cfg.blocks.len()];
    for &id in &order[if how.all_cold { 0 } else { last_run }..] {
        is_cold[id.index()] = cfg.block(id).count == 0 && may_leave(cfg, id, how);
    }

    let (cold, hot): (Vec<_>, Vec<_>) = order.iter().partition(|id| is_cold[id.index()]);
    let saved: u64 = cold.iter().map(|&id| cfg.block(id).size()).sum();
    let branches = hot.iter().map(|&id| cfg.edges(cfg.block(id))).filter(|edges| edges.len() <= 2);
    let crossings = branches.flatten().filter(|edge| edge.to.block().is_some_and(|to| is_cold[to.index()])).count();
    if saved <= CROSSING_COST * crossings as u64 + u64::from(how.threshold) {
        return Arrangement::whole(order);
    }
    Arrangement { cuts: vec![Cut::cold(hot.len())], ..Arrangement::whole([hot, cold].concat()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::cfg::testing::Builder;

    /// A branch that never goes to block 1, which has `cold_len` bytes.
    fn diamond(cold_len: u32) -> Cfg {
        Builder::at(0).block(8, 5, &[(2, 5), (1, 0)]).block(cold_len, 0, &[(2, 0)]).block(8, 5, &[]).finish()
    }

    fn fragments(cfg: &Cfg) -> Vec<Vec<u32>> {
        let how = Splitting { all_cold: true, ..Splitting::default() };
        let arrangement = split(cfg, cfg.input_order(), Detail::Exact, how, &mut Rng::with_seed(0));
        arrangement.fragments().map(|blocks| blocks.iter().map(|id| id.0).collect()).collect()
    }

    #[test]
    fn a_cold_block_is_split_off_only_if_that_saves_more_than_the_longer_branch_costs() {
        assert_eq!(fragments(&diamond(20)), [vec![0, 2], vec![1]]);
        assert_eq!(fragments(&diamond(0)), [[0, 1, 2]]);
    }

    #[test]
    fn what_a_pass_has_added_to_a_block_is_weighed_too() {
        let mut cfg = diamond(0);
        cfg.insert(BlockId(1), cfg.blocks[1].start, |code| code.put(&[0; 20]));
        assert_eq!(fragments(&cfg), [vec![0, 2], vec![1]]);
    }
}
