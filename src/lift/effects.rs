//! The effects of a block's instructions, corrected by what is known of the rest of the program.

use crate::base::Addr;
use crate::ir::cfg::{Block, Cfg, Site};
use crate::ir::{Effect, Op, Operand, RegSet};
use crate::program::Program;

pub fn of_block(program: Program<'_>, cfg: &Cfg, block: &Block, out: &mut Vec<Effect>) {
    let first = out.len();
    program.arch.effects(program.image.code(block.start..block.end()), block.start, out);
    correct(program, cfg.sites(block), first, out);
}

/// Enough to place counters by.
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

/// What a callee changes besides its results. A compiler that reads any other register after a call knows it to have
/// survived, unless the callee is a piece of the caller.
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
