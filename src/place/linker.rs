//! Turns links and jump tables into bytes, for the addresses that everything has at present. Relaxation and the
//! writer both use this, so what is written is what has been checked.

use super::{AddressMap, Regions};
use crate::base::OutAddr;
use crate::ir::code::{Link, Target};
use crate::ir::{Encoded, LinkKind};
use crate::optimize::Moved;
use crate::optimize::instrument::Sizes;
use crate::optimize::lower::{TableCopy, encoding};
use crate::runtime::Runtime;

/// The bytes of a counter, and of the record of an indirect call or jump. The runtime assumes the same.
pub(super) const COUNTER_SIZE: u64 = 8;
const SITE_SIZE: u64 = 16;

/// In its methods, `owner` is the index in [`AddressMap::moved`] of the unit that has the link or the table.
#[derive(Clone, Copy)]
pub struct Linker<'a> {
    pub(super) map: &'a AddressMap<'a>,
    pub(super) regions: &'a Regions,
    pub(super) runtime: Option<&'a Runtime>,
    pub(super) counters: &'a CounterNumbers,
}

/// Each unit numbers its counters and indirect sites from 0. In the output they follow each other, unit by unit.
pub(super) struct CounterNumbers {
    /// For each moved unit, how many counters and how many sites come before its own.
    firsts: Vec<(u64, u64)>,
    pub total: Sizes,
}

impl CounterNumbers {
    pub fn new(moved: &[Moved]) -> Self {
        let (mut total, mut firsts) = (Sizes::default(), Vec::with_capacity(moved.len()));
        for unit in moved {
            firsts.push((total.counters, total.sites));
            if let Some(counting) = &unit.counting {
                total.add(counting);
            }
        }
        Self { firsts, total }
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
            Target::Counter(counter) => regions.counters.start + COUNTER_SIZE * (firsts.0 + u64::from(counter)),
            Target::Site(site) => regions.sites + SITE_SIZE * (firsts.1 + u64::from(site)),
            Target::Runtime(hook) => regions.runtime.start + self.runtime.map_or(0, |runtime| runtime.offset(hook)),
        }
    }

    /// The shortest form of a link at `site` that is no shorter than its present size. `None` if no form reaches.
    pub fn encode(&self, owner: usize, link: &Link, site: OutAddr) -> Option<Encoded> {
        let (image, code) = (self.map.program.image, &self.map.moved()[owner].lowered.code);
        let target = self.resolve(owner, link.target);
        let encoding = encoding(image, code, link, site, target, link.size);
        match link.kind {
            LinkKind::Gated => {
                let main_threads_copy = target + 2 * self.regions.state_size;
                image.arch.capabilities().gated_counters?.encode(&encoding, self.regions.gate, main_threads_copy)
            }
            _ => image.arch.encode(&encoding),
        }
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
