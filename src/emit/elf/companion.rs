//! Writes an ELF file that describes the output and holds none of its code or data: a separate debug file, or the inner
//! file of MiniDebugInfo.
//!
//! Its first sections mirror the output's loaded ones, which come first there too. So a symbol has the same section
//! number in both files.

use std::borrow::Cow;

use anyhow::{Context, Result};
use object::elf::{self, SectionFlags, SymbolSection};
use object::{U32, U64, bytes_of, bytes_of_slice};

use crate::program::elf::{FileHeader, LE, ProgramHeader, Section, SectionHeader, Sym};

/// A symbol table that has been updated for the output.
#[derive(Default)]
pub struct SymbolTable {
    pub entries: Vec<Sym>,
    /// How many of the entries are local.
    pub locals: usize,
    pub strings: Vec<u8>,
}

pub struct Companion<'a> {
    /// The file's bytes so far, in order, after its headers.
    pieces: Vec<Cow<'a, [u8]>>,
    size: u64,
    header: FileHeader,
    segments: Vec<ProgramHeader>,
    sections: Vec<SectionHeader>,
    names: Vec<u8>,
}

impl<'a> Companion<'a> {
    /// `header` and `segments` are the output's. gdb finds no symbol by its address unless the two files have the same
    /// entry point.
    pub fn new(header: FileHeader, segments: &[ProgramHeader]) -> Self {
        let size = (size_of::<FileHeader>() + size_of_val(segments)) as u64;
        let mut companion = Self {
            pieces: Vec::new(),
            size,
            header,
            segments: segments.into(),
            sections: Vec::new(),
            names: Vec::new(),
        };
        companion.add(&Section::unloaded(b"", elf::SHT_NULL, 0), Cow::default());
        companion.sections[0].sh_offset.set(LE, 0);
        companion
    }

    /// Adds one of the output's loaded sections. Only a note keeps its contents, because the build-id is one.
    pub fn mirror(&mut self, section: &Section<'a>) {
        if section.kind == elf::SHT_NOTE && !section.data.is_empty() {
            return self.add(section, section.data.into());
        }
        let flags = SectionFlags(section.flags.0 & !elf::SHF_INFO_LINK.0);
        self.add(&Section { kind: elf::SHT_NOBITS, flags, link: 0, info: 0, ..*section }, Cow::default());
    }

    pub fn add(&mut self, section: &Section<'_>, bytes: Cow<'a, [u8]>) {
        let size = if section.kind == elf::SHT_NOBITS { section.size } else { bytes.len() as u64 };
        if !bytes.is_empty() {
            self.pad(section.alignment.clamp(1, 8));
        }
        self.sections.push(SectionHeader {
            sh_name: U32::new(LE, self.names.len() as u32),
            sh_type: U32::new(LE, section.kind),
            sh_flags: U64::new(LE, section.flags),
            sh_addr: U64::new(LE, section.address.0),
            sh_offset: U64::new(LE, self.size),
            sh_size: U64::new(LE, size),
            sh_link: U32::new(LE, section.link),
            sh_info: U32::new(LE, section.info),
            sh_addralign: U64::new(LE, section.alignment),
            sh_entsize: U64::new(LE, section.entry_size),
        });
        self.names.extend(section.name.iter().chain(&[0]));
        self.append(bytes);
    }

    fn append(&mut self, bytes: Cow<'a, [u8]>) {
        self.size += bytes.len() as u64;
        self.pieces.push(bytes);
    }

    fn pad(&mut self, alignment: u64) {
        self.append(vec![0; (self.size.next_multiple_of(alignment) - self.size) as usize].into());
    }

    pub fn add_symbols(&mut self, SymbolTable { entries, locals, strings }: SymbolTable) {
        let table = Section {
            link: self.sections.len() as u32 + 1,
            info: locals as u32,
            entry_size: size_of::<Sym>() as u64,
            ..Section::unloaded(b".symtab", elf::SHT_SYMTAB, 8)
        };
        self.add(&table, bytes_of_slice(&entries).to_vec().into());
        self.add(&Section::unloaded(b".strtab", elf::SHT_STRTAB, 1), strings.into());
    }

    /// The whole file, in pieces.
    pub fn finish(mut self) -> Result<Vec<Cow<'a, [u8]>>> {
        const NAMES: &[u8] = b".shstrtab";
        let names = [&self.names, NAMES, &[0]].concat();
        self.add(&Section::unloaded(NAMES, elf::SHT_STRTAB, 1), names.into());
        self.pad(8);
        let count = u16::try_from(self.sections.len()).ok().filter(|&count| count < 0xff00);
        let count = count.context("it has too many sections")?;

        let Self { mut header, mut segments, sections, mut pieces, size, .. } = self;
        let headers_size = (size_of::<FileHeader>() + size_of_val(&segments[..])) as u64;
        segments.iter_mut().for_each(|segment| empty_segment(segment, &sections, headers_size));
        header.e_phoff.set(LE, if segments.is_empty() { 0 } else { size_of::<FileHeader>() as u64 });
        header.e_phnum.set(LE, segments.len() as u16);
        header.e_shoff.set(LE, size);
        header.e_shnum.set(LE, count);
        header.e_shstrndx.set(LE, SymbolSection(count - 1));
        pieces.insert(0, [bytes_of(&header), bytes_of_slice(&segments)].concat().into());
        pieces.push(bytes_of_slice(&sections).to_vec().into());
        Ok(pieces)
    }
}

/// Leaves a segment its addresses, from which debuggers and profilers work out where a file has been loaded. Only the
/// headers and the notes are in the file.
fn empty_segment(segment: &mut ProgramHeader, sections: &[SectionHeader], headers_size: u64) {
    let (address, size) = (segment.p_vaddr.get(LE), segment.p_filesz.get(LE));
    let note = sections.iter().find(|it| it.sh_type.get(LE) == elf::SHT_NOTE && it.sh_addr.get(LE) == address);
    let (offset, size) = match (segment.p_type.get(LE), note) {
        (elf::PT_PHDR, _) => (size_of::<FileHeader>() as u64, size),
        (elf::PT_LOAD, _) if segment.p_offset.get(LE) == 0 => (0, size.min(headers_size)),
        (elf::PT_NOTE | elf::PT_GNU_PROPERTY, Some(first)) => (first.sh_offset.get(LE), size),
        _ => (address % segment.p_align.get(LE).clamp(1, 4096), 0),
    };
    segment.p_offset.set(LE, offset);
    segment.p_filesz.set(LE, size);
}
