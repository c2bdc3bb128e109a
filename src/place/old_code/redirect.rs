//! Decides which functions and labels get a new address, as pointers see it.
//!
//! A function has one address, because programs compare pointers. The references that take it all get the new one, or
//! none does and the old entry stays its identity. The same goes for a function's labels, taken together.

use rayon::prelude::*;

use super::patcher::Patcher;
use crate::base::{Addr, UnitId};
use crate::place::AddressMap;
use crate::program::Program;
use crate::program::elf::{Functions, Symbols};
use crate::program::survey::{How, Reference, Usage};

/// The alignment that compilers give to functions by default. Programs rely on it: in C++, an odd pointer to a member
/// function means a virtual one.
const USUAL_ALIGNMENT: u32 = 16;
/// Every segment is aligned to at least a page, so new code can be. A function that is aligned to more keeps its
/// address.
const LARGEST_ALIGNMENT: u32 = 1 << 12;
/// For speed, compilers pad functions to a cache line at most. More padding means that an alignment was declared.
const LARGEST_PADDING_FOR_SPEED: u64 = 64;

/// Redirects whatever can be, supposing that every reference reaches the new code.
pub(super) fn choose(map: &mut AddressMap<'_>) {
    let program = map.program;
    map.redirects_labels = map.moved().iter().map(|moved| moved.lowered.labels_follow).collect();
    // clang's CFI runtime finds `__cfi_check` by counting pages down from a pointer, so both must keep their values.
    if program.image.dynsym.has_cfi_check() {
        return;
    }
    let candidates = map.moved().par_iter().flat_map_iter(|moved| {
        let duplicates = moved.duplicates.iter().filter(|it| it.entry_follows).map(|it| it.unit);
        duplicates.chain(moved.lowered.entry_follows.then_some(moved.unit))
    });
    for unit in candidates.filter(|&unit| can_redirect(program, unit)).collect::<Vec<_>>() {
        map.redirects_entry[unit.index()] = true;
    }
}

/// Takes back each redirection for which some reference cannot be patched, and returns whether there was any.
pub(super) fn withdraw_unreachable(map: &mut AddressMap<'_>, patcher: &Patcher<'_>) -> bool {
    let program = map.program;
    let fails = |it: &&Reference| {
        it.is_pointer() && map.is_redirected(it.target) && patcher.retarget(it, map.pointer(it.target)).is_none()
    };
    let failed: Vec<_> = program.survey.all_references().par_iter().filter(fails).collect();
    for reference in &failed {
        let Some(unit) = program.unit_at(reference.target) else { continue };
        if reference.target == program.entry(unit) {
            map.redirects_entry[unit.index()] = false;
        } else if let Some(owner) = map.owner_of(unit) {
            map.redirects_labels[owner] = false;
        }
    }
    !failed.is_empty()
}

/// What the new copy of a unit must be aligned to. A program may keep tags in the low bits of a function pointer, or
/// round a return address down to its function. The file does not say what alignment was declared.
pub(in crate::place) fn entry_alignment(map: &AddressMap<'_>, unit: UnitId) -> u32 {
    let (program, entry) = (map.program, map.program.entry(unit));
    // Go has no way to declare an alignment, and keeps no tags in function pointers.
    if program.is_go(unit) {
        return program.arch.facts().code_alignment;
    }
    let references = program.survey.references_at(entry);
    let is_taken = references.iter().any(|it| !it.is_transfer() && it.how != How::TableEntry);
    let is_declared = program
        .functions
        .around(entry.offset(-1))
        .is_some_and(|previous| entry - program.functions.get(previous).end >= LARGEST_PADDING_FOR_SPEED);
    let kept = if is_declared || (is_taken && map.redirects_entry[unit.index()]) {
        possible_alignment(program, entry).min(LARGEST_ALIGNMENT)
    } else if is_taken {
        entry.alignment(USUAL_ALIGNMENT)
    } else {
        1
    };
    kept.max(program.arch.facts().code_alignment)
}

/// The largest alignment that a function can have been declared with. Its section is aligned to at least that.
fn possible_alignment(program: Program<'_>, entry: Addr) -> u32 {
    let section = program.image.section_at(entry).map_or(1, |section| section.alignment);
    entry.alignment(u32::try_from(section).unwrap_or(u32::MAX).max(USUAL_ALIGNMENT))
}

/// Whether every reference to a unit's entry is known, and can be changed.
fn can_redirect(program: Program<'_>, unit: UnitId) -> bool {
    let function = program.functions.get(program.survey.units.leader(unit));
    let table = Functions::table(program.image);
    // The program may use the address as the bound of a range, if it also starts a section or has a plain label.
    let starts_section = program.image.section_at(function.start).is_none_or(|it| it.address == function.start);
    let has_label =
        program.functions.symbols(function).iter().any(|&it| !Symbols::is_function(&table.entries[it as usize]));
    let allows_it = |it: &Reference| match it.how {
        How::Word { .. } | How::GoOffset | How::Taken(Usage::Kept) => it.len > 0,
        How::Taken(_) | How::Maybe | How::Unexplained | How::Pins(_) => false,
        How::Listed(_) | How::Call | How::Jump | How::Branch | How::Export | How::TableEntry => true,
    };
    (program.image.shows_addresses() || program.is_go(unit))
        && !starts_section
        && !has_label
        && possible_alignment(program, function.start) <= LARGEST_ALIGNMENT
        && program.survey.references_at(function.start).iter().all(allows_it)
}
