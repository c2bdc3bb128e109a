//! What code does with the flags that it has been entered with.
//!
//! The psABIs pass nothing in the flags, but assembly may. So the flags are dead at a direct call only if the callee is
//! seen to overwrite them, and at an indirect call only if no code in the file that a pointer can lead to reads them.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::base::Addr;
use crate::ir::cfg::{Cfg, EntryKind, Exit};
use crate::ir::{Kind, RegSet};
use crate::program::Program;
use crate::program::survey::{How, Reference};

/// So many bytes are decoded at a time. Most code overwrites the flags within them.
const WINDOW: u64 = 48;
const LONGEST_INSTRUCTION: u64 = 15;
/// Code that leaves the flags alone for this many windows is taken to read them, which bounds the search.
const MOST_WINDOWS: usize = 4096;

/// What is known of the flags at the calls and jumps of a whole file.
#[derive(Default)]
pub struct FlagArguments {
    /// For each function, whether it overwrites all the flags before anything could see them.
    overwrites: Vec<bool>,
    /// Whether no indirect call or tail call can lead to code that reads them.
    pub are_unread_by_indirect_calls: bool,
}

impl FlagArguments {
    pub fn find(program: Program<'_>) -> Self {
        let overwrites = program.functions.all().par_iter().map(|it| !search(program, it.start, Question::Live));
        Self { overwrites: overwrites.collect(), are_unread_by_indirect_calls: !are_passed_indirectly(program) }
    }

    pub fn are_overwritten_at(&self, program: Program<'_>, address: Addr) -> bool {
        program.functions.starting_at(address).is_some_and(|id| self.overwrites.get(id.index()) == Some(&true))
    }

    /// Whether no indirect jump of this graph, other than through a proved table, can lead to code that reads them.
    pub fn are_unread_by_indirect_jumps(&self, program: Program<'_>, cfg: &Cfg) -> bool {
        let mut labels = cfg.blocks.iter().skip(1).filter(|block| block.entry_kind == EntryKind::Open);
        self.are_unread_by_indirect_calls
            && cfg.never_leads_to_old_code
            && cfg.blocks.iter().any(|block| block.exit == Exit::Indirect)
            && !labels.any(|label| are_read_at(program, label.start))
    }
}

/// The flags that added code may change.
pub fn flags(program: Program<'_>) -> RegSet {
    program.arch.facts().plt_clobbers & !RegSet::GENERAL
}

/// Whether any indirect call or tail call could lead to code in this file that reads the flags. The labels of a
/// function's own indirect jumps are left to the caller.
fn are_passed_indirectly(program: Program<'_>) -> bool {
    let is_entered = |reference: &&Reference| {
        let Some(id) = program.functions.around(reference.target) else { return false };
        let is_label = program.survey.behaviour(program.survey.units.leader(program.survey.units.of(id))).switches
            && program.entry(program.survey.units.of(id)) != reference.target;
        match reference.how {
            How::Export => true,
            How::Word { .. } | How::Taken(_) => !is_label,
            How::Maybe | How::Unexplained => !is_label && program.functions.get(id).start == reference.target,
            _ => false,
        }
    };
    let mut entries: Vec<_> = program.survey.all_references().iter().filter(is_entered).map(|it| it.target).collect();
    entries.dedup();
    entries.par_iter().any(|&entry| are_read_at(program, entry))
}

/// Whether code that is entered here may read a flag before it writes that flag, calls or returns.
pub fn are_read_at(program: Program<'_>, address: Addr) -> bool {
    search(program, address, Question::Read)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Question {
    /// Is a flag read before it is written? A path ends at a call, a return or unknown code.
    Read,
    /// Could anything see a flag? That includes a call, a return and unknown code, and a write may leave it as it was.
    Live,
}

/// Follows each path from `address` until it has written every flag. Says whether any answers the question with yes.
fn search(program: Program<'_>, address: Addr, question: Question) -> bool {
    let mut pending = vec![(address, flags(program))];
    let (mut seen, mut insns, mut effects) = (FxHashSet::default(), Vec::new(), Vec::new());
    while let Some((start, mut unwritten)) = pending.pop() {
        let function = program.functions.around(start).map(|id| program.functions.get(id));
        let Some(function) = function.filter(|function| start < function.end) else {
            if question == Question::Live {
                return true;
            }
            continue;
        };
        if !seen.insert((start, unwritten.0)) {
            continue;
        } else if seen.len() > MOST_WINDOWS {
            return true;
        }
        let bytes = program.image.code(start..function.end.min(start + WINDOW + LONGEST_INSTRUCTION));
        insns.clear();
        effects.clear();
        program.arch.decode(bytes, start, &mut insns);
        program.arch.rough_effects(bytes, start, &mut effects);
        if question == Question::Live && (insns.is_empty() || effects.is_empty()) {
            return true;
        }
        for (insn, effect) in insns.iter().zip(&effects) {
            let is_local = matches!(insn.kind, Kind::Plain | Kind::Nop | Kind::LandingPad | Kind::Jump | Kind::Branch);
            if !is_local && question == Question::Read {
                break;
            } else if !is_local || !(effect.reads & unwritten).is_empty() {
                return true;
            }
            unwritten = unwritten & !if question == Question::Read { effect.writes } else { effect.kills };
            if unwritten.is_empty() {
                break;
            }
            pending.extend(insn.is_direct().then_some((insn.target, unwritten)));
            if insn.kind == Kind::Jump {
                break;
            } else if insn.end() >= function.end.min(start + WINDOW) {
                pending.push((insn.end(), unwritten));
                break;
            }
        }
    }
    false
}
