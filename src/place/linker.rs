//! Turns links and jump tables into bytes, for the addresses that everything has at present. Relaxation and the
//! writer both use this, so what is written is what has been checked.

use super::{AddressMap, Regions};
use crate::base::OutAddr;
use crate::ir::code::{Link, SlotPart, Target};
use crate::ir::{Encoded, Hook};
use crate::optimize::Moved;
use crate::optimize::instrument::{Callees, Sizes};
use crate::optimize::lower::{TableCopy, encoding};
use crate::runtime::Runtime;

/// The bytes of a counter, and of a slot or its entry in the cache. The runtime assumes the same.
pub(super) const COUNTER_SIZE: u64 = 8;
const SLOT_SIZE: u64 = 16;

/// In its methods, `owner` is the index in [`AddressMap::moved`] of the unit that has the link or the table.
#[derive(Clone, Copy)]
pub struct Linker<'a> {
    pub(super) map: &'a AddressMap<'a>,
    pub(super) regions: &'a Regions,
    pub(super) runtime: Option<&'a Runtime>,
    pub(super) counters: &'a CounterNumbers,
}

/// Each unit numbers its counters, indirect sites and slots from 0. In the output they follow each other, unit by unit.
pub(super) struct CounterNumbers {
    /// For each moved unit, how many come before its own.
    firsts: Vec<Sizes>,
    pub total: Sizes,
    /// Present if threads count in shards.
    pub callees: Option<Callees>,
}

impl CounterNumbers {
    pub fn new(moved: &[Moved], callees: Option<Callees>) -> Self {
        let (mut total, mut firsts) = (Sizes::default(), Vec::with_capacity(moved.len()));
        for unit in moved {
            firsts.push(total);
            if let Some(counting) = &unit.counting {
                total.add(counting);
            }
        }
        Self { firsts, total, callees }
    }
}

impl Linker<'_> {
    pub fn resolve(&self, owner: usize, target: Target) -> OutAddr {
        let (lowered, regions) = (&self.map.moved()[owner].lowered, self.regions);
        let copy_of = |table: u32| regions.jump_tables.start + lowered.tables[table as usize].offset;
        let firsts = &self.counters.firsts[owner];
        match target {
            Target::Label(label) => lowered.code.address(label),
            Target::Fixed(address) => address.in_output(),
            Target::Code(address) => self.map.code(address),
            Target::Pointer(address) => self.map.pointer(address),
            Target::Table(table) => copy_of(table),
            Target::TableShift(table) => {
                OutAddr(copy_of(table) - lowered.tables[table as usize].dispatch.table.in_output())
            }
            Target::Counter(counter) => regions.state.start + COUNTER_SIZE * (firsts.counters + u64::from(counter)),
            Target::Slot(slot, part) => {
                let number = firsts.slots + u64::from(slot);
                let (offset, pair) = (SLOT_SIZE * number, regions.slots + SLOT_SIZE * number);
                match part {
                    SlotPart::Pair => pair,
                    SlotPart::Entry => regions.cache + offset,
                    SlotPart::Number => OutAddr(number),
                    SlotPart::CachedTarget => OutAddr(offset),
                    SlotPart::CachedEntry => OutAddr(offset + 8),
                    SlotPart::Count => OutAddr((pair + COUNTER_SIZE).from(regions.cache) as u64),
                }
            }
            Target::Site(site) => OutAddr(firsts.sites + u64::from(site)),
            Target::SiteAsAddress(site) => regions.state.start + (firsts.sites + u64::from(site)),
            Target::CheckAfter(_) => self.resolve(owner, Target::Runtime(Hook::Arrive)),
            Target::CacheAddress => regions.data.start,
            Target::Runtime(hook) => regions.runtime.start + self.runtime.map_or(0, |runtime| runtime.offset(hook)),
        }
    }

    /// The shortest form of a link at `site` that is no shorter than its present size. `None` if no form reaches.
    pub fn encode(&self, owner: usize, link: &Link, site: OutAddr) -> Option<Encoded> {
        let (image, code) = (self.map.program.image, &self.map.moved()[owner].lowered.code);
        let target = self.resolve(owner, link.target);
        let callee = |address| self.counters.callees.as_ref().map(|callees| callees.at(self.map.program, address));
        let skip = match link.target {
            Target::Code(address) if link.kind.is_transfer() => callee(address).map_or(0, |callee| callee.skip),
            Target::CheckAfter(address) if !callee(address)?.needs_check => {
                let mut nops = image.arch.facts().nops.iter();
                return nops.find(|nop| nop.len() == usize::from(link.size)).map(|nop| Encoded::of(&[nop]));
            }
            _ => 0,
        };
        image.arch.encode(&encoding(image, code, link, site, target + skip.into(), link.size))
    }

    /// The bytes of the copy of a jump table. `None` if an entry is too narrow to reach its target.
    pub fn table_bytes(&self, owner: usize, table: &TableCopy) -> Option<Vec<u8>> {
        let (dispatch, mut bytes) = (&table.dispatch, Vec::new());
        let (width, old_width) = (dispatch.copy_width() as usize, dispatch.entry.bits / 8);
        for &target in &table.targets {
            let entry = self.resolve(owner, target).from(dispatch.anchor.in_output()) >> dispatch.shift;
            if dispatch.copy_entry().apply(entry as u64) != entry as u64 {
                return None;
            }
            bytes.extend(&entry.to_le_bytes()[..width]);
        }
        // Entries beyond the known targets keep the values that the input has there.
        for index in table.targets.len() as u64..table.len.into() {
            let entry = self.map.program.image.word(dispatch.table + index * u64::from(old_width), old_width);
            bytes.extend(&dispatch.entry.apply(entry.unwrap_or(0)).to_le_bytes()[..width]);
        }
        Some(bytes)
    }
}
