//! `-tune`, which times a few other settings on the user's command, and keeps one that is faster than the default.
//!
//! Among several equally fast candidates, one always looks best, so the rounds that choose a candidate cannot also show
//! that it is faster. The choice is therefore timed again in fresh rounds, and those alone decide whether it is kept.

use std::fs;

use anyhow::Result;
use rbolt::{Candidate, CandidateResult, Tuning};

use super::Run;
use super::candidates::{CANDIDATES, flags_of, spelled};
use super::timing::{compare, side};
use crate::cli::syntax::Given;
use crate::cli::trials::{Build, Side, Trials};
use crate::cli::{flags, messages};

/// The confirmation has this many times as many rounds as the screening. Its rounds are cheap, with only two sides.
const CONFIRMATION_FACTOR: u32 = 2;

/// A candidate whose outputs have passed their checks.
struct Entrant {
    flags: Vec<Given>,
    side: Side,
}

impl Run {
    /// Changes the targets' options to the winner's, if there is one.
    pub(super) fn tune(&mut self, rounds: u32, trials: &mut Trials) -> Result<Tuning> {
        let default = side("the default settings", &self.scratch_builds(trials)?);
        let (mut entrants, mut left_out) = (Vec::<Entrant>::new(), Vec::new());
        for &candidate in CANDIDATES {
            let flags = flags_of(candidate, &self.chosen_flags)?;
            if flags.is_empty() {
                let result = CandidateResult::Skipped("your own flags decide these settings".into());
                left_out.push(Candidate { flags: candidate.into(), result });
                continue;
            }
            let earlier = sides(&default, &entrants);
            match self.enter(&flags, &earlier, trials)? {
                Ok(side) => entrants.push(Entrant { flags, side }),
                Err(result) => left_out.push(Candidate { flags: spelled(&flags), result }),
            }
        }

        let mut candidates = self.race(&default, &entrants, rounds, trials)?;
        if let Some((_, winner)) = candidates.iter().zip(&entrants).find(|(candidate, _)| candidate.wins()) {
            for target in &mut self.targets {
                let options = &mut target.options;
                *options = flags::adjust(options, &winner.flags)?;
                options.recorded_flags = format!("{} {}", options.recorded_flags, winner.side.name).trim().into();
            }
        }
        candidates.extend(left_out);
        for Candidate { flags, result } in &candidates {
            let is_rejected = matches!(result, CandidateResult::Rejected(_));
            let say = if is_rejected { messages::warning } else { messages::info };
            say(format!("with {flags}: {result}"));
        }
        Ok(Tuning { method: self.flags.method(), candidates })
    }

    /// Makes a candidate's outputs, and checks them as any output is checked. Gives their side, or else why they are
    /// not to be timed. `earlier` has the sides that will be.
    fn enter(&self, flags: &[Given], earlier: &[&Side], trials: &mut Trials) -> Result<Result<Side, CandidateResult>> {
        let mut builds = Vec::new();
        for (index, target) in self.active() {
            let options = flags::adjust(&target.options, flags)?;
            let place = trials.stage.place(index, &format!("candidate-{}", earlier.len()))?;
            match Build::checked(index, &options, place, self.culprits.addresses(index)) {
                Ok(build) => builds.push(build),
                Err(error) => return Ok(Err(CandidateResult::Rejected(format!("{error:#}")))),
            }
        }
        let side = side(&spelled(flags), &builds);
        for other in earlier {
            if has_same_files(&side, other)? {
                return Ok(Err(CandidateResult::Skipped(format!("the output is the same as with {}", other.name))));
            }
        }
        Ok(match trials.try_builds(&builds)? {
            Ok(()) => Ok(side),
            Err(failure) => Err(CandidateResult::Rejected(format!("the command fails ({failure})"))),
        })
    }

    /// Times all the entrants, and then the fastest again if it seems to beat the default. Gives a result for each.
    fn race(&self, default: &Side, entrants: &[Entrant], rounds: u32, trials: &mut Trials) -> Result<Vec<Candidate>> {
        if entrants.is_empty() {
            return Ok(Vec::new());
        }
        let (method, count) = (self.flags.method(), entrants.len());
        messages::info(format_args!("timing {rounds} rounds, with the default and {count} candidates run {method}"));
        let times = trials.time(&sides(default, entrants), method, |done| done.len() >= rounds as usize)?;
        let screenings: Vec<_> = (1..=count).map(|side| compare(&times, side, |times| times.cpu)).collect();
        let least = screenings.iter().map(|screening| screening.ratio()).fold(1.0, f64::min);
        let fastest = screenings.iter().position(|screening| screening.ratio() == least);

        let mut candidates = Vec::new();
        for (index, (Entrant { side, .. }, screening)) in entrants.iter().zip(screenings).enumerate() {
            let mut confirmation = None;
            if Some(index) == fastest {
                let rounds = rounds.saturating_mul(CONFIRMATION_FACTOR);
                messages::info(format_args!("timing {rounds} fresh rounds, to confirm {}", side.name));
                let times = trials.time(&[default, side], method, |done| done.len() >= rounds as usize)?;
                confirmation = Some(compare(&times, 1, |times| times.cpu));
            }
            let result = CandidateResult::Timed { screening, confirmation };
            candidates.push(Candidate { flags: side.name.clone(), result });
        }
        Ok(candidates)
    }
}

fn sides<'a>(default: &'a Side, entrants: &'a [Entrant]) -> Vec<&'a Side> {
    [default].into_iter().chain(entrants.iter().map(|entrant| &entrant.side)).collect()
}

fn has_same_files(first: &Side, second: &Side) -> Result<bool> {
    for (first, second) in first.files.values().zip(second.files.values()) {
        if first.metadata()?.len() != second.metadata()?.len() || fs::read(first)? != fs::read(second)? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn announce(tuning: &Tuning) {
    match tuning.winner() {
        Some(Candidate { flags, .. }) => {
            messages::info(format_args!("tuning kept these flags; add them to later runs of `rbolt -O`: {flags}"));
        }
        None => messages::info("tuning kept the default settings, because no candidate was faster beyond the noise"),
    }
}
