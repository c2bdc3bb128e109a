//! What shared code asks a target to encode.

use super::code::{Boundary, Label, Target};
use super::{Extend, Insn, Reg, RegSet};
use crate::base::{Addr, OutAddr};

/// How an instruction refers to its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkKind {
    Jump,
    /// The template's conditional branch, or its opposite.
    Branch {
        inverted: bool,
    },
    /// The template's direct call.
    Call,
    /// The template, with a pc-relative operand that yields the target.
    Operand {
        field: u8,
    },
    /// An operand whose instruction must be kept off hazardous addresses.
    Fragile,
    /// The template, with the target as a signed 32-bit number.
    Number {
        field: u8,
    },
    /// No-ops, which shared code writes. It has no template and no target.
    Padding(Boundary),
}

impl LinkKind {
    pub fn is_transfer(self) -> bool {
        matches!(self, Self::Jump | Self::Branch { .. } | Self::Call)
    }
}

/// What one file may use or must respect, beyond its architecture's baseline.
#[derive(Debug, Clone, Copy, Default)]
pub struct Features {
    /// An indirect branch must arrive at a landing pad.
    pub landing_pads: bool,
    /// A return must go back to its call.
    pub shadow_stack: bool,
    /// Instructions may take their compressed forms.
    pub compressed: bool,
}

pub struct Encoding<'a> {
    pub kind: LinkKind,
    pub template: &'a [u8],
    pub site: OutAddr,
    pub target: OutAddr,
    /// Forms shorter than this are not considered, so that relaxation only grows and always ends.
    pub at_least: u8,
    /// A register that a far form may overwrite.
    pub scratch: Option<Reg>,
    pub features: Features,
}

/// The bytes of one link.
#[derive(Clone, Copy, Default)]
pub struct Encoded {
    bytes: [u8; 31],
    len: u8,
}

impl Encoded {
    #[inline(always)]
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut encoded = Self::default();
        parts.iter().for_each(|part| encoded.push(part));
        encoded
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len.into()..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len() as u8;
    }

    pub fn size(&self) -> u8 {
        self.len
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len.into()]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// The runtime's entry points.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hook {
    /// Takes the place of an executable's entry point.
    Start,
    /// A library's first initializer.
    Init,
    /// A library's last finalizer.
    Fini,
    /// Writes the profile, and preserves every register.
    Dump,
    /// Writes the profile on a stack of its own, with signals blocked. It preserves what a C function does.
    DumpAside,
    /// Makes every count start again from zero, and preserves every register.
    Clear,
    /// Counts the target of an indirect call or jump, and preserves every register.
    Record,
    /// Makes sure that the calling thread has a shard of its own, and preserves every register and the red zone.
    Arrive,
    /// The same, for a thread that may have its creator's thread pointer. It does not preserve the red zone.
    ArriveAsClone,
}

/// An indirect call or jump whose targets are to be counted.
#[derive(Clone, Copy)]
pub struct CountedSite<'a> {
    pub insn: &'a Insn,
    pub bytes: &'a [u8],
    /// Its number and its first slot, within its unit.
    pub number: u32,
    pub first_slot: u32,
}

/// What a site does next when it has found its target in the cache, and counted it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Onward {
    /// Calls or jumps as the original instruction does, which has no check after it.
    AsBefore,
    /// Calls the target past its check, and returns past the check that follows the original call.
    PastChecks,
}

/// Branches on whether an indirect call or jump is about to go to `expected`.
pub struct TargetTest<'a> {
    pub insn: &'a Insn,
    pub bytes: &'a [u8],
    pub expected: Target,
    pub scratch: Reg,
    pub if_equal: bool,
    pub to: Label,
}

/// A proved jump through a table: `jump anchor + (table[index] << shift)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dispatch {
    pub table: Addr,
    /// The width and sign of an entry.
    pub entry: Extend,
    /// Zero if the entries are addresses.
    pub anchor: Addr,
    pub shift: u8,
    /// The instruction that reads the entry. It may be the jump itself.
    pub load: Span,
    /// The instruction that adds the anchor, if there is one.
    pub sum: Option<Span>,
    /// How many instructions use the entry's value between the load and the jump.
    pub steps: u8,
    /// A register that holds exactly the table's address at the load. One that the load uses is preferred.
    pub table_register: Option<Reg>,
    /// Registers that are overwritten between the load and the jump before they are read.
    pub free: RegSet,
    /// Present unless the index is proved to lie within the copy.
    pub guard: Option<Guard>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub addr: Addr,
    pub len: u8,
}

/// The index lies within the copy if, at the load, `extend(register) - bias` is below `limit`, unsigned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guard {
    pub register: Reg,
    pub extend: Extend,
    pub bias: u64,
    pub limit: u32,
}

impl Dispatch {
    /// A register to work in, and whether it must get the table's address back afterwards.
    pub fn spare(&self) -> Option<(Reg, bool)> {
        let free = (self.free & RegSet::GENERAL).iter().next();
        free.map(|register| (register, false)).or(self.table_register.map(|register| (register, true)))
    }

    /// The form of the copy's entries, which must reach from old code to new.
    pub fn copy_entry(&self) -> Extend {
        if self.entry.bits < 32 { Extend::signed(32) } else { self.entry }
    }

    pub fn copy_width(&self) -> u64 {
        (self.copy_entry().bits / 8).into()
    }
}
