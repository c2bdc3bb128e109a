//! The symbol tables. A moved function's symbol names its new copy, `F.cold.0` its cold part and `F.org.0` its old
//! body.

use std::ops::Range;

use object::elf::{self, SymbolInfo, SymbolOther, SymbolSection};
use object::pod::bytes_of_slice;
use object::{U16, U32, U64};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::companion::SymbolTable;
use super::frame_names::FrameNames;
use super::old_bytes::OldBytes;
use super::sections::{Contents, Sections};
use crate::base::{Addr, OutAddr};
use crate::emit::dwarf::{OLD_SUFFIX, fragment_suffixes};
use crate::optimize::Moved;
use crate::place::Layout;
use crate::program::Program;
use crate::program::elf::{Evidence, Function, LE, Sym, Symbols};
use crate::program::hot_bounds::BOUND_NAMES;
use crate::runtime::Runtime;

struct Updater<'a, 'b> {
    sections: &'a Sections<'b>,
    program: Program<'a>,
    layout: &'a Layout<'a>,
    /// The sections of new code, by their index in the list.
    text: Range<usize>,
}

pub fn update(
    old: &mut OldBytes<'_>,
    sections: &mut Sections<'_>,
    layout: &Layout<'_>,
    frame_names: FrameNames,
    text: Range<usize>,
) {
    let (program, image) = (layout.program, layout.program.image);
    let dynamic = Updater { sections, program, layout, text: text.clone() }.dynsym(&frame_names);
    if !frame_names.aliases.is_empty() {
        sections.list[image.dynsym.section].set_bytes(dynamic);
    } else if !dynamic.is_empty() {
        old.replace(image.sections[image.dynsym.section].address, dynamic);
    }
    for (index, bytes) in frame_names.tables {
        sections.list[index].set_bytes(bytes);
    }
    let updater = Updater { sections, program, layout, text };
    let strings = image.sections[image.symtab.section].link as usize;
    let is_kept = sections.number_of(image.symtab.section) != 0;
    if is_kept
        && !image.symtab.entries.is_empty()
        && image.sections.get(strings).is_some_and(|strings| !strings.is_loaded())
    {
        let (entries, locals, names) = updater.symtab(image.symtab, |function| program.functions.symbols(function));
        let table = &mut sections.list[image.symtab.section];
        table.set_bytes(bytes_of_slice(&entries).to_vec());
        table.info = locals as u32;
        let strings = &mut sections.list[strings];
        (strings.size, strings.contents) = (strings.size + names.len() as u64, Contents::Extended(names));
    }
}

/// Updates a symbol table other than the input's own, whose section indices are the input's.
pub fn update_other(
    table: Symbols<'_>,
    sections: &Sections<'_>,
    layout: &Layout<'_>,
    text: Range<usize>,
) -> SymbolTable {
    let mut by_address: FxHashMap<Addr, Vec<u32>> = FxHashMap::default();
    for (symbol, index) in table.entries.iter().zip(0..) {
        if let Some(address) = Symbols::address(symbol).filter(|_| !table.is_marker(symbol)) {
            by_address.entry(address).or_default().push(index);
        }
    }
    let updater = Updater { sections, program: layout.program, layout, text };
    let (entries, locals, names) =
        updater.symtab(table, |function| by_address.get(&function.start).map_or(&[], Vec::as_slice));
    SymbolTable { entries, locals, strings: [table.strings, &names].concat() }
}

/// Drops `.symtab`, with its strings unless they name sections too.
pub fn remove(sections: &mut Sections<'_>) {
    let names = usize::from(sections.image.header.e_shstrndx.get(LE).0);
    for (index, section) in sections.list.iter_mut().enumerate().filter(|(_, section)| !section.is_loaded()) {
        if section.kind == elf::SHT_SYMTAB || (section.name == b".strtab" && index != names) {
            section.contents = Contents::Dropped;
        }
    }
}

impl Updater<'_, '_> {
    fn dynsym(&self, frame_names: &FrameNames) -> Vec<u8> {
        let table = self.program.image.dynsym;
        let entries = table.entries.iter().map(|symbol| {
            // Other modules take a function's address from its dynamic symbol, so that changes only if all pointers do.
            let is_redirected = Symbols::address(symbol).is_some_and(|address| self.layout.map.is_redirected(address));
            self.updated(table, symbol, is_redirected).unwrap_or(*symbol)
        });
        let aliases = frame_names.aliases.iter().map(|alias| alias.symbol(table));
        bytes_of_slice(&entries.chain(aliases).collect::<Vec<_>>()).to_vec()
    }

    /// The entries of the new `.symtab`, how many of them are local, and the names to append to its string table.
    /// `symbols_of` gives the indices in `table` of a function's symbols.
    fn symtab<'t>(
        &self,
        table: Symbols<'_>,
        symbols_of: impl Fn(&Function) -> &'t [u32],
    ) -> (Vec<Sym>, usize, Vec<u8>) {
        // The linker kept `.L` labels only for the static relocations, which the output does not have.
        let kept = table
            .entries
            .par_iter()
            .filter(|symbol| !(table.is_marker(symbol) && table.name(symbol).starts_with(b".L")));
        let kept = kept.filter(|symbol| !self.is_overwritten(table, symbol));
        let (mut entries, globals): (Vec<_>, Vec<_>) = kept
            .filter_map(|symbol| self.updated(table, symbol, true))
            .partition(|symbol| symbol.st_bind() == elf::STB_LOCAL);

        // Growing would leave the smaller buffers resident, while spare capacity is never touched.
        let mut names = Vec::with_capacity(2 * table.strings.len());
        let mut add = |name: &[&[u8]], range: Range<OutAddr>, section: u16| {
            entries.push(Sym {
                st_name: U32::new(LE, (table.strings.len() + names.len()) as u32),
                st_info: SymbolInfo::new(elf::STB_LOCAL, elf::STT_FUNC),
                st_other: SymbolOther(0),
                st_shndx: U16::new(LE, SymbolSection(section)),
                st_value: U64::new(LE, range.start.0),
                st_size: U64::new(LE, range.end - range.start),
            });
            name.iter().for_each(|part| names.extend_from_slice(part));
            names.push(0);
        };
        for (moved, unit) in
            self.layout.map.moved().iter().flat_map(|moved| moved.units().map(move |unit| (moved, unit)))
        {
            let function = self.program.functions.get(self.program.survey.units.leader(unit));
            let symbols = symbols_of(function).iter().filter_map(|&symbol| table.entries.get(symbol as usize));
            let symbols = symbols.filter(|symbol| !self.is_go_bound(symbol));
            // Of several names for one address, symbolizers take the last.
            let Some(symbol) =
                symbols.rev().min_by_key(|symbol| (!Symbols::is_function(symbol), symbol.st_bind() == elf::STB_LOCAL))
            else {
                continue;
            };
            let name = table.name(symbol);
            let overwritten = self.layout.old_code.overwritten.overlapping(function.range()).first();
            let end = overwritten.map_or(function.end, |span| span.start.max(function.start));
            let left = function.start.in_output()..end.in_output();
            if !left.is_empty() {
                add(&[name, OLD_SUFFIX.as_bytes()], left, self.sections.number_of(symbol.st_shndx.get(LE).0.into()));
            }
            for (range, suffix) in moved.ranges().skip(1).zip(fragment_suffixes(moved)).filter(|_| unit == moved.unit) {
                add(&[name, suffix.as_bytes()], range.clone(), self.section_at(range.start));
            }
        }
        for (name, offset, size) in self.layout.runtime.into_iter().flat_map(Runtime::functions) {
            let start = self.layout.regions.runtime.start + offset;
            add(&[b"__", name], start..start + size, self.section_at(start));
        }
        let hook = self.layout.regions.hook.clone();
        if !hook.is_empty() {
            add(&[b"__rbolt_hugify"], hook.clone(), self.section_at(hook.start));
        }
        let locals = entries.len();
        if self.layout.bounds.is_some() {
            entries.extend(globals.into_iter().filter(|symbol| !table.is_named(symbol, &BOUND_NAMES)));
            let hot = self.layout.hot_range();
            for (name, bound) in BOUND_NAMES.into_iter().zip([hot.start, hot.end]) {
                entries.push(Sym {
                    st_name: U32::new(LE, (table.strings.len() + names.len()) as u32),
                    st_info: SymbolInfo::new(elf::STB_WEAK, elf::STT_NOTYPE),
                    st_shndx: U16::new(LE, elf::SHN_ABS),
                    st_value: U64::new(LE, bound.0),
                    ..Sym::default()
                });
                names.extend(name.iter().chain(&[0]));
            }
        } else {
            entries.extend(globals);
        }
        (entries, locals, names)
    }

    /// Whether a symbol names overwritten code and cannot follow it. Mapping symbols such as `$x` stay, since they only
    /// say that code is there.
    fn is_overwritten(&self, table: Symbols<'_>, symbol: &Sym) -> bool {
        let overwritten = &self.layout.old_code.overwritten;
        let Some(address) = Symbols::address(symbol).filter(|&it| overwritten.contains(it)) else { return false };
        let is_name = symbol.st_type() != elf::STT_SECTION && !table.is_marker(symbol);
        let is_in_code = self
            .program
            .image
            .sections
            .get(usize::from(symbol.st_shndx.get(LE).0))
            .is_some_and(|it| it.range().contains(&address));
        is_name && is_in_code && self.named(table, symbol).is_none()
    }

    /// The number of the section that holds the new code at this address.
    fn section_at(&self, address: OutAddr) -> u16 {
        let index = self.text.clone().rfind(|&index| self.sections.list[index].address <= address);
        let in_old_text = || {
            self.program.image.sections.iter().position(|it| it.is_code() && address - it.address.in_output() < it.size)
        };
        self.sections.number_of(index.or_else(in_old_text).unwrap_or(0))
    }

    /// Go's linker makes `runtime.text` a function of no size. Go's tools count every address in its tables from there.
    fn is_go_bound(&self, symbol: &Sym) -> bool {
        symbol.st_size.get(LE) == 0 && Symbols::address(symbol).is_some_and(|it| self.program.image.go.holds(it))
    }

    /// The moved unit whose entry this symbol names. An untyped label on a function that has a symbol of its own
    /// names none, because it may mark the bound of a range.
    fn named(&self, table: Symbols<'_>, symbol: &Sym) -> Option<&Moved> {
        let address = Symbols::address(symbol)?;
        let function = self.program.functions.get(self.program.functions.starting_at(address)?);
        let is_label = symbol.st_type() == elf::STT_NOTYPE && !table.is_marker(symbol);
        let names_it = !self.is_go_bound(symbol)
            && (Symbols::is_function(symbol) || (is_label && function.evidence != Evidence::Symbol));
        self.layout.map.moved_at(address).filter(|_| {
            names_it && self.program.unit_at(address).is_some_and(|unit| self.program.entry(unit) == address)
        })
    }

    /// The symbol as the output has it, or `None` if its section has been dropped. If `follows_code`, the symbol of a
    /// moved function names the new copy.
    fn updated(&self, table: Symbols<'_>, symbol: &Sym, follows_code: bool) -> Option<Sym> {
        let index = symbol.st_shndx.get(LE);
        if index == elf::SHN_UNDEF || index.is_reserved() {
            return Some(*symbol);
        }
        let (mut updated, index) = (*symbol, usize::from(index.0));
        if let Some(moved) = self.named(table, symbol).filter(|_| follows_code)
            && let Some(mut range) = moved.ranges().next()
        {
            // Other modules must enter through an instrumented function's check.
            if !std::ptr::eq(table.entries, self.program.image.dynsym.entries) {
                range.start = moved.start();
            }
            updated.st_value.set(LE, range.start.0);
            updated.st_size.set(LE, range.end - range.start);
            updated.st_shndx.set(LE, SymbolSection(self.section_at(range.start)));
            return Some(updated);
        }
        let (old, number) = (self.program.image.sections.get(index)?, self.sections.number_of(index));
        // The linker gives symbols such as __ehdr_start to the first section, though they lie before it.
        if old.range().contains(&Addr(symbol.st_value.get(LE))) {
            updated.st_value.set(
                LE,
                symbol.st_value.get(LE).wrapping_add(self.sections.list[index].address - old.address.in_output()),
            );
        }
        updated.st_shndx.set(LE, SymbolSection(number));
        (number != 0).then_some(updated)
    }
}
