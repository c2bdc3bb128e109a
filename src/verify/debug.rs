//! Checks that the debug information gives each moved instruction the same file, line and chain of inlined calls as its
//! original had.
//!
//! The `addr2line` crate does the reading. The only code shared with the DWARF writer is that which decompresses
//! sections.

use addr2line::{Context, LookupContinuation, LookupResult};
use anyhow::{Context as _, Result, bail};
use gimli::{EndianSlice, LittleEndian};
use rayon::prelude::*;

use super::{Subject, Verdict};
use crate::base::Addr;
use crate::format::debug_sections::DebugSections;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// One level of the chain of inlined calls.
#[derive(Debug, PartialEq, Eq)]
struct Level<'a> {
    /// The offset of the function's DIE. Rewriting moves no DIE, so the offset identifies the function in both files.
    entry: Option<usize>,
    file: Option<&'a str>,
    line_and_column: [Option<u32>; 2],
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
        let (file, line_and_column) = frame.location.map_or((None, [None; 2]), |it| (it.file, [it.line, it.column]));
        levels.push(Level { entry: frame.dw_die_offset.map(|offset| offset.0), file, line_and_column });
    }
    Some(())
}

fn describe(levels: &[Level<'_>]) -> String {
    let places = levels.iter().map(|it| format!("{}:{}", it.file.unwrap_or("?"), it.line_and_column[0].unwrap_or(0)));
    if levels.is_empty() { "nowhere".into() } else { places.collect::<Vec<_>>().join(", inlined at ") }
}

impl Subject<'_> {
    /// `inlined` pairs the address of each inlined instruction with that of its original in the callee.
    pub(super) fn compare_debug_info(&self, inlined: Vec<[Addr; 2]>, verdict: &mut Verdict) -> Result<()> {
        if [".debug_info", ".zdebug_info"].iter().all(|name| self.output.section(name).is_none()) {
            return Ok(());
        }
        let Ok(before) = DebugSections::read(self.original.bytes) else { return Ok(()) };
        let after = DebugSections::read(self.output.bytes).context("its debug information")?;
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
        let (mut was, mut is) = (Vec::new(), Vec::new());
        for &[at, source] in pairs {
            let is_read = [chain(&before, source, &mut was), chain(&after, at, &mut is)].map(|it| it.is_some());
            match is_read {
                [true, true] if was == is => verdict.described += u64::from(!was.is_empty()),
                [false, _] => verdict.undescribed += 1,
                [_, true] if is.is_empty() && self.map.has_old_debug_info => verdict.undescribed += 1,
                [_, true] => bail!(
                    "{}: its source is {}, but the original's is {}",
                    self.place(at),
                    describe(&is),
                    describe(&was)
                ),
                [_, false] => bail!("{}: its debug information is malformed", self.place(at)),
            }
        }
        Ok(verdict)
    }
}
