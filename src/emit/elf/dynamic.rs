//! The dynamic section. Its entries are patched where they are, and it moves only if it must gain some.

use object::elf::{self, DynamicTag};
use object::pod::bytes_of_slice;
use object::{I64, U64};

use super::old_bytes::OldBytes;
use super::sections::{NewSegment, Sections};
use crate::base::Addr;
use crate::place::AddressMap;
use crate::program::elf::{Dyn, Image, LE, Rela};

/// The tags that give the address of a table which may move, as `packing.rs` describes.
const TABLES: [DynamicTag; 10] = [
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_SYMTAB,
    elf::DT_STRTAB,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
    elf::DT_RELA,
    elf::DT_JMPREL,
    elf::DT_RELR,
];

/// The most bytes that the section can need.
pub fn largest_size(image: &Image<'_>) -> u64 {
    /// The arrays of initializers and finalizers and the relocation table have seven tags, and a terminator follows.
    const MOST_NEW_TAGS: usize = 8;
    ((image.dynamic.entries.len() + MOST_NEW_TAGS) * size_of::<Dyn>()) as u64
}

pub struct Tags(Vec<(DynamicTag, u64)>);

impl Tags {
    pub fn new(image: &Image<'_>, map: &AddressMap<'_>) -> Self {
        let entries = image.dynamic.entries.iter().map(|entry| match (entry.d_tag.get(LE), entry.d_val.get(LE)) {
            (tag @ (elf::DT_INIT | elf::DT_FINI), address) => (tag, map.pointer(Addr(address)).0),
            entry => entry,
        });
        Self(entries.collect())
    }

    pub fn set(&mut self, tag: DynamicTag, value: u64) {
        match self.0.iter_mut().find(|entry| entry.0 == tag) {
            Some(entry) => entry.1 = value,
            None => self.0.push((tag, value)),
        }
    }

    /// Writes the entries, and returns the index of their section if it had to move to `data`.
    pub fn write(
        &mut self,
        sections: &mut Sections<'_>,
        old: &mut OldBytes<'_>,
        data: Option<&mut NewSegment>,
    ) -> Option<usize> {
        let image = sections.image;
        let segment = image.segment(elf::PT_DYNAMIC)?;
        let (eager, lazy) = (image.dynamic.eager, image.dynamic.lazy);
        let distance = sections.relocated(lazy.address) - sections.relocated(eager.address);
        let is_parted = !lazy.entries.is_empty() && distance != lazy.address - eager.address;
        if self.0.contains(&(elf::DT_RELA, eager.address.0)) && is_parted {
            // The size may have taken in the PLT's relocations, which no longer follow.
            self.set(elf::DT_RELASZ, size_of_val::<[Rela]>(eager.entries) as u64);
        }
        let entries = self
            .0
            .iter()
            .map(|&(tag, value)| (tag, if TABLES.contains(&tag) { sections.relocated(Addr(value)).0 } else { value }));
        let entries: Vec<_> = entries
            .chain([(elf::DT_NULL, 0)])
            .map(|(tag, value)| Dyn { d_tag: I64::new(LE, tag), d_val: U64::new(LE, value) })
            .collect();
        let bytes = bytes_of_slice(&entries).to_vec();
        let Some(data) = data.filter(|_| bytes.len() as u64 > segment.file_size) else {
            old.replace(segment.address, bytes);
            return None;
        };
        let strings =
            image.sections.iter().find(|section| section.kind == elf::SHT_DYNAMIC).map_or(0, |section| section.link);
        let index = sections.add(data, ".dynamic", 8, bytes)?;
        let section = &mut sections.list[index];
        (section.kind, section.link, section.entry_size) = (elf::SHT_DYNAMIC, strings, size_of::<Dyn>() as u64);
        Some(index)
    }
}
