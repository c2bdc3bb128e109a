//! Takes all the selected units through the pipeline: plans them, orders them, and only then lowers the hot ones.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::Moved;
use super::instrument::Callees;
use super::passes::{self, BytePrice, OrderFile};
use super::pipeline::{Cutting, Pipeline, Plan, UnitReport};
use crate::base::{BlockId, UnitId, phase};
use crate::ir::Pin;
use crate::ir::code::Temperature;
use crate::options::SplitStrategy;
use crate::program::Program;

/// An index among the moved units, and one of that unit's fragments.
pub type FragmentId = (u32, u32);

/// The fragments of each [`Temperature`], in the order in which they are to be placed.
pub type FragmentOrder = [Vec<FragmentId>; 3];

/// The new code of every unit that moves, with no addresses yet.
pub struct Optimized {
    /// In the order of their units.
    pub moved: Vec<Moved>,
    /// The units that belong with the hot code, in their new order. Some may have been pinned since.
    pub hot: Vec<UnitId>,
    /// For each selected unit, its report or the reason why it stays.
    pub outcomes: BTreeMap<UnitId, Result<UnitReport, Pin>>,
    price: BytePrice,
    /// The blocks that inlined code calls, sorted.
    entered: Vec<(UnitId, BlockId)>,
}

/// A unit once it has been lifted. One with no profile is lowered at once, because nothing about the others can change it.
enum Lifted {
    Hot(Box<Plan>),
    Lowered(UnitReport),
}

impl Optimized {
    /// `selected` is sorted. The functions of `listed` go first.
    pub fn new(pipeline: Pipeline<'_>, selected: &[UnitId], listed: &OrderFile) -> Self {
        let Pipeline { program, options, .. } = pipeline;
        let lower = |plan, price| {
            let (mut moved, report) = pipeline.lower(plan, price);
            moved.lowered.compact(program, options);
            (moved, report)
        };
        let lift = |unit: UnitId| {
            let mut plan = pipeline.lift(unit)?;
            if plan.heat.is_some() && options.instrument.is_none() {
                plan.cfg.shrink_to_fit();
                return Ok((None, Lifted::Hot(Box::new(plan))));
            }
            let price = BytePrice::UNKNOWN;
            let (moved, report) = lower(pipeline.plan(plan, price, &[], Cutting::Allowed)?, price);
            Ok((Some(moved), Lifted::Lowered(report)))
        };
        // The new code goes straight into its final list, since two lists of that size would raise the peak of memory.
        let lifted = selected.par_iter().map(|&unit| match lift(unit) {
            Ok((moved, lifted)) => (moved, Ok(lifted)),
            Err(pin) => (None, Err(pin)),
        });
        let (moved, lifted): (Vec<_>, Vec<_>) = phase("lift", || lifted.unzip());
        #[expect(clippy::filter_map_identity, reason = "unlike `flatten`, it is sure to reuse the allocation")]
        let moved = moved.into_iter().filter_map(|moved| moved).collect();
        let mut optimized =
            Self { moved, hot: Vec::new(), outcomes: BTreeMap::new(), price: BytePrice::UNKNOWN, entered: Vec::new() };
        let (mut plans, mut movable) = (Vec::new(), Vec::new());
        for (&unit, lifted) in selected.iter().zip(lifted) {
            match lifted {
                Ok(Lifted::Hot(plan)) => plans.push(*plan),
                Ok(Lifted::Lowered(report)) => drop(optimized.outcomes.insert(unit, Ok(report))),
                Err(pin) => {
                    optimized.outcomes.insert(unit, Err(pin));
                    continue;
                }
            }
            movable.push(unit);
        }

        let price = BytePrice::new(plans.iter().map(|plan| &plan.cfg));
        optimized.price = price;
        phase("edit", || plans.par_iter_mut().for_each(|plan| pipeline.edit(plan, price)));
        optimized.entered = plans.iter_mut().flat_map(|plan| std::mem::take(&mut plan.entered)).collect();
        optimized.entered.sort_unstable();
        phase("order blocks", || {
            let cold_in_place = pipeline.cold_in_place.map(|how| how.knowing(plans.iter().map(|plan| &plan.cfg)));
            let pipeline = Pipeline { cold_in_place, ..pipeline };
            plans.par_iter_mut().for_each(|plan| {
                plan.open(&optimized.entered);
                pipeline.arrange(plan, price, Cutting::Allowed);
            });
        });

        let listed: Vec<_> =
            listed.functions.iter().map(|&id| pipeline.folds.kept(program.survey.units.of(id))).collect();
        optimized.hot = phase("order functions", || passes::reorder_functions(&movable, &plans, &listed, options));
        if let Some(how) = options.split.filter(|how| how.strategy == SplitStrategy::CallDistance) {
            phase("split warm code", || {
                passes::split_warm(&mut plans, &optimized.moved, &optimized.hot, how, |unit| pipeline.may_split(unit));
            });
        }

        let lowered: Vec<_> = phase("lower", || plans.into_par_iter().map(|plan| lower(plan, price)).collect());
        for lowered in lowered {
            optimized.add(lowered);
        }
        optimized.moved.sort_by_key(|moved| moved.unit);
        optimized
    }

    fn add(&mut self, (moved, report): (Moved, UnitReport)) {
        self.outcomes.insert(moved.unit, Ok(report));
        self.moved.push(moved);
    }

    /// Deals with the units that placement found unable to reach something, which are sorted. One that was split or
    /// sealed is made again, in one fragment whose links may grow, and any other is pinned. This is rare, so its
    /// graph is not kept for it.
    pub fn retry(&mut self, pipeline: Pipeline<'_>, out_of_reach: &[(UnitId, Pin)]) {
        let mut again = Vec::new();
        self.moved.retain(|moved| {
            let Ok(index) = out_of_reach.binary_search_by_key(&moved.unit, |&(unit, _)| unit) else { return true };
            self.outcomes.insert(moved.unit, Err(out_of_reach[index].1));
            if moved.lowered.code.fragments.len() > 1 || moved.lowered.code.is_sealed() {
                again.push(moved.unit);
            }
            false
        });
        self.make_again(pipeline, &again);
    }

    /// Makes again the instrumented units with a call that has turned out to need a check, and has no room for it.
    pub fn make_room_for_checks(&mut self, pipeline: Pipeline<'_>, callees: &Callees) {
        let Some(sharding) = pipeline.sharding else { return };
        let cramped = callees.make_room(pipeline.program, sharding, &self.moved);
        self.moved.retain(|moved| cramped.binary_search(&moved.unit).is_err());
        self.make_again(pipeline, &cramped);
    }

    fn make_again(&mut self, pipeline: Pipeline<'_>, again: &[UnitId]) {
        let price = self.price;
        let whole = |&unit: &UnitId| {
            let plan =
                pipeline.lift(unit).and_then(|plan| pipeline.plan(plan, price, &self.entered, Cutting::Forbidden));
            Some(pipeline.lower(plan.ok()?, price))
        };
        for lowered in phase("lift", || again.par_iter().filter_map(whole).collect::<Vec<_>>()) {
            self.add(lowered);
        }
        self.moved.sort_by_key(|moved| moved.unit);
    }

    /// Lists the fragments of the hot units in the order of those, and then all of the other units' as cold code.
    ///
    /// Go's fragments end the hot code and start the rest, so that they form one section of text for its runtime.
    pub fn order_fragments(&mut self, program: Program<'_>) -> FragmentOrder {
        let index_of = |unit: &UnitId| self.moved.binary_search_by_key(unit, |moved| moved.unit).ok();
        let mut owners: Vec<_> = self.hot.iter().filter_map(index_of).collect();
        let mut is_hot = vec![false; self.moved.len()];
        for &owner in &owners {
            is_hot[owner] = true;
        }
        owners.extend((0..self.moved.len()).filter(|&owner| !is_hot[owner]));

        let mut order = FragmentOrder::default();
        for owner in owners {
            for (fragment, index) in self.moved[owner].lowered.code.fragments.iter_mut().zip(0..) {
                if !is_hot[owner] {
                    fragment.temperature = Temperature::Cold;
                }
                order[fragment.temperature as usize].push((owner as u32, index));
            }
        }
        for (index, fragments) in order.iter_mut().enumerate().filter(|_| program.image.go.module().is_some()) {
            let is_hot = index == Temperature::Hot as usize;
            fragments.sort_by_key(|&(owner, _)| program.is_go(self.moved[owner as usize].unit) == is_hot);
        }
        order
    }
}
