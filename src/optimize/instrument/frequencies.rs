//! How often each block and edge will run, so that the counters can go on those that run least.
//!
//! With no earlier profile this is a guess. Flow starts at the entry points and is shared out among each block's edges,
//! in address order. Compilers lay code out by their own guesses or profiles, so that order says much: a backward
//! branch closes a loop, and the likelier side of a forward one falls through.

use crate::ir::Kind;
use crate::ir::cfg::{Block, Cfg, Dest, EntryKind, Exit};
use crate::program::Program;

const TURNS_OF_A_LOOP: f32 = 6.0;
/// The highest frequency that is guessed, however deep a loop is. Its inverse is the lowest.
const MOST: f32 = 1e9;
/// The weights by which a block's flow is shared out.
const FALL_THROUGH: f32 = 3.0;
const TAKEN: f32 = 2.0;
const BACKWARD: f32 = 10.0;
const RARE: f32 = 0.002;

pub struct Frequencies {
    pub blocks: Vec<f32>,
    /// In the order of [`Cfg::edges`].
    pub edges: Vec<f32>,
}

impl Frequencies {
    pub fn new(program: Program<'_>, cfg: &Cfg) -> Self {
        let mut guess = Self::guess(program, cfg);
        // An earlier profile's counts outweigh the guess, which then only breaks ties.
        if cfg.blocks.iter().any(|block| block.count > 0) {
            let blocks = guess.blocks.iter_mut().zip(cfg.blocks.iter().map(|block| block.count));
            for (frequency, count) in blocks.chain(guess.edges.iter_mut().zip(cfg.edges.iter().map(|edge| edge.count)))
            {
                *frequency = count as f32 + *frequency / MOST;
            }
        }
        guess
    }

    fn guess(program: Program<'_>, cfg: &Cfg) -> Self {
        let is_rare = rare_blocks(program, cfg);
        let is_header = loop_headers(cfg, &is_rare);
        let start = |block: &Block| match block.entry_kind {
            EntryKind::None => 0.0,
            EntryKind::LandingPad => RARE,
            EntryKind::Open => 1.0,
        };
        let mut blocks: Vec<_> = cfg.blocks.iter().map(start).collect();
        let mut edges = vec![0.0; cfg.edges.len()];
        for (index, block) in cfg.blocks.iter().enumerate() {
            // A loop that is entered in its middle has a header that only later blocks lead to.
            let entering = if blocks[index] == 0.0 && index > 0 { blocks[index - 1] } else { blocks[index] };
            blocks[index] = (entering * if is_header[index] { TURNS_OF_A_LOOP } else { 1.0 }).clamp(1.0 / MOST, MOST);
            let weight = |(number, to): (usize, Dest)| match to {
                Dest::Block(to) if is_rare[to.index()] => RARE,
                Dest::Block(to) if to.index() <= index && is_header[to.index()] => BACKWARD,
                _ if block.exit == Exit::Branch && number == 1 => FALL_THROUGH,
                _ => TAKEN,
            };
            let targets = || cfg.edges(block).iter().map(|edge| edge.to).enumerate();
            let share = blocks[index] / targets().map(weight).sum::<f32>();
            for (number, to) in targets() {
                let flow = share * weight((number, to));
                edges[block.edges.start as usize + number] = flow;
                if let Some(to) = to.block().filter(|to| to.index() > index) {
                    blocks[to.index()] += flow;
                }
            }
        }
        Self { blocks, edges }
    }
}

/// The blocks that the compiler has split off as cold, and those that can only trap or call what never returns.
fn rare_blocks(program: Program<'_>, cfg: &Cfg) -> Vec<bool> {
    let entry = cfg.block(Cfg::ENTRY).start;
    let body = program.functions.around(entry).map_or(entry..entry, |id| program.functions.get(id).range());
    let mut is_rare = vec![false; cfg.blocks.len()];
    for (index, block) in cfg.blocks.iter().enumerate().rev() {
        let edges = cfg.edges(block);
        let leads_to_rare = |to: Dest| to.block().is_some_and(|to| is_rare[to.index()]);
        is_rare[index] = !body.contains(&block.start)
            || (block.exit == Exit::Stop && block.last.kind != Kind::Return)
            || (block.last.kind == Kind::Call && program.callee(block.last.target).never_returns)
            || (!edges.is_empty() && edges.iter().all(|edge| leads_to_rare(edge.to)));
    }
    is_rare
}

/// The targets of backward branches. A backward jump is more often the end of a block that was moved out of line.
fn loop_headers(cfg: &Cfg, is_rare: &[bool]) -> Vec<bool> {
    let mut is_header = vec![false; cfg.blocks.len()];
    for (id, block) in cfg.ids().zip(&cfg.blocks).filter(|(id, it)| it.exit == Exit::Branch && !is_rare[id.index()]) {
        if let Some(header) = cfg.edges(block)[0].to.block().filter(|&to| to <= id) {
            is_header[header.index()] = true;
        }
    }
    is_header
}
