//! What the verifier needs to know about a target. It reads capstone's text, and shares nothing with the lifter.

use std::hash::BuildHasher;

use capstone::{Capstone, CsResult};
use object::elf;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::base::Addr;

pub fn reader_for(machine: u16) -> Option<&'static dyn Reader> {
    match elf::Machine(machine) {
        elf::EM_X86_64 => Some(&super::x86_64::verify::Text),
        elf::EM_AARCH64 => Some(&super::aarch64::verify::Text),
        elf::EM_RISCV => Some(&super::riscv64::verify::Text),
        _ => None,
    }
}

/// What every target must provide.
pub trait Reader: Sync {
    fn capabilities(&self) -> Capabilities;

    fn capstone(&self) -> CsResult<Capstone>;

    /// The vendor whose extensions to DWARF the unwind tables use.
    fn vendor(&self) -> gimli::Vendor;

    /// A byte that traps, however often it is repeated.
    fn filler(&self) -> u8;

    /// What an instruction does. Its target is given as a distance from `line.address`, which starts a page.
    fn step(&self, line: &Line, bytes: &[u8]) -> Option<Step>;

    /// Like `step`, for an instruction that capstone does not know. Gives `None` unless the encoding shows its length.
    fn unknown(&self, bytes: &[u8]) -> Option<Step>;

    /// Matches the start of `new` against the ways of making the load `old` read from a copy of its table.
    fn lookup(&self, old: &Line, new: &[Line]) -> Option<Lookup>;

    /// Whether an instruction may use the stack pointer or the link register, and so behave otherwise when inlined.
    fn sees_call(&self, line: &Line) -> bool;

    /// Whether an instruction returns from `call`, and does nothing else.
    fn returns_from(&self, call: &Step, line: &Line) -> bool;

    /// Matches the start of `new` against a test of the target of the indirect call or jump `old`.
    fn comparison(&self, old: &Line, new: &[Line]) -> Option<Comparison>;
}

/// The forms of code that only some targets have. The verifier accepts none that a target does not list.
pub struct Capabilities {
    pub displacements: Option<&'static dyn Displacements>,
    pub veneers: Option<&'static dyn Veneers>,
    pub widened_tables: Option<&'static dyn WidenedTables>,
    pub plt_bypass: Option<&'static dyn PltBypass>,
    pub short_forms: Option<&'static dyn ShortForms>,
}

/// One operation has encodings of several lengths.
pub trait ShortForms {
    /// Whether two instructions, neither of which depends on its address, do the same.
    fn is_same_operation(&self, old: &Line, new: &Line) -> bool;
}

/// The verifier caches what it has decoded. Where displacements are long, few pc-relative instructions repeat exactly,
/// so the displacement is taken out of the cache's key.
pub trait Displacements {
    /// If these little-endian bytes start with a common pc-relative instruction, gives them without its displacement,
    /// and that displacement.
    fn displacement(&self, window: u128) -> Option<(u128, i64)>;
}

/// The target's linkers add veneers that read their destination from memory.
pub trait Veneers {
    /// Whether such a veneer may start with this instruction.
    fn may_start_veneer(&self, step: &Step) -> bool;

    /// Where the veneer at the start of `lines` leads, if it is one. `word` reads eight bytes of the file.
    fn veneer(&self, lines: &[Line], word: &dyn Fn(Addr) -> Option<u64>) -> Option<Addr>;
}

/// The copy of a jump table may have wider entries than the original, so the instruction that adds an entry changes.
pub trait WidenedTables {
    /// Matches `new` against the sum `old`, adapted to a widened entry. Gives the entry's shift, and whether the
    /// original's entries are signed.
    fn widened_sum(&self, lookup: &Lookup, old: &Line, new: &Line) -> Option<(u8, bool)>;
}

/// A call of a PLT entry may be replaced by a copy of the entry that ends in a call.
pub trait PltBypass {
    /// Whether `call` goes where the indirect `jump` does.
    fn calls_for_jump(&self, jump: &Line, call: &Line) -> bool;
}

/// One instruction, as capstone prints it.
#[derive(Default)]
pub struct Line {
    pub address: Addr,
    pub len: u8,
    pub text: String,
}

impl Line {
    pub fn end(&self) -> Addr {
        self.address + self.len.into()
    }

    /// The mnemonic and the operands, without punctuation.
    pub fn words(&self) -> SmallVec<[&str; 8]> {
        self.text.split([' ', '\t', '#', '(', ')', ',', '[', ']']).filter(|word| !word.is_empty()).collect()
    }
}

pub fn number(word: &str) -> Option<i64> {
    let (negative, digits) = word.strip_prefix('-').map_or((false, word), |digits| (true, digits));
    let value = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16)).ok()?;
    Some(if negative { value.wrapping_neg() } else { value } as i64)
}

/// A digest of the words that must not change when an instruction takes another form.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Shape(u64);

impl Shape {
    pub fn of(words: &[&str]) -> Self {
        Self(FxBuildHasher.hash_one(words))
    }
}

/// An instruction, or a few that act as one.
#[derive(Debug, Clone, Copy, Default)]
pub struct Step {
    pub op: Op,
    pub len: u8,
    /// Control does not go on to the next instruction.
    pub stops: bool,
    /// Capstone does not know it.
    pub is_unknown: bool,
    /// Where its 32-bit displacement is, if all its other bytes must stay as they are.
    pub field: Option<u8>,
    pub target: Addr,
    pub shape: Shape,
    pub completes: Option<Completion>,
    /// It is a branch that also changes a register, or starts a transaction.
    pub has_effect: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Op {
    /// The instruction means the same at any address.
    #[default]
    Plain,
    Nop,
    /// A landing pad, which does nothing else.
    Pad,
    Jump,
    /// A direct call. The shape names the link register.
    Call,
    /// A conditional branch. The shape names the condition.
    Branch {
        negated: bool,
    },
    /// Puts the target in the register that the shape names.
    Address,
    /// Like `Address`, for the upper bits of an address, which the next instruction may complete. A page number counts
    /// from the instruction's own page.
    Upper {
        is_page: bool,
    },
    /// Reads or writes the target.
    Memory,
}

/// What an instruction becomes when the one before has put a known address in its `base` register.
#[derive(Debug, Clone, Copy)]
pub struct Completion {
    pub op: Op,
    pub offset: i32,
    pub base: Shape,
    pub shape: Shape,
}

impl Step {
    pub fn plain(len: u8) -> Self {
        Self { len, ..Self::default() }
    }

    pub fn doing(self, op: Op) -> Self {
        Self { op, ..self }
    }

    pub fn stopping(self) -> Self {
        Self { stops: true, ..self }
    }

    pub fn reaching(self, op: Op, distance: i64, shape: &[&str]) -> Self {
        Self { op, target: Addr(distance as u64), shape: Shape::of(shape), ..self }
    }

    pub fn completing(self, op: Op, base: &str, offset: i64, shape: &[&str]) -> Self {
        let (base, shape) = (Shape::of(&[base]), Shape::of(shape));
        Self { completes: i32::try_from(offset).ok().map(|offset| Completion { op, offset, base, shape }), ..self }
    }

    pub fn target_of(&self) -> Option<Addr> {
        (!matches!(self.op, Op::Plain | Op::Nop | Op::Pad)).then_some(self.target)
    }

    /// Whether it changes nothing but the program counter.
    pub fn is_transparent(&self) -> bool {
        matches!(self.op, Op::Nop | Op::Pad | Op::Jump)
    }
}

/// New code that reads an entry from the copy of a jump table.
pub struct Lookup {
    pub end: Addr,
    pub copy: Whereabouts,
    /// The size of the entry that the original reads, and whether that load extends its sign.
    pub width: u8,
    pub is_signed: bool,
    /// The register that holds the entry, if that is now 32 bits wide and signed, and was narrower.
    pub widened: Option<String>,
    pub guard: Option<Guard>,
    /// The values that stand for the original table's address.
    pub originals: Vec<Addr>,
}

pub enum Whereabouts {
    At(Addr),
    /// The copy starts this many bytes after the original table.
    After(u64),
}

/// An index that would reach beyond the first `bytes` of the original table leads to `fallback` instead.
pub struct Guard {
    pub bytes: u64,
    pub fallback: Addr,
}

/// New code that compares the target of an indirect call or jump with `value`.
pub struct Comparison {
    pub value: Addr,
    /// Where control goes next.
    pub equal: Addr,
    pub unequal: Addr,
    /// For a call, the shape of a direct one with the same link register.
    pub link: Option<Shape>,
}

impl Comparison {
    /// `branch` goes to `target` if the two are equal, or else if they are not.
    pub fn new(value: Addr, branch: &Line, target: Addr, if_equal: bool, link: Option<Shape>) -> Self {
        let (equal, unequal) = if if_equal { (target, branch.end()) } else { (branch.end(), target) };
        Self { value, equal, unequal, link }
    }
}
