//! Ranges of code whose bounds the program takes.
//!
//! A program takes the bounds of some code to test whether a program counter lies in it, or to copy, map or hash it.
//! A *bound* is a taken address that is no use for calling: it lies in padding or at a function's end, has a label
//! besides a function symbol, or is subtracted or compared by order. Two bounds that are taken together enclose a
//! range. One alone starts a range of unknown length, or ends the function before it.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::containers::has_bound_symbols;
use super::instructions::Instructions;
use super::{Clues, Pins};
use crate::base::{Addr, FuncId, RangeSet, UnitId};
use crate::ir::Obstacle;
use crate::program::elf::{self, Evidence};
use crate::program::survey::How;
use crate::program::survey::usage::Purpose;

/// Two stored addresses belong together if their words are no further apart than this, which allows one word between.
const NEIGHBOURING_WORDS: u64 = 16;
/// Two bounds that nothing takes together are still paired if this close, since each may have a getter of its own.
const LARGEST_GUESSED_RANGE: u64 = 16 << 10;
/// A plain entry starts a range if it is taken together with a bound at most this far above it. Further off, it is more
/// likely to be a callback.
const LARGEST_RANGE_FROM_ENTRY: u64 = 64 << 10;
/// A header that is put before a function, to be found from its entry, starts within this many bytes of it.
const LARGEST_HEADER: u64 = 8;

/// An address in or around the code that is taken from outside its function, and is not that of an inner instruction.
#[derive(Debug, Clone, Copy)]
pub struct Taken {
    pub target: Addr,
    pub at: TakenAt,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TakenAt {
    /// An instruction of this unit, or one that lies before every function.
    Code(Option<UnitId>),
    /// The word at this place.
    Data(Addr),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It is there to be called, or is a constant's.
    Plain,
    Bound,
    /// A function's entry that has a label too. That is a bound, but more likely a start than an end.
    LabelledEntry,
    /// A function's entry from which something is subtracted. That is a bound only if a lower one is taken with it.
    Minuend,
    /// In a library, the end of the code where an array starts too. That is a bound only together with the start of the file.
    EndOrArray,
    /// The start of the whole file. That is a bound only together with the end of the code: alone, it leads to the headers.
    ImageStart,
    /// The end of the whole file, which new code lies beyond.
    ImageEnd,
}

impl Role {
    fn is_bound(self) -> bool {
        matches!(self, Self::Bound | Self::LabelledEntry)
    }
}

pub fn pin(
    clues: &Clues<'_>,
    taken: &[Taken],
    is_unwind_info_usual: bool,
    instructions: &mut Instructions<'_>,
    pins: &mut Pins,
) {
    let functions = clues.functions;
    // Such a section is pinned whole, and its bounds say nothing of the code around it.
    let sections = clues.image.loaded_sections().filter(|section| has_bound_symbols(section));
    let sections: RangeSet = sections.map(|section| section.address..section.end() + 1).collect();
    let taken = taken.iter().filter(|taken| !sections.contains(taken.target));
    let mut taken: Vec<_> = taken.map(|&taken| (taken, role(clues, taken, instructions))).collect();
    taken.sort_unstable_by_key(|(taken, _)| (taken.at, taken.target));

    let mut bounds: Vec<_> = taken.iter().filter(|it| it.1.is_bound()).map(|it| it.0.target).collect();
    bounds.sort_unstable();
    bounds.dedup();
    let (mut ranges, mut extent) = (Vec::new(), Extent::NotTaken);
    for group in taken.chunk_by(|a, b| are_together(a.0.at, b.0.at)) {
        pair_up(clues, group, &mut ranges);
        extent = extent.max(extent_taken(clues, group));
    }
    ranges.extend(functions_with_end_markers(clues, instructions));
    let starts: FxHashSet<_> = ranges.iter().map(|range| range.start).collect();
    for pair in bounds.windows(2).filter(|pair| pair[1] - pair[0] <= LARGEST_GUESSED_RANGE) {
        ranges.push(pair[0]..pair[1]);
    }
    match extent {
        Extent::NotTaken => {}
        // This is the dynamic loader describing itself to the unwinder, which no leaf's frame is ever shown to.
        Extent::Kept if clues.image.role() == elf::Role::Library => {
            let callers = functions.ids().filter(|&id| !clues.survey.behaviour(id).is_leaf);
            ranges.extend(callers.map(|id| functions.get(id).range()));
        }
        Extent::Kept | Extent::Tested => ranges.push(functions.span.clone()),
    }
    // `.init` runs before the program could use any bounds. If it moves, a program whose whole text is pinned still
    // writes a profile, and a build that instruments, trains and optimizes it goes through.
    let init = clues.image.section(".init").map_or(Addr(0)..Addr(0), |section| section.range());
    let around_init =
        |range: Range<Addr>| [range.start..range.end.min(init.start), range.start.max(init.end)..range.end];
    pins.add_ranges(functions, &ranges.into_iter().flat_map(around_init).collect(), Obstacle::BetweenBounds);

    let mut covered = Addr(0);
    for &bound in &bounds {
        pin_neighbours(clues, bound, starts.contains(&bound), pins);
        if bound >= covered {
            let range = range_from(clues, bound, is_unwind_info_usual);
            covered = range.end;
            pins.add_ranges(functions, &[range].into_iter().collect(), Obstacle::AfterLabel);
        }
    }
}

fn are_together(first: TakenAt, next: TakenAt) -> bool {
    match (first, next) {
        (TakenAt::Data(first), TakenAt::Data(next)) => next - first <= NEIGHBOURING_WORDS,
        _ => first == next,
    }
}

fn role(clues: &Clues<'_>, Taken { target, purpose, .. }: Taken, instructions: &Instructions<'_>) -> Role {
    let Clues { image, functions, .. } = *clues;
    let function = functions.around(target).map(|id| functions.get(id));
    let ends_code = image.section_at(target.offset(-1)).is_some_and(|it| it.is_code() && it.end() == target);
    let is_bound = match function {
        _ if target == image.base() && !functions.span.contains(&target) => return Role::ImageStart,
        None if target == image.end() && !ends_code => return Role::ImageEnd,
        Some(function) if function.is_plt() => false,
        // Data may start where the code ends, and may lie among it.
        _ if purpose == Purpose::Read || clues.data_in_code.contains(target) => false,
        None if !ends_code && !image.section_at(target).is_some_and(|section| section.is_code()) => false,
        _ if purpose == Purpose::Bound => true,
        None if image.role() == elf::Role::Library && image.section_at(target).is_some_and(|it| !it.is_code()) => {
            return Role::EndOrArray;
        }
        None => ends_code || instructions.is_padding(target),
        Some(function) if function.start == target && function.evidence != Evidence::Label => {
            return match purpose {
                _ if clues.has_label(function) => Role::LabelledEntry,
                Purpose::Minuend => Role::Minuend,
                _ => Role::Plain,
            };
        }
        Some(function) => {
            let previous = functions.around(target.offset(-1)).map(|id| functions.get(id));
            instructions.is_padding(target)
                || previous.is_some_and(|previous| previous.end == target && clues.is_taken(previous))
                || (function.start != target && function.limit - target <= LARGEST_HEADER)
        }
    };
    if is_bound { Role::Bound } else { Role::Plain }
}

/// Adds the ranges between the addresses that one function takes, or that lie side by side in data.
fn pair_up(clues: &Clues<'_>, group: &[(Taken, Role)], ranges: &mut Vec<Range<Addr>>) {
    let functions = clues.functions;
    let mut points: Vec<_> = group.iter().map(|(taken, role)| (taken.target, *role)).collect();
    for (taken, _) in group.iter().filter(|it| it.1 == Role::Bound) {
        // Plain entries in data are too many to list, so they are looked up beside each bound.
        if let TakenAt::Data(place) = taken.at {
            let neighbours = [-16, -8, 8].into_iter().filter_map(|distance| clues.pointers.at(place.offset(distance)));
            let entries = neighbours.filter(|&target| functions.starting_at(target).is_some());
            points.extend(entries.map(|entry| (entry, Role::Plain)));
        }
    }
    // Of the roles of one address, the most telling is kept.
    points.sort_unstable_by_key(|&(target, role)| (target, role == Role::Plain, role != Role::Bound));
    points.dedup_by_key(|point| point.0);

    let (mut last_bound, mut last_entry) = (None, None);
    for (target, role) in points {
        match role {
            Role::Minuend if last_bound.is_some() => ranges.extend(last_bound.map(|start| start..target + 1)),
            Role::Plain | Role::Minuend => last_entry = functions.starting_at(target).map(|_| target).or(last_entry),
            Role::EndOrArray | Role::ImageStart | Role::ImageEnd => {}
            Role::Bound | Role::LabelledEntry => {
                let is_near = |&entry: &Addr| role == Role::Bound && target - entry <= LARGEST_RANGE_FROM_ENTRY;
                ranges.extend(last_bound.or(last_entry.filter(is_near)).map(|start| start..target));
                (last_bound, last_entry) = (Some(target), None);
            }
        }
    }
}

/// What a program does with the bounds of all its code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    NotTaken,
    /// It stores them or passes them on, as the start-up code of a `-pg` build does.
    Kept,
    /// It tests whether an address lies within them.
    Tested,
}

fn extent_taken(clues: &Clues<'_>, group: &[(Taken, Role)]) -> Extent {
    let image = clues.image;
    let find = |wanted: &dyn Fn(Addr, Role) -> bool| {
        group.iter().filter(|(taken, role)| wanted(taken.target, *role)).map(|(taken, _)| taken.purpose).max()
    };
    // Old start-up code gives gprof the entry point for the start of the text.
    let start = find(&|target, role| role == Role::ImageStart || target == image.entry());
    let text_end = find(&|target, role| {
        let ends_code = image.section_at(target.offset(-1)).is_some_and(|it| it.is_code() && it.end() == target);
        matches!(role, Role::Bound | Role::EndOrArray) && ends_code
    });
    // In a library, an array may be the first thing after the code. In a program the start-up files come first.
    let span_end = clues.functions.span.end;
    let may_be_array = image.role() == elf::Role::Library && image.section_at(span_end).is_some();
    let etext = find(&|target, _| target == span_end && !may_be_array);
    let image_end = find(&|_, role| role == Role::ImageEnd);
    let is_tested = |purpose| purpose == Some(Purpose::Bound);
    if is_tested(etext) || (start.is_some() && is_tested(text_end)) || (is_tested(start) && is_tested(image_end)) {
        Extent::Tested
    } else if start.is_some() && text_end.is_some() {
        Extent::Kept
    } else {
        Extent::NotTaken
    }
}

/// C has no way to name a function's end but by an empty function after it. A table that pairs the two, and that is not
/// a longer run of function pointers as a vtable is, gives the sizes of templates.
fn functions_with_end_markers(clues: &Clues<'_>, instructions: &Instructions<'_>) -> Vec<Range<Addr>> {
    /// A return, with a landing pad or a no-op.
    const LARGEST_MARKER: u64 = 8;
    let Clues { functions, survey, pointers, .. } = *clues;
    let is_row = |place: Addr| {
        let [first, second] = [place, place + 8].map(|place| functions.starting_at(pointers.at(place)?));
        first.zip(second).is_some_and(|(function, marker)| {
            function.index() + 1 == marker.index()
                && !survey.behaviour(marker).is_called
                && instructions.only_returns(functions.get(marker).start)
        })
    };
    let mut ranges = Vec::new();
    for marker in functions.all().iter().filter(|function| function.end - function.start <= LARGEST_MARKER) {
        for place in clues.places_holding(marker.start) {
            let row = place.offset(-8);
            let stands_apart = |neighbour: Addr, its_row: Addr| pointers.at(neighbour).is_none() || is_row(its_row);
            if is_row(row) && stands_apart(row.offset(-8), row.offset(-16)) && stands_apart(row + 16, row + 16) {
                ranges.extend(pointers.at(row).map(|start| start..marker.end));
            }
        }
    }
    ranges
}

/// Pins the function that ends at a bound, and the one that starts there or just after.
fn pin_neighbours(clues: &Clues<'_>, bound: Addr, starts_range: bool, pins: &mut Pins) {
    let functions = clues.functions;
    if let Some(id) = functions.around(bound.offset(-1)) {
        let function = functions.get(id);
        // Where the next function starts, nothing but a start to go with it makes the bound an end.
        let is_end = match functions.starting_at(bound) {
            Some(next) if functions.get(next).evidence != Evidence::Label => {
                !starts_range && clues.is_taken(function) && !clues.has_label(functions.get(next))
            }
            _ => true,
        };
        if is_end && (bound == function.end || clues.survey.behaviour(id).is_padded) {
            pins.add(id, Obstacle::EndTaken.at(bound));
        }
        if bound == function.end && bound < function.limit {
            return;
        }
    }
    let next = functions.all().partition_point(|function| function.start < bound);
    if functions.all().get(next).is_some_and(|function| function.start - bound <= LARGEST_HEADER) {
        pins.add(FuncId::new(next), Obstacle::AfterLabel.at(bound));
    }
}

/// The code that a lone bound may start, as V8's label starts its builtins, whose size is only a number in data. It is
/// the longest run of functions that nothing outside it leads to, or that have no unwind information.
fn range_from(clues: &Clues<'_>, bound: Addr, is_unwind_info_usual: bool) -> Range<Addr> {
    let functions = clues.functions;
    let first = functions.all().partition_point(|function| function.start < bound);
    let (mut end, mut last_user, mut is_assembly) = (bound, first, is_unwind_info_usual);
    let section_end = clues.image.section_at(bound).map_or(bound, |section| section.end());
    for (index, function) in functions.all().iter().enumerate().skip(first).take_while(|it| it.1.start < section_end) {
        is_assembly &= !clues.has_unwind_info(function);
        let mut users: Vec<_> = clues.callers[index].into_iter().flatten().map(Some).collect();
        let references = clues.survey.references_at(function.start).iter();
        let references = references.filter(|it| it.is_transfer() || it.how == How::Export || clues.takes_address(it));
        users.extend(references.map(|it| functions.around(it.site)));
        let is_used_from_before = users.iter().any(|user| user.is_none_or(|user| user.index() < first));
        if is_used_from_before && !is_assembly && function.start != bound {
            break;
        }
        if is_assembly {
            last_user = index;
        } else if function.start != bound {
            last_user = users.into_iter().flatten().map(FuncId::index).fold(last_user, usize::max);
        }
        if last_user <= index {
            end = function.end;
        } else if function.start - end > LARGEST_RANGE_FROM_ENTRY {
            break;
        }
    }
    bound..end
}
