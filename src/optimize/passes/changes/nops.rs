//! Removes the no-ops from hot blocks.
//!
//! Compilers pad before loops and labels to align them. Once blocks have moved, that padding aligns nothing, and only
//! takes up room in the instruction cache.

use std::ops::Range;

use super::Editor;
use crate::arch::Arch;
use crate::base::Addr;
use crate::ir::cfg::{Cfg, Provenance};
use crate::ir::{Insn, Kind};
use crate::lift::go::NeededNops;

pub fn remove_nops(editor: &mut Editor<'_>) {
    let program = editor.program;
    if editor.how.remove_nops {
        // A tracer or a patcher finds its no-op by address. A mere jump to one is as good as a jump past it.
        let is_referred_to =
            |nop: &Insn| !program.survey.references(nop.addr..nop.end()).iter().all(|it| it.is_transfer());
        let in_go = NeededNops::of(program, editor.cfg.block(Cfg::ENTRY).start);
        // What precedes the first instruction of a block is not at hand, and may be a call.
        let is_wanted = |nop: &Insn, before: Option<&Insn>| {
            is_referred_to(nop) || in_go.iter().any(|needed| before.is_none() || needed.include(nop, before))
        };
        remove(editor.cfg, program.arch, |range| program.image.code(range), is_wanted);
    }
}

/// `bytes` gives the input's code. `is_wanted` is given a no-op, and the instruction before it in its block.
fn remove<'a>(
    cfg: &mut Cfg,
    arch: &dyn Arch,
    bytes: impl Fn(Range<Addr>) -> &'a [u8],
    is_wanted: impl Fn(&Insn, Option<&Insn>) -> bool,
) {
    // Compilers put one shortest no-op after a memory access to work round processors' errata, such as Arm's 835769.
    let may_be_workaround = |nop: &Insn, before: &Insn| {
        let mut effects = Vec::new();
        arch.effects(bytes(before.addr..before.end()), before.addr, &mut effects);
        u32::from(nop.len) == arch.facts().code_alignment && effects.iter().any(|it| it.loads || it.stores)
    };
    let mut insns = Vec::new();
    for id in cfg.ids() {
        let block = cfg.block(id);
        if block.count == 0 || cfg.provenance(block) != Provenance::Lifted {
            continue;
        }
        let range = cfg.editable(block);
        insns.clear();
        arch.decode(bytes(range.clone()), range.start, &mut insns);
        for (index, insn) in insns.iter().enumerate() {
            let before = insns[..index].last();
            let is_needed = || is_wanted(insn, before) || before.is_some_and(|before| may_be_workaround(insn, before));
            if insn.kind == Kind::Nop && !is_needed() {
                cfg.remove(id, insn.addr..insn.end());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::TARGETS;
    use crate::ir::cfg::testing::{Builder, describe};

    #[test]
    fn only_the_hot_no_ops_that_nothing_needs_are_removed() {
        for arch in TARGETS {
            let nop = arch.facts().nops.iter().find(|nop| nop.len() == 4).unwrap();
            let code = nop.repeat(16);
            let mut cfg = Builder::at(0)
                .block(16, 9, &[(2, 9), (1, 0)])
                .with(|entry| entry.prefix = 4)
                .block(8, 0, &[(2, 0)])
                .block(8, 9, &[(0, 9)])
                .finish();
            let probe = Addr(8);
            remove(
                &mut cfg,
                arch,
                |range| &code[range.start.0 as usize..range.end.0 as usize],
                |nop, _| nop.addr == probe,
            );
            let blocks = [0, 1, 2].map(|id| describe(&cfg, id));
            assert_eq!(blocks, ["0..4 8..12 B2*9 B1*0", "20..28 B2*0", "B0*9"]);
            assert_eq!(cfg.blocks[0].size(), 12);
        }
    }
}
