//! Takes one unit from bytes to new code, in two steps.
//!
//! *Planning* lifts the unit, runs the passes that edit its graph, and orders and splits its blocks. *Lowering* turns the
//! plan into bytes and links. The graphs of the units that have a profile are kept between the two, so that a decision
//! which depends on the order of all functions can still change them. Units share nothing, so both steps run in parallel.

use super::Moved;
use super::instrument::{Counting, Sharding, instrument};
use super::lower::lower;
use super::measure::{DynoStats, HotFunction, print_cfg};
use super::passes::{
    Bodies, BytePrice, ChangeCounts, ColdInPlace, Editor, Folds, align_blocks, change, drop_unreachable,
    duplicate_tails, has_pads_after_calls, leave_cold, pad_lines, reorder_blocks, split,
};
use crate::base::{BlockId, UnitId};
use crate::ir::cfg::{Arrangement, Block, Cfg, EntryKind};
use crate::ir::{Frame, Obstacle, Pin};
use crate::lift::lift;
use crate::options::{JumpTables, Options};
use crate::profile::{Call, Detail, Heat, Profile, bind};
use crate::program::Program;

/// What the report needs from a unit that moves.
#[derive(Default)]
pub struct UnitReport {
    /// The sum of the counts of its profile records that fit nothing.
    pub stale: u64,
    /// With the input's order of blocks, and with the new one.
    pub dyno_stats: Option<Box<[DynoStats; 2]>>,
    /// The text that `-print-cfg` prints.
    pub cfg: Option<String>,
    pub function: Option<Box<HotFunction>>,
    pub changes: ChangeCounts,
}

/// A unit whose graph has been edited and arranged, but not yet lowered.
pub struct Plan {
    pub unit: UnitId,
    pub cfg: Cfg,
    pub arrangement: Arrangement,
    /// Present if the unit has a profile. Each callee is the unit whose copy the call will reach.
    pub heat: Option<Heat>,
    /// The calls that were inlined, if their callees' counts are to fall by them.
    pub inlined: Vec<Call>,
    /// The blocks of other units that its inlined code calls.
    pub entered: Vec<(UnitId, BlockId)>,
    counting: Option<Counting>,
    report: UnitReport,
}

/// Whether a unit may be cut into fragments, if the options ask for that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cutting {
    Allowed,
    /// Its fragments were found not to reach each other.
    Forbidden,
}

/// All that planning and lowering read.
#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    pub program: Program<'a>,
    pub profile: Option<&'a Profile>,
    pub folds: &'a Folds,
    pub bodies: &'a Bodies<'a>,
    pub cold_in_place: Option<ColdInPlace>,
    /// Present if each thread of the instrumented program is to count in a shard of its own.
    pub sharding: Option<&'a Sharding>,
    pub options: &'a Options,
}

impl Plan {
    /// Makes entry points of its blocks that other units' inlined code calls. `entered` has every unit's, sorted.
    pub fn open(&mut self, entered: &[(UnitId, BlockId)]) {
        let from_own = &entered[entered.partition_point(|&(unit, _)| unit < self.unit)..];
        for &(_, block) in from_own.iter().take_while(|&&(unit, _)| unit == self.unit) {
            self.cfg.blocks[block.index()].entry_kind = EntryKind::Open;
        }
    }

    /// Whether its personality routine needs each landing pad to lie above the calls that lead to it.
    pub fn needs_pads_after_calls(&self) -> bool {
        self.cfg.frame.as_ref().is_some_and(Frame::needs_pads_after_calls)
    }
}

impl Pipeline<'_> {
    pub fn is_profiled(&self, unit: UnitId) -> bool {
        self.profile.is_some_and(|profile| profile.names(self.program, unit))
    }

    /// The tables of a Go function count upwards from its entry, so none of its code may lie below that.
    pub fn may_split(&self, unit: UnitId) -> bool {
        !(self.options.placement.hot_at_end && self.program.is_go(unit))
    }

    /// Lifts a unit, and puts its counts on the graph.
    pub fn lift(&self, unit: UnitId) -> Result<Plan, Pin> {
        let Self { program, options, .. } = *self;
        let mut cfg = lift(program, unit)?;
        if options.changes.jump_tables == JumpTables::Stay
            && let Some(table) = cfg.tables.first()
        {
            return Err(Obstacle::JumpTable.at(table.dispatch.load.addr));
        }
        let heat = self.bind_counts(unit, &mut cfg);
        let &Heat { entries, misfit, .. } = heat.as_ref().unwrap_or(&Heat::NONE);
        let mut report = UnitReport { stale: misfit, ..UnitReport::default() };
        if options.print_cfg && options.print_only.as_ref().is_none_or(|only| program.matches(unit, only)) {
            report.cfg = Some(print_cfg(program, unit, &cfg, entries));
        }

        let arrangement = Arrangement::whole(Vec::new());
        Ok(Plan { unit, cfg, arrangement, heat, inlined: Vec::new(), entered: Vec::new(), counting: None, report })
    }

    /// Instruments a unit that has been lifted, or else edits and arranges it. `entered` is as for [`Plan::open`].
    pub fn plan(
        &self,
        mut plan: Plan,
        price: BytePrice,
        entered: &[(UnitId, BlockId)],
        cutting: Cutting,
    ) -> Result<Plan, Pin> {
        if let Some(how) = &self.options.instrument {
            plan.cfg.reserve_for_edits();
            let (arrangement, counting) = instrument(self.program, &mut plan.cfg, how, self.sharding)?;
            (plan.arrangement, plan.counting, plan.heat) = (arrangement, Some(counting), None);
        } else {
            self.edit(&mut plan, price);
            plan.open(entered);
            self.arrange(&mut plan, price, cutting);
        }
        Ok(plan)
    }

    /// Runs the passes that change code.
    pub fn edit(&self, plan: &mut Plan, price: BytePrice) {
        let Self { program, options, .. } = *self;
        let Plan { cfg, heat, report, entered, .. } = plan;
        if options.dyno_stats {
            let before = DynoStats::measure(program, cfg, &Arrangement::whole(cfg.ids().collect()));
            report.dyno_stats = Some(Box::new([before, DynoStats::default()]));
        }
        let mut no_calls = Vec::new();
        let calls = heat.as_mut().map_or(&mut no_calls, |heat| &mut heat.calls);
        let (bodies, how) = (self.bodies, &options.changes);
        let mut editor = Editor { program, cfg, calls, bodies, entered, how, price, counts: ChangeCounts::default() };
        let mut inlined = change(&mut editor);
        report.changes = editor.counts;
        for call in calls.iter_mut().chain(&mut inlined) {
            call.callee = self.folds.kept(call.callee);
        }
        if options.changes.discount_inlined {
            plan.inlined = inlined;
        }
    }

    /// Orders the blocks, and takes the cold ones out of the way.
    pub fn arrange(&self, plan: &mut Plan, price: BytePrice, cutting: Cutting) {
        let Self { program, options, .. } = *self;
        let (unit, needs_pads_after_calls) = (plan.unit, plan.needs_pads_after_calls());
        let (cfg, detail) = (&mut plan.cfg, plan.heat.as_ref().unwrap_or(&Heat::NONE).detail);
        // Each unit has its own generator, so that the thread count does not matter.
        let mut rng = fastrand::Rng::with_seed(options.seed ^ program.entry(unit).0.rotate_left(32));
        let mut order = reorder_blocks(cfg, detail, options.block_order, &mut rng);
        if options.changes.drop_unreachable && plan.report.changes.branches > 0 {
            drop_unreachable(cfg, &mut order);
        }
        if options.changes.duplicate_tails {
            // A tracer finds its instruction by address, and would see only one of the copies.
            let is_untraced =
                |block: &Block| !program.survey.references(block.start..block.end()).iter().any(|it| it.is_listed());
            plan.report.changes.duplicated = duplicate_tails(cfg, &mut order, price, &is_untraced);
        }
        let mut arrangement = match options.split {
            Some(how) if cutting == Cutting::Allowed && self.may_split(unit) => {
                split(cfg, order, detail, how, &mut rng)
            }
            _ => Arrangement::whole(order),
        };
        if needs_pads_after_calls && !has_pads_after_calls(cfg, &arrangement, options) {
            arrangement = Arrangement::whole(arrangement.order);
        }
        if let Some(how) = self.cold_in_place
            && !needs_pads_after_calls
            && !program.is_go(unit)
            && self.folds.duplicates(unit).is_empty()
            && self.profile.is_some_and(|profile| !profile.is_rough(unit))
        {
            leave_cold(program, cfg, &mut arrangement, how);
        }
        plan.arrangement = arrangement;
    }

    /// Turns a plan into bytes and links, and drops its graph.
    pub fn lower(&self, plan: Plan, price: BytePrice) -> (Moved, UnitReport) {
        let Self { program, options, .. } = *self;
        let Plan { unit, cfg, mut arrangement, heat, counting, mut report, .. } = plan;
        let entries = heat.as_ref().map_or(0, |heat| heat.entries);
        if let Some(how) = options.placement.align_blocks.filter(|_| counting.is_none()) {
            align_blocks(&cfg, &mut arrangement, entries, how);
        }
        if options.placement.pad_lines && heat.is_some() {
            pad_lines(&cfg, &mut arrangement, price);
        }
        if let Some(stats) = &mut report.dyno_stats {
            stats[1] = DynoStats::measure(program, &cfg, &arrangement);
        }
        if options.describe_heat && heat.is_some() {
            report.function = Some(Box::new(HotFunction::new(program.name(unit), &cfg, &arrangement, entries)));
        }
        let mut moved = Moved { unit, lowered: lower(program, cfg, &arrangement), counting, duplicates: Vec::new() };
        moved.adopt(program, self.folds.duplicates(unit));
        report.changes.folded = moved.duplicates.len() as u64;
        (moved, report)
    }

    /// Puts a unit's counts on its graph, together with those of the identical units that will share its copy.
    fn bind_counts(&self, unit: UnitId, cfg: &mut Cfg) -> Option<Heat> {
        let (program, profile) = (self.program, self.profile?);
        let mut sum = self.is_profiled(unit).then(|| bind(program, unit, cfg, profile));
        let duplicates = self.folds.duplicates(unit).iter().map(|duplicate| duplicate.unit);
        for duplicate in duplicates.filter(|&duplicate| self.is_profiled(duplicate)) {
            let Ok(mut other) = lift(program, duplicate) else { continue };
            let (heat, sum) = (bind(program, duplicate, &mut other, profile), sum.get_or_insert(Heat::NONE));
            let blocks = cfg.blocks.iter_mut().zip(&other.blocks).map(|(ours, theirs)| (&mut ours.count, theirs.count));
            let edges = cfg.edges.iter_mut().zip(&other.edges).map(|(ours, theirs)| (&mut ours.count, theirs.count));
            let totals =
                [(&mut sum.entries, heat.entries), (&mut sum.total, heat.total), (&mut sum.misfit, heat.misfit)];
            for (count, more) in blocks.chain(edges).chain(totals) {
                *count = count.saturating_add(more);
            }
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
