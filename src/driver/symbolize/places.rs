//! Gives the function, file and line at an address, from DWARF or else from symbols.

use std::ops::Range;

use addr2line::Context;
use bstr::ByteSlice;
use object::elf;

use crate::base::{Reader, string_at};
use crate::format::debug_sections::DebugSections;
use crate::program::elf::{LE, Symbols, read_sections};

/// One level of a chain of inlined calls.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFrame {
    /// The function's name, which may be mangled.
    pub function: Option<String>,
    /// The source file, and the line in it.
    pub place: Option<(String, u32)>,
}

pub struct Places<'a> {
    context: Option<Context<Reader<'a>>>,
    /// Sorted by start. Each name is a string table and an offset in it.
    functions: Vec<(Range<u64>, &'a [u8], u32)>,
}

impl<'a> Places<'a> {
    /// The symbols come from all of `files`.
    pub fn new(dwarf: Option<&'a DebugSections<'a>>, files: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut functions = Vec::new();
        for (_, sections) in files.filter_map(|bytes| read_sections(bytes).ok()) {
            for table in [elf::SHT_SYMTAB, elf::SHT_DYNSYM].map(|kind| Symbols::find(&sections, kind)) {
                // This takes in the undefined symbols by which an output names its fragments for `dladdr`.
                let named = table.entries.iter().filter(|it| Symbols::is_function(it) && it.st_value.get(LE) != 0);
                functions.extend(named.filter(|it| it.st_size.get(LE) != 0).map(|symbol| {
                    let start = symbol.st_value.get(LE);
                    (start..start.saturating_add(symbol.st_size.get(LE)), table.strings, symbol.st_name.get(LE))
                }));
            }
        }
        functions.sort_by_key(|function| function.0.start);
        Self { context: dwarf.and_then(|it| Context::from_dwarf(it.dwarf("").ok()?).ok()), functions }
    }

    /// The innermost frame comes first. Split DWARF is not read, so it gives only a line.
    pub fn at(&self, address: u64) -> Vec<SourceFrame> {
        let mut frames = Vec::new();
        let mut found = self.context.as_ref().and_then(|it| it.find_frames(address).skip_all_loads().ok());
        while let Some(frame) = found.as_mut().and_then(|found| found.next().ok().flatten()) {
            frames.push(SourceFrame {
                function: frame.function.map(|it| it.name.to_string_lossy().into_owned()),
                place: frame.location.and_then(|it| Some((it.file?.to_owned(), it.line?))),
            });
        }
        match frames.last_mut() {
            Some(outermost) => outermost.function = outermost.function.take().or_else(|| self.symbol_at(address)),
            None => frames.extend(self.symbol_at(address).map(|it| SourceFrame { function: Some(it), place: None })),
        }
        frames
    }

    fn symbol_at(&self, address: u64) -> Option<String> {
        let before = &self.functions[..self.functions.partition_point(|function| function.0.start <= address)];
        let &(_, strings, name) = before.last().filter(|function| address < function.0.end)?;
        Some(string_at(strings, name).to_str_lossy().into_owned())
    }
}
