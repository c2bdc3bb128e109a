//! Measured run times, and what they show beyond the noise.

use std::fmt;

/// How the runs that are compared shared the machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimingMethod {
    /// Each run ended before the next began.
    Alternating,
    /// The runs of a round took short turns on one core.
    Together,
}

impl TimingMethod {
    /// Its name in JSON.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Alternating => "alternating",
            Self::Together => "together",
        }
    }
}

/// Says how the runs were made, as in "the runs were made one after another".
impl fmt::Display for TimingMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Alternating => "one after another",
            Self::Together => "together, in turns on one core",
        })
    }
}

/// The times of one command with two builds.
#[derive(Debug, Clone)]
pub struct Comparison {
    /// For each round, the seconds with the baseline and with the other build. An interval needs at least three rounds.
    pub rounds: Vec<[f64; 2]>,
}

/// What a [`Comparison`] shows at 95% confidence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    /// The other build takes less time than the baseline.
    Faster,
    /// It takes more time.
    Slower,
    /// The interval includes a ratio of 1.
    Inconclusive,
}

impl Finding {
    /// Its name in JSON.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// The resolution of the kernel's accounts. A time of zero counts as this, so that every ratio is finite.
const LEAST_SECONDS: f64 = 1e-6;

impl Comparison {
    /// The mean seconds with the baseline and with the other build.
    pub fn seconds(&self) -> [f64; 2] {
        [0, 1].map(|side| self.mean(self.rounds.iter().map(|round| round[side])))
    }

    /// The geometric mean over the rounds of the other build's time divided by the baseline's.
    pub fn ratio(&self) -> f64 {
        self.mean(self.log_ratios()).exp()
    }

    /// Student's 95% confidence interval for [`ratio`](Self::ratio).
    pub fn interval(&self) -> [f64; 2] {
        let (mean, freedom) = (self.mean(self.log_ratios()), self.rounds.len() as f64 - 1.0);
        let variance_of_mean = self.mean(self.log_ratios().map(|log| (log - mean).powi(2))) / freedom;
        // A series for the 97.5% quantile, which is within 1% from two degrees of freedom up.
        let quantile = [1.59, 2.56, 2.82, 2.37, 1.96].into_iter().fold(0.0, |sum, term| sum / freedom + term);
        let margin = quantile * variance_of_mean.sqrt();
        [mean - margin, mean + margin].map(f64::exp)
    }

    /// Whether the interval lies wholly on one side of 1.
    pub fn finding(&self) -> Finding {
        match self.interval() {
            [_, high] if high < 1.0 => Finding::Faster,
            [low, _] if low > 1.0 => Finding::Slower,
            _ => Finding::Inconclusive,
        }
    }

    /// The ratio and its interval as changes in percent, such as `-4.2% (95% interval -5.0% to -3.4%)`.
    pub fn change(&self) -> String {
        format!("{:+.1}% ({})", percent_change(self.ratio()), self.interval_text())
    }

    fn interval_text(&self) -> String {
        let [low, high] = self.interval().map(percent_change);
        format!("95% interval {low:+.1}% to {high:+.1}%")
    }

    fn log_ratios(&self) -> impl Iterator<Item = f64> {
        self.rounds.iter().map(|[before, after]| (after.max(LEAST_SECONDS) / before.max(LEAST_SECONDS)).ln())
    }

    fn mean(&self, for_each_round: impl Iterator<Item = f64>) -> f64 {
        for_each_round.sum::<f64>() / self.rounds.len() as f64
    }
}

fn percent_change(ratio: f64) -> f64 {
    100.0 * (ratio - 1.0)
}

/// One sentence, which claims no more than the noise allows.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (change, [before, after]) = (percent_change(self.ratio()).abs(), self.seconds());
        match self.finding() {
            Finding::Faster => write!(f, "{change:.1}% less time")?,
            Finding::Slower => write!(f, "{change:.1}% more time")?,
            Finding::Inconclusive => write!(f, "no measurable change")?,
        }
        let (rounds, interval) = (self.rounds.len(), self.interval_text());
        write!(f, ": {before:.3} s before and {after:.3} s after, in {rounds} rounds ({interval})")
    }
}

/// How a command's time with the outputs compares with its time with the originals.
#[derive(Debug, Clone)]
pub struct Timing {
    /// How the runs were made.
    pub method: TimingMethod,
    /// The user and system time of all the command's processes.
    pub cpu: Comparison,
    /// The elapsed time, if each run had the machine to itself.
    pub elapsed: Option<Comparison>,
}

/// A search for settings that are faster than the default ones. Its comparisons are of CPU time, and their baseline is
/// the output with the default settings.
#[derive(Debug, Clone)]
pub struct Tuning {
    /// How the runs were made.
    pub method: TimingMethod,
    /// The settings that were considered.
    pub candidates: Vec<Candidate>,
}

impl Tuning {
    /// The candidate that the output was made with, if one was confirmed to be faster.
    pub fn winner(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.wins())
    }
}

/// One choice of settings.
#[derive(Debug, Clone)]
pub struct Candidate {
    /// The flags that it adds to the user's, separated by spaces.
    pub flags: String,
    /// What became of it.
    pub result: CandidateResult,
}

impl Candidate {
    /// Whether it was faster beyond the noise in the rounds that confirm it.
    pub fn wins(&self) -> bool {
        matches!(&self.result, CandidateResult::Timed { confirmation: Some(it), .. } if it.finding() == Finding::Faster)
    }
}

/// What became of a [`Candidate`].
#[derive(Debug, Clone)]
pub enum CandidateResult {
    /// There was no need to try it, for this reason.
    Skipped(String),
    /// Its output could not be made or failed a check, for this reason.
    Rejected(String),
    /// It passed the checks, and was timed.
    Timed {
        /// The rounds in which it ran with all the other candidates.
        screening: Comparison,
        /// Further rounds against the baseline alone, which only the fastest candidate gets.
        confirmation: Option<Comparison>,
    },
}

impl fmt::Display for CandidateResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skipped(reason) => write!(f, "skipped: {reason}"),
            Self::Rejected(reason) => write!(f, "rejected: {reason}"),
            Self::Timed { screening, confirmation: None } => write!(f, "{}", screening.change()),
            Self::Timed { screening, confirmation: Some(again) } => {
                write!(f, "{}, and in fresh rounds {}", screening.change(), again.change())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn against_one_second(after: [f64; 4]) -> Comparison {
        Comparison { rounds: after.map(|after| [1.0, after]).into() }
    }

    #[test]
    fn only_a_change_beyond_the_noise_is_claimed() {
        let said = |after| against_one_second(after).to_string();
        assert!(said([0.9, 0.91, 0.89, 0.9]).starts_with("10.0% less time"));
        assert!(said([1.2, 1.21, 1.19, 1.2]).starts_with("20.0% more time"));
        assert!(said([0.8, 1.1, 0.85, 0.95]).starts_with("no measurable change"));
        assert!(said([1.0; 4]).starts_with("no measurable change"));
        assert!(against_one_second([0.0; 4]).ratio() > 0.0);
    }

    #[test]
    fn the_interval_is_student_s() {
        // The standard error of these logarithms is 0.1 / √3, and the quantile for three degrees of freedom is 3.182.
        let [low, high] = against_one_second([-0.1, -0.1, 0.1, 0.1].map(f64::exp)).interval().map(f64::ln);
        assert!((high - 0.1837).abs() < 0.001 && (low + high).abs() < 1e-9, "{low} to {high}");
    }

    #[test]
    fn a_candidate_wins_only_if_fresh_rounds_confirm_it() {
        let (fast, unclear) = ([0.9, 0.91, 0.89, 0.9], [0.8, 1.1, 0.85, 0.95]);
        let wins = |again: Option<[f64; 4]>| {
            let (screening, confirmation) = (against_one_second(fast), again.map(against_one_second));
            Candidate { flags: String::new(), result: CandidateResult::Timed { screening, confirmation } }.wins()
        };
        assert_eq!([wins(None), wins(Some(unclear)), wins(Some(fast))], [false, false, true]);
    }
}
