//! Constant propagation: finds which registers hold a known constant at the start of each block.
//!
//! Compilers hoist a jump table's address out of loops, so the proof of a table may need a value that was set many
//! blocks before the jump.

use super::effects;
use crate::base::BlockId;
use crate::ir::cfg::{Cfg, EntryKind};
use crate::ir::{Effect, Frame, Op, Reg, RegSet, Sum};
use crate::program::Program;

/// The constant in each general register, where one is known.
pub type Values = [Option<u64>; Reg::GENERAL];

pub const UNKNOWN: Values = [None; Reg::GENERAL];

/// The values at the start of each block, or `None` for a block that no path reaches.
pub struct Constants(Vec<Option<Box<Values>>>);

impl Constants {
    pub fn solve(program: Program<'_>, cfg: &Cfg, frame: Option<&Frame>) -> Self {
        let mut starts = Self(
            cfg.blocks.iter().map(|block| (block.entry_kind == EntryKind::Open).then(|| Box::new(UNKNOWN))).collect(),
        );
        let mut pads: Vec<_> = cfg
            .ids()
            .filter(|&id| cfg.block(id).entry_kind != EntryKind::None)
            .map(|id| (cfg.block(id).start, id))
            .collect();
        pads.sort_unstable();
        // Taking the lowest block first visits most blocks after their predecessors.
        let mut pending: std::collections::BTreeSet<_> =
            cfg.ids().filter(|id| starts.0[id.index()].is_some()).collect();
        let mut effects = Vec::new();
        while let Some(id) = pending.pop_first() {
            let (block, mut values) = (cfg.block(id), starts.at(id));
            effects.clear();
            effects::of_block(program, cfg, block, &mut effects);
            let mut goes_on = true;
            for effect in &effects {
                step(&mut values, effect);
                if let Op::Call(target) = effect.op {
                    for pad in frame.iter().flat_map(|frame| frame.pads_within(effect.addr..effect.addr + 1)) {
                        let pad = pads.binary_search_by_key(&pad, |pad| pad.0).ok().map(|index| pads[index].1);
                        pending.extend(pad.filter(|&pad| starts.merge(pad, &values)));
                    }
                    if target.is_some_and(|target| program.callee(target).never_returns) {
                        goes_on = false;
                        break;
                    }
                }
            }
            let successors = cfg.edges(block).iter().filter_map(|edge| edge.to.block());
            pending.extend(successors.filter(|&next| goes_on && starts.merge(next, &values)));
        }
        starts
    }

    /// Adds one predecessor's values to those at the start of `block`. Returns whether that changed them.
    fn merge(&mut self, block: BlockId, values: &Values) -> bool {
        let Some(known) = &mut self.0[block.index()] else {
            self.0[block.index()] = Some(Box::new(*values));
            return true;
        };
        let conflicts = known.iter_mut().zip(values).filter(|(known, new)| known.is_some() && known != new);
        conflicts.map(|(known, _)| *known = None).count() > 0
    }

    pub fn at(&self, block: BlockId) -> Values {
        self.0[block.index()].as_deref().copied().unwrap_or(UNKNOWN)
    }
}

/// Updates `values` for the execution of one instruction.
pub fn step(values: &mut Values, effect: &Effect) {
    let set = match effect.op {
        Op::Set { to, sum, extend } => Some((to, evaluate(values, &sum).map(|value| extend.apply(value)))),
        _ => None,
    };
    (effect.writes & RegSet::GENERAL).iter().for_each(|register| values[register.index()] = None);
    if let Some((to, value)) = set {
        values[to.index()] = value;
    }
}

/// The value of an address expression, if all of its registers are known.
pub fn evaluate(values: &Values, sum: &Sum) -> Option<u64> {
    let base = sum.base.map_or(Some(0), |base| values[base.index()])?;
    let index =
        sum.index.map_or(Some(0), |index| Some(index.extend.apply(values[index.register.index()]?) << index.shift))?;
    Some(base.wrapping_add(index).wrapping_add_signed(sum.offset))
}
