//! The address map, turned round: where each range of the input's code is in the output.
//!
//! It is many-to-many. Old code stays, a range is scattered by ordering and splitting, and inlining copies it again.

use std::ops::Range;

use rayon::prelude::*;

use super::Layout;
use crate::base::Addr;
use crate::optimize::Moved;

pub struct AddressMap {
    /// By old address.
    pieces: Vec<Mapping>,
    /// For each piece, the highest old end among it and those before.
    reach: Vec<Addr>,
    /// The old code that has a new copy of its own, and the part of all old code that has been written over.
    superseded: Vec<Range<Addr>>,
    overwritten: Vec<Range<Addr>>,
    /// The old and new address of each moved function.
    entries: Vec<(Addr, Addr)>,
    code: Range<Addr>,
}

/// New code, and the old code that it stands for.
#[derive(Debug, Clone)]
pub struct Mapping {
    pub old: Range<Addr>,
    pub new: Range<Addr>,
    /// Whether it is the function's own copy of those instructions, and neither added nor inlined.
    pub is_own: bool,
    /// Whether it is a byte-for-byte image. If not, it stands for one instruction.
    pub is_copy: bool,
}

impl Mapping {
    /// An instruction that has changed its size keeps its start and its end, since a caller's place is its call's
    /// last byte.
    pub fn position(&self, old: Addr) -> Addr {
        if old <= self.old.start {
            self.new.start
        } else {
            let before_end = self.old.end - old.min(self.old.end);
            self.new.end.offset(-(before_end.min(self.new.end - self.new.start - 1) as i64))
        }
    }
}

/// Those of these sorted, disjoint ranges that meet another.
fn meeting<'a>(ranges: &'a [Range<Addr>], range: &Range<Addr>) -> &'a [Range<Addr>] {
    let rest = &ranges[ranges.partition_point(|it| it.end <= range.start)..];
    &rest[..rest.partition_point(|it| it.start < range.end)]
}

impl AddressMap {
    pub fn new(layout: &Layout<'_>) -> Self {
        let program = layout.program;
        let mut pieces: Vec<_> = layout.moved.par_iter().flat_map_iter(|moved| pieces_of(layout, moved)).collect();
        pieces.par_sort_unstable_by_key(|piece| (piece.old.start, !piece.is_own, piece.new.start));
        let reach = pieces.iter().scan(Addr(0), |reach, piece| {
            *reach = piece.old.end.max(*reach);
            Some(*reach)
        });
        let parts = layout.moved.iter().flat_map(|moved| program.parts(moved.unit));
        let mut superseded: Vec<_> = parts.map(|part| part.start..part.limit).collect();
        superseded.sort_unstable_by_key(|range| range.start);
        let entries = layout.moved.iter().map(|moved| program.entry(moved.unit)).map(|old| (old, layout.code(old)));
        Self {
            reach: reach.collect(),
            pieces,
            superseded,
            overwritten: layout.old_text.as_ref().map_or(Vec::new(), |old| old.spans.clone()),
            entries: entries.collect(),
            code: program.functions.span.clone(),
        }
    }

    /// A linker sends the ranges of what it has discarded to the edges of memory, from where they may reach into code.
    pub fn pieces(&self, old: &Range<Addr>) -> impl Iterator<Item = &Mapping> {
        let (start, end) = (old.start, if self.code.contains(&old.start) { old.end } else { Addr(0) });
        let rest = &self.pieces[self.reach.partition_point(|&reach| reach <= start)..];
        rest.iter().take_while(move |piece| piece.old.start < end).filter(move |piece| piece.old.end > start)
    }

    pub fn has_changed(&self, old: &Range<Addr>) -> bool {
        self.pieces(old).next().is_some() || self.is_overwritten(old)
    }

    pub fn is_overwritten(&self, old: &Range<Addr>) -> bool {
        self.code.contains(&old.start) && !meeting(&self.overwritten, old).is_empty()
    }

    pub fn is_superseded(&self, old: Addr) -> bool {
        !meeting(&self.superseded, &(old..old + 1)).is_empty()
    }

    /// The parts of a range that still hold their old code.
    pub fn remains(&self, old: &Range<Addr>) -> impl Iterator<Item = Range<Addr>> {
        let holes = if self.code.contains(&old.start) { meeting(&self.overwritten, old) } else { &[] };
        let ends = holes.iter().cloned().chain([old.end..old.end]);
        let parts = ends.scan(old.start, |start, hole| Some(std::mem::replace(start, hole.end)..hole.start));
        parts.filter(|part| !part.is_empty())
    }

    /// Appends the new code for a range, in no order.
    pub fn copies(&self, old: &Range<Addr>, out: &mut Vec<Range<Addr>>) {
        let copies = self.pieces(old).map(|piece| piece.position(old.start)..piece.position(old.end));
        out.extend(copies.filter(|copy| !copy.is_empty()));
    }

    /// Where the instruction at this address has moved to.
    pub fn start(&self, old: Addr) -> Option<Addr> {
        self.entry(old).or_else(|| Some(self.pieces(&(old..old + 1)).find(|piece| piece.is_own)?.position(old)))
    }

    /// Where the instruction that ended at this address ends now.
    pub fn end(&self, old: Addr) -> Option<Addr> {
        Some(self.pieces(&(old.offset(-1)..old)).find(|piece| piece.is_own)?.position(old))
    }

    /// Where the function that started here starts now.
    pub fn entry(&self, old: Addr) -> Option<Addr> {
        self.entries.binary_search_by_key(&old, |entry| entry.0).ok().map(|index| self.entries[index].1)
    }
}

fn pieces_of(layout: &Layout<'_>, moved: &Moved) -> Vec<Mapping> {
    let (code, mut pieces) = (&moved.lowered.code, Vec::<Mapping>::new());
    for fragment in &code.fragments {
        code.runs(fragment, |run| {
            let (source, new) = (run.source, run.start..run.start + run.len.into());
            let is_inlined = source != run.origin;
            // A jump that is added after a function's last instruction belongs to that instruction.
            let is_inside =
                is_inlined || layout.program.parts(moved.unit).any(|it| it.range().contains(&{ source.address }));
            let start = if is_inside { source.address } else { { source.address }.offset(-1) };
            let len = if source.copied { run.len.into() } else { source.replaced.max(1).into() };
            let is_own = !is_inlined && (source.copied || source.replaced > 0);
            let piece = Mapping { old: start..start + len, new, is_own, is_copy: source.copied };
            match pieces.last_mut() {
                Some(last)
                    if !piece.is_copy
                        && !last.is_copy
                        && (&last.old, last.new.end) == (&piece.old, piece.new.start) =>
                {
                    last.new.end = piece.new.end;
                }
                _ => pieces.push(piece),
            }
        });
    }
    pieces
}
