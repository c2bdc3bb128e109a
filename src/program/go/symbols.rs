//! Symbols for the Go functions of a stripped file, whose runtime still has every name and size.

use object::elf::{self, SymbolSection};

use crate::program::elf::{Image, LE, Sym, Symbols};

/// The dynamic symbols, and then one for each Go function.
pub struct RecoveredSymbols {
    entries: Vec<Sym>,
    strings: Vec<u8>,
}

impl RecoveredSymbols {
    /// `None` if the file has a symbol table, or no Go code that is supported.
    pub fn of(image: &Image<'_>) -> Option<Self> {
        let module = image.go.module().filter(|_| image.symtab.entries.is_empty())?;
        let mut entries = vec![Sym::default()];
        entries.extend(image.dynsym.entries.iter().skip(1));
        let mut strings = [image.dynsym.strings, &[0]].concat();
        let sections: Vec<_> = image.sections.iter().zip(0..).filter(|(section, _)| section.is_code()).collect();
        for function in module.functions() {
            let entry = function.entry();
            let Some(&(_, section)) = sections.iter().find(|it| it.0.range().contains(&entry)) else { continue };
            let mut symbol = Sym::default();
            symbol.st_name.set(LE, strings.len() as u32);
            symbol.set_st_info(elf::STB_GLOBAL, elf::STT_FUNC);
            symbol.st_shndx.set(LE, SymbolSection(section));
            symbol.st_value.set(LE, entry.0);
            symbol.st_size.set(LE, function.range().map_or(0, |range| range.end - entry));
            entries.push(symbol);
            strings.extend(function.name().iter().chain(&[0]));
        }
        Some(Self { entries, strings })
    }

    pub fn table(&self) -> Symbols<'_> {
        Symbols { entries: &self.entries, strings: &self.strings, section: 0 }
    }
}
