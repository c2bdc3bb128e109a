//! Lays a profile over a file without moving anything, so the file may be an optimized one.

use std::ops::Range;

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::base::{OutputFiles, UnitId};
use crate::optimize::measure::{HeatMap, HotSpan};
use crate::options::Options;
use crate::profile::{Profile, hash};
use crate::program::{Binary, Purpose, load};

/// The outcome of [`weigh`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Weights {
    /// Each sample, and both ends of each branch, as a span of one byte.
    pub heat: HeatMap,
    /// The name and the addresses of each section of code.
    pub sections: Vec<(String, Range<u64>)>,
    /// The functions that have counts, in address order.
    pub functions: Vec<Weighed>,
}

/// A function, together with the cold parts that its compiler made.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Weighed {
    /// Its name, as a profile spells it.
    pub name: String,
    /// The sum of its counts.
    pub weight: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Equal in two builds if its operations and its control flow are.
    pub hash: u64,
}

/// Says where in `options.input` the counts of `options.profile` lie.
pub fn weigh(options: &Options) -> Result<Weights> {
    options.install(|| load(options, Purpose::Reading, |binary| run(binary, options)))
}

fn run(binary: Binary<'_>, options: &Options) -> Result<Weights> {
    let mut profile = Profile::read(binary, options)?.0.context("no profile; name one with -data")?;
    let survey = &binary.survey(&profile.active);
    let (image, program) = (binary.image, binary.program(survey));
    let mut files = OutputFiles::default();
    profile.fit(program, options, &mut files)?;
    files.commit()?;

    let weighed = (0..survey.units.len()).into_par_iter().map(UnitId::new).filter_map(|unit| {
        let weight = profile.weight(program, unit);
        (weight > 0).then(|| Weighed {
            name: program.name(unit),
            weight,
            size: program.size(unit),
            hash: hash::of_unit(program, unit),
        })
    });
    let code = image.loaded_sections().filter(|section| section.is_code());
    Ok(Weights {
        heat: HeatMap::new(profile.points().map(|(address, count)| HotSpan { address: address.0, size: 1, count })),
        sections: code.map(|it| (String::from_utf8_lossy(it.name).into(), it.address.0..it.end().0)).collect(),
        functions: weighed.collect(),
    })
}
