//! Takes one unit from bytes to new code. Units share nothing, and a unit's graph lives only as long as this takes.

use super::Moved;
use super::instrument::instrument;
use super::lower::lower;
use super::measure::{DynoStats, HotFunction, print_cfg};
use super::passes::{
    CallGraphNode, ChangeCounts, Folds, Leaves, Outline, align_blocks, change, cut_warm, drop_unreachable,
    has_pads_after_calls, leave_cold, reorder_blocks, split,
};
use crate::base::UnitId;
use crate::ir::cfg::{Addition, Arrangement, Cfg};
use crate::ir::{Frame, Obstacle, Pin};
use crate::lift::lift;
use crate::lift::liveness::Liveness;
use crate::options::{JumpTables, Options, SplitStrategy};
use crate::profile::{Call, Detail, Heat, Profile, bind};
use crate::program::Program;

/// What the report needs from a unit that moves.
#[derive(Default)]
pub struct Findings {
    /// The sum of the counts of its records that fit nothing.
    pub stale: u64,
    pub dyno_stats: Option<Box<[DynoStats; 2]>>,
    pub cfg: Option<String>,
    pub function: Option<Box<HotFunction>>,
    pub changes: ChangeCounts,
    /// The calls that were inlined, if their callees' counts are to fall by them.
    inlined: Vec<Call>,
}

/// Into which fragments a unit may be cut, if the options ask for any.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cuts {
    None,
    Cold,
    /// Warm code too, from this position in the order of blocks.
    Warm(usize),
}

#[derive(Clone, Copy)]
pub struct Transformer<'a> {
    pub program: Program<'a>,
    pub profile: Option<&'a Profile>,
    pub folds: &'a Folds,
    pub leaves: &'a Leaves<'a>,
    /// Present if cold blocks may run where they are.
    pub cold_port_size: Option<u8>,
    pub options: &'a Options,
}

impl Transformer<'_> {
    pub fn is_profiled(&self, unit: UnitId) -> bool {
        self.profile.is_some_and(|profile| profile.names(self.program, unit))
    }

    pub fn transform(&self, unit: UnitId, cuts: Cuts) -> Result<(Moved, Findings), Pin> {
        let Self { program, options, .. } = *self;
        let mut cfg = lift(program, unit)?;
        if options.changes.jump_tables == JumpTables::Stay
            && let Some(table) = cfg.tables.first()
        {
            return Err(Obstacle::JumpTable.at(table.dispatch.load.addr));
        }
        let mut heat = self.heat(unit, &mut cfg);
        let &Heat { detail, entries, misfit, .. } = heat.as_ref().unwrap_or(&Heat::NONE);
        let mut findings = Findings { stale: misfit, ..Findings::default() };
        if options.print_cfg && options.print_only.as_ref().is_none_or(|only| program.matches(unit, only)) {
            findings.cfg = Some(print_cfg(program, unit, &cfg, entries));
        }

        if let Some(how) = &options.instrument {
            let liveness = Liveness::solve(program, &cfg);
            let (arrangement, counting) = instrument(program, &mut cfg, &liveness, how)?;
            return Ok((
                Moved {
                    unit,
                    lowered: lower(program, cfg, &arrangement),
                    counting: Some(counting),
                    node: None,
                    duplicates: Vec::new(),
                },
                findings,
            ));
        }
        let before =
            options.dyno_stats.then(|| DynoStats::measure(program, &cfg, &Arrangement::whole(cfg.ids().collect())));
        findings.changes = change(program, &mut cfg, heat.as_ref(), self.leaves, &options.changes);
        if let Some(heat) = heat.as_mut().filter(|_| !cfg.bodies.is_empty()) {
            let inlined = heat.calls.extract_if(.., |call| is_inlined(&cfg, call));
            findings.inlined = inlined.filter(|_| options.changes.discount_inlined).collect();
        }

        // Each unit has its own generator, so that the thread count does not matter.
        let mut rng = fastrand::Rng::with_seed(options.seed ^ program.entry(unit).0.rotate_left(32));
        let mut order = reorder_blocks(&cfg, detail, options.block_order, &mut rng);
        if options.changes.drop_unreachable && findings.changes.branches > 0 {
            drop_unreachable(&cfg, &mut order);
        }
        let mut arrangement = match options.split {
            Some(how) if cuts != Cuts::None => split(&cfg, order, detail, how, &mut rng),
            _ => Arrangement::whole(order),
        };
        if let Cuts::Warm(position) = cuts {
            cut_warm(&cfg, &mut arrangement, position);
        }
        let needs_pads_after_calls = cfg.frame.as_ref().is_some_and(Frame::needs_pads_after_calls);
        if needs_pads_after_calls && !has_pads_after_calls(&cfg, &arrangement, options) {
            arrangement = Arrangement::whole(arrangement.order);
        }
        options.placement.align_blocks.into_iter().for_each(|how| align_blocks(&cfg, &mut arrangement, entries, how));
        if let Some(port_size) = self.cold_port_size
            && !needs_pads_after_calls
            && self.folds.duplicates(unit).is_empty()
            && self.profile.is_some_and(|profile| !profile.is_rough(program, unit))
        {
            leave_cold(&mut cfg, &mut arrangement, port_size);
        }
        findings.dyno_stats = before.map(|before| Box::new([before, DynoStats::measure(program, &cfg, &arrangement)]));
        if options.describe_heat && heat.is_some() {
            findings.function = Some(Box::new(HotFunction::new(program.name(unit), &cfg, &arrangement, entries)));
        }
        let node = heat.map(|mut heat| {
            heat.calls
                .iter_mut()
                .chain(&mut findings.inlined)
                .for_each(|call| call.callee = self.folds.kept(call.callee));
            let mut node = CallGraphNode::new(&cfg, &arrangement, &heat, options.order_by_hot_size);
            let warm = options.split.filter(|how| how.strategy == SplitStrategy::CallDistance && cuts == Cuts::Cold);
            node.outline = warm.map(|how| Outline::new(&cfg, &arrangement, &heat, how));
            node
        });
        let mut moved =
            Moved { unit, lowered: lower(program, cfg, &arrangement), counting: None, node, duplicates: Vec::new() };
        moved.adopt(program, self.folds.duplicates(unit));
        findings.changes.folded = moved.duplicates.len() as u64;
        Ok((moved, findings))
    }

    /// Puts a unit's counts on its graph, with those of its duplicates.
    fn heat(&self, unit: UnitId, cfg: &mut Cfg) -> Option<Heat> {
        let (program, profile) = (self.program, self.profile?);
        let mut sum = self.is_profiled(unit).then(|| bind(program, unit, cfg, profile));
        for duplicate in self
            .folds
            .duplicates(unit)
            .iter()
            .map(|duplicate| duplicate.unit)
            .filter(|&duplicate| self.is_profiled(duplicate))
        {
            let Ok(mut other) = lift(program, duplicate) else { continue };
            let (heat, sum) = (bind(program, duplicate, &mut other, profile), sum.get_or_insert(Heat::NONE));
            let blocks = cfg.blocks.iter_mut().zip(&other.blocks).map(|(ours, theirs)| (&mut ours.count, theirs.count));
            let edges = cfg.edges.iter_mut().zip(&other.edges).map(|(ours, theirs)| (&mut ours.count, theirs.count));
            let totals =
                [(&mut sum.entries, heat.entries), (&mut sum.total, heat.total), (&mut sum.misfit, heat.misfit)];
            blocks.chain(edges).chain(totals).for_each(|(count, more)| *count = count.saturating_add(more));
            sum.calls.extend(heat.calls.iter().map(|call| Call {
                at: cfg.block(call.block).start + (call.at - other.block(call.block).start),
                ..*call
            }));
            if sum.detail == Detail::Nothing {
                sum.detail = heat.detail;
            }
        }
        sum
    }
}

fn is_inlined(cfg: &Cfg, call: &Call) -> bool {
    let found = cfg.splices.binary_search_by_key(&(call.block, call.at), |splice| (splice.block, splice.at));
    found.is_ok_and(|index| matches!(cfg.splices[index].what, Addition::Inline { .. }))
}

/// Takes the calls that were inlined off their callees' counts. `moved` is in the order of its units.
pub fn discount_inlined<'a>(moved: &mut [Moved], findings: impl Iterator<Item = &'a Findings>) {
    for call in findings.flat_map(|findings| &findings.inlined) {
        if let Ok(index) = moved.binary_search_by_key(&call.callee, |moved| moved.unit) {
            moved[index].node.iter_mut().for_each(|node| node.discount(call.count));
        }
    }
}
