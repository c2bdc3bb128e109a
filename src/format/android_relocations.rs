//! Android's packed dynamic relocations, which `--pack-dyn-relocs=android` writes.
//!
//! After the magic number, everything is in SLEB128: the number of relocations, the first offset, and then groups. A
//! group has its size and flags, then the fields that its relocations share, and then the other fields of each. Offsets
//! and addends are differences from those of the relocation before.

use gimli::Reader as _;

use crate::base::reader;

pub const DT_ANDROID_RELA: i64 = 0x6000_0011;
pub const DT_ANDROID_RELASZ: i64 = 0x6000_0012;
pub const SHT_ANDROID_RELA: u32 = 0x6000_0002;
/// These are RELR, under the numbers that Android used before that was standard.
pub const DT_ANDROID_RELR: i64 = 0x6fff_e000;
pub const DT_ANDROID_RELRSZ: i64 = 0x6fff_e001;
pub const SHT_ANDROID_RELR: u32 = 0x6fff_ff00;

const MAGIC: &[u8] = b"APS2";
const SHARES_INFO: u64 = 1;
const SHARES_OFFSET_STEP: u64 = 2;
const SHARES_ADDEND: u64 = 4;
const HAS_ADDEND: u64 = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Relocation {
    pub offset: u64,
    /// The symbol in the upper half, and the type in the lower.
    pub info: u64,
    pub addend: i64,
}

/// `None` if the table is damaged. A group can stand for any number of relocations, but each relocates a word of the
/// file, so `file_size` bounds them.
pub fn unpack(table: &[u8], file_size: usize) -> Option<Vec<Relocation>> {
    let mut numbers = reader(table.strip_prefix(MAGIC)?);
    let mut next = || numbers.read_sleb128().ok().map(|number| number as u64);
    let count = next().filter(|&count| count <= file_size as u64 / 8)?;
    let (mut all, mut last) = (Vec::new(), Relocation { offset: next()?, ..Relocation::default() });
    while (all.len() as u64) < count {
        let (size, flags) = (next().filter(|&size| size <= count - all.len() as u64)?, next()?);
        let has = |flag| flags & flag != 0;
        let step = if has(SHARES_OFFSET_STEP) { Some(next()?) } else { None };
        if has(SHARES_INFO) {
            last.info = next()?;
        }
        if !has(HAS_ADDEND) {
            last.addend = 0;
        } else if has(SHARES_ADDEND) {
            last.addend = last.addend.wrapping_add_unsigned(next()?);
        }
        for _ in 0..size {
            last.offset = last.offset.wrapping_add(step.or_else(&mut next)?);
            if !has(SHARES_INFO) {
                last.info = next()?;
            }
            if has(HAS_ADDEND) && !has(SHARES_ADDEND) {
                last.addend = last.addend.wrapping_add_unsigned(next()?);
            }
            all.push(last);
        }
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::put_sleb;

    /// Packs random groups, and gives the table with the relocations that it stands for.
    fn random_table(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<Relocation>) {
        let (mut numbers, mut all, mut last) = (Vec::new(), Vec::new(), Relocation::default());
        for _ in 0..random.usize(..6) {
            let (size, flags, step) = (random.i64(1..9), random.u64(..16), random.i64(-64..64));
            let (has, info, addend) = (|flag| flags & flag != 0, random.i64(..), random.i64(-999..999));
            let shared =
                [(SHARES_OFFSET_STEP, step), (SHARES_INFO, info), (SHARES_ADDEND | HAS_ADDEND, addend - last.addend)];
            numbers.extend([size, flags as i64]);
            numbers.extend(shared.iter().filter(|(bits, _)| flags & bits == *bits).map(|&(_, number)| number));
            for _ in 0..size {
                let mut own = |is_shared: bool, shared: i64, base: i64| {
                    let value = if is_shared { shared } else { random.i64(-9999..9999) };
                    numbers.extend((!is_shared).then_some(value - base));
                    value
                };
                last.offset = last.offset.wrapping_add_signed(own(has(SHARES_OFFSET_STEP), step, 0));
                last.info = own(has(SHARES_INFO), info, 0) as u64;
                last.addend = if has(HAS_ADDEND) { own(has(SHARES_ADDEND), addend, last.addend) } else { 0 };
                all.push(last);
            }
        }
        let mut table = MAGIC.to_vec();
        [all.len() as i64, 0].into_iter().chain(numbers).for_each(|number| put_sleb(&mut table, number));
        (table, all)
    }

    #[test]
    fn tables_unpack_and_damaged_ones_stay_within_bounds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let (mut table, expected) = random_table(&mut random);
            assert_eq!(unpack(&table, 4096), Some(expected));
            assert_eq!(unpack(&table[..table.len() - 1], 4096), None);
            let at = random.usize(..table.len());
            table[at] = random.u8(..);
            assert!(unpack(&table, 4096).is_none_or(|all| all.len() <= 512));
        }
    }
}
