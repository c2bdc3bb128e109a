//! Tests for the usual target of an indirect call or a switch, and goes to it directly.
//!
//! The test needs a register, and on some targets the flags. An indirect call may lead to a PLT entry, so no caller
//! can count on what such an entry overwrites. Of those registers, only one that the function never mentions is used,
//! and only where the code on either side is not seen to read it or the flags.

use std::cell::LazyCell;

use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Addition, Block, Cfg, Exit, Splice};
use crate::ir::{Insn, Kind, Reg, RegSet};
use crate::lift::scratch::is_read_at;
use crate::options::Changes;
use crate::profile::Heat;
use crate::program::Program;

/// The test pays only if it mostly succeeds.
fn is_usual(count: u64, total: u64) -> bool {
    count > 0 && count >= total - total / 3
}

/// Gives the number of tests that were added.
pub fn promote(program: Program<'_>, cfg: &mut Cfg, heat: &Heat, how: &Changes) -> u64 {
    let calls = if how.promote_calls { calls(program, cfg, heat) } else { Vec::new() };
    let switches = if how.promote_switches { switches(cfg) } else { Vec::new() };
    let spare = LazyCell::new(|| spare_register(program, cfg));
    let flags = program.arch.facts().plt_clobbers & !RegSet::GENERAL;
    let splices: Vec<_> = (calls.into_iter().chain(switches))
        .filter(|it| program.arch.can_test_target(program.image.code(it.insn.addr..it.insn.end())))
        .filter_map(|Candidate { block, insn, usual, hits, neighbours }| {
            let scratch = (*spare)?;
            let is_free = !neighbours.into_iter().any(|address| is_read_at(program, address, flags | scratch));
            let what = match usual {
                Usual::Callee(callee) => Addition::Promote { call: insn, callee, scratch, hits },
                Usual::Case(case) => Addition::Shortcut { jump: insn, case, scratch, hits },
            };
            is_free.then_some(Splice { block, at: insn.addr, what })
        })
        .collect();
    cfg.splices.extend(&splices);
    splices.len() as u64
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

fn calls(program: Program<'_>, cfg: &Cfg, heat: &Heat) -> Vec<Candidate> {
    let mut seen = heat.calls.clone();
    seen.sort_unstable_by_key(|call| (call.block, call.at, call.callee));
    let sites = seen.chunk_by(|a, b| (a.block, a.at) == (b.block, b.at)).filter_map(|seen| {
        let (id, at, block) = (seen[0].block, seen[0].at, cfg.block(seen[0].block));
        let insn = *cfg.calls(block).find(|call| call.addr == at && call.kind == Kind::IndirectCall)?;
        let counts = seen.chunk_by(|a, b| a.callee == b.callee);
        let counts = counts.map(|it| (it.iter().map(|it| it.count).fold(0, u64::saturating_add), it[0].callee));
        let (count, callee) = counts.max()?;
        let callee = program.entry(callee);
        let is_wanted =
            is_usual(count, block.count) && !program.is_plt(callee) && !returns_to_pad(program, &insn, block);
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

/// Such a callee returns by an indirect jump, so the pad would be needed after both calls.
fn returns_to_pad(program: Program<'_>, call: &Insn, block: &Block) -> bool {
    let mut insns = Vec::new();
    program.arch.decode(program.image.code(call.end()..block.span_end().max(call.end())), call.end(), &mut insns);
    insns.first().is_some_and(Insn::is_landing_pad)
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
