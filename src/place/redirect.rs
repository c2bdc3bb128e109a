//! Decides whose address changes.
//!
//! A function has one address. The references that take it all get the new one, or none does and the old entry
//! stays its identity. The same goes for a function's labels.

use rayon::prelude::*;

use super::Layout;
use crate::base::{Addr, UnitId};
use crate::ir::{Encoded, Encoding, LinkKind};
use crate::program::Program;
use crate::program::elf::{Functions, Symbols};
use crate::program::survey::{How, Reference, Usage};

/// The alignment that compilers give to functions unasked. C++ takes a member pointer that is odd for a virtual one.
const USUAL_ALIGNMENT: u32 = 16;
/// Every segment is aligned to at least a page, so new code can be. A function that is aligned to more keeps its address.
const LARGEST_ALIGNMENT: u32 = 1 << 12;
/// Compilers pad functions to a cache line at most for the sake of speed. Any more padding was asked for.
const LARGEST_PADDING_FOR_SPEED: u64 = 64;

/// The most that a function can have been declared to be aligned to. Its section is aligned to at least that.
fn possible_alignment(program: Program<'_>, entry: Addr) -> u32 {
    let section = program.image.section_at(entry).map_or(1, |section| section.alignment);
    entry.alignment(u32::try_from(section).unwrap_or(u32::MAX).max(USUAL_ALIGNMENT))
}

/// Whether every reference to a unit's entry is known, and can be changed.
fn can_redirect(program: Program<'_>, unit: UnitId) -> bool {
    let function = program.functions.get(program.survey.units.leader(unit));
    let table = Functions::table(program.image);
    // An address that also ends a section or has a plain label may be used as a bound.
    let is_bound = program.image.section_at(function.start).is_none_or(|section| section.address == function.start)
        || program
            .functions
            .symbols(function)
            .iter()
            .any(|&symbol| !Symbols::is_function(&table.entries[symbol as usize]));
    let follows = |it: &Reference| match it.how {
        How::Word { .. } | How::Taken(Usage::Kept) => it.len > 0,
        How::Taken(_) | How::Maybe | How::Unexplained | How::Pins(_) => false,
        How::Listed(_) | How::Call | How::Jump | How::Branch | How::Export | How::TableEntry => true,
    };
    program.image.has_relocations
        && !is_bound
        && possible_alignment(program, function.start) <= LARGEST_ALIGNMENT
        && program.survey.references_at(function.start).iter().all(follows)
}

impl Layout<'_> {
    pub(super) fn choose_redirections(&mut self) {
        let program = self.program;
        // clang's CFI runtime finds `__cfi_check` by counting pages down from a pointer, so both keep their values.
        let is_free = !program.image.dynsym.has_cfi_check();
        let own = self.moved.par_iter().map(|moved| (moved.unit, moved.lowered.entry_follows));
        let duplicates =
            self.moved.par_iter().flat_map_iter(|moved| moved.duplicates.iter().map(|it| (it.unit, it.entry_follows)));
        let units: Vec<_> = own
            .chain(duplicates)
            .filter(|&(unit, follows)| is_free && follows && can_redirect(program, unit))
            .collect();
        units.into_iter().for_each(|(unit, _)| self.redirected[unit.index()] = true);
        self.slots.iter_mut().zip(&self.moved).for_each(|(slot, it)| slot.labels_redirected = it.lowered.labels_follow);
    }

    /// What the new copy of a unit must be aligned to. A program may keep tags in the low bits of a function pointer, or
    /// round a return address down to its function. The file does not say what alignment was declared.
    pub(super) fn entry_alignment(&self, unit: UnitId) -> u32 {
        let (program, entry) = (self.program, self.program.entry(unit));
        let references = program.survey.references_at(entry);
        let is_taken = references.iter().any(|it| !it.is_transfer() && it.how != How::TableEntry);
        let is_declared = program
            .functions
            .around(entry.offset(-1))
            .is_some_and(|previous| entry - program.functions.get(previous).end >= LARGEST_PADDING_FOR_SPEED);
        let kept = if is_declared || (is_taken && self.redirected[unit.index()]) {
            possible_alignment(program, entry).min(LARGEST_ALIGNMENT)
        } else if is_taken {
            entry.alignment(USUAL_ALIGNMENT)
        } else {
            1
        };
        kept.max(program.arch.facts().code_alignment)
    }

    /// Gives up each redirection for which some reference is too narrow or lies in a skipped function, and says
    /// whether there was any.
    pub(super) fn withdraw_unreachable_redirections(&mut self) -> bool {
        let references = self.program.survey.all_references().par_iter();
        let taking = references.filter(|it| matches!(it.how, How::Word { .. } | How::Taken(_)));
        let narrow: Vec<_> = taking
            .filter(|it| self.pointer(it.target) != it.target && self.retarget(it, self.pointer(it.target)).is_none())
            .collect();
        for reference in &narrow {
            match (self.program.unit_at(reference.target), self.index_at(reference.target)) {
                (Some(unit), _) if self.program.entry(unit) == reference.target => {
                    self.redirected[unit.index()] = false
                }
                (_, index) => index.into_iter().for_each(|index| self.slots[index].labels_redirected = false),
            }
        }
        !narrow.is_empty()
    }

    fn is_in_skipped_unit(&self, site: Addr) -> bool {
        self.program.unit_at(site).is_some_and(|unit| self.skipped[unit.index()])
    }

    /// The bytes that make a reference in the input refer to `target`, if it may be patched and they fit in its place.
    pub(super) fn retarget(&self, reference: &Reference, target: Addr) -> Option<Encoded> {
        let &Reference { site, len, field, .. } = reference;
        let kind = match reference.how {
            _ if len == 0 || self.is_in_skipped_unit(site) => return None,
            How::Word { .. } | How::Listed(_) => {
                return (len == 8 || i32::try_from(target.0).is_ok())
                    .then(|| Encoded::of(&[&target.0.to_le_bytes()[..len.into()]]));
            }
            How::Taken(_) => LinkKind::Operand { field },
            How::Call => LinkKind::Call,
            How::Jump => LinkKind::Jump,
            How::Branch => LinkKind::Branch { inverted: false },
            _ => return None,
        };
        let template = self.program.image.read(site, len.into())?;
        let encoded = self.program.arch.encode(&Encoding {
            kind,
            template,
            site,
            target,
            at_least: len,
            scratch: None,
            features: self.program.image.features,
        })?;
        (encoded.size() == len).then_some(encoded)
    }
}
