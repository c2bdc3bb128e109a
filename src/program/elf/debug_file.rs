//! The separate debug file of a stripped program, whose symbols stand in for those that were stripped.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use object::elf::{self, SymbolSection};
use rustc_hash::FxHashMap;

use super::image::has_lines;
use super::{Image, LE, Section, Sym, Symbols, consistency, read_sections};
use crate::base::Input;
use crate::format::debug_file::{Found, Identity, has_dwarf};
use crate::options::DebugFileSearch;

pub struct DebugFile {
    pub path: PathBuf,
    pub bytes: Input,
    pub(super) has_lines: bool,
    /// Its symbols, with the section indices of the program.
    symbols: Vec<Sym>,
    /// Where their names are in `bytes`.
    strings: Range<usize>,
}

impl DebugFile {
    /// Finds the debug file of `image`, which was read from `path`. A line is added to `refused` for each file that is
    /// passed over.
    pub fn find(
        image: &Image<'_>,
        path: &Path,
        search: &DebugFileSearch,
        refused: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        if has_dwarf(image.bytes) {
            let named = search.file.iter().map(|file| file.display());
            refused.extend(named.map(|file| format!("{file}: {} has debug information of its own", path.display())));
            return Ok(None);
        }
        Identity::of(image.bytes).find(path, search, refused, |found| Self::read(found, image))
    }

    fn read(Found { path, bytes }: Found, image: &Image<'_>) -> Result<Self> {
        let (header, sections) = read_sections(&bytes)?;
        ensure!(header.e_machine.get(LE) == image.header.e_machine.get(LE), "it is for another processor");
        consistency::check_offsets(&sections)?;
        let counterparts = counterparts(&sections, image)?;

        let table = Symbols::find(&sections, elf::SHT_SYMTAB);
        let (mut symbols, mut strings) = (Vec::new(), 0..0);
        if table.entries.len() > 1 {
            let names = sections.get(sections[table.section].link as usize).filter(|it| it.kind == elf::SHT_STRTAB);
            let names = names.context("its symbols have no names")?;
            consistency::check_names("symbol", table.entries, |symbol| table.name(symbol), &bytes)?;
            strings = names.offset as usize..(names.offset + names.size) as usize;
            symbols.extend(table.entries.iter().filter_map(|symbol| renumbered(symbol, &counterparts)));
        }
        ensure!(!symbols.is_empty() || has_dwarf(&bytes), "it has neither symbols nor debug information");
        Ok(Self { path, has_lines: has_lines(&sections), bytes, symbols, strings })
    }

    pub fn symbols(&self) -> Symbols<'_> {
        Symbols { entries: &self.symbols, strings: &self.bytes[self.strings.clone()], section: 0 }
    }
}

/// For each section of a debug file, the index of the same loaded section in the program. The two must have the same
/// code. Other sections may differ, because patchelf moves the dynamic tables.
fn counterparts(sections: &[Section<'_>], image: &Image<'_>) -> Result<Vec<Option<u16>>> {
    let loaded = image.sections.iter().zip(0..).filter(|(section, _)| section.is_loaded());
    let indices: FxHashMap<_, u16> = loaded.map(|(it, index)| ((it.name, it.address, it.size), index)).collect();
    let counterpart = |section: &Section<'_>| {
        let index = indices.get(&(section.name, section.address, section.size)).filter(|_| section.is_loaded());
        let is_code = section.is_loaded() && section.has(elf::SHF_EXECINSTR) && section.size > 0;
        let name = section.name.as_bstr();
        ensure!(index.is_some() || !is_code, "it describes another program, whose {name} has other addresses");
        Ok(index.copied())
    };
    sections.iter().map(counterpart).collect()
}

/// `None` if the program does not have the symbol's section.
fn renumbered(symbol: &Sym, counterparts: &[Option<u16>]) -> Option<Sym> {
    let (mut symbol, index) = (*symbol, symbol.st_shndx.get(LE));
    if index != elf::SHN_UNDEF && !index.is_reserved() {
        symbol.st_shndx.set(LE, SymbolSection((*counterparts.get(usize::from(index.0))?)?));
    }
    Some(symbol)
}
