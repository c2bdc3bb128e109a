//! The map from the input's addresses to the output's. Links, patches, symbols, DWARF, the BAT note and the
//! verifier's map all take their addresses from here.
//!
//! Old code stays mapped, so an input address can have three answers, by what it is used for:
//! [`AddressMap::code`] for a jump or a call, [`AddressMap::pointer`] for a value that the program can keep, and
//! [`AddressMap::instruction`] for a table that names an instruction. [`RangeIndex`](super::RangeIndex) answers for
//! whole ranges.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::base::{Addr, OutAddr, UnitId};
use crate::ir::code::{Fragment, Temperature};
use crate::optimize::{FragmentId, Moved};
use crate::program::Program;
use crate::program::survey::RunsInto;

pub struct AddressMap<'a> {
    pub(super) program: Program<'a>,
    /// In the input's address order. Each fragment holds its own address.
    moved: Vec<Moved>,
    /// For each unit, the index in `moved` of its copy.
    indices: Vec<Option<u32>>,
    /// For each function that leads a moved unit, its old and new entry. Most links are calls, and this is their fast
    /// path.
    entries: Vec<Option<(Addr, OutAddr)>>,
    /// Every fragment, in address order.
    order: Vec<FragmentId>,
    /// For each unit, whether pointers to its entry take the new address.
    pub(super) redirects_entry: Vec<bool>,
    /// For each of `moved`, whether pointers to its labels take the new addresses.
    pub(super) redirects_labels: Vec<bool>,
    /// New code may run off the end of its function, into old bytes that `-use-old-text` overwrites. For each such
    /// address, this says where the old bytes led, so that the new code can go straight there.
    pub(super) bypasses: FxHashMap<Addr, RunsInto>,
    /// The trap instruction that all bypasses to a trap share.
    pub(super) trap: OutAddr,
}

impl<'a> AddressMap<'a> {
    /// The units that have a copy, in the input's address order. An index in this list is called an *owner*.
    pub fn moved(&self) -> &[Moved] {
        &self.moved
    }

    /// The copy that the code at this input address has, which may be that of an identical unit.
    pub fn moved_at(&self, address: Addr) -> Option<&Moved> {
        Some(&self.moved[self.owner_of(self.program.unit_at(address)?)?])
    }

    /// Where a jump or a call to this address goes: to the new copy, if that can be entered there.
    pub fn code(&self, address: Addr) -> OutAddr {
        if let Some(copy) = self.entry_point(address) {
            return copy;
        }
        match self.bypasses.get(&address) {
            None => address.in_output(),
            Some(&RunsInto::Function(next)) => self.entry_point(next).unwrap_or(next.in_output()),
            Some(RunsInto::Trap) => self.trap,
        }
    }

    /// The value that a pointer to this address takes.
    pub fn pointer(&self, address: Addr) -> OutAddr {
        self.redirection(address).unwrap_or(address.in_output())
    }

    /// Whether pointers to this address change their value.
    pub fn is_redirected(&self, address: Addr) -> bool {
        self.pointer(address) != address.in_output()
    }

    /// Where the instruction that was at this address runs now.
    pub fn instruction(&self, address: Addr) -> OutAddr {
        let mut first = None;
        if let Some(moved) = self.moved_at(address) {
            moved.lowered.code.copies_of(address, |at| first = first.or(Some(at)));
        }
        first.unwrap_or(address.in_output())
    }

    /// Every fragment in address order, with its owner.
    pub fn fragments(&self) -> impl ExactSizeIterator<Item = (usize, &Fragment)> {
        self.order.iter().map(|&id| (id.0 as usize, self.fragment(id)))
    }

    /// The fragments that may have bytes in this range, in address order and with their owners.
    pub fn fragments_over(&self, range: Range<OutAddr>) -> impl Iterator<Item = (usize, &Fragment)> {
        let first = self.order.partition_point(|&id| self.fragment(id).address <= range.start).saturating_sub(1);
        let rest = self.order[first..].iter().map(|&id| (id.0 as usize, self.fragment(id)));
        rest.take_while(move |(_, fragment)| fragment.address < range.end)
    }

    /// Starts a map in which nothing has an address yet, and no pointer is redirected.
    pub(super) fn new(program: Program<'a>, moved: Vec<Moved>, order: Vec<FragmentId>) -> Self {
        let mut indices = vec![None; program.survey.units.len()];
        for (index, copy) in moved.iter().enumerate() {
            for unit in copy.units() {
                indices[unit.index()] = Some(index as u32);
            }
        }
        Self {
            program,
            entries: vec![None; program.functions.len()],
            order,
            redirects_entry: vec![false; indices.len()],
            redirects_labels: vec![false; moved.len()],
            bypasses: FxHashMap::default(),
            trap: OutAddr(0),
            indices,
            moved,
        }
    }

    pub(super) fn moved_mut(&mut self) -> &mut [Moved] {
        &mut self.moved
    }

    pub(super) fn into_moved(self) -> Vec<Moved> {
        self.moved
    }

    pub(super) fn owner_of(&self, unit: UnitId) -> Option<usize> {
        self.indices[unit.index()].map(|index| index as usize)
    }

    /// The new address of an old one at which a moved unit can be entered.
    pub(super) fn entry_point(&self, address: Addr) -> Option<OutAddr> {
        match self.entries[self.program.functions.around(address)?.index()] {
            Some((old, new)) if old == address => Some(new),
            _ => self.moved_at(address)?.lowered.entry_point(address),
        }
    }

    /// The new value of pointers to this address, if they are redirected.
    pub(super) fn redirection(&self, address: Addr) -> Option<OutAddr> {
        let unit = self.program.unit_at(address)?;
        let is_redirected = if address == self.program.entry(unit) {
            self.redirects_entry[unit.index()]
        } else {
            self.redirects_labels[self.owner_of(unit)?]
        };
        if is_redirected { self.entry_point(address) } else { None }
    }

    pub(super) fn fragment(&self, (owner, index): FragmentId) -> &Fragment {
        &self.moved[owner as usize].lowered.code.fragments[index as usize]
    }

    pub(super) fn size_of(&self, id: FragmentId) -> u64 {
        self.moved[id.0 as usize].lowered.code.size(self.fragment(id))
    }

    /// Every fragment, in address order.
    pub fn order(&self) -> &[FragmentId] {
        &self.order
    }

    /// Where each fragment of one temperature lies, of those that start below `limit`.
    pub(super) fn fragments_below(
        &self,
        limit: OutAddr,
        temperature: Temperature,
    ) -> impl Iterator<Item = Range<OutAddr>> {
        let below = self.fragments().take_while(move |(_, fragment)| fragment.address < limit);
        below
            .filter(move |(_, fragment)| fragment.temperature == temperature)
            .map(|(owner, it)| it.address..it.address + self.moved[owner].lowered.code.size(it))
    }

    /// Starts a round in which every fragment is put somewhere again. Returns the order of the last round.
    pub(super) fn take_order(&mut self) -> Vec<FragmentId> {
        std::mem::take(&mut self.order)
    }

    /// Gives a fragment its address, and appends it to the order.
    pub(super) fn put(&mut self, id @ (owner, index): FragmentId, start: OutAddr) {
        let moved = &mut self.moved[owner as usize];
        moved.lowered.code.fragments[index as usize].address = start;
        if index == 0 {
            let leader = self.program.survey.units.leader(moved.unit);
            self.entries[leader.index()] = Some((self.program.entry(moved.unit), start));
        }
        self.order.push(id);
    }

    /// Restores address order, after fragments have been put in another.
    pub(super) fn sort_order(&mut self) {
        let mut order = self.take_order();
        order.sort_unstable_by_key(|&id| self.fragment(id).address);
        self.order = order;
    }
}
