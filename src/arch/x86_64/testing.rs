//! The unit tests' assembly language, for x86-64.

use super::{RDI, RSI, X86_64};
use crate::arch::testing::{Asm, BRANCH, Dialect, Encodable, Register, linked, plain};
use crate::ir::LinkKind;

pub const DIALECT: Dialect = Dialect {
    arch: &X86_64,
    assemble,
    return_address: gimli::X86_64::RA,
    pointer_relocation: object::elf::R_X86_64_64,
};

fn number(register: Register) -> u8 {
    match register {
        Register::A => RDI.0,
        Register::B => RSI.0,
    }
}

fn assemble(asm: Asm) -> Vec<Encodable> {
    let in_memory = |reg, base| number(reg) << 3 | number(base);
    let between = |opcode, to, from| plain(&[0x48, opcode, 0xc0 | in_memory(from, to)]);
    let with_number =
        |operation: u8, register, value| plain(&[0x48, 0x83, 0xc0 | operation << 3 | number(register), value]);
    let branch = |condition: u8, to| linked(BRANCH, &[0x0f, 0x80 | condition, 0, 0, 0, 0], to);
    let lea =
        |register: u8, of| linked(LinkKind::Operand { field: 3 }, &[0x48, 0x8d, register << 3 | 5, 0, 0, 0, 0], of);
    match asm {
        Asm::Label(_) => vec![],
        Asm::Nop => vec![plain(&[0x0f, 0x1f, 0x40, 0])],
        Asm::Clear(register) => vec![between(0x31, register, register)],
        Asm::Add(register, value) => vec![with_number(0, register, value)],
        Asm::Subtract(to, from) => vec![between(0x29, to, from)],
        Asm::Copy(to, from) => vec![between(0x89, to, from)],
        Asm::Load(to, base) => vec![plain(&[0x48, 0x8b, in_memory(to, base)])],
        Asm::Store(value, base) => vec![plain(&[0x48, 0x89, in_memory(value, base)])],
        Asm::Address(to, of) => vec![lea(number(to), of)],
        Asm::Jump(to) => vec![linked(LinkKind::Jump, &[0xe9, 0, 0, 0, 0], to)],
        Asm::Call(to) => vec![linked(LinkKind::Call, &[0xe8, 0, 0, 0, 0], to)],
        Asm::BranchIfZero(register, to) => vec![between(0x85, register, register), branch(4, to)],
        Asm::BranchIfEqual(left, right, to) => vec![between(0x39, left, right), branch(4, to)],
        Asm::BranchIfBelow(left, right, to) => vec![between(0x39, left, right), branch(2, to)],
        Asm::BranchIfAbove(register, limit, to) => vec![with_number(7, register, limit), branch(7, to)],
        Asm::JumpThroughTable(table) => vec![
            lea(2, table),                    // lea table(%rip), %rdx
            plain(&[0x48, 0x63, 0x04, 0xba]), // movslq (%rdx,%rdi,4), %rax
            plain(&[0x48, 0x01, 0xd0]),       // add %rdx, %rax
            plain(&[0xff, 0xe0]),             // jmp *%rax
        ],
        Asm::JumpToRegister(register) => vec![plain(&[0xff, 0xe0 | number(register)])],
        Asm::Return => vec![plain(&[0xc3])],
        Asm::Invalid => vec![plain(&[0x06])],
    }
}
