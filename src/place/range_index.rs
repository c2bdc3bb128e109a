//! An index over the address map, which says where whole ranges of the input's code are in the output. Only debug
//! information asks that, so the index is built on demand.
//!
//! A range can be in many places. Old code stays, ordering and splitting scatter the copy, and inlining copies it
//! again.

use std::ops::Range;

use rayon::prelude::*;

use super::Layout;
use crate::base::{Addr, OutAddr, RangeSet};
use crate::optimize::Moved;
use crate::program::Program;

pub struct RangeIndex {
    /// Sorted by old address.
    mappings: Vec<Mapping>,
    /// For each mapping, the highest old end among it and those before. Mappings overlap, so a search needs this.
    highest_ends: Vec<Addr>,
    /// The old code that has a new copy of its own.
    superseded: RangeSet,
    overwritten: RangeSet,
    /// The old and new entry of each moved unit, sorted by the old.
    entries: Vec<(Addr, OutAddr)>,
    /// All of the input's code. A linker moves the ranges of discarded functions to the edges of memory, from where
    /// they may reach into real code. So a range counts only if it starts in here.
    code: Range<Addr>,
}

/// Some new code, and the old code that it stands for.
#[derive(Debug, Clone)]
pub struct Mapping {
    pub old: Range<Addr>,
    pub new: Range<OutAddr>,
    /// Whether it is the function's own copy of those instructions, and neither added nor inlined.
    pub is_own: bool,
    /// Whether it is a byte-for-byte image. If not, it stands for one instruction.
    pub is_copy: bool,
}

impl Mapping {
    /// The new address of an old one. An instruction that has changed its size keeps its start and its end, because
    /// debuggers look up a caller by the last byte of its call.
    pub fn position(&self, old: Addr) -> OutAddr {
        if old <= self.old.start {
            self.new.start
        } else {
            let before_end = self.old.end - old.min(self.old.end);
            self.new.end.offset(-(before_end.min(self.new.end - self.new.start - 1) as i64))
        }
    }
}

impl RangeIndex {
    pub fn new(layout: &Layout<'_>) -> Self {
        let (program, moved) = (layout.program, layout.map.moved());
        let mut mappings: Vec<_> = moved.par_iter().flat_map_iter(|moved| mappings_of(program, moved)).collect();
        mappings.par_sort_unstable_by_key(|mapping| (mapping.old.start, !mapping.is_own, mapping.new.start));
        let highest_ends = mappings.iter().scan(Addr(0), |highest, mapping| {
            *highest = mapping.old.end.max(*highest);
            Some(*highest)
        });
        let parts = moved.iter().flat_map(|moved| program.parts(moved.unit));
        let old_entries = moved.iter().map(|moved| program.entry(moved.unit));
        Self {
            highest_ends: highest_ends.collect(),
            mappings,
            superseded: parts.map(|part| part.start..part.limit).collect(),
            overwritten: layout.old_code.overwritten.clone(),
            entries: old_entries.map(|old| (old, layout.map.code(old))).collect(),
            code: program.functions.span.clone(),
        }
    }

    /// The mappings that overlap a range.
    pub fn mappings(&self, old: &Range<Addr>) -> impl Iterator<Item = &Mapping> {
        let (start, end) = (old.start, if self.code.contains(&old.start) { old.end } else { Addr(0) });
        let rest = &self.mappings[self.highest_ends.partition_point(|&highest| highest <= start)..];
        rest.iter().take_while(move |mapping| mapping.old.start < end).filter(move |mapping| mapping.old.end > start)
    }

    /// Whether any of a range has been copied or overwritten.
    pub fn has_changed(&self, old: &Range<Addr>) -> bool {
        self.mappings(old).next().is_some() || self.is_overwritten(old)
    }

    pub fn is_overwritten(&self, old: &Range<Addr>) -> bool {
        self.code.contains(&old.start) && self.overwritten.overlaps(old.clone())
    }

    /// Whether the function at this address has a new copy, which runs in its place.
    pub fn is_superseded(&self, old: Addr) -> bool {
        self.superseded.contains(old)
    }

    /// The parts of a range that still hold their old code.
    pub fn remains(&self, old: &Range<Addr>) -> impl Iterator<Item = Range<Addr>> {
        let holes = if self.code.contains(&old.start) { self.overwritten.overlapping(old.clone()) } else { &[] };
        let holes = holes.iter().cloned().chain([old.end..old.end]);
        let parts = holes.scan(old.start, |start, hole| Some(std::mem::replace(start, hole.end)..hole.start));
        parts.filter(|part| !part.is_empty())
    }

    /// Like [`RangeIndex::remains`], as ranges of the output.
    pub fn remains_in_output(&self, old: &Range<Addr>) -> impl Iterator<Item = Range<OutAddr>> {
        self.remains(old).map(|part| part.start.in_output()..part.end.in_output())
    }

    /// Appends the new code for a range, in no particular order.
    pub fn copies(&self, old: &Range<Addr>, out: &mut Vec<Range<OutAddr>>) {
        let copies = self.mappings(old).map(|mapping| mapping.position(old.start)..mapping.position(old.end));
        out.extend(copies.filter(|copy| !copy.is_empty()));
    }

    /// Where the instruction at this address has moved to.
    pub fn start(&self, old: Addr) -> Option<OutAddr> {
        self.entry(old).or_else(|| Some(self.mappings(&(old..old + 1)).find(|mapping| mapping.is_own)?.position(old)))
    }

    /// Where the instruction that ended at this address ends now.
    pub fn end(&self, old: Addr) -> Option<OutAddr> {
        Some(self.mappings(&(old.offset(-1)..old)).find(|mapping| mapping.is_own)?.position(old))
    }

    /// Where the function that started at this address starts now.
    pub fn entry(&self, old: Addr) -> Option<OutAddr> {
        self.entries.binary_search_by_key(&old, |entry| entry.0).ok().map(|index| self.entries[index].1)
    }
}

fn mappings_of(program: Program<'_>, moved: &Moved) -> Vec<Mapping> {
    let (code, mut mappings) = (&moved.lowered.code, Vec::<Mapping>::new());
    for fragment in &code.fragments {
        code.runs(fragment, |run| {
            let (source, new) = (run.source, run.start..run.start + run.len.into());
            let (address, is_inlined) = (source.address, source != run.origin);
            // A jump that is added after a function's last instruction belongs to that instruction.
            let is_inside = is_inlined || program.parts(moved.unit).any(|part| part.range().contains(&address));
            let start = if is_inside { address } else { address.offset(-1) };
            let len = if source.copied { run.len.into() } else { source.replaced.max(1).into() };
            let is_own = !is_inlined && (source.copied || source.replaced > 0);
            let mapping = Mapping { old: start..start + len, new, is_own, is_copy: source.copied };
            // Consecutive runs of new code for the same old instruction become one mapping.
            let continues = |last: &Mapping| {
                !mapping.is_copy && !last.is_copy && last.old == mapping.old && last.new.end == mapping.new.start
            };
            match mappings.last_mut() {
                Some(last) if continues(last) => last.new.end = mapping.new.end,
                _ => mappings.push(mapping),
            }
        });
    }
    mappings
}
