//! A tiny assembly language that every target can assemble, so that one unit test covers them all.

use super::{Arch, aarch64, riscv64, x86_64};
use crate::ir::LinkKind;

pub const DIALECTS: [Dialect; 3] = [x86_64::testing::DIALECT, aarch64::testing::DIALECT, riscv64::testing::DIALECT];

/// The name of a function, a label or a table.
pub type Name = &'static str;

/// The registers of a call's first two arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Register {
    A,
    B,
}

/// One step of a test's function. It takes one machine instruction, or the few that a compiler would use for it.
#[derive(Debug, Clone, Copy)]
pub enum Asm {
    /// Names the next instruction. It gets no symbol.
    Label(Name),
    Nop,
    /// Sets a register to zero, and overwrites the flags if the target's usual way of doing that does.
    Clear(Register),
    /// Adds a small number to a register.
    Add(Register, u8),
    /// Subtracts the second register from the first.
    Subtract(Register, Register),
    /// Copies the second register to the first.
    Copy(Register, Register),
    /// Loads the first register from the address in the second.
    Load(Register, Register),
    /// Stores the first register at the address in the second.
    Store(Register, Register),
    /// Puts an address in a register, pc-relatively.
    Address(Register, Name),
    Jump(Name),
    Call(Name),
    BranchIfZero(Register, Name),
    BranchIfEqual(Register, Register, Name),
    /// Branches if the first register is below the second, unsigned.
    BranchIfBelow(Register, Register, Name),
    /// Branches if the register is above a small number, unsigned.
    BranchIfAbove(Register, u8, Name),
    /// Jumps through a table of 32-bit distances from the table's start. The index is in [`Register::A`].
    JumpThroughTable(Name),
    JumpToRegister(Register),
    Return,
    /// Bytes that are no instruction.
    Invalid,
}

/// What a test needs to know to write a program for one target.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub arch: &'static dyn Arch,
    pub assemble: fn(Asm) -> Vec<Encodable>,
    /// The column of the return address in unwind tables.
    pub return_address: gimli::Register,
    /// The type of the static relocation for a 64-bit pointer.
    pub pointer_relocation: object::elf::RelocationType,
}

/// Machine code, which may still lack the distance to a name.
pub struct Encodable {
    pub bytes: Vec<u8>,
    /// If present, `bytes` are a template for [`Arch::encode`], of the size that the result will have.
    pub link: Option<(LinkKind, Name)>,
}

pub(super) const BRANCH: LinkKind = LinkKind::Branch { inverted: false };

pub(super) fn plain(bytes: &[u8]) -> Encodable {
    Encodable { bytes: bytes.to_vec(), link: None }
}

pub(super) fn linked(kind: LinkKind, template: &[u8], to: Name) -> Encodable {
    Encodable { bytes: template.to_vec(), link: Some((kind, to)) }
}
