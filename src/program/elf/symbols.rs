//! A symbol table, read on demand.

use std::ops::Range;

use object::elf::{self, SectionType, SymbolBind, SymbolSection};

use super::{LE, Section, Sym, records};
use crate::base::{Addr, string_at};

#[derive(Default, Clone, Copy)]
pub struct Symbols<'a> {
    pub entries: &'a [Sym],
    pub strings: &'a [u8],
    /// The index of the table's section, or 0 if the file itself has no such table.
    pub section: usize,
}

impl<'a> Symbols<'a> {
    pub fn find(sections: &[Section<'a>], kind: SectionType) -> Self {
        let found = sections.iter().enumerate().find(|(_, section)| section.kind == kind);
        found.map_or_else(Self::default, |(section, table)| Self {
            entries: records(table.data),
            strings: sections.get(table.link as usize).map_or(&[], |strings| strings.data),
            section,
        })
    }

    pub fn name(&self, symbol: &Sym) -> &'a [u8] {
        string_at(self.strings, symbol.st_name.get(LE))
    }

    /// Whether the symbol has one of `names`. Over a whole table this is quicker than [`Symbols::name`], because it
    /// does not scan for the end of each name.
    pub fn is_named(&self, symbol: &Sym, names: &[&[u8]]) -> bool {
        let rest = self.strings.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
        names.iter().any(|name| rest.starts_with(name) && rest.get(name.len()) == Some(&0))
    }

    /// Whether the file takes part in clang's cross-library control-flow integrity.
    pub fn has_cfi_check(&self) -> bool {
        self.entries.iter().any(|symbol| self.is_named(symbol, &[b"__cfi_check"]))
    }

    /// The rest of a symbol's name, if it starts with `prefix`.
    pub fn name_after(&self, symbol: &Sym, prefix: &[u8]) -> Option<&'a [u8]> {
        let rest = self.strings.get(symbol.st_name.get(LE) as usize..)?.strip_prefix(prefix)?;
        Some(string_at(rest, 0))
    }

    /// The address of a symbol that is defined in a section, and is not thread-local.
    pub fn address(symbol: &Sym) -> Option<Addr> {
        let section = symbol.st_shndx.get(LE);
        let defined = section != elf::SHN_UNDEF && !section.is_reserved() && symbol.st_type() != elf::STT_TLS;
        defined.then(|| Addr(symbol.st_value.get(LE)))
    }

    pub fn is_function(symbol: &Sym) -> bool {
        matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC)
    }

    /// Each mapping symbol's address, with true if data starts there (`$d`) and false if code does (`$x`).
    pub fn mapping_symbols(&self) -> impl Iterator<Item = (Addr, bool)> {
        self.entries.iter().filter(|symbol| symbol.st_type() == elf::STT_NOTYPE).filter_map(|symbol| {
            let is_data = match self.strings.get(symbol.st_name.get(LE) as usize..)? {
                [b'$', b'd', 0 | b'.', ..] => true,
                // On RISC-V the name may go on to spell an instruction set.
                [b'$', b'x', ..] => false,
                _ => return None,
            };
            Some((Self::address(symbol)?, is_data))
        })
    }

    /// Whether the symbol is nameless, an assembler's `.L` label or a mapping symbol. None of those marks a function.
    pub fn is_marker(&self, symbol: &Sym) -> bool {
        let name = self.strings.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
        symbol.st_type() == elf::STT_NOTYPE && matches!(name, [] | [0 | b'$', ..] | [b'.', b'L', ..])
    }
}

/// A symbol table that is made in memory, for a file that lacks the one that is wanted.
pub struct OwnedSymbols {
    entries: Vec<Sym>,
    strings: Vec<u8>,
}

impl OwnedSymbols {
    /// Starts with the symbols of `table`, which may be empty.
    pub fn extending(table: Symbols<'_>) -> Self {
        let mut entries = vec![Sym::default()];
        entries.extend(table.entries.iter().skip(1));
        Self { entries, strings: [table.strings, &[0]].concat() }
    }

    pub fn add_function(&mut self, name: &[u8], binding: SymbolBind, section: u16, code: Range<Addr>) {
        let mut symbol = Sym::default();
        symbol.st_name.set(LE, self.strings.len() as u32);
        symbol.set_st_info(binding, elf::STT_FUNC);
        symbol.st_shndx.set(LE, SymbolSection(section));
        symbol.st_value.set(LE, code.start.0);
        symbol.st_size.set(LE, code.end - code.start);
        self.entries.push(symbol);
        self.strings.extend(name.iter().chain(&[0]));
    }

    pub fn table(&self) -> Symbols<'_> {
        Symbols { entries: &self.entries, strings: &self.strings, section: 0 }
    }
}
