//! Profiles, by input address. Every format ends in this one type.

mod bind;
pub mod counter_file;
pub mod fdata;

use std::sync::Mutex;

use anyhow::Result;
pub use bind::{Call, Detail, Heat, bind};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use self::fdata::{Location, Record};
use crate::elf::{Function, Functions, Names};
use crate::ir::{Addr, FuncId};

/// Stands for a place that is not in the binary, or not known.
const OUTSIDE: Addr = Addr(u64::MAX);
/// Stands for a place beyond the end of the function that a record names.
const NOWHERE: Addr = Addr(u64::MAX - 1);

pub struct Profile {
    /// By source.
    transfers: Vec<Transfer>,
    /// The targets and counts of the transfers between functions, by target.
    arrivals: Vec<(Addr, u64)>,
    samples: Vec<(Addr, u64)>,
    /// For each function, whether any record names it.
    pub active: Vec<bool>,
    /// How many names the binary has no function for.
    pub unknown_names: usize,
}

#[derive(Debug, Clone, Copy)]
struct Transfer {
    from: Addr,
    to: Addr,
    count: u64,
}

/// A place in a function, or the function's start and `false` if the offset lies beyond it.
type Place = Option<(FuncId, Addr, bool)>;

enum Resolved {
    Branch(Place, Place, u64),
    Sample(Place, u64),
}

impl Profile {
    pub fn parse(bytes: &[u8], functions: &Functions, names: &Names<'_>) -> Result<Self> {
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
        let records = fdata::parse(&text, |record| match record {
            Record::Branch { from, to, count } => Resolved::Branch(place(from), place(to), count),
            Record::Sample { at, count } => Resolved::Sample(place(at), count),
        });
        let records = records?;
        let unknown_names = unknown.into_inner().map_or(0, |unknown| unknown.len());
        let mut profile = Self {
            transfers: Vec::new(),
            arrivals: Vec::new(),
            samples: Vec::new(),
            active: vec![false; functions.len()],
            unknown_names,
        };
        records.into_iter().for_each(|record| profile.add(record));
        profile.transfers.par_sort_unstable_by_key(|transfer| (transfer.from, transfer.to, transfer.count));
        profile.arrivals.par_sort_unstable();
        profile.samples.par_sort_unstable();
        Ok(profile)
    }

    /// The sum of the counts of the records that start in a function.
    pub fn weight(&self, function: &Function) -> u64 {
        let transfers = within(&self.transfers, function, |it| it.from).iter().map(|it| it.count);
        transfers.chain(within(&self.samples, function, |it| it.0).iter().map(|it| it.1)).fold(0, u64::saturating_add)
    }

    fn add(&mut self, record: Resolved) {
        match record {
            Resolved::Branch(.., 0) | Resolved::Sample(_, 0) | Resolved::Sample(None, _) => {}
            Resolved::Sample(Some((function, at, fits)), count) => {
                self.active[function.index()] = true;
                self.samples.extend(fits.then_some((at, count)));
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

/// The items whose address lies in a function, from a list in address order.
fn within<'a, T>(list: &'a [T], function: &Function, address: impl Fn(&T) -> Addr) -> &'a [T] {
    &list[list.partition_point(|item| address(item) < function.start)
        ..list.partition_point(|item| address(item) < function.limit)]
}
