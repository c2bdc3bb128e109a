//! Block orders that make fall-throughs of the heaviest edges first, after Pettis and Hansen.

use std::cmp::Reverse;

use super::runs::Runs;
use super::{Jump, Node, Weight};

/// Orders blocks as the entry's chain, and then the other chains by falling executions per byte.
pub fn greedy(blocks: &[Node], jumps: &[Jump]) -> Vec<u32> {
    chains(blocks, &heaviest_first(blocks, jumps)).densest_first((!blocks.is_empty()).then_some(0))
}

/// Builds the same chains as [`greedy`], and puts each after those that lead to it. Only loops then branch backward,
/// which suits static prediction: a processor guesses that an unseen backward branch is taken.
pub fn greedy_forward(blocks: &[Node], jumps: &[Jump]) -> Vec<u32> {
    let jumps = heaviest_first(blocks, jumps);
    let mut chains = chains(blocks, &jumps);
    let mut successors = vec![Vec::new(); blocks.len()];
    for jump in jumps.iter().filter(|jump| jump.count > 0) {
        successors[chains.run_of(jump.from) as usize].push(chains.run_of(jump.to));
    }
    let mut is_seen = vec![false; blocks.len()];
    let mut order = Vec::with_capacity(blocks.len());
    let (ran, rest): (Vec<_>, Vec<_>) = chains.runs().partition(|&run| run == 0 || chains.weight(run).count > 0.0);
    for root in ran.into_iter().chain(rest) {
        // Reverse postorder. The lightest edge is followed first, so that the heaviest one's chain comes next.
        let (mut path, mut finished) = (Vec::new(), Vec::new());
        if !std::mem::replace(&mut is_seen[root as usize], true) {
            path.push(root);
        }
        while let Some(&run) = path.last() {
            match successors[run as usize].pop() {
                Some(next) if !std::mem::replace(&mut is_seen[next as usize], true) => path.push(next),
                Some(_) => {}
                None => finished.extend(path.pop()),
            }
        }
        order.extend(finished.into_iter().rev().flat_map(|run| chains.nodes(run)));
    }
    order
}

/// The edges by falling count. Among equal ones, those that already fall through come first.
fn heaviest_first(blocks: &[Node], jumps: &[Jump]) -> Vec<Jump> {
    let mut jumps: Vec<_> = jumps.iter().filter(|it| (it.from.max(it.to) as usize) < blocks.len()).copied().collect();
    jumps.sort_by_key(|it| (Reverse(it.count), it.to != it.from + 1, it.from, it.to));
    jumps
}

fn chains(blocks: &[Node], jumps: &[Jump]) -> Runs {
    let mut chains = Runs::new(blocks.iter().map(Weight::from).collect());
    let ran = |block: u32| blocks[block as usize].count > 0;
    for &Jump { from, to, count } in jumps.iter().filter(|jump| jump.to != 0) {
        let front = chains.run_of(from);
        if chains.is_last(from) && chains.is_first(to) && front != to && (count > 0 || !(ran(from) || ran(to))) {
            chains.join(front, to);
        }
    }
    chains
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_permutation, jumps, nodes, wild_graph};
    use super::*;

    #[test]
    fn chains_go_by_density_or_along_the_flow() {
        // The side path 2, 3 rejoins at 4, and 3 is a hot loop.
        let blocks = nodes(&[(8, 10), (8, 8), (8, 2), (8, 500), (8, 10), (8, 0), (8, 2)]);
        let jumps = jumps(&[(0, 1, 8), (0, 2, 2), (1, 4, 8), (2, 6, 2), (6, 5, 0), (2, 3, 1), (3, 3, 499), (3, 4, 1)]);
        assert_eq!(greedy(&blocks, &jumps), [0, 1, 4, 3, 2, 6, 5]);
        assert_eq!(greedy_forward(&blocks, &jumps), [0, 1, 4, 2, 6, 3, 5]);
    }

    #[test]
    fn any_graph_gives_a_permutation_that_starts_at_the_entry() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..300 {
            let (blocks, jumps) = wild_graph(&mut rng);
            for order in [greedy(&blocks, &jumps), greedy_forward(&blocks, &jumps)] {
                assert_permutation(&order, blocks.len());
                assert!(order.first().is_none_or(|&first| first == 0));
            }
        }
    }
}
