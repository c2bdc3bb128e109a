//! `-time`, which says whether the outputs are faster than the originals.

use std::time::Duration;

use anyhow::Result;
use rbolt::{Comparison, Finding, Timing, TimingMethod};

use super::Run;
use super::flags::{DEFAULT_ROUNDS, Rounds};
use crate::cli::messages;
use crate::cli::trials::{Build, Side, Times, Trials};

/// A server cannot take turns with its copy, so only more rounds can narrow its interval. They are added until it
/// reaches no further than this from the ratio, or there are that many.
const WANTED_MARGIN: f64 = 0.025;
const MOST_ROUNDS: usize = 100;

impl Run {
    pub(super) fn time(&self, rounds: Rounds, trials: &mut Trials) -> Result<Timing> {
        let [original, output] = self.original_and_output(trials)?;
        let (method, may_add) = (self.flags.method(), rounds == Rounds::Auto && self.flags.serve.is_some());
        let least = if let Rounds::Exactly(count) = rounds { count } else { DEFAULT_ROUNDS } as usize;
        let most = if may_add { format!(" to {MOST_ROUNDS}") } else { String::new() };
        messages::info(format_args!("timing {least}{most} rounds, with the original and the output run {method}"));
        let is_precise = |cpu: Comparison| cpu.interval()[1] - cpu.ratio() <= WANTED_MARGIN;
        let times = trials.time(&[&original, &output], method, |done| {
            done.len() >= least && (!may_add || done.len() >= MOST_ROUNDS || is_precise(compare(done, 1, |it| it.cpu)))
        })?;
        let elapsed = (method == TimingMethod::Alternating).then(|| compare(&times, 1, |times| times.elapsed));
        Ok(Timing { method, cpu: compare(&times, 1, |times| times.cpu), elapsed })
    }

    pub(super) fn original_and_output(&self, trials: &Trials) -> Result<[Side; 2]> {
        let originals = self.active().map(|(index, target)| (index, target.options.input.clone())).collect();
        let original = Side { name: "the original".into(), files: originals };
        Ok([original, side("the optimized output", &self.scratch_builds(trials)?)])
    }
}

pub fn side(name: &str, builds: &[Build]) -> Side {
    Side { name: name.into(), files: builds.iter().map(|build| (build.index, build.path().to_owned())).collect() }
}

/// Compares one side of some rounds with their first side.
pub fn compare(rounds: &[Vec<Times>], side: usize, measure: fn(&Times) -> Duration) -> Comparison {
    Comparison { rounds: rounds.iter().map(|round| [0, side].map(|at| measure(&round[at]).as_secs_f64())).collect() }
}

pub fn announce(timing: &Timing, is_of_server: bool) {
    messages::info(format_args!("by {}CPU time, {}", if is_of_server { "the server's " } else { "" }, timing.cpu));
    if let Some(elapsed) = &timing.elapsed {
        messages::info(format_args!("by elapsed time, {elapsed}"));
    }
    if !is_of_server && timing.method == TimingMethod::Alternating && timing.cpu.finding() == Finding::Inconclusive {
        messages::info("if the command can run beside itself, -time-together gives a narrower interval");
    }
}
