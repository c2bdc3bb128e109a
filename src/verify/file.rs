//! An ELF file as goblin reads it, and its memory as a loader would map it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bstr::{BStr, ByteSlice};
use goblin::container::{Container, Ctx, Endian};
use goblin::elf::note::NT_GNU_BUILD_ID;
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::section_header::*;
use goblin::elf::{Dyn, Dynamic, Elf, Header, ProgramHeader, SectionHeader, Sym, Symtab, dynamic};

use crate::base::Addr;

const SYMBOL_SIZE: u64 = 24;
pub const SHT_RELR: u32 = 19;
pub const RELOCATION_SIZE: u64 = 24;

/// The kinds of section that may move, because only program headers and dynamic tags say where they are.
pub const MOVABLE: [u32; 10] = [
    SHT_NOTE,
    SHT_HASH,
    SHT_GNU_HASH,
    SHT_DYNSYM,
    SHT_STRTAB,
    SHT_GNU_VERSYM,
    SHT_GNU_VERDEF,
    SHT_GNU_VERNEED,
    SHT_RELA,
    SHT_RELR,
];

pub struct File<'a> {
    pub bytes: &'a [u8],
    pub header: Header,
    pub segments: Vec<ProgramHeader>,
    pub sections: Vec<SectionHeader>,
    /// The dynamic tags, without the final `DT_NULL`.
    pub tags: Vec<Dyn>,
    memory: Vec<(Addr, &'a [u8])>,
}

fn context() -> Ctx {
    Ctx::new(Container::Big, Endian::Little)
}

fn part(bytes: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(size).ok()?)
}

pub fn range_of(section: &SectionHeader) -> Range<Addr> {
    Addr(section.sh_addr)..Addr(section.sh_addr) + section.sh_size
}

impl<'a> File<'a> {
    /// Reads the tables one by one, because goblin's `Elf::parse` refuses names that are not UTF-8.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        ensure!(bytes.starts_with(b"\x7fELF\x02\x01"), "it is not a 64-bit little-endian ELF file");
        let header = Elf::parse_header(bytes)?;
        let is_inside =
            |offset, count: u16, size: u16| part(bytes, offset, u64::from(count) * u64::from(size)).is_some();
        ensure!(
            (header.e_phentsize, header.e_shentsize) == (56, 64)
                && header.e_shnum > 0
                && is_inside(header.e_phoff, header.e_phnum, header.e_phentsize)
                && is_inside(header.e_shoff, header.e_shnum, header.e_shentsize),
            "its program or section headers are missing or cut short"
        );
        let segments = ProgramHeader::parse(bytes, header.e_phoff as usize, header.e_phnum.into(), context())?;
        let mut sections = SectionHeader::parse(bytes, header.e_shoff as usize, header.e_shnum.into(), context())?;
        // In a Go program, patchelf may have put a program header over the null section header.
        let is_overwritten = header.e_shoff.wrapping_sub(header.e_phoff) < 56 * u64::from(header.e_phnum);
        sections.iter_mut().take(is_overwritten.into()).for_each(|null| *null = SectionHeader::default());
        let mut memory = Vec::new();
        for (index, it) in segments.iter().enumerate() {
            let fits = it.p_vaddr.checked_add(it.p_memsz.max(it.p_filesz)).is_some();
            let contents = if it.p_filesz == 0 { Some(&[][..]) } else { part(bytes, it.p_offset, it.p_filesz) };
            let contents = contents.filter(|_| fits).with_context(|| format!("segment {index} is out of bounds"))?;
            if it.p_type == PT_LOAD {
                memory.push((Addr(it.p_vaddr), contents));
            }
        }
        for (index, it) in sections.iter().enumerate() {
            let is_held =
                it.sh_type == SHT_NOBITS || it.sh_size == 0 || part(bytes, it.sh_offset, it.sh_size).is_some();
            ensure!(is_held && it.sh_addr.checked_add(it.sh_size).is_some(), "section {index} is out of bounds");
        }
        let mut tags = Dynamic::parse(bytes, &segments, context())?.map_or(Vec::new(), |it| it.dyns);
        let is_ended = tags.is_empty() || tags.pop().is_some_and(|last| last.d_tag == dynamic::DT_NULL);
        ensure!(is_ended, "its dynamic section has no end");
        Ok(Self { bytes, header, segments, sections, tags, memory })
    }

    /// The loaded bytes from an address to the end of its segment.
    pub fn from(&self, address: Addr) -> &'a [u8] {
        let segment = self.memory.iter().find(|&&(start, bytes)| address - start < bytes.len() as u64);
        segment.map_or(&[], |&(start, bytes)| &bytes[(address - start) as usize..])
    }

    pub fn read(&self, range: Range<Addr>) -> Option<&'a [u8]> {
        part(self.from(range.start), 0, range.end - range.start)
    }

    /// Reads an unsigned little-endian number of `width` bytes, at most eight.
    pub fn word(&self, address: Addr, width: u8) -> Option<u64> {
        self.from(address).get(..width.into()).map(word)
    }

    pub fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD)
    }

    pub fn load_at(&self, address: Addr) -> Option<&ProgramHeader> {
        self.loads().find(|load| address - Addr(load.p_vaddr) < load.p_memsz)
    }

    pub fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == kind)
    }

    pub fn tag(&self, tag: u64) -> Option<u64> {
        self.tags.iter().find(|it| it.d_tag == tag).map(|it| it.d_val)
    }

    /// The original's table of relocations, if a longer copy has taken its name and its place in the dynamic tags.
    pub fn replaced_relocations(&self) -> Option<&SectionHeader> {
        self.loaded_sections().find(|it| self.name(it).starts_with(b".bolt.org.rela"))
    }

    pub fn loaded_sections(&self) -> impl Iterator<Item = &SectionHeader> {
        self.sections.iter().filter(|section| section.is_alloc())
    }

    /// Pairs each loaded section of `self`, the original, with the same section of `output`. [`MOVABLE`] sections are
    /// matched by name. The others may have been renamed, and are matched by their order.
    pub fn counterparts<'b>(&'b self, output: &'b File<'_>) -> Result<Vec<(&'b SectionHeader, &'b SectionHeader)>> {
        let replaced = output.replaced_relocations();
        let inherited =
            output.loaded_sections().filter(|&it| !output.name(it).starts_with(b".rbolt.") && Some(it) != replaced);
        let (mut movable, fixed): (Vec<_>, Vec<_>) = inherited.partition(|it| MOVABLE.contains(&it.sh_type));
        let mut fixed = fixed.into_iter();
        let mut pairs = Vec::new();
        for old in self.loaded_sections() {
            let name = self.name(old);
            let new = if MOVABLE.contains(&old.sh_type) {
                movable.iter().position(|new| output.name(new) == name).map(|index| movable.remove(index))
            } else {
                fixed.next()
            };
            let missing = || format!("it has no section like the original's {name}; was it made from another file?");
            pairs.push((old, new.with_context(missing)?));
        }
        Ok(pairs)
    }

    pub fn contents(&self, section: &SectionHeader) -> &'a [u8] {
        part(self.bytes, section.sh_offset, section.sh_size).filter(|_| section.sh_type != SHT_NOBITS).unwrap_or(&[])
    }

    fn string(&self, table: usize, offset: usize) -> &'a BStr {
        let rest = self.sections.get(table).and_then(|table| self.contents(table).get(offset..)).unwrap_or(&[]);
        rest[..rest.find_byte(0).unwrap_or(rest.len())].as_bstr()
    }

    pub fn name(&self, section: &SectionHeader) -> &'a BStr {
        self.string(self.header.e_shstrndx.into(), section.sh_name)
    }

    pub fn section(&self, name: &str) -> Option<&SectionHeader> {
        self.sections.iter().find(|section| self.name(section) == name)
    }

    /// The address range of the build-id's bytes, if this section has a build-id note.
    pub fn build_id(&self, section: &SectionHeader) -> Option<Range<Addr>> {
        const HEADER_SIZE: u64 = 12;
        let bytes = Some(self.contents(section)).filter(|_| section.sh_type == SHT_NOTE)?;
        let alignment = if section.sh_addralign == 8 { 8 } else { 4 };
        let mut next = 0;
        loop {
            let header = part(bytes, next, HEADER_SIZE)?;
            let [owner_size, size, kind] = [0, 4, 8].map(|at| word(&header[at..at + 4]));
            let start = (next + HEADER_SIZE + owner_size).next_multiple_of(alignment);
            part(bytes, start, size)?;
            if kind == u64::from(NT_GNU_BUILD_ID) && part(bytes, next + HEADER_SIZE, owner_size)? == b"GNU\0" {
                return Some(Addr(section.sh_addr) + start..Addr(section.sh_addr) + start + size);
            }
            next = (start + size).next_multiple_of(alignment);
        }
    }

    pub fn symbols(&self, table: &SectionHeader) -> impl Iterator<Item = Sym> + use<'a> {
        let bytes = self.contents(table);
        Symtab::parse(bytes, 0, bytes.len() / SYMBOL_SIZE as usize, context()).unwrap_or_default().iter()
    }

    pub fn symbol_name(&self, table: &SectionHeader, symbol: &Sym) -> &'a BStr {
        self.string(table.sh_link as usize, symbol.st_name)
    }

    /// Names the function, or else the section, that holds an address.
    pub fn describe(&self, address: Addr) -> String {
        let tables = self.sections.iter().filter(|section| matches!(section.sh_type, SHT_SYMTAB | SHT_DYNSYM));
        let symbols = tables.flat_map(|table| self.symbols(table).map(move |symbol| (table, symbol)));
        let function = symbols
            .filter(|(_, it)| it.is_function() && address - Addr(it.st_value) < it.st_size.max(1))
            .min_by_key(|(_, it)| it.st_size == 0);
        match (function, self.loaded_sections().find(|section| range_of(section).contains(&address))) {
            (Some((table, symbol)), _) => format!("in {}", self.symbol_name(table, &symbol)),
            (None, Some(section)) => format!("in {}+{:#x}", self.name(section), address - Addr(section.sh_addr)),
            (None, None) => "outside any section".into(),
        }
    }
}

pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
