//! Symbolic execution of one straight path of instructions, to learn how an indirect jump's target is computed.
//!
//! A value is a constant plus at most two atoms, each shifted left by a constant. An atom is a value that cannot be
//! taken apart further: an unknown register, a load, or an extension of another value. Each atom has an unsigned upper
//! bound, which the comparisons along the path tighten. Equal expressions get the same atom, so a bound that is learned
//! for one register holds for every copy of it.

use super::constants::Values;
use crate::ir::{Effect, Extend, Op, Reg, RegSet, Sum};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Value {
    pub constant: u64,
    pub terms: [Option<Term>; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Term {
    pub atom: AtomId,
    pub shift: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AtomId(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AtomOrigin {
    Unknown,
    Extended(Value, Extend),
    /// A zero-extended load. `stores` counts the stores and calls before it on the path, so two loads from one address
    /// are the same atom only if nothing could have changed the memory between them.
    Loaded {
        address: Value,
        bits: u8,
        stores: u32,
    },
}

pub struct Atom {
    pub origin: AtomOrigin,
    pub max: u64,
    /// Whether `max` comes from a comparison, and so is the bound that the compiler meant, and not just the range of a
    /// type.
    pub compared: bool,
    /// For a load: the position on the path of the last instruction that made it, and the registers just before that
    /// instruction.
    pub read_by: Option<(usize, Box<Registers>)>,
}

pub type Registers = [Value; Reg::GENERAL];

pub struct PathState {
    atoms: Vec<Atom>,
    registers: Registers,
    stores: u32,
    /// The value and the constant whose comparison the flags now hold.
    comparison: Option<(Value, u64)>,
    /// Whether a branch on the path compared a value with a register that holds no known constant. That register may
    /// hold a bound which was set before the path.
    pub compared_registers: bool,
}

impl Value {
    fn constant(constant: u64) -> Self {
        Self { constant, terms: [None; 2] }
    }

    fn of(atom: AtomId) -> Self {
        Self { constant: 0, terms: [Some(Term { atom, shift: 0 }), None] }
    }

    pub fn as_constant(self) -> Option<u64> {
        self.terms[0].is_none().then_some(self.constant)
    }

    pub fn only_term(self) -> Option<Term> {
        self.terms[0].filter(|_| self.terms[1].is_none())
    }

    pub fn as_atom(self) -> Option<AtomId> {
        self.only_term().filter(|term| term.shift == 0 && self.constant == 0).map(|term| term.atom)
    }

    fn plus(self, other: Self) -> Option<Self> {
        let mut terms = self.terms.into_iter().chain(other.terms).flatten();
        let sum = Self { constant: self.constant.wrapping_add(other.constant), terms: [terms.next(), terms.next()] };
        terms.next().is_none().then_some(sum)
    }

    fn shifted(self, by: u8) -> Option<Self> {
        let terms = self.terms.map(|term| term.map(|term| Term { shift: term.shift + by, ..term }));
        terms.iter().flatten().all(|term| term.shift < 64).then_some(Self { constant: self.constant << by, terms })
    }
}

impl PathState {
    pub fn new(known: &Values) -> Self {
        let mut machine = Self {
            atoms: Vec::new(),
            registers: [Value::default(); Reg::GENERAL],
            stores: 0,
            comparison: None,
            compared_registers: false,
        };
        machine.registers = known.map(|value| value.map_or_else(|| machine.unknown(u64::MAX), Value::constant));
        machine
    }

    pub fn atom(&self, id: AtomId) -> &Atom {
        &self.atoms[id.0 as usize]
    }

    fn unknown(&mut self, max: u64) -> Value {
        self.atoms.push(Atom { origin: AtomOrigin::Unknown, max, compared: false, read_by: None });
        Value::of(AtomId(self.atoms.len() as u32 - 1))
    }

    fn find(&self, origin: AtomOrigin) -> Option<AtomId> {
        self.atoms.iter().rposition(|atom| atom.origin == origin).map(|index| AtomId(index as u32))
    }

    fn intern(&mut self, origin: AtomOrigin, max: u64) -> AtomId {
        self.find(origin).unwrap_or_else(|| {
            self.atoms.push(Atom { origin, max, compared: false, read_by: None });
            AtomId(self.atoms.len() as u32 - 1)
        })
    }

    fn extend(&mut self, value: Value, extend: Extend) -> Value {
        if let Some(constant) = value.as_constant() {
            return Value::constant(extend.apply(constant));
        }
        let atom = value.as_atom().map(|atom| self.atom(atom));
        let fits = |term: Term| value.constant == 0 && self.atom(term.atom).max <= extend.keeps() >> term.shift;
        if extend.bits == 64 || value.only_term().is_some_and(fits) {
            return value;
        }
        // Extending the low bits of an extension is the same as extending those of the original value.
        if let Some(AtomOrigin::Extended(inner, first)) = atom.map(|atom| atom.origin)
            && first.bits >= extend.bits
        {
            return self.extend(inner, extend);
        }
        let unsigned = self.find(AtomOrigin::Extended(value, Extend::unsigned(extend.bits)));
        match unsigned.filter(|&unsigned| self.atom(unsigned).max <= extend.keeps()) {
            Some(unsigned) => Value::of(unsigned),
            None => Value::of(
                self.intern(AtomOrigin::Extended(value, extend), if extend.signed { u64::MAX } else { extend.keeps() }),
            ),
        }
    }

    fn sum(&mut self, sum: &Sum) -> Value {
        let base = sum.base.map_or(Value::default(), |base| self.registers[base.index()]);
        let index = sum.index.map_or(Some(Value::default()), |index| {
            self.extend(self.registers[index.register.index()], index.extend).shifted(index.shift)
        });
        let total = index.and_then(|index| base.plus(index)?.plus(Value::constant(sum.offset as u64)));
        total.unwrap_or_else(|| self.unknown(u64::MAX))
    }

    /// Understands only a right shift that follows a left shift of at least as many bits. Compilers use that pair to
    /// zero-extend and scale an index at once.
    fn shift_right(&mut self, value: Value, by: u8) -> Value {
        let scaled = value.only_term().filter(|term| value.constant == 0 && term.shift >= by && term.shift > 0);
        let shifted = scaled.and_then(|term| {
            self.extend(Value::of(term.atom), Extend::unsigned(64 - term.shift)).shifted(term.shift - by)
        });
        shifted.unwrap_or_else(|| self.unknown(u64::MAX >> by))
    }

    fn load(&mut self, position: usize, effect: &Effect, bits: u8) -> Value {
        let Some(address) = effect.memory.map(|address| self.sum(&address)) else { return self.unknown(u64::MAX) };
        let atom =
            self.intern(AtomOrigin::Loaded { address, bits, stores: self.stores }, Extend::unsigned(bits).keeps());
        self.atoms[atom.0 as usize].read_by = Some((position, Box::new(self.registers)));
        Value::of(atom)
    }

    /// Makes an atom of a compared register that holds an atom plus a constant, so that the comparison can bound it. Go's
    /// compiler subtracts the lowest case from all 64 bits, where C compilers use a 32-bit result, which is an atom.
    pub fn isolate_compared(&mut self, effect: &Effect) {
        if let Op::Compare { register: Some(register), bits: 64, .. } = effect.op
            && let value = self.registers[register.index()]
            && value.as_atom().is_none()
            && value.as_constant().is_none()
        {
            self.registers[register.index()] = self.unknown(u64::MAX);
        }
    }

    /// Executes the instruction at `position` on the path. For an indirect jump, returns its target.
    pub fn step(&mut self, position: usize, effect: &Effect) -> Option<Value> {
        let result = match effect.op {
            Op::Set { to, sum, extend } => {
                let sum = self.sum(&sum);
                Some((to, self.extend(sum, extend)))
            }
            Op::Load { to, from, extend } => {
                let loaded = self.load(position, effect, from.bits);
                let loaded = self.extend(loaded, from);
                Some((to, self.extend(loaded, extend)))
            }
            Op::Limit { to, max } => Some((to, self.unknown(max))),
            Op::ShiftRight { to, from, by } => Some((to, self.shift_right(self.registers[from.index()], by))),
            Op::Compare { register, bits, with } => {
                let left = match register {
                    Some(register) => self.extend(self.registers[register.index()], Extend::unsigned(bits)),
                    None => self.load(position, effect, bits),
                };
                self.comparison = Some((left, with));
                return None;
            }
            Op::JumpTo(Some(register)) => return Some(self.registers[register.index()]),
            Op::JumpTo(None) => return Some(self.load(position, effect, 64)),
            _ => None,
        };
        if !(effect.writes & !RegSet::GENERAL).is_empty() {
            self.comparison = None;
        }
        self.stores += u32::from(effect.stores || matches!(effect.op, Op::Call(_)));
        for register in (effect.writes & RegSet::GENERAL).iter() {
            self.registers[register.index()] = match result {
                Some((to, value)) if to == register => value,
                _ => self.unknown(u64::MAX),
            };
        }
        None
    }

    /// Tightens a bound, given which way the path went at a conditional branch.
    pub fn assume(&mut self, branch: &Effect, was_taken: bool) {
        let Op::BranchBelow { registers, taken, or_equal } = branch.op else { return };
        let compared = match registers {
            None => self.comparison.filter(|_| taken == was_taken).map(|(left, with)| (left, with, or_equal)),
            Some((left, right)) => {
                let (left, right, or_equal) =
                    if taken == was_taken { (left, right, or_equal) } else { (right, left, !or_equal) };
                self.compared_registers |= self.registers[right.index()].as_constant().is_none();
                self.registers[right.index()].as_constant().map(|with| (self.registers[left.index()], with, or_equal))
            }
        };
        let Some((left, with, or_equal)) = compared else { return };
        let (Some(mut atom), Some(max)) = (left.as_atom(), with.checked_sub(u64::from(!or_equal))) else { return };
        self.limit(atom, max);
        // A compiler that compares the low 32 bits and then indexes by all 64 knows the high bits to be zero. If they
        // were not, the original program would read gigabytes past its table.
        if let AtomOrigin::Extended(whole, Extend { bits: 32, .. }) = self.atom(atom).origin {
            atom = whole.as_atom().unwrap_or(atom);
            self.limit(atom, max);
        }
    }

    fn limit(&mut self, atom: AtomId, max: u64) {
        let atom = &mut self.atoms[atom.0 as usize];
        if max < atom.max {
            (atom.max, atom.compared) = (max, true);
        }
    }
}
