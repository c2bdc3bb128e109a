//! The fields and encodings of the few instructions that rbolt reads by mask or writes.

use crate::base::{Addr, OutAddr};
use crate::ir::{Extend, Reg};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Word(pub u32);

pub const NOP: Word = Word(0xd503_201f);
pub const B: Word = Word(0x1400_0000);
pub const BL: Word = Word(0x9400_0000);

pub fn words(bytes: &[u8]) -> impl Iterator<Item = Word> + Clone {
    bytes.as_chunks().0.iter().map(|&word| Word(u32::from_le_bytes(word)))
}

/// The first instruction of `bytes`, or the permanently undefined one if there are fewer than four bytes.
pub fn first(bytes: &[u8]) -> Word {
    words(bytes).next().unwrap_or(Word(0))
}

pub fn bytes_of(words: &[Word]) -> impl Iterator<Item = u8> {
    words.iter().flat_map(|word| word.0.to_le_bytes())
}

pub fn page(address: Addr) -> Addr {
    Addr(address.0 & !0xfff)
}

impl Word {
    pub fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    pub fn bits(self, low: u32, count: u32) -> u32 {
        self.0 >> low & ((1 << count) - 1)
    }

    pub fn with(self, low: u32, count: u32, value: u32) -> Self {
        let mask = ((1 << count) - 1) << low;
        Self(self.0 & !mask | value << low & mask)
    }

    pub fn rd(self) -> Reg {
        Reg(self.bits(0, 5) as u8)
    }

    pub fn rn(self) -> Reg {
        Reg(self.bits(5, 5) as u8)
    }

    pub fn rm(self) -> Reg {
        Reg(self.bits(16, 5) as u8)
    }

    /// This opcode with the given registers in its Rd, Rn and Rm fields.
    pub fn on(self, rd: Reg, rn: Reg, rm: Reg) -> Self {
        Self(self.0 | u32::from(rd.0) | u32::from(rn.0) << 5 | u32::from(rm.0) << 16)
    }

    pub fn is_adr(self) -> bool {
        self.is(0x9f00_0000, 0x1000_0000)
    }

    pub fn is_adrp(self) -> bool {
        self.is(0x9f00_0000, 0x9000_0000)
    }

    pub fn is_literal_load(self) -> bool {
        self.is(0x3b00_0000, 0x1800_0000)
    }

    pub fn is_load_or_store(self) -> bool {
        self.is(0x0a00_0000, 0x0800_0000)
    }

    /// The offset in bytes, if this is a load or store with an unsigned, scaled offset.
    pub fn memory_offset(self) -> Option<u64> {
        let scale = if self.is(0x0480_0000, 0x0480_0000) { 4 } else { self.bits(30, 2) };
        self.is(0x3b00_0000, 0x3900_0000).then(|| u64::from(self.bits(10, 12)) << scale)
    }

    /// The immediate, if this is a 64-bit `add` of an unshifted immediate.
    pub fn addend(self) -> Option<u64> {
        self.is(0xffc0_0000, 0x9100_0000).then(|| self.bits(10, 12).into())
    }

    /// The lowest bit and the width of the field in which a branch or a literal load keeps its distance, counted in
    /// words.
    fn distance_field(self) -> (u32, u32) {
        match self {
            _ if self.is(0x7c00_0000, 0x1400_0000) => (0, 26),
            _ if self.is(0x7e00_0000, 0x3600_0000) => (5, 14),
            _ => (5, 19),
        }
    }

    /// How many bytes this branch or literal load reaches, both forwards and backwards.
    pub fn reach(self) -> u64 {
        let (_, count) = self.distance_field();
        (2 << count) - 4
    }

    /// What this branch, literal load, `adr` or `adrp` refers to, if it is at `site`.
    pub fn target(self, site: Addr) -> Addr {
        let signed = |value: u32, bits: u32| Extend::signed(bits as u8).apply(value.into());
        if self.is_adr() || self.is_adrp() {
            let distance = signed(self.bits(5, 19) << 2 | self.bits(29, 2), 21);
            return if self.is_adr() { site + distance } else { page(site) + (distance << 12) };
        }
        let (low, count) = self.distance_field();
        site + (signed(self.bits(low, count), count) << 2)
    }

    /// This instruction, changed to refer to `target` when it is at `site`, or `None` if that is out of reach. An
    /// `adrp` refers to the target's page.
    pub fn reaching(self, site: OutAddr, target: OutAddr) -> Option<Self> {
        // The result is checked by decoding it, for which its addresses count as those of an input.
        let (site, target) = (Addr(site.0), Addr(target.0));
        let target = if self.is_adrp() { page(target) } else { target };
        let moved = if self.is_adr() || self.is_adrp() {
            let distance = if self.is_adr() { target - site } else { (target - page(site)) >> 12 } as u32;
            self.with(29, 2, distance).with(5, 19, distance >> 2)
        } else {
            let (low, count) = self.distance_field();
            self.with(low, count, ((target - site) >> 2) as u32)
        };
        (moved.target(site) == target).then_some(moved)
    }
}

pub fn adr(to: Reg) -> Word {
    Word(0x1000_0000 | u32::from(to.0))
}

pub fn adrp(to: Reg) -> Word {
    Word(0x9000_0000 | u32::from(to.0))
}

pub fn add(to: Reg, from: Reg, immediate: u32) -> Word {
    Word(0x9100_0000).on(to, from, Reg(0)).with(10, 12, immediate)
}
