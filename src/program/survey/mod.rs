//! Finds every reference to code, in all of the file.
//!
//! Only functions that move are lifted, but whether one can move, whether its old entry can be patched and whether
//! its address can change all depend on what the rest of the file does with it. The survey errs towards seeing too
//! much: a false reference costs a little speed, and a missed one could cost the program.

mod code;
mod contents;
mod data;
pub mod pinning;
mod spare;
mod units;
mod usage;

use std::ops::Range;

use rayon::prelude::*;
pub use units::Units;

use self::contents::CodePointers;
use self::pinning::{Clues, Pins};
use super::elf::{Function, Functions, Image};
use super::side_tables::SideTable;
use crate::base::{Addr, FuncId, RangeSet};
use crate::format::unwind::FrameTable;
use crate::ir::Obstacle;

pub struct Survey {
    /// By target. Calls of entries are not here.
    references: Vec<Reference>,
    /// The direct calls of wanted functions.
    pub calls: Vec<Reference>,
    facts: Vec<Behaviour>,
    /// The data addresses that code takes, sorted, each with a function that does. A jump table runs from one to the next.
    bases: Vec<(Addr, FuncId)>,
    pub pins: Pins,
    /// The addresses in the file's first sections that code or data refers to, which must then stay put.
    pub head_references: Vec<Addr>,
    /// The GOT slots of the functions that end the process without running finalizers.
    pub ending_slots: Vec<Addr>,
    /// The unwind tables, if nothing but the program headers leads to them.
    pub spare_tables: Option<Range<Addr>>,
    pub units: Units,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference {
    pub target: Addr,
    /// The instruction or word that refers to it.
    pub site: Addr,
    pub how: How,
    /// The length of that instruction or word, or 0 if it must not be patched.
    pub len: u8,
    pub field: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum How {
    /// A stored pointer. It is `ordinary` unless its section is one that programs walk as a registry.
    Word {
        ordinary: bool,
    },
    /// An entry of a side table, which names an instruction and must follow it when it moves.
    Listed(SideTable),
    Call,
    Jump,
    Branch,
    /// Code computes the address.
    Taken(Usage),
    /// A dynamic symbol, the entry point or a dynamic tag.
    Export,
    /// An entry of what looks like a jump table of the function at `site`.
    TableEntry,
    /// Something that may be this address. It must keep its value, and control may arrive there.
    Maybe,
    /// Something that is this address, for an unknown purpose.
    Unexplained,
    /// An instruction that holds this byte cannot move.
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
    /// It calls nothing and goes nowhere else, so it always returns, and once.
    pub is_leaf: bool,
    /// It ends or replaces the process without running finalizers.
    pub ends_process: bool,
    pub splits_stack: bool,
    /// It reads the bytes that follow the instruction which called it.
    pub reads_return_site: bool,
    /// It may be a piece of its callers that the compiler has shared, and so may change any register.
    pub may_be_outlined: bool,
    /// It has an indirect jump.
    pub switches: bool,
    /// Only padding lies between its end and the next function.
    pub is_padded: bool,
    /// If it ends in a call or a breakpoint, and so may run on past its end, what that calls or else 0.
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

    pub fn is_transfer(&self) -> bool {
        matches!(self.how, How::Call | How::Jump | How::Branch)
    }
}

impl Survey {
    /// `wanted` says which functions may move, so that calls of the others need not be kept.
    pub fn take(image: &Image<'_>, frames: &FrameTable<'_>, functions: &Functions, wanted: &[bool]) -> Self {
        let tables = || (contents::data_in_code(image), contents::objects_in_code(image));
        let (pointers, (data_in_code, objects)) = rayon::join(|| CodePointers::new(image, functions), tables);
        let input = code::Input { image, functions, wanted, pointers: &pointers, data_in_code: &data_in_code };
        let in_data = || (data::scan(image, functions), spare::unwind_tables(image));
        let (mut code, (data, spare_tables)) = rayon::join(|| code::scan(input), in_data);
        code.bases.par_sort_unstable();
        code.bases.dedup();
        let mut references = code.references;
        references.extend(data.references);
        // Code for a fixed address names its personality routine in a CIE, which is copied as it is.
        let personalities = frames.cies.iter().filter_map(|cie| cie.personality).map(|pointer| pointer.value);
        let in_code = personalities.filter(|address| functions.span.contains(address));
        references.extend(in_code.map(|address| Reference::new(address, Addr(0), How::Maybe)));
        references.extend(data::table_entries(image, functions, &code.bases, &code.behaviours));
        sort(&mut references);
        let mut head_references = code.head_references;
        head_references.extend(data.head_references);
        let mut survey = Self {
            references,
            calls: code.calls,
            facts: code.behaviours,
            bases: code.bases,
            pins: Pins::default(),
            head_references,
            ending_slots: code::ending_slots(image),
            spare_tables,
            units: Units::default(),
        };
        survey.units = Units::form(image, frames, functions, &survey);

        // A relative word has no known base until a use proves one, and uses are known by unit.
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

    /// Forbids patches in pinned functions, and in those that hold data, where a sweep may have misread a constant.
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
        // A relocation vouches for a stored pointer, so only a pin protects that.
        let is_pinned = |site: Addr| functions.around(site).is_some_and(|function| self.pins.of(function).is_some());
        let keeps = |it: &Reference| {
            if matches!(it.how, How::Word { .. }) { is_pinned(it.site) } else { is_protected(it.site) }
        };
        self.references.par_iter_mut().filter(|it| keeps(it)).for_each(|it| it.len = 0);
    }

    /// Data in a function is of no use unless something refers to it.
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

    pub fn all_references(&self) -> &[Reference] {
        &self.references
    }

    pub fn behaviour(&self, function: FuncId) -> Behaviour {
        self.facts[function.index()]
    }

    /// What is known of the function that starts here, which is nothing if none does.
    pub fn callee(&self, functions: &Functions, address: Addr) -> Behaviour {
        functions.starting_at(address).map(|function| self.behaviour(function)).unwrap_or_default()
    }

    /// The functions that take an address of data in this range.
    pub fn referrers(&self, range: Range<Addr>) -> impl Iterator<Item = FuncId> {
        let bases = &self.bases[self.bases.partition_point(|&(base, _)| base < range.start)..];
        bases.iter().take_while(move |&&(base, _)| base < range.end).map(|&(_, referrer)| referrer)
    }

    /// The next address above a table's at which code takes some data.
    pub fn next_base(&self, table: Addr) -> Addr {
        next_base(&self.bases, table)
    }
}

fn next_base(bases: &[(Addr, FuncId)], table: Addr) -> Addr {
    bases.get(bases.partition_point(|&(base, _)| base <= table)).map_or(Addr(u64::MAX), |&(base, _)| base)
}

/// Sorts, and drops each guess about a word that a relocation explains.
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
