//! Binds a library's calls of its own exported functions, as the linker's `-Bsymbolic-functions` does.
//!
//! Such a call goes through the PLT so that another module can interpose the function. A direct one is cheaper, can be
//! inlined, and shows the function order which callers and callees belong together.

use object::elf;

use super::Editor;
use crate::base::Addr;
use crate::ir::Kind;
use crate::ir::cfg::Dest;
use crate::program::Program;
use crate::program::elf::{Evidence, Symbols};

pub fn bind_own_calls(editor: &mut Editor<'_>) {
    let program = editor.program;
    if !editor.how.bind_own_calls {
        return;
    }
    let calls =
        editor.cfg.sites.iter_mut().filter(|site| site.insn.kind == Kind::Call).map(|site| &mut site.insn.target);
    let tail_calls = editor.cfg.edges.iter_mut().filter_map(|edge| match &mut edge.to {
        Dest::Outside(target) => Some(target),
        Dest::Block(_) => None,
    });
    for target in calls.chain(tail_calls) {
        if let Some(own) = own_definition(program, *target) {
            *target = own;
            editor.counts.bound += 1;
        }
    }
    for call in editor.calls.iter_mut() {
        let own = own_definition(program, program.entry(call.callee)).and_then(|own| program.unit_at(own));
        call.callee = own.unwrap_or(call.callee);
    }
}

/// The function of this file that the PLT entry at `target` names. An ifunc's symbol is its resolver, and does not count.
fn own_definition(program: Program<'_>, target: Addr) -> Option<Addr> {
    let Evidence::Plt(index) = program.functions.get(program.functions.starting_at(target)?).evidence else {
        return None;
    };
    let symbol = program.image.dynsym.entries.get(index as usize).filter(|it| it.st_type() == elf::STT_FUNC)?;
    Symbols::address(symbol).filter(|&own| program.functions.starting_at(own).is_some())
}
