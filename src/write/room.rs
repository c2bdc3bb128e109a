//! Makes room for more program headers.
//!
//! strip and objcopy lay a file out afresh, with the table straight after the ELF header, so that is where it must
//! grow. The interpreter's name and the notes slide up, which keeps the build-id in the first page, and the sections
//! that they then cover move to the new read-only segment: only dynamic tags refer to those. A static executable has
//! no such sections, so its first segment grows downward instead.

use std::ops::Range;

use object::elf;

use super::cut::Cut;
use crate::elf::{FileHeader, Image, ProgramHeader, Section};
use crate::ir::Addr;
use crate::program::Program;

pub const HEADER_SIZE: u64 = size_of::<FileHeader>() as u64;

/// Many systems set `vm.mmap_min_addr` to this.
const LOWEST_MAPPING: Addr = Addr(0x1_0000);

/// Moving a section costs up to its alignment in padding. Linkers give those that can move 8 at most.
const MOVABLE_ALIGNMENT: u64 = 64;

#[derive(Debug, Default)]
pub struct Room {
    pub table_size: u64,
    /// How far the first segment grows downward, and so how far all old bytes move in the file.
    pub shift: u64,
    /// The sections that slide, by index, and how far their addresses do.
    pub slid: Vec<usize>,
    pub slide: i64,
    /// The sections that move to the read-only segment.
    pub evicted: Vec<usize>,
    /// The old file offsets that all those leave.
    pub vacated: Range<u64>,
    /// The least size that the first segment needs, before any shift.
    pub first_size: u64,
    pub cut: Cut,
    at_end: bool,
}

impl Room {
    pub fn make(program: Program<'_>, headers: usize, page_size: u64) -> Self {
        let (image, table_size) = (program.image, (headers * size_of::<ProgramHeader>()) as u64);
        let mut loaded: Vec<_> = (0..image.sections.len())
            .filter(|&index| image.sections[index].is_loaded() && !image.sections[index].data.is_empty())
            .collect();
        loaded.sort_by_key(|&index| image.sections[index].offset);
        let leading = loaded.iter().take_while(|&&index| is_slidable(&image.sections[index])).count();
        let is_referenced = !program.survey.head_references.is_empty();
        let (slid, rest) = loaded.split_at(if is_referenced { 0 } else { leading });
        let starts_file = image.loads().next().is_some_and(|first| first.offset == 0);
        let room = || Self { table_size, slid: slid.to_vec(), ..Self::default() };
        let grown = starts_file.then(|| room().in_place(image, rest).or_else(|| room().downward(image, page_size)));
        let room = grown.flatten().unwrap_or(Self { table_size, at_end: true, ..Self::default() });
        Self { cut: Cut::find(program, &room, page_size).unwrap_or_default(), ..room }
    }

    /// Where an offset of the input's loaded bytes goes, if its section does not slide.
    pub fn offset(&self, old: u64) -> u64 {
        self.cut.offset(old).wrapping_add(self.shift)
    }

    /// Whether the table has to go in the new read-only segment, where it does not survive strip.
    pub fn is_at_end(&self) -> bool {
        self.at_end
    }

    /// The old offsets of the sections that slide, and the least distance past the table that keeps their alignment.
    fn block(&self, image: &Image<'_>) -> (Range<u64>, i64) {
        let (table_end, sections) =
            (HEADER_SIZE + self.table_size, self.slid.iter().map(|&index| &image.sections[index]));
        let start = sections.clone().next().map_or(table_end, |first| first.offset);
        let end = sections.clone().next_back().map_or(table_end, |last| last.offset + last.size);
        let alignment = sections.map(|section| section.alignment).fold(1, u64::max);
        (start..end, table_end.wrapping_sub(start).wrapping_add(alignment - 1) as i64 & -(alignment as i64))
    }

    fn in_place(mut self, image: &Image<'_>, rest: &[usize]) -> Option<Self> {
        let (block, distance) = self.block(image);
        self.slide = distance.max(0);
        self.first_size = block.end + self.slide as u64;
        self.evicted =
            rest.iter().copied().take_while(|&index| image.sections[index].offset < self.first_size).collect();
        let evicted = || self.evicted.iter().map(|&index| &image.sections[index]);
        self.vacated = HEADER_SIZE..evicted().next_back().map_or(block.end, |last| last.offset + last.size);
        let mut loads = image.loads();
        let first = loads.next()?;
        let can_grow = first.file_size == first.memory_size
            && loads.all(|load| load.offset >= self.first_size || load.file_size == 0);
        let fits = self.first_size <= first.file_size || can_grow;
        (fits && evicted().all(|section| image.segment(elf::PT_DYNAMIC).is_some() && is_evictable(section)))
            .then_some(self)
    }

    fn downward(mut self, image: &Image<'_>, page_size: u64) -> Option<Self> {
        let first = image.loads().next()?;
        let (block, distance) = self.block(image);
        self.shift = block.end.checked_add_signed(distance)?.next_multiple_of(first.alignment.max(page_size));
        self.slide = distance - self.shift as i64;
        self.vacated = HEADER_SIZE..if self.slid.is_empty() { HEADER_SIZE } else { block.end };
        (!image.is_position_independent() && first.address >= LOWEST_MAPPING + self.shift).then_some(self)
    }
}

fn is_slidable(section: &Section<'_>) -> bool {
    (section.kind == elf::SHT_NOTE || section.name == b".interp") && section.alignment <= MOVABLE_ALIGNMENT
}

fn is_evictable(section: &Section<'_>) -> bool {
    use elf::*;
    [
        SHT_HASH,
        SHT_GNU_HASH,
        SHT_DYNSYM,
        SHT_STRTAB,
        SHT_GNU_VERSYM,
        SHT_GNU_VERDEF,
        SHT_GNU_VERNEED,
        SHT_RELA,
        SHT_RELR,
    ]
    .contains(&section.kind)
        && section.alignment <= MOVABLE_ALIGNMENT
}
