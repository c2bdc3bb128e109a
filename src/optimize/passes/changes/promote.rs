//! Tests for the usual target of an indirect call or a switch, and goes to it directly.
//!
//! The test needs a register, and on some targets the flags. An indirect call may lead to a PLT entry, so no caller
//! can count on what such an entry overwrites. Of those registers, only one that the function never mentions is used,
//! and only where the code on either side is not seen to read it or the flags.

use std::cmp::Reverse;

use super::{Editor, returns_to_pad};
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Cfg, Dest, Edge, Exit};
use crate::ir::code::{Code, Label, Target};
use crate::ir::{Insn, Kind, LinkKind, Reg, RegSet, TargetTest};
use crate::lift::scratch::is_read_at;
use crate::profile::Call;
use crate::program::Program;

/// The test pays only if it mostly succeeds.
fn is_usual(count: u64, total: u64) -> bool {
    count > 0 && count >= total - total / 3
}

pub fn promote(editor: &mut Editor<'_>) {
    let (program, cfg, how) = (editor.program, &mut *editor.cfg, editor.how);
    // Go passes arguments in the registers that a PLT entry may overwrite.
    if program.image.go.holds(cfg.block(Cfg::ENTRY).start) {
        return;
    }
    let mut candidates = if how.promote_calls { calls(program, cfg, editor.calls) } else { Vec::new() };
    if how.promote_switches {
        candidates.extend(switches(cfg));
    }
    candidates.retain(|it| program.arch.can_test_target(program.image.code(it.insn.addr..it.insn.end())));
    let Some(scratch) = candidates.first().and_then(|_| spare_register(program, cfg)) else { return };
    let flags = program.arch.facts().plt_clobbers & !RegSet::GENERAL;
    // Promoting a call splits its block, so the last candidate in each goes first and the others stay in it.
    candidates.sort_by_key(|it| Reverse((it.block, it.insn.addr)));
    for Candidate { block, insn, usual, hits, neighbours } in candidates {
        if neighbours.into_iter().any(|address| is_read_at(program, address, flags | scratch)) {
            continue;
        }
        let bytes = program.image.code(insn.addr..insn.end());
        let test = |code: &mut Code, expected, if_equal, to: BlockId| {
            let test = TargetTest { insn: &insn, bytes, expected, scratch, if_equal, to: Label(to.0) };
            program.arch.test_target(code, &test);
        };
        match usual {
            Usual::Callee(callee) => {
                let (usual_call, other_call) = fork_call(cfg, block, &insn, hits);
                cfg.replace(usual_call, insn.addr..insn.end(), |code| {
                    test(code, Target::Pointer(callee), false, other_call);
                    code.link(LinkKind::Call, program.arch.call(), Target::Code(callee));
                });
            }
            Usual::Case(case) => {
                cfg.replace(block, insn.addr..insn.addr, |code| test(code, Target::Label(Label(case.0)), true, case));
            }
        }
        editor.counts.promoted += 1;
    }
}

/// Puts a call in a block of its own, and gives that a clone for the times that the call goes elsewhere than usual.
fn fork_call(cfg: &mut Cfg, block: BlockId, call: &Insn, hits: u64) -> (BlockId, BlockId) {
    cfg.split_block(block, call.end());
    let usual = cfg.split_block(block, call.addr);
    let other = cfg.clone_block(usual);
    let misses = cfg.block(usual).count.saturating_sub(hits);
    cfg.blocks[other.index()].count = misses;
    for (block, count) in [(usual, hits), (other, misses)] {
        let onward = cfg.block(block).edges.start as usize;
        cfg.edges[onward].count = count;
    }
    cfg.implicit.push((usual, Edge { to: Dest::Block(other), count: misses }));
    (usual, other)
}

struct Candidate {
    block: BlockId,
    insn: Insn,
    usual: Usual,
    hits: u64,
    /// Where control is known to go next.
    neighbours: Vec<Addr>,
}

enum Usual {
    Callee(Addr),
    Case(BlockId),
}

fn calls(program: Program<'_>, cfg: &Cfg, seen: &[Call]) -> Vec<Candidate> {
    let mut seen = seen.to_vec();
    seen.sort_unstable_by_key(|call| (call.block, call.at, call.callee));
    let sites = seen.chunk_by(|a, b| (a.block, a.at) == (b.block, b.at)).filter_map(|seen| {
        let (id, at, block) = (seen[0].block, seen[0].at, cfg.block(seen[0].block));
        let insn = *cfg.calls(block).find(|call| call.addr == at && call.kind == Kind::IndirectCall)?;
        let counts = seen.chunk_by(|a, b| a.callee == b.callee);
        let counts = counts.map(|it| (it.iter().map(|it| it.count).fold(0, u64::saturating_add), it[0].callee));
        let (count, callee) = counts.max()?;
        let callee = program.entry(callee);
        let is_wanted = is_usual(count, block.count)
            && !block.exclusive
            && !program.is_plt(callee)
            && !returns_to_pad(program, &insn, block);
        is_wanted.then(|| Candidate {
            block: id,
            insn,
            usual: Usual::Callee(callee),
            hits: count,
            neighbours: vec![callee, insn.end()],
        })
    });
    sites.collect()
}

fn switches(cfg: &Cfg) -> Vec<Candidate> {
    let found = cfg.ids().zip(&cfg.blocks).filter_map(|(id, block)| {
        let Exit::Table(table) = block.exit else { return None };
        let usual = cfg.edges(block).iter().find(|edge| is_usual(edge.count, block.count))?;
        let case = usual.to.block()?;
        // A jump that reads the table itself has its target in no register.
        (cfg.tables[table as usize].dispatch.load.addr != block.last.addr).then(|| Candidate {
            block: id,
            insn: block.last,
            usual: Usual::Case(case),
            hits: usual.count,
            neighbours: cfg.edges(block).iter().map(|edge| cfg.address(edge.to)).collect(),
        })
    });
    found.collect()
}

/// A compiler lets a caller keep values in what a callee is known to spare, unless the callee calls the unknown.
fn spare_register(program: Program<'_>, cfg: &Cfg) -> Option<Reg> {
    let is_unknown = |insn: Insn| insn.kind == Kind::IndirectCall || (insn.is_call() && program.is_plt(insn.target));
    let mut effects = Vec::new();
    for block in &cfg.blocks {
        program.arch.effects(program.image.code(block.start..block.end()), block.start, &mut effects);
    }
    let mentioned = effects.iter().fold(RegSet::NONE, |set, effect| set | effect.reads | effect.kills);
    let spare = program.arch.facts().plt_clobbers & RegSet::GENERAL & !mentioned;
    spare.iter().next().filter(|_| cfg.sites.iter().any(|site| is_unknown(site.insn)))
}
