//! Finds the offsets that may denote a function's entry, in a position-independent file without static relocations.
//!
//! In such a file an address of code comes from a dynamic relocation, from a pc-relative operand, or from adding an
//! offset to some other address. The survey sees the first two, and they can be redirected. Nothing marks an offset, and
//! it cannot be changed, so a function that one may denote must keep its address: otherwise it would have two.
//!
//! A number that only happens to fit costs that function's indirect calls one jump.

use object::elf;
use rayon::prelude::*;

use super::data::holds_data;
use super::{How, Reference};
use crate::base::{Addr, FuncId};
use crate::program::elf::{Functions, Image, Symbols};

/// How many of the known addresses of data, going down from a word, are tried as the start of its table. The nearest
/// may be that of one of the table's fields.
const TABLES_TRIED: usize = 3;
/// How many bytes of data one parallel task scans.
const BYTES_PER_TASK: usize = 1 << 18;

/// The addresses that an offset anywhere in the file may count from: the start of the file, and `_GLOBAL_OFFSET_TABLE_`,
/// which the large code model uses. Linkers put that symbol at the start of `.got.plt`, or else of `.got`.
pub fn origins(image: &Image<'_>) -> Vec<Addr> {
    let tables = [".got.plt", ".got"].into_iter().filter_map(|name| Some(image.section(name)?.address));
    let mut origins: Vec<_> =
        tables.chain(image.dynamic.value(elf::DT_PLTGOT).map(Addr)).chain([image.base()]).collect();
    origins.sort_unstable();
    origins.dedup();
    origins
}

/// Reads each 32-bit word of data as an offset from itself, from the tables that it may be part of, and from the
/// [`origins`]. That covers 64-bit offsets too, by their low halves. `bases` are the addresses of data that code takes.
pub fn in_data(image: &Image<'_>, functions: &Functions, bases: &[(Addr, FuncId)]) -> Vec<Reference> {
    let (origins, tables) = (origins(image), table_starts(image, functions, bases));
    let entries = EntryFilter::new(functions);
    let sections: Vec<_> = image.loaded_sections().filter(|section| holds_data(section)).collect();
    let tasks = sections.par_iter().flat_map(|&section| {
        (0..section.data.len()).into_par_iter().step_by(BYTES_PER_TASK).map(move |start| (section, start))
    });
    let found = tasks.flat_map_iter(|(section, start)| {
        let mut references = Vec::new();
        let mut tables_below = tables.partition_point(|&table| table < section.address + start as u64);
        for (bytes, offset) in section.data[start..].windows(4).take(BYTES_PER_TASK).zip(start as u64..) {
            let place = section.address + offset;
            let word = i32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
            let mut count_from = |base: Addr| {
                let target = base.offset(word.into());
                if functions.span.contains(&target)
                    && entries.may_hold(target)
                    && functions.starting_at(target).is_some()
                {
                    references.push(Reference::new(target, place, How::Maybe));
                }
            };
            // A packed record may hold an offset from itself at any address.
            count_from(place);
            if place.0.is_multiple_of(4) {
                tables_below += tables[tables_below..].iter().take_while(|&&table| table <= place).count();
                let nearest = &tables[tables_below.saturating_sub(TABLES_TRIED)..tables_below];
                nearest.iter().chain(&origins).copied().for_each(count_from);
            }
        }
        references
    });
    found.collect()
}

/// A Bloom filter of the functions' entries. In a large file tens of millions of words lead into the code by chance, and
/// this rules most of them out without a miss of the cache.
struct EntryFilter {
    bits: Vec<u64>,
    /// How many of a hash's low bits are dropped to give the number of a bit.
    shift: u32,
}

impl EntryFilter {
    const BITS_PER_FUNCTION: usize = 16;

    fn new(functions: &Functions) -> Self {
        let size = (Self::BITS_PER_FUNCTION * functions.len()).next_power_of_two().max(64);
        let mut filter = Self { bits: vec![0; size / 64], shift: u64::BITS - size.ilog2() };
        for function in functions.all() {
            let bit = filter.bit(function.start);
            filter.bits[bit / 64] |= 1 << (bit % 64);
        }
        filter
    }

    fn bit(&self, address: Addr) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        (address.0.wrapping_mul(GOLDEN_RATIO) >> self.shift) as usize
    }

    fn may_hold(&self, address: Addr) -> bool {
        let bit = self.bit(address);
        self.bits[bit / 64] >> (bit % 64) & 1 == 1
    }
}

/// Every address of data that the program is seen to hold, in order.
fn table_starts(image: &Image<'_>, functions: &Functions, bases: &[(Addr, FuncId)]) -> Vec<Addr> {
    let stored = image.dynamic.relocations(image).filter_map(|relocation| {
        let symbol = image.dynsym.entries.get(relocation.symbol as usize).filter(|_| relocation.symbol != 0);
        Some(symbol.map_or(Some(Addr(0)), Symbols::address)?.offset(relocation.addend))
    });
    let exported = image.dynsym.entries.iter().filter_map(Symbols::address);
    let all = bases.iter().map(|&(base, _)| base).chain(stored).chain(exported);
    let mut starts: Vec<_> = all.filter(|address| !functions.span.contains(address)).collect();
    starts.par_sort_unstable();
    starts.dedup();
    starts
}
