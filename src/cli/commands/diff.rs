//! `rbolt diff`, which says where two builds or two profiles spend their time differently, as llvm-boltdiff does.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rbolt::{Options, Weighed, demangle};

use crate::cli::flags::definition::{Flag, path, value};
use crate::cli::overwrites::FileUses;
use crate::cli::syntax::Given;
use crate::cli::tools::Tool;
use crate::cli::values::{add_file, integer};
use crate::cli::{Invocation, flags, invocation, messages};

pub struct Flags {
    second_profiles: Vec<PathBuf>,
    display_count: usize,
}

pub static FLAGS: &[Flag<Flags>] = &[
    path("data2", "FILE", "Use this profile for the second file, and that of -data for the first", |flags, file| {
        add_file(&mut flags.second_profiles, file)
    }),
    value("display-count", "N", "List this many functions [default: 10]", |flags, text| {
        integer(text).map(|count| flags.display_count = count)
    }),
];

#[derive(Debug)]
pub struct Diff {
    first: Box<Invocation>,
    second: Options,
    shown: usize,
}

pub fn parse(given: &[Given], old: &OsStr, new: &OsStr) -> Result<Box<Diff>> {
    let mut flags = Flags { second_profiles: Vec::new(), display_count: 10 };
    flags::apply(FLAGS, given, &mut flags)?;
    let first = invocation(given, old, Tool::Diff)?;
    let mut second = first.options.clone();
    let mut profiles = flags.second_profiles.into_iter();
    second.profile = Some(profiles.next().context("no profile for the second file; name one with -data2")?);
    second.more_profiles = profiles.collect();
    second.merging.weights.clear();
    second.input = new.into();
    second.debug_file.file = None;
    Ok(Box::new(Diff { first, second, shown: flags.display_count }))
}

impl Diff {
    pub fn run(&self) -> Result<()> {
        self.first.warnings.iter().for_each(messages::warning);
        let first = &self.first.options;
        let mut uses = FileUses::of(&self.first);
        uses.reads_inputs(&self.second);
        uses.writes_or_prints("-o", &first.output);
        uses.check()?;
        let sides = [rbolt::weigh(first)?.functions, rbolt::weigh(&self.second)?.functions];
        let totals = sides.each_ref().map(|side| side.iter().map(|it| it.weight).fold(0, u64::saturating_add));
        let mut by_name = BTreeMap::<&str, [Option<&Weighed>; 2]>::new();
        for (index, side) in sides.iter().enumerate() {
            side.iter().for_each(|function| by_name.entry(&function.name).or_default()[index] = Some(function));
        }
        let shares = |pair: &[Option<&Weighed>; 2]| {
            [0, 1].map(|side| pair[side].map_or(0.0, |it| 100.0 * it.weight as f64 / totals[side] as f64))
        };
        let mut rows: Vec<_> = by_name.into_iter().map(|(name, pair)| (shares(&pair), name, pair)).collect();
        rows.sort_by(|(a, ..), (b, ..)| (b[1] - b[0]).abs().total_cmp(&(a[1] - a[0]).abs()));

        let overlap: f64 = rows.iter().map(|([old, new], ..)| old.min(*new)).sum();
        let changed = rows.iter().filter(|(.., pair)| matches!(pair, [Some(a), Some(b)] if a.hash != b.hash)).count();
        let mut lines = vec![
            format!("The first has {} counts in {} functions.", totals[0], sides[0].len()),
            format!("The second has {} counts in {} functions.", totals[1], sides[1].len()),
            format!("Their shares overlap by {overlap:.1}%, and {changed} functions that ran in both have changed."),
            String::new(),
            "  first   second   change  function".into(),
        ];
        lines.extend(rows.iter().take(self.shown).map(|&([old, new], name, pair)| {
            let note = match pair {
                [Some(a), Some(b)] if a.hash != b.hash => format!(" (changed, from {} to {} bytes)", a.size, b.size),
                [Some(_), Some(_)] => String::new(),
                [None, _] => " (only in the second)".into(),
                [_, None] => " (only in the first)".into(),
            };
            format!("{old:6.2}% {new:7.2}% {:+7.2}%  {}{note}", new - old, demangle(name))
        }));
        messages::save(&first.output, &first.input, &messages::as_text(&lines))
    }
}
