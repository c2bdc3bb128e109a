//! What inference keeps of a unit: its flow graph with the samples on it, and its direct calls.

use super::guesses::Ways;
use super::{CallSite, Solution, call_sites, exposure};
use crate::base::{Addr, BlockId, UnitId};
use crate::ir::cfg::{Cfg, EntryKind};
use crate::profile::Profile;
use crate::profile::flow::SAMPLE_SCALE;
use crate::profile::flow::sampled::{Block, Edge, Graph, Guess, Hint, OUTSIDE};
use crate::program::Program;

/// The count for a flow of 1. An exposure of 1 is that of an average instruction, of about four bytes.
const COUNT_PER_FLOW: f64 = SAMPLE_SCALE as f64 / 4.0;
/// Sums of counts up to this do not overflow.
const COUNT_LIMIT: f64 = (1_u64 << 44) as f64;
/// A block with less flow is cold. It would take a recording some thousands of times as long to find it.
pub const COLD_FLOW: f64 = 5e-5;

pub struct Model {
    pub unit: UnitId,
    pub samples: f64,
    pub calls: Box<[Call]>,
    graph: Graph,
    /// For each block, whether it drew a sample.
    is_sampled: Box<[bool]>,
    /// The two blocks of each of the [`Cfg`]'s edges, as the graph numbers them. These edges are the graph's first.
    edges: Box<[[u32; 2]]>,
}

/// A direct call or tail call of another unit.
#[derive(Clone, Copy)]
pub struct Call {
    pub arc: usize,
    pub target: Addr,
    pub callee: UnitId,
}

fn number(id: BlockId) -> u32 {
    id.0 + 1
}

impl Model {
    /// `calls` is a first guess at the flow into a unit that has no samples.
    pub fn new(program: Program<'_>, unit: UnitId, cfg: &Cfg, profile: &Profile, calls: f64) -> Self {
        let mut blocks = exposure::blocks(program, cfg, profile.samples_in(program, unit));
        let is_sampled: Box<[_]> = blocks.iter().map(|block| block.target.samples + block.body.samples > 0.0).collect();
        blocks.insert(OUTSIDE as usize, Block::default());

        let ways = Ways::new(program, cfg, &is_sampled);
        let edge = |from, to: u32, guess, exposure| {
            // The wait for a lone instruction shows in whichever block runs next, where it is only noise.
            let can_show = blocks[to as usize].target.exposure > 0.0;
            Edge { from, to, guess, exposure: if can_show { exposure } else { 0.0 } }
        };
        // Lifting gives each edge to one block, so all of these are overwritten.
        let mut edges = vec![edge(OUTSIDE, OUTSIDE, Guess::None, 0.0); cfg.edges.len()];
        edges.push(edge(OUTSIDE, number(Cfg::ENTRY), Guess::None, exposure::CALL));
        for (id, block) in cfg.ids().zip(&cfg.blocks) {
            for (place, (own, guess)) in cfg.edges(block).iter().zip(ways.onward(block)).enumerate() {
                let to = own.to.block().map_or(OUTSIDE, number);
                edges[block.edges.start as usize + place] =
                    edge(number(id), to, guess, exposure::of_edge(block, place));
            }
            if id != Cfg::ENTRY && block.entry_kind != EntryKind::None {
                edges.push(edge(OUTSIDE, number(id), ways.arrival(id.index()), exposure::JUMP));
            }
            if block.edges.is_empty() {
                edges.push(edge(number(id), OUTSIDE, Guess::None, 0.0));
            }
        }

        let call = |site: CallSite<'_>| {
            let callee = program.unit_at(site.target).filter(|&it| it != unit && !program.is_plt(site.target))?;
            let arc = site.edge.map_or(number(site.block) as usize, |edge| blocks.len() + edge);
            Some(Call { arc, target: site.target, callee })
        };
        let parts = || blocks.iter().flat_map(|block| [block.target, block.body]);
        let samples: f64 = parts().map(|part| f64::from(part.samples)).sum();
        let exposure: f64 = parts().map(|part| f64::from(part.exposure)).sum();
        Self {
            unit,
            samples,
            calls: call_sites(cfg).filter_map(call).collect(),
            is_sampled,
            edges: edges[..cfg.edges.len()].iter().map(|edge| [edge.from, edge.to]).collect(),
            graph: Graph::new(blocks, edges, if samples > 0.0 { samples / exposure } else { calls }),
        }
    }

    pub fn solve(&mut self, hints: &[Hint]) {
        self.graph.solve(hints);
    }

    pub fn flow(&self, arc: usize) -> f64 {
        self.graph.flows[arc]
    }

    /// The arc by which calls come in.
    pub fn entry(&self) -> usize {
        1 + self.is_sampled.len() + self.edges.len()
    }

    pub fn solution(&self) -> Solution {
        let (of_blocks, of_edges) = self.graph.flows.split_at(1 + self.is_sampled.len());
        // In a unit that is hardly ever called, the blocks are still compared with each other.
        let cold = COLD_FLOW.min(self.flow(self.entry()) / 10.0);
        let runs = |block: u32| {
            block <= number(Cfg::ENTRY) || self.is_sampled[block as usize - 1] || of_blocks[block as usize] > cold
        };
        let blocks = (1..of_blocks.len()).map(|block| if runs(block as u32) { count(of_blocks[block]) } else { 0 });
        let edges = of_edges.iter().zip(&self.edges);
        let edges = edges.map(|(&flow, &[from, to])| if runs(from) && runs(to) { count(flow) } else { 0 });
        Solution::new(count(self.flow(self.entry())), blocks, edges)
    }
}

pub fn count(flow: f64) -> u64 {
    (flow * COUNT_PER_FLOW).clamp(1.0, COUNT_LIMIT).round() as u64
}
