//! A unit's decoded instructions, and which of them control can reach.
//!
//! A linear sweep, from the start of each part to its end, decodes nearly all of them. A jump may land where the sweep
//! found no instruction boundary, as after inline data or past a `lock` prefix, and the code there is decoded
//! separately. Instructions may therefore overlap, and each is copied whole.

use std::num::NonZeroU32;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::arch::capabilities::Veneers;
use crate::base::{Addr, UnitId};
use crate::ir::cfg::EntryKind;
use crate::ir::{Insn, Kind, Obstacle, Operand, Pin};
use crate::program::Program;
use crate::program::elf::Function;

/// An upper bound in bytes on an instruction, or on a pair that is decoded as one.
const LONGEST: u64 = 16;

pub struct Listing<'a> {
    program: Program<'a>,
    /// Each part's address range, and the position of its first byte in `starting_at`.
    parts: SmallVec<[(Range<Addr>, usize); 2]>,
    /// For each byte of each part, the index of the swept instruction that starts there, counted from 1.
    starting_at: Vec<Option<NonZeroU32>>,
    pub insns: Vec<Insn>,
    pub states: Vec<InsnState>,
    /// The index of each instruction that was decoded apart from the sweep, by address.
    unswept: FxHashMap<Addr, usize>,
    /// How many of `insns` have been reached.
    reached: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct InsnState {
    pub reached: bool,
    pub starts_block: bool,
    /// Whether control can arrive here other than by falling through from the previous instruction.
    pub is_target: bool,
    pub entry_kind: EntryKind,
}

const UNREACHED: InsnState =
    InsnState { reached: false, starts_block: false, is_target: false, entry_kind: EntryKind::None };

impl<'a> Listing<'a> {
    pub fn new(program: Program<'a>, unit: UnitId) -> Self {
        let size = program.size(unit) as usize;
        let (mut insns, mut starting_at, mut next) = (Vec::with_capacity(size / 3), vec![None; size], 0);
        let parts = program.parts(unit).map(|part| {
            let (first, start) = (insns.len(), next);
            program.arch.decode(program.image.code(part.range()), part.start, &mut insns);
            next += (part.end - part.start) as usize;
            for (insn, number) in insns[first..].iter().zip(first as u32 + 1..) {
                starting_at[start + (insn.addr - part.start) as usize] = NonZeroU32::new(number);
            }
            (part.range(), start)
        });
        let parts = parts.collect();
        if let Some(veneers) = program.arch.capabilities().veneers {
            for insn in &mut insns {
                if matches!(insn.kind, Kind::Jump | Kind::Call) {
                    *insn = see_through(program, veneers, *insn);
                }
            }
        }
        Self {
            program,
            parts,
            starting_at,
            reached: 0,
            states: vec![UNREACHED; insns.len()],
            insns,
            unswept: FxHashMap::default(),
        }
    }

    pub fn part_of(&self, address: Addr) -> Option<usize> {
        self.parts.iter().position(|(range, _)| range.contains(&address))
    }

    pub fn contains(&self, address: Addr) -> bool {
        self.part_of(address).is_some()
    }

    /// The entries of `starting_at` from the start of a part up to and including the byte at `address`.
    fn starts_up_to(&self, address: Addr) -> &[Option<NonZeroU32>] {
        let part = self.parts.iter().find(|(range, _)| range.contains(&address));
        part.map_or(&[], |&(ref range, start)| &self.starting_at[start..=start + (address - range.start) as usize])
    }

    /// The index of the swept instruction that contains the byte at `address`.
    fn swept_over(&self, address: Addr) -> Option<usize> {
        let number = self.starts_up_to(address).iter().rev().take(LONGEST as usize).find_map(|&number| number)?;
        Some(number.get() as usize - 1).filter(|&index| address - self.insns[index].addr < self.insns[index].len.into())
    }

    /// The index of the instruction that starts at `address`.
    pub fn find(&self, address: Addr) -> Option<usize> {
        match self.starts_up_to(address).last()? {
            Some(number) => Some(number.get() as usize - 1),
            None => self.unswept.get(&address).copied(),
        }
    }

    /// The instruction that follows in the input, if it has been decoded.
    pub fn after(&self, index: usize) -> Option<usize> {
        let end = self.insns[index].end();
        if self.insns.get(index + 1).is_some_and(|next| next.addr == end) { Some(index + 1) } else { self.find(end) }
    }

    /// Whether a valid instruction starts at `address`.
    pub fn is_boundary(&self, address: Addr) -> bool {
        self.find(address).is_some_and(|index| self.insns[index].kind != Kind::Invalid)
    }

    pub fn is_reached(&self, address: Addr) -> bool {
        self.find(address).is_some_and(|index| self.states[index].reached)
    }

    /// Whether the byte at `address` is part of a reachable instruction.
    pub fn is_code(&self, address: Addr) -> bool {
        let holds = |index: usize| {
            self.states[index].reached && address - self.insns[index].addr < self.insns[index].len.into()
        };
        self.swept_over(address).is_some_and(holds) || self.unswept.values().any(|&index| holds(index))
    }

    /// The swept instruction that ends at `address`.
    pub fn before(&self, address: Addr) -> Option<&Insn> {
        self.swept_over(address.offset(-1)).map(|index| &self.insns[index]).filter(|insn| insn.end() == address)
    }

    /// Whether the linker moved the instruction before `address` into an erratum patch, which jumps back to `address`.
    pub fn follows_displaced(&self, address: Addr) -> bool {
        self.before(address).is_some_and(|insn| insn.operand == Operand::Displaced)
    }

    pub fn is_padding(&self, insn: &Insn) -> bool {
        insn.is_padding(self.program.image.code(insn.addr..insn.end()))
    }

    pub fn has_overlaps(&self) -> bool {
        !self.unswept.is_empty()
    }

    /// Whether the unit has bytes, other than padding, that no known path reaches. They may be data, or code that is
    /// entered in some unknown way.
    pub fn has_unreached(&self) -> bool {
        let unreached = self.insns.iter().zip(&self.states).filter(|(_, state)| !state.reached);
        unreached.take(self.insns.len() - self.reached).any(|(insn, _)| !self.is_padding(insn))
    }

    fn find_or_decode(&mut self, address: Addr) -> Option<usize> {
        self.find(address).or_else(|| {
            let end = self.parts[self.part_of(address)?].0.end.min(address + LONGEST);
            let index = self.insns.len();
            self.program.arch.decode(self.program.image.code(address..end), address, &mut self.insns);
            self.insns.truncate(index + 1);
            self.states.push(UNREACHED);
            self.unswept.insert(address, index);
            Some(index)
        })
    }

    /// Records that control can enter at `address`, and marks all that direct control flow reaches from there. Returns
    /// whether the entry was new, or of a stronger kind than before.
    pub fn enter(&mut self, address: Addr, entry_kind: EntryKind) -> Result<bool, Pin> {
        let Some(root) = self.find_or_decode(address) else { return Ok(false) };
        let before = self.states[root];
        self.states[root].entry_kind = before.entry_kind.max(entry_kind);
        let mut pending: SmallVec<[usize; 32]> = smallvec![root];
        while let Some(mut index) = pending.pop() {
            (self.states[index].starts_block, self.states[index].is_target) = (true, true);
            while !std::mem::replace(&mut self.states[index].reached, true) {
                self.reached += 1;
                let insn = self.insns[index];
                match insn.kind {
                    Kind::Invalid => return Err(Obstacle::Undecodable.at(insn.addr)),
                    Kind::Jump | Kind::Branch => {
                        self.find_or_decode(insn.target).into_iter().for_each(|it| pending.push(it))
                    }
                    _ => {}
                }
                let next = insn.falls_through().then(|| self.after(index).or_else(|| self.find_or_decode(insn.end())));
                let Some(next) = next.flatten() else { break };
                // A block never spans two parts. One also starts wherever two overlapping streams of instructions meet.
                let starts_part = self.parts.iter().any(|(range, _)| range.start == insn.end());
                let state = &mut self.states[next];
                state.is_target |= state.reached;
                state.starts_block |= insn.kind == Kind::Branch || state.reached || starts_part;
                index = next;
            }
        }
        Ok(!before.is_target || entry_kind > before.entry_kind)
    }
}

/// Replaces a jump to a linker's veneer or erratum patch by what the jump stands for. The linker made those for the old
/// addresses, so the new code has no use for them.
fn see_through(program: Program<'_>, veneers: &dyn Veneers, insn: Insn) -> Insn {
    let enclosing = program.functions.around(insn.target).map(|function| program.functions.get(function));
    let is_compiled = |function: &Function| {
        function.is_plt()
            || program.go_function(function.start).is_some_and(|it| !it.is_foreign())
            || (function.fde.is_some() && insn.target < function.end)
            || function.range().contains(&insn.addr)
    };
    let section = program
        .image
        .section_at(insn.target)
        .filter(|section| section.is_code() && !enclosing.is_some_and(is_compiled));
    section
        .and_then(|section| veneers.see_through(&insn, program.image.code(insn.target..section.end())))
        .unwrap_or(insn)
}
