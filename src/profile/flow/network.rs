//! The cheapest circulation in a network, by successive shortest paths.
//!
//! Every arc of negative cost starts out full. No arc that can still take flow then has a negative cost, but some nodes
//! have too much and others too little. Each surplus goes to the nearest shortage, by Dijkstra's search on costs that
//! node potentials keep from being negative. Counts that nearly agree have their shortage close by, so most searches
//! see a few nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// More than any flow, and safe to add to one.
pub const UNBOUNDED: i64 = i64::MAX / 4;

#[derive(Debug, Clone, Copy)]
pub struct ArcId(u32);

pub struct Network {
    /// The residual graph: each arc and then its reverse, whose residual capacity is the arc's flow.
    arcs: Vec<Arc>,
    surplus: Vec<i64>,
}

#[derive(Clone, Copy)]
struct Arc {
    to: u32,
    residual: i64,
    cost: i64,
}

#[derive(Clone, Copy, Default)]
struct Label {
    potential: i64,
    distance: i64,
    /// The arc by which the search came, and which search that was.
    arc: u32,
    search: u32,
}

impl Network {
    pub fn new(nodes: usize) -> Self {
        Self { arcs: Vec::new(), surplus: vec![0; nodes] }
    }

    /// An arc of negative cost must have a bound.
    pub fn add(&mut self, from: usize, to: usize, capacity: i64, cost: i64) -> ArcId {
        let flow = if cost < 0 { capacity } else { 0 };
        self.surplus[from] -= flow;
        self.surplus[to] += flow;
        self.arcs.push(Arc { to: to as u32, residual: capacity - flow, cost });
        self.arcs.push(Arc { to: from as u32, residual: flow, cost: -cost });
        ArcId(self.arcs.len() as u32 - 2)
    }

    pub fn flow(&self, arc: ArcId) -> i64 {
        self.arcs[arc.0 as usize + 1].residual
    }

    fn source(&self, arc: u32) -> usize {
        self.arcs[arc as usize ^ 1].to as usize
    }

    /// Gives up after looking at about `budget` arcs. Flows are then within their bounds, but some nodes do not balance.
    pub fn circulate(&mut self, mut budget: usize) {
        let mut by_source: Vec<u32> = (0..self.arcs.len() as u32).collect();
        by_source.sort_by_key(|&arc| self.source(arc));
        let first = |node| by_source.partition_point(|&arc| self.source(arc) < node);
        let firsts: Vec<_> = (0..=self.surplus.len()).map(first).collect();
        // Handle the largest surplus first, so that only small errors remain if the budget runs out.
        let mut sources: Vec<_> = (0..self.surplus.len()).filter(|&node| self.surplus[node] > 0).collect();
        sources.sort_by_key(|&node| Reverse(self.surplus[node]));

        let mut labels = vec![Label::default(); self.surplus.len()];
        let (mut search, mut queue, mut settled) = (0, BinaryHeap::new(), Vec::new());
        for source in sources {
            while self.surplus[source] > 0 && budget > 0 {
                search += 1;
                labels[source] = Label { distance: 0, search, ..labels[source] };
                // Of equal distances the earliest found is first, which keeps paths short.
                let mut found = 0_u32;
                queue.clear();
                queue.push(Reverse((0, found, source as u32)));
                let sink = loop {
                    // Undoing the arcs that filled the source always leads to a shortage.
                    let Some(Reverse((distance, _, node))) = queue.pop() else { return };
                    let node = node as usize;
                    if distance > labels[node].distance {
                        continue;
                    }
                    if self.surplus[node] < 0 {
                        break node;
                    }
                    settled.push(node);
                    let arcs = &by_source[firsts[node]..firsts[node + 1]];
                    budget = budget.saturating_sub(arcs.len());
                    for &arc in arcs.iter().filter(|&&arc| self.arcs[arc as usize].residual > 0) {
                        let Arc { to, cost, .. } = self.arcs[arc as usize];
                        let known = labels[to as usize];
                        let distance = distance + cost + labels[node].potential - known.potential;
                        if known.search != search || distance < known.distance {
                            labels[to as usize] = Label { distance, arc, search, ..known };
                            found += 1;
                            queue.push(Reverse((distance, found, to)));
                        }
                    }
                };
                let reach = labels[sink].distance;
                settled.drain(..).for_each(|node| labels[node].potential += labels[node].distance - reach);
                self.augment(source, sink, &labels);
            }
        }
    }

    fn augment(&mut self, source: usize, sink: usize, labels: &[Label]) {
        let (mut amount, mut node) = (self.surplus[source].min(-self.surplus[sink]), sink);
        while node != source {
            amount = amount.min(self.arcs[labels[node].arc as usize].residual);
            node = self.source(labels[node].arc);
        }
        node = sink;
        while node != source {
            let arc = labels[node].arc;
            self.arcs[arc as usize].residual -= amount;
            self.arcs[arc as usize ^ 1].residual += amount;
            node = self.source(arc);
        }
        self.surplus[source] -= amount;
        self.surplus[sink] += amount;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(rng: &mut fastrand::Rng, nodes: usize) -> Network {
        let mut network = Network::new(nodes);
        for _ in 0..rng.usize(..4 * nodes) {
            let cost = rng.i64(-20..20);
            let capacity = if cost >= 0 && rng.bool() { UNBOUNDED } else { rng.i64(0..50) };
            network.add(rng.usize(..nodes), rng.usize(..nodes), capacity, cost);
        }
        network
    }

    /// A circulation is the cheapest if no cycle of the residual graph has a negative cost, which Bellman and Ford's rounds show.
    #[test]
    fn the_result_balances_and_cannot_be_bettered() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let nodes = rng.usize(1..14);
            let mut network = random(&mut rng, nodes);
            network.circulate(usize::MAX);
            let mut balance = vec![0; nodes];
            for pair in network.arcs.chunks(2) {
                assert!(pair[0].residual >= 0 && pair[1].residual >= 0);
                balance[pair[0].to as usize] += pair[1].residual;
                balance[pair[1].to as usize] -= pair[1].residual;
            }
            assert_eq!(balance, vec![0; nodes]);

            let mut distances = vec![0; nodes];
            let mut round = || {
                let before = distances.clone();
                for (arc, index) in network.arcs.iter().zip(0..).filter(|(arc, _)| arc.residual > 0) {
                    let to = arc.to as usize;
                    distances[to] = distances[to].min(distances[network.source(index)] + arc.cost);
                }
                before == distances
            };
            assert!((0..=nodes).any(|_| round()));
        }
    }

    #[test]
    fn a_spent_budget_stops_the_search() {
        let mut network = random(&mut fastrand::Rng::with_seed(2), 500);
        network.circulate(100);
        assert!(network.surplus.iter().any(|&surplus| surplus > 0));
        assert!(network.arcs.iter().all(|arc| arc.residual >= 0));
    }
}
