//! Carries a YAML profile over to a function that has changed.
//!
//! The old blocks that can be found again keep their counts, and [flow inference](super::flow) fills in the rest.

mod blocks;
mod renames;

pub(super) use renames::find_renamed;

use super::flow::Estimate;
use super::{OUTSIDE, Profile, Records, flow, hash};
use crate::base::{BlockId, FuncId, UnitId};
use crate::format::yaml::{Entry, Header};
use crate::ir::Kind;
use crate::ir::cfg::{Cfg, Exit};
use crate::lift::lift;
use crate::program::Program;

/// At least one in this many of an entry's blocks must be found again. With fewer, the inferred counts would be mostly
/// guesses.
const BLOCKS_PER_MATCH: usize = 4;

/// One of a document's entries, with what is needed to read it.
#[derive(Clone, Copy)]
pub(super) struct Old<'a> {
    pub header: &'a Header,
    pub entry: &'a Entry,
    /// All of the document's entries, and the function of each.
    pub entries: &'a [Entry],
    pub functions: &'a [Option<FuncId>],
}

/// `None` if the function cannot be lifted, or too little of the profile can be found in it.
pub(super) fn carry_over(program: Program<'_>, profile: &Profile, unit: UnitId, old: Old<'_>) -> Option<Records> {
    let (mut cfg, entry) = (lift(program, unit).ok()?, old.entry);
    let matches = blocks::find(program, &cfg, old);
    let matched = || entry.blocks.iter().zip(&matches).filter_map(|(block, &id)| Some((block, id?)));
    if BLOCKS_PER_MATCH * matched().count() < entry.blocks.len() {
        return None;
    }
    let mut records = Records::default();
    if old.header.is_sampled {
        let sampled = matched().filter(|(block, _)| block.samples > 0);
        records.samples.extend(sampled.map(|(block, id)| (cfg.block(id).start, block.samples)));
        return Some(records);
    }

    let mut of_blocks = vec![Estimate::Unknown; cfg.blocks.len()];
    for (id, count) in matches.iter().zip(entry.block_counts()).filter_map(|(&id, count)| Some((id?, count))) {
        of_blocks[id.index()] = Estimate::Count(count);
    }
    let mut of_edges = vec![Estimate::Unknown; cfg.edges.len()];
    for (block, id) in matched() {
        let targets = entry.edges(block).iter().map(|edge| (entry.position(edge.to).and_then(|to| matches[to]), edge));
        let last = cfg.block(id).last.addr;
        for (to, edge) in targets.filter_map(|(to, edge)| Some((to?, edge))) {
            match edge_between(&cfg, id, to) {
                Some(index) => of_edges[index] = Estimate::Count(edge.count),
                None if cfg.block(id).exit == Exit::Indirect => records.transfer(last, cfg.block(to).start, edge.count),
                None => {}
            }
        }
        // If the block has several indirect calls, all their counts go to the first. Telling them apart is not worth
        // the work.
        let sites = cfg.sites(cfg.block(id)).iter().map(|site| site.insn);
        if let Some(site) = sites.into_iter().find(|insn| insn.kind == Kind::IndirectCall) {
            let direct: Vec<_> = hash::callees(&cfg, cfg.block(id)).collect();
            for call in entry.calls(block) {
                let callee = call.callee().and_then(|callee| old.functions[callee]);
                let to = callee.map_or(OUTSIDE, |callee| program.functions.get(callee).start);
                records.transfer(site.addr, to, if direct.contains(&to) { 0 } else { call.count });
            }
        }
    }
    let entries = flow::infer(&mut cfg, |_, id| of_blocks[id.index()], |index| of_edges[index]);
    records.add_counts(program, profile, unit, &cfg, entries);
    Some(records)
}

fn edge_between(cfg: &Cfg, from: BlockId, to: BlockId) -> Option<usize> {
    let leads_there = |next| hash::destination(cfg, next) == hash::destination(cfg, to);
    cfg.block(from)
        .edges
        .clone()
        .map(|edge| edge as usize)
        .find(|&it| cfg.edges[it].to.block().is_some_and(leads_there))
}
