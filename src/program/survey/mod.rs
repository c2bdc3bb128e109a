//! The survey: finds every reference to code, from anywhere in the file.
//!
//! Only the functions that move are lifted. But whether a function can move, whether its old entry can be patched and
//! whether its address can change all depend on what the rest of the file does with it. The survey errs towards seeing
//! too much: a false reference costs a little speed, and a missed one could break the program.

mod code;
mod contents;
mod data;
mod go;
mod offsets;
pub mod pinning;
mod spare;
#[cfg(test)]
mod tests;
mod units;
mod unlisted;
mod usage;

use std::ops::Range;

use rayon::prelude::*;
pub use units::Units;
pub use unlisted::{RunsInto, runs_into};

use self::contents::CodePointers;
use self::pinning::{Clues, Pins};
use super::elf::{Function, Functions, Image};
use super::side_tables::SideTable;
use crate::base::{Addr, FuncId, RangeSet};
use crate::format::unwind::FrameTable;
use crate::ir::Obstacle;

pub struct Survey {
    /// The references, sorted by target. Direct calls of a function's entry are in `calls` instead.
    references: Vec<Reference>,
    /// The direct calls of the functions that may move.
    pub calls: Vec<Reference>,
    /// The references that matter only if old code is overwritten. Empty without `-use-old-text`.
    pub unlisted: Vec<Reference>,
    facts: Vec<Behaviour>,
    /// The data addresses that code takes, sorted, each with a function that takes it. A jump table starts at one of
    /// them, and is assumed to end by the next.
    bases: Vec<(Addr, FuncId)>,
    pub pins: Pins,
    /// The addresses in `.interp` and the leading notes that code or data refers to. A section that holds one cannot be
    /// moved.
    pub head_references: Vec<Addr>,
    /// The GOT slots of the functions that end the process without running finalizers.
    pub ending_slots: Vec<Addr>,
    /// The range of `.eh_frame` and `.eh_frame_hdr`, if only the program headers refer to them, so that the output can
    /// drop them.
    pub spare_tables: Option<Range<Addr>>,
    pub units: Units,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference {
    pub target: Addr,
    /// The address of the instruction or word that refers to `target`.
    pub site: Addr,
    pub how: How,
    /// The length in bytes of that instruction or word, or 0 if it must not be patched.
    pub len: u8,
    /// The offset of the operand within the instruction, for targets that cannot tell it from the opcode.
    pub field: u8,
}

/// How a reference uses its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum How {
    /// A stored pointer. It is `ordinary` unless its section is one that programs walk from `__start_NAME` to
    /// `__stop_NAME`.
    Word {
        ordinary: bool,
    },
    /// A 32-bit offset from the start of Go's text, which the runtime turns into a pointer.
    GoOffset,
    /// An entry of a side table, which names an instruction and must follow it when it moves.
    Listed(SideTable),
    Call,
    Jump,
    Branch,
    /// Code computes the address.
    Taken(Usage),
    /// A dynamic symbol, the ELF entry point, `DT_INIT` or `DT_FINI`.
    Export,
    /// An entry of what looks like a jump table of the function at `site`.
    TableEntry,
    /// A value that may or may not be the address. The address must keep its value, and control may arrive there.
    Maybe,
    /// A value that is certainly the address, and is used for an unknown purpose.
    Unexplained,
    /// A use that pins the function, for the given reason, if the target is a byte of one of its instructions.
    Pins(Obstacle),
}

/// What code does with an address that it has computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// Stores it, passes it on, compares it or jumps to it.
    Kept,
    Arithmetic,
    Dereferenced,
}

/// What is known of a function without lifting it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Behaviour {
    pub is_called: bool,
    pub never_returns: bool,
    /// The function calls nothing and jumps to no other, so each call of it returns exactly once.
    pub is_leaf: bool,
    /// The function ends or replaces the process without running finalizers.
    pub ends_process: bool,
    /// The function is one of `-fsplit-stack`'s `__morestack` routines.
    pub splits_stack: bool,
    /// The function reads memory at its return address, as one does whose arguments follow the call.
    pub reads_return_site: bool,
    /// The function may come from the machine outliner, and so may change any register, whatever the calling convention
    /// says.
    pub may_be_outlined: bool,
    /// The function has an indirect jump.
    pub switches: bool,
    /// Only padding lies between the function's end and the next function.
    pub is_padded: bool,
    /// Set if the function ends in a call or a breakpoint, and so may run on past its end. The value is the callee of a
    /// direct call, and otherwise 0.
    pub last_call: Option<Addr>,
}

impl Reference {
    fn new(target: Addr, site: Addr, how: How) -> Self {
        Self { target, site, how, len: 0, field: 0 }
    }

    /// Whether it is an entry of a side table.
    pub fn is_listed(&self) -> bool {
        matches!(self.how, How::Listed(_))
    }

    /// Whether it gives the program an address to keep, which must be the one that every other pointer has.
    pub fn is_pointer(&self) -> bool {
        matches!(self.how, How::Word { .. } | How::GoOffset | How::Taken(_))
    }

    pub fn is_transfer(&self) -> bool {
        matches!(self.how, How::Call | How::Jump | How::Branch)
    }
}

impl Survey {
    /// Surveys a file. `wanted` says which functions may move. Calls of the others are not kept, which saves memory.
    pub fn take(image: &Image<'_>, frames: &FrameTable<'_>, functions: &Functions, wanted: &[bool]) -> Self {
        let tables = || (contents::data_in_code(image), contents::objects_in_code(image));
        let (pointers, (data_in_code, objects)) = rayon::join(|| CodePointers::new(image, functions), tables);
        let input = code::ScanInput { image, functions, wanted, pointers: &pointers, data_in_code: &data_in_code };
        let in_data = || (data::scan(image, functions), spare::unwind_tables(image));
        let (mut code, (data, spare_tables)) = rayon::join(|| code::scan(input), in_data);
        code.bases.par_sort_unstable();
        code.bases.dedup();
        let mut references = code.references;
        references.extend(data.references);
        // In fixed-address code a CIE holds its personality routine's address directly. CIEs are copied unchanged, so
        // that address must keep its value.
        let personalities = frames.cies.iter().filter_map(|cie| cie.personality).map(|pointer| pointer.value);
        let in_code = personalities.filter(|address| functions.span.contains(address));
        references.extend(in_code.map(|address| Reference::new(address, Addr(0), How::Maybe)));
        references.extend(data::table_entries(image, functions, &code.bases, &code.behaviours));
        if image.lacks_only_offsets() {
            references.extend(offsets::in_data(image, functions, &code.bases));
        }
        image.go.module().into_iter().for_each(|module| go::refine(image, module, &mut references));
        sort(&mut references);
        let mut head_references = code.head_references;
        head_references.extend(data.head_references);
        let mut survey = Self {
            references,
            calls: code.calls,
            unlisted: Vec::new(),
            facts: code.behaviours,
            bases: code.bases,
            pins: Pins::default(),
            head_references,
            ending_slots: code::ending_slots(image),
            spare_tables,
            units: Units::default(),
        };
        survey.units = Units::form(image, frames, functions, &survey);

        // A relative word is explained by finding the unit that uses it as a jump table's entry, so this has to wait
        // until the units are formed.
        let unexplained = data::unexplained_distances(functions, &survey, &data.distances);
        survey.references.extend(unexplained);
        sort(&mut survey.references);
        survey.pins = Pins::find(&Clues {
            image,
            frames,
            functions,
            survey: &survey,
            pointers: &pointers,
            mentions: &code.mentions,
            callers: &code.callers,
            assembly_calls: &code.assembly_calls,
            distances: &data.distances,
            data_in_code: &data_in_code,
            objects: &objects,
        });
        survey.protect(functions, &data_in_code);
        survey
    }

    /// Forbids patching the instructions of pinned functions, and of functions that hold data, where the sweep may have
    /// decoded a constant as an instruction.
    fn protect(&mut self, functions: &Functions, data_in_code: &RangeSet) {
        let protected = functions.all().par_iter().enumerate().map(|(index, function)| {
            self.pins.of(FuncId::new(index)).is_some()
                || self.holds_data(function)
                || data_in_code.overlaps(function.range())
        });
        let protected: Vec<_> = protected.collect();
        let is_protected = |site: Addr| functions.around(site).is_some_and(|function| protected[function.index()]);
        if protected.contains(&true) {
            self.calls.iter_mut().filter(|call| is_protected(call.site)).for_each(|call| call.len = 0);
        }
        // A stored pointer is known from a relocation and not from the sweep, so it may be patched unless it lies in a
        // pinned function.
        let is_pinned = |site: Addr| functions.around(site).is_some_and(|function| self.pins.of(function).is_some());
        let keeps = |it: &Reference| {
            if matches!(it.how, How::Word { .. }) { is_pinned(it.site) } else { is_protected(it.site) }
        };
        self.references.par_iter_mut().filter(|it| keeps(it)).for_each(|it| it.len = 0);
    }

    /// Whether a function seems to have data within it. Data is useless unless something refers to it, so it is enough
    /// to look at the references into the body.
    fn holds_data(&self, function: &Function) -> bool {
        self.references(function.start + 1..function.end).iter().any(|it| match it.how {
            How::Taken(Usage::Kept | Usage::Arithmetic) => {
                function.fde.is_none() || !function.range().contains(&it.site)
            }
            How::Taken(Usage::Dereferenced) | How::Pins(_) | How::Unexplained | How::Export => true,
            _ => false,
        })
    }

    pub fn references(&self, range: Range<Addr>) -> &[Reference] {
        let first = self.references.partition_point(|reference| reference.target < range.start);
        let rest = &self.references[first..];
        &rest[..rest.iter().take_while(|reference| reference.target < range.end).count()]
    }

    pub fn references_at(&self, address: Addr) -> &[Reference] {
        self.references(address..address + 1)
    }

    /// Completes the survey for a run that overwrites old code.
    pub(super) fn add_unlisted(&mut self, image: &Image<'_>, functions: &Functions) {
        self.unlisted = unlisted::references(image, functions, self);
    }

    pub fn all_references(&self) -> &[Reference] {
        &self.references
    }

    pub fn behaviour(&self, function: FuncId) -> Behaviour {
        self.facts[function.index()]
    }

    /// What is known of the function that starts at `address`. If none starts there, every fact is false.
    pub fn callee(&self, functions: &Functions, address: Addr) -> Behaviour {
        functions.starting_at(address).map(|function| self.behaviour(function)).unwrap_or_default()
    }

    /// The functions that take an address of data in this range.
    pub fn referrers(&self, range: Range<Addr>) -> impl Iterator<Item = FuncId> {
        let bases = &self.bases[self.bases.partition_point(|&(base, _)| base < range.start)..];
        bases.iter().take_while(move |&&(base, _)| base < range.end).map(|&(_, referrer)| referrer)
    }

    /// The lowest data address above `table` that code takes, which is where the table is assumed to end at the latest.
    pub fn next_base(&self, table: Addr) -> Addr {
        next_base(&self.bases, table)
    }
}

fn next_base(bases: &[(Addr, FuncId)], table: Addr) -> Addr {
    bases.get(bases.partition_point(|&(base, _)| base <= table)).map_or(Addr(u64::MAX), |&(base, _)| base)
}

/// Sorts references by target and drops duplicates, including each guess about a site whose reference is known for
/// certain.
fn sort(references: &mut Vec<Reference>) {
    references.par_sort_by_key(|it| (it.target, it.site, it.how));
    references.dedup_by(|later, first| {
        let is_known = match first.how {
            How::Word { .. } | How::Taken(_) => true,
            How::Listed(table) => table.has_relocations(),
            _ => false,
        };
        let explained = is_known && later.how == How::Maybe;
        (later.target, later.site) == (first.target, first.site) && (explained || later.how == first.how)
    });
}
