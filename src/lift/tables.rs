//! Proves that an indirect jump goes through a table, and how far the table reaches.
//!
//! The proof has three parts: the target is `anchor + (table[index] << shift)` for constant `anchor` and `table`;
//! nothing else uses the entry between the load and the jump; and the index is bounded. Without the third, the new
//! code checks the index itself, and runs the original sequence for any that lies beyond the copy.

use std::cell::OnceCell;

use object::elf;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::constants::{Constants, UNKNOWN, Values};
use super::listing::Listing;
use super::symbolic::{AtomId, Machine, Origin, Registers, Term, Value};
use super::{effects, scratch};
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Cfg, Dest, EntryKind, Exit};
use crate::ir::{Dispatch, Effect, Extend, Frame, Guard, Op, Reg, RegSet, Span};
use crate::program::Program;

/// How many blocks, and how many bytes of them, the path to a jump is followed back for.
const PATH_BLOCKS: usize = 4;
const PATH_BYTES: u64 = 512;
const ENTRY_LIMIT: u64 = 1 << 16;
/// If an index cannot exceed this, copying what follows the table is cheaper than a guard.
const PADDED_LIMIT: u64 = 256;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Jump {
    Table(ProvedTable),
    /// To an address that is loaded or passed in whole: a tail call, or a computed goto.
    Plain,
    /// To the result of some arithmetic, which could be any instruction.
    Computed,
    /// It seemed to be a table until more of the graph was known.
    Refuted,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProvedTable {
    pub dispatch: Dispatch,
    pub targets: Vec<Addr>,
    /// How many entries the copy needs.
    pub len: u32,
}

impl ProvedTable {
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

    /// This result, given the last round's. A refuted table stays so, or rounds could go on for ever.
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

/// The entry that a target is made from.
struct Entry<'m> {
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
        // The bound may be in a register that was set before the path.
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

    /// The blocks that every way to this one passes through last, and then this one.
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

    fn run(&mut self, path: &[BlockId], known: &Values) -> (Machine, Option<Value>) {
        let (mut machine, mut target) = (Machine::new(known), None);
        self.effects.clear();
        for (step, &id) in path.iter().enumerate() {
            let (block, first) = (self.cfg.block(id), self.effects.len());
            effects::of_block(self.program, self.cfg, block, &mut self.effects);
            // Only the end of a very long block can matter, and the machine's searches are linear.
            let skipped = self.effects[first..].len().saturating_sub(PATH_BYTES as usize);
            if skipped > 0 {
                machine = Machine::new(&UNKNOWN);
            }
            for (position, effect) in self.effects.iter().enumerate().skip(first + skipped) {
                target = machine.step(position, effect);
            }
            if let (Exit::Branch, Some(&next), Some(branch)) = (block.exit, path.get(step + 1), self.effects.last()) {
                machine.assume(branch, self.cfg.edges(block)[0].to == Dest::Block(next));
            }
        }
        (machine, target)
    }

    fn table(&self, machine: &Machine, target: Value, block: BlockId) -> Option<ProvedTable> {
        let term = target.only_term()?;
        let entry = entry(machine, term.atom)?;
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
        // Addresses in position-independent data are written by the loader, which would not know of a copy.
        let is_absolute = dispatch.anchor == Addr(0);
        if !(block.start..block.end()).contains(&load.addr)
            || (is_absolute && self.program.image.is_position_independent())
        {
            return None;
        }
        // The copy's entries differ from the original's, which a program can see if they are its own labels.
        let holders = follow_entry(&self.effects[entry.load..], &mut dispatch)?;
        if is_absolute && !holders.is_empty() {
            return None;
        }

        let bound = machine.atom(index.atom);
        let possible = bound.max.saturating_add(1);
        let targets = self.targets(&dispatch, possible.min(ENTRY_LIMIT), bound.compared && possible <= ENTRY_LIMIT)?;
        if self.listing.contains(dispatch.anchor) {
            let distinct: FxHashSet<_> =
                targets.iter().copied().filter(|&target| self.listing.contains(target)).collect();
            if distinct.into_iter().any(|target| scratch::is_read_at(self.program, target, holders)) {
                return None;
            }
        }
        let mut len = targets.len() as u64;
        if len < possible {
            // Such a table's words are references to labels, which follow the code at no cost.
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

    /// Reads `count` entries if `exactly`, and otherwise up to that many while they look like cases of this unit.
    fn targets(&self, dispatch: &Dispatch, count: u64, exactly: bool) -> Option<Vec<Addr>> {
        let (image, width) = (self.program.image, dispatch.entry.bits / 8);
        let section = image.section_at(dispatch.table)?;
        let end =
            if exactly { section.end() } else { section.end().min(self.program.survey.next_base(dispatch.table)) };
        let is_case = |&target: &Addr| self.listing.is_boundary(target);
        let is_hole = |&target: &Addr| !self.listing.contains(target) && self.listing.contains(target.offset(-1));
        let targets: Vec<_> = (0..count.min((end - dispatch.table) / u64::from(width)))
            .map_while(|index| image.word(dispatch.table + index * u64::from(width), width))
            .map(|word| dispatch.anchor + (dispatch.entry.apply(word) << dispatch.shift))
            .take_while(|target| exactly || is_case(target) || is_hole(target))
            .collect();
        // Labels in a section that is writable only for the loader's sake are as constant as any.
        let is_constant =
            !section.has(elf::SHF_WRITE) || (section.name == b".data.rel.ro" && targets.iter().all(is_case));
        (is_constant && targets.iter().any(is_case)).then_some(targets)
    }
}

fn entry(machine: &Machine, atom: AtomId) -> Option<Entry<'_>> {
    let (loaded, extend) = match machine.atom(atom).origin {
        Origin::Extended(inner, extend) => (machine.atom(inner.as_atom()?), Some(extend)),
        _ => (machine.atom(atom), None),
    };
    let Origin::Loaded { address, bits, .. } = loaded.origin else { return None };
    let extend = extend.unwrap_or(Extend::unsigned(bits));
    let (load, registers) = loaded.read_by.as_ref().filter(|_| extend.bits == bits)?;
    Some(Entry { address, extend, load: *load, registers })
}

/// Checks that, from the load on, the entry feeds only the jump. Gives the registers that still depend on it there.
fn follow_entry(effects: &[Effect], dispatch: &mut Dispatch) -> Option<RegSet> {
    let (mut holders, mut read) = (RegSet::NONE, RegSet::NONE);
    for (position, effect) in effects.iter().enumerate() {
        read |= effect.reads;
        dispatch.free |= effect.kills & !read;
        let uses_entry = !(effect.reads & holders).is_empty();
        match effect.op {
            Op::JumpTo(_) => {}
            Op::Load { to, .. } if position == 0 => holders = to.into(),
            Op::Set { to, sum, .. } if uses_entry => {
                holders |= to;
                dispatch.steps = dispatch.steps.checked_add(1)?;
                if sum.base.is_some() && sum.index.is_some() {
                    dispatch.sum = Some(Span { addr: effect.addr, len: effect.len });
                }
            }
            Op::Call(_) => return None,
            _ if uses_entry || position == 0 => return None,
            _ => holders = holders & !effect.kills,
        }
    }
    Some(holders)
}

/// Finds a register of the load's address from which the index can be checked.
fn guard(machine: &Machine, load: &Effect, entry: &Entry<'_>, index: Term, len: u64) -> Option<Guard> {
    let address = load.memory?;
    let candidates =
        address.index.map(|it| (it.register, it.extend)).into_iter().chain(address.base.map(|it| (it, Extend::NONE)));
    candidates.into_iter().find_map(|(register, extend): (Reg, Extend)| {
        let value = entry.registers[register.index()];
        if extend != Extend::NONE {
            // The load extends the register itself, and that is the index.
            let is_index = value.as_atom() == Some(index.atom)
                || machine.atom(index.atom).origin == Origin::Extended(value, extend);
            return is_index.then_some(Guard { register, extend, bias: 0, limit: len as u32 });
        }
        let term = value.only_term().filter(|term| term.atom == index.atom)?;
        Some(Guard { register, extend, bias: value.constant, limit: (len << term.shift) as u32 })
    })
}
