//! Finds which of a rewrite's changed functions, the *suspects*, make a command fail.
//!
//! The suspects have a fixed order, and each trial changes the first so many of them and skips the rest. The command
//! passes with none changed and fails with all, so bisection finds a suspect with which it fails and before which it
//! passes. That one is a *culprit*. It is skipped from then on, and the search goes on behind it until the command
//! passes with all other suspects changed.
//!
//! Each culprit costs about log2(suspects) trials. Independent culprits are found one after another. Of functions that
//! fail only together, the last in the order is blamed, and skipping it is enough.
//!
//! Bisection ends at some suspect even if the command fails at random, so nothing is blamed until further runs have
//! borne it out. If they do not, the original and the whole rewrite are each run a few times to see which is unsteady.

use anyhow::Result;

/// A program that checks all of its code has as many culprits as functions, and the search would take days.
pub const MOST_CULPRITS: usize = 100;
/// Whether each confirming run is of the file that should pass. A command that fails on every second, third or fourth
/// run cannot follow this order, and one that fails at random does so less than once in 28 times.
const CONFIRMING_RUNS: [bool; 5] = [false, false, true, false, true];
/// How often the original and the whole rewrite are each run after results have contradicted each other.
const STEADINESS_RUNS: usize = 4;
/// How often the search starts before it gives up on such results.
const ATTEMPTS: usize = 3;

/// What the command is run with.
#[derive(Debug)]
pub enum Subject {
    Original,
    /// The rewrite that skips the suspects with these indices.
    Skipping(Vec<usize>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The command passes with the culprits skipped.
    Passes,
    /// It passes with the rewrite on some runs, and that is no less steady than the original.
    Flaky,
    /// It no longer passes with the original.
    Unrepeatable,
    /// It fails with a rewrite that skips every suspect.
    FailsUnchanged,
    /// It fails more with the rewrite than with the original, but confirming runs bear out no culprit.
    Inconclusive,
    TooManyCulprits,
}

struct Search<F> {
    suspects: usize,
    /// In ascending order.
    culprits: Vec<usize>,
    /// A subject fails only if the command fails this many times in a row with it.
    tries: usize,
    run: F,
}

/// `run` says whether the command passes. It must have passed with the original, and failed with no suspect skipped.
/// Gives the indices of the culprits, which are confirmed whatever the verdict.
pub fn search(suspects: usize, run: impl FnMut(&Subject) -> Result<bool>) -> Result<(Vec<usize>, Verdict)> {
    let mut search = Search { suspects, culprits: Vec::new(), tries: 1, run };
    let verdict = search.attempt_repeatedly()?;
    Ok((search.culprits, verdict))
}

impl<F: FnMut(&Subject) -> Result<bool>> Search<F> {
    fn attempt_repeatedly(&mut self) -> Result<Verdict> {
        for attempt in 1..=ATTEMPTS {
            self.tries = attempt;
            if let Some(verdict) = self.attempt()? {
                return Ok(verdict);
            }
            let original = self.count_passes(&Subject::Original)?;
            let rewritten = self.count_passes(&self.changing(self.suspects))?;
            if original == 0 && rewritten == 0 {
                return Ok(Verdict::Unrepeatable);
            }
            if rewritten == STEADINESS_RUNS || (rewritten > 0 && original < STEADINESS_RUNS) {
                return Ok(Verdict::Flaky);
            }
        }
        Ok(Verdict::Inconclusive)
    }

    /// `None` if results contradict each other.
    fn attempt(&mut self) -> Result<Option<Verdict>> {
        if self.passes(&self.changing(self.suspects))? {
            return Ok(None);
        }
        if self.culprits.is_empty() && !self.passes(&self.changing(0))? {
            return Ok(self.confirm(&Subject::Original, &self.changing(0))?.then_some(Verdict::FailsUnchanged));
        }
        while self.culprits.len() < MOST_CULPRITS {
            let Some(suspect) = self.bisect()? else { return Ok(None) };
            if !self.confirm(&self.changing(suspect), &self.changing(suspect + 1))? {
                return Ok(None);
            }
            self.culprits.push(suspect);
            if self.passes(&self.changing(self.suspects))? {
                return Ok(Some(Verdict::Passes));
            }
        }
        Ok(Some(Verdict::TooManyCulprits))
    }

    /// The suspect behind the last culprit at which the command starts to fail, or `None` if no suspect is left.
    fn bisect(&mut self) -> Result<Option<usize>> {
        // The command passes with this many suspects changed, and fails with that many.
        let mut passing = self.culprits.last().map_or(0, |last| last + 1);
        let mut failing = self.suspects;
        // A checksum often covers a run of functions, so a culprit's neighbour is tried first.
        let mut tries_neighbour = !self.culprits.is_empty();
        while passing + 1 < failing {
            let count = if tries_neighbour { passing + 1 } else { passing.midpoint(failing) };
            tries_neighbour = false;
            if self.passes(&self.changing(count))? {
                passing = count;
            } else {
                failing = count;
            }
        }
        Ok((passing < failing).then_some(passing))
    }

    /// The rewrite that changes the first `count` suspects, but for the culprits among them.
    fn changing(&self, count: usize) -> Subject {
        let culprits = self.culprits.iter().copied().filter(|&culprit| culprit < count);
        Subject::Skipping(culprits.chain(count..self.suspects).collect())
    }

    fn passes(&mut self, subject: &Subject) -> Result<bool> {
        for _ in 0..self.tries {
            if (self.run)(subject)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn confirm(&mut self, passing: &Subject, failing: &Subject) -> Result<bool> {
        for should_pass in CONFIRMING_RUNS {
            if self.passes(if should_pass { passing } else { failing })? != should_pass {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn count_passes(&mut self, subject: &Subject) -> Result<usize> {
        (0..STEADINESS_RUNS).map(|_| (self.run)(subject).map(usize::from)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SUSPECTS: usize = 1024;

    /// The command fails if all suspects of any one set are changed, and on each run that `flakes` picks by its number.
    /// Gives the number of runs too.
    fn simulate(sets: &[&[usize]], mut flakes: impl FnMut(usize) -> bool) -> (Vec<usize>, Verdict, usize) {
        let mut runs = 0;
        let result = search(SUSPECTS, |subject| {
            runs += 1;
            let is_broken = match subject {
                Subject::Original => false,
                Subject::Skipping(skipped) => sets.iter().any(|set| set.iter().all(|it| !skipped.contains(it))),
            };
            Ok(!flakes(runs) && !is_broken)
        });
        let (culprits, verdict) = result.unwrap();
        (culprits, verdict, runs)
    }

    #[test]
    fn each_culprit_costs_a_logarithmic_number_of_runs() {
        let cases: [(&[&[usize]], &[usize]); 6] = [
            (&[&[0]], &[0]),
            (&[&[1023]], &[1023]),
            (&[&[700], &[3], &[4]], &[3, 4, 700]),
            (&[&[5, 900]], &[900]),
            (&[&[1, 1000], &[2, 1000], &[3, 1000]], &[1000]),
            (&[&[10, 20, 30], &[25]], &[25, 30]),
        ];
        for (sets, expected) in cases {
            let (culprits, verdict, runs) = simulate(sets, |_| false);
            assert_eq!((&culprits[..], verdict), (expected, Verdict::Passes));
            assert!(runs <= 2 + expected.len() * (SUSPECTS.ilog2() as usize + 7), "{sets:?} took {runs} runs");
        }
    }

    #[test]
    fn a_failure_that_is_no_function_s_fault_blames_none() {
        let outcome = |sets, flakes: &dyn Fn(usize) -> bool| {
            let (culprits, verdict, _) = simulate(sets, flakes);
            assert_eq!(culprits, [0; 0]);
            verdict
        };
        assert_eq!(outcome(&[&[]], &|_| false), Verdict::FailsUnchanged);
        assert_eq!(outcome(&[], &|_| false), Verdict::Flaky);
        assert_eq!(outcome(&[], &|_| true), Verdict::Unrepeatable);
        assert_eq!(outcome(&[&[77]], &|run| run > 6), Verdict::Unrepeatable);
        for period in 2..=4 {
            for phase in 0..period {
                assert_eq!(outcome(&[], &|run| run % period == phase), Verdict::Flaky);
                assert_eq!(outcome(&[], &|run| run % period != phase), Verdict::Flaky);
            }
        }
    }

    #[test]
    fn one_stray_failure_at_any_point_does_not_mislead_the_search() {
        for stray in 1..25 {
            let (culprits, verdict, _) = simulate(&[&[333]], |run| run == stray);
            assert_eq!(culprits, [333], "with a failure in run {stray}");
            assert!(matches!(verdict, Verdict::Passes | Verdict::Flaky));
        }
    }

    #[test]
    fn the_search_gives_up_when_every_function_is_a_culprit() {
        let is_whole = |subject: &Subject| !matches!(subject, Subject::Skipping(skipped) if skipped.len() < SUSPECTS);
        let (culprits, verdict) = search(SUSPECTS, |subject| Ok(is_whole(subject))).unwrap();
        assert_eq!((culprits.len(), verdict), (MOST_CULPRITS, Verdict::TooManyCulprits));
    }
}
