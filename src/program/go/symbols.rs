//! Symbols for the Go functions of a stripped file, whose runtime still has every name and size.

use object::elf;

use crate::program::elf::{Image, OwnedSymbols};

/// The dynamic symbols, and then one for each Go function. `None` if the file has a symbol table, or no Go code that is
/// supported.
pub fn recover_symbols(image: &Image<'_>) -> Option<OwnedSymbols> {
    let module = image.go.module().filter(|_| image.symtab.entries.is_empty())?;
    let mut symbols = OwnedSymbols::extending(image.dynsym);
    let sections: Vec<_> = image.sections.iter().zip(0..).filter(|(section, _)| section.is_code()).collect();
    for function in module.functions() {
        let entry = function.entry();
        let Some(&(_, section)) = sections.iter().find(|it| it.0.range().contains(&entry)) else { continue };
        symbols.add_function(function.name(), elf::STB_GLOBAL, section, function.range().unwrap_or(entry..entry));
    }
    Some(symbols)
}
