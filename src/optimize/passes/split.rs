//! Cuts the blocks that never ran off a unit.

use fastrand::Rng;
use rustc_hash::FxHashSet;

use crate::base::BlockId;
use crate::ir::cfg::{Arrangement, Cfg, Cut, EntryKind};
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
        let mut pads =
            blocks().flat_map(|block| cfg.frame.iter().flat_map(|it| it.pads_within(block.start..block.end() + 1)));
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
