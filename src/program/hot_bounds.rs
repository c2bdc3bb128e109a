//! `__hot_start` and `__hot_end`, by which a program finds its hot code, usually to remap it onto huge pages.
//!
//! The program declares them weak, so the linker has left its references null. They are filled in all together or
//! not at all, since one bound without the other is worse than neither.

use std::ops::Range;

use object::elf;

use super::elf::{Image, LE, Sym, Symbols};
use crate::arch::Relocation;
use crate::base::Addr;
use crate::options::Options;

pub const BOUND_NAMES: [&[u8]; 2] = [b"__hot_start", b"__hot_end"];

/// The references to the bounds. Each has the index of the bound that it means.
#[derive(Default)]
pub struct Bounds {
    /// Null words, with their widths.
    pub words: Vec<(Addr, u8, usize)>,
    /// The addends of the dynamic relocations that look a bound up.
    pub addends: Vec<(Addr, usize)>,
    /// Some reference has a form that cannot be filled in, so none is.
    pub stay_null: bool,
}

/// The index in the table of each bound that is weak and undefined.
fn declared(table: Symbols<'_>) -> [Option<u32>; 2] {
    let is_open = |symbol: &Sym| symbol.st_shndx.get(LE) == elf::SHN_UNDEF;
    BOUND_NAMES
        .map(|name| table.entries.iter().position(|it| is_open(it) && table.name(it) == name).map(|it| it as u32))
}

impl Bounds {
    /// `None` if the output is not to have bounds.
    pub fn find(image: &Image<'_>, options: &Options) -> Option<Self> {
        let table = image.symtab;
        let has_own =
            || table.entries.iter().any(|it| Symbols::address(it).is_some() && table.is_named(it, &BOUND_NAMES));
        let wanted = options.has_hot_text() && !has_own();
        wanted.then(|| Self::references(image).unwrap_or(Self { stay_null: true, ..Self::default() }))
    }

    fn references(image: &Image<'_>) -> Option<Self> {
        let (mut bounds, [in_code, imported]) = (Self::default(), [image.symtab, image.dynsym].map(declared));
        if [in_code, imported] == [[None; 2]; 2] {
            return Some(bounds);
        }
        image.has_relocations.then_some(())?;
        let which = |symbols: [Option<u32>; 2], symbol: u32| symbols.iter().position(|&it| it == Some(symbol));
        let is_in_got = |place: Addr| image.section_at(place).is_some_and(|it| it.name.starts_with(b".got"));
        let (mut relocated, mut has_slot) = (Vec::new(), [false; 2]);
        let lazy = image.dynamic.lazy.entries.iter().map(|rela| rela.r_sym(LE, false));
        lazy.into_iter().all(|symbol| which(imported, symbol).is_none()).then_some(())?;
        for it in image.dynamic.relocations(image) {
            let Some(bound) = which(imported, it.symbol) else { continue };
            (it.addend == 0).then_some(())?;
            bounds.addends.push((it.addend_at, bound));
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
            (!image.is_position_independent() && image.word(place, width) == Some(0)).then_some(())?;
            bounds.words.push((place, width, bound));
        }
        Some(bounds)
    }

    /// Whether the program will see them.
    pub fn are_used(&self) -> bool {
        !self.words.is_empty() || !self.addends.is_empty()
    }

    /// The words that will change. Code that holds one is not what it seems, and must not be folded.
    pub fn places(&self) -> impl Iterator<Item = Addr> {
        self.words.iter().map(|&(place, ..)| place)
    }

    pub fn give_up_beyond_reach(&mut self, hot: &Range<Addr>) {
        if self.words.iter().any(|&(_, width, _)| width < 8) && i32::try_from(hot.end.0).is_err() {
            *self = Self { stay_null: true, ..Self::default() };
        }
    }
}
