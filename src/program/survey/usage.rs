//! Follows an address through its function, for as long as a register holds it, to learn what it is for.
//!
//! Every path from the instruction that takes the address is followed. What happens before the first call is proof.
//! What happens after one is not, because the call may never return, and the code that follows it then belongs to
//! some other path, on which the register holds something else.

use rustc_hash::FxHashMap;

use super::Usage;
use crate::arch::{Arch, ReturnAddress};
use crate::base::Addr;
use crate::ir::{Effect, Insn, Kind, Op, Operand, Reg, RegSet, Relation, Sum};

/// How many bytes are decoded at a time.
const STRIDE: usize = 48;
/// No instruction is longer, so one that starts further than this from the end of a stride is whole.
const LONGEST_INSTRUCTION: usize = 16;
/// How many bytes are decoded for one address. If a register still holds it after that, its purpose is unknown.
const BUDGET: usize = 1 << 14;
/// Where `-fsanitize=kcfi` and `-fsanitize=function` keep a function's type, from its entry.
const HEADER: std::ops::RangeInclusive<i64> = -16..=-4;

/// What code does with an address. Of several uses, the one that is latest in this list counts.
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
    /// Only as far as uses are proof. That is enough for an address that keeps its value anyway.
    UntilCall,
    /// On every path, to show that nothing depends on the address's value.
    Whole,
}

/// An instruction that adds the low bits of an address to the high bits that an earlier one has put in a register.
pub struct Completion {
    pub site: Addr,
    pub target: Addr,
    pub purpose: Purpose,
}

/// The code of one function, or of a gap between functions.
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
    holders: RegSet,
    has_passed_call: bool,
}

impl Path {
    fn new(at: Addr, holders: RegSet) -> Self {
        Self { at, holders, has_passed_call: false }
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

    /// The purpose of the address that this instruction loads from memory.
    pub fn of_loaded_word(&self, insn: &Insn) -> Option<Purpose> {
        let effects = self.effects_of(insn.addr, insn.len);
        let effect = effects.last().filter(|effect| effect.loads && !effect.stores)?;
        match effect.op {
            // An index may lead anywhere, and a bias may have put the base among another table's words.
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

    /// The instructions that complete the high bits which `high` computes, wherever in the function they are.
    pub fn completions(&self, high: &Insn) -> Vec<Completion> {
        let [Effect { op: Op::Set { to, .. }, .. }] = self.effects_of(high.addr, high.len)[..] else {
            return Vec::new();
        };
        // Each with whether it lies beyond a call, and the register that it leaves the whole address in.
        let mut found: Vec<(bool, Effect, Addr, Option<Reg>)> = Vec::new();
        self.walk(Path::new(high.end(), to.into()), |path, effect| {
            let is_held = |sum: &Sum| sum.index.is_none() && sum.base.is_some_and(|base| path.holders.contains(base));
            let mut holders = path.holders & !effect.writes;
            if let Some(sum) = effect.memory.filter(is_held) {
                found.push((path.has_passed_call, *effect, high.target.offset(sum.offset), None));
            } else if let Op::Set { to, sum, .. } = effect.op
                && is_held(&sum)
            {
                if sum.offset == 0 {
                    holders |= to;
                } else {
                    found.push((path.has_passed_call, *effect, high.target.offset(sum.offset), Some(to)));
                }
            }
            holders
        });
        // High bits are never computed for nothing, so a use beyond a call is real if there is no other.
        let has_proved_use = found.iter().any(|&(has_passed_call, ..)| !has_passed_call);
        found.retain(|&(has_passed_call, ..)| has_passed_call != has_proved_use);
        let complete = |(_, effect, target, result): (bool, Effect, Addr, Option<Reg>)| {
            let after = effect.addr + effect.len.into();
            let purpose = result.map_or(Purpose::Read, |to| self.follow(Path::new(after, to.into()), Depth::Whole));
            Completion { site: effect.addr, target, purpose }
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
            let (found, holders) = self.step(path.holders, effect);
            let is_proof = !path.has_passed_call || found <= Purpose::Compared;
            purpose = purpose.max(if is_proof { found } else { Purpose::Unknown });
            let is_call = matches!(effect.op, Op::Call(_));
            let has_nothing_to_learn = purpose >= Purpose::Unknown && (is_call || path.has_passed_call);
            if has_nothing_to_learn || (is_call && depth == Depth::UntilCall) { RegSet::NONE } else { holders }
        });
        if is_complete { purpose } else { purpose.max(Purpose::Unknown) }
    }

    /// What one instruction does with the address, and which registers hold it afterwards.
    fn step(&self, holders: RegSet, effect: &Effect) -> (Purpose, RegSet) {
        let read = effect.reads & holders;
        let (results, survivors) = (effect.writes & RegSet::GENERAL, holders & !effect.writes);
        if let Op::Call(callee) = effect.op {
            let is_argument = !(holders & self.arch.facts().first_arguments).is_empty();
            let is_read = is_argument && callee.is_some_and(self.accesses_arguments);
            let kept = if read.is_empty() { survivors } else { holders & !effect.kills };
            return (if is_read { Purpose::Read } else { Purpose::Passed }, kept & RegSet::GENERAL);
        }
        if effect.relation == Relation::Order && !read.is_empty() {
            // A conditional move reads the addresses that it chooses between, and orders something else.
            let orders_registers = (effect.reads & !RegSet::GENERAL).is_empty();
            if orders_registers || !(read & !RegSet::GENERAL).is_empty() {
                return (Purpose::Bound, survivors);
            }
        }
        if (read & RegSet::GENERAL).is_empty() {
            (Purpose::Passed, survivors)
        } else if let Some(address) = effect.memory.filter(|address| !(address.registers() & holders).is_empty()) {
            let is_header = address.index.is_none() && HEADER.contains(&address.offset);
            (if is_header { Purpose::Header } else { Purpose::Read }, survivors)
        } else if effect.copies().is_some() || effect.op == Op::Select {
            (Purpose::Passed, holders | results)
        } else if effect.reads == RegSet::ALL || effect.stores {
            (Purpose::Passed, holders & !effect.kills)
        } else if sets_only_flags(effect) || effect.relation == Relation::Equality {
            (Purpose::Compared, holders | effect.writes)
        } else if results.is_empty() {
            (Purpose::Passed, holders)
        } else if let Relation::Difference(subtrahend) = effect.relation {
            let purpose = match subtrahend {
                _ if self.is_tested_for_zero(effect) => Purpose::Compared,
                Some(register) if holders.contains(register) => Purpose::Bound,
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

    /// Shows `step` each instruction on each path, until it says that no register holds anything. The result is
    /// false if the budget ran out first.
    fn walk(&self, from: Path, mut step: impl FnMut(&Path, &Effect) -> RegSet) -> bool {
        // Paths that have passed no call go first, so that one which has cannot hide their proofs.
        let mut pending = [vec![from], Vec::new()];
        let mut followed = FxHashMap::<Addr, RegSet>::default();
        let (mut insns, mut effects, mut spent) = (Vec::new(), Vec::new(), 0);
        while let Some(mut path) = pending[0].pop().or_else(|| pending[1].pop()) {
            let known = followed.entry(path.at).or_default();
            let rest = usize::try_from(path.at - self.start).ok().and_then(|offset| self.bytes.get(offset..));
            let Some(rest) = rest.filter(|rest| !rest.is_empty() && !(path.holders & !*known).is_empty()) else {
                continue;
            };
            *known |= path.holders;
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
                    // Only the sweep knows the target of a jump, or of a call that is a pair of instructions.
                    call.op = Op::Call(Some(insn.target));
                }
                for effect in &effects {
                    path.holders = step(&path, effect);
                }
                path.has_passed_call |= insn.is_call();
                if matches!(insn.kind, Kind::Jump | Kind::Branch) {
                    pending[usize::from(path.has_passed_call)].push(Path { at: insn.target, ..path });
                }
                path.at = insn.end();
                if !insn.falls_through() {
                    path.holders = RegSet::NONE;
                }
                if path.holders.is_empty() {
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
