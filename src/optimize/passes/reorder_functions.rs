//! Orders the units that move.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Outline;
use crate::base::UnitId;
use crate::ir::cfg::{Arrangement, Cfg};
use crate::optimize::order::{Call, Node};
use crate::optimize::{Moved, order};
use crate::options::FunctionOrder;
use crate::profile::Heat;

/// What ordering needs to know of a profiled unit, once its blocks are arranged.
#[derive(Debug)]
pub struct CallGraphNode {
    node: Node,
    /// The callee, the count, and roughly where the call will be.
    calls: Vec<(UnitId, u64, u64)>,
    /// Present if warm code may be cut off it.
    pub outline: Option<Outline>,
}

impl CallGraphNode {
    pub fn discount(&mut self, calls: u64) {
        self.node.count = self.node.count.saturating_sub(calls).max(1);
    }

    pub fn new(cfg: &Cfg, arrangement: &Arrangement, heat: &Heat, by_hot_size: bool) -> Self {
        let (mut offsets, mut size) = (vec![0; cfg.blocks.len()], 0);
        for (position, &id) in arrangement.order.iter().enumerate() {
            offsets[id.index()] = size;
            let block = cfg.block(id);
            if !by_hot_size || arrangement.cuts.first().map_or(block.count > 0, |&cut| position < cut) {
                size += block.size();
            }
        }
        let calls = heat.calls.iter().map(|call| {
            (call.callee, call.count, size.min(offsets[call.block.index()] + (call.at - cfg.block(call.block).start)))
        });
        Self { node: Node { size: size.max(1), count: heat.entries.max(1) }, calls: calls.collect(), outline: None }
    }
}

/// Takes the units in address order, and gives those that belong with the hot code in their new one.
/// The `listed` ones come first.
pub fn reorder_functions(moved: &[Moved], wanted: FunctionOrder, listed: &[UnitId], seed: u64) -> Vec<UnitId> {
    let mut seen = FxHashSet::default();
    listed.iter().copied().chain(by_profile(moved, wanted, seed)).filter(|&unit| seen.insert(unit)).collect()
}

fn by_count(functions: &[Node], _: &[Call]) -> Vec<u32> {
    let mut order: Vec<_> = (0..functions.len() as u32).collect();
    order.sort_by_key(|&id| Reverse(functions[id as usize].count));
    order
}

fn by_profile(moved: &[Moved], wanted: FunctionOrder, seed: u64) -> Vec<UnitId> {
    let mut all: Vec<_> = moved.iter().map(|moved| moved.unit).collect();
    let units: Vec<_> = moved.iter().filter_map(|moved| Some((moved.unit, moved.node.as_ref()?))).collect();
    let algorithm = match wanted {
        FunctionOrder::Random => {
            fastrand::Rng::with_seed(seed).shuffle(&mut all);
            return all;
        }
        _ if units.is_empty() && wanted != FunctionOrder::User => return all,
        FunctionOrder::None => return all,
        FunctionOrder::CdSort | FunctionOrder::User => order::cdsort,
        FunctionOrder::ExecCount => by_count,
        FunctionOrder::PettisHansen => order::pettis_hansen,
        FunctionOrder::C3 => order::c3,
    };
    let numbers: FxHashMap<UnitId, u32> = units.iter().zip(0..).map(|(&(unit, _), number)| (unit, number)).collect();
    let nodes: Vec<_> = units.iter().map(|(_, unit)| unit.node).collect();
    let mut calls = Vec::new();
    for (&(_, unit), caller) in units.iter().zip(0..) {
        let known = unit.calls.iter().filter_map(|&(callee, count, offset)| {
            Some(Call { caller, callee: *numbers.get(&callee)?, count, offset })
        });
        calls.extend(known);
    }
    algorithm(&nodes, &calls).into_iter().map(|number| units[number as usize].0).collect()
}
