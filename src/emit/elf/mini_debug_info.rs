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
use object::{U32, U64};
use rustc_hash::FxHashSet;

use super::companion::{Companion, SymbolTable};
use super::sections::{Output, Sections};
use super::symbols;
use crate::base::{Addr, OutAddr};
use crate::format::debug_sections::is_debug_section;
use crate::place::Layout;
use crate::program::elf::{FileHeader, Image, LE, Section, SectionHeader, Sym, Symbols, records};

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
    let symbols = symbols::update_other(table, sections, layout, text);

    let mut writer = XzWriter::new(Vec::new(), XzOptions::with_preset(PRESET))?;
    writer.write_all(&symbol_file(sections, entry, symbols)?)?;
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

/// An ELF file that holds only these symbols.
fn symbol_file(sections: &Sections<'_>, entry: OutAddr, symbols: SymbolTable) -> Result<Vec<u8>> {
    let mut file = Companion::new(FileHeader { e_entry: U64::new(LE, entry.0), ..*sections.image.header }, &[]);
    for section in sections.order().into_iter().map(|index| &sections.list[index]).filter(|it| it.is_loaded()) {
        let &Output { ref name, kind, flags, address, size, alignment, entry_size, .. } = section;
        let address = Addr(address.0);
        file.mirror(&Section { flags, address, size, entry_size, ..Section::unloaded(name, kind, alignment) });
    }
    file.add_symbols(symbols);
    Ok(file.finish()?.concat())
}
