//! Takes the replaced unwind tables out of the file, where they end their segment.
//!
//! No address changes. The segment ends sooner, and later ones move down in the file by whole pages.

use std::ops::Range;

use super::room::Room;
use crate::base::Addr;
use crate::program::Program;

#[derive(Debug, Clone, Default)]
pub struct Cut {
    pub addresses: Range<Addr>,
    /// The old offsets from the tables to the next segment.
    pub offsets: Range<u64>,
    saved: u64,
}

impl Cut {
    pub fn find(program: Program<'_>, room: &Room, page_size: u64) -> Option<Self> {
        let (image, addresses) = (program.image, program.survey.spare_tables.clone()?);
        let load = image.loads().find(|load| load.address < addresses.start && load.end() == addresses.end)?;
        let (start, end) = (load.offset + (addresses.start - load.address), load.offset + load.file_size);
        let others = || image.loads().filter(|other| other.address != load.address);
        let later = || others().filter(|other| other.offset + other.file_size > start);
        let next = later().map(|other| other.offset).min().filter(|&next| next >= end)?;
        let alignment = later().map(|other| other.alignment).fold(page_size, u64::max);
        let saved = (next - start) / alignment * alignment;

        let inside = image.loaded_sections().filter(|it| (start..next).contains(&it.offset));
        let is_plain = inside.count() == 2 && load.file_size == load.memory_size;
        let is_clear = room.shift == 0 && !room.is_at_end() && room.first_size <= start;
        (saved > 0 && is_plain && is_clear).then_some(Self { addresses, offsets: start..next, saved })
    }

    /// Where an offset of the input goes.
    pub fn offset(&self, old: u64) -> u64 {
        if old >= self.offsets.end { old - self.saved } else { old.min(self.offsets.start) }
    }
}
