//! Counts from plain samples, which say where time went but not how control got there.
//!
//! Each sampled unit is solved by itself, and then again with what its callers and callees have come to. Last come the
//! units that drew no sample but that the others call, whose counts are all guesses.

mod exposure;
mod guesses;
mod model;

use std::collections::BTreeMap;

use gimli::Reader as _;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::model::{COLD_FLOW, Call, Model};
use super::flow::sampled::Hint;
use super::{Profile, Records};
use crate::base::{Addr, BlockId, UnitId, put_uleb, reader};
use crate::ir::Insn;
use crate::ir::cfg::{Cfg, Dest, Exit};
use crate::lift::lift;
use crate::program::Program;

/// The exposure that a call adds to its block if the callee drew no sample: that of a short path through the callee.
const SILENT_CALLEE: f64 = 50.0;
/// How many samples a unit's entry count is worth to its callers, at most.
const CALLEE_WEIGHT: f64 = 5.0;
/// How many samples the callers' counts are worth to a unit.
const CALLERS_WEIGHT: f64 = 1.5;
/// How many calls are followed, one below another, through units that drew no sample.
const DEPTH: usize = 3;

/// The counts that were inferred for a unit's graph, as it was lifted.
pub(super) struct Solution {
    entries: u64,
    blocks_and_edges: [usize; 2],
    /// The count of each block and then of each edge, in ULEB128.
    counts: Box<[u8]>,
}

impl Solution {
    fn new(
        entries: u64,
        blocks: impl ExactSizeIterator<Item = u64>,
        edges: impl ExactSizeIterator<Item = u64>,
    ) -> Self {
        let (blocks_and_edges, mut counts) = ([blocks.len(), edges.len()], Vec::new());
        blocks.chain(edges).for_each(|count| put_uleb(&mut counts, count));
        Self { entries, blocks_and_edges, counts: counts.into() }
    }

    /// Gives every block and edge its count, and returns how often the unit was entered. `None` if the graph is not the
    /// one that was solved.
    pub fn copy_to(&self, cfg: &mut Cfg) -> Option<u64> {
        (self.blocks_and_edges == [cfg.blocks.len(), cfg.edges.len()]).then(|| {
            let mut counts = reader(&self.counts);
            let of_blocks = cfg.blocks.iter_mut().map(|block| &mut block.count);
            for count in of_blocks.chain(cfg.edges.iter_mut().map(|edge| &mut edge.count)) {
                *count = counts.read_uleb128().unwrap_or(0);
            }
            self.entries
        })
    }
}

/// A direct call or tail call.
struct CallSite<'a> {
    block: BlockId,
    insn: &'a Insn,
    target: Addr,
    /// A tail call's place in [`Cfg::edges`].
    edge: Option<usize>,
}

fn call_sites(cfg: &Cfg) -> impl Iterator<Item = CallSite<'_>> {
    cfg.ids().zip(&cfg.blocks).flat_map(move |(id, block)| {
        let calls = cfg.calls(block).filter(|call| call.is_direct());
        let calls = calls.map(move |insn| CallSite { block: id, insn, target: insn.target, edge: None });
        let jumps = block.edges.clone().map(|edge| edge as usize).filter(|_| block.exit != Exit::FallThrough);
        calls.chain(jumps.filter_map(move |edge| match cfg.edges[edge].to {
            Dest::Outside(target) => Some(CallSite { block: id, insn: &block.last, target, edge: Some(edge) }),
            Dest::Block(_) => None,
        }))
    })
}

/// The direct calls and tail calls that a graph's counts imply: the block, the instruction, its target and the count.
pub(super) fn calls(cfg: &Cfg) -> impl Iterator<Item = (BlockId, &Insn, Addr, u64)> {
    let count = |site: &CallSite<'_>| site.edge.map_or(cfg.block(site.block).count, |edge| cfg.edges[edge].count);
    call_sites(cfg).map(move |site| (site.block, site.insn, site.target, count(&site))).filter(|call| call.3 > 0)
}

/// Infers the counts of every sampled unit, and keeps them in the profile for binding.
///
/// A function can run often and draw no sample. Its callers' counts show that it ran, so it is hot too, and that must
/// be known before the functions to move are chosen. The result has the records of such calls.
pub(super) fn solve_all(program: Program<'_>, profile: &mut Profile) -> Vec<Records> {
    let mut neighbours = Neighbours { program, profile, entries: FxHashMap::default(), calls: FxHashMap::default() };
    let units = (0..program.survey.units.len()).into_par_iter().map(UnitId::new);
    let sampled = units.filter(|&unit| profile.samples_in(program, unit).next().is_some());
    let mut models: Vec<_> = sampled.filter_map(|unit| neighbours.model(unit, 0.0)).collect();
    neighbours.learn_from(&models);
    models.par_iter_mut().for_each(|model| model.solve(&neighbours.hints(model)));

    let (mut solutions, mut records) = (FxHashMap::default(), Records::default());
    // The flow into each unit that the profile does not name, until that is enough to call it hot.
    let mut waiting = BTreeMap::<UnitId, (Addr, f64)>::new();
    neighbours.entries.clear();
    for depth in 0..=DEPTH {
        solutions.par_extend(models.par_iter().map(|model| (model.unit, model.solution())));
        for (call, flow) in flows_of_calls(&models).filter(|(call, _)| !profile.names(program, call.callee)) {
            if !solutions.contains_key(&call.callee) {
                waiting.entry(call.callee).or_insert((call.target, 0.0)).1 += flow;
            }
        }
        let is_hot = |&(_, (_, flow)): &(UnitId, (Addr, f64))| depth < DEPTH && flow > COLD_FLOW;
        let reached: BTreeMap<_, _>;
        (reached, waiting) = waiting.into_iter().partition(is_hot);
        for &(target, flow) in reached.values() {
            records.reach(program, profile, target, model::count(flow));
        }
        models = reached.into_par_iter().filter_map(|(unit, (_, flow))| neighbours.model(unit, flow)).collect();
    }
    profile.solutions = solutions;
    vec![records]
}

fn flows_of_calls(models: &[Model]) -> impl Iterator<Item = (Call, f64)> {
    models.iter().flat_map(|model| model.calls.iter().map(|&call| (call, model.flow(call.arc))))
}

/// What units know of each other.
struct Neighbours<'a> {
    program: Program<'a>,
    profile: &'a Profile,
    /// For each unit that has been solved, the flow into it and its samples.
    entries: FxHashMap<UnitId, (f64, f64)>,
    /// For each unit, the flow of those units' direct calls of it.
    calls: FxHashMap<UnitId, f64>,
}

impl Neighbours<'_> {
    /// Lifts a unit and solves it. `calls` is the flow into it if it has no samples.
    fn model(&self, unit: UnitId, calls: f64) -> Option<Model> {
        let mut model = Model::new(self.program, unit, &lift(self.program, unit).ok()?, self.profile, calls);
        let mut hints = self.hints(&model);
        hints.extend((calls > 0.0).then(|| Hint {
            arc: model.entry(),
            seen: CALLERS_WEIGHT,
            price: CALLERS_WEIGHT / calls,
        }));
        model.solve(&hints);
        Some(model)
    }

    fn learn_from(&mut self, models: &[Model]) {
        self.entries = models.iter().map(|model| (model.unit, (model.flow(model.entry()), model.samples))).collect();
        flows_of_calls(models).for_each(|(call, flow)| *self.calls.entry(call.callee).or_default() += flow);
    }

    fn hints(&self, model: &Model) -> Vec<Hint> {
        let known = |unit| Some((*self.entries.get(&unit)?, *self.calls.get(&unit)?));
        let from_callees = model.calls.iter().filter_map(|&Call { arc, callee, .. }| {
            if !self.profile.names(self.program, callee) {
                return Some(Hint { arc, seen: 0.0, price: SILENT_CALLEE });
            }
            // The callee's entries are shared among its calls as their flows are now.
            let ((entries, samples), calls) = known(callee)?;
            let weight = CALLEE_WEIGHT * samples / (CALLEE_WEIGHT + samples);
            Some(Hint { arc, seen: weight * model.flow(arc) / calls, price: weight / entries })
        });
        // A unit that is entered far more often than it is called directly must have other callers.
        let from_callers = known(model.unit).map(|((entries, _), calls)| {
            let weight = CALLERS_WEIGHT * (calls / entries).min(1.0);
            Hint { arc: model.entry(), seen: weight, price: weight / calls }
        });
        from_callees.chain(from_callers).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::testing::{self, *};

    /// The counts of some blocks, where each sample lies at a name.
    fn counts<const N: usize>(
        built: &Built<'_>,
        samples: &[(&'static str, u64)],
        blocks: [&'static str; N],
    ) -> [u64; N] {
        let mut profile = Profile { active: vec![false; built.program.functions.len()], ..Profile::default() };
        for &(name, count) in samples {
            profile.active[built.function(name).index()] = true;
            profile.samples.push((built.address(name), count));
        }
        profile.sort();
        solve_all(built.program, &mut profile);
        blocks.map(|name| {
            let mut cfg = lift(built.program, built.unit(name)).unwrap();
            profile.solutions[&built.unit(name)].copy_to(&mut cfg).unwrap();
            cfg.blocks.iter().find(|block| block.start == built.address(name)).unwrap().count
        })
    }

    #[test]
    fn the_side_whose_callee_drew_samples_is_the_hot_one() {
        let [to_left, to_right] = ["f", "g"].map(testing::Call);
        Source::default()
            .function(
                "main",
                &[BranchIfZero(A, "right"), Label("left"), to_left, Return, Label("right"), to_right, Return],
            )
            .function("f", &[Add(A, 1), Return])
            .function("g", &[Add(A, 2), Return])
            .check(|built| {
                let [left, right] = counts(built, &[("main", 3), ("f", 9)], ["left", "right"]);
                assert!(left > 20 * right && right > 0, "{left} {right}");
                let [left, right] = counts(built, &[("main", 3), ("g", 9)], ["left", "right"]);
                assert!(right > 20 * left && left > 0, "{left} {right}");
            });
    }

    #[test]
    fn a_way_to_a_call_that_never_returns_is_cold_unless_it_drew_a_sample() {
        let body = [
            BranchIfZero(A, "fine"),
            Label("bad"),
            Add(A, 1),
            testing::Call("abort"),
            Label("fine"),
            Add(A, 2),
            Return,
        ];
        Source::default().function("main", &body).function("abort", &[Jump("abort")]).check(|built| {
            let [bad, fine] = counts(built, &[("main", 1)], ["bad", "fine"]);
            assert!(bad * 1000 < fine, "{bad} {fine}");
            let [bad, fine] = counts(built, &[("main", 1), ("bad", 1)], ["bad", "fine"]);
            assert!(bad * 10 > fine, "{bad} {fine}");
        });
    }
}
