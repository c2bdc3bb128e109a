//! Decides where the dynamic tables go, once the program headers before them, or the tables themselves, have grown.
//!
//! Linkers put these tables in one run near the start of the file, and only dynamic tags refer to them. They are
//! packed again within that run, in the same order. If they no longer fit, the fewest bytes that make enough space are
//! *evicted* to the new read-only segment, within what other tools assume:
//!
//! - clang's cross-library CFI turns itself off, in silence, unless `.dynsym` lies below `.dynstr` in one segment that
//!   goes on after `.dynstr`.
//! - ldconfig before glibc 2.31 looks for a library's `.dynstr` as if the whole file were mapped in one piece, which is
//!   true only of the first segment.
//! - patchelf takes any gap near the start of a fixed-address program for free space, and puts the writable `.dynamic`
//!   there. So a section covers the bytes that fall out of use.

use std::ops::Range;

use object::elf;

use crate::program::elf::{Image, Role, Section};

/// Moving a section costs up to its alignment in padding. Linkers give those that can move 8 at most.
pub const MOVABLE_ALIGNMENT: u64 = 64;

/// Every subset of the run is tried. There are ten kinds of table, and a linker writes one of each at most.
const LONGEST_RUN: usize = 12;

/// A smaller gap is only the padding that aligns the next table.
const SMALLEST_GAP: u64 = 8;

#[derive(Debug, Default)]
pub struct Packing {
    /// The tables that stay in the first segment but move or grow, by index, each with how far it moves.
    pub slid: Vec<(usize, i64)>,
    /// The tables that move to the read-only segment, in order.
    pub evicted: Vec<usize>,
    /// The offsets in the run that no table uses any more.
    pub unused: Range<u64>,
    /// The evicted tables that were not in the run. Their old bytes are unused too.
    pub strays: Vec<usize>,
    /// The offset that the first segment must reach.
    pub end: u64,
}

pub struct Tables<'a> {
    image: &'a Image<'a>,
    /// The sections that change size, by index, with their new sizes.
    resized: &'a [(usize, u64)],
    /// The tables that lie together, in the file's order.
    run: &'a [usize],
    /// The file offset that the run may reach.
    limit: u64,
    has_cfi_check: bool,
}

impl<'a> Tables<'a> {
    /// `following` lists, in the file's order, the loaded sections that come after the leading notes.
    pub fn new(image: &'a Image<'a>, following: &'a [usize], resized: &'a [(usize, u64)], page_size: u64) -> Self {
        let reach = first_segment_reach(image, page_size);
        let first_end = image.loads().next().map_or(0, |first| first.offset + first.file_size);
        let is_in_run = |&&index: &&usize| {
            let section = &image.sections[index];
            // Code finds a static program's relocations by symbols. But GNU ld for RISC-V leaves a table of empty ones.
            let is_free = image.segment(elf::PT_DYNAMIC).is_some() || section.data.iter().all(|&byte| byte == 0);
            is_free && is_table(section) && section.offset + section.size <= first_end
        };
        let (run, rest) = following.split_at(following.iter().take(LONGEST_RUN).take_while(is_in_run).count());
        let limit = rest.first().map_or(reach, |&next| reach.min(image.sections[next].offset));
        Self { image, resized, run, limit, has_cfi_check: image.dynsym.has_cfi_check() }
    }

    /// The best packing that leaves the offsets below `start` free, or `None` if something that cannot move is there.
    pub fn pack(&self, start: u64) -> Option<Packing> {
        let strays: Vec<_> =
            self.resized.iter().map(|&(index, _)| index).filter(|index| !self.run.contains(index)).collect();
        let subsets = (0..1_u32 << self.run.len()).map(|subset| {
            let chosen = self.run.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1);
            chosen.map(|(_, &index)| index).chain(strays.iter().copied()).collect::<Vec<_>>()
        });
        let packings = subsets.filter_map(|evicted| self.pack_without(evicted, start));
        packings
            .min_by_key(|it| (self.harm(&it.evicted), it.evicted.iter().map(|&index| self.size(index)).sum::<u64>()))
    }

    /// The packing for when the program headers do not grow in place.
    pub fn pack_where_they_are(&self) -> Packing {
        let start = self.run.first().map_or(0, |&first| self.image.sections[first].offset);
        // Evicting every table always works, unless the file is damaged and the run starts beyond its own limit.
        self.pack(start).unwrap_or_default()
    }

    fn size(&self, index: usize) -> u64 {
        let resized = self.resized.iter().find(|it| it.0 == index);
        resized.map_or(self.image.sections[index].size, |it| it.1)
    }

    /// The index of `.dynstr`.
    fn strings(&self) -> usize {
        self.image.sections[self.image.dynsym.section].link as usize
    }

    /// Ranks a choice of tables to evict by the assumptions that it breaks. Lower is better.
    fn harm(&self, evicted: &[usize]) -> u8 {
        let is_library = self.image.role() == Role::Library;
        match [self.image.dynsym.section, self.strings()].map(|index| evicted.contains(&index)) {
            [false, false] => 0,
            [true, true] if !is_library => 0,
            // A library that has no CFI loses nothing if the two part, and its strings stay where ldconfig looks.
            [true, false] if is_library && !self.has_cfi_check => 1,
            [true, true] => 2,
            _ => 3,
        }
    }

    /// Packs the run from `start` on, without these tables. `None` if the rest still do not fit.
    fn pack_without(&self, mut evicted: Vec<usize>, start: u64) -> Option<Packing> {
        let sections = &self.image.sections;
        let is_changed = |index: &usize| evicted.contains(index) || self.resized.iter().any(|it| it.0 == *index);
        let changed = self.run.iter().rposition(is_changed).map_or(0, |last| last + 1);
        // The tables after the last that changes stay put, if the others end before them.
        let (mut slid, mut next, mut staying) = (Vec::new(), start, None);
        for (position, &index) in self.run.iter().enumerate().filter(|(_, index)| !evicted.contains(index)) {
            let section = &sections[index];
            if position >= changed && section.offset >= next {
                staying = Some(section.offset);
                break;
            }
            let offset = next.next_multiple_of(section.alignment.max(1));
            if offset != section.offset || is_changed(&index) {
                slid.push((index, offset.wrapping_sub(section.offset) as i64));
            }
            next = offset + self.size(index);
        }

        let mut unused = next..next;
        if let Some(offset) = staying {
            if changed > 0 && offset - next >= SMALLEST_GAP {
                unused.end = offset;
            }
        } else if let Some(last) = self.run.last().map(|&last| &sections[last]) {
            // One byte is enough to make the segment go on after `.dynstr`, and to hide what follows from patchelf.
            let last_filled = self.run.iter().map(|&index| &sections[index]).rfind(|it| it.size > 0);
            let needs_end = !evicted.is_empty() || last_filled.is_some_and(|it| it.kind == elf::SHT_STRTAB);
            unused.end = (last.offset + last.size).max(next + u64::from(needs_end));
        }
        if unused.end > self.limit {
            return None;
        }
        evicted.sort_by_key(|&index| sections[index].offset);
        let strays = evicted.iter().copied().filter(|index| !self.run.contains(index)).collect();
        Some(Packing { slid, evicted, end: unused.end, unused, strays })
    }
}

/// The offset up to which the first segment can grow, without meeting another in the file or in a page of memory.
fn first_segment_reach(image: &Image<'_>, page_size: u64) -> u64 {
    let mut loads = image.loads();
    let Some(first) = loads.next() else { return 0 };
    let end = first.offset + first.file_size;
    if first.file_size != first.memory_size {
        return end;
    }
    // The new segments start on the page after the last old one.
    let mut reach = first.offset + (first.end().align_up(page_size) - first.address);
    for load in loads {
        let page = load.address.0 - load.address.0 % page_size;
        reach = reach.min(first.offset + page.saturating_sub(first.address.0));
        if load.file_size > 0 {
            reach = reach.min(load.offset);
        }
    }
    let file_end = image.loads().map(|load| load.offset + load.file_size).fold(0, u64::max);
    reach.min(file_end).max(end)
}

pub fn is_table(section: &Section<'_>) -> bool {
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
