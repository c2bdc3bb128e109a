//! Turns rough or partial counts into a flow, in which each block is left as often as it is entered.
//!
//! A block is two nodes joined by an arc, and node 0 stands for everywhere else. Each arc has a convex cost for
//! straying from what is known of it, and the cheapest circulation wins. Samples are not counts, and have
//! a solver of their own in [`sampled`].

mod circuit;
mod network;
pub mod sampled;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::{SmallVec, smallvec};

use self::network::{Network, UNBOUNDED};
use crate::base::BlockId;
use crate::ir::cfg::{Cfg, EntryKind, Exit};

const ELSEWHERE: usize = 0;
/// Sums of counts up to this cannot overflow.
const COUNT_LIMIT: u64 = 1 << 36;
/// How many arcs the solver may look at for each that there is, which keeps its time linear.
const EFFORT: usize = 400;
/// What it costs to miss a count by one.
const MISS: i64 = 150;

/// What is known of how often a block or an edge ran.
#[derive(Debug, Clone, Copy)]
pub enum Estimate {
    Unknown,
    Count(u64),
}

/// Roughly the count that a block of one byte gets for one sample. At 20 kHz, counts then come near the true ones.
pub const SAMPLE_SCALE: u64 = 400_000;

struct Arc {
    from: usize,
    to: usize,
    /// The arc's cost as a piecewise linear function. Each step is a capacity and the cost of a unit of flow within it.
    /// The costs rise, and the last step has no bound.
    steps: SmallVec<[(i64, i64); 2]>,
    flow: i64,
}

impl Estimate {
    /// `guess` is the cost of a unit of flow for which there is no evidence.
    fn steps(self, guess: i64) -> SmallVec<[(i64, i64); 2]> {
        match self {
            Self::Unknown => smallvec![(UNBOUNDED, guess)],
            Self::Count(count) => smallvec![(count.min(COUNT_LIMIT) as i64, -MISS), (UNBOUNDED, MISS)],
        }
    }
}

/// Sets the count of every block and edge, and gives the number of entries.
pub fn infer(cfg: &mut Cfg, of_block: impl Fn(&Cfg, BlockId) -> Estimate, of_edge: impl Fn(usize) -> Estimate) -> u64 {
    let (head, tail) = (|id: BlockId| 2 * id.index() + 1, |id: BlockId| 2 * id.index() + 2);
    let arc = |from, to, estimate: Estimate, guess| Arc { from, to, steps: estimate.steps(guess), flow: 0 };
    let mut arcs: Vec<_> = cfg.ids().map(|id| arc(head(id), tail(id), of_block(cfg, id), 1)).collect();
    let mut edges = Vec::with_capacity(cfg.edges.len());
    for (id, block) in cfg.ids().zip(&cfg.blocks) {
        for index in block.edges.clone().map(|index| index as usize) {
            // A compiler puts the likelier side of a branch next.
            let is_taken = block.exit == Exit::Branch && index == block.edges.start as usize;
            let to = cfg.edges[index].to.block().map_or(ELSEWHERE, head);
            arcs.push(arc(tail(id), to, of_edge(index), if is_taken { 3 } else { 0 }));
            edges.push(index);
        }
    }
    let entry = arcs.len();
    for (id, block) in cfg.ids().zip(&cfg.blocks) {
        let arrival = match block.entry_kind {
            _ if id == Cfg::ENTRY => Some(0),
            EntryKind::Open => Some(4),
            EntryKind::LandingPad => Some(MISS),
            EntryKind::None => None,
        };
        let departure = match block.exit {
            Exit::Stop | Exit::Indirect => Some(0),
            // A call may throw or exit.
            _ => cfg.calls(block).next().map(|_| 4 * MISS),
        };
        arcs.extend(arrival.map(|cost| arc(ELSEWHERE, head(id), Estimate::Unknown, cost)));
        arcs.extend(departure.map(|cost| arc(tail(id), ELSEWHERE, Estimate::Unknown, cost)));
    }
    solve(2 * cfg.blocks.len() + 1, &mut arcs);

    cfg.blocks.iter_mut().zip(&arcs).for_each(|(block, arc)| block.count = arc.flow as u64);
    edges.iter().zip(&arcs[cfg.blocks.len()..]).for_each(|(&edge, arc)| cfg.edges[edge].count = arc.flow as u64);
    arcs[entry].flow as u64
}

fn solve(nodes: usize, arcs: &mut [Arc]) {
    let mut network = Network::new(nodes);
    let mut add =
        |arc: &Arc| arc.steps.iter().map(|&(capacity, cost)| network.add(arc.from, arc.to, capacity, cost)).collect();
    let parts: Vec<SmallVec<[_; 2]>> = arcs.iter().map(&mut add).collect();
    network.circulate(EFFORT * arcs.len());
    arcs.iter_mut().zip(parts).for_each(|(arc, parts)| arc.flow = parts.iter().map(|&it| network.flow(it)).sum());
    connect(nodes, arcs, |arc| (arc.from, arc.to));
    connect(nodes, arcs, |arc| (arc.to, arc.from));
}

/// Flow can circulate round a loop without ever entering it, and the path into the loop would then look cold. This
/// gives the cheapest such path a count of 1.
fn connect(nodes: usize, arcs: &mut [Arc], ends: impl Fn(&Arc) -> (usize, usize)) {
    let mut leaving = vec![SmallVec::<[u32; 2]>::new(); nodes];
    arcs.iter().zip(0..).for_each(|(arc, index)| leaving[ends(arc).0].push(index));
    let (mut ways, mut queue) = (vec![None; nodes], BinaryHeap::from([Reverse((0, ELSEWHERE, u32::MAX))]));
    while let Some(Reverse((distance, node, way))) = queue.pop() {
        if ways[node].is_none() {
            ways[node] = Some(way);
            queue.extend(leaving[node].iter().map(|&index| {
                let arc = &arcs[index as usize];
                let cost = if arc.flow > 0 { 0 } else { 1 + arc.steps[0].1.max(0) };
                Reverse((distance + cost, ends(arc).1, index))
            }));
        }
    }
    for index in 0..arcs.len() {
        let mut node = if arcs[index].flow > 0 { ends(&arcs[index]).0 } else { ELSEWHERE };
        while let Some(arc) = ways[node].take().and_then(|way| arcs.get_mut(way as usize)) {
            arc.flow = arc.flow.max(1);
            node = ends(arc).0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flows(nodes: usize, arcs: &[(usize, usize, Estimate)]) -> Vec<i64> {
        let arc = |&(from, to, estimate): &(_, _, Estimate)| Arc { from, to, steps: estimate.steps(1), flow: 0 };
        let mut arcs: Vec<_> = arcs.iter().map(arc).collect();
        solve(nodes, &mut arcs);
        arcs.iter().map(|arc| arc.flow).collect()
    }

    #[test]
    fn a_loop_is_entered_and_left() {
        let arcs = [(0, 1, Estimate::Unknown), (1, 1, Estimate::Count(70)), (1, 0, Estimate::Unknown)];
        assert_eq!(flows(2, &arcs), [1, 70, 1]);
    }
}
