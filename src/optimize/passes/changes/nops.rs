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

pub fn remove_nops(editor: &mut Editor<'_>) {
    let program = editor.program;
    if editor.how.remove_nops {
        // A tracer or a patcher finds its no-op by address. A mere jump to one is as good as a jump past it.
        let is_referred_to = |range| !program.survey.references(range).iter().all(|it| it.is_transfer());
        remove(editor.cfg, program.arch, |range| program.image.code(range), is_referred_to);
    }
}

/// `bytes` gives the input's code.
fn remove<'a>(
    cfg: &mut Cfg,
    arch: &dyn Arch,
    bytes: impl Fn(Range<Addr>) -> &'a [u8],
    is_referred_to: impl Fn(Range<Addr>) -> bool,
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
            let is_needed = || {
                is_referred_to(insn.addr..insn.end())
                    || insns[..index].last().is_some_and(|before| may_be_workaround(insn, before))
            };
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
                |it| it.contains(&probe),
            );
            let blocks = [0, 1, 2].map(|id| describe(&cfg, id));
            assert_eq!(blocks, ["0..4 8..12 B2*9 B1*0", "20..28 B2*0", "B0*9"]);
            assert_eq!(cfg.blocks[0].size(), 12);
        }
    }
}
