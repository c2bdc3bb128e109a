//! Orders the units that move.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::UnitId;
use crate::optimize::order::{self, Call, Node};
use crate::optimize::pipeline::Plan;
use crate::options::{FunctionOrder, Options};

/// Each profiled unit's index among the plans, which is its node in the call graph.
type Numbers = FxHashMap<UnitId, u32>;

/// Gives the units that belong with the hot code, in their new order. The `listed` ones come first.
///
/// `movable` has every unit that moves, and `plans` those of them that have a profile. Both are sorted by unit.
pub fn reorder_functions(movable: &[UnitId], plans: &[Plan], listed: &[UnitId], options: &Options) -> Vec<UnitId> {
    let mut seen = FxHashSet::default();
    listed.iter().copied().chain(by_profile(movable, plans, options)).filter(|&unit| seen.insert(unit)).collect()
}

fn by_count(functions: &[Node], _: &[Call]) -> Vec<u32> {
    let mut order: Vec<_> = (0..functions.len() as u32).collect();
    order.sort_by_key(|&id| Reverse(functions[id as usize].count));
    order
}

fn by_profile(movable: &[UnitId], plans: &[Plan], options: &Options) -> Vec<UnitId> {
    let mut all = movable.to_vec();
    let algorithm = match options.function_order {
        FunctionOrder::Random => {
            fastrand::Rng::with_seed(options.seed).shuffle(&mut all);
            return all;
        }
        wanted if plans.is_empty() && wanted != FunctionOrder::User => return all,
        FunctionOrder::None => return all,
        FunctionOrder::CdSort | FunctionOrder::User => order::cdsort,
        FunctionOrder::ExecCount => by_count,
        FunctionOrder::PettisHansen => order::pettis_hansen,
        FunctionOrder::C3 => order::c3,
    };
    let numbers: Numbers = plans.iter().map(|plan| plan.unit).zip(0..).collect();
    let described = plans.par_iter().map(|plan| describe(plan, &numbers, options.order_by_hot_size));
    let (mut nodes, calls): (Vec<_>, Vec<_>) = described.unzip();
    for call in plans.iter().flat_map(|plan| &plan.inlined) {
        if let Some(&callee) = numbers.get(&call.callee) {
            let node = &mut nodes[callee as usize];
            node.count = node.count.saturating_sub(call.count).max(1);
        }
    }
    algorithm(&nodes, &calls.concat()).into_iter().map(|number| plans[number as usize].unit).collect()
}

/// One unit's node in the call graph, and its calls of other profiled units with roughly where each will be.
fn describe(plan: &Plan, numbers: &Numbers, by_hot_size: bool) -> (Node, Vec<Call>) {
    let Plan { cfg, arrangement, heat, .. } = plan;
    let caller = numbers[&plan.unit];
    let (mut offsets, mut size) = (vec![0; cfg.blocks.len()], 0);
    for (position, &id) in arrangement.order.iter().enumerate() {
        offsets[id.index()] = size;
        let block = cfg.block(id);
        let is_hot = if arrangement.cuts.is_empty() { block.count > 0 } else { position < arrangement.first_len() };
        if is_hot || !by_hot_size {
            size += block.size();
        }
    }
    let calls = heat.iter().flat_map(|heat| &heat.calls).filter_map(|call| {
        let offset = size.min(offsets[call.block.index()] + (call.at - cfg.block(call.block).start));
        Some(Call { caller, callee: *numbers.get(&call.callee)?, count: call.count, offset })
    });
    let calls = calls.collect();
    (Node { size: size.max(1), count: heat.as_ref().map_or(0, |heat| heat.entries).max(1) }, calls)
}
