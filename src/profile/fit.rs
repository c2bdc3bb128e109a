//! Finishes a profile once the program's units are known. Everything ends as records by address, ready to be bound.

use anyhow::Result;
use rayon::prelude::*;

use super::from_yaml::Space;
use super::recording::Profiled;
use super::stale::Old;
use super::{NOWHERE, Profile, Records, hash, merge, samples, stale};
use super::{from_yaml, to_yaml};
use crate::base::{FuncId, OutputFiles};
use crate::format::yaml::{Document, Hashes};
use crate::options::{Fitting, Options};
use crate::program::Program;

impl Profile {
    /// Whether [`Profile::fit`] may find functions that ran, besides those that are named.
    pub fn may_spread(&self, options: &Options) -> bool {
        // The thresholds need counts, which a YAML profile gives only when it is fitted.
        let needs_counts = options.lite_least_count > 0 || options.lite_percentile > 0;
        let spreads =
            |(document, _): &(Document, _)| options.fitting.infer_stale || needs_counts || document.header.is_sampled;
        self.is_unread_sum || !self.samples.is_empty() || self.unfitted.as_ref().is_some_and(spreads)
    }

    /// Also adds the profile to `files` as YAML, if that is asked for.
    pub fn fit(&mut self, program: Program<'_>, options: &Options, files: &mut OutputFiles) -> Result<()> {
        if self.is_unread_sum {
            let profiled = Profiled::new(program.image, program.functions, program.names, options);
            *self = merge::add_up(program, &profiled, options)?.profile;
        }
        self.fit_yaml(program, &options.fitting);
        let unsampled_callees = (!self.samples.is_empty()).then(|| samples::solve_all(program, self));
        // The YAML is written before those callees are added, so that it holds only what was measured.
        if let Some(path) = &options.fitting.write_yaml {
            let document = to_yaml::record(program, self, &options.input, options.fitting.number_depth_first);
            files.add_streamed(path, &options.input, |out| document.print(out))?;
        }
        if let Some(records) = unsampled_callees {
            self.extend(records);
        }
        Ok(())
    }

    /// Turns the YAML that the profile was read from, if any, into records.
    pub(super) fn fit_yaml(&mut self, program: Program<'_>, how: &Fitting) {
        let Some((document, mut named)) = self.unfitted.take() else { return };
        if how.infer_stale {
            stale::find_renamed(program, &document, &mut named);
            named.iter().flatten().for_each(|function| self.active[function.index()] = true);
            let unknown = named.iter().filter(|function| function.is_none()).count();
            (self.renamed, self.unknown_names) = (self.unknown_names - unknown, unknown);
        }
        let Document { header, entries } = &document;
        let lost = entries.iter().zip(&named).filter(|(_, function)| function.is_none());
        self.unknown = lost.map(|(entry, _)| entry.weight()).fold(0, u64::saturating_add);
        let fitted = entries.par_iter().zip(&named).filter_map(|(entry, &function)| {
            Some(self.fit_entry(program, function?, Old { header, entry, entries, functions: &named }, how))
        });
        let records = fitted.collect();
        drop(document);
        self.extend(records);
        self.inferred_total = self.inferred.iter().map(|&unit| self.weight(program, unit)).fold(0, u64::saturating_add);
    }

    fn fit_entry(&self, program: Program<'_>, function: FuncId, old: Old<'_>, how: &Fitting) -> Records {
        let (Old { header, entry, functions, .. }, unit) = (old, program.survey.units.of(function));
        let by_offsets = |space| from_yaml::by_offsets(program, &space, (header, entry), functions);
        let stale = if header.hashes != Hashes::Own {
            let records = by_offsets(Space::of_function(program.functions.get(function)));
            if records.transfers.iter().all(|it| it.to != NOWHERE) || program.survey.units.leader(unit) != function {
                return records;
            }
            records
        } else if entry.blocks.is_empty() || how.ignore_hash || entry.hash == hash::of_unit(program, unit) {
            return by_offsets(Space::of_unit(program, unit));
        } else {
            // The function has changed, so its blocks' counts are of no use. Its entry count and weight still place it
            // among the other functions.
            let mut records = Records::default();
            records.arrivals.push((program.entry(unit), entry.count));
            records.transfer(program.entry(unit), NOWHERE, entry.weight().max(1));
            records
        };
        let inferred = how.infer_stale.then(|| stale::carry_over(program, self, unit, old)).flatten();
        inferred.map_or(stale, |records| Records { inferred: Some(unit), ..records })
    }
}
