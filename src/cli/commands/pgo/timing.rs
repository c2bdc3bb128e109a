//! `-time`, which says whether the outputs are faster than the originals.

use std::time::Duration;

use anyhow::Result;
use rbolt::{Comparison, Finding, Timing, TimingMethod};

use super::Pgo;
use crate::cli::messages;
use crate::cli::trials::{Build, Culprits, Side, Times, Trials};

impl Pgo {
    pub(super) fn time(&self, rounds: u32, trials: &mut Trials, culprits: &Culprits) -> Result<Timing> {
        let [original, output] = self.original_and_output(trials, culprits)?;
        let method = self.flags.method();
        messages::info(format_args!("timing {rounds} rounds, with the original and the output run {method}"));
        let times = trials.time(&[&original, &output], method, rounds)?;
        let elapsed = (method == TimingMethod::Alternating).then(|| compare(&times, 1, |times| times.elapsed));
        Ok(Timing { method, cpu: compare(&times, 1, |times| times.cpu), elapsed })
    }

    pub(super) fn original_and_output(&self, trials: &Trials, culprits: &Culprits) -> Result<[Side; 2]> {
        let originals = self.targets.iter().map(|target| target.options.input.clone()).collect();
        let original = Side { name: "the original".into(), files: originals };
        Ok([original, side("the optimized output", &self.scratch_builds(trials, culprits)?)])
    }
}

pub fn side(name: &str, builds: &[Build]) -> Side {
    Side { name: name.into(), files: builds.iter().map(|build| build.path().to_owned()).collect() }
}

/// Compares one side of some rounds with their first side.
pub fn compare(rounds: &[Vec<Times>], side: usize, measure: fn(&Times) -> Duration) -> Comparison {
    Comparison { rounds: rounds.iter().map(|round| [0, side].map(|at| measure(&round[at]).as_secs_f64())).collect() }
}

pub fn announce(timing: &Timing) {
    messages::info(format_args!("by CPU time, {}", timing.cpu));
    if let Some(elapsed) = &timing.elapsed {
        messages::info(format_args!("by elapsed time, {elapsed}"));
    }
    if timing.method == TimingMethod::Alternating && timing.cpu.finding() == Finding::Inconclusive {
        messages::info("if the command can run beside itself, -time-together gives a narrower interval");
    }
}
