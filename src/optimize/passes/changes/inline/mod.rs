//! Copies callees, or their fast paths, into their callers.
//!
//! Code that touches neither the stack pointer nor the return address cannot tell whether it was called. So a whole leaf
//! can be inlined, and so can the blocks that any function runs before it builds its frame. Where control leaves those
//! blocks, the copy makes the call after all, to the place that it has reached in the callee. The stack is then just
//! as it would have been, so every callee that has a frame is still seen by unwinders, and by shadow stacks.
//!
//! A copy runs with the unwind row and the exception handler of the call that it replaces.

mod bodies;

pub use self::bodies::Bodies;
use self::bodies::Body;
use super::{Editor, returns_to_pad};
use crate::base::UnitId;
use crate::ir::cfg::{Block, Graft};
use crate::ir::{Insn, Kind, RegSet};
use crate::lift::scratch;
use crate::program::Program;

pub fn inline_calls(editor: &mut Editor<'_>) {
    for id in editor.cfg.ids().filter(|_| editor.bodies.are_wanted()) {
        let block = editor.cfg.block(id);
        let calls = editor.cfg.calls(block).filter_map(|call| Some((*call, choose(editor, block, call)?)));
        let (calls, count) = (calls.collect::<Vec<_>>(), block.count);
        // Each graft splits the block, so the last call goes first and the others stay in it.
        for (call, (callee, body)) in calls.into_iter().rev() {
            let graft =
                Graft { callee: &body.cfg, blocks: &body.blocks, first: body.first, call: editor.program.arch.call() };
            editor.cfg.graft(id, &call, &graft, |own| body.share(own, count));
            editor.entered.extend(body.exits.iter().map(|&block| (callee, block)));
            editor.counts.inlined += 1;
        }
    }
}

/// What to put in the place of a call, if anything.
fn choose<'a>(editor: &Editor<'a>, block: &Block, call: &Insn) -> Option<(UnitId, &'a Body)> {
    let &Editor { program, bodies, price, how, .. } = editor;
    let is_direct = call.kind == Kind::Call && !block.exclusive;
    let callee = program.unit_at(call.target).filter(|&it| is_direct && program.entry(it) == call.target)?;
    let leaf = || bodies.leaf(callee).filter(|_| block.count > 0 || !bodies.have_counts());
    let fast_path = || {
        let is_hot = how.inline_hot && price.is_hot(block.count);
        let body = is_hot.then(|| bodies.fast_path(callee))??;
        let growth = body.hot_bytes.saturating_sub(call.len.into());
        let pays = body.share(body.saved_branches, block.count) as f64 > price.of(growth, block.count);
        (pays && !returns_to_pad(program, call, block)).then_some(body)
    };
    Some((callee, leaf().or_else(fast_path).filter(|_| can_be_dropped(program, call))?))
}

/// Whether a call links in the usual way, and nothing reads its link after the return.
fn can_be_dropped(program: Program<'_>, call: &Insn) -> bool {
    let link = program.effects(call.addr..call.end()).iter().fold(RegSet::NONE, |set, it| set | it.kills);
    (link & !program.arch.facts().call_state).is_empty() && !scratch::is_read_at(program, call.end(), link)
}
