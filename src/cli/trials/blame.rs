//! Finds the functions, or else the whole files, that make the command fail once they are rewritten.

use anyhow::{Result, bail};

use super::search::{self, MOST_CULPRITS, Subject, Verdict};
use super::{Build, Culprits, Failure, MOST_SLOWDOWN, STAND_IN_HINT, Trials};
use crate::cli::messages;

/// The ways in which a search can end that let its caller go on.
pub enum Ending {
    /// The command passes now that the culprits are skipped.
    Passes,
    /// The command passes with the rewritten files on some runs, and nothing shows that they cause its failures.
    Flaky,
    /// The command has stopped passing with the originals.
    Unrepeatable,
}

impl Trials {
    /// For a command that has failed with `builds` and passed with the originals. Adds the functions that break it to
    /// `culprits`, and leaves the builds with those skipped. A build that breaks it as a whole is taken out.
    pub fn search(&mut self, builds: &mut Vec<Build>, failure: &Failure, culprits: &mut Culprits) -> Result<Ending> {
        let mut suspects = Vec::new();
        for (file, build) in builds.iter().enumerate() {
            suspects.extend(build.changed.iter().map(|function| (file, function.clone())));
        }
        // Of functions that fail only together, the search blames the last. If one of them is only patched, it is the
        // one to skip: that costs little, and mends the failure however many of its callees move.
        suspects.sort_by_key(|(_, function)| !function.moves);

        let kind = if builds.iter().any(Build::is_instrumented) { "instrumented" } else { "rewritten" };
        messages::warning(format_args!(
            "the command fails with the {kind} file ({failure}) and passes with the original; searching the {} \
             functions that were changed",
            suspects.len()
        ));
        failure.show_stderr();

        let skip = |builds: &mut [Build], skipped: &[usize]| {
            builds.iter_mut().enumerate().try_for_each(|(file, build)| {
                let own = skipped.iter().map(|&index| &suspects[index]).filter(|(owner, _)| *owner == file);
                build.skip(own.map(|(_, function)| function.address))
            })
        };
        let mut runs = 0;
        let (found, verdict) = search::search(suspects.len(), |subject| {
            runs += 1;
            let (outcome, tried) = match subject {
                Subject::Original => (self.try_originals()?, "the original".to_owned()),
                Subject::Skipping(skipped) => {
                    skip(builds, skipped)?;
                    (self.try_builds(builds)?, format!("{} functions changed", suspects.len() - skipped.len()))
                }
            };
            match &outcome {
                Ok(()) => messages::info(format_args!("trial {runs} passes with {tried}")),
                Err(failure) => messages::info(format_args!("trial {runs} fails with {tried} ({failure})")),
            }
            Ok(outcome.is_ok())
        })?;

        for (file, function) in found.iter().map(|&index| &suspects[index]) {
            messages::warning(format_args!(
                "{} at {:#x} in {} is left as it is, because the command fails when it {}",
                function.name,
                function.address,
                builds[*file].input().display(),
                if function.moves { "moves" } else { "is patched" }
            ));
            culprits.add(builds[*file].index, function.clone());
        }
        if verdict == Verdict::FailsUnchanged && builds.len() > 1 {
            skip(builds, &(0..suspects.len()).collect::<Vec<_>>())?;
            if self.drop_failing_files(builds, culprits)? {
                builds.iter_mut().try_for_each(|build| build.skip(std::iter::empty()))?;
                return match self.try_builds(builds)? {
                    Ok(()) => Ok(Ending::Passes),
                    Err(failure) => self.search(builds, &failure, culprits),
                };
            }
        }
        let ending = self.ending(verdict, kind, failure)?;
        skip(builds, &found)?;
        Ok(ending)
    }

    /// For builds in which nothing moves, and with which the command fails all the same, as it does if a library checks
    /// its own file. Says whether taking some out, but not all, has mended that.
    fn drop_failing_files(&mut self, builds: &mut Vec<Build>, culprits: &mut Culprits) -> Result<bool> {
        let (found, verdict) = search::search(builds.len(), |subject| {
            let is_used = |at: &usize| matches!(subject, Subject::Skipping(skipped) if !skipped.contains(at));
            let cast = Build::prepare((0..builds.len()).filter(is_used).map(|at| &builds[at]))?;
            Ok(self.try_cast(&cast, MOST_SLOWDOWN)?.is_ok())
        })?;
        let is_mended = verdict == Verdict::Passes && found.len() < builds.len();
        if is_mended {
            culprits.files.extend(found.iter().map(|&at| builds[at].index));
            builds.retain(|build| !culprits.files.contains(&build.index));
        }
        Ok(is_mended)
    }

    fn ending(&self, verdict: Verdict, kind: &str, failure: &Failure) -> Result<Ending> {
        let fails = format!("the command fails with the {kind} file ({failure})");
        match verdict {
            Verdict::Passes => Ok(Ending::Passes),
            Verdict::Unrepeatable => Ok(Ending::Unrepeatable),
            Verdict::Flaky => {
                messages::warning(format_args!(
                    "the command is flaky: it has both failed and passed with the same {kind} file"
                ));
                Ok(Ending::Flaky)
            }
            Verdict::FailsUnchanged => {
                let hint = if self.stands_in { "the program may check its own file" } else { STAND_IN_HINT };
                bail!("{fails} even when no function moves, so no function is at fault; {hint}")
            }
            Verdict::Inconclusive => bail!("{fails}, but not steadily enough to blame a function"),
            Verdict::TooManyCulprits => {
                bail!(
                    "{fails} even with {MOST_CULPRITS} functions left as they are; the program may check all its code"
                )
            }
        }
    }
}
