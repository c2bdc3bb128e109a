//! Sends branches past the jumps that they lead to, and drops those that decide nothing.

use super::Editor;
use crate::base::BlockId;
use crate::ir::LinkKind;
use crate::ir::cfg::{Block, Cfg, Dest, Edge, EntryKind, Exit};
use crate::optimize::lower::ELSEWHERE;
use crate::options::Changes;
use crate::program::Program;

/// Ends the search in a loop of jumps. Compilers leave no chain nearly as long.
const LONGEST_CHAIN: usize = 8;

pub fn simplify(editor: &mut Editor<'_>) {
    let (program, cfg, how) = (editor.program, &mut *editor.cfg, editor.how);
    let mut changes = 0;
    for id in cfg.ids() {
        let block = cfg.block(id).clone();
        // A table's targets may need their landing pads.
        if block.exclusive || matches!(block.exit, Exit::Table(_)) {
            continue;
        }
        for edge in block.edges.clone() {
            changes += u64::from(shorten(program, cfg, &block, edge as usize, how));
        }
        if let (true, Exit::Branch, &[taken, other]) = (how.drop_useless_branches, block.exit, cfg.edges(&block))
            && taken.to == other.to
            && only_branches(program, &block)
        {
            cfg.edges[block.edges.start as usize].count = taken.count.saturating_add(other.count);
            let block = &mut cfg.blocks[id.index()];
            (block.exit, block.edges.end) = (Exit::Jump, block.edges.start + 1);
            changes += 1;
        }
    }
    editor.counts.branches = changes;
}

fn shorten(program: Program<'_>, cfg: &mut Cfg, from: &Block, edge: usize, how: &Changes) -> bool {
    let Edge { to: first, count } = cfg.edges[edge];
    for _ in 0..LONGEST_CHAIN {
        let Dest::Block(next) = cfg.edges[edge].to else { break };
        let jump = cfg.block(next);
        let (0, Exit::Jump, false, &[onward]) = (jump.len, jump.exit, jump.exclusive, cfg.edges(jump)) else { break };
        let is_tail_call = from.exit == Exit::Branch && onward.to.block().is_none();
        if !(if is_tail_call {
            how.conditional_tail_calls && reaches_far(program, from)
        } else {
            how.shorten_double_jumps
        }) {
            break;
        }
        let skipped = jump.edges.start as usize;
        cfg.edges[skipped].count = onward.count.saturating_sub(count);
        cfg.blocks[next.index()].count = cfg.block(next).count.saturating_sub(count);
        cfg.edges[edge].to = onward.to;
    }
    cfg.edges[edge].to != first
}

/// A branch that cannot reach another function would become its opposite over a jump, and be taken where it was not.
fn reaches_far(program: Program<'_>, block: &Block) -> bool {
    let template = program.image.code(block.last.addr..block.end());
    program.arch.reach(LinkKind::Branch { inverted: false }, template).in_one_step >= ELSEWHERE
}

/// Some branches also count down, or start a transaction.
fn only_branches(program: Program<'_>, block: &Block) -> bool {
    let mut effects = Vec::new();
    program.arch.effects(program.image.code(block.last.addr..block.end()), block.last.addr, &mut effects);
    effects.iter().all(|effect| effect.writes.is_empty())
}

/// Takes out of an order the jumps that every edge now passes by. Lifting has left out all other unreachable code.
pub fn drop_unreachable(cfg: &Cfg, order: &mut Vec<BlockId>) {
    let mut is_reached: Vec<_> = cfg.blocks.iter().map(|it| it.len > 0 || it.entry_kind != EntryKind::None).collect();
    let mut pending: Vec<_> = cfg.ids().filter(|id| is_reached[id.index()]).collect();
    while let Some(id) = pending.pop() {
        let next = cfg.edges(cfg.block(id)).iter().filter_map(|edge| edge.to.block());
        pending.extend(next.filter(|next| !std::mem::replace(&mut is_reached[next.index()], true)));
    }
    order.retain(|id| is_reached[id.index()]);
}

/// Puts a trap after each indirect tail call, which stops the processor from decoding what follows it.
pub fn add_traps(editor: &mut Editor<'_>) {
    let facts = editor.program.arch.facts();
    for id in editor.cfg.ids().filter(|_| editor.how.trap_after_tail_calls) {
        let &Block { exit, last, .. } = editor.cfg.block(id);
        if exit == Exit::Indirect {
            editor.cfg.insert(id, last.end(), |code| {
                // A function's last instruction may be the last that has an unwind row.
                code.adding(last.addr);
                code.put(&[facts.filler; 4][..facts.code_alignment as usize]);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::cfg::testing::Builder;

    #[test]
    fn only_a_bare_jump_that_nothing_leads_to_is_dropped() {
        let cfg = Builder::at(0)
            .block(4, 1, &[(2, 1)])
            .block(0, 0, &[(4, 0)])
            .block(0, 1, &[(4, 1)])
            .block(0, 0, &[(4, 0)])
            .with(|label| label.entry_kind = EntryKind::Open)
            .block(4, 1, &[])
            .finish();
        let mut order = cfg.input_order();
        drop_unreachable(&cfg, &mut order);
        assert_eq!(order, [0, 2, 3, 4].map(BlockId));
    }
}
