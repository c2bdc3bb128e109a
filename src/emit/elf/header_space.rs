//! Makes space for more program headers.
//!
//! strip and objcopy lay a file out afresh, with the table straight after the ELF header, so that is where it must
//! grow. The interpreter's name and the notes slide up, which keeps the build-id in the first page, and the dynamic
//! tables after them give way, as `packing.rs` describes. A static executable has no such tables, so its first segment
//! grows downward instead.
//!
//! On RISC-V a static executable starts at the lowest address that can be mapped. Its table then gets a page of the
//! file that is not mapped at all. The kernel reads the table from the file, but the C library reads it from memory, so
//! a stub at the entry point directs the library to a copy.

use std::ops::Range;

use object::elf;

use super::packing::{MOVABLE_ALIGNMENT, Packing, Tables, is_table};
use crate::base::Addr;
use crate::place::{Cut, Layout};
use crate::program::elf::{FileHeader, Image, LE, ProgramHeader, Section};

pub const HEADER_SIZE: u64 = size_of::<FileHeader>() as u64;

/// No segment may grow below this, because many systems set `vm.mmap_min_addr` to it.
const LOWEST_MAPPING: Addr = Addr(0x1_0000);

#[derive(Debug, Default)]
pub struct HeaderSpace {
    /// The size of the program header table.
    pub table_size: u64,
    /// How far all of the input's bytes move up in the file, if pages are added before them.
    pub shift: u64,
    /// The sections of the notes and the interpreter's name, by index.
    notes: Vec<usize>,
    /// How far their addresses move.
    slide: i64,
    /// The input's file offsets that the notes and the old program headers no longer use.
    vacated: Range<u64>,
    /// Where the dynamic tables go.
    pub tables: Packing,
    /// The least size that the first segment needs to hold the dynamic tables, not counting `shift`.
    pub first_size: u64,
    pub cut: Cut,
    pub place: TablePlace,
}

/// Where the program headers are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TablePlace {
    /// After the ELF header, in the first segment.
    #[default]
    First,
    /// After the ELF header and before the first segment, with a copy in the new read-only segment.
    Unmapped,
    /// In the new read-only segment, where they do not survive strip.
    End,
}

impl HeaderSpace {
    /// Makes space for `headers` program headers in all. `resized` lists the dynamic tables that change size, by
    /// index, with their new sizes.
    pub fn make(layout: &Layout<'_>, headers: usize, resized: &[(usize, u64)]) -> Self {
        let (program, page_size) = (layout.program, layout.regions.page_size);
        let (image, table_size) = (program.image, (headers * size_of::<ProgramHeader>()) as u64);
        // An empty table or note moves along with the others. Left behind, it could lie inside another section, and
        // eu-strip would then overwrite part of that one.
        let has_place = |it: &Section<'_>| it.is_loaded() && (!it.data.is_empty() || is_table(it) || is_slidable(it));
        let mut loaded: Vec<_> = (0..image.sections.len()).filter(|&index| has_place(&image.sections[index])).collect();
        loaded.sort_by_key(|&index| (image.sections[index].offset, image.sections[index].size));
        let leading = loaded.iter().take_while(|&&index| is_slidable(&image.sections[index])).count();
        let is_referenced = !program.survey.head_references.is_empty();
        let notes = &loaded[..if is_referenced { 0 } else { leading }];
        let tables = Tables::new(image, &loaded[leading..], resized, page_size);
        let starts_file = image.loads().next().is_some_and(|first| first.offset == 0);
        let space = || Self { table_size, notes: notes.to_vec(), ..Self::default() };
        // Notes that something refers to stay, so the table must end before them.
        let is_blocked =
            is_referenced && loaded.first().is_some_and(|&it| image.sections[it].offset < HEADER_SIZE + table_size);
        let staying = loaded[notes.len()..leading].last().map(|&last| &image.sections[last]);
        let notes_end = staying.map_or(0, |last| last.offset + last.size);
        let in_place = if starts_file && !is_blocked { space().in_place(image, &tables, notes_end) } else { None };
        let space = in_place.unwrap_or_else(|| {
            let downward = if starts_file {
                space().downward(image, page_size).or_else(|| space().unmapped(image, page_size))
            } else {
                None
            };
            let space = downward.unwrap_or(Self { table_size, place: TablePlace::End, ..Self::default() });
            let tables = tables.pack_where_they_are();
            Self {
                first_size: tables.end.saturating_sub(image.loads().next().map_or(0, |it| it.offset)),
                tables,
                ..space
            }
        });
        // The old unwind tables stay if the program headers have made other bytes move, or have grown up to them.
        let is_possible = |cut: &Cut| space.shift == 0 && !space.is_at_end() && space.first_size <= cut.offsets.start;
        Self { cut: layout.old_code.cut.clone().filter(is_possible).unwrap_or_default(), ..space }
    }

    /// Where an offset of the input's loaded bytes goes, if its section does not slide.
    pub fn offset(&self, old: u64) -> u64 {
        self.cut.offset(old).wrapping_add(self.shift)
    }

    /// How far a section moves within the first segment, or `None` if it is written along with that segment.
    pub fn slide_of(&self, index: usize) -> Option<i64> {
        let table = self.tables.slid.iter().find(|it| it.0 == index).map(|it| it.1);
        table.or(self.notes.contains(&index).then_some(self.slide))
    }

    /// The old file offsets whose contents have gone elsewhere.
    pub fn vacated(&self, image: &Image<'_>) -> Vec<Range<u64>> {
        let tables = self.tables.slid.iter().map(|it| it.0).chain(self.tables.evicted.iter().copied());
        let tables = tables.map(|index| &image.sections[index]).map(|it| it.offset..it.offset + it.size);
        // Go's linker leaves a gap before the notes, which may hold section headers. Nothing there has moved.
        let Range { start, end } = self.vacated;
        let old_table_end = image.header.e_phoff.get(LE) + (image.segments.len() * size_of::<ProgramHeader>()) as u64;
        let notes_start = self.notes.first().map_or(end, |&first| image.sections[first].offset).clamp(start, end);
        tables.chain([start..old_table_end.clamp(start, notes_start), notes_start..end]).collect()
    }

    /// Whether the table has to go in the new read-only segment, where it does not survive strip.
    pub fn is_at_end(&self) -> bool {
        self.place == TablePlace::End
    }

    /// How far the first segment grows downward.
    pub fn descent(&self) -> u64 {
        if self.place == TablePlace::First { self.shift } else { 0 }
    }

    /// The input's file offsets of the notes, and how far they must move to follow the new table and stay aligned.
    fn notes_and_distance(&self, image: &Image<'_>) -> (Range<u64>, i64) {
        let (table_end, sections) =
            (HEADER_SIZE + self.table_size, self.notes.iter().map(|&index| &image.sections[index]));
        let start = sections.clone().next().map_or(table_end, |first| first.offset);
        let end = sections.clone().next_back().map_or(table_end, |last| last.offset + last.size);
        let alignment = sections.map(|section| section.alignment).fold(1, u64::max);
        (start..end, table_end.wrapping_sub(start).wrapping_add(alignment - 1) as i64 & -(alignment as i64))
    }

    /// The table grows where it is, and the notes and dynamic tables after it give way.
    fn in_place(mut self, image: &Image<'_>, tables: &Tables<'_>, notes_end: u64) -> Option<Self> {
        let (block, distance) = self.notes_and_distance(image);
        self.slide = distance.max(0);
        self.tables = tables.pack(notes_end.max(block.end + self.slide as u64))?;
        self.first_size = self.tables.end;
        self.vacated = HEADER_SIZE..block.end;
        Some(self)
    }

    /// The first segment grows downward by whole pages, which hold the headers and the notes.
    fn downward(mut self, image: &Image<'_>, page_size: u64) -> Option<Self> {
        let first = image.loads().next()?;
        let (block, distance) = self.notes_and_distance(image);
        self.shift = block.end.checked_add_signed(distance)?.next_multiple_of(first.alignment.max(page_size));
        self.slide = distance - self.shift as i64;
        self.vacated = HEADER_SIZE..if self.notes.is_empty() { HEADER_SIZE } else { block.end };
        (!image.is_position_independent() && first.address >= LOWEST_MAPPING + self.shift).then_some(self)
    }

    /// The table gets pages at the start of the file that no segment maps.
    fn unmapped(self, image: &Image<'_>, page_size: u64) -> Option<Self> {
        let is_static = !image.is_position_independent() && image.segment(elf::PT_DYNAMIC).is_none();
        let alignment = image.loads().map(|load| load.alignment).fold(page_size, u64::max);
        // The stub at the entry point needs one more segment, and so one more header.
        let table_size = self.table_size + size_of::<ProgramHeader>() as u64;
        let shift = (HEADER_SIZE + table_size).next_multiple_of(alignment);
        let space = Self { table_size, shift, place: TablePlace::Unmapped, ..Self::default() };
        (is_static && image.arch.capabilities().header_stub.is_some()).then_some(space)
    }
}

fn is_slidable(section: &Section<'_>) -> bool {
    (section.kind == elf::SHT_NOTE || section.name == b".interp") && section.alignment <= MOVABLE_ALIGNMENT
}
