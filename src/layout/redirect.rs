//! Decides whose address changes.
//!
//! A function has one address. The references that take it all get the new one, or none does and the old entry
//! stays its identity. The same goes for a function's labels.

use rayon::prelude::*;

use super::Layout;
use crate::arch::{Encoded, Encoding, LinkKind};
use crate::elf::{Functions, Symbols};
use crate::ir::{Addr, UnitId};
use crate::program::Program;
use crate::survey::{How, Reference, Usage};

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
        How::TracingPad | How::Call | How::Jump | How::Branch | How::Export | How::TableEntry | How::Probe => true,
    };
    program.image.has_relocations && !is_bound && program.survey.references_at(function.start).iter().all(follows)
}

impl Layout<'_> {
    pub(super) fn choose_redirections(&mut self) {
        let program = self.program;
        // clang's CFI runtime finds `__cfi_check` by counting pages down from a pointer, so both keep their values.
        let is_free = !program.image.dynsym.has_cfi_check();
        let own = self.moved.par_iter().map(|moved| (moved.unit, moved.lowered.entry_follows));
        let twins =
            self.moved.par_iter().flat_map_iter(|moved| moved.twins.iter().map(|it| (it.unit, it.entry_follows)));
        let units: Vec<_> =
            own.chain(twins).filter(|&(unit, follows)| is_free && follows && can_redirect(program, unit)).collect();
        units.into_iter().for_each(|(unit, _)| self.redirected[unit.index()] = true);
        self.slots.iter_mut().zip(&self.moved).for_each(|(slot, it)| slot.labels_redirected = it.lowered.labels_follow);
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
            How::Word { .. } | How::TracingPad => {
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
