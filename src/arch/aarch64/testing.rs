//! The unit tests' assembly language, for AArch64.

use super::words::{B, BL, NOP, Word, add, adrp, bytes_of};
use super::{AArch64, SP};
use crate::arch::testing::{Asm, BRANCH, Dialect, Encodable, Register, linked, plain};
use crate::ir::{LinkKind, Reg};

pub const DIALECT: Dialect = Dialect {
    arch: &AArch64,
    assemble,
    return_address: gimli::AArch64::X30,
    pointer_relocation: object::elf::R_AARCH64_ABS64,
};

fn assemble(asm: Asm) -> Vec<Encodable> {
    let x = |register: Register| Reg(register as u8);
    let (none, zero) = (Reg(0), SP);
    let word = |opcode, rd, rn, rm| plain(&Word(opcode).on(rd, rn, rm).0.to_le_bytes());
    let link = |kind, word: Word, to| linked(kind, &word.0.to_le_bytes(), to);
    let branch = |condition: u32, to| link(BRANCH, Word(0x5400_0000 | condition), to);
    let compare = |left, right| word(0xeb00_0000, zero, x(left), x(right));
    let address = |to, of| {
        let pair: Vec<u8> = bytes_of(&[adrp(to), add(to, to, 0)]).collect();
        linked(LinkKind::Operand { field: 0 }, &pair, of)
    };
    match asm {
        Asm::Label(_) => vec![],
        Asm::Nop => vec![plain(&NOP.0.to_le_bytes())],
        Asm::Clear(register) => vec![word(0xd280_0000, x(register), none, none)],
        Asm::Add(register, value) => vec![plain(&add(x(register), x(register), value.into()).0.to_le_bytes())],
        Asm::Subtract(to, from) => vec![word(0xcb00_0000, x(to), x(to), x(from))],
        Asm::Copy(to, from) => vec![word(0xaa00_0000, x(to), zero, x(from))],
        Asm::Load(to, base) => vec![word(0xf940_0000, x(to), x(base), none)],
        Asm::Store(value, base) => vec![word(0xf900_0000, x(value), x(base), none)],
        Asm::Address(to, of) => vec![address(x(to), of)],
        Asm::Jump(to) => vec![link(LinkKind::Jump, B, to)],
        Asm::Call(to) => vec![link(LinkKind::Call, BL, to)],
        Asm::BranchIfZero(register, to) => vec![link(BRANCH, Word(0xb400_0000).on(x(register), none, none), to)],
        Asm::BranchIfEqual(left, right, to) => vec![compare(left, right), branch(0, to)],
        Asm::BranchIfBelow(left, right, to) => vec![compare(left, right), branch(3, to)],
        Asm::BranchIfAbove(register, limit, to) => {
            vec![word(0xf100_0000 | u32::from(limit) << 10, zero, x(register), none), branch(8, to)]
        }
        Asm::JumpThroughTable(table) => vec![
            address(Reg(2), table),
            word(0xb8a0_7800, Reg(3), Reg(2), Reg(0)), // ldrsw x3, [x2, x0, lsl #2]
            word(0x8b00_0000, Reg(3), Reg(2), Reg(3)), // add x3, x2, x3
            word(0xd61f_0000, none, Reg(3), none),     // br x3
        ],
        Asm::JumpToRegister(register) => vec![word(0xd61f_0000, none, x(register), none)],
        Asm::Return => vec![word(0xd65f_03c0, none, none, none)],
        Asm::Invalid => vec![word(0xdc00_0000, none, none, none)],
    }
}
