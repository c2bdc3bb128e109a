//! The dynamic relocations of new data. They go after the input's, in a copy of its table, because code may refer to
//! those by index.

use object::elf::{self, RelocationType};
use object::pod::bytes_of;
use object::{I64, U64};

use super::dynamic::Tags;
use super::old_bytes::OldBytes;
use super::sections::{NewSegment, Sections};
use crate::base::OutAddr;
use crate::program::elf::{Image, LE, Rela};

#[derive(Default)]
pub struct NewRelocations(Vec<u8>);

impl NewRelocations {
    pub fn add(&mut self, place: OutAddr, symbol: u32, kind: RelocationType, addend: i64) {
        let r_info = Rela::r_info(LE, false, symbol, kind);
        self.0.extend(bytes_of(&Rela { r_offset: U64::new(LE, place.0), r_info, r_addend: I64::new(LE, addend) }));
    }

    /// Makes the word at `place` point to `target` wherever the file is loaded. A fixed-address file needs nothing.
    pub fn add_relative(&mut self, image: &Image<'_>, place: OutAddr, target: OutAddr) {
        if image.is_position_independent() {
            self.add(place, 0, image.arch.facts().relative_relocation, target.0 as i64);
        }
    }

    /// Adds the new table, if there is any new relocation. `old` must have every change to the input's.
    pub fn write(&self, sections: &mut Sections<'_>, rodata: &mut NewSegment, tags: &mut Tags, old: &OldBytes<'_>) {
        if self.0.is_empty() {
            return;
        }
        let (image, eager) = (sections.image, sections.image.dynamic.eager);
        let mut table = old.read(eager.address..eager.address + size_of_val(eager.entries) as u64);
        table.extend(&self.0);
        tags.set(elf::DT_RELA, rodata.next(8).0);
        tags.set(elf::DT_RELASZ, table.len() as u64);
        tags.set(elf::DT_RELAENT, size_of::<Rela>() as u64);
        // The new table takes the old one's name, so that tools do not find both. Go's linker calls it `.rela`.
        let is_gos = image.section(".rela").is_some_and(|section| section.address == eager.address);
        if let Some(index) = sections.add(rodata, if is_gos { ".rela" } else { ".rela.dyn" }, 8, table) {
            let section = &mut sections.list[index];
            (section.kind, section.link, section.entry_size) =
                (elf::SHT_RELA, image.dynsym.section as u32, size_of::<Rela>() as u64);
        }
    }
}
