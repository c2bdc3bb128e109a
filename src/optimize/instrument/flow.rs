//! The graph whose flow is conserved, and where each of its arcs could be counted.
//!
//! A block is two nodes joined by an arc. Node 0 stands for everywhere else: flow comes from it at each entry point,
//! and goes to it at each exit, and at each call, since a call may throw, exit, or return twice. Those arcs cannot be
//! counted, but no node has more than one, so they fit in any spanning tree.

use super::Increments;
use super::frequencies::Frequencies;
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Block, Cfg, EntryKind, Exit, Site};
use crate::ir::{Kind, RegSet};
use crate::lift::liveness::Liveness;
use crate::program::Program;

pub const ELSEWHERE: u32 = 0;

pub struct Flow {
    pub nodes: u32,
    pub arcs: Vec<Arc>,
}

pub struct Arc {
    pub from: u32,
    pub to: u32,
    pub meaning: Meaning,
    pub counter: Counter,
    /// Orders the arcs by what counting each would cost over a run, at a guess.
    pub cost: u32,
}

#[derive(Clone, Copy)]
pub enum Meaning {
    Entry,
    Body(BlockId),
    Edge(BlockId, usize),
    Nothing,
}

#[derive(Clone, Copy)]
pub enum Counter {
    Impossible,
    Within {
        block: BlockId,
        at: Addr,
        free: RegSet,
    },
    /// In a block of its own.
    OnEdge {
        block: BlockId,
        edge: usize,
        free: RegSet,
    },
}

impl Flow {
    pub fn new(program: Program<'_>, cfg: &Cfg, liveness: &Liveness<'_>, increments: Increments) -> Self {
        let frequencies = Frequencies::new(program, cfg);
        let (head, tail) = (|block: BlockId| 2 * block.0 + 1, |block: BlockId| 2 * block.0 + 2);
        let mut arcs = Vec::with_capacity(2 * cfg.blocks.len() + cfg.edges.len());
        for (id, block) in cfg.ids().zip(&cfg.blocks) {
            let frequency = frequencies.blocks[id.index()];
            let mut uncounted =
                |from, to, meaning| arcs.push(Arc { from, to, meaning, counter: Counter::Impossible, cost: u32::MAX });
            if block.entry_kind != EntryKind::None {
                uncounted(ELSEWHERE, head(id), if id == Cfg::ENTRY { Meaning::Entry } else { Meaning::Nothing });
            }
            let interruption =
                cfg.sites(block).iter().find(|site| may_not_return(program, site)).map(|site| site.insn.addr);
            let leaves = match block.exit {
                Exit::Stop | Exit::Indirect => true,
                Exit::Table(table) => cfg.tables[table as usize].may_leave(),
                _ => false,
            };
            if leaves || interruption.is_some() {
                uncounted(tail(id), ELSEWHERE, Meaning::Nothing);
            }

            let (counter, body_cost) = if block.exclusive {
                (Counter::Impossible, u32::MAX - 1)
            } else {
                let (at, free) = best_place(increments, cfg, liveness, id, interruption);
                (Counter::Within { block: id, at, free }, cost(frequency, increments.cost(free), 0))
            };
            arcs.push(Arc { from: head(id), to: tail(id), meaning: Meaning::Body(id), counter, cost: body_cost });

            let edges = cfg.edges(block);
            for (index, edge) in edges.iter().enumerate() {
                let meaning = Meaning::Edge(id, index);
                if let Some(to) = edge.to.block().filter(|&to| block.exclusive && cfg.block(to).exclusive) {
                    // Where these make a cycle one is taken to be zero, and a retry is the best guess.
                    let cost = u32::MAX - 2 - u32::from(to <= id);
                    arcs.push(Arc { from: tail(id), to: head(to), meaning, counter: Counter::Impossible, cost });
                    continue;
                }
                let free = liveness.free_at(program, edge.to);
                let (counter, jumps) = match block.exit {
                    Exit::FallThrough | Exit::Jump => (Counter::Within { block: id, at: block.span_end(), free }, 0),
                    exit => (
                        Counter::OnEdge { block: id, edge: index, free },
                        u32::from(exit != Exit::Branch || index == 0),
                    ),
                };
                let frequency = frequencies.edges[block.edges.start as usize + index];
                let to = edge.to.block().map_or(ELSEWHERE, head);
                let cost = cost(frequency, increments.cost(free), jumps);
                arcs.push(Arc { from: tail(id), to, meaning, counter, cost });
            }
        }
        Self { nodes: 2 * cfg.blocks.len() as u32 + 1, arcs }
    }
}

/// The bits of a positive float sort as its value does, and stay below the costs of arcs that cannot be counted.
fn cost(frequency: f32, instructions: Option<u32>, jumps: u32) -> u32 {
    instructions.map_or(f32::INFINITY, |instructions| frequency * (2 * instructions + jumps) as f32).to_bits()
}

fn may_not_return(program: Program<'_>, site: &Site) -> bool {
    match site.insn.kind {
        Kind::Call => !program.callee(site.insn.target).is_leaf,
        kind => matches!(kind, Kind::IndirectCall | Kind::SystemCall),
    }
}

/// The cheapest place in a block that runs whenever the block is entered.
fn best_place(
    increments: Increments,
    cfg: &Cfg,
    liveness: &Liveness<'_>,
    id: BlockId,
    interruption: Option<Addr>,
) -> (Addr, RegSet) {
    let block: &Block = cfg.block(id);
    let first = block.start + block.prefix.into();
    let mut last = interruption.unwrap_or(block.last.addr).min(block.span_end());
    if let Exit::Table(table) = block.exit {
        last = last.min(cfg.tables[table as usize].dispatch.load.addr);
    }
    // A counter must not part a pair of instructions that acts as one, nor a call from the pad after it.
    let parts_a_site = |at: Addr| {
        cfg.sites(block).iter().any(|site| at > site.insn.addr && (at < site.insn.end() || site.insn.is_call()))
    };
    let places = liveness.free_within(id).filter(|&(at, _)| (first..=last).contains(&at));
    let cost_with = |free| increments.cost(free).unwrap_or(u32::MAX);
    let mut best = (first, RegSet::NONE, cost_with(RegSet::NONE));
    // A place where nothing is free may be inside a sequence that is not understood, and never wins over the first.
    for (at, free) in places {
        let cost = cost_with(free);
        if (cost < best.2 || (at == first && cost == best.2)) && !parts_a_site(at) {
            best = (at, free, cost);
        }
    }
    (best.0, best.1)
}
