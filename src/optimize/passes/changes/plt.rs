//! Calls through the GOT, by doing at the call what its PLT entry would do.
//!
//! The slot is read just as the entry reads it, so lazy binding still works, and the file need not be marked bind-now.

use crate::ir::cfg::{Addition, Cfg, Splice};
use crate::ir::{Insn, Kind};
use crate::options::PltCalls;
use crate::program::Program;

/// No linker's entry is longer.
const LONGEST_ENTRY: u64 = 32;

/// Gives the number of calls that were changed.
pub fn bypass(program: Program<'_>, cfg: &mut Cfg, which: PltCalls) -> u64 {
    let before = cfg.splices.len();
    let blocks = cfg.ids().zip(&cfg.blocks);
    let wanted = blocks.filter(|(_, block)| which == PltCalls::All || (which == PltCalls::Hot && block.count > 0));
    let calls = wanted.flat_map(|(id, block)| cfg.calls(block).map(move |&call| (id, call)));
    let splices: Vec<_> = calls
        .filter(|(_, call)| call.kind == Kind::Call && program.is_plt(call.target))
        .filter_map(|(block, call)| {
            Some(Splice { block, at: call.addr, what: Addition::Stub { call, jump: final_jump(program, &call)? } })
        })
        .collect();
    cfg.splices.extend(splices);
    (cfg.splices.len() - before) as u64
}

fn final_jump(program: Program<'_>, call: &Insn) -> Option<Insn> {
    let end = program.image.section_at(call.target)?.end().min(call.target + LONGEST_ENTRY);
    let mut insns = Vec::new();
    program.arch.decode(program.image.code(call.target..end), call.target, &mut insns);
    let jump = insns.into_iter().find(|insn| !matches!(insn.kind, Kind::Plain | Kind::Nop | Kind::LandingPad))?;
    let before = program.image.code(call.target..jump.addr);
    let converts =
        program.arch.capabilities().plt_bypass?.call_for_jump(program.image.code(jump.addr..jump.end())).is_some();
    // An entry that pushes its index expects the return address to be there already.
    let mut effects = Vec::new();
    program.arch.effects(before, call.target, &mut effects);
    let stores = effects.iter().any(|effect| effect.stores);
    (jump.kind == Kind::IndirectJump && converts && !stores).then_some(jump)
}
