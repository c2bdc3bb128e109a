//! Proves that an indirect jump goes through a jump table, and how many entries the table has.
//!
//! New code gets its own copy of a proved table, with entries that lead to the new blocks. The proof has three parts:
//!
//! 1. The target is `anchor + (table[index] << shift)`, where `anchor` and `table` are constants.
//! 2. Nothing but the jump uses the loaded entry, so the program cannot see that the copy's entries differ.
//! 3. The index has an upper bound.
//!
//! The first two are required. Without the third, the new code gets a guard: it checks the index itself, and runs the
//! original sequence for an index that lies beyond the copy.

use std::cell::OnceCell;

use object::elf;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::constants::{Constants, UNKNOWN, Values};
use super::listing::Listing;
use super::symbolic::{AtomId, AtomOrigin, PathState, Registers, Term, Value};
use super::{effects, scratch};
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Cfg, Dest, EntryKind, Exit};
use crate::ir::{Dispatch, Effect, Extend, Frame, Guard, Op, Reg, RegSet, Span};
use crate::program::Program;

/// How many blocks, and how many bytes of them, are executed symbolically before a jump. Larger values find bounds
/// checks that are further away, and cost time at every indirect jump.
const PATH_BLOCKS: usize = 4;
const PATH_BYTES: u64 = 512;
/// The most entries that are read from one table. A bound above this is treated as no bound.
const ENTRY_LIMIT: u64 = 1 << 16;
/// If an index has at most this many possible values, as a byte does, the copy gets an entry for each of them. That is
/// cheaper at run time than a guard.
const PADDED_LIMIT: u64 = 256;

/// What is known of an indirect jump.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Jump {
    Table(ProvedTable),
    /// A jump to an address that is loaded or passed in as a whole: a tail call, or a computed goto.
    Plain,
    /// A jump to the result of some arithmetic, which could be any instruction.
    Computed,
    /// A jump that seemed to go through a table, until a later round found more of the graph.
    Refuted,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProvedTable {
    pub dispatch: Dispatch,
    pub targets: Vec<Addr>,
    /// How many entries the copy needs. That is more than there are `targets` if the copy is padded to cover every
    /// possible index.
    pub len: u32,
}

impl ProvedTable {
    /// Whether some index leads to wherever the original table does, which may be old code.
    pub fn may_leave(&self) -> bool {
        self.dispatch.guard.is_some() || self.len as usize > self.targets.len()
    }
}

impl Jump {
    pub fn table(&self) -> Option<&ProvedTable> {
        match self {
            Self::Table(table) => Some(table),
            _ => None,
        }
    }

    /// Combines this round's result with the previous round's. A refuted table stays refuted, or the rounds might never
    /// end.
    pub fn succeeding(self, earlier: Option<&Self>) -> Self {
        match (earlier, &self) {
            (Some(Self::Refuted), _) | (Some(Self::Table(_)), Self::Plain | Self::Computed) => Self::Refuted,
            _ => self,
        }
    }
}

pub struct Prover<'a> {
    program: Program<'a>,
    listing: &'a Listing<'a>,
    cfg: &'a Cfg,
    frame: Option<&'a Frame>,
    predecessors: OnceCell<Vec<Predecessor>>,
    constants: OnceCell<Constants>,
    effects: Vec<Effect>,
}

#[derive(Clone, Copy)]
enum Predecessor {
    None,
    Only(BlockId),
    Many,
}

/// The load of the table entry from which a jump's target is computed.
struct EntryLoad<'m> {
    address: Value,
    extend: Extend,
    /// The position of the load on the path.
    load: usize,
    registers: &'m Registers,
}

impl<'a> Prover<'a> {
    pub fn new(program: Program<'a>, listing: &'a Listing<'a>, cfg: &'a Cfg, frame: Option<&'a Frame>) -> Self {
        Self {
            program,
            listing,
            cfg,
            frame,
            predecessors: OnceCell::new(),
            constants: OnceCell::new(),
            effects: Vec::new(),
        }
    }

    pub fn prove(&mut self, block: BlockId) -> Jump {
        let path = self.path(block);
        let (machine, target) = self.run(&path, &UNKNOWN);
        let Some(target) = target else { return Jump::Plain };
        // Try first without constant propagation, which is costly. Do not settle for an unbounded table if the path
        // compared registers, since the bound may be a constant that was set before the path.
        if let Some(table) =
            self.table(&machine, target, block).filter(|table| !(table.may_leave() && machine.compared_registers))
        {
            return Jump::Table(table);
        }
        let is_plain = target.as_atom().is_some() || target.as_constant().is_some();
        let is_indexed = |term: &Term| {
            entry(&machine, term.atom)
                .is_some_and(|entry| entry.address.terms[1].is_some() || machine.compared_registers)
        };
        if !is_plain || target.terms.iter().flatten().any(is_indexed) {
            let known = self.constants.get_or_init(|| Constants::solve(self.program, self.cfg, self.frame)).at(path[0]);
            let (machine, target) = self.run(&path, &known);
            if let Some(table) = target.and_then(|target| self.table(&machine, target, block)) {
                return Jump::Table(table);
            }
        }
        if is_plain { Jump::Plain } else { Jump::Computed }
    }

    /// The chain of sole predecessors that leads to `block`, earliest first, and then `block` itself. Every execution
    /// of `block` comes by this path.
    fn path(&self, block: BlockId) -> SmallVec<[BlockId; PATH_BLOCKS]> {
        let predecessors = self.predecessors.get_or_init(|| self.find_predecessors());
        let mut bytes = 0;
        let earlier = |id: &BlockId| match predecessors[id.index()] {
            Predecessor::Only(before) => {
                bytes += self.cfg.block(before).size();
                (bytes <= PATH_BYTES).then_some(before)
            }
            _ => None,
        };
        let mut path: SmallVec<_> = std::iter::successors(Some(block), earlier).take(PATH_BLOCKS).collect();
        path.reverse();
        path
    }

    fn is_go(&self) -> bool {
        self.program.image.go.holds(self.cfg.block(Cfg::ENTRY).start)
    }

    fn find_predecessors(&self) -> Vec<Predecessor> {
        let start = |entry_kind| if entry_kind == EntryKind::None { Predecessor::None } else { Predecessor::Many };
        let mut predecessors: Vec<_> = self.cfg.blocks.iter().map(|block| start(block.entry_kind)).collect();
        for (id, block) in self.cfg.ids().zip(&self.cfg.blocks) {
            for next in self.cfg.edges(block).iter().filter_map(|edge| edge.to.block()) {
                let known = &mut predecessors[next.index()];
                *known = if matches!(known, Predecessor::None) { Predecessor::Only(id) } else { Predecessor::Many };
            }
        }
        predecessors
    }

    /// Executes a path from the `known` constants. Returns the final state, and the target of the jump that ends it.
    fn run(&mut self, path: &[BlockId], known: &Values) -> (PathState, Option<Value>) {
        let (mut machine, mut target) = (PathState::new(known), None);
        self.effects.clear();
        for (step, &id) in path.iter().enumerate() {
            let (block, first) = (self.cfg.block(id), self.effects.len());
            effects::of_block(self.program, self.cfg, block, &mut self.effects);
            // Execute only the end of a very long block. The rest cannot matter, and the linear searches for atoms
            // would take quadratic time.
            let skipped = self.effects[first..].len().saturating_sub(PATH_BYTES as usize);
            if skipped > 0 {
                machine = PathState::new(&UNKNOWN);
            }
            for (position, effect) in self.effects.iter().enumerate().skip(first + skipped) {
                if self.is_go() {
                    machine.isolate_compared(effect);
                }
                target = machine.step(position, effect);
            }
            if let (Exit::Branch, Some(&next), Some(branch)) = (block.exit, path.get(step + 1), self.effects.last()) {
                machine.assume(branch, self.cfg.edges(block)[0].to == Dest::Block(next));
            }
        }
        (machine, target)
    }

    /// Matches `target` to the form of a table's dispatch, and checks the rest of the proof.
    fn table(&self, machine: &PathState, target: Value, block: BlockId) -> Option<ProvedTable> {
        let term = target.only_term()?;
        let entry = entry(machine, term.atom)?;
        // The index must be scaled by exactly the size of an entry.
        let index =
            entry.address.only_term().filter(|index| 8 << index.shift.min(4) == u32::from(entry.extend.bits))?;
        let block = self.cfg.block(block);
        let load = &self.effects[entry.load];
        let table = Addr(entry.address.constant);
        let mut dispatch = Dispatch {
            table,
            entry: entry.extend,
            anchor: Addr(target.constant),
            shift: term.shift,
            load: Span { addr: load.addr, len: load.len },
            sum: None,
            steps: 0,
            table_register: load
                .memory?
                .registers()
                .iter()
                .chain(RegSet::GENERAL.iter())
                .find(|it| entry.registers[it.index()].as_constant() == Some(table.0)),
            free: RegSet::NONE,
            guard: None,
        };
        // In a position-independent file the loader relocates a table of absolute addresses, and it has no relocations
        // for a copy.
        let is_absolute = dispatch.anchor == Addr(0);
        if !(block.start..block.end()).contains(&load.addr)
            || (is_absolute && self.program.image.is_position_independent())
        {
            return None;
        }
        // The copy's entries differ from the original's. If they are labels or differences between labels, the program
        // may use them after the jump, so no register that depends on the entry may be live there.
        let dependents = follow_entry(&self.effects[entry.load..], &mut dispatch)?;
        // Go has no computed gotos, so its code never uses an entry after the jump.
        if is_absolute && !dependents.is_empty() && !self.is_go() {
            return None;
        }

        let bound = machine.atom(index.atom);
        let possible = bound.max.saturating_add(1);
        let targets = self.targets(&dispatch, possible.min(ENTRY_LIMIT), bound.compared && possible <= ENTRY_LIMIT)?;
        if self.listing.contains(dispatch.anchor) {
            let distinct: FxHashSet<_> =
                targets.iter().copied().filter(|&target| self.listing.contains(target)).collect();
            if distinct.into_iter().any(|target| scratch::is_read_at(self.program, target, dependents)) {
                return None;
            }
        }
        let mut len = targets.len() as u64;
        if len < possible {
            // With static relocations, each word of an absolute table is a known reference to a label. Redirecting
            // those needs no copy and no guard, so leave the jump unproved.
            if is_absolute && self.program.image.has_relocations {
                return None;
            } else if possible <= PADDED_LIMIT {
                len = possible;
            } else {
                dispatch.guard = Some(guard(machine, load, &entry, index, len)?);
            }
        }
        let supported = self.program.arch.can_dispatch(&dispatch, self.program.image.code(load.addr..block.end()));
        supported.then_some(ProvedTable { dispatch, targets, len: len as u32 })
    }

    /// Reads a table's targets: `count` of them if `exactly`, and otherwise up to that many, for as long as they look
    /// like cases of this unit.
    fn targets(&self, dispatch: &Dispatch, count: u64, exactly: bool) -> Option<Vec<Addr>> {
        let (image, width) = (self.program.image, dispatch.entry.bits / 8);
        let section = image.section_at(dispatch.table)?;
        let end =
            if exactly { section.end() } else { section.end().min(self.program.survey.next_base(dispatch.table)) };
        let is_case = |&target: &Addr| self.listing.is_boundary(target);
        // The entry for a case that cannot happen may point just past the end of the function.
        let is_hole = |&target: &Addr| !self.listing.contains(target) && self.listing.contains(target.offset(-1));
        let targets: Vec<_> = (0..count.min((end - dispatch.table) / u64::from(width)))
            .map_while(|index| image.word(dispatch.table + index * u64::from(width), width))
            .map(|word| dispatch.anchor + (dispatch.entry.apply(word) << dispatch.shift))
            .take_while(|target| exactly || is_case(target) || is_hole(target))
            .collect();
        // `.data.rel.ro` is writable only so that the loader can relocate it. A table of labels there is constant.
        let is_constant =
            !section.has(elf::SHF_WRITE) || (section.name == b".data.rel.ro" && targets.iter().all(is_case));
        (is_constant && targets.iter().any(is_case)).then_some(targets)
    }
}

fn entry(machine: &PathState, atom: AtomId) -> Option<EntryLoad<'_>> {
    let (loaded, extend) = match machine.atom(atom).origin {
        AtomOrigin::Extended(inner, extend) => (machine.atom(inner.as_atom()?), Some(extend)),
        _ => (machine.atom(atom), None),
    };
    let AtomOrigin::Loaded { address, bits, .. } = loaded.origin else { return None };
    let extend = extend.unwrap_or(Extend::unsigned(bits));
    let (load, registers) = loaded.read_by.as_ref().filter(|_| extend.bits == bits)?;
    Some(EntryLoad { address, extend, load: *load, registers })
}

/// Checks that, from the load to the jump, the table's entry is used only to compute the target, and records the
/// instructions that compute it in `dispatch`. Returns the registers that still depend on the entry at the jump.
fn follow_entry(effects: &[Effect], dispatch: &mut Dispatch) -> Option<RegSet> {
    let (mut dependents, mut read) = (RegSet::NONE, RegSet::NONE);
    for (position, effect) in effects.iter().enumerate() {
        read |= effect.reads;
        dispatch.free |= effect.kills & !read;
        let uses_entry = !(effect.reads & dependents).is_empty();
        match effect.op {
            Op::JumpTo(_) => {}
            Op::Load { to, .. } if position == 0 => dependents = to.into(),
            Op::Set { to, sum, .. } if uses_entry => {
                dependents |= to;
                dispatch.steps = dispatch.steps.checked_add(1)?;
                if sum.base.is_some() && sum.index.is_some() {
                    dispatch.sum = Some(Span { addr: effect.addr, len: effect.len });
                }
            }
            Op::Call(_) => return None,
            _ if uses_entry || position == 0 => return None,
            _ => dependents = dependents & !effect.kills,
        }
    }
    Some(dependents)
}

/// Finds a register in the load's address that a guard can compare with the copy's length, `len`.
fn guard(machine: &PathState, load: &Effect, entry: &EntryLoad<'_>, index: Term, len: u64) -> Option<Guard> {
    let address = load.memory?;
    let candidates =
        address.index.map(|it| (it.register, it.extend)).into_iter().chain(address.base.map(|it| (it, Extend::NONE)));
    candidates.into_iter().find_map(|(register, extend): (Reg, Extend)| {
        let value = entry.registers[register.index()];
        if extend != Extend::NONE {
            // The load extends this register itself, so the guard must check the extended value.
            let is_index = value.as_atom() == Some(index.atom)
                || machine.atom(index.atom).origin == AtomOrigin::Extended(value, extend);
            return is_index.then_some(Guard { register, extend, bias: 0, limit: len as u32 });
        }
        let term = value.only_term().filter(|term| term.atom == index.atom)?;
        Some(Guard { register, extend, bias: value.constant, limit: (len << term.shift) as u32 })
    })
}
