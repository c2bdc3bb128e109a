//! Profiles, by input address. Every format ends in this one type.

mod bind;
mod fit;
mod flow;
mod from_yaml;
pub mod hash;
pub mod merge;
mod read;
pub mod recording;
mod samples;
mod stale;
mod to_fdata;
mod to_yaml;

use std::ops::Range;

pub use bind::{Call, Detail, Heat, bind};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::base::{Addr, FuncId, UnitId};
use crate::format::yaml;
use crate::ir::cfg::Cfg;
use crate::program::Program;
use crate::program::elf::Function;

/// Stands for a place that is not in the binary, or not known.
const OUTSIDE: Addr = Addr(u64::MAX);
/// Stands for a place beyond the end of the function that a record names.
const NOWHERE: Addr = Addr(u64::MAX - 1);

#[derive(Default)]
pub struct Profile {
    /// Jumps, fall-throughs and calls, sorted by source.
    transfers: Vec<Transfer>,
    /// The targets and counts of the transfers between functions, by target.
    arrivals: Vec<(Addr, u64)>,
    /// Lower bounds on the counts of blocks, by address. YAML gives these where a block's edges do not explain its
    /// count.
    floors: Vec<(Addr, u64)>,
    samples: Vec<(Addr, u64)>,
    /// The counts that [`Profile::fit`] inferred for each sampled unit, and for the units that those call.
    solutions: FxHashMap<UnitId, samples::Solution>,
    /// A YAML profile that waits for [`Profile::fit`], and the function that each of its entries names.
    unfitted: Option<(yaml::Document, Vec<Option<FuncId>>)>,
    /// Whether it stands for a sum that [`Profile::fit`] has yet to read, because each input must be fitted by itself.
    is_unread_sum: bool,
    /// Whether it was read from a file of samples, even if none of them is in this binary.
    is_sampled: bool,
    /// The units of a sum whose counts come in part from samples, in order.
    estimated: Vec<UnitId>,
    /// Whether it was read from YAML, which can be carried over to other builds.
    pub is_yaml: bool,
    /// For each function, whether any record names it.
    pub active: Vec<bool>,
    /// How many of the profile's function names the binary lacks.
    pub unknown_names: usize,
    /// The sum of the counts that start in functions which the binary lacks, and of the samples that lie beyond the end
    /// of their function.
    pub unknown: u64,
    /// How many of the profile's functions were matched with a function of another name.
    pub renamed: usize,
    /// The units that have changed, and whose counts were inferred.
    pub inferred: Vec<UnitId>,
    /// The sum of those counts.
    pub inferred_total: u64,
}

#[derive(Debug, Clone, Copy)]
struct Transfer {
    from: Addr,
    to: Addr,
    count: u64,
}

/// What one function adds to a profile, in any order.
#[derive(Default)]
struct Records {
    transfers: Vec<Transfer>,
    arrivals: Vec<(Addr, u64)>,
    floors: Vec<(Addr, u64)>,
    samples: Vec<(Addr, u64)>,
    /// Functions that the profile does not name, but which must have run.
    reached: Vec<FuncId>,
    inferred: Option<UnitId>,
}

impl Records {
    /// Notes an inferred call, if nothing else says that its callee ran.
    fn reach(&mut self, program: Program<'_>, profile: &Profile, callee: Addr, count: u64) {
        let unit = program.unit_at(callee).filter(|&unit| !profile.names(program, unit) && !program.is_plt(callee));
        if let Some(unit) = unit {
            self.reached.push(program.survey.units.leader(unit));
            self.arrivals.push((callee, count));
        }
    }

    /// Adds the counts that have been inferred for a unit's graph.
    fn add_counts(&mut self, program: Program<'_>, profile: &Profile, unit: UnitId, cfg: &Cfg, entries: u64) {
        self.arrivals.push((program.entry(unit), entries));
        for block in cfg.blocks.iter().filter(|block| block.count > 0) {
            self.floors.push((block.start, block.count));
            for (to, count) in cfg.edges(block).iter().filter_map(|edge| Some((edge.to.block()?, edge.count))) {
                self.transfer(block.last.addr, cfg.block(to).start, count);
            }
        }
        for (_, insn, target, count) in samples::calls(cfg) {
            self.transfer(insn.addr, target, count);
            self.reach(program, profile, target, count);
        }
    }

    fn transfer(&mut self, from: Addr, to: Addr, count: u64) {
        if count > 0 {
            self.transfers.push(Transfer { from, to, count });
        }
    }
}

impl Profile {
    fn extend(&mut self, records: Vec<Records>) {
        self.transfers.reserve_exact(records.iter().map(|records| records.transfers.len()).sum());
        for Records { transfers, arrivals, floors, samples, reached, inferred } in records {
            reached.iter().for_each(|function| self.active[function.index()] = true);
            self.inferred.extend(inferred);
            self.transfers.extend(transfers);
            self.arrivals.extend(arrivals);
            self.floors.extend(floors);
            self.samples.extend(samples);
        }
        self.sort();
    }

    fn sort(&mut self) {
        self.transfers.par_sort_unstable_by_key(|transfer| (transfer.from, transfer.to, transfer.count));
        self.arrivals.par_sort_unstable();
        self.floors.par_sort_unstable();
        self.samples.par_sort_unstable();
        self.inferred.sort_unstable();
    }

    /// Whether any record names a part of this unit.
    pub fn names(&self, program: Program<'_>, unit: UnitId) -> bool {
        program.survey.units.parts(unit).iter().any(|part| self.active[part.index()])
    }

    /// Whether a unit's counts come from samples or another build, so that its cold blocks may well run.
    pub fn is_rough(&self, unit: UnitId) -> bool {
        self.solutions.contains_key(&unit)
            || [&self.inferred, &self.estimated].iter().any(|units| units.binary_search(&unit).is_ok())
    }

    pub fn arrivals_at(&self, address: Addr) -> u64 {
        within(&self.arrivals, address..address + 1, |it| it.0).iter().fold(0, |sum, it| sum.saturating_add(it.1))
    }

    fn samples_in(&self, program: Program<'_>, unit: UnitId) -> impl Iterator<Item = &(Addr, u64)> {
        program.parts(unit).flat_map(|part| within(&self.samples, part.start..part.limit, |it| it.0))
    }

    /// Each sample, and both ends of each transfer.
    pub fn points(&self) -> impl Iterator<Item = (Addr, u64)> {
        let ends = self.transfers.iter().flat_map(|it| [(it.from, it.count), (it.to, it.count)]);
        ends.filter(|&(address, _)| address < NOWHERE).chain(self.samples.iter().copied())
    }

    /// The sum of the counts of the records that start in a unit.
    pub fn weight(&self, program: Program<'_>, unit: UnitId) -> u64 {
        program.parts(unit).map(|part| self.weight_of(part)).fold(0, u64::saturating_add)
    }

    fn weight_of(&self, function: &Function) -> u64 {
        let range = || function.start..function.limit;
        let transfers = within(&self.transfers, range(), |it| it.from).iter().map(|it| it.count);
        transfers.chain(within(&self.samples, range(), |it| it.0).iter().map(|it| it.1)).fold(0, u64::saturating_add)
    }
}

/// The items whose address lies in a range, from a list in address order.
fn within<T>(list: &[T], range: Range<Addr>, address: impl Fn(&T) -> Addr) -> &[T] {
    let rest = &list[list.partition_point(|item| address(item) < range.start)..];
    // The callers read the items anyway, while a second search of a long list would miss the cache at every step.
    &rest[..rest.iter().take_while(|item| address(item) < range.end).count()]
}
