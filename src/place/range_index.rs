//! An index over the address map, which says where whole ranges of the input's code are in the output. Only debug
//! information asks that, so the index is built on demand.
//!
//! A range can be in many places. Old code stays, ordering and splitting scatter the copy, and inlining copies it
//! again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rayon::prelude::*;

use super::Layout;
use crate::base::{Addr, OutAddr, RangeSet, UnitId};
use crate::ir::code::Run;
use crate::optimize::Moved;
use crate::program::Program;

const ALL: Range<Addr> = Addr(0)..Addr(u64::MAX);

pub struct RangeIndex {
    /// Sorted by old address.
    mappings: Vec<Mapping>,
    /// For each mapping, the highest old end among it and those before. Mappings overlap, so a search needs this.
    highest_ends: Vec<Addr>,
    /// The old code that has a new copy of its own.
    superseded: RangeSet,
    /// The old code that is gone, or that another index answers for.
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
    /// Whether it is the function's copy of those instructions. Added code is not, and inlined code is only in the
    /// index of its [`InlinedCopy`].
    pub is_own: bool,
    /// Whether it is a byte-for-byte image. If not, it stands for one instruction.
    pub is_copy: bool,
    /// For inlined code, the call that it replaces.
    pub call: Option<Addr>,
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

/// One copy of a callee's code, which takes the place of a call.
pub struct InlinedCopy {
    pub call: Range<Addr>,
    pub callee: UnitId,
    /// Where the callee's code is in this copy. It knows of no other code, old or new.
    pub code: RangeIndex,
}

impl RangeIndex {
    /// The index of all functions except those in `apart`, of which it knows neither the old code nor the new.
    pub fn new(layout: &Layout<'_>, apart: &BTreeSet<UnitId>) -> Self {
        let program = layout.program;
        let moved: Vec<_> = layout.map.moved().iter().filter(|moved| !apart.contains(&moved.unit)).collect();
        let mappings = moved.par_iter().flat_map_iter(|moved| mappings_of(program, moved));
        let mappings = mappings.map(|it| Mapping { is_own: it.is_own && it.call.is_none(), ..it });
        let parts = moved.iter().flat_map(|moved| program.parts(moved.unit));
        let hidden = apart.iter().flat_map(|&unit| program.parts(unit)).map(|part| part.range());
        Self {
            superseded: parts.map(|part| part.start..part.limit).collect(),
            overwritten: layout.old_code.overwritten.iter().chain(hidden).collect(),
            entries: moved.iter().map(|it| (program.entry(it.unit), it.start())).collect(),
            code: program.functions.span.clone(),
            ..Self::of(mappings.collect())
        }
    }

    /// The index of one function alone, and the callees that were inlined into it. In that index, inlined code stands
    /// for the last byte of its call, which is where debuggers look up a caller.
    pub fn of_function(layout: &Layout<'_>, unit: UnitId, moved: Option<&Moved>) -> (Self, Vec<InlinedCopy>) {
        let (program, entry) = (layout.program, layout.program.entry(unit));
        let mut mappings = moved.map_or(Vec::new(), |moved| mappings_of(program, moved));
        let inlined = mappings.extract_if(.., |it| it.call.is_some()).collect();
        let copies = moved.map_or(Vec::new(), |moved| inlined_copies(program, moved, inlined));
        for InlinedCopy { call, code, .. } in &copies {
            let old = call.end.offset(-1)..call.end;
            let for_call = |it: &Mapping| Mapping { old: old.clone(), is_own: false, is_copy: false, ..it.clone() };
            mappings.extend(code.mappings.iter().map(for_call));
        }
        let parts: RangeSet = program.parts(unit).map(|part| part.range()).collect();
        let bounds = parts.iter().flat_map(|part| [part.start, part.end]);
        let bounds: Vec<_> = [ALL.start].into_iter().chain(bounds).chain([ALL.end]).collect();
        let others = bounds.as_chunks().0.iter().map(|&[start, end]| start..end);
        let overwritten = parts.iter().flat_map(|part| layout.old_code.overwritten.overlapping(part).iter().cloned());
        let index = Self {
            overwritten: others.chain(overwritten).collect(),
            superseded: moved.map_or(RangeSet::default(), |_| parts.clone()),
            entries: moved.map(|_| (entry, layout.map.code(entry))).into_iter().collect(),
            ..Self::of(mappings)
        };
        (index, copies)
    }

    /// The index of these mappings, in which no old code remains.
    fn of(mut mappings: Vec<Mapping>) -> Self {
        mappings.par_sort_unstable_by_key(|mapping| (mapping.old.start, !mapping.is_own, mapping.new.start));
        let highest_ends = mappings.iter().scan(Addr(0), |highest, mapping| {
            *highest = mapping.old.end.max(*highest);
            Some(*highest)
        });
        Self {
            highest_ends: highest_ends.collect(),
            mappings,
            superseded: RangeSet::default(),
            overwritten: [ALL].into_iter().collect(),
            entries: Vec::new(),
            code: ALL,
        }
    }

    /// Whether any callee was inlined into this function.
    pub fn has_inlined_code(moved: &Moved) -> bool {
        let (code, mut is_found) = (&moved.lowered.code, false);
        for fragment in code.fragments.iter().filter(|_| !moved.lowered.replacements.is_empty()) {
            code.runs(fragment, |run| is_found |= inlined_at(&run).is_some());
        }
        is_found
    }

    pub fn all_mappings(&self) -> &[Mapping] {
        &self.mappings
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

    /// Whether a range belongs to a function that the linker has left out.
    pub fn is_discarded(&self, old: &Range<Addr>) -> bool {
        !self.code.contains(&old.start)
    }

    pub fn is_overwritten(&self, old: &Range<Addr>) -> bool {
        self.code.contains(&old.start) && self.overwritten.overlaps(old.clone())
    }

    /// Whether the function at this address has a new copy, which runs in its place.
    pub fn is_superseded(&self, old: Addr) -> bool {
        self.superseded.contains(old)
    }

    /// The parts of a range that still hold their old code.
    pub fn remains(&self, old: &Range<Addr>) -> impl Iterator<Item = Range<Addr>> + use<'_> {
        let holes = if self.code.contains(&old.start) { self.overwritten.overlapping(old.clone()) } else { &[] };
        let holes = holes.iter().cloned().chain([old.end..old.end]);
        let parts = holes.scan(old.start, |start, hole| Some(std::mem::replace(start, hole.end)..hole.start));
        parts.filter(|part| !part.is_empty())
    }

    /// Like [`RangeIndex::remains`], as ranges of the output.
    pub fn remains_in_output(&self, old: &Range<Addr>) -> impl Iterator<Item = Range<OutAddr>> + use<'_> {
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

    /// Where the first instruction of a range that has a copy has moved to. A range may start with padding, which has none.
    pub fn first_in(&self, old: &Range<Addr>) -> Option<OutAddr> {
        self.entry(old.start).or_else(|| Some(self.mappings(old).find(|mapping| mapping.is_own)?.position(old.start)))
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

/// The call in whose place this run of a callee's code lies. New code that stands for the call itself is the caller's.
fn inlined_at(run: &Run) -> Option<Addr> {
    Some(run.origin.address).filter(|&call| call != { run.source.address })
}

/// Sorts the inlined code of a function by call. A call that was cloned is entered in several places, and gets one copy
/// for each, with the code that follows that place.
fn inlined_copies(program: Program<'_>, moved: &Moved, mappings: Vec<Mapping>) -> Vec<InlinedCopy> {
    let firsts = moved.lowered.replacements.iter().filter(|it| it.is_first);
    let entries: BTreeSet<_> = firsts.map(|it| moved.lowered.code.address(it.start)).collect();
    let mut by_call = BTreeMap::<_, Vec<_>>::new();
    for (call, mapping) in mappings.into_iter().filter_map(|it| Some((it.call?, it))) {
        by_call.entry(call).or_default().push(mapping);
    }
    let mut copies = Vec::new();
    for (call, mut mappings) in by_call {
        let lowest = mappings.iter().map(|it| it.old.start).min();
        let Some(callee) = lowest.and_then(|it| program.unit_at(it)) else { continue };
        let call = call..end_of_call(program, moved.unit, call);
        mappings.sort_unstable_by_key(|it| it.new.start);
        while !mappings.is_empty() {
            let mut starts = (0..mappings.len()).rev().filter(|&at| entries.contains(&mappings[at].new.start));
            let (last, earlier) = (starts.next().unwrap_or(0), starts.next());
            let entries = vec![(program.entry(callee), mappings[last].new.start)];
            let own = mappings.split_off(earlier.map_or(0, |_| last));
            copies.push(InlinedCopy {
                call: call.clone(),
                callee,
                code: RangeIndex { entries, ..RangeIndex::of(own) },
            });
        }
    }
    copies
}

fn end_of_call(program: Program<'_>, caller: UnitId, call: Addr) -> Addr {
    /// No call, even one of two instructions, is longer.
    const LONGEST: u64 = 16;
    let part = program.parts(caller).map(|part| part.range()).find(|part| part.contains(&call));
    let (end, mut decoded) = (part.map_or(call, |part| part.end.min(call + LONGEST)), Vec::new());
    program.arch.decode(program.image.code(call..end), call, &mut decoded);
    decoded.first().map_or(call + 1, |it| it.end())
}

fn mappings_of(program: Program<'_>, moved: &Moved) -> Vec<Mapping> {
    let (code, mut mappings) = (&moved.lowered.code, Vec::<Mapping>::new());
    for fragment in &code.fragments {
        code.runs(fragment, |mut run| {
            if (code.fragments[0].address..moved.start()).contains(&run.start) {
                // A counter may follow the check in the same run.
                let skipped = (moved.start() - run.start) as u32;
                if skipped >= run.len {
                    return;
                }
                (run.start, run.len) = (moved.start(), run.len - skipped);
            }
            let (source, new) = (run.source, run.start..run.start + run.len.into());
            let (address, call) = (source.address, inlined_at(&run));
            // A jump that is added after a function's last instruction belongs to that instruction.
            let is_inside = call.is_some() || program.parts(moved.unit).any(|part| part.range().contains(&address));
            let start = if is_inside { address } else { address.offset(-1) };
            let len = if source.copied { run.len.into() } else { source.replaced.max(1).into() };
            let is_own = source.copied || source.replaced > 0;
            let mapping = Mapping { old: start..start + len, new, is_own, is_copy: source.copied, call };
            // Consecutive runs of new code for the same old instruction become one mapping.
            let continues = |last: &Mapping| {
                let is_same = last.old == mapping.old && last.call == mapping.call;
                !mapping.is_copy && !last.is_copy && is_same && last.new.end == mapping.new.start
            };
            match mappings.last_mut() {
                Some(last) if continues(last) => last.new.end = mapping.new.end,
                _ => mappings.push(mapping),
            }
        });
    }
    mappings
}
