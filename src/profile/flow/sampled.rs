//! The flow that best explains a graph's samples.
//!
//! A block's samples are a Poisson variable, whose mean is its flow times its *exposure*. That alone leaves most
//! branches undecided, and the likeliest flow then sends everything down one side and calls the other cold. So each
//! branch is also taken to have been watched for a fraction of one execution, in which it went as a static guess says.
//! Where samples are thin the guess decides, and where they are many it is outweighed.
//!
//! Much of a large program's time goes into fetching the target of a jump. So edges have an exposure too, and the samples
//! that they cause at their targets tell a branch that was taken from one that was not.
//!
//! In all, an arc with the flow `f` costs `price * f - seen * ln f`. Newton's method finds the cheapest flow that
//! balances, and each of its steps is a [`Circuit`]. It uses no operation but those that IEEE 754 rounds exactly, so
//! every machine gets the same counts.

use super::circuit::Circuit;

/// Stands for all other code. It is the block that entries come from and exits lead to.
pub const OUTSIDE: u32 = 0;

/// More steps than this made no layout better.
const STEPS: usize = 10;
/// The factor by which one step may change a flow. It keeps flows positive.
const STRIDE: f64 = 4.0;
const LEAST_FLOW: f64 = 1e-9;
/// Exposures are often wrong several times over, as where a load misses the cache. So beyond about this many samples, a
/// block's say grows only slowly.
const TRUSTED_IN_BODY: f64 = 2.5;
const TRUSTED_AT_TARGET: f64 = 0.6;
/// The edges' exposures are scaled to fit each graph, because code that stays in the cache is fetched far sooner. The
/// scale of 1 counts as this many samples.
const FETCH_WEIGHT: f64 = 3.0;
/// The weight of an edge that says nothing about a choice. Some weight is needed to give each step a finite length.
const SLIGHT: f64 = 0.03;

#[derive(Debug, Clone, Copy, Default)]
pub struct Block {
    /// The part whose samples may also come from the edges that lead to the block.
    pub target: Part,
    pub body: Part,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Part {
    pub samples: f32,
    pub exposure: f32,
}

#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    pub guess: Guess,
    pub exposure: f32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Guess {
    None,
    /// How many times it counts as having been seen taken.
    Seen(f32),
    /// How many times it counts as having been watched, and never taken.
    Refused(f32),
}

/// Evidence from another graph, as good as `seen` samples at an exposure of `price`.
#[derive(Debug, Clone, Copy)]
pub struct Hint {
    pub arc: usize,
    pub seen: f64,
    pub price: f64,
}

pub struct Graph {
    blocks: Box<[Block]>,
    edges: Box<[Edge]>,
    fetch_scale: f64,
    /// The flow on each arc. The blocks are the first arcs, and the edges follow.
    pub flows: Box<[f64]>,
}

/// An arc's cost near its present flow.
#[derive(Clone, Copy)]
struct Cost {
    seen: f64,
    price: f64,
}

/// What a part's samples say, given how many were expected.
#[derive(Clone, Copy)]
struct Finding {
    trust: f64,
    /// The samples that were drawn for each that was expected.
    ratio: f64,
}

impl Finding {
    fn new(part: Part, expected: f64, trusted: f64) -> Self {
        let samples = f64::from(part.samples);
        // A surplus and a shortage of samples are discounted alike, and the cost stays convex.
        let trust = trusted / ((trusted + samples) * (trusted + expected)).sqrt();
        Self { trust, ratio: if expected > 0.0 { samples / expected } else { 0.0 } }
    }

    /// The cost to one of the arcs that can have caused the samples, which are shared as they were expected.
    fn cost(self, flow: f64, exposure: f64) -> Cost {
        Cost { seen: self.trust * self.ratio * flow * exposure, price: self.trust * exposure }
    }
}

impl Graph {
    /// `blocks` starts with [`OUTSIDE`]. `flow` is a first guess for every arc.
    pub fn new(blocks: Vec<Block>, edges: Vec<Edge>, flow: f64) -> Self {
        let flows = vec![flow.max(LEAST_FLOW); blocks.len() + edges.len()].into();
        Self { blocks: blocks.into(), edges: edges.into(), fetch_scale: 1.0, flows }
    }

    /// Improves the flows. Samples or hints must say something about their scale.
    pub fn solve(&mut self, hints: &[Hint]) {
        // A block is an arc from one node to the next.
        let of_blocks = (0..self.blocks.len() as u32).map(|block| [2 * block, 2 * block + 1]);
        let of_edges = self.edges.iter().map(|edge| [2 * edge.from + 1, 2 * edge.to]);
        let circuit = Circuit::new(2 * self.blocks.len(), of_blocks.chain(of_edges));
        for _ in 0..STEPS {
            self.step(&circuit, hints);
        }
    }

    fn step(&mut self, circuit: &Circuit, hints: &[Hint]) {
        let mut costs = self.evidence(hints);
        let flows = &mut self.flows;
        // Guesses are about ratios, but a step holds each near its present value. So the scale has its own correction.
        let seen: f64 = costs.iter().map(|cost| cost.seen).sum();
        let expected: f64 = costs.iter().zip(&*flows).map(|(cost, flow)| cost.price * flow).sum();
        let scale = if expected > 0.0 { (seen / expected).clamp(0.5, 2.0).sqrt() } else { 1.0 };

        // Each arc's curvature, times the square of its flow.
        let mut weights: Vec<_> = costs.iter().zip(&*flows).map(|(it, flow)| it.seen.max(it.price * flow)).collect();
        weights[..self.blocks.len()].iter_mut().for_each(|weight| *weight += SLIGHT);
        for (edge, arc) in self.edges.iter().zip(self.blocks.len()..) {
            let (seen, refused) = match edge.guess {
                Guess::None => (SLIGHT, 0.0),
                Guess::Seen(times) => (times.into(), 0.0),
                Guess::Refused(times) => (SLIGHT / f64::from(times), times.into()),
            };
            // This is the slope of `refused * p - seen * ln p`, where p is the edge's share of its block's flow.
            let (block, whole) = (edge.from as usize, flows[edge.from as usize]);
            let against = refused * flows[arc] / whole;
            costs[arc].seen += seen;
            costs[arc].price += refused / whole;
            costs[block].price += (seen - against) / whole;
            weights[arc] += seen + against;
        }

        let conductances: Vec<_> = flows.iter().zip(weights).map(|(flow, weight)| flow * flow / weight).collect();
        let arcs = flows.iter().zip(&conductances).zip(costs);
        let mut next: Vec<_> = arcs.map(|((flow, ease), cost)| flow + ease * (cost.seen / flow - cost.price)).collect();
        circuit.balance(&mut next, &conductances);
        for (flow, next) in flows.iter_mut().zip(next) {
            *flow = (next.max(*flow / STRIDE).min(*flow * STRIDE) * scale).max(LEAST_FLOW);
        }
    }

    /// The cost of each arc by samples and hints alone. It also fits the scale of the edges' exposures.
    fn evidence(&mut self, hints: &[Hint]) -> Vec<Cost> {
        let (of_blocks, of_edges) = self.flows.split_at(self.blocks.len());
        let exposure = |edge: &Edge| self.fetch_scale * f64::from(edge.exposure);
        let mut fetched = vec![0.0; self.blocks.len()];
        self.edges.iter().zip(of_edges).for_each(|(edge, flow)| fetched[edge.to as usize] += flow * exposure(edge));

        let (mut costs, mut at_targets) = (Vec::with_capacity(self.flows.len()), Vec::with_capacity(fetched.len()));
        for ((block, &flow), fetched) in self.blocks.iter().zip(of_blocks).zip(fetched) {
            let [of_target, of_body] = [block.target, block.body].map(|part| f64::from(part.exposure));
            let trusted = if of_body > 0.0 { TRUSTED_AT_TARGET } else { TRUSTED_IN_BODY };
            let at_target = Finding::new(block.target, flow * of_target + fetched, trusted);
            let body = Finding::new(block.body, flow * of_body, TRUSTED_IN_BODY).cost(flow, of_body);
            let target = at_target.cost(flow, of_target);
            costs.push(Cost { seen: body.seen + target.seen, price: body.price + target.price });
            at_targets.push(at_target);
        }
        let (mut seen, mut expected) = (FETCH_WEIGHT, FETCH_WEIGHT);
        for (edge, &flow) in self.edges.iter().zip(of_edges) {
            let cost = at_targets[edge.to as usize].cost(flow, exposure(edge));
            seen += cost.seen;
            expected += cost.price * flow / self.fetch_scale;
            costs.push(cost);
        }
        self.fetch_scale = seen / expected;
        for hint in hints {
            costs[hint.arc].seen += hint.seen;
            costs[hint.arc].price += hint.price;
        }
        costs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The flows of blocks that each have some samples and an exposure, and are numbered from 1.
    fn solve(blocks: &[(f32, f32)], edges: &[(u32, u32, Guess)]) -> Vec<f64> {
        let block = |&(samples, exposure): &_| Block { body: Part { samples, exposure }, ..Block::default() };
        let blocks = [(0.0, 0.0)].iter().chain(blocks).map(block);
        let edges = edges.iter().map(|&(from, to, guess)| Edge { from, to, guess, exposure: 0.0 });
        let mut graph = Graph::new(blocks.collect(), edges.collect(), 1.0);
        graph.solve(&[]);
        graph.solve(&[]);
        graph.flows.into()
    }

    /// The share of the flow that block 2 gets, where block 1 leads to 2 or 3, and both lead on to 4.
    fn share(samples: f32, sides: [(f32, f32, Guess); 2]) -> f64 {
        let [(left, left_size, to_left), (right, right_size, to_right)] = sides;
        let onward = [(0, 1), (2, 4), (3, 4), (4, 0)].map(|(from, to)| (from, to, Guess::None));
        let flows = solve(
            &[(samples, 10.0), (left, left_size), (right, right_size), (samples, 10.0)],
            &[&[(1, 2, to_left), (1, 3, to_right)], &onward[..]].concat(),
        );
        assert!(((flows[2] + flows[3]) / flows[1] - 1.0).abs() < 0.01, "{flows:?}");
        flows[2] / flows[1]
    }

    const EVEN: Guess = Guess::Seen(0.1);

    #[test]
    fn the_guess_decides_where_samples_cannot() {
        let found = share(1.0, [(0.0, 1.0, Guess::Seen(0.05)), (0.0, 1.0, Guess::Seen(0.15))]);
        assert!((0.24..0.26).contains(&found), "{found}");
        assert!(share(1.0, [(0.0, 1.0, Guess::Refused(10.0)), (0.0, 1.0, Guess::None)]) < 0.001);
    }

    #[test]
    fn a_long_block_without_samples_is_the_colder_the_more_its_neighbours_have() {
        let [thin, ample] = [1.0, 500.0].map(|samples| share(samples, [(0.0, 20.0, EVEN), (0.0, 1.0, EVEN)]));
        assert!(thin > 0.03 && ample < 0.001, "{thin} {ample}");
    }

    #[test]
    fn samples_overrule_the_guess() {
        assert!(share(9.0, [(9.0, 10.0, Guess::Seen(0.05)), (0.0, 10.0, Guess::Seen(0.15))]) > 0.9);
    }

    #[test]
    fn samples_at_a_branch_s_target_show_that_it_was_taken() {
        // The branch of block 1 skips block 2, which is too short to say anything.
        let taken = |at_target| {
            let part = |samples, exposure| Part { samples, exposure };
            let plain = |body| Block { body, ..Block::default() };
            let join = Block { target: part(at_target, 0.5), body: part(10.0, 10.0) };
            let blocks = vec![Block::default(), plain(part(10.0, 10.0)), plain(part(0.0, 0.1)), join];
            let edges = [(1, 3, EVEN, 6.0), (1, 2, EVEN, 0.0), (0, 1, Guess::None, 0.0), (2, 3, Guess::None, 0.0)];
            let edges = edges.into_iter().chain([(3, 0, Guess::None, 0.0)]);
            let edges = edges.map(|(from, to, guess, exposure)| Edge { from, to, guess, exposure });
            let mut graph = Graph::new(blocks, edges.collect(), 1.0);
            graph.solve(&[]);
            graph.flows[4] / graph.flows[1]
        };
        assert!(taken(0.0) < 0.2 && taken(7.0) > 0.6, "{} {}", taken(0.0), taken(7.0));
    }

    #[test]
    fn a_hot_loop_is_entered_and_left() {
        let edges = [(0, 1, Guess::None), (1, 2, Guess::None), (2, 2, EVEN), (2, 0, EVEN)];
        let flows = solve(&[(0.0, 10.0), (1000.0, 10.0)], &edges);
        assert!((0.001..0.1).contains(&flows[1]) && (60.0..110.0).contains(&flows[2]), "{flows:?}");
    }

    #[test]
    fn any_graph_gets_finite_flows() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let count = rng.u32(1..40);
            let blocks: Vec<_> = (0..count).map(|_| (rng.choice([0.0, 1.0, 2e19]).unwrap(), 0.1 + rng.f32())).collect();
            let edge = |_| {
                let guess = rng.choice([Guess::None, EVEN, Guess::Refused(10.0)]).unwrap();
                (rng.u32(..=count), rng.u32(..=count), guess)
            };
            let edges: Vec<_> = (0..3 * count).map(edge).collect();
            assert!(solve(&blocks, &edges).iter().all(|flow| flow.is_finite() && *flow > 0.0));
        }
    }
}
