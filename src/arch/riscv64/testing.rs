//! The unit tests' assembly language, for RISC-V.

use super::instruction::opcode::*;
use super::instruction::{I, Word, addi};
use super::{A0, A1, RA, RiscV64, T1, ZERO};
use crate::arch::testing::{self, Asm, Dialect, Encodable, Register, linked, plain};
use crate::ir::{LinkKind, Reg};

pub const DIALECT: Dialect =
    Dialect { arch: &RiscV64, assemble, return_address: gimli::RiscV::RA, pointer_relocation: object::elf::R_RISCV_64 };

fn assemble(asm: Asm) -> Vec<Encodable> {
    const A2: Reg = Reg(12);
    let x = |register| if register == Register::A { A0 } else { A1 };
    let word = |word: Word| plain(&word.0.to_le_bytes());
    let link = |kind, word: Word, to| linked(kind, &word.0.to_le_bytes(), to);
    let branch =
        |condition, left, right, to| link(testing::BRANCH, Word::new(BRANCH, condition, ZERO, left, right), to);
    let address = |to, of| {
        let pair = [Word::new(AUIPC, 0, to, ZERO, ZERO), addi(to, to, 0)].map(|word| word.0.to_le_bytes());
        linked(LinkKind::Operand { field: 0 }, pair.as_flattened(), of)
    };
    match asm {
        Asm::Label(_) => vec![],
        Asm::Nop => vec![word(addi(ZERO, ZERO, 0))],
        Asm::Clear(register) => vec![word(addi(x(register), ZERO, 0))],
        Asm::Add(register, value) => vec![word(addi(x(register), x(register), value.into()))],
        Asm::Subtract(to, from) => vec![word(Word(Word::new(OP, 0, x(to), x(to), x(from)).0 | 1 << 30))],
        Asm::Copy(to, from) => vec![word(addi(x(to), x(from), 0))],
        Asm::Load(to, base) => vec![word(Word::new(LOAD, 3, x(to), x(base), ZERO))],
        Asm::Store(value, base) => vec![word(Word::new(STORE, 3, ZERO, x(base), x(value)))],
        Asm::Address(to, of) => vec![address(x(to), of)],
        Asm::Jump(to) => vec![link(LinkKind::Jump, Word::new(JAL, 0, ZERO, ZERO, ZERO), to)],
        Asm::Call(to) => vec![link(LinkKind::Call, Word::new(JAL, 0, RA, ZERO, ZERO), to)],
        Asm::BranchIfZero(register, to) => vec![branch(0, x(register), ZERO, to)],
        Asm::BranchIfEqual(left, right, to) => vec![branch(0, x(left), x(right), to)],
        Asm::BranchIfBelow(left, right, to) => vec![branch(6, x(left), x(right), to)],
        Asm::BranchIfAbove(register, limit, to) => {
            vec![word(addi(T1, ZERO, limit.into())), branch(6, T1, x(register), to)]
        }
        Asm::JumpThroughTable(table) => vec![
            address(A2, table),
            word(Word::new(OP_IMM, 1, A0, A0, ZERO).with(I, 2)), // slli a0, a0, 2
            word(Word::new(OP, 0, A0, A0, A2)),                  // add a0, a0, a2
            word(Word::new(LOAD, 2, A0, A0, ZERO)),              // lw a0, 0(a0)
            word(Word::new(OP, 0, A0, A0, A2)),                  // add a0, a0, a2
            word(Word::new(JALR, 0, ZERO, A0, ZERO)),            // jr a0
        ],
        Asm::JumpToRegister(register) => vec![word(Word::new(JALR, 0, ZERO, x(register), ZERO))],
        Asm::Return => vec![word(Word::new(JALR, 0, ZERO, RA, ZERO))],
        // The first of the opcodes that are left to vendors.
        Asm::Invalid => vec![word(Word(0x0b))],
    }
}
