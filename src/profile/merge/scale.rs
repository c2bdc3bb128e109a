//! What each input's counts are multiplied by.
//!
//! Inputs are read once, one after another, so the total of the sum is not known while they are normalized. Each is
//! therefore scaled to its share of a large fixed total, and the sum is scaled back at the end. It then has as many
//! counts as the inputs had together, which matters because inference trusts many samples more than few.

use std::sync::{Mutex, PoisonError};

use super::Weighted;

/// The fixed total, 2⁵². Up to there an `f64` holds every whole number.
const PROVISIONAL_TOTAL: f64 = (1_u64 << 52) as f64;

#[derive(Debug, Clone, Copy)]
pub enum Scale {
    Times(u64),
    By(f64),
}

impl Scale {
    pub const NONE: Self = Self::Times(1);

    /// Rounds to the nearest count, but never to 0, because code that ran must not look as if it had not.
    pub fn apply(self, count: u64) -> u64 {
        match self {
            Self::Times(factor) => count.saturating_mul(factor),
            Self::By(factor) => ((count as f64 * factor).round() as u64).max(count.min(1)),
        }
    }
}

/// Chooses the scales for one sum.
pub struct Scales {
    /// The sum of all inputs' weights, if they are to be normalized.
    normalizing: Option<f64>,
    added: Mutex<Added>,
}

/// The sums of the weights and of the counts of the inputs so far.
#[derive(Default, Clone, Copy)]
struct Added {
    weight: u128,
    total: u128,
}

impl Scales {
    pub fn new(inputs: &[Weighted], normalize: bool) -> Self {
        let weight: u128 = inputs.iter().map(|input| u128::from(input.weight)).sum();
        Self { normalizing: normalize.then_some(weight as f64), added: Mutex::default() }
    }

    pub fn normalizes(&self) -> bool {
        self.normalizing.is_some()
    }

    /// Notes an input whose counts add up to `total`, and gives its scale. The total matters only for normalizing.
    pub fn add(&self, weight: u64, total: u64) -> Scale {
        let mut added = self.added.lock().unwrap_or_else(PoisonError::into_inner);
        added.weight += u128::from(weight);
        added.total += u128::from(total);
        self.normalizing.map_or(Scale::Times(weight), |all| {
            Scale::By(PROVISIONAL_TOTAL * (weight as f64 / all) / total.max(1) as f64)
        })
    }

    /// The sum of the weights of the inputs so far.
    pub fn weight(&self) -> u64 {
        self.added().weight.try_into().unwrap_or(u64::MAX)
    }

    /// The scale for the finished sum.
    pub fn of_sum(&self) -> Scale {
        let Added { weight, total } = self.added();
        match self.normalizing {
            Some(all) if total > 0 => Scale::By(total as f64 / (PROVISIONAL_TOTAL * (weight as f64 / all))),
            _ => Scale::NONE,
        }
    }

    fn added(&self) -> Added {
        *self.added.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalized_shares_follow_the_weights_and_keep_the_total() {
        // The last input is never added, as an empty one is not.
        let inputs = [3, 1, u64::MAX >> 40].map(|weight| Weighted { path: "".into(), weight });
        let scales = Scales::new(&inputs, true);
        let sum = [scales.add(3, 10).apply(10), scales.add(1, 3990).apply(3989), 1, 0];
        assert_eq!(sum.map(|count| scales.of_sum().apply(count)), [3000, 1000, 1, 0]);
    }

    #[test]
    fn a_weight_is_exact_until_it_saturates() {
        assert_eq!([(1 << 60) + 1, u64::MAX / 2].map(|it| Scale::Times(3).apply(it)), [(3 << 60) + 3, u64::MAX]);
    }
}
