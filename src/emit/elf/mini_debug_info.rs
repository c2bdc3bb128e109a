//! Updates MiniDebugInfo: an xz-compressed ELF file with a symbol table, which a stripped file carries in a section so
//! that debuggers can name its functions.
//!
//! The inner file is written afresh. Its section headers mirror the output's loaded sections, without contents, and
//! its symbols follow the code as those of `.symtab` do.

use std::io::{Read, Write};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use lzma_rust2::{XzOptions, XzReader, XzWriter};
use object::elf::{self, SymbolSection};
use object::read::elf::{FileHeader as _, SectionHeader as _};
use object::{U32, U64, bytes_of, bytes_of_slice};
use rustc_hash::FxHashSet;

use super::sections::{Contents, Output, Sections};
use super::symbols;
use crate::base::OutAddr;
use crate::format::debug_sections::is_debug_section;
use crate::place::Layout;
use crate::program::elf::{FileHeader, Image, LE, SectionHeader, Sym, Symbols, records};

pub const SECTION: &str = ".gnu_debugdata";

/// The most memory that the inner file, or its decoder, may take. It keeps a damaged section from exhausting memory.
const SIZE_LIMIT: u32 = 1 << 30;
/// The highest of xz's fast presets. The default one takes about three times the memory.
const PRESET: u32 = 3;

/// `text` has the indices of the sections of new code, and `entry` is the output's entry point.
pub fn update(sections: &mut Sections<'_>, layout: &Layout<'_>, text: Range<usize>, entry: OutAddr) -> Result<()> {
    let image = layout.program.image;
    let found = image.sections.iter().position(|it| it.name == SECTION.as_bytes() && !it.data.is_empty());
    let Some(index) = found else { return Ok(()) };
    ensure!(!image.sections[index].is_loaded(), "it is loaded");
    let mut file = Vec::new();
    let reader = XzReader::new_mem_limit(image.sections[index].data, true, SIZE_LIMIT / 1024);
    reader.take(SIZE_LIMIT.into()).read_to_end(&mut file).context("it cannot be decompressed")?;
    ensure!(file.len() < SIZE_LIMIT as usize, "it is too large");

    let (mut entries, mut strings) = read_symbols(&file, image)?;
    add_moved_exports(&mut entries, &mut strings, layout);
    let table = Symbols { entries: &entries, strings: &strings, section: 0 };
    let (entries, locals, added_names) = symbols::update_other(table, sections, layout, text);
    strings.extend(added_names);

    let mut writer = XzWriter::new(Vec::new(), XzOptions::with_preset(PRESET))?;
    writer.write_all(&symbol_file(sections, entry, &entries, locals, strings))?;
    sections.list[index].set_bytes(writer.finish()?);
    Ok(())
}

/// The inner file's symbols and their strings. The section indices are changed to those of `image`.
fn read_symbols(file: &[u8], image: &Image<'_>) -> Result<(Vec<Sym>, Vec<u8>)> {
    let header = FileHeader::parse(file).context("it holds no ELF file")?;
    let (headers, named) = (header.section_headers(LE, file)?, header.sections(LE, file)?);
    let has_dwarf = headers.iter().any(|it| named.section_name(LE, it).is_ok_and(is_debug_section));
    ensure!(!has_dwarf, "it holds DWARF as well as symbols");
    let table = headers.iter().find(|it| it.sh_type(LE) == elf::SHT_SYMTAB).context("it has no symbol table")?;
    let strings = headers.get(table.sh_link(LE) as usize).context("its symbols have no names")?.data(LE, file)?;

    let counterpart = |inner: &SectionHeader| {
        let name = named.section_name(LE, inner).ok()?;
        image.sections.iter().position(|it| it.is_loaded() && it.name == name && it.address.0 == inner.sh_addr(LE))
    };
    let counterparts: Vec<_> = headers.iter().map(counterpart).collect();
    let mut entries = Vec::new();
    for mut symbol in records::<Sym>(table.data(LE, file)?).iter().copied() {
        let index = symbol.st_shndx.get(LE);
        if index != elf::SHN_UNDEF && !index.is_reserved() {
            let Some(outer) = counterparts.get(usize::from(index.0)).copied().flatten() else {
                ensure!(!Symbols::is_function(&symbol), "it describes another file");
                continue;
            };
            symbol.st_shndx.set(LE, SymbolSection(outer as u16));
        }
        entries.push(symbol);
    }
    Ok((entries, strings.to_vec()))
}

/// MiniDebugInfo usually leaves out what `.dynsym` names. But a dynamic symbol often stays at its function's old entry,
/// so each exported function that has moved needs a symbol here too.
fn add_moved_exports(entries: &mut Vec<Sym>, strings: &mut Vec<u8>, layout: &Layout<'_>) {
    let exports = layout.program.image.dynsym;
    let function_address = |symbol: &Sym| Symbols::address(symbol).filter(|_| Symbols::is_function(symbol));
    let named: FxHashSet<_> = entries.iter().filter_map(function_address).collect();
    for export in exports.entries {
        if function_address(export).is_some_and(|it| !named.contains(&it) && layout.map.moved_at(it).is_some()) {
            entries.push(Sym { st_name: U32::new(LE, strings.len() as u32), ..*export });
            strings.extend(exports.name(export).iter().chain(&[0]));
        }
    }
}

/// An ELF file that holds only these symbols. Loaded sections come first in the output, so they have the same numbers.
fn symbol_file(sections: &Sections<'_>, entry: OutAddr, entries: &[Sym], locals: usize, strings: Vec<u8>) -> Vec<u8> {
    let loaded: Vec<_> =
        sections.order().into_iter().map(|index| &sections.list[index]).filter(|it| it.is_loaded()).collect();
    // The null section and the loaded ones are followed by the symbols, their names, and the sections' names.
    let (strings_number, names_number) = (loaded.len() + 2, loaded.len() + 3);
    let symtab = Output {
        link: strings_number as u32,
        info: locals as u32,
        entry_size: size_of::<Sym>() as u64,
        ..Output::unloaded(".symtab", elf::SHT_SYMTAB, 8, bytes_of_slice(entries).to_vec())
    };
    let strtab = Output::unloaded(".strtab", elf::SHT_STRTAB, 1, strings);
    let mut shstrtab = Output::unloaded(".shstrtab", elf::SHT_STRTAB, 1, Vec::new());
    let (mut names, mut name_offsets) = (vec![0], Vec::new());
    for section in loaded.iter().copied().chain([&symtab, &strtab, &shstrtab]) {
        name_offsets.push(names.len() as u32);
        names.extend(section.name.iter().chain(&[0]));
    }
    shstrtab.set_bytes(names);

    let mut file = vec![0; size_of::<FileHeader>()];
    let mut headers = vec![0; size_of::<SectionHeader>()];
    for (section, name) in loaded.into_iter().chain([&symtab, &strtab, &shstrtab]).zip(name_offsets) {
        let (kind, link, info, bytes) = match &section.contents {
            Contents::New(bytes) if !section.is_loaded() => (section.kind, section.link, section.info, &bytes[..]),
            _ => (elf::SHT_NOBITS, 0, 0, &[][..]),
        };
        headers.extend(bytes_of(&SectionHeader {
            sh_name: U32::new(LE, name),
            sh_type: U32::new(LE, kind),
            sh_flags: U64::new(LE, elf::SectionFlags(section.flags.0 & !elf::SHF_INFO_LINK.0)),
            sh_addr: U64::new(LE, section.address.0),
            sh_offset: U64::new(LE, file.len() as u64),
            sh_size: U64::new(LE, section.size),
            sh_link: U32::new(LE, link),
            sh_info: U32::new(LE, info),
            sh_addralign: U64::new(LE, section.alignment),
            sh_entsize: U64::new(LE, section.entry_size),
        }));
        file.extend(bytes);
        file.resize(file.len().next_multiple_of(8), 0);
    }

    let mut header = *sections.image.header;
    // gdb finds no symbol by its address unless the two files have the same entry point.
    header.e_entry.set(LE, entry.0);
    header.e_phoff.set(LE, 0);
    header.e_phnum.set(LE, 0);
    header.e_shoff.set(LE, file.len() as u64);
    header.e_shnum.set(LE, names_number as u16 + 1);
    header.e_shstrndx.set(LE, SymbolSection(names_number as u16));
    file[..size_of::<FileHeader>()].copy_from_slice(bytes_of(&header));
    file.extend(headers);
    file
}
