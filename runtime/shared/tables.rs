//! Reads what [`super::format`] describes.

use super::format::Field;

#[derive(Clone, Copy)]
pub struct Tables<'a>(pub &'a [u8]);

pub struct Function {
    pub index: usize,
    pub start: u64,
    name: usize,
}

/// A reader for LEB128 numbers, such as those of a unit's description.
pub struct Numbers<'a>(pub &'a [u8]);

fn long(bytes: &[u8], offset: usize) -> u64 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
}

fn short(bytes: &[u8], offset: usize) -> usize {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_le_bytes(*word) as usize)
}

impl<'a> Tables<'a> {
    pub fn get(self, field: Field) -> u64 {
        long(self.0, field as usize * 8)
    }

    pub fn list(self, field: Field) -> &'a [u8] {
        self.0.get(self.get(field) as usize..long(self.0, field as usize * 8 + 8) as usize).unwrap_or(&[])
    }

    /// Searches a list of 16-byte entries that each start with an address, for the last whose address is at most
    /// `address`.
    fn search(self, field: Field, address: u64) -> Option<(usize, &'a [u8; 16])> {
        let entries = self.list(field).as_chunks::<16>().0;
        let index = entries.partition_point(|entry| long(entry, 0) <= address).checked_sub(1)?;
        Some((index, entries.get(index)?))
    }

    pub fn function_count(self) -> usize {
        self.list(Field::Functions).len() / 16
    }

    pub fn function(self, index: usize) -> Function {
        let list = self.list(Field::Functions);
        Function { index, start: long(list, index * 16), name: short(list, index * 16 + 12) }
    }

    pub fn function_at(self, address: u64) -> Option<Function> {
        self.function_if_at(self.search(Field::Functions, address)?.0, address)
    }

    /// The function with this index, if it holds the address.
    pub fn function_if_at(self, index: usize, address: u64) -> Option<Function> {
        let (function, size) = (self.function(index), short(self.list(Field::Functions), index * 16 + 8));
        (address.wrapping_sub(function.start) < size as u64).then_some(function)
    }

    pub fn name(self, function: &Function) -> &'a [u8] {
        let (names, next) = (self.list(Field::Names), function.index + 1);
        let end = if next < self.function_count() { self.function(next).name } else { names.len() };
        names.get(function.name..end.saturating_sub(1)).unwrap_or(&[])
    }

    /// The old address for an entry point of new code. Any other address is returned unchanged.
    pub fn original(self, address: u64) -> u64 {
        self.search(Field::EntryPoints, address)
            .filter(|(_, entry)| long(*entry, 0) == address)
            .map_or(address, |(_, entry)| long(entry, 8))
    }

    pub fn site_count(self) -> usize {
        self.list(Field::Sites).len() / 8
    }

    pub fn site(self, index: usize) -> u64 {
        long(self.list(Field::Sites), index * 8)
    }

    pub fn slot_count(self) -> usize {
        if self.get(Field::Version) < 3 { self.site_count() } else { self.get(Field::Slots) as usize }
    }

    /// The index among the counters of each pair's key.
    pub fn pairs(self) -> impl Iterator<Item = usize> {
        let count = self.slot_count() + self.get(Field::Overflow) as usize;
        (self.get(Field::Counters) as usize..).step_by(2).take(count)
    }

    /// For each unit, the indices of its counters, and its description.
    pub fn units(self) -> impl Iterator<Item = (core::ops::Range<usize>, Numbers<'a>)> {
        let (units, descriptions) = (self.list(Field::Units), self.list(Field::Descriptions));
        (8..units.len()).step_by(8).map(move |next| {
            (
                short(units, next - 8)..short(units, next),
                Numbers(descriptions.get(short(units, next - 4)..short(units, next + 4)).unwrap_or(&[])),
            )
        })
    }
}

impl Numbers<'_> {
    /// Reads a LEB128 number. Returns its value, and how many bits it was encoded in.
    fn bits(&mut self) -> (u64, u32) {
        let (mut value, mut shift) = (0, 0_u32);
        while let Some(&byte) = self.0.split_off_first() {
            value |= u64::from(byte & 0x7f).wrapping_shl(shift);
            shift = shift.saturating_add(7);
            if byte < 0x80 {
                break;
            }
        }
        (value, shift)
    }

    /// Reads the length of a list. Each item takes at least a byte, so the length is capped at the bytes that remain,
    /// which bounds loops over a damaged file.
    pub fn count(&mut self) -> usize {
        (self.unsigned() as usize).min(self.0.len())
    }

    pub fn unsigned(&mut self) -> u64 {
        self.bits().0
    }

    pub fn signed(&mut self) -> i64 {
        let (value, bits) = self.bits();
        let spare = 64_u32.saturating_sub(bits);
        (value as i64).wrapping_shl(spare).wrapping_shr(spare)
    }
}
