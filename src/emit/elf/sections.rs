//! The output's sections. Every new byte is in one, so that strip and objcopy keep it.

use std::ops::Range;

use object::elf::{self, ProgramFlags, SectionFlags, SectionType};

use super::header_space::{HEADER_SIZE, HeaderSpace};
use crate::base::{Addr, OutAddr};
use crate::ir::code::Temperature;
use crate::place::{Layout, Regions};
use crate::program::elf::{Image, Section, Segment};

/// A section that a new one replaces gets this prefix, as in llvm-bolt. Scripts tell a rewritten file by it.
const ORIGINAL_PREFIX: &[u8] = b".bolt.org";

pub struct Sections<'a> {
    pub image: &'a Image<'a>,
    /// The input's sections, under their old indices, and then the new ones.
    pub list: Vec<Output>,
    /// The output's index for each of those, or 0 if it is dropped. Set by [`Sections::number`].
    numbers: Vec<u16>,
    /// The old segment whose zero-filled end is now in the file. Set by [`Sections::fill`].
    pub filled: Option<Range<Addr>>,
    /// The dynamic tables that move to the new read-only segment, by index.
    evicted: Vec<usize>,
    page_size: u64,
    /// Where the input's loaded bytes end in the output file.
    old_end: u64,
}

pub struct Output {
    pub name: Vec<u8>,
    pub kind: SectionType,
    pub flags: SectionFlags,
    pub address: OutAddr,
    pub offset: u64,
    pub size: u64,
    /// `link` and `info` are indices in [`Sections::list`], where they name sections.
    pub link: u32,
    pub info: u32,
    pub alignment: u64,
    pub entry_size: u64,
    pub contents: Contents,
}

pub enum Contents {
    /// The bytes are written along with their segment.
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
    pub address: OutAddr,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
    used: u64,
}

impl NewSegment {
    /// Where a section of this alignment would start.
    pub fn next(&self, alignment: u64) -> OutAddr {
        (self.address + self.used).align_up(alignment)
    }

    pub fn offset_of(&self, address: OutAddr) -> u64 {
        self.offset + (address - self.address)
    }

    /// Fixes the size in advance, so that the next segment can be started.
    pub fn reserve(&mut self, size: u64) {
        self.file_size = self.file_size.max(size);
        self.memory_size = self.memory_size.max(size);
    }

    fn take(&mut self, range: &Range<OutAddr>) -> u64 {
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
            address: OutAddr(0),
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

    pub fn info_is_section(&self) -> bool {
        self.kind == elf::SHT_RELA || self.flags.0 & elf::SHF_INFO_LINK.0 != 0
    }
}

impl<'a> Sections<'a> {
    pub fn new(image: &'a Image<'a>, space: &HeaderSpace, resized: &[(usize, u64)], regions: &Regions) -> Self {
        let list = image.sections.iter().enumerate().map(|(index, section)| {
            let slide = space.slide_of(index).unwrap_or(0);
            let contents = match section {
                _ if section.is_static_relocations() || index == 0 => Contents::Dropped,
                _ if section.is_loaded() && space.slide_of(index).is_none() => Contents::InPlace,
                _ => Contents::Moved(index),
            };
            let &Section { kind, flags, size, link, info, alignment, entry_size, .. } = section;
            // A static executable's IFUNC relocations name no symbol, and llvm-strip rejects their link to `.symtab`.
            let link = if section.is_loaded() && link as usize == image.symtab.section { 0 } else { link };
            let offset = space.offset(section.offset).wrapping_add_signed(slide);
            // An unwind table that is cut from the file stays as an empty section, so that no index changes.
            let (address, size, alignment) = match section.is_loaded() && space.cut.offsets.contains(&section.offset) {
                true => (space.cut.addresses.start, 0, 1),
                false => (section.address.offset(slide), size, alignment),
            };
            Output {
                name: section.name.to_vec(),
                kind,
                flags,
                address: address.in_output(),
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
            filled: None,
            evicted: space.tables.evicted.clone(),
            page_size: regions.page_size,
            old_end: space.offset(regions.old_end),
        };
        for &(index, size) in resized {
            sections.list[index].size = size;
        }
        if let Some(first) = image.loads().next() {
            // Code finds its program headers through the ELF header's old address, so a header must stay there.
            if space.shift > 0 {
                sections.cover(".rbolt.ehdr".into(), first.address, space.shift, HEADER_SIZE);
            }
            let unused = &space.tables.unused;
            if !unused.is_empty() {
                let address = first.address + (unused.start - first.offset);
                sections.cover(".rbolt.unused".into(), address, space.offset(unused.start), unused.end - unused.start);
            }
        }
        for table in space.tables.strays.iter().map(|&index| &image.sections[index]) {
            let name = [b".rbolt.unused", table.name].concat();
            sections.cover(name, table.address, space.offset(table.offset), table.size);
        }
        sections
    }

    /// Adds a section over bytes of an old segment that no other section covers.
    fn cover(&mut self, name: Vec<u8>, address: Addr, offset: u64, size: u64) {
        let (flags, contents) = (elf::SHF_ALLOC, Contents::InPlace);
        let section = Output::unloaded("", elf::SHT_PROGBITS, 1, Vec::new());
        self.list.push(Output { name, flags, address: address.in_output(), offset, size, contents, ..section });
    }

    /// Puts zeros in the file for the last old segment's `.bss`, and for the rest of its page, which glibc's loader
    /// takes for zero-filled memory too.
    pub fn fill(&mut self, load: &Segment, space: &HeaderSpace) {
        let offset_of = |address: OutAddr| space.offset(load.offset) + (address - load.address.in_output());
        for section in &mut self.list {
            let is_bss = section.kind == elf::SHT_NOBITS && section.flags.0 & elf::SHF_TLS.0 == 0;
            if is_bss
                && section.is_loaded()
                && (load.address.in_output()..=load.end().in_output()).contains(&section.address)
            {
                // The section is renamed, because tools expect one called `.bss` to take no space in the file.
                section.name.splice(..0, ORIGINAL_PREFIX.iter().copied());
                (section.kind, section.offset) = (elf::SHT_PROGBITS, offset_of(section.address));
            }
        }
        let end = load.end().align_up(self.page_size);
        if load.end() < end {
            self.cover(".rbolt.zeros".into(), load.end(), offset_of(load.end().in_output()), end - load.end());
            self.list.last_mut().expect("a section was just added").flags.0 |= elf::SHF_WRITE.0;
        }
        (self.filled, self.old_end) = (Some(load.address..end), offset_of(end.in_output()));
    }

    /// Makes a segment end on a page boundary.
    pub fn pad_to_page(&mut self, segment: &mut NewSegment) {
        let start = segment.next(1);
        self.push(segment, ".rbolt.padding", start..(start + 1).align_up(self.page_size), 1, Contents::InPlace);
    }

    /// Starts the first new segment.
    pub fn segment(&self, address: OutAddr, flags: ProgramFlags, alignment: u64) -> NewSegment {
        Self::segment_from(self.old_end, address, flags, alignment)
    }

    pub fn segment_after(&self, previous: &NewSegment, address: OutAddr, flags: ProgramFlags) -> NewSegment {
        Self::segment_from(previous.offset + previous.file_size, address, flags, self.page_size)
    }

    /// Starts a segment on the page after one that is complete, and straight after it in the file.
    pub fn segment_above(&self, previous: &NewSegment, flags: ProgramFlags) -> NewSegment {
        let end = previous.next(8);
        self.segment_after(previous, end.align_up(self.page_size) + end.0 % self.page_size, flags)
    }

    fn segment_from(file_end: u64, address: OutAddr, flags: ProgramFlags, alignment: u64) -> NewSegment {
        let offset = file_end + address.0.wrapping_sub(file_end) % alignment;
        NewSegment { flags, address, offset, file_size: 0, memory_size: 0, alignment, used: 0 }
    }

    /// Adds a section to a segment. An old section of the same name is renamed.
    fn push(
        &mut self,
        segment: &mut NewSegment,
        name: &str,
        range: Range<OutAddr>,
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

    /// Adds a section whose bytes the caller writes.
    pub fn add_sized(&mut self, segment: &mut NewSegment, name: &str, alignment: u64, size: u64) {
        let start = segment.next(alignment);
        self.push(segment, name, start..start + size, alignment, Contents::InPlace);
    }

    /// Adds a zero-filled section. It takes no space in the file, unless that has been reserved for it.
    pub fn add_zeroed(&mut self, segment: &mut NewSegment, name: &str, range: Range<OutAddr>) {
        let file_size = segment.file_size;
        let index = self.push(segment, name, range, self.page_size, Contents::InPlace);
        if segment.file_size > file_size {
            segment.file_size = file_size;
            (self.list[index].kind, self.list[index].offset) = (elf::SHT_NOBITS, segment.offset + file_size);
        }
    }

    /// Adds the sections of new code, and gives their indices in the list.
    pub fn add_code(&mut self, segment: &mut NewSegment, layout: &Layout<'_>) -> Range<usize> {
        let (first, regions) = (self.list.len(), &layout.regions);
        // The section that holds the bulk of hot code is the one called `.text`. But Go's tools count the offsets in
        // its tables from the section of that name.
        let is_old_text_in_use = layout.in_old_text(Temperature::Hot).next().is_some();
        let hot = if is_old_text_in_use || self.image.go.module().is_some() { ".text.hot" } else { ".text" };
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

    /// Scripts look for `.bolt.org.text`. If the old `.text` has kept its name, adds an empty one.
    pub fn mark_rewritten(&mut self, layout: &Layout<'_>) {
        const NAME: &str = ".bolt.org.text";
        let may_keep_name = layout.old_code.is_reused() || self.image.go.module().is_some();
        if may_keep_name && self.list.iter().all(|section| section.name != NAME.as_bytes()) {
            self.list.push(Output::unloaded(NAME, elf::SHT_PROGBITS, 1, Vec::new()));
        }
    }

    /// Moves the dynamic tables that no longer fit in the first segment to the end of this one.
    pub fn add_evicted(&mut self, segment: &mut NewSegment) {
        for &index in &self.evicted {
            let section = &mut self.list[index];
            section.address = segment.next(section.alignment.max(1));
            section.offset = segment.take(&(section.address..section.address + section.size));
            section.contents = Contents::Moved(index);
        }
        // clang's CFI runtime ignores a string table that ends its segment.
        if self.evicted.last().is_some_and(|&last| self.list[last].kind == elf::SHT_STRTAB) {
            self.add(segment, ".rbolt.end", 1, vec![0]);
        }
    }

    /// Where an input address is in the output. Notes and dynamic tables may have moved to make space for headers.
    pub fn relocated(&self, address: Addr) -> OutAddr {
        let sections = self.image.sections.iter().zip(&self.list);
        let mut containing =
            sections.filter(|(old, _)| old.is_loaded() && !old.data.is_empty() && old.range().contains(&address));
        containing.next().map_or(address.in_output(), |(old, new)| new.address + (address - old.address))
    }

    /// The indices in the list, in the output's order.
    ///
    /// The loaded sections come first, so that strip has no reason to renumber them: it would not update the dynamic
    /// symbols. They are in address order, as a linker leaves them, because patchelf stops at the first one that is
    /// not in the way of its own program headers.
    pub fn order(&self) -> Vec<usize> {
        let kept = (0..self.list.len()).filter(|&index| !matches!(self.list[index].contents, Contents::Dropped));
        let (loaded, unloaded): (Vec<_>, Vec<_>) = kept.partition(|&index| self.list[index].is_loaded());
        // The input's own order is kept, whatever it is, and the other sections are merged into it.
        let is_old = |index: &usize| *index < self.image.sections.len() && !self.evicted.contains(index);
        let (old, mut new): (Vec<_>, Vec<_>) = loaded.into_iter().partition(is_old);
        new.sort_by_key(|&index| self.list[index].address);
        let mut new = new.into_iter().peekable();
        let mut order = Vec::new();
        for index in old {
            while let Some(lower) = new.next_if(|&it| self.list[it].address < self.list[index].address) {
                order.push(lower);
            }
            order.push(index);
        }
        order.extend(new.chain(unloaded));
        order
    }

    /// Gives each section its index in the output. Only unloaded sections may be added later.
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
