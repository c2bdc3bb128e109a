//! Takes the old `.eh_frame` and `.eh_frame_hdr` out of the file, if they end their segment. The output has new ones.
//!
//! No address changes. The segment ends sooner, and later ones move down in the file by whole pages.

use std::ops::Range;

use crate::base::Addr;
use crate::program::Program;

/// The default cuts nothing.
#[derive(Debug, Clone, Default)]
pub struct Cut {
    pub addresses: Range<Addr>,
    /// The input's file offsets from the tables to the next segment.
    pub offsets: Range<u64>,
    /// How far the later segments move down in the file.
    saved: u64,
}

impl Cut {
    pub(super) fn find(program: Program<'_>, page_size: u64) -> Option<Self> {
        let (image, addresses) = (program.image, program.survey.spare_tables.clone()?);
        let load = image.loads().find(|load| load.address < addresses.start && load.end() == addresses.end)?;
        let (start, end) = (load.offset + (addresses.start - load.address), load.offset + load.file_size);
        let later = || image.loads().filter(|it| it.address != load.address && it.offset + it.file_size > start);
        let next = later().map(|other| other.offset).min().filter(|&next| next >= end)?;
        let alignment = later().map(|other| other.alignment).fold(page_size, u64::max);
        let saved = (next - start) / alignment * alignment;

        let sections_inside = image.loaded_sections().filter(|it| (start..next).contains(&it.offset)).count();
        let holds_only_the_tables = sections_inside == 2 && load.file_size == load.memory_size;
        (saved > 0 && holds_only_the_tables).then_some(Self { addresses, offsets: start..next, saved })
    }

    /// Where a file offset of the input goes.
    pub fn offset(&self, old: u64) -> u64 {
        if old >= self.offsets.end { old - self.saved } else { old.min(self.offsets.start) }
    }
}
