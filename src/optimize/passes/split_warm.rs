//! Cuts the lukewarm end off a hot fragment, where that shortens more calls than it lengthens jumps.
//!
//! The best cut depends on the order of functions, so this runs between ordering and lowering. A transfer over `d` bytes scores
//! `count / (d + 1)^power`, and every unit is weighed with all others uncut. Each jump or call changes the score of
//! one range of cuts by one amount, so the cost is linear.
//!
//! The score knows nothing of cache lines, and alone it would tear busy loops apart for the sake of busier calls. So
//! only blocks outside the program's working set may become warm.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::split::{CROSSING_COST, may_leave};
use crate::base::UnitId;
use crate::ir::cfg::{Arrangement, Cfg, Cut};
use crate::ir::code::Temperature;
use crate::optimize::Moved;
use crate::optimize::pipeline::Plan;
use crate::options::Splitting;
use crate::profile::Heat;

/// How quickly the scores of a jump and of a call fall with distance. A call's matters less.
const JUMP_POWER: f64 = 0.15;
const CALL_POWER: f64 = 0.05;
/// What a call counts for beside a jump. Raising it makes more code warm.
const CALL_WEIGHT: f64 = 0.95;
/// The share of all executed bytes that the blocks outside the working set have between them.
const LUKEWARM_SHARE: f64 = 0.00002;

/// A hot fragment, with its blocks named by their positions.
#[derive(Debug)]
struct HotFragment {
    /// Where each block starts, and where the last ends.
    offsets: Vec<u64>,
    counts: Vec<u64>,
    /// The positions at which warm code may start, and the one at which it would end.
    cuts: Vec<usize>,
    end: usize,
    /// From, to and count.
    jumps: Vec<(usize, usize, f64)>,
    calls: Vec<(usize, UnitId, f64)>,
}

/// What follows the last block that ran has had to stay, and is not warm.
fn executed_len(cfg: &Cfg, arrangement: &Arrangement) -> usize {
    arrangement.order[..arrangement.first_len()]
        .iter()
        .rposition(|&id| cfg.block(id).count > 0)
        .map_or(0, |last| last + 1)
}

impl HotFragment {
    fn new(cfg: &Cfg, arrangement: &Arrangement, heat: &Heat, how: Splitting) -> Self {
        let (hot, end) = (&arrangement.order[..arrangement.first_len()], executed_len(cfg, arrangement));
        let (mut positions, mut offsets) = (vec![None; cfg.blocks.len()], vec![0]);
        for (position, &id) in hot.iter().enumerate() {
            positions[id.index()] = Some(position);
            offsets.push(offsets[position] + cfg.block(id).size());
        }
        let edges = hot.iter().flat_map(|&id| cfg.edges(cfg.block(id)).iter().map(move |&edge| (id, edge)));
        let jumps = edges.chain(cfg.implicit.iter().copied()).filter_map(|(from, edge)| {
            Some((positions[from.index()]?, positions[edge.to.block()?.index()]?, edge.count as f64))
        });
        let calls = heat.calls.iter().filter_map(|it| Some((positions[it.block.index()]?, it.callee, it.count as f64)));
        let parts_likeliest = |cut: usize| {
            let likeliest = cfg.edges(cfg.block(hot[cut - 1])).iter().max_by_key(|edge| edge.count);
            likeliest.is_some_and(|edge| edge.count > 0 && edge.to.block() == Some(hot[cut]))
        };
        let cuts = (1..end).rev().take_while(|&position| end > 2 && may_leave(cfg, hot[position], how));
        let cuts = cuts.filter(|&cut| !parts_likeliest(cut)).collect();
        let counts = hot.iter().map(|&id| cfg.block(id).count).collect();
        Self { offsets, counts, cuts, end, jumps: jumps.collect(), calls: calls.collect() }
    }

    fn size(&self) -> f64 {
        self.offsets[self.offsets.len() - 1] as f64
    }
}

/// Makes a fragment of the blocks that ran from position `cut` on.
fn cut_warm(cfg: &Cfg, arrangement: &mut Arrangement, cut: usize) {
    let (hot, end) = (arrangement.first_len(), executed_len(cfg, arrangement));
    if cut < end {
        arrangement.order[cut..hot].rotate_left(end - cut);
        arrangement.cuts.insert(0, Cut { at: hot - (end - cut), temperature: Temperature::Warm });
    }
}

/// Sums amounts that each apply to a range of positions.
struct Sums(Vec<f64>);

impl Sums {
    fn new(len: usize) -> Self {
        Self(vec![0.0; len + 1])
    }

    fn add(&mut self, range: Range<usize>, amount: f64) {
        if !range.is_empty() {
            self.0[range.start] += amount;
            self.0[range.end] -= amount;
        }
    }

    fn totals(self) -> Vec<f64> {
        let running = self.0.into_iter().scan(0.0, |sum, step| {
            *sum += step;
            Some(*sum)
        });
        running.collect()
    }
}

fn jump_score(distance: f64) -> f64 {
    (distance.abs() + 1.0).powf(-JUMP_POWER)
}

fn call_score(distance: f64) -> f64 {
    CALL_WEIGHT * (distance.abs() + 1.0).powf(-CALL_POWER)
}

/// What a call gains for each byte that is taken from under it. The true gain is never less.
fn call_slope(distance: f64) -> f64 {
    CALL_POWER * call_score(distance) / (distance.abs() + 1.0)
}

/// The least count of a block in the working set.
fn working_set_count<'a>(fragments: impl Iterator<Item = &'a HotFragment>) -> u64 {
    let blocks = fragments.flat_map(|it| it.counts.iter().zip(it.offsets.windows(2)));
    let mut blocks: Vec<_> = blocks.map(|(&count, ends)| (count, ends[1] - ends[0])).collect();
    blocks.par_sort_unstable();
    let executed = |&(count, size): &(u64, u64)| count as f64 * size as f64;
    let mut allowance = LUKEWARM_SHARE * blocks.iter().map(executed).sum::<f64>();
    let first = blocks.iter().find(|block| {
        allowance -= executed(block);
        allowance < 0.0
    });
    first.map_or(0, |&(count, _)| count)
}

/// Cuts a warm fragment off each plan that gains by one. `lowered` has the units without a profile, of which `hot` may
/// list some too. Both those and `plans` are sorted by unit.
pub fn split_warm(
    plans: &mut [Plan],
    lowered: &[Moved],
    hot: &[UnitId],
    how: Splitting,
    may_split: impl Fn(UnitId) -> bool,
) {
    let describe = |plan: &Plan| Some(HotFragment::new(&plan.cfg, &plan.arrangement, plan.heat.as_ref()?, how));
    let fragments: Vec<_> = plans.par_iter().map(describe).collect();
    let (mut units, mut hot_end) = (Vec::new(), 0.0);
    for &unit in hot {
        if let Ok(index) = plans.binary_search_by_key(&unit, |plan| plan.unit) {
            units.push((unit, hot_end, fragments[index].as_ref()));
            hot_end += fragments[index].as_ref().map_or(0.0, HotFragment::size);
        } else if let Ok(index) = lowered.binary_search_by_key(&unit, |moved| moved.unit) {
            units.push((unit, hot_end, None));
            let code = &lowered[index].lowered.code;
            hot_end += code.size(&code.fragments[0]) as f64;
        }
    }
    for (unit, cut) in choose_cuts(&units, hot_end, how) {
        // A warm call could have a landing pad in the hot fragment below it.
        if let Ok(index) = plans.binary_search_by_key(&unit, |plan| plan.unit)
            && !plans[index].needs_pads_after_calls()
            && may_split(unit)
        {
            let Plan { cfg, arrangement, .. } = &mut plans[index];
            cut_warm(cfg, arrangement, cut);
        }
    }
}

/// The units that gain by a warm fragment, each with the position at which that starts. `units` has every hot unit in
/// order, with the offset at which it would start if none were cut, and `hot_end` is where the last would end.
fn choose_cuts(units: &[(UnitId, f64, Option<&HotFragment>)], hot_end: f64, how: Splitting) -> Vec<(UnitId, usize)> {
    let places: FxHashMap<UnitId, (usize, f64)> =
        units.iter().enumerate().map(|(index, &(unit, start, _))| (unit, (index, start))).collect();

    let mut passing = Sums::new(units.len());
    for (caller, &(_, start, fragment)) in units.iter().enumerate() {
        let Some(HotFragment { calls, offsets, .. }) = fragment else { continue };
        for &(position, callee, count) in calls {
            let Some(&(callee, entry)) = places.get(&callee) else { continue };
            let passed = if caller < callee { caller + 1..callee } else { callee..caller };
            passing.add(passed, count * call_slope(entry - start - offsets[position] as f64));
        }
    }
    let busy = working_set_count(units.iter().filter_map(|&(.., fragment)| fragment));
    let cuts = units.par_iter().zip(passing.totals()).filter_map(|(&(unit, start, fragment), passing)| {
        let HotFragment { offsets, counts, cuts, end, jumps, calls } =
            fragment.filter(|fragment| !fragment.cuts.is_empty())?;
        let (at, len) = (|position: usize| start + offsets[position] as f64, offsets.len());
        let [mut changes, mut slopes, mut crossings] = [(); 3].map(|()| Sums::new(len));
        for &(from, to, count) in jumps {
            let crossed = from.min(to) + 1..from.max(to) + 1;
            changes.add(crossed.clone(), count * (jump_score(hot_end - start) - jump_score(at(to) - at(from + 1))));
            crossings.add(if from < to { crossed } else { 0..0 }, 1.0);
        }
        for &(position, callee, count) in calls {
            let Some(&(_, entry)) = places.get(&callee) else { continue };
            changes.add(0..position + 1, count * (call_score(hot_end - entry) - call_score(entry - at(position))));
            slopes.add(if entry > start { position + 1..len } else { 0..0 }, count * call_slope(entry - at(position)));
        }
        let [changes, slopes, crossings] = [changes, slopes, crossings].map(Sums::totals);
        let last_busy = counts.iter().rposition(|&count| count >= busy);
        let gains = cuts.iter().filter(|&&cut| Some(cut) > last_busy).filter_map(|&cut| {
            let removed = at(*end) - at(cut) - CROSSING_COST as f64 * crossings[cut];
            let gain = changes[cut] + removed * (passing + slopes[cut]);
            (removed > how.threshold.into() && gain > 0.0).then_some((gain, cut))
        });
        gains.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, cut)| (unit, cut))
    });
    cuts.collect()
}
