//! Which way a unit's branches go, as far as its code shows that.

use crate::ir::Kind;
use crate::ir::cfg::{Block, Cfg, Edge, EntryKind, Exit};
use crate::profile::flow::sampled::Guess;
use crate::program::Program;

/// How many executions of a branch the guess is worth. That is little, because most branches nearly always go one way,
/// so one sample on either side says more.
const CONFIDENCE: f32 = 0.15;
/// The compiler makes the side that it thinks likelier fall through, and is right a little more often than not. Whether
/// a branch goes back, leaves a loop or leads to a call says next to nothing more.
const TAKEN: f32 = 0.45;
const RARE_BRANCH: Guess = Guess::Refused(10.0);
/// Flow that arrives at a landing pad skips all the blocks before it, so it would be the cheapest way to explain any
/// surplus of samples further on.
const RARE_ARRIVAL: Guess = Guess::Refused(1000.0);

pub struct Ways<'a> {
    cfg: &'a Cfg,
    is_rare: Vec<bool>,
}

impl<'a> Ways<'a> {
    /// A block is rare if it drew no sample, and the compiler has split it off, or it handles an exception, or it can
    /// only lead to a trap or to a call that never returns.
    pub fn new(program: Program<'_>, cfg: &'a Cfg, is_sampled: &[bool]) -> Self {
        let entry = cfg.block(Cfg::ENTRY).start;
        let body = program.functions.around(entry).map_or(entry..entry, |id| program.functions.get(id).range());
        let mut ways = Self { cfg, is_rare: vec![false; cfg.blocks.len()] };
        for (index, block) in cfg.blocks.iter().enumerate().rev().filter(|&(index, _)| !is_sampled[index]) {
            let edges = cfg.edges(block);
            ways.is_rare[index] = !body.contains(&block.start)
                || block.entry_kind == EntryKind::LandingPad
                || (block.exit == Exit::Stop && block.last.kind != Kind::Return)
                || (block.last.kind == Kind::Call && program.callee(block.last.target).never_returns)
                || (!edges.is_empty() && edges.iter().all(|edge| ways.leads_to_rare(edge)));
        }
        ways
    }

    fn leads_to_rare(&self, edge: &Edge) -> bool {
        edge.to.block().is_some_and(|to| self.is_rare[to.index()])
    }

    /// For control that comes from outside to a block other than the entry.
    pub fn arrival(&self, block: usize) -> Guess {
        if self.is_rare[block] { RARE_ARRIVAL } else { Guess::None }
    }

    /// A guess for each of a block's edges.
    pub fn onward(&self, block: &Block) -> impl Iterator<Item = Guess> {
        let (edges, is_branch) = (self.cfg.edges(block), block.exit == Exit::Branch);
        let ordinary = edges.iter().filter(|edge| !self.leads_to_rare(edge)).count();
        edges.iter().enumerate().map(move |(number, edge)| match ordinary {
            1.. if self.leads_to_rare(edge) => RARE_BRANCH,
            _ if ordinary == 1 || edges.len() == 1 => Guess::None,
            _ if is_branch => Guess::Seen(CONFIDENCE * if number == 0 { TAKEN } else { 1.0 - TAKEN }),
            _ => Guess::Seen(CONFIDENCE / edges.len() as f32),
        })
    }
}
