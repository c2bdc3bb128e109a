//! `__hot_start` and `__hot_end`, the symbols by which a program finds its hot code, usually to remap it onto huge
//! pages.
//!
//! The program declares them weak, so the linker has resolved its references to 0. rbolt fills in all of those
//! references or none, since one bound without the other is worse than neither.

use std::ops::Range;

use object::elf;

use super::elf::{Image, LE, Sym, Symbols};
use crate::arch::Relocation;
use crate::base::{Addr, OutAddr};
use crate::options::Options;

pub const BOUND_NAMES: [&[u8]; 2] = [b"__hot_start", b"__hot_end"];

/// The references to the two symbols. The last field of each is an index into [`BOUND_NAMES`].
#[derive(Default)]
pub struct Bounds {
    /// The words that the linker left as 0, each as its address and its width in bytes.
    pub words: Vec<(Addr, u8, usize)>,
    /// The address of the addend of each dynamic relocation against one of the symbols.
    pub addends: Vec<(Addr, usize)>,
    /// Whether some reference has a form that cannot be filled in, so that all must stay 0.
    pub stay_null: bool,
}

/// The index in `table` of each of the two symbols, if it is there and undefined.
fn declared(table: Symbols<'_>) -> [Option<u32>; 2] {
    let is_undefined = |symbol: &Sym| symbol.st_shndx.get(LE) == elf::SHN_UNDEF;
    BOUND_NAMES
        .map(|name| table.entries.iter().position(|it| is_undefined(it) && table.name(it) == name).map(|it| it as u32))
}

impl Bounds {
    /// Finds the references. Returns `None` if the options ask for no bounds, or the program defines the symbols
    /// itself.
    pub fn find(image: &Image<'_>, options: &Options) -> Option<Self> {
        let table = image.symtab;
        let has_own =
            || table.entries.iter().any(|it| Symbols::address(it).is_some() && table.is_named(it, &BOUND_NAMES));
        let wanted = options.has_hot_text() && !has_own();
        wanted.then(|| Self::references(image).unwrap_or(Self { stay_null: true, ..Self::default() }))
    }

    /// Returns `None` if some reference cannot be filled in.
    fn references(image: &Image<'_>) -> Option<Self> {
        let (mut bounds, [in_code, imported]) = (Self::default(), [image.symtab, image.dynsym].map(declared));
        if [in_code, imported] == [[None; 2]; 2] {
            return Some(bounds);
        }
        if !image.has_relocations {
            return None;
        }
        let which = |symbols: [Option<u32>; 2], symbol: u32| symbols.iter().position(|&it| it == Some(symbol));
        let is_in_got = |place: Addr| image.section_at(place).is_some_and(|it| it.name.starts_with(b".got"));
        let (mut relocated, mut has_slot) = (Vec::new(), [false; 2]);
        if image.dynamic.lazy.entries.iter().any(|rela| which(imported, rela.r_sym(LE, false)).is_some()) {
            return None;
        }
        for it in image.dynamic.relocations(image) {
            let Some(bound) = which(imported, it.symbol) else { continue };
            if it.addend != 0 {
                return None;
            }
            bounds.addends.push((it.addend_at?, bound));
            relocated.push(it.place);
            has_slot[bound] |= is_in_got(it.place);
        }
        for rela in image.static_relocations().flat_map(|(_, list)| list) {
            let Some(bound) = which(in_code, rela.r_sym(LE, false)) else { continue };
            let (place, addend) = (Addr(rela.r_offset.get(LE)), rela.r_addend.get(LE));
            let (place, width) = match image.arch.relocation(rela.r_type(LE, false)) {
                _ if relocated.contains(&place) => continue,
                Relocation::Absolute(width) if addend == 0 => (place, width),
                Relocation::Relaxable if image.word(place, 4) == Some(0) => (place, 4),
                Relocation::Relaxable | Relocation::Harmless if has_slot[bound] => continue,
                Relocation::Relaxable => {
                    let slot = place.offset(i64::from(image.word(place, 4)? as i32).wrapping_sub(addend));
                    (is_in_got(slot).then_some(slot)?, 8)
                }
                _ => return None,
            };
            if image.is_position_independent() || image.word(place, width) != Some(0) {
                return None;
            }
            bounds.words.push((place, width, bound));
        }
        Some(bounds)
    }

    /// Whether any reference will be filled in.
    pub fn are_used(&self) -> bool {
        !self.words.is_empty() || !self.addends.is_empty()
    }

    /// The addresses of the words that will be filled in. Two functions that hold such words may look identical now and
    /// differ afterwards, so identical-code folding must leave them alone.
    pub fn places(&self) -> impl Iterator<Item = Addr> {
        self.words.iter().map(|&(place, ..)| place)
    }

    /// Leaves all references 0 if one is only 32 bits wide, and the hot code ends too high for it.
    pub fn give_up_beyond_reach(&mut self, hot: &Range<OutAddr>) {
        if self.words.iter().any(|&(_, width, _)| width < 8) && i32::try_from(hot.end.0).is_err() {
            *self = Self { stay_null: true, ..Self::default() };
        }
    }
}
