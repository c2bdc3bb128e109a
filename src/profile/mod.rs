//! Profiles, by input address. Every format ends in this one type.

mod bind;
mod fit;
mod flow;
mod from_yaml;
pub mod hash;
pub mod merge;
pub mod recording;
mod samples;
mod stale;
mod to_yaml;

use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result};
pub use bind::{Call, Detail, Heat, bind};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use self::recording::{Original, RecordingReport};
use crate::base::{Addr, FuncId, UnitId};
use crate::format::fdata::{Location, Record};
use crate::format::{counter_file, fdata, yaml};
use crate::options::Options;
use crate::program::Binary;
use crate::program::Program;
use crate::program::elf::{Function, Functions, Names};

/// Stands for a place that is not in the binary, or not known.
const OUTSIDE: Addr = Addr(u64::MAX);
/// Stands for a place beyond the end of the function that a record names.
const NOWHERE: Addr = Addr(u64::MAX - 1);

#[derive(Default)]
pub struct Profile {
    /// By source.
    transfers: Vec<Transfer>,
    /// The targets and counts of the transfers between functions, by target.
    arrivals: Vec<(Addr, u64)>,
    /// Blocks, and how often they ran at the least.
    floors: Vec<(Addr, u64)>,
    samples: Vec<(Addr, u64)>,
    /// A YAML profile that waits for [`Profile::fit`], and the function that each of its entries names.
    unfitted: Option<(yaml::Document, Vec<Option<FuncId>>)>,
    /// For each function, whether any record names it.
    pub active: Vec<bool>,
    /// How many names the binary has no function for.
    pub unknown_names: usize,
    /// The sum of the counts that start in those, and of the samples that lie beyond the end of their function.
    pub unknown: u64,
    /// How many more were matched with a function of another name.
    pub renamed: usize,
    /// The units that have changed, and whose counts were inferred.
    pub inferred: Vec<UnitId>,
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

    fn transfer(&mut self, from: Addr, to: Addr, count: u64) {
        self.transfers.extend((count > 0).then_some(Transfer { from, to, count }));
    }
}

/// A place in a function, or the function's start and `false` if the offset lies beyond it.
type Place = Option<(FuncId, Addr, bool)>;

enum Resolved {
    Branch(Place, Place, u64),
    Sample(Place, u64),
    /// A sample in a function that the binary lacks, or a branch from one to this place.
    Unknown(Place, u64),
}

impl Profile {
    /// Reads the profiles that `options` name, if any. If there is one and it is a recording, its report comes too.
    pub fn read(binary: Binary<'_>, options: &Options) -> Result<(Option<Self>, Option<RecordingReport>)> {
        let Some(path) = &options.profile else { return Ok((None, None)) };
        let Binary { image, functions, names, .. } = binary;
        let original = Original::new(image, functions, names);
        let (bytes, recording) = if options.more_profiles.is_empty() {
            recording::open(path, &original, options)?
        } else {
            (merge::sum_of_profiles(path, &options.more_profiles, &original, options)?, None)
        };
        Ok((Some(Self::parse(&bytes, functions, names).with_context(|| path.display().to_string())?), recording))
    }

    /// The result is whole only after [`Profile::fit`].
    pub fn parse(bytes: &[u8], functions: &Functions, names: &Names<'_>) -> Result<Self> {
        let mut profile = Self { active: vec![false; functions.len()], ..Self::default() };
        if yaml::is_yaml(bytes) {
            let document = yaml::Document::parse(bytes)?;
            let named: Vec<_> = document.entries.par_iter().map(|entry| names.find(&entry.name)).collect();
            named.iter().flatten().for_each(|function| profile.active[function.index()] = true);
            profile.unknown_names = named.iter().filter(|function| function.is_none()).count();
            profile.unfitted = Some((document, named));
            return Ok(profile);
        }
        let text = counter_file::to_fdata(bytes)?;
        let unknown = Mutex::new(FxHashSet::default());
        let place = |location: Location<'_>| -> Place {
            let name = location.name?;
            let Some(id) = names.find(&name) else {
                unknown.lock().ok()?.insert(name.into_owned());
                return None;
            };
            let function = functions.get(id);
            let fits = location.offset < function.limit - function.start;
            Some((id, function.start + if fits { location.offset } else { 0 }, fits))
        };
        let records = fdata::parse(&text, |record| {
            let (source, target, count) = match record {
                Record::Branch { from, to, count } => (from, Some(to), count),
                Record::Sample { at, count } => (at, None, count),
            };
            match (source.name.is_some(), place(source), target.map(place)) {
                (true, None, target) => Resolved::Unknown(target.flatten(), count),
                (_, source, Some(target)) => Resolved::Branch(source, target, count),
                (_, source, None) => Resolved::Sample(source, count),
            }
        })?;
        profile.unknown_names = unknown.into_inner().map_or(0, |unknown| unknown.len());
        records.into_iter().for_each(|record| profile.add(record));
        profile.sort();
        Ok(profile)
    }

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
    pub fn is_rough(&self, program: Program<'_>, unit: UnitId) -> bool {
        self.samples_in(program, unit).next().is_some() || self.inferred.binary_search(&unit).is_ok()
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

    fn add(&mut self, record: Resolved) {
        match record {
            Resolved::Unknown(target, count) => {
                self.unknown = self.unknown.saturating_add(count);
                self.add(Resolved::Branch(None, target, count));
            }
            Resolved::Branch(.., 0) | Resolved::Sample(_, 0) | Resolved::Sample(None, _) => {}
            Resolved::Sample(Some((function, at, fits)), count) => {
                self.active[function.index()] = true;
                if fits {
                    self.samples.push((at, count));
                } else {
                    self.unknown = self.unknown.saturating_add(count);
                }
            }
            Resolved::Branch(source, target, count) => {
                for (function, ..) in source.into_iter().chain(target) {
                    self.active[function.index()] = true;
                }
                let to = target.map_or(OUTSIDE, |(_, to, fits)| if fits { to } else { NOWHERE });
                if let Some((_, from, fits)) = source {
                    self.transfers.push(Transfer { from, to: if fits { to } else { NOWHERE }, count });
                }
                if source.map(|place| place.0) != target.map(|place| place.0) && to < NOWHERE {
                    self.arrivals.push((to, count));
                }
            }
        }
    }
}

/// The items whose address lies in a range, from a list in address order.
fn within<T>(list: &[T], range: Range<Addr>, address: impl Fn(&T) -> Addr) -> &[T] {
    let rest = &list[list.partition_point(|item| address(item) < range.start)..];
    &rest[..rest.partition_point(|item| address(item) < range.end)]
}
