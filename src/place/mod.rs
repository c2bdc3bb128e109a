//! Gives everything new an address.

mod address_map;
mod addresses;
mod hot_bounds;
mod old_text;
mod patches;
mod redirect;
mod regions;
mod relax;
mod tables;

use std::ops::Range;

pub use address_map::{AddressMap, Mapping};
pub use patches::{Patch, patches};
pub use regions::{Demand, Regions};
pub use relax::place;

use self::old_text::{Fate, OldText};
use crate::base::Addr;
use crate::ir::code::{Fragment, Target, Temperature};
use crate::optimize::{FragmentId, Moved};
use crate::program::Program;
use crate::program::hot_bounds::Bounds;
use crate::runtime::Runtime;

/// What placement decides about a unit, besides the addresses in its code.
#[derive(Debug, Clone, Copy, Default)]
struct Slot {
    /// Whether every reference to its labels takes the new address.
    labels_redirected: bool,
    first_counter: u64,
    first_site: u64,
}

/// The new program. It is also the one map from old addresses to new.
pub struct Layout<'a> {
    pub program: Program<'a>,
    runtime: Option<&'a Runtime>,
    /// In the input's address order.
    pub moved: Vec<Moved>,
    slots: Vec<Slot>,
    /// For each unit, the index in `moved` of its copy.
    indices: Vec<Option<u32>>,
    /// For each unit, whether every reference to its entry takes the new address.
    redirected: Vec<bool>,
    /// For each unit, whether the options forbid any patch to its bytes.
    skipped: Vec<bool>,
    /// For each function that leads a moved unit, its old and new entry. Most links are calls, and end here.
    entries: Vec<Option<(Addr, Addr)>>,
    /// Each fragment, in address order.
    order: Vec<FragmentId>,
    /// Present if the output has `__hot_start` and `__hot_end`.
    pub bounds: Option<Bounds>,
    /// Present if new code goes over old.
    pub old_text: Option<OldText>,
    pub regions: Regions,
}

impl Layout<'_> {
    fn index_at(&self, address: Addr) -> Option<usize> {
        Some(self.indices[self.program.unit_at(address)?.index()]? as usize)
    }

    /// The moved unit that held this input address.
    pub fn moved_at(&self, address: Addr) -> Option<&Moved> {
        self.index_at(address).map(|index| &self.moved[index])
    }

    /// Where to go for the old code at this address: to its new copy, if it can be entered there.
    pub fn code(&self, address: Addr) -> Addr {
        self.copy_of(address).or_else(|| self.detour(address)).unwrap_or(address)
    }

    fn copy_of(&self, address: Addr) -> Option<Addr> {
        match self.entries[self.program.functions.around(address)?.index()] {
            Some((old, new)) if old == address => Some(new),
            _ => self.moved_at(address)?.lowered.entry_point(address),
        }
    }

    /// The value that a pointer to this old code takes.
    pub fn pointer(&self, address: Addr) -> Addr {
        self.redirection(address).unwrap_or(address)
    }

    fn redirection(&self, address: Addr) -> Option<Addr> {
        let redirected = self.program.unit_at(address).is_some_and(|unit| match self.indices[unit.index()] {
            _ if address == self.program.entry(unit) => self.redirected[unit.index()],
            index => index.is_some_and(|index| self.slots[index as usize].labels_redirected),
        });
        redirected.then(|| self.copy_of(address))?
    }

    /// `owner` is the index in `moved` of the unit that has the link.
    pub fn resolve(&self, owner: usize, target: Target) -> Addr {
        let (lowered, slot, regions) = (&self.moved[owner].lowered, &self.slots[owner], &self.regions);
        let copy = |table: u32| regions.jump_tables.start + lowered.tables[table as usize].offset;
        match target {
            Target::Label(label) => lowered.code.address(label),
            Target::Fixed(address) => address,
            Target::Code(address) => self.code(address),
            Target::Pointer(address) => self.pointer(address),
            Target::Table(table) => copy(table),
            Target::TableShift(table) => Addr(copy(table) - lowered.tables[table as usize].dispatch.table),
            Target::Counter(counter) => regions.counters.start + 8 * (slot.first_counter + u64::from(counter)),
            Target::Site(site) => regions.sites + 16 * (slot.first_site + u64::from(site)),
            Target::Runtime(hook) => regions.runtime.start + self.runtime.map_or(0, |runtime| runtime.offset(hook)),
        }
    }

    /// From the first byte of hot code to the last, in the first segment that has any.
    pub fn hot_range(&self) -> Range<Addr> {
        let in_old_text = self.in_old_text(Temperature::Hot).reduce(|first, last| first.start..last.end);
        in_old_text.unwrap_or(self.regions.hot.clone())
    }

    /// Every fragment in address order, with its unit's index in `moved`.
    pub fn fragments(&self) -> impl ExactSizeIterator<Item = (usize, &Fragment)> {
        self.order.iter().map(|&id| self.fragment(id))
    }

    /// The same for those that may have bytes in this range.
    pub fn fragments_over(&self, range: Range<Addr>) -> impl Iterator<Item = (usize, &Fragment)> {
        let first = self.order.partition_point(|&id| self.fragment(id).1.address <= range.start).saturating_sub(1);
        self.order[first..].iter().map(|&id| self.fragment(id)).take_while(move |(_, it)| it.address < range.end)
    }

    fn fragment(&self, (owner, index): FragmentId) -> (usize, &Fragment) {
        (owner as usize, &self.moved[owner as usize].lowered.code.fragments[index as usize])
    }
}
