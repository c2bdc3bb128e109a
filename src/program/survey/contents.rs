//! What the file's tables say about its bytes before any are decoded: which words point to code, and which bytes among
//! the code are data.

use object::elf;
use rustc_hash::FxHashMap;

use crate::base::{Addr, RangeSet};
use crate::program::elf::{Functions, Image, LE, Section, Symbols};

/// The words in data that hold an address of code when the program starts.
pub struct CodePointers<'a> {
    image: &'a Image<'a>,
    functions: &'a Functions,
    /// The addresses that linkers name `__executable_start` and `_end`.
    image_bounds: [Addr; 2],
    /// The value of each pointer that the loader relocates, by its address. A position-independent file has no other
    /// pointers.
    relocated: FxHashMap<Addr, Addr>,
}

impl<'a> CodePointers<'a> {
    pub fn new(image: &'a Image<'a>, functions: &'a Functions) -> Self {
        let mut pointers =
            Self { image, functions, image_bounds: [image.base(), image.end()], relocated: FxHashMap::default() };
        for relocation in image.dynamic.relocations(image) {
            let base = match relocation.symbol {
                0 if relocation.kind == image.arch.facts().relative_relocation => Some(Addr(0)),
                0 => None,
                symbol => image.dynsym.entries.get(symbol as usize).and_then(Symbols::address),
            };
            if let Some(value) =
                base.map(|base| base.offset(relocation.addend)).filter(|&it| pointers.concerns_code(it))
            {
                pointers.relocated.insert(relocation.place, value);
            }
        }
        pointers
    }

    /// Whether `address` lies in the code, or is one that programs use as a bound of the code.
    pub fn concerns_code(&self, address: Addr) -> bool {
        let span = &self.functions.span;
        (span.start..=span.end).contains(&address) || self.image_bounds.contains(&address)
    }

    /// The address of code that the word at `place` holds. In a fixed-address file the word may be a number that only
    /// looks like an address.
    pub fn at(&self, place: Addr) -> Option<Addr> {
        if self.image.is_position_independent() {
            return self.relocated.get(&place).copied();
        }
        let value = self.image.word(place, 8)?;
        Some(Addr(value)).filter(|&value| self.concerns_code(value))
    }

    /// The pointers that the loader relocates, each as its place and its value, in no order.
    pub fn relocated(&self) -> impl Iterator<Item = (Addr, Addr)> {
        self.relocated.iter().map(|(&place, &value)| (place, value))
    }
}

/// The bytes in executable sections that a mapping symbol marks as data.
pub fn data_in_code(image: &Image<'_>) -> RangeSet {
    let mut markers: Vec<_> = image.symtab.mapping_symbols().collect();
    // Where `$d` and `$x` share an address, sort `$d` first, so that the data is empty.
    markers.sort_unstable_by_key(|&(address, is_data)| (address, !is_data));
    let mut ranges = Vec::new();
    for (index, &(start, is_data)) in markers.iter().enumerate() {
        if let Some(section) = image.section_at(start).filter(|section| is_data && section.is_code()) {
            ranges.push(start..markers.get(index + 1).map_or(section.end(), |next| next.0.min(section.end())));
        }
    }
    ranges.into_iter().collect()
}

/// The bytes in executable sections that a symbol declares to be an object.
pub fn objects_in_code(image: &Image<'_>) -> RangeSet {
    let symbols = image.symtab.entries.iter().chain(image.dynsym.entries);
    let objects = symbols.filter(|symbol| symbol.st_type() == elf::STT_OBJECT).filter_map(|symbol| {
        let start = Symbols::address(symbol)?;
        let section = image.sections.get(usize::from(symbol.st_shndx.get(LE).0)).filter(|it| Section::is_code(it))?;
        section.range().contains(&start).then(|| start..start + symbol.st_size.get(LE).min(section.end() - start))
    });
    objects.collect()
}
