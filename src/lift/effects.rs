//! The registers and memory that a block's instructions read and write.
//!
//! The decoder sees one instruction at a time. This module adds what takes the rest of the program to know: the target
//! of a call, what that callee clobbers, and the instructions that a linker's erratum patch has displaced.

use crate::base::Addr;
use crate::ir::cfg::{Block, Cfg, Site};
use crate::ir::{Effect, Op, Operand, RegSet};
use crate::program::Program;

/// Appends the effects of a block's instructions to `out`.
pub fn of_block(program: Program<'_>, cfg: &Cfg, block: &Block, out: &mut Vec<Effect>) {
    let first = out.len();
    program.arch.effects(program.image.code(block.start..block.end()), block.start, out);
    correct(program, cfg.sites(block), first, out);
    // A call in Go may return results in the registers that a call in C preserves.
    if program.image.go.holds(block.start) {
        for call in out[first..].iter_mut().filter(|effect| matches!(effect.op, Op::Call(_))) {
            call.writes |= RegSet::GENERAL & !program.arch.facts().call_state;
        }
    }
}

/// Like [`of_block`], but cheaper and less detailed. It is enough for liveness, and so for placing counters.
pub fn roughly(program: Program<'_>, cfg: &Cfg, block: &Block, out: &mut Vec<Effect>) {
    let first = out.len();
    program.arch.rough_effects(program.image.code(block.start..block.end()), block.start, out);
    correct(program, cfg.sites(block), first, out);
}

fn correct(program: Program<'_>, sites: &[Site], first: usize, out: &mut Vec<Effect>) {
    for insn in
        sites.iter().map(|site| &site.insn).filter(|insn| insn.is_direct() || insn.operand == Operand::Displaced)
    {
        let Some(index) = out[first..].partition_point(|effect| effect.addr < insn.end()).checked_sub(1) else {
            continue;
        };
        if insn.operand == Operand::Displaced {
            program.arch.effects(program.image.code(insn.target..insn.target + insn.len.into()), insn.addr, out);
            out.swap_remove(first + index);
        } else {
            out[first + index].op = Op::Call(Some(insn.target));
            out[first + index].writes |= changed_by(program, insn.target);
        }
    }
}

/// The registers that an outlined callee changes, or none for any other callee.
///
/// If compiled code reads a register after an ordinary call, and the register holds no result, then the compiler knew
/// the call to preserve it. An outlined function is different: it is a run of its caller's own instructions, and may
/// leave a new value in any register.
fn changed_by(program: Program<'_>, callee: Addr) -> RegSet {
    let Some(function) =
        program.functions.starting_at(callee).filter(|&id| program.survey.behaviour(id).may_be_outlined)
    else {
        return RegSet::NONE;
    };
    let mut effects = Vec::new();
    program.arch.effects(program.image.code(program.functions.get(function).range()), callee, &mut effects);
    let saved = effects.iter().filter(|effect| effect.stores).fold(RegSet::NONE, |saved, effect| saved | effect.reads);
    effects.iter().fold(RegSet::NONE, |changed, effect| {
        let restored = if effect.loads { effect.kills & saved } else { RegSet::NONE };
        (changed | effect.writes) & !restored
    })
}
