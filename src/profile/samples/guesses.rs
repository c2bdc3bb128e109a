//! What can be said of a unit's blocks and branches without running them.

use crate::ir::cfg::{Block, Cfg, Edge, EntryKind, Exit};
use crate::ir::{Effect, Kind};
use crate::profile::flow::sampled::Guess;
use crate::program::Program;

// A sample names the instruction after the one that the processor was waiting for. These are the rates at which an
// instruction is named, against an average of about 1, as counters show them for the same run.
const FIRST_OF_BLOCK: f32 = 0.05;
const AFTER_LOAD: f32 = 2.0;
const AFTER_OTHER: f32 = 0.5;
// A block's second instruction is also named for the wait to fetch the first, which is longer after a jump or a call.
const FETCH_AFTER_FALL_THROUGH: f32 = 1.5;
const FETCH_AFTER_JUMP: f32 = 3.0;

/// How many executions of a branch the guess is worth. That is little, because most branches nearly always go one way,
/// so one sample on either side says more.
const CONFIDENCE: f32 = 0.2;
/// The compiler makes the side that it thinks likelier fall through, and is right a little more often than not.
const TAKEN: f32 = 0.45;

/// How readily each block draws samples, for each time that it runs.
pub fn exposures(program: Program<'_>, cfg: &Cfg) -> impl Iterator<Item = f32> {
    let mut effects = Vec::<Effect>::new();
    cfg.blocks.iter().enumerate().map(move |(index, block)| {
        effects.clear();
        program.arch.effects(program.image.code(block.start..block.end()), block.start, &mut effects);
        let Some((_, waited_for @ [_, ..])) = effects.split_last() else { return FIRST_OF_BLOCK };
        let falls_in = cfg.blocks[..index].last().is_some_and(|it| matches!(it.exit, Exit::FallThrough | Exit::Branch));
        let waits = waited_for.iter().map(|effect| if effect.loads { AFTER_LOAD } else { AFTER_OTHER });
        FIRST_OF_BLOCK + waits.sum::<f32>() + if falls_in { FETCH_AFTER_FALL_THROUGH } else { FETCH_AFTER_JUMP }
    })
}

/// Guesses which way control goes.
pub struct Ways<'a> {
    cfg: &'a Cfg,
    is_rare: Vec<bool>,
}

impl<'a> Ways<'a> {
    /// A block is rare if it drew no sample, and the compiler has split it off, or it handles an exception, or it can
    /// only lead to a trap or to a call that never returns.
    pub fn new(program: Program<'_>, cfg: &'a Cfg, samples: &[u64]) -> Self {
        let entry = cfg.block(Cfg::ENTRY).start;
        let body = program.functions.around(entry).map_or(entry..entry, |id| program.functions.get(id).range());
        let mut ways = Self { cfg, is_rare: vec![false; cfg.blocks.len()] };
        for (index, block) in cfg.blocks.iter().enumerate().rev().filter(|&(index, _)| samples[index] == 0) {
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
        if self.is_rare[block] { Guess::Unlikely } else { Guess::None }
    }

    /// A guess for each of a block's edges.
    pub fn onward(&self, block: &Block) -> impl Iterator<Item = Guess> {
        let (edges, is_branch) = (self.cfg.edges(block), block.exit == Exit::Branch);
        let ordinary = edges.iter().filter(|edge| !self.leads_to_rare(edge)).count();
        edges.iter().enumerate().map(move |(number, edge)| match ordinary {
            1.. if self.leads_to_rare(edge) => Guess::Unlikely,
            _ if ordinary == 1 || edges.len() == 1 => Guess::None,
            _ if is_branch => Guess::Seen(CONFIDENCE * if number == 0 { TAKEN } else { 1.0 - TAKEN }),
            _ => Guess::Seen(CONFIDENCE / edges.len() as f32),
        })
    }
}
