//! Gives the instructions of hot blocks their shortest encodings.
//!
//! An assembler has to leave room for any value that the linker may fill in, and a linker that relaxes an instruction
//! must keep its length. Jumps and branches are no concern here: they always get their shortest form.

use super::Editor;
use crate::ir::cfg::{Piece, Provenance};
use crate::ir::code::Target;
use crate::ir::{Kind, LinkKind, Operand};

pub fn shorten(editor: &mut Editor<'_>) {
    let (program, cfg) = (editor.program, &mut *editor.cfg);
    let Some(forms) = program.arch.capabilities().short_forms.filter(|_| editor.how.shorten_instructions) else {
        return;
    };
    let mut insns = Vec::new();
    for id in cfg.ids() {
        let block = cfg.block(id);
        if block.count == 0 || cfg.provenance(block) != Provenance::Lifted {
            continue;
        }
        let editable = cfg.editable(block);
        for piece in cfg.pieces(block) {
            if let Piece::Copied { start, len } = piece {
                program.arch.decode(program.image.code(start..start + len.into()), start, &mut insns);
            }
        }
        // An operand that may be an address must keep its room, and a tracer finds its instruction by address.
        let candidates = insns.drain(..).filter(|insn| {
            editable.contains(&insn.addr)
                && matches!((insn.kind, insn.operand), (Kind::Plain | Kind::Call, Operand::None))
                && program.survey.references(insn.addr..insn.end()).iter().all(|it| it.is_transfer())
        });
        for insn in candidates {
            let Some(shorter) = forms.shorter(program.image.code(insn.addr..insn.end())) else { continue };
            cfg.replace(id, insn.addr..insn.end(), |code| match insn.kind {
                Kind::Call => code.link(LinkKind::Call, shorter.bytes(), Target::Code(insn.target)),
                _ => code.put(shorter.bytes()),
            });
            editor.counts.shortened += 1;
        }
    }
}
