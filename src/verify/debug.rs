//! Checks that the debug information gives each moved instruction the same file, line and chain of inlined calls as its
//! original had. An instruction that rbolt inlined must have its chain in the callee, followed by that of the call.
//!
//! The `addr2line` crate does the reading. The only code shared with the DWARF writer is that which finds files and
//! decompresses sections.

use addr2line::{Context, LookupContinuation, LookupResult};
use anyhow::{Context as _, Result, bail};
use gimli::{EndianSlice, LittleEndian};
use rayon::prelude::*;

use super::{Subject, Verdict};
use crate::base::Addr;
use crate::format::debug_file::has_dwarf;
use crate::format::debug_sections::DebugSections;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Marks an error that was found only after all the code had passed.
#[derive(Debug)]
pub struct WrongDebugInfo;

impl std::fmt::Display for WrongDebugInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("its debug information is wrong (-update-debug-sections=0 leaves it out)")
    }
}

/// One level of the chain of inlined calls.
#[derive(Debug, Clone, Copy, Default)]
struct Level<'a> {
    /// The function's name. A function with inlined calls gets a new DIE, so the DIE's offset does not identify it.
    name: Option<&'a [u8]>,
    place: Place<'a>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Place<'a> {
    file: Option<&'a str>,
    line: u32,
    column: u32,
}

impl Place<'_> {
    /// Where the original has no place, the output may name a file, but no line.
    fn allows(self, found: Place<'_>) -> bool {
        self == found || (self == Place::default() && found.line == 0)
    }
}

/// Whether the output's chain says all that was expected. It may add the name of a function that had none.
fn agrees(expected: &[Level<'_>], found: &[Level<'_>]) -> bool {
    let is_same = |(a, b): (&Level<'_>, &Level<'_>)| a.place.allows(b.place) && (a.name.is_none() || a.name == b.name);
    match (expected, found) {
        ([], _) => found.iter().all(|it| it.place.line == 0),
        _ => expected.len() == found.len() && expected.iter().zip(found).all(is_same),
    }
}

/// The chain for a callee's code in the place of a call. A function without debug information still counts as a level,
/// and a callee without lines takes the line of its call.
fn joined<'a>(callee: &[Level<'a>], call: &[Level<'a>]) -> Vec<Level<'a>> {
    if callee.is_empty() && call.is_empty() {
        return Vec::new();
    }
    let unknown = [Level::default()];
    let [callee, call] = [callee, call].map(|chain| if chain.is_empty() { &unknown } else { chain });
    let mut levels = [callee, call].concat();
    if levels[0].place == Place::default() {
        levels[0].place = call[0].place;
    }
    levels
}

/// Whether an address is described by a split unit, of whose chain only the innermost place can be seen.
fn is_split(context: &Context<Reader<'_>>, address: Addr) -> bool {
    context.find_dwarf_and_unit(address.0).skip_all_loads().is_some_and(|unit| unit.dwo_id.is_some())
}

/// Whether any function that covers an address has this name. An assembler describes each alias of a function, and a
/// reader picks one of them.
fn is_named(context: &Context<Reader<'_>>, address: Addr, name: &[u8]) -> Option<bool> {
    let unit = context.find_dwarf_and_unit(address.0).skip_all_loads()?;
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs().ok()? {
        let own = entry.attr_value(gimli::DW_AT_name).and_then(|value| unit.attr_string(value).ok());
        if entry.tag() == gimli::DW_TAG_subprogram && own.is_some_and(|own| own.slice() == name) {
            let mut ranges = unit.die_ranges(entry).ok()?.flatten();
            if ranges.any(|range| (range.begin..range.end).contains(&address.0)) {
                return Some(true);
            }
        }
    }
    Some(false)
}

/// Fills `levels` with the chain of inlined calls at `address`. Returns `None` if the DWARF is malformed. Split DWARF
/// is not loaded, so only skeleton units and their line tables are seen.
fn chain<'a>(context: &'a Context<Reader<'a>>, address: Addr, levels: &mut Vec<Level<'a>>) -> Option<()> {
    let mut lookup = context.find_frames(address.0);
    let mut frames = loop {
        match lookup {
            LookupResult::Load { continuation, .. } => lookup = continuation.resume(None),
            LookupResult::Output(frames) => break frames.ok()?,
        }
    };
    levels.clear();
    while let Some(frame) = frames.next().ok()? {
        let place = frame.location.map(|it| Place {
            file: it.file,
            line: it.line.unwrap_or(0),
            column: it.line.and(it.column).unwrap_or(0),
        });
        levels.push(Level { name: frame.function.map(|it| it.name.slice()), place: place.unwrap_or_default() });
    }
    Some(())
}

fn describe(levels: &[Level<'_>]) -> String {
    let places = levels.iter().map(|it| format!("{}:{}", it.place.file.unwrap_or("?"), it.place.line));
    if levels.is_empty() { "nowhere".into() } else { places.collect::<Vec<_>>().join(", inlined at ") }
}

impl Subject<'_> {
    /// `inlined` pairs the address of each inlined instruction with that of its original in the callee.
    pub(super) fn compare_debug_info(&self, inlined: Vec<[Addr; 2]>, verdict: &mut Verdict) -> Result<()> {
        if !self.dwarf.iter().all(|files| has_dwarf(files.main)) {
            return Ok(());
        }
        let Ok(before) = DebugSections::read_with_shared(self.dwarf[0]) else { return Ok(()) };
        let after = DebugSections::read_with_shared(self.dwarf[1]).context("its debug information")?;
        let copied = self.checked.iter().filter(|&at| self.map.replacement_holding(at).is_none());
        let copied = copied.filter_map(|at| Some([at, self.map.run_in(self.map.fragment_at(at)?, at).origin_of(at)]));
        let mut pairs: Vec<_> = copied.chain(inlined).collect();
        // Sort by original address, so that each thread has to parse only its own share of the compilation units.
        pairs.par_sort_unstable_by_key(|&[at, source]| (source, at));
        let shares = pairs.par_chunks(pairs.len().div_ceil(rayon::current_num_threads()).max(1));
        for counts in shares.map(|pairs| self.compare_places([&before, &after], pairs)).collect::<Vec<_>>() {
            verdict.add(&counts?);
        }
        Ok(())
    }

    fn compare_places(&self, sections: [&DebugSections<'_>; 2], pairs: &[[Addr; 2]]) -> Result<Verdict> {
        let mut verdict = Verdict::default();
        let Ok(before) = Context::from_dwarf(sections[0].dwarf("")?) else {
            return Ok(Verdict { undescribed: pairs.len() as u64, ..verdict });
        };
        let after = Context::from_dwarf(sections[1].dwarf("")?).context("its debug information is malformed")?;
        let (mut was, mut outer, mut is) = (Vec::new(), Vec::new(), Vec::new());
        for &[at, source] in pairs {
            let origin = self.map.fragment_at(at).map(|fragment| self.map.run_in(fragment, at).origin_of(at));
            let call = origin.filter(|&origin| origin != source && self.map.has_inlined_frames);
            let is_read = chain(&before, source, &mut was).is_some()
                && call.is_none_or(|call| chain(&before, call, &mut outer).is_some());
            if !is_read {
                verdict.undescribed += 1;
                continue;
            }
            if chain(&after, at, &mut is).is_none() {
                bail!("{}: its debug information is malformed", self.place(at));
            }
            let whole = call.map(|_| joined(&was, &outer));
            let expected = whole.as_ref().unwrap_or(&was);
            // A new unit is never split, so it shows levels that the original's skeleton does not.
            let agrees_in_sight = || {
                let has_call =
                    || is[1..].iter().any(|it| outer.first().copied().unwrap_or_default().place.allows(it.place));
                [Some(source), call].into_iter().flatten().any(|it| is_split(&before, it))
                    && expected.first().zip(is.first()).is_some_and(|(a, b)| a.place == b.place)
                    && (call.is_none() || has_call())
            };
            let agrees_by_alias = || {
                let callee = was.len().checked_sub(1).filter(|_| call.is_some());
                let Some((callee, name)) = callee.and_then(|level| Some((level, is.get(level)?.name?))) else {
                    return false;
                };
                let mut renamed = expected.clone();
                renamed[callee].name = Some(name);
                agrees(&renamed, &is) && is_named(&before, source, name) == Some(true)
            };
            if agrees(expected, &is) || agrees_in_sight() || agrees_by_alias() {
                verdict.described += u64::from(!expected.is_empty());
            } else if self.map.has_old_debug_info && (is.is_empty() || agrees(&was, &is)) {
                verdict.undescribed += 1;
            } else {
                bail!(
                    "{}: its source is {}, but the original's is {}",
                    self.place(at),
                    describe(&is),
                    describe(expected)
                );
            }
        }
        Ok(verdict)
    }
}
