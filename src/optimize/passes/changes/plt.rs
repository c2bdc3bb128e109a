//! Calls through the GOT, by doing at the call what its PLT entry would do.
//!
//! The slot is read just as the entry reads it, so lazy binding still works, and the file need not be marked bind-now.

use super::Editor;
use crate::base::Addr;
use crate::ir::cfg::Site;
use crate::ir::code::{Code, Target};
use crate::ir::{Encoded, Insn, Kind, LinkKind};
use crate::optimize::lower::copy_instructions;
use crate::options::PltCalls;
use crate::program::Program;

/// No linker's entry is longer.
const LONGEST_ENTRY: u64 = 32;

pub fn bypass(editor: &mut Editor<'_>) {
    let (program, cfg, which) = (editor.program, &mut *editor.cfg, editor.how.plt_calls);
    for id in cfg.ids().filter(|_| which != PltCalls::None) {
        let block = cfg.block(id);
        if which == PltCalls::Hot && block.count == 0 {
            continue;
        }
        let calls = cfg.calls(block).filter(|call| call.kind == Kind::Call && program.is_plt(call.target));
        let calls: Vec<_> = calls.filter_map(|call| Some((*call, final_jump(program, call)?))).collect();
        for (call, (jump, as_call)) in calls {
            cfg.replace(id, call.addr..call.end(), |code| {
                emit_entry(program, code, call.target, &jump, as_call.bytes())
            });
            editor.counts.plt_calls += 1;
        }
    }
}

/// Emits the PLT entry at `start`, without its landing pad, and with `call` in the place of its `jump`.
fn emit_entry(program: Program<'_>, code: &mut Code, start: Addr, jump: &Insn, call: &[u8]) {
    let mut insns = Vec::new();
    program.arch.decode(program.image.code(start..jump.addr), start, &mut insns);
    for insn in insns.into_iter().filter(|insn| !insn.is_landing_pad()) {
        copy_instructions(code, program.image, &[Site { insn, ends_process: false }], insn.addr..insn.end());
    }
    if jump.is_pc_relative() {
        code.link(LinkKind::Operand { field: jump.field }, call, Target::Fixed(jump.target));
    } else {
        code.put(call);
    }
}

/// The indirect jump that ends the PLT entry which a call leads to, and the same instruction as a call.
fn final_jump(program: Program<'_>, call: &Insn) -> Option<(Insn, Encoded)> {
    let end = program.image.section_at(call.target)?.end().min(call.target + LONGEST_ENTRY);
    let mut insns = Vec::new();
    program.arch.decode(program.image.code(call.target..end), call.target, &mut insns);
    let jump = insns.into_iter().find(|insn| !matches!(insn.kind, Kind::Plain | Kind::Nop | Kind::LandingPad))?;
    let before = program.image.code(call.target..jump.addr);
    let as_call = program.arch.capabilities().plt_bypass?.call_for_jump(program.image.code(jump.addr..jump.end()))?;
    // An entry that pushes its index expects the return address to be there already.
    let mut effects = Vec::new();
    program.arch.effects(before, call.target, &mut effects);
    let stores = effects.iter().any(|effect| effect.stores);
    (jump.kind == Kind::IndirectJump && !stores).then_some((jump, as_call))
}
