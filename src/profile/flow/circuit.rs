//! The least change to a graph's flows that makes each node pass on what it receives.
//!
//! If changing an arc's flow costs the square of the change divided by the arc's *conductance*, the answer is the
//! current in a network of resistors into which each node's surplus is fed. Node 0 is the ground. The others are
//! eliminated one by one, those with the fewest neighbours first: the star of resistors around a node is replaced by an
//! equivalent mesh among its neighbours. Compiled code is mostly chains and diamonds, so the meshes stay tiny.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A node with more neighbours than this gets no mesh, which keeps time and memory linear in any graph. What the mesh
/// would have carried goes to the ground, so the flows around such a node balance only roughly.
const MOST_NEIGHBOURS: usize = 12;
const GROUND: u32 = 0;

/// The order of elimination, which depends only on the graph's shape.
pub struct Circuit {
    nodes: usize,
    /// Each arc's ends, and the resistor between them unless one is the ground.
    arcs: Vec<([u32; 2], Option<u32>)>,
    resistors: usize,
    steps: Vec<Step>,
    spokes: Vec<Spoke>,
    /// For each step that has a mesh, for each of its spokes, the resistors to the ends of the earlier spokes.
    meshes: Vec<u32>,
}

struct Step {
    node: usize,
    spokes: Range<usize>,
}

#[derive(Clone, Copy)]
struct Spoke {
    to: u32,
    resistor: u32,
}

/// The graph as elimination changes it.
struct Wiring {
    resistors: FxHashMap<[u32; 2], u32>,
    /// These still have the spokes to nodes that were eliminated, which `degrees` does not count.
    stars: Vec<SmallVec<[Spoke; 4]>>,
    degrees: Vec<u32>,
}

impl Wiring {
    fn resistor(&mut self, a: u32, b: u32) -> u32 {
        let resistor = self.resistors.len() as u32;
        *self.resistors.entry([a.min(b), a.max(b)]).or_insert_with(|| {
            for (from, to) in [(a, b), (b, a)] {
                self.stars[from as usize].push(Spoke { to, resistor });
                self.degrees[from as usize] += 1;
            }
            resistor
        })
    }
}

impl Circuit {
    /// The two ends of an arc must differ.
    pub fn new(nodes: usize, arcs: impl Iterator<Item = [u32; 2]>) -> Self {
        let mut wiring =
            Wiring { resistors: FxHashMap::default(), stars: vec![SmallVec::new(); nodes], degrees: vec![0; nodes] };
        let arcs = arcs.map(|[a, b]| ([a, b], (a != GROUND && b != GROUND).then(|| wiring.resistor(a, b)))).collect();
        let mut queue: BinaryHeap<_> = (1..nodes).map(|node| Reverse((wiring.degrees[node], node as u32))).collect();
        let (mut steps, mut spokes, mut meshes) = (Vec::with_capacity(nodes), Vec::new(), Vec::new());
        let mut is_gone = vec![false; nodes];
        while let Some(Reverse((degree, node))) = queue.pop() {
            let node = node as usize;
            if is_gone[node] || degree != wiring.degrees[node] {
                continue;
            }
            is_gone[node] = true;
            let first = spokes.len();
            spokes.extend(wiring.stars[node].iter().filter(|spoke| !is_gone[spoke.to as usize]));
            let star: &[Spoke] = &spokes[first..];
            for (index, spoke) in star.iter().enumerate() {
                wiring.degrees[spoke.to as usize] -= 1;
                if star.len() <= MOST_NEIGHBOURS {
                    meshes.extend(star[..index].iter().map(|earlier| wiring.resistor(spoke.to, earlier.to)));
                }
            }
            queue.extend(star.iter().map(|spoke| Reverse((wiring.degrees[spoke.to as usize], spoke.to))));
            steps.push(Step { node, spokes: first..spokes.len() });
        }
        Self { nodes, arcs, resistors: wiring.resistors.len(), steps, spokes, meshes }
    }

    /// Both slices have an item for each arc. Conductances must be positive.
    pub fn balance(&self, flows: &mut [f64], conductances: &[f64]) {
        let mut between = vec![0.0; self.resistors];
        let (mut to_ground, mut surplus) = (vec![0.0; self.nodes], vec![0.0; self.nodes]);
        for ((&([from, to], resistor), flow), conductance) in self.arcs.iter().zip(&*flows).zip(conductances) {
            surplus[from as usize] -= flow;
            surplus[to as usize] += flow;
            match resistor {
                Some(resistor) => between[resistor as usize] += conductance,
                None => to_ground[from.max(to) as usize] += conductance,
            }
        }

        let (mut totals, mut meshes) = (vec![0.0; self.nodes], self.meshes.iter());
        for &Step { node, ref spokes } in &self.steps {
            let star = &self.spokes[spokes.clone()];
            let total = to_ground[node] + star.iter().map(|spoke| between[spoke.resistor as usize]).sum::<f64>();
            totals[node] = total;
            for (index, spoke) in star.iter().enumerate() {
                let (neighbour, conductance) = (spoke.to as usize, between[spoke.resistor as usize]);
                let share = conductance / total;
                surplus[neighbour] += share * surplus[node];
                if star.len() > MOST_NEIGHBOURS {
                    to_ground[neighbour] += share * (total - conductance);
                    continue;
                }
                to_ground[neighbour] += share * to_ground[node];
                for (earlier, &across) in star[..index].iter().zip(&mut meshes) {
                    between[across as usize] += share * between[earlier.resistor as usize];
                }
            }
        }

        // The last node of a part that has no way to the ground may have any potential, and keeps 0.
        let mut potentials = vec![0.0; self.nodes];
        for &Step { node, ref spokes } in self.steps.iter().rev().filter(|step| totals[step.node] > 0.0) {
            let pull = |spoke: &Spoke| between[spoke.resistor as usize] * potentials[spoke.to as usize];
            let pulls: f64 = self.spokes[spokes.clone()].iter().map(pull).sum();
            potentials[node] = (surplus[node] + pulls) / totals[node];
        }
        for ((&([from, to], _), flow), conductance) in self.arcs.iter().zip(flows).zip(conductances) {
            *flow += conductance * (potentials[from as usize] - potentials[to as usize]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_arcs(rng: &mut fastrand::Rng, nodes: u32, count: u32) -> Vec<[u32; 2]> {
        (0..count).map(|_| [rng.u32(..nodes), rng.u32(..nodes)]).filter(|[a, b]| a != b).collect()
    }

    #[test]
    fn the_arc_that_conducts_best_changes_most() {
        let mut flows = [10.0, 2.0];
        Circuit::new(2, [[0, 1], [1, 0]].into_iter()).balance(&mut flows, &[1.0, 3.0]);
        assert_eq!(flows, [8.0, 8.0]);
    }

    #[test]
    fn any_small_graph_balances_even_if_it_is_in_pieces() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (nodes, count) = (rng.u32(1..14), rng.u32(..40));
            let arcs = random_arcs(&mut rng, nodes, count);
            let mut flows: Vec<_> = arcs.iter().map(|_| rng.f64()).collect();
            let conductances: Vec<_> = arcs.iter().map(|_| 0.01 + rng.f64()).collect();
            Circuit::new(nodes as usize, arcs.iter().copied()).balance(&mut flows, &conductances);
            let mut surplus = vec![0.0; nodes as usize];
            for (&[from, to], flow) in arcs.iter().zip(flows) {
                surplus[from as usize] -= flow;
                surplus[to as usize] += flow;
            }
            assert!(surplus.iter().all(|surplus| surplus.abs() < 1e-9), "{arcs:?}: {surplus:?}");
        }
    }

    #[test]
    fn the_meshes_of_a_tangled_graph_grow_no_faster_than_it_does() {
        let arcs = random_arcs(&mut fastrand::Rng::with_seed(2), 5000, 15_000);
        let circuit = Circuit::new(5000, arcs.iter().copied());
        assert!(circuit.steps.iter().any(|step| step.spokes.len() > MOST_NEIGHBOURS));
        assert!(circuit.spokes.len() + circuit.meshes.len() < 20 * arcs.len());
    }
}
