//! Orders blocks by the extended travelling-salesman (ext-TSP) score.
//!
//! Each executed jump adds its count times a weight to a layout's score. The weight is about 1 if the jump falls
//! through, up to 0.1 if it is short, and otherwise 0. Finding the best layout is NP-hard, so chains of blocks are
//! built greedily:
//!
//! 1. Weld each block to its only successor, if it is that successor's only predecessor. No order does better by
//!    separating the two, so later steps never cut there.
//! 2. Merge the executed chains, best gain first, cutting one of the two where that pays ([`chains`]).
//! 3. Join the remaining chains end to end along edges, which saves jump instructions in cold code.
//! 4. Emit the entry's chain, then the others by falling executions per byte, and rotate two-block loops.
//!
//! Only step 2 costs more than a sort, and it never sees the blocks that did not run.

mod cfg;
mod chains;
mod score;

use std::cmp::Reverse;

use self::cfg::{BlockGraph, ENTRY};
use super::runs::Runs;
use super::{Jump, Node};

/// Orders the blocks of one function. Block 0 is the entry, and stays first.
///
/// Blocks are numbered in their old order, and `jumps` holds every edge, also those that never ran.
pub fn ext_tsp(blocks: &[Node], jumps: &[Jump]) -> Vec<u32> {
    if blocks.len() <= 2 {
        return (0..blocks.len() as u32).collect();
    }
    let cfg = BlockGraph::new(blocks, jumps);
    let mut runs = Runs::new(cfg.blocks.clone());
    weld(&cfg, &mut runs);
    chains::merge(&cfg, &mut runs);
    join_leftovers(&cfg, &mut runs);
    let mut order = runs.densest_first(Some(ENTRY));
    rotate_loops(&cfg, &mut order);
    order
}

fn weld(cfg: &BlockGraph, runs: &mut Runs) {
    // A cycle of welds must be left open somewhere. Going from the highest block down opens it before its lowest.
    for block in (1..cfg.blocks.len() as u32).rev() {
        if let Some(before) = cfg.welded_to(block) {
            let front = runs.run_of(before);
            if front != block {
                runs.join(front, block);
            }
        }
    }
}

fn join_leftovers(cfg: &BlockGraph, runs: &mut Runs) {
    let open = |runs: &Runs, jump: &Jump| jump.to != ENTRY && runs.is_last(jump.from) && runs.is_first(jump.to);
    let mut jumps: Vec<&Jump> = cfg.jumps.iter().filter(|jump| open(runs, jump)).collect();
    // Among equal counts, prefer the fall-throughs that the compiler chose.
    jumps.sort_by_key(|jump| (Reverse(jump.count), jump.to != jump.from + 1));
    for jump in jumps {
        if open(runs, jump) {
            let front = runs.run_of(jump.from);
            if front != jump.to && (runs.weight(front).count > 0.0) == (runs.weight(jump.to).count > 0.0) {
                runs.join(front, jump.to);
            }
        }
    }
}

/// Orders the test and the body of each two-block loop.
///
/// With the body first, an iteration runs one branch and not two, but entering the loop costs a jump. The score counts
/// one fall-through either way, so it cannot see the difference.
fn rotate_loops(cfg: &BlockGraph, order: &mut [u32]) {
    for at in 1..order.len() - 1 {
        let (first, second) = (order[at], order[at + 1]);
        if body_goes_first(cfg, first, second) == Some(true) || body_goes_first(cfg, second, first) == Some(false) {
            order.swap(at, at + 1);
        }
    }
}

/// Whether a loop's body should come before its test. `None` unless the two blocks form a loop that ran.
fn body_goes_first(cfg: &BlockGraph, test: u32, body: u32) -> Option<bool> {
    let ([a, b], [back]) = (cfg.jumps_from(test), cfg.jumps_from(body)) else { return None };
    let (stay, leave) = if a.to == body { (a, b) } else { (b, a) };
    let is_loop = back.to == test && cfg.only_predecessor(body) == Some(test);
    (is_loop && stay.count > 0).then_some(stay.count >= leave.count)
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_permutation, jumps, nodes, wild_graph};
    use super::*;

    #[test]
    fn the_hot_side_of_a_diamond_falls_through() {
        let blocks = nodes(&[(10, 100), (10, 1), (10, 99), (10, 100)]);
        assert_eq!(ext_tsp(&blocks, &jumps(&[(0, 1, 1), (0, 2, 99), (1, 3, 1), (2, 3, 99)])), [0, 2, 3, 1]);
    }

    #[test]
    fn cold_blocks_keep_their_fall_throughs() {
        let blocks = nodes(&[(10, 5), (10, 0), (10, 0), (10, 0), (10, 0), (10, 5)]);
        let jumps = jumps(&[(0, 1, 0), (0, 5, 5), (1, 2, 0), (1, 3, 0), (2, 4, 0), (3, 4, 0), (4, 5, 0)]);
        assert_eq!(ext_tsp(&blocks, &jumps), [0, 5, 1, 2, 3, 4]);
    }

    #[test]
    fn a_loop_that_iterates_has_its_body_before_its_test() {
        let order = |turns| {
            let blocks = nodes(&[(10, 10), (10, 10 + turns), (10, turns), (10, 10)]);
            ext_tsp(&blocks, &jumps(&[(0, 1, 10), (1, 2, turns), (2, 1, turns), (1, 3, 10)]))
        };
        assert_eq!(order(11), [0, 2, 1, 3]);
        assert_eq!(order(1), [0, 1, 3, 2]);
    }

    #[test]
    fn a_welded_cycle_opens_before_its_lowest_block() {
        assert_eq!(ext_tsp(&nodes(&[(1, 0); 4]), &jumps(&[(1, 3, 0), (3, 2, 0), (2, 1, 0)])), [0, 1, 3, 2]);
    }

    #[test]
    fn a_shuffled_hot_path_is_straightened_across_the_chain_limit() {
        let mut path: Vec<u32> = (0..5000).collect();
        fastrand::Rng::with_seed(4).shuffle(&mut path[1..]);
        // A cold exit from every block keeps the path from being welded.
        let edges: Vec<_> = path.windows(2).flat_map(|step| [(step[0], step[1], 7), (step[0], 5000, 0)]).collect();
        let mut blocks = nodes(&[(8, 7); 5000]);
        blocks.push(Node { size: 8, count: 0 });
        path.push(5000);
        assert_eq!(ext_tsp(&blocks, &jumps(&edges)), path);
    }

    #[test]
    fn any_graph_gives_a_permutation_from_the_entry_whatever_the_order_of_its_jumps() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let (blocks, mut jumps) = wild_graph(&mut rng);
            let order = ext_tsp(&blocks, &jumps);
            assert_permutation(&order, blocks.len());
            assert!(order.first().is_none_or(|&first| first == ENTRY));
            rng.shuffle(&mut jumps);
            assert_eq!(ext_tsp(&blocks, &jumps), order);
        }
    }
}
