//! The RISC-V instruction formats. A compressed instruction is expanded to the 32-bit one that it stands for, so that
//! the rest of this target deals only with those.

use super::{RA, SP, ZERO};
use crate::base::Addr;
use crate::ir::{Extend, Reg};

pub mod opcode {
    pub const LOAD: u32 = 0x03;
    pub const LOAD_FP: u32 = 0x07;
    pub const MISC_MEM: u32 = 0x0f;
    pub const OP_IMM: u32 = 0x13;
    pub const AUIPC: u32 = 0x17;
    pub const OP_IMM_32: u32 = 0x1b;
    pub const STORE: u32 = 0x23;
    pub const STORE_FP: u32 = 0x27;
    pub const AMO: u32 = 0x2f;
    pub const OP: u32 = 0x33;
    pub const LUI: u32 = 0x37;
    pub const OP_32: u32 = 0x3b;
    pub const FUSED: [u32; 4] = [0x43, 0x47, 0x4b, 0x4f];
    pub const OP_FP: u32 = 0x53;
    pub const OP_V: u32 = 0x57;
    pub const BRANCH: u32 = 0x63;
    pub const JALR: u32 = 0x67;
    pub const JAL: u32 = 0x6f;
    pub const SYSTEM: u32 = 0x73;
    pub const OP_VE: u32 = 0x77;
}
use opcode::*;

/// A 32-bit instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Word(pub u32);

#[derive(Debug, Clone, Copy)]
pub struct Instruction {
    pub word: Word,
    pub len: u8,
}

/// All zeros, which the ISA defines to trap at any instruction length.
pub const ILLEGAL: Word = Word(0);
/// Stands for an instruction that is cut short, or is longer than 32 bits.
const UNSUPPORTED: Word = Word(u32::MAX);
/// Stands for a compressed instruction of a later extension, which does not change control flow. It cannot be mistaken
/// for a real one, because no 32-bit opcode ends in the bits 00.
pub const OPAQUE: Word = Word(4);

pub fn first(bytes: &[u8]) -> Instruction {
    match *bytes {
        [a, b, ..] if a & 3 != 3 => Instruction { word: expand(Word(u16::from_le_bytes([a, b]).into())), len: 2 },
        [a, b, c, d, ..] => Instruction { word: Word(u32::from_le_bytes([a, b, c, d])), len: 4 },
        _ => Instruction { word: UNSUPPORTED, len: bytes.len().clamp(1, 2) as u8 },
    }
}

pub fn instructions(bytes: &[u8], address: Addr) -> impl Iterator<Item = (Addr, Instruction)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let (addr, instruction) =
            (address + offset as u64, first(bytes.get(offset..).filter(|rest| !rest.is_empty())?));
        offset += usize::from(instruction.len);
        Some((addr, instruction))
    })
}

/// Where an immediate's bits are in an instruction. Each run of bits has its lowest bit in the instruction, its width,
/// and its lowest bit in the number. The first run holds the sign.
pub type Layout = &'static [(u32, u32, u32)];

pub const I: Layout = &[(20, 12, 0)];
pub const S: Layout = &[(25, 7, 5), (7, 5, 0)];
pub const B: Layout = &[(31, 1, 12), (7, 1, 11), (25, 6, 5), (8, 4, 1)];
pub const U: Layout = &[(12, 20, 12)];
pub const J: Layout = &[(31, 1, 20), (12, 8, 12), (20, 1, 11), (21, 10, 1)];
pub const CB: Layout = &[(12, 1, 8), (5, 2, 6), (2, 1, 5), (10, 2, 3), (3, 2, 1)];
pub const CJ: Layout = &[(12, 1, 11), (8, 1, 10), (9, 2, 8), (6, 1, 7), (7, 1, 6), (2, 1, 5), (11, 1, 4), (3, 3, 1)];

impl Word {
    pub fn new(opcode: u32, funct3: u32, rd: Reg, rs1: Reg, rs2: Reg) -> Self {
        Self(opcode | u32::from(rd.0) << 7 | funct3 << 12 | u32::from(rs1.0) << 15 | u32::from(rs2.0) << 20)
    }

    pub fn bits(self, low: u32, count: u32) -> u32 {
        self.0 >> low & ((1 << count) - 1)
    }

    pub fn opcode(self) -> u32 {
        self.bits(0, 7)
    }

    pub fn funct3(self) -> u32 {
        self.bits(12, 3)
    }

    pub fn rd(self) -> Reg {
        Reg(self.bits(7, 5) as u8)
    }

    pub fn rs1(self) -> Reg {
        Reg(self.bits(15, 5) as u8)
    }

    pub fn rs2(self) -> Reg {
        Reg(self.bits(20, 5) as u8)
    }

    pub fn is_addi(self) -> bool {
        (self.opcode(), self.funct3()) == (OP_IMM, 0)
    }

    #[inline]
    fn unsigned(self, layout: Layout) -> i64 {
        layout.iter().map(|&(at, width, low)| i64::from(self.bits(at, width)) << low).sum()
    }

    #[inline]
    pub fn immediate(self, layout: Layout) -> i64 {
        Extend::signed((layout[0].1 + layout[0].2) as u8).apply(self.unsigned(layout) as u64) as i64
    }

    /// Stores as many of the value's bits as the layout has.
    #[inline]
    pub fn with(self, layout: Layout, value: i64) -> Self {
        Self(layout.iter().fold(self.0, |word, &(at, width, low)| {
            let mask = (1 << width) - 1;
            word & !(mask << at) | ((value >> low) as u32 & mask) << at
        }))
    }

    #[inline]
    pub fn holding(self, layout: Layout, value: i64) -> Option<Self> {
        Some(self.with(layout, value)).filter(|word| word.immediate(layout) == value)
    }
}

pub fn addi(to: Reg, from: Reg, value: i64) -> Word {
    Word::new(OP_IMM, 0, to, from, ZERO).with(I, value)
}

fn expand(half: Word) -> Word {
    let (rd, rs2) = (half.rd(), Reg(half.bits(2, 5) as u8));
    // The three-bit fields name x8 to x15.
    let (high, low) = (Reg(8 + half.bits(7, 3) as u8), Reg(8 + half.bits(2, 3) as u8));
    let small = half.immediate(&[(12, 1, 5), (2, 5, 0)]);
    let immediate = |opcode, funct3, to, from, value| Word::new(opcode, funct3, to, from, ZERO).with(I, value);
    let store = |opcode, funct3, base, from, offset| Word::new(opcode, funct3, ZERO, base, from).with(S, offset);
    let word_offset = || half.unsigned(&[(5, 1, 6), (10, 3, 3), (6, 1, 2)]);
    let double_offset = || half.unsigned(&[(5, 2, 6), (10, 3, 3)]);
    let fp = |integer: u32| if half.bits(14, 1) == 0 { integer | 4 } else { integer };
    match (half.bits(0, 2), half.bits(13, 3)) {
        _ if half.0 == 0 => ILLEGAL,
        (0, 0) => addi(low, SP, half.unsigned(&[(7, 4, 6), (11, 2, 4), (5, 1, 3), (6, 1, 2)])),
        (0, 1 | 3) => immediate(fp(LOAD), 3, low, high, double_offset()),
        (0, 2) => immediate(LOAD, 2, low, high, word_offset()),
        (0, 5 | 7) => store(fp(STORE), 3, high, low, double_offset()),
        (0, 6) => store(STORE, 2, high, low, word_offset()),
        (1, 0) => addi(rd, rd, small),
        (1, 1) => immediate(OP_IMM_32, 0, rd, rd, small),
        (1, 2) => addi(rd, ZERO, small),
        (1, 3) if rd == SP => addi(SP, SP, half.immediate(&[(12, 1, 9), (3, 2, 7), (5, 1, 6), (2, 1, 5), (6, 1, 4)])),
        (1, 3) if small != 0 => Word::new(LUI, 0, rd, ZERO, ZERO).with(U, small << 12),
        (1, 4) => match (half.bits(10, 2), half.bits(12, 1), half.bits(5, 2)) {
            (0, ..) => immediate(OP_IMM, 5, high, high, small & 63),
            (1, ..) => immediate(OP_IMM, 5, high, high, small & 63 | 0x400),
            (2, ..) => immediate(OP_IMM, 7, high, high, small),
            (_, wide, 0) => Word(Word::new([OP, OP_32][wide as usize], 0, high, high, low).0 | 1 << 30),
            (_, 0, logic) => Word::new(OP, [0, 4, 6, 7][logic as usize], high, high, low),
            (_, _, 1) => Word::new(OP_32, 0, high, high, low),
            _ => OPAQUE,
        },
        (1, 5) => Word(JAL).with(J, half.immediate(CJ)),
        (1, 6 | 7) => Word::new(BRANCH, half.bits(13, 1), ZERO, high, ZERO).with(B, half.immediate(CB)),
        (2, 0) => immediate(OP_IMM, 1, rd, rd, small & 63),
        (2, 1 | 3) => immediate(fp(LOAD), 3, rd, SP, half.unsigned(&[(2, 3, 6), (12, 1, 5), (5, 2, 3)])),
        (2, 2) => immediate(LOAD, 2, rd, SP, half.unsigned(&[(2, 2, 6), (12, 1, 5), (4, 3, 2)])),
        (2, 4) => match (half.bits(12, 1), rd, rs2) {
            (0, _, ZERO) => Word::new(JALR, 0, ZERO, rd, ZERO),
            (0, ..) => addi(rd, rs2, 0),
            (_, ZERO, ZERO) => immediate(SYSTEM, 0, ZERO, ZERO, 1),
            (_, _, ZERO) => Word::new(JALR, 0, RA, rd, ZERO),
            _ => Word::new(OP, 0, rd, rd, rs2),
        },
        (2, 5 | 7) => store(fp(STORE), 3, SP, rs2, half.unsigned(&[(7, 3, 6), (10, 3, 3)])),
        (2, 6) => store(STORE, 2, SP, rs2, half.unsigned(&[(7, 2, 6), (9, 4, 2)])),
        _ => OPAQUE,
    }
}
