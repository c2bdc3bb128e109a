//! Makes a [`Profile`] of a recording, a counter file, fdata or YAML.

use std::borrow::Cow;
use std::sync::Mutex;

use anyhow::{Context, Result};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::recording::{ProfileFile, Profiled, Recorded, RecordingReport};
use super::{NOWHERE, OUTSIDE, Profile, Transfer, merge};
use crate::base::{Addr, FuncId};
use crate::format::counter_file::{self, CounterFile};
use crate::format::{fdata, yaml};
use crate::options::Options;
use crate::program::Binary;
use crate::program::elf::{Functions, Names};

/// One end of a record, looked up in the binary.
#[derive(Clone, Copy)]
enum Place {
    /// The record says that it is not in the binary.
    Outside,
    /// The record names a function that the binary lacks.
    Unknown,
    At(FuncId, Addr),
    /// The record's offset lies beyond the end of this function, which starts at this address.
    Beyond(FuncId, Addr),
}

enum Resolved {
    Branch(Place, Place, u64),
    Sample(Place, u64),
}

impl Place {
    fn at_offset(functions: &Functions, id: Option<FuncId>, offset: u64) -> Self {
        let Some(id) = id else { return Self::Unknown };
        let function = functions.get(id);
        if offset < function.limit - function.start {
            Self::At(id, function.start + offset)
        } else {
            Self::Beyond(id, function.start)
        }
    }

    fn function(self) -> Option<FuncId> {
        match self {
            Self::At(id, _) | Self::Beyond(id, _) => Some(id),
            Self::Outside | Self::Unknown => None,
        }
    }
}

impl Profile {
    /// Reads the profiles that `options` name, if any. If there is just one and it is a recording, its report comes too.
    ///
    /// The profile is complete only after [`Profile::fit`].
    pub fn read(binary: Binary<'_>, options: &Options) -> Result<(Option<Self>, Option<RecordingReport>)> {
        let Some(path) = &options.profile else { return Ok((None, None)) };
        let Binary { image, functions, names, .. } = binary;
        if merge::is_needed(options) {
            let sum = Self { is_unread_sum: true, active: vec![true; functions.len()], ..Self::default() };
            return Ok((Some(sum), None));
        }
        let (file, name) = (ProfileFile::open(path)?, || path.display().to_string());
        // The reader holds decoded functions, so it is dropped before the profile is built.
        let recording = Profiled::new(image, functions, names, options).read(&file).with_context(name)?;
        Ok(match recording {
            Some((recorded, report)) => (Some(Self::from_recording(&recorded, functions)), Some(report)),
            None => (Some(Self::parse(&file.bytes, functions, names).with_context(name)?), None),
        })
    }

    pub(super) fn empty(functions: &Functions) -> Self {
        Self { active: vec![false; functions.len()], ..Self::default() }
    }

    pub(super) fn from_recording(recorded: &Recorded, functions: &Functions) -> Self {
        let place = |address: Option<Addr>| {
            address.and_then(|address| Some(Place::At(functions.around(address)?, address))).unwrap_or(Place::Outside)
        };
        let mut profile = Self::empty(functions);
        match recorded {
            Recorded::Samples { samples, .. } => {
                for &(at, count) in samples {
                    profile.add_sample(place(Some(at)), count);
                }
            }
            Recorded::Branches(edges) => {
                for &((from, to), counts) in edges {
                    profile.add_branch(place(from), place(to), counts.count);
                }
            }
        }
        profile.sort();
        profile
    }

    pub(super) fn parse(bytes: &[u8], functions: &Functions, names: &Names<'_>) -> Result<Self> {
        if yaml::is_yaml(bytes) {
            return Ok(Self::from_yaml(yaml::Document::parse(bytes)?, functions, names));
        }
        let mut profile = Self::empty(functions);
        if let Some(file) = CounterFile::parse(bytes)? {
            profile.add_counters(&file, functions, names)?;
        } else {
            profile.add_fdata(bytes, functions, names)?;
        }
        profile.sort();
        Ok(profile)
    }

    /// YAML counts blocks and not addresses, so it has to wait until functions can be lifted.
    pub(super) fn from_yaml(document: yaml::Document, functions: &Functions, names: &Names<'_>) -> Self {
        let mut profile = Self { is_yaml: true, is_sampled: document.header.is_sampled, ..Self::empty(functions) };
        let named: Vec<_> = document.entries.par_iter().map(|entry| names.find(&entry.name)).collect();
        for function in &named {
            match function {
                Some(function) => profile.active[function.index()] = true,
                None => profile.unknown_names += 1,
            }
        }
        Self { unfitted: Some((document, named)), ..profile }
    }

    fn add_counters(&mut self, file: &CounterFile<'_>, functions: &Functions, names: &Names<'_>) -> Result<()> {
        // The file may be from another build, so its functions are found by name, as fdata's are.
        let listed = file.names()?;
        let mut found = vec![None; listed.len()];
        let mut unknown = FxHashSet::default();
        let mut place = |location: Option<counter_file::Location>| {
            let Some(counter_file::Location { function, offset }) = location else { return Place::Outside };
            let id = *found[function].get_or_insert_with(|| {
                let id = names.find(&listed[function]);
                if id.is_none() {
                    unknown.insert(&listed[function]);
                }
                id
            });
            Place::at_offset(functions, id, offset)
        };
        file.branches(|from, to, count| self.add_branch(place(from), place(to), count));
        self.unknown_names = unknown.len();
        Ok(())
    }

    fn add_fdata<'a>(&mut self, text: &'a [u8], functions: &Functions, names: &Names<'_>) -> Result<()> {
        let unknown = Mutex::new(FxHashSet::default());
        let find = |name: &[u8]| {
            let id = names.find(name);
            if id.is_none()
                && let Ok(mut unknown) = unknown.lock()
            {
                unknown.insert(name.to_vec());
            }
            id
        };
        // A function's records follow each other, and most of them stay within it. So the last source is remembered.
        let mut last: Option<(Cow<'a, [u8]>, Option<FuncId>)> = None;
        let mut place = move |location: fdata::Location<'a>, is_source: bool| {
            let Some(name) = location.name else { return Place::Outside };
            let id = last.as_ref().filter(|last| last.0 == name).map_or_else(|| find(&name), |last| last.1);
            if is_source {
                last = Some((name, id));
            }
            Place::at_offset(functions, id, location.offset)
        };
        let records = fdata::parse(text, move |record| match record {
            fdata::Record::Branch { from, to, count } => Resolved::Branch(place(from, true), place(to, false), count),
            fdata::Record::Sample { at, count } => Resolved::Sample(place(at, true), count),
        })?;
        self.unknown_names = unknown.into_inner().map_or(0, |unknown| unknown.len());
        for record in records {
            match record {
                Resolved::Branch(from, to, count) => self.add_branch(from, to, count),
                Resolved::Sample(at, count) => self.add_sample(at, count),
            }
        }
        Ok(())
    }

    fn add_sample(&mut self, at: Place, count: u64) {
        self.is_sampled = true;
        if count == 0 {
            return;
        }
        if let Some(function) = at.function() {
            self.active[function.index()] = true;
        }
        match at {
            Place::At(_, address) => self.samples.push((address, count)),
            Place::Beyond(..) | Place::Unknown => self.unknown = self.unknown.saturating_add(count),
            Place::Outside => {}
        }
    }

    fn add_branch(&mut self, source: Place, target: Place, count: u64) {
        if count == 0 {
            return;
        }
        for function in source.function().into_iter().chain(target.function()) {
            self.active[function.index()] = true;
        }
        let to = match target {
            Place::At(_, address) => address,
            Place::Beyond(..) => NOWHERE,
            Place::Outside | Place::Unknown => OUTSIDE,
        };
        match source {
            Place::At(_, from) => self.transfers.push(Transfer { from, to, count }),
            // The count still shows that the function is hot, and that its profile does not fit.
            Place::Beyond(_, start) => self.transfers.push(Transfer { from: start, to: NOWHERE, count }),
            Place::Unknown => self.unknown = self.unknown.saturating_add(count),
            Place::Outside => {}
        }
        if matches!(target, Place::At(..)) && source.function() != target.function() {
            self.arrivals.push((to, count));
        }
    }
}
