//! Follows an address of code through the registers of one function, to learn what the function does with it.
//!
//! An address that is only stored, passed on or compared for equality can be redirected to new code. One that feeds
//! arithmetic, or is read through, cannot.
//!
//! Every path from the instruction that takes the address is followed, for as long as a register holds it. A use before
//! the first call on a path is certain. A use after a call is not: the call may never return, and the code after it
//! then belongs to another path, on which the register holds something else.

use rustc_hash::FxHashMap;

use super::Usage;
use crate::arch::{Arch, ReturnAddress};
use crate::base::Addr;
use crate::ir::{Effect, Insn, Kind, Op, Operand, Reg, RegSet, Relation, Sum};

/// How many bytes are decoded at a time.
const STRIDE: usize = 48;
/// No instruction has more bytes, so one that starts further than this from the end of a stride is decoded whole.
const LONGEST_INSTRUCTION: usize = 16;
/// How many bytes may be decoded for one address. If a register still holds the address after that, its purpose is
/// unknown, and it keeps its old value.
const BUDGET: usize = 1 << 14;
/// The offsets from a function's entry at which `-fsanitize=kcfi` and `-fsanitize=function` keep its type.
const HEADER: std::ops::RangeInclusive<i64> = -16..=-4;

/// What code does with an address. Where there are several uses, the one that comes last in this list counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Stores it, passes it on, calls it or jumps to it.
    Passed,
    /// Tests it for equality.
    Compared,
    /// Something that could not be followed.
    Unknown,
    /// Reads the few bytes before it, as the sanitizers' checks of indirect calls do.
    Header,
    /// Subtracts something from it. That gives its offset in the file, or the size of a range that it ends.
    Minuend,
    /// Adds to it, masks it or shifts it.
    Offset,
    /// Subtracts it, or tests which side of it another address lies on.
    Bound,
    /// Reads or writes memory through it.
    Read,
}

impl From<Purpose> for Usage {
    fn from(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Passed | Purpose::Compared => Self::Kept,
            Purpose::Unknown | Purpose::Minuend | Purpose::Offset | Purpose::Bound => Self::Arithmetic,
            Purpose::Header | Purpose::Read => Self::Dereferenced,
        }
    }
}

/// How far to follow an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only up to the first call on each path, as far as uses are certain. That is enough for an address that keeps its
    /// value anyway.
    UntilCall,
    /// To the end of every path, as is needed to show that nothing depends on the address's value.
    Whole,
}

/// An instruction that adds the low bits of an address to the high bits that an earlier one has put in a register.
pub struct LowBitsUse {
    pub site: Addr,
    pub target: Addr,
    pub purpose: Purpose,
}

/// Follows addresses through the code of one function, or of one gap between functions.
#[derive(Clone, Copy)]
pub struct Tracer<'a> {
    pub arch: &'a dyn Arch,
    pub bytes: &'a [u8],
    pub start: Addr,
    /// Whether the function at an address reads or writes the memory that its first two arguments point to.
    pub accesses_arguments: &'a dyn Fn(Addr) -> bool,
}

/// One path through the function, at the start of an instruction.
#[derive(Clone, Copy)]
struct Path {
    at: Addr,
    /// The registers that hold the address, and the flags that hold a comparison with it.
    tracked: RegSet,
    has_passed_call: bool,
}

impl Path {
    fn new(at: Addr, tracked: RegSet) -> Self {
        Self { at, tracked, has_passed_call: false }
    }
}

impl Tracer<'_> {
    /// The purpose of the address that this instruction computes, or holds as an immediate.
    pub fn of_operand(&self, insn: &Insn, depth: Depth) -> Purpose {
        match self.effects_of(insn.addr, insn.len)[..] {
            [.., Effect { op: Op::Set { to, sum, .. }, .. }] if insn.is_pc_relative() || sum.registers().is_empty() => {
                self.follow(Path::new(insn.end(), to.into()), depth)
            }
            [Effect { op: Op::Compare { bits: 64, .. }, writes, .. }] => self.after_comparison(insn, writes),
            [Effect { op: Op::Compare { .. }, .. } | Effect { stores: true, loads: false, .. }] => Purpose::Passed,
            [Effect { relation: Relation::Difference(_), .. }] => Purpose::Bound,
            _ => Purpose::Unknown,
        }
    }

    /// The purpose of the address that this instruction loads from memory, or `None` if it does not load the whole of
    /// that one word.
    pub fn of_loaded_word(&self, insn: &Insn) -> Option<Purpose> {
        let effects = self.effects_of(insn.addr, insn.len);
        let effect = effects.last().filter(|effect| effect.loads && !effect.stores)?;
        match effect.op {
            // An indexed load may read any word. Its displacement need not even lie in the table that it reads, since a
            // compiler may have biased it.
            _ if insn.operand == Operand::AbsoluteMemory
                && effect.memory.is_none_or(|it| !it.registers().is_empty()) =>
            {
                None
            }
            Op::Load { to, from, .. } if from.bits == 64 => {
                Some(self.follow(Path::new(insn.end(), to.into()), Depth::UntilCall))
            }
            _ if matches!(effect.relation, Relation::Difference(_)) => Some(Purpose::Bound),
            _ if sets_only_flags(effect) => Some(self.after_comparison(insn, effect.writes)),
            Op::Other => Some(Purpose::Passed),
            _ => None,
        }
    }

    /// The purpose of the address that this instruction leaves in a register.
    pub fn of_result(&self, insn: &Insn) -> Purpose {
        match self.effects_of(insn.addr, insn.len)[..] {
            [.., Effect { op: Op::Set { to, .. }, .. }] => {
                self.follow(Path::new(insn.end(), to.into()), Depth::UntilCall)
            }
            _ => Purpose::Unknown,
        }
    }

    /// Whether the function reads memory through its return address, as one does whose arguments follow the call.
    pub fn reads_return_site(&self, first: &Insn) -> bool {
        let path = match self.arch.facts().return_address {
            ReturnAddress::InRegister(link) => Path::new(first.addr, link.into()),
            ReturnAddress::OnStack(stack) => {
                let [effect] = self.effects_of(first.addr, first.len)[..] else { return false };
                let is_pop = effect.memory.is_none() && effect.writes.contains(stack);
                if !effect.loads || !(is_pop || effect.memory == Some(Sum::register(stack, 0))) {
                    return false;
                }
                Path::new(first.end(), effect.writes & RegSet::GENERAL & !RegSet::from(stack))
            }
        };
        self.follow(path, Depth::UntilCall) == Purpose::Read
    }

    /// Finds the instructions, anywhere in the function, that add the low bits of an address to the high bits which
    /// `high` computes.
    pub fn completions(&self, high: &Insn) -> Vec<LowBitsUse> {
        let [Effect { op: Op::Set { to, .. }, .. }] = self.effects_of(high.addr, high.len)[..] else {
            return Vec::new();
        };
        // For each use: whether it follows a call, the instruction, the full address, and the register that receives
        // the address, unless it is only accessed.
        let mut found: Vec<(bool, Effect, Addr, Option<Reg>)> = Vec::new();
        self.walk(Path::new(high.end(), to.into()), |path, effect| {
            let is_held = |sum: &Sum| sum.index.is_none() && sum.base.is_some_and(|base| path.tracked.contains(base));
            let mut tracked = path.tracked & !effect.writes;
            if let Some(sum) = effect.memory.filter(is_held) {
                found.push((path.has_passed_call, *effect, high.target.offset(sum.offset), None));
            } else if let Op::Set { to, sum, .. } = effect.op
                && is_held(&sum)
            {
                if sum.offset == 0 {
                    tracked |= to;
                } else {
                    found.push((path.has_passed_call, *effect, high.target.offset(sum.offset), Some(to)));
                }
            }
            tracked
        });
        // A use after a call is doubtful, and is dropped if there is a certain one. If there is none it must be real,
        // since a compiler does not compute high bits for nothing.
        let has_proved_use = found.iter().any(|&(has_passed_call, ..)| !has_passed_call);
        found.retain(|&(has_passed_call, ..)| has_passed_call != has_proved_use);
        let complete = |(_, effect, target, result): (bool, Effect, Addr, Option<Reg>)| {
            let after = effect.addr + effect.len.into();
            let purpose = result.map_or(Purpose::Read, |to| self.follow(Path::new(after, to.into()), Depth::Whole));
            LowBitsUse { site: effect.addr, target, purpose }
        };
        found.into_iter().map(complete).collect()
    }

    fn effects_of(&self, address: Addr, len: u8) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.arch.effects(&self.bytes[(address - self.start) as usize..][..len.into()], address, &mut effects);
        effects
    }

    fn after_comparison(&self, insn: &Insn, flags: RegSet) -> Purpose {
        self.follow(Path::new(insn.end(), flags), Depth::Whole).max(Purpose::Compared)
    }

    fn follow(&self, from: Path, depth: Depth) -> Purpose {
        let mut purpose = Purpose::Passed;
        let is_complete = self.walk(from, |path, effect| {
            let (found, tracked) = self.step(path.tracked, effect);
            let is_proof = !path.has_passed_call || found <= Purpose::Compared;
            purpose = purpose.max(if is_proof { found } else { Purpose::Unknown });
            let is_call = matches!(effect.op, Op::Call(_));
            let has_nothing_to_learn = purpose >= Purpose::Unknown && (is_call || path.has_passed_call);
            if has_nothing_to_learn || (is_call && depth == Depth::UntilCall) { RegSet::NONE } else { tracked }
        });
        if is_complete { purpose } else { purpose.max(Purpose::Unknown) }
    }

    /// What one instruction does with the address, and which registers hold it afterwards.
    fn step(&self, tracked: RegSet, effect: &Effect) -> (Purpose, RegSet) {
        let read = effect.reads & tracked;
        let (results, survivors) = (effect.writes & RegSet::GENERAL, tracked & !effect.writes);
        if let Op::Call(callee) = effect.op {
            let is_argument = !(tracked & self.arch.facts().first_arguments).is_empty();
            let is_read = is_argument && callee.is_some_and(self.accesses_arguments);
            let kept = if read.is_empty() { survivors } else { tracked & !effect.kills };
            return (if is_read { Purpose::Read } else { Purpose::Passed }, kept & RegSet::GENERAL);
        }
        if effect.relation == Relation::Order && !read.is_empty() {
            // A conditional move reads the addresses that it chooses between, but the comparison that it tests may be
            // of other values.
            let orders_registers = (effect.reads & !RegSet::GENERAL).is_empty();
            if orders_registers || !(read & !RegSet::GENERAL).is_empty() {
                return (Purpose::Bound, survivors);
            }
        }
        if (read & RegSet::GENERAL).is_empty() {
            (Purpose::Passed, survivors)
        } else if let Some(address) = effect.memory.filter(|address| !(address.registers() & tracked).is_empty()) {
            let is_header = address.index.is_none() && HEADER.contains(&address.offset);
            (if is_header { Purpose::Header } else { Purpose::Read }, survivors)
        } else if effect.copies().is_some() || effect.op == Op::Select {
            (Purpose::Passed, tracked | results)
        } else if effect.reads == RegSet::ALL || effect.stores {
            (Purpose::Passed, tracked & !effect.kills)
        } else if sets_only_flags(effect) || effect.relation == Relation::Equality {
            (Purpose::Compared, tracked | effect.writes)
        } else if results.is_empty() {
            (Purpose::Passed, tracked)
        } else if let Relation::Difference(subtrahend) = effect.relation {
            let purpose = match subtrahend {
                _ if self.is_tested_for_zero(effect) => Purpose::Compared,
                Some(register) if tracked.contains(register) => Purpose::Bound,
                Some(_) => Purpose::Minuend,
                None if effect.loads => Purpose::Minuend,
                None => Purpose::Offset,
            };
            (purpose, survivors)
        } else if matches!(effect.op, Op::Set { .. } | Op::Limit { .. } | Op::ShiftRight { .. }) {
            (Purpose::Offset, survivors)
        } else {
            (Purpose::Unknown, survivors)
        }
    }

    /// Whether a subtraction is only a test for equality, as it is on a target without flags.
    fn is_tested_for_zero(&self, subtraction: &Effect) -> bool {
        let after = subtraction.addr + subtraction.len.into();
        let (rest, mut effects) = (&self.bytes[(after - self.start) as usize..], Vec::new());
        self.arch.effects(&rest[..rest.len().min(STRIDE)], after, &mut effects);
        let difference = subtraction.writes & RegSet::GENERAL;
        let first_use = effects.iter().find(|effect| !((effect.reads | effect.writes) & difference).is_empty());
        first_use.is_some_and(|effect| effect.relation == Relation::Zero)
    }

    /// Calls `step` for each instruction on each path. `step` returns the registers that hold the address afterwards,
    /// and a path ends when there are none. Returns false if [`BUDGET`] ran out first.
    fn walk(&self, from: Path, mut step: impl FnMut(&Path, &Effect) -> RegSet) -> bool {
        // Follow the paths that have passed no call first. Code is not visited twice for the same registers, so a path
        // that has passed one could otherwise make a certain use look doubtful.
        let mut pending = [vec![from], Vec::new()];
        let mut followed = FxHashMap::<Addr, RegSet>::default();
        let (mut insns, mut effects, mut spent) = (Vec::new(), Vec::new(), 0);
        while let Some(mut path) = pending[0].pop().or_else(|| pending[1].pop()) {
            let known = followed.entry(path.at).or_default();
            let rest = usize::try_from(path.at - self.start).ok().and_then(|offset| self.bytes.get(offset..));
            let Some(rest) = rest.filter(|rest| !rest.is_empty() && !(path.tracked & !*known).is_empty()) else {
                continue;
            };
            *known |= path.tracked;
            spent += STRIDE;
            if spent > BUDGET {
                return false;
            }
            let first = path.at;
            insns.clear();
            self.arch.decode(&rest[..rest.len().min(STRIDE)], first, &mut insns);
            insns.retain(|insn| rest.len() <= STRIDE || insn.addr - first < (STRIDE - LONGEST_INSTRUCTION) as u64);
            for insn in &insns {
                effects.clear();
                self.arch.effects(&rest[(insn.addr - first) as usize..][..insn.len.into()], insn.addr, &mut effects);
                let is_tail_call = insn.kind == Kind::Jump && insn.target - self.start >= self.bytes.len() as u64;
                if let Some(call) = effects.last_mut().filter(|_| insn.kind == Kind::Call || is_tail_call) {
                    // An effect lacks the target of a tail call, and of a call that is a pair of instructions. Take it
                    // from the decoded instruction.
                    call.op = Op::Call(Some(insn.target));
                }
                for effect in &effects {
                    path.tracked = step(&path, effect);
                }
                path.has_passed_call |= insn.is_call();
                if matches!(insn.kind, Kind::Jump | Kind::Branch) {
                    pending[usize::from(path.has_passed_call)].push(Path { at: insn.target, ..path });
                }
                path.at = insn.end();
                if !insn.falls_through() {
                    path.tracked = RegSet::NONE;
                }
                if path.tracked.is_empty() {
                    break;
                }
            }
            pending[usize::from(path.has_passed_call)].push(path);
        }
        true
    }
}

fn sets_only_flags(effect: &Effect) -> bool {
    !effect.writes.is_empty() && (effect.writes & RegSet::GENERAL).is_empty()
}
