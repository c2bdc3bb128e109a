//! Says whether the outputs are faster, and does not claim more than the noise allows.

use anyhow::Result;

/// `run` takes 0 for the originals or 1 for the outputs, and gives seconds.
pub fn compare(rounds: u32, mut run: impl FnMut(usize) -> Result<f64>) -> Result<String> {
    let mut pairs = Vec::new();
    // Each goes first in turn, so that drift hits both alike. The first round only warms caches.
    for round in 0..=rounds as usize {
        let mut pair = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            pair[side] = run(side)?;
        }
        pairs.extend((round > 0).then_some(pair));
    }
    Ok(verdict(&pairs))
}

/// Student's interval for the mean logarithm of each round's ratio.
fn verdict(pairs: &[[f64; 2]]) -> String {
    let (count, logs) = (pairs.len() as f64, pairs.iter().map(|[before, after]| (after / before).ln()));
    let mean = logs.clone().sum::<f64>() / count;
    let variance = logs.map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
    // A series for the 97.5% quantile, which is within 1% from two degrees of freedom up.
    let quantile = [1.59, 2.56, 2.82, 2.37, 1.96].into_iter().fold(0.0, |sum, term| sum / (count - 1.0) + term);
    let margin = quantile * (variance / count).sqrt();
    let [low, change, high] = [mean - margin, mean, mean + margin].map(|log| 100.0 * log.exp_m1());
    let finding = match (low, high) {
        (_, ..0.0) => format!("{:.1}% less time", -change),
        (0.0.., _) if low > 0.0 => format!("{change:.1}% more time"),
        _ => "no measurable change".into(),
    };
    let [before, after] = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).sum::<f64>() / count);
    format!(
        "{finding}: {before:.3} s before and {after:.3} s after, in {count} rounds (95% interval {low:+.1}% to {high:+.1}%)"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_beyond_the_noise_is_claimed() {
        let said = |after: [f64; 4]| verdict(&after.map(|after| [1.0, after]));
        assert!(said([0.9, 0.91, 0.89, 0.9]).starts_with("10.0% less time"));
        assert!(said([1.2, 1.21, 1.19, 1.2]).starts_with("20.0% more time"));
        assert!(said([0.8, 1.1, 0.85, 0.95]).starts_with("no measurable change"));
        assert!(said([1.0; 4]).starts_with("no measurable change"));
    }
}
