//! The output's sections. Every new byte is in one, so that strip and objcopy keep it.

use std::ops::Range;

use object::elf::{self, ProgramFlags, SectionFlags, SectionType};

use super::room::{HEADER_SIZE, Room};
use crate::elf::{Image, Section};
use crate::ir::Addr;
use crate::layout::{Layout, Regions, Temperature};

/// What scripts look for, to tell that a file has been rewritten.
const ORIGINAL_PREFIX: &[u8] = b".bolt.org";

pub struct Sections<'a> {
    pub image: &'a Image<'a>,
    /// The input's, under their old indices, and then the new ones.
    pub list: Vec<Output>,
    /// The output's index for each of those, or 0 if it is dropped. Set by [`Sections::number`].
    numbers: Vec<u16>,
    page_size: u64,
    old_end: u64,
}

pub struct Output {
    pub name: Vec<u8>,
    pub kind: SectionType,
    pub flags: SectionFlags,
    pub address: Addr,
    pub offset: u64,
    pub size: u64,
    /// These two are indices in [`Sections::list`], where they name sections.
    pub link: u32,
    pub info: u32,
    pub alignment: u64,
    pub entry_size: u64,
    pub contents: Contents,
}

pub enum Contents {
    /// Written along with its segment.
    InPlace,
    /// The input's section of this index, with its patches.
    Moved(usize),
    New(Vec<u8>),
    /// The input's bytes, which are not loaded, and then these.
    Extended(Vec<u8>),
    Dropped,
}

/// A new segment, which grows as sections are added.
pub struct NewSegment {
    pub flags: ProgramFlags,
    pub address: Addr,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
    used: u64,
}

impl NewSegment {
    /// Where a section of this alignment would start.
    pub fn next(&self, alignment: u64) -> Addr {
        (self.address + self.used).align_up(alignment)
    }

    pub fn offset_of(&self, address: Addr) -> u64 {
        self.offset + (address - self.address)
    }

    /// Fixes the size in advance, so that the next segment can be started.
    pub fn reserve(&mut self, size: u64) {
        self.file_size = self.file_size.max(size);
        self.memory_size = self.memory_size.max(size);
    }

    fn take(&mut self, range: &Range<Addr>) -> u64 {
        self.used = range.end - self.address;
        self.reserve(self.used);
        self.offset_of(range.start)
    }

    fn section_flags(&self) -> SectionFlags {
        let pairs = [(elf::PF_R, elf::SHF_ALLOC), (elf::PF_W, elf::SHF_WRITE), (elf::PF_X, elf::SHF_EXECINSTR)];
        SectionFlags(pairs.iter().filter(|(flag, _)| self.flags.0 & flag.0 != 0).map(|(_, flag)| flag.0).sum())
    }
}

impl Output {
    pub fn unloaded(name: &str, kind: SectionType, alignment: u64, bytes: Vec<u8>) -> Self {
        Self {
            name: name.into(),
            kind,
            flags: SectionFlags(0),
            address: Addr(0),
            offset: 0,
            size: bytes.len() as u64,
            link: 0,
            info: 0,
            alignment,
            entry_size: 0,
            contents: Contents::New(bytes),
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.flags.0 & elf::SHF_ALLOC.0 != 0
    }

    pub fn set_bytes(&mut self, bytes: Vec<u8>) {
        (self.size, self.contents) = (bytes.len() as u64, Contents::New(bytes));
    }

    /// Adds to a section whose contents are new.
    pub fn extend(&mut self, append: impl FnOnce(&mut Vec<u8>)) {
        if let Contents::New(bytes) = &mut self.contents {
            append(bytes);
            self.size = bytes.len() as u64;
        }
    }

    pub fn info_is_section(&self) -> bool {
        self.kind == elf::SHT_RELA || self.flags.0 & elf::SHF_INFO_LINK.0 != 0
    }
}

impl<'a> Sections<'a> {
    pub fn new(image: &'a Image<'a>, room: &Room, regions: &Regions) -> Self {
        let list = image.sections.iter().enumerate().map(|(index, section)| {
            let slide = if room.slid.contains(&index) { room.slide } else { 0 };
            let contents = match section {
                _ if section.is_static_relocations() || index == 0 => Contents::Dropped,
                _ if section.is_loaded() && !room.slid.contains(&index) => Contents::InPlace,
                _ => Contents::Moved(index),
            };
            let &Section { kind, flags, size, link, info, alignment, entry_size, .. } = section;
            // A static executable's IFUNC relocations name no symbol, and llvm-strip rejects their link to the full table.
            let link = if section.is_loaded() && link as usize == image.symtab.section { 0 } else { link };
            let offset = room.offset(section.offset).wrapping_add_signed(slide);
            // A section that is cut keeps its index, and nothing else.
            let (address, size, alignment) = match section.is_loaded() && room.cut.offsets.contains(&section.offset) {
                true => (room.cut.addresses.start, 0, 1),
                false => (section.address.offset(slide), size, alignment),
            };
            Output {
                name: section.name.to_vec(),
                kind,
                flags,
                address,
                offset,
                size,
                link,
                info,
                alignment,
                entry_size,
                contents,
            }
        });
        let mut sections = Self {
            image,
            list: list.collect(),
            numbers: Vec::new(),
            page_size: regions.page_size,
            old_end: room.offset(regions.old_end),
        };
        // Code finds its program headers through the ELF header's old address, so a header must stay there.
        if let Some(first) = image.loads().next().filter(|_| room.shift > 0) {
            let header = Output::unloaded(".rbolt.ehdr", elf::SHT_PROGBITS, 8, Vec::new());
            let (address, contents) = (first.address, Contents::InPlace);
            sections.list.push(Output {
                flags: elf::SHF_ALLOC,
                address,
                offset: room.shift,
                size: HEADER_SIZE,
                contents,
                ..header
            });
        }
        sections
    }

    /// Starts the first new segment.
    pub fn segment(&self, address: Addr, flags: ProgramFlags, alignment: u64) -> NewSegment {
        Self::segment_from(self.old_end, address, flags, alignment)
    }

    pub fn segment_after(&self, previous: &NewSegment, address: Addr, flags: ProgramFlags) -> NewSegment {
        Self::segment_from(previous.offset + previous.file_size, address, flags, self.page_size)
    }

    fn segment_from(file_end: u64, address: Addr, flags: ProgramFlags, alignment: u64) -> NewSegment {
        let offset = file_end + address.0.wrapping_sub(file_end) % alignment;
        NewSegment { flags, address, offset, file_size: 0, memory_size: 0, alignment, used: 0 }
    }

    /// Adds a section whose name any old one gives up.
    fn push(
        &mut self,
        segment: &mut NewSegment,
        name: &str,
        range: Range<Addr>,
        alignment: u64,
        contents: Contents,
    ) -> usize {
        for old in self.list.iter_mut().filter(|old| old.name == name.as_bytes()) {
            old.name.splice(..0, ORIGINAL_PREFIX.iter().copied());
            (old.kind, old.link, old.info, old.entry_size) = (elf::SHT_PROGBITS, 0, 0, 0);
            old.flags.0 &= !elf::SHF_INFO_LINK.0;
        }
        let (flags, offset, size) = (segment.section_flags(), segment.take(&range), range.end - range.start);
        let section = Output::unloaded(name, elf::SHT_PROGBITS, alignment, Vec::new());
        self.list.push(Output { flags, address: range.start, offset, size, contents, ..section });
        self.list.len() - 1
    }

    /// Appends a section to a segment, unless it is empty, and gives its index in the list.
    pub fn add(&mut self, segment: &mut NewSegment, name: &str, alignment: u64, bytes: Vec<u8>) -> Option<usize> {
        let start = segment.next(alignment);
        (!bytes.is_empty())
            .then(|| self.push(segment, name, start..start + bytes.len() as u64, alignment, Contents::New(bytes)))
    }

    pub fn add_zeroed(&mut self, segment: &mut NewSegment, name: &str, range: Range<Addr>) {
        let file_size = segment.file_size;
        let index = self.push(segment, name, range, self.page_size, Contents::InPlace);
        segment.file_size = file_size;
        (self.list[index].kind, self.list[index].offset) = (elf::SHT_NOBITS, segment.offset + file_size);
    }

    /// Adds the sections of new code, and gives their indices in the list.
    pub fn add_code(&mut self, segment: &mut NewSegment, layout: &Layout<'_>) -> Range<usize> {
        let (first, regions) = (self.list.len(), &layout.regions);
        // The section that holds the bulk of hot code is the one called `.text`.
        let hot = if layout.in_old_text(Temperature::Hot).next().is_some() { ".text.hot" } else { ".text" };
        let mut parts = vec![
            (hot, regions.hot.clone()),
            (".text.warm", regions.warm.clone()),
            (".text.cold", regions.cold.clone()),
            (".text.rbolt", regions.runtime.clone()),
            (".text.hugify", regions.hook.clone()),
            (".text.padding", regions.padding.clone()),
        ];
        parts.retain(|(_, range)| !range.is_empty());
        parts.sort_by_key(|(_, range)| range.start);
        for (name, range) in parts {
            let alignment = range.start.alignment(64).into();
            self.push(segment, name, range, alignment, Contents::InPlace);
        }
        segment.reserve(regions.code.end - regions.code.start);
        first..self.list.len()
    }

    /// Old text that has been reused may have kept its name, and then an empty section has the one that scripts look for.
    pub fn mark_rewritten(&mut self, layout: &Layout<'_>) {
        const NAME: &str = ".bolt.org.text";
        if layout.old_text.is_some() && self.list.iter().all(|section| section.name != NAME.as_bytes()) {
            self.list.push(Output::unloaded(NAME, elf::SHT_PROGBITS, 1, Vec::new()));
        }
    }

    pub fn evict(&mut self, segment: &mut NewSegment, room: &Room) {
        for &index in &room.evicted {
            let section = &mut self.list[index];
            section.address = segment.next(section.alignment.max(1));
            section.offset = segment.take(&(section.address..section.address + section.size));
            section.contents = Contents::Moved(index);
        }
    }

    /// Where an input address is, given that its section may have slid or been evicted.
    pub fn relocated(&self, address: Addr) -> Addr {
        let sections = self.image.sections.iter().zip(&self.list);
        let mut holders =
            sections.filter(|(old, _)| old.is_loaded() && !old.data.is_empty() && old.range().contains(&address));
        holders.next().map_or(address, |(old, new)| new.address + (address - old.address))
    }

    /// The indices in the list, in the output's order. The loaded sections come first, so that strip has no reason
    /// to renumber them: it would not update the dynamic symbols.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> =
            (0..self.list.len()).filter(|&index| !matches!(self.list[index].contents, Contents::Dropped)).collect();
        order.sort_by_key(|&index| !self.list[index].is_loaded());
        order
    }

    /// Fixes the indices. Only unloaded sections may be added later.
    pub fn number(&mut self) {
        self.numbers = vec![0; self.list.len()];
        for (number, index) in self.order().into_iter().enumerate() {
            self.numbers[index] = number as u16 + 1;
        }
    }

    pub fn number_of(&self, index: usize) -> u16 {
        self.numbers.get(index).copied().unwrap_or(0)
    }
}
