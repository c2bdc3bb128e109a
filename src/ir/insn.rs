//! An instruction as lifting sees it: a length, a kind of control flow, and at most one address.

use crate::base::Addr;

/// One instruction, or a fixed pair that acts as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Insn {
    pub addr: Addr,
    /// Where a direct transfer goes, or the value of the operand.
    pub target: Addr,
    pub len: u8,
    pub kind: Kind,
    pub operand: Operand,
    /// Where the operand's field starts, for targets that cannot tell from the opcode alone.
    pub field: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Nop,
    /// Marks a place where indirect branches may land.
    LandingPad,
    /// Signs the return address, and serves as a landing pad for calls.
    SigningPad,
    Jump,
    Branch,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// Never goes on to the next instruction.
    Trap,
    /// Traps, but a debugger or a signal handler may go on. Also used as padding.
    Breakpoint,
    SystemCall,
    /// Opens a window in which no other memory may be touched, or else the store that closes it may always fail.
    LoadExclusive,
    /// Closes that window, or gives it up.
    StoreExclusive,
    Invalid,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    None,
    /// Puts `target` in a register, pc-relatively.
    Address,
    /// Reads or writes memory at `target`, pc-relatively.
    Memory,
    /// Reads or writes memory at `target`, perhaps plus registers. It needs no fixup.
    AbsoluteMemory,
    /// Holds a number that may be an address. It needs no fixup.
    Immediate,
    /// Puts `target`, which is only near some address, in a register, pc-relatively. Other instructions add the rest.
    High,
    /// It is a jump to a linker's patch, and stands for the instruction at `target`.
    Displaced,
}

/// What an instruction looks like in any build, wherever the linker has put it and what it refers to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint {
    /// What it does, with a branch's condition.
    pub operation: u32,
    /// Its registers, and those of its numbers that cannot be part of an address.
    pub operands: u64,
}

impl Insn {
    pub fn new(addr: Addr, len: u8, kind: Kind) -> Self {
        Self { addr, target: Addr(0), len, kind, operand: Operand::None, field: 0 }
    }

    pub fn end(&self) -> Addr {
        self.addr + self.len.into()
    }

    pub fn is_call(&self) -> bool {
        matches!(self.kind, Kind::Call | Kind::IndirectCall)
    }

    pub fn is_landing_pad(&self) -> bool {
        matches!(self.kind, Kind::LandingPad | Kind::SigningPad)
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.kind, Kind::Jump | Kind::Branch | Kind::Call)
    }

    pub fn is_pc_relative(&self) -> bool {
        matches!(self.operand, Operand::Address | Operand::Memory | Operand::High)
    }

    pub fn falls_through(&self) -> bool {
        !matches!(self.kind, Kind::Jump | Kind::IndirectJump | Kind::Return | Kind::Trap | Kind::Invalid)
    }

    /// Whether assemblers and linkers fill gaps with this.
    pub fn is_padding(&self, bytes: &[u8]) -> bool {
        matches!(self.kind, Kind::Nop | Kind::Breakpoint | Kind::Trap) || bytes.iter().all(|&byte| byte == 0)
    }
}
