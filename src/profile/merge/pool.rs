//! The running sum of profiles of one program, by address.
//!
//! Samples measure time and counts measure runs, so the two are summed apart. If there are both, the samples become
//! counts by inference, once, when all of them are there to support it.

use rayon::prelude::*;

use super::Weighted;
use super::scale::{Scale, Scales};
use crate::base::{Addr, UnitId};
use crate::lift::lift;
use crate::profile::flow::SAMPLE_SCALE;
use crate::profile::{NOWHERE, Profile, Records, Transfer, bind, samples};
use crate::program::Program;
use crate::program::elf::Functions;

pub struct Pools {
    counted: Pool,
    sampled: Pool,
}

/// A sum of counts alone, or of samples alone.
struct Pool {
    sum: Profile,
    scales: Scales,
    /// How many records the sum had when equal ones were last joined.
    distinct: usize,
}

/// A finished pool, and the sum of its inputs' weights.
pub struct Pooled {
    pub profile: Profile,
    pub weight: u64,
}

impl Pools {
    pub fn new(functions: &Functions, inputs: &[Weighted], normalize: bool) -> Self {
        let pool = |is_sampled| Pool {
            sum: Profile { is_sampled, ..Profile::empty(functions) },
            scales: Scales::new(inputs, normalize),
            distinct: 0,
        };
        Self { counted: pool(false), sampled: pool(true) }
    }

    pub fn add(&mut self, profile: Profile, weight: u64) {
        let pool = self.pool(profile.is_sampled);
        let scale = pool.scales.add(weight, profile.total());
        pool.add(profile, scale);
    }

    /// Adds a sum whose inputs have been multiplied by their weights already.
    pub fn add_pooled(&mut self, Pooled { profile, weight }: Pooled) {
        let pool = self.pool(profile.is_sampled);
        let scale = pool.scales.add(weight, profile.total());
        pool.add(profile, if pool.scales.normalizes() { scale } else { Scale::NONE });
    }

    fn pool(&mut self, is_sampled: bool) -> &mut Pool {
        if is_sampled { &mut self.sampled } else { &mut self.counted }
    }

    /// The counts, and the samples.
    pub fn finish_apart(self) -> [Pooled; 2] {
        [self.counted, self.sampled].map(|Pool { mut sum, scales, .. }| {
            sum.join_equal_records();
            sum.scale(scales.of_sum());
            Pooled { profile: sum, weight: scales.weight() }
        })
    }

    pub fn finish(self, program: Program<'_>) -> Profile {
        let [Pooled { profile: mut sum, weight }, mut sampled] = self.finish_apart();
        sampled.profile.drop_outvoted_misfits(program);
        if weight == 0 {
            return sampled.profile;
        }
        if sampled.weight > 0 {
            // Nothing says how many runs a sample stands for, so each kind gets the share that its weights have. The
            // side that falls short is scaled up, so that rounding loses nothing.
            let mut inferred = sampled.profile.into_counts(program);
            let per_weight = |profile: &Profile, weight| profile.total().max(1) as f64 / weight as f64;
            let ratio = per_weight(&sum, weight) / per_weight(&inferred, sampled.weight);
            if ratio >= 1.0 {
                inferred.scale(Scale::By(ratio))
            } else {
                sum.scale(Scale::By(ratio.recip()))
            }
            sum.append(inferred);
            sum.join_equal_records();
        }
        sum.drop_outvoted_misfits(program);
        sum
    }
}

impl Pool {
    fn add(&mut self, mut profile: Profile, scale: Scale) {
        profile.scale(scale);
        self.sum.append(profile);
        // Waiting until the sum has doubled keeps the time linear in the inputs, and the memory in the distinct records.
        if self.sum.records() > 2 * self.distinct {
            self.sum.join_equal_records();
            self.distinct = self.sum.records();
        }
    }
}

impl Profile {
    fn records(&self) -> usize {
        self.transfers.len() + self.arrivals.len() + self.floors.len() + self.samples.len()
    }

    /// The sum of the counts, whether or not they fit.
    pub(super) fn total(&self) -> u64 {
        let counts = self.transfers.iter().map(|it| it.count).chain(self.samples.iter().map(|it| it.1));
        counts.fold(self.unknown, u64::saturating_add)
    }

    /// The part of [`Profile::total`] that is known to fit nothing.
    pub(super) fn lost(&self) -> u64 {
        self.transfers.iter().filter(|it| it.to == NOWHERE).map(|it| it.count).fold(self.unknown, u64::saturating_add)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records() == 0 && self.unknown == 0
    }

    fn scale(&mut self, scale: Scale) {
        let by_address = self.arrivals.iter_mut().chain(&mut self.floors).chain(&mut self.samples).map(|it| &mut it.1);
        let counts = self.transfers.iter_mut().map(|it| &mut it.count).chain(by_address);
        counts.chain([&mut self.unknown, &mut self.inferred_total]).for_each(|count| *count = scale.apply(*count));
    }

    /// Leaves the records out of order, until [`Profile::join_equal_records`].
    fn append(&mut self, other: Self) {
        self.transfers.extend(other.transfers);
        self.arrivals.extend(other.arrivals);
        self.floors.extend(other.floors);
        self.samples.extend(other.samples);
        self.inferred.extend(other.inferred);
        self.estimated.extend(other.estimated);
        self.active.iter_mut().zip(other.active).for_each(|(active, other)| *active |= other);
        self.unknown = self.unknown.saturating_add(other.unknown);
        self.inferred_total = self.inferred_total.saturating_add(other.inferred_total);
        // Profiles of one release lack the same names, so a sum would count each many times.
        self.unknown_names = self.unknown_names.max(other.unknown_names);
        self.renamed = self.renamed.max(other.renamed);
    }

    fn join_equal_records(&mut self) {
        self.sort();
        join(&mut self.transfers, |it| ((it.from, it.to), &mut it.count));
        for list in [&mut self.arrivals, &mut self.floors, &mut self.samples] {
            join(list, |(address, count)| (*address, count));
        }
        self.inferred.dedup();
    }

    fn named_units(&self, program: Program<'_>) -> Vec<UnitId> {
        (0..program.survey.units.len()).map(UnitId::new).filter(|&unit| self.names(program, unit)).collect()
    }

    /// Replaces the records of each unit that has changed since they were taken by one that fits nothing. A few of them
    /// fit by chance, and in a sum those could no longer be told from the records of other profiles.
    pub(super) fn isolate_misfits(&mut self, program: Program<'_>) {
        let misfit = |unit| {
            let heat = bind(program, unit, &mut lift(program, unit).ok()?, self);
            (heat.misfit > heat.total / 2).then_some((unit, heat.total))
        };
        let misfits: Vec<_> = self.named_units(program).into_par_iter().filter_map(misfit).collect();
        let fits =
            |at: Addr| program.unit_at(at).is_none_or(|unit| misfits.binary_search_by_key(&unit, |it| it.0).is_err());
        self.transfers.retain(|transfer| fits(transfer.from));
        self.floors.retain(|&(at, _)| fits(at));
        let mut records = Records::default();
        misfits.iter().for_each(|&(unit, total)| records.transfer(program.entry(unit), NOWHERE, total));
        self.extend(vec![records]);
    }

    /// Binding ignores all of a unit's counts if most of them fit nothing. One large profile of an old release must not
    /// do that to a unit which another profile describes.
    fn drop_outvoted_misfits(&mut self, program: Program<'_>) {
        let mut is_described = vec![false; program.survey.units.len()];
        let sources = self.transfers.iter().filter(|it| it.to != NOWHERE).map(|it| it.from);
        for unit in sources.chain(self.samples.iter().map(|it| it.0)).filter_map(|at| program.unit_at(at)) {
            is_described[unit.index()] = true;
        }
        let is_described = |at| program.unit_at(at).is_some_and(|unit| is_described[unit.index()]);
        let dropped = self.transfers.extract_if(.., |it| it.to == NOWHERE && is_described(it.from));
        self.unknown = dropped.map(|it| it.count).fold(self.unknown, u64::saturating_add);
    }

    /// A file of samples has no way to say that a function is hot but has changed too much to tell where. Such a
    /// function's samples are spread evenly over it, so that it still moves, and none of it looks cold.
    pub(super) fn spread_misfit_samples(&mut self, program: Program<'_>) {
        /// The bytes between two of those samples, if there are enough. Few blocks are shorter.
        const SPACING: u64 = 4;
        if !self.is_sampled {
            return;
        }
        for Transfer { from, count, .. } in std::mem::take(&mut self.transfers) {
            let Some(function) = program.functions.around(from).map(|id| program.functions.get(id)) else { continue };
            let size = function.end - function.start;
            let places = count.min(size.div_ceil(SPACING));
            let share = |index| count / places + u64::from(index < count % places);
            self.samples.extend((0..places).map(|index| (function.start + index * (size / places), share(index))));
        }
        self.join_equal_records();
    }

    /// The counts of blocks and edges that a profile of samples implies.
    fn into_counts(mut self, program: Program<'_>) -> Self {
        self.spread_misfit_samples(program);
        let callees = samples::solve_all(program, &mut self);
        self.extend(callees);
        let estimated = self.named_units(program);
        let records = estimated.par_iter().map(|&unit| {
            let mut records = Records::default();
            if let Ok(mut cfg) = lift(program, unit) {
                let entries = bind(program, unit, &mut cfg, &self).entries;
                records.add_counts(program, &self, unit, &cfg, entries);
            } else {
                // With no graph to go by, each call is taken to run through the whole unit.
                let entries =
                    self.weight(program, unit).saturating_mul(SAMPLE_SCALE).div_ceil(program.size(unit).max(1));
                records.arrivals.push((program.entry(unit), entries.max(self.arrivals_at(program.entry(unit)))));
            }
            records
        });
        let records = records.collect();

        let found = self.total() - self.unknown;
        let Self { active, unknown_names, unknown, renamed, inferred, inferred_total, .. } = self;
        let mut counts = Self { active, unknown_names, renamed, inferred, estimated, ..Self::default() };
        counts.extend(records);
        let per_sample = Scale::By(counts.total() as f64 / found.max(1) as f64);
        (counts.unknown, counts.inferred_total) = (per_sample.apply(unknown), per_sample.apply(inferred_total));
        counts
    }
}

/// Adds up the neighbours in a list that have one key. `parts` gives an item's key and its count.
fn join<T, K: PartialEq>(list: &mut Vec<T>, parts: impl Fn(&mut T) -> (K, &mut u64)) {
    list.dedup_by(|item, kept| {
        let ((key, count), (kept_key, sum)) = (parts(item), parts(kept));
        if key == kept_key {
            *sum = sum.saturating_add(*count);
        }
        key == kept_key
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sum_grows_with_its_distinct_records_and_not_with_its_inputs() {
        let mut pool = Pool { sum: Profile::default(), scales: Scales::new(&[], false), distinct: 0 };
        for _ in 0..500 {
            let samples = (0..100).map(|address| (Addr(address), 1)).collect();
            pool.add(Profile { samples, ..Profile::default() }, Scale::Times(2));
            assert!(pool.sum.records() <= 200);
        }
        assert_eq!(pool.sum.total(), 100_000);
    }
}
