//! A priority queue over a fixed set of ids whose gains keep changing.
//!
//! Greedy merging rescores far more candidates than it ever takes, so a heap would fill with outdated entries. A
//! tournament tree holds each id once, in a leaf, and each inner node holds the better of its two children. A change
//! climbs only as far as the id used to win or now wins, which is two levels on average.

use super::EPSILON;

#[derive(Clone, Copy, PartialEq)]
struct Contestant {
    gain: f64,
    id: u32,
}

const VACANT: Contestant = Contestant { gain: 0.0, id: u32::MAX };

pub(super) struct Tournament {
    /// A complete binary tree. The root is at index 1, and the leaves are the second half.
    tree: Vec<Contestant>,
}

impl Tournament {
    /// A queue for the ids below `len`, none of which has a gain yet.
    pub fn new(len: usize) -> Self {
        Self { tree: vec![VACANT; 2 * len.next_power_of_two()] }
    }

    /// Replaces the gain of `id`. A gain that is not positive takes `id` out of the queue.
    pub fn set(&mut self, id: u32, gain: f64) {
        let mut at = self.tree.len() / 2 + id as usize;
        let mut winner = if gain > EPSILON { Contestant { gain, id } } else { VACANT };
        while self.tree[at] != winner {
            self.tree[at] = winner;
            if at == 1 {
                break;
            }
            let (left, right) = (self.tree[at & !1], self.tree[at | 1]);
            winner = if right.gain > left.gain { right } else { left };
            at /= 2;
        }
    }

    pub fn remove(&mut self, id: u32) {
        self.set(id, 0.0);
    }

    /// The id with the highest gain. A tie goes to the lowest id.
    pub fn best(&self) -> Option<u32> {
        let root = self.tree[1];
        (root != VACANT).then_some(root.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_scan() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 1..40 {
            let mut queue = Tournament::new(len);
            let mut gains = vec![0; len];
            for _ in 0..200 {
                let id = rng.usize(..len);
                gains[id] = rng.i32(-3..4);
                queue.set(id as u32, gains[id].into());
                let expected = (0..len).filter(|&id| gains[id] > 0).min_by_key(|&id| -gains[id]);
                assert_eq!(queue.best(), expected.map(|id| id as u32));
            }
        }
    }
}
