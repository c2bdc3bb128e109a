//! What an instruction does, in just enough detail for liveness and for proving jump tables.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not};

use crate::base::Addr;

/// A general register by its hardware number, or from [`Reg::GENERAL`] up a group of flags.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reg(pub u8);

impl Reg {
    pub const GENERAL: usize = 32;

    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct RegSet(pub u64);

impl RegSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);
    pub const GENERAL: Self = Self(u32::MAX as u64);

    pub const fn of(registers: &[Reg]) -> Self {
        match registers {
            [] => Self::NONE,
            [first, rest @ ..] => Self(1 << first.0 | Self::of(rest).0),
        }
    }

    pub fn contains(self, register: Reg) -> bool {
        self.0 >> register.0 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(mut self) -> impl Iterator<Item = Reg> {
        std::iter::from_fn(move || {
            let lowest = (!self.is_empty()).then(|| Reg(self.0.trailing_zeros() as u8))?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }
}

impl From<Reg> for RegSet {
    fn from(register: Reg) -> Self {
        Self(1 << register.0)
    }
}

impl<T: Into<RegSet>> BitOr<T> for RegSet {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        Self(self.0 | other.into().0)
    }
}

impl<T: Into<RegSet>> BitOrAssign<T> for RegSet {
    fn bitor_assign(&mut self, other: T) {
        *self = *self | other;
    }
}

impl BitAnd for RegSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for RegSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Effect {
    pub addr: Addr,
    pub len: u8,
    /// Every register that it may read. For a call, this leaves out what the callee reads.
    pub reads: RegSet,
    /// Every register that it may change. For a call, this includes those that hold results.
    pub writes: RegSet,
    /// The registers that it surely overwrites whole.
    pub kills: RegSet,
    pub op: Op,
    /// The address of its memory operand, where that has this form.
    pub memory: Option<Sum>,
    pub loads: bool,
    pub stores: bool,
    pub relation: Relation,
}

/// How an instruction relates two values. A program that subtracts or orders code addresses is measuring its own code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    None,
    /// It branches on whether two registers are equal. Where flags are tested instead, their comparison shows that.
    Equality,
    /// It tests a register for zero, on a target that has no flags to do so by.
    Zero,
    /// It subtracts this register, or else its other operand, and keeps the result.
    Difference(Option<Reg>),
    /// It acts on which is the greater: of the registers that it reads, or of those that last set the flags.
    Order,
}

/// The instructions that switches and address computations are made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// `to = extend(sum)`: constants, moves, extensions, additions and left shifts.
    Set {
        to: Reg,
        sum: Sum,
        extend: Extend,
    },
    /// `to = extend(load(memory, from))`.
    Load {
        to: Reg,
        from: Extend,
        extend: Extend,
    },
    /// `to` becomes some number no larger than `max`.
    Limit {
        to: Reg,
        max: u64,
    },
    /// `to = from >> by`, unsigned.
    ShiftRight {
        to: Reg,
        from: Reg,
        by: u8,
    },
    /// Copies one of several registers, unchanged.
    Select,
    /// Sets the flags by comparing the low `bits` of a register, or else of its memory operand, with a constant.
    Compare {
        register: Option<Reg>,
        bits: u8,
        with: u64,
    },
    /// A conditional branch on an unsigned comparison, by the flags or else of two registers. On the side that
    /// `taken` names, the left operand is below the right one, or equal to it if `or_equal`.
    BranchBelow {
        registers: Option<(Reg, Reg)>,
        taken: bool,
        or_equal: bool,
    },
    /// Jumps to a register's value, or else to the address that its memory operand holds.
    JumpTo(Option<Reg>),
    Call(Option<Addr>),
    Other,
}

/// `base + index + offset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Sum {
    pub base: Option<Reg>,
    pub index: Option<Index>,
    pub offset: i64,
}

/// `extend(register) << shift`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Index {
    pub register: Reg,
    pub extend: Extend,
    pub shift: u8,
}

/// Takes the low `bits` of a value, and widens them to 64.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Extend {
    pub bits: u8,
    pub signed: bool,
}

impl Extend {
    pub const NONE: Self = Self::unsigned(64);

    pub const fn unsigned(bits: u8) -> Self {
        Self { bits, signed: false }
    }

    pub const fn signed(bits: u8) -> Self {
        Self { bits, signed: bits < 64 }
    }

    pub fn apply(self, value: u64) -> u64 {
        let spare = 64 - u32::from(self.bits);
        if self.signed { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
    }

    /// The largest value up to which this changes nothing.
    pub fn keeps(self) -> u64 {
        u64::MAX >> (64 - self.bits) >> u8::from(self.signed)
    }
}

impl Index {
    pub fn new(register: Reg, shift: u8) -> Self {
        Self { register, extend: Extend::NONE, shift }
    }
}

impl Sum {
    pub fn constant(value: u64) -> Self {
        Self { offset: value as i64, ..Self::default() }
    }

    pub fn register(base: Reg, offset: i64) -> Self {
        Self { base: Some(base), index: None, offset }
    }

    pub fn index(index: Index) -> Self {
        Self { index: Some(index), ..Self::default() }
    }

    pub fn registers(&self) -> RegSet {
        self.base.into_iter().chain(self.index.map(|index| index.register)).fold(RegSet::NONE, BitOr::bitor)
    }
}

impl Op {
    /// `to = from & mask`.
    pub fn mask(to: Reg, from: Reg, mask: u64) -> Self {
        match mask.checked_add(1).filter(|&next| next > 1 && next.is_power_of_two()) {
            Some(next) => Self::Set { to, sum: Sum::register(from, 0), extend: Extend::unsigned(next.ilog2() as u8) },
            None => Self::Limit { to, max: mask },
        }
    }
}

impl Effect {
    /// An instruction that nothing is known about.
    pub fn unknown(addr: Addr, len: u8) -> Self {
        Self { reads: RegSet::ALL, writes: RegSet::ALL, loads: true, stores: true, ..Self::none(addr, len) }
    }

    pub fn none(addr: Addr, len: u8) -> Self {
        let none = RegSet::NONE;
        Self {
            addr,
            len,
            reads: none,
            writes: none,
            kills: none,
            op: Op::Other,
            memory: None,
            loads: false,
            stores: false,
            relation: Relation::None,
        }
    }

    /// Whether it only moves a register's value to another register.
    pub fn copies(&self) -> Option<(Reg, Reg)> {
        match self.op {
            Op::Set { to, sum: Sum { base: Some(from), index: None, offset: 0 }, .. } => Some((from, to)),
            _ => None,
        }
    }
}
