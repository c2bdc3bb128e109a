//! The input file, checked once so that later phases can index it freely.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use object::elf::{self, ProgramFlags, ProgramType, SectionFlags, SectionType};
use object::read::elf::FileHeader as _;

use super::notes::{notes, property};
use super::{DebugFile, Dynamic, FileHeader, LE, ProgramHeader, Rela, SectionHeader, Symbols, consistency, records};
use crate::arch;
use crate::arch::Arch;
use crate::base::{Addr, string_at};
use crate::format::unwind::FrameTable;
use crate::ir::Features;
use crate::program::go::GoCode;

/// Addresses, sizes and offsets must be below this, so that sums of them cannot overflow. Linux maps nothing higher
/// unless a process asks it to.
const ADDRESS_LIMIT: u64 = 1 << 47;
/// The largest alignment of a segment or section that is accepted: 1 GiB, the largest page size in common use.
const ALIGNMENT_LIMIT: u64 = 1 << 30;
/// The most program headers that are accepted. Linkers write about a dozen, and Linux refuses to start a program with
/// many more than this.
const SEGMENT_LIMIT: usize = 1024;

pub struct Image<'a> {
    pub bytes: &'a [u8],
    pub header: &'a FileHeader,
    pub arch: &'static dyn Arch,
    pub features: Features,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section<'a>>,
    /// The full symbol table. For a stripped file it may be [that of its debug file](Self::attach), or be made from
    /// the tables of Go's runtime.
    pub symtab: Symbols<'a>,
    /// Whether `symtab` is the debug file's.
    pub has_borrowed_symbols: bool,
    pub dynsym: Symbols<'a>,
    pub dynamic: Dynamic<'a>,
    /// Whether the file has static relocations, from `--emit-relocs`, and the options allow their use.
    pub has_relocations: bool,
    /// Whether the file, or its debug file, has a table of source lines.
    pub has_lines: bool,
    pub go: GoCode<'a>,
    /// The indices of the loaded sections that have contents, in address order.
    by_address: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Executable,
    Library,
}

#[derive(Debug, Clone, Copy)]
pub struct Segment {
    pub kind: ProgramType,
    pub flags: ProgramFlags,
    pub offset: u64,
    pub address: Addr,
    pub physical: Addr,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Section<'a> {
    pub name: &'a [u8],
    pub kind: SectionType,
    pub flags: SectionFlags,
    pub address: Addr,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub alignment: u64,
    pub entry_size: u64,
    /// The section's bytes. Empty for one that has none in the file, such as `.bss`.
    pub data: &'a [u8],
}

impl<'a> Image<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = header(bytes)?;
        let machine = header.e_machine.get(LE);
        let arch = arch::for_machine(machine).with_context(|| {
            format!("it is for another processor ({machine:?}); rbolt supports {}", arch::supported_names())
        })?;
        let segments = header.program_headers(LE, bytes).ok().context("truncated or damaged program headers")?;
        ensure!(segments.len() <= SEGMENT_LIMIT, "it has {} segments; the limit is {SEGMENT_LIMIT}", segments.len());
        let segments = segments.iter().map(|header| Segment::read(header, bytes)).collect::<Result<Vec<_>>>()?;
        let sections = sections(header, bytes)?;
        let mut by_address: Vec<u32> = (0..sections.len() as u32).collect();
        by_address.retain(|&index| sections[index as usize].is_loaded() && !sections[index as usize].data.is_empty());
        by_address.sort_by_key(|&index| sections[index as usize].address);
        let has_relocations = sections.iter().any(|section| {
            section.is_static_relocations() && sections.get(section.info as usize).is_some_and(Section::is_code)
        });
        let mut image = Self {
            bytes,
            header,
            arch,
            features: arch.features(header.e_flags.get(LE).0, &|kind| property(&sections, kind)),
            segments,
            symtab: Symbols::find(&sections, elf::SHT_SYMTAB),
            has_borrowed_symbols: false,
            dynsym: Symbols::find(&sections, elf::SHT_DYNSYM),
            has_lines: has_lines(&sections),
            sections,
            dynamic: Dynamic::default(),
            has_relocations,
            go: GoCode::Absent,
            by_address,
        };
        consistency::check(&image)?;
        image.dynamic = Dynamic::read(&image)?;
        image.has_relocations &= !image.symtab.entries.is_empty();
        image.go = GoCode::find(&image);
        Ok(image)
    }

    /// Takes the symbols of a separate debug file, unless the file has kept its own. Static relocations refer to those.
    pub fn attach(&mut self, debug_file: &'a DebugFile) {
        self.has_lines |= debug_file.has_lines;
        if self.symtab.entries.is_empty() {
            self.symtab = debug_file.symbols();
            self.has_borrowed_symbols = !self.symtab.entries.is_empty();
        }
    }

    /// The bytes after everything that the headers describe, such as a self-extracting archive's payload. Empty if they
    /// are all zeros.
    pub fn appended(&self) -> &'a [u8] {
        let sections = self.sections.iter().filter(|it| !it.data.is_empty()).map(|it| it.offset + it.size);
        let segments = self.loads().filter(|it| it.file_size > 0).map(|it| it.offset + it.file_size);
        let tables = [
            self.header.e_shoff.get(LE).saturating_add((self.sections.len() * size_of::<SectionHeader>()) as u64),
            self.header.e_phoff.get(LE).saturating_add((self.segments.len() * size_of::<ProgramHeader>()) as u64),
        ];
        let end = sections.chain(segments).chain(tables).max().unwrap_or(0);
        self.bytes.get(end as usize..).filter(|rest| rest.iter().any(|&byte| byte != 0)).unwrap_or_default()
    }

    /// Whether the file is an output of rbolt or llvm-bolt.
    pub fn is_rewritten(&self) -> bool {
        [".bolt.org.text", ".note.bolt_info", ".rbolt.map"].into_iter().any(|name| self.section(name).is_some())
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        let mut all = self.sections.iter().flat_map(notes);
        all.find(|note| note.owner == b"GNU" && note.kind == elf::NT_GNU_BUILD_ID).map(|note| note.contents)
    }

    pub fn entry(&self) -> Addr {
        Addr(self.header.e_entry.get(LE))
    }

    /// The lowest address that is loaded, which linkers name `__executable_start`.
    pub fn base(&self) -> Addr {
        self.loads().next().map_or(Addr(0), |first| first.address)
    }

    /// The end of all that is loaded, which linkers name `_end`.
    pub fn end(&self) -> Addr {
        self.loads().map(Segment::end).max().unwrap_or_default()
    }

    /// Whether the file can be loaded at any address. If so, every stored pointer has a dynamic relocation.
    pub fn is_position_independent(&self) -> bool {
        self.header.e_type.get(LE) == elf::ET_DYN
    }

    /// Whether every whole address of code that the file holds can be found. In position-independent code each has a
    /// dynamic relocation or is a pc-relative operand.
    pub fn shows_addresses(&self) -> bool {
        self.has_relocations || self.is_position_independent()
    }

    /// Whether it shows its addresses, but has no static relocations to say which of its numbers are offsets to code.
    pub fn lacks_only_offsets(&self) -> bool {
        self.shows_addresses() && !self.has_relocations
    }

    pub fn role(&self) -> Role {
        let marked = self.dynamic.value(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0);
        // Old linkers do not set `DF_1_PIE`, so an interpreter also marks an executable. A library that has an
        // interpreter, such as libc, is told apart by its `DT_SONAME`.
        let starts = self.interpreter().is_some() && self.dynamic.value(elf::DT_SONAME).is_none();
        if !self.is_position_independent() || marked || starts { Role::Executable } else { Role::Library }
    }

    pub fn interpreter(&self) -> Option<&'a [u8]> {
        self.segment(elf::PT_INTERP).map(|segment| self.contents(segment))
    }

    pub fn segment(&self, kind: ProgramType) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    pub fn contents(&self, segment: &Segment) -> &'a [u8] {
        slice(self.bytes, segment.offset, segment.file_size).unwrap_or_default()
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The loaded sections that have contents, in address order.
    pub fn loaded_sections(&self) -> impl Iterator<Item = &Section<'a>> {
        self.by_address.iter().map(|&index| &self.sections[index as usize])
    }

    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub fn section_at(&self, address: Addr) -> Option<&Section<'a>> {
        let after = self.by_address.partition_point(|&index| self.sections[index as usize].address <= address);
        let section = &self.sections[self.by_address[after.checked_sub(1)?] as usize];
        (address < section.end()).then_some(section)
    }

    /// The file offset of `address`, if one segment loads all `len` bytes there from the file.
    pub fn offset_of(&self, address: Addr, len: u64) -> Option<u64> {
        self.loads().find_map(|load| {
            let inside = address - load.address;
            (inside <= load.file_size && len <= load.file_size - inside).then(|| load.offset + inside)
        })
    }

    pub fn read(&self, address: Addr, len: u64) -> Option<&'a [u8]> {
        slice(self.bytes, self.offset_of(address, len)?, len)
    }

    /// The bytes of a range that is known to lie in a section.
    pub fn code(&self, range: Range<Addr>) -> &'a [u8] {
        self.read(range.start, range.end - range.start).unwrap_or_default()
    }

    /// Reads an unsigned little-endian number of `width` bytes.
    pub fn word(&self, address: Addr, width: u8) -> Option<u64> {
        let mut word = [0; 8];
        word[..width.into()].copy_from_slice(self.read(address, width.into())?);
        Some(u64::from_le_bytes(word))
    }

    /// Parses `.eh_frame`. `starts_at_zero` says that there is code at address 0, as in the embedded runtime, so that
    /// an FDE which starts there is real.
    pub fn frames(&self, starts_at_zero: bool) -> Result<FrameTable<'a>> {
        match self.section(".eh_frame") {
            Some(section) => FrameTable::parse(section.data, section.address, starts_at_zero),
            None => Ok(FrameTable::default()),
        }
    }

    /// Each table of static relocations, with the loaded section that it applies to.
    pub fn static_relocations(&self) -> impl Iterator<Item = (&Section<'a>, &'a [Rela])> {
        self.sections.iter().filter(|section| self.has_relocations && section.is_static_relocations()).filter_map(
            |section| {
                let target = self.sections.get(section.info as usize).filter(|target| target.is_loaded())?;
                Some((target, records(section.data)))
            },
        )
    }
}

pub(super) fn has_lines(sections: &[Section<'_>]) -> bool {
    sections.iter().any(|section| matches!(section.name, b".debug_line" | b".zdebug_line"))
}

/// The header and the sections of a linked file, which need not have any code.
pub fn read_sections(bytes: &[u8]) -> Result<(&FileHeader, Vec<Section<'_>>)> {
    let header = header(bytes)?;
    Ok((header, sections(header, bytes)?))
}

fn header(bytes: &[u8]) -> Result<&FileHeader> {
    ensure!(bytes.starts_with(&elf::ELFMAG), "not an ELF file");
    ensure!(bytes.get(4) != Some(&elf::ELFCLASS32.0), "it is a 32-bit file; rbolt supports only 64-bit ones");
    ensure!(bytes.get(5) != Some(&elf::ELFDATA2MSB.0), "it is big-endian; rbolt supports only little-endian files");
    let header = FileHeader::parse(bytes).ok().filter(|header| header.endian().is_ok());
    let header = header.context("truncated or damaged ELF header")?;
    match header.e_type.get(LE) {
        elf::ET_EXEC | elf::ET_DYN => Ok(header),
        elf::ET_REL => bail!("it is a relocatable object; link it into a program or library first"),
        other => bail!("it is not a program or library (its type is {other:?})"),
    }
}

fn sections<'a>(header: &FileHeader, bytes: &'a [u8]) -> Result<Vec<Section<'a>>> {
    let headers = header.section_headers(LE, bytes).ok().context("truncated or damaged section headers")?;
    ensure!(!headers.is_empty(), "it has no section headers");
    ensure!(headers.len() < 0xfe00, "it has {} sections; the limit is 65,023", headers.len());
    // Go's linker puts the section headers straight after the program headers. patchelf adds one of those without
    // noticing, over the null section header, and so many packaged Go programs have none.
    let program_headers = u64::from(header.e_phnum.get(LE)) * size_of::<ProgramHeader>() as u64;
    let overlap = header.e_phoff.get(LE).saturating_add(program_headers).wrapping_sub(header.e_shoff.get(LE));
    let is_overwritten = (1..=size_of::<SectionHeader>() as u64).contains(&overlap);
    ensure!(
        is_overwritten || headers[0].sh_type.get(LE) == elf::SHT_NULL,
        "its first section header is not the null one"
    );
    let names = headers.get(usize::from(header.e_shstrndx.get(LE).0));
    let names = names.filter(|names| names.sh_type.get(LE) == elf::SHT_STRTAB);
    let names = names.and_then(|names| slice(bytes, names.sh_offset.get(LE), names.sh_size.get(LE)));
    let names = names.context("truncated or missing section names")?;
    consistency::check_names("section", &headers[1..], |header| string_at(names, header.sh_name.get(LE)), bytes)?;
    let rest = headers[1..].iter().map(|header| Section::read(header, names, bytes));
    [Ok(Section::unloaded(b"", elf::SHT_NULL, 0))].into_iter().chain(rest).collect()
}

fn slice(bytes: &[u8], offset: u64, len: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(len).ok()?)
}

fn is_sane(address: Addr, size: u64, alignment: u64) -> bool {
    let aligns = alignment == 0 || (alignment.is_power_of_two() && alignment <= ALIGNMENT_LIMIT);
    address.0 < ADDRESS_LIMIT && size < ADDRESS_LIMIT && aligns
}

impl Segment {
    fn read(header: &ProgramHeader, bytes: &[u8]) -> Result<Self> {
        let segment = Self {
            kind: header.p_type.get(LE),
            flags: header.p_flags.get(LE),
            offset: header.p_offset.get(LE),
            address: Addr(header.p_vaddr.get(LE)),
            physical: Addr(header.p_paddr.get(LE)),
            file_size: header.p_filesz.get(LE),
            memory_size: header.p_memsz.get(LE),
            alignment: header.p_align.get(LE),
        };
        if segment.kind == elf::PT_LOAD {
            let present = segment.file_size == 0 || slice(bytes, segment.offset, segment.file_size).is_some();
            ensure!(present, "truncated: the segment at {} ends beyond the file", segment.address);
            let sane = is_sane(segment.address, segment.memory_size, segment.alignment);
            let sane = sane && segment.file_size <= segment.memory_size && segment.offset < ADDRESS_LIMIT;
            ensure!(sane, "the segment at {} has an unsupported address, size or alignment", segment.address);
        }
        Ok(segment)
    }

    pub fn end(&self) -> Addr {
        self.address + self.memory_size
    }
}

impl<'a> Section<'a> {
    /// An empty section that is not loaded.
    pub fn unloaded(name: &'a [u8], kind: SectionType, alignment: u64) -> Self {
        let (flags, address) = (SectionFlags(0), Addr(0));
        Self { name, kind, flags, address, offset: 0, size: 0, link: 0, info: 0, alignment, entry_size: 0, data: &[] }
    }

    fn read(header: &SectionHeader, names: &'a [u8], bytes: &'a [u8]) -> Result<Self> {
        let mut section = Self {
            name: string_at(names, header.sh_name.get(LE)),
            kind: header.sh_type.get(LE),
            flags: header.sh_flags.get(LE),
            address: Addr(header.sh_addr.get(LE)),
            offset: header.sh_offset.get(LE),
            size: header.sh_size.get(LE),
            link: header.sh_link.get(LE),
            info: header.sh_info.get(LE),
            alignment: header.sh_addralign.get(LE),
            entry_size: header.sh_entsize.get(LE),
            data: &[],
        };
        let name = section.name.as_bstr();
        let sane = is_sane(section.address, section.size, section.alignment) && section.offset < ADDRESS_LIMIT;
        ensure!(sane, "section {name} has an unsupported address, size or alignment");
        if !matches!(section.kind, elf::SHT_NOBITS | elf::SHT_NULL) {
            let data = slice(bytes, section.offset, section.size);
            section.data = data.with_context(|| format!("truncated: section {name} ends beyond the file"))?;
        }
        Ok(section)
    }

    pub fn end(&self) -> Addr {
        self.address + self.size
    }

    pub fn range(&self) -> Range<Addr> {
        self.address..self.end()
    }

    pub fn has(&self, flag: SectionFlags) -> bool {
        self.flags.0 & flag.0 != 0
    }

    pub fn is_loaded(&self) -> bool {
        self.has(elf::SHF_ALLOC)
    }

    pub fn is_code(&self) -> bool {
        self.is_loaded() && self.has(elf::SHF_EXECINSTR) && !self.data.is_empty()
    }

    pub fn is_plt(&self) -> bool {
        self.name.starts_with(b".plt") || self.name == b".iplt"
    }

    pub fn is_static_relocations(&self) -> bool {
        self.kind == elf::SHT_RELA && !self.is_loaded()
    }
}
