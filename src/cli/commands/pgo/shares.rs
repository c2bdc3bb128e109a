//! Says how the command's time is shared among files, and what became of each.

use std::collections::BTreeMap;
use std::path::Path;

use rbolt::{FileOutcome, Overview, Report, TimeByFile};

use super::Run;
use super::subject::Subject;
use crate::cli::messages::{self, Talk};
use crate::cli::trials::Trials;

/// A tenth of a second of samples. Advice on less would be noise.
const LEAST_SAMPLES: u64 = 100;
const OTHER_FILES_SHOWN: usize = 3;
/// The table lists every optimized file, and others only up to this length.
const ROWS_SHOWN: usize = 30;

impl Run {
    /// Gives each target its share of a run in which the stage's files played the targets' parts.
    pub(super) fn note_shares(&mut self, time: TimeByFile, trials: &Trials) {
        let mut elsewhere = Vec::new();
        for file in &time.files {
            let part = trials.stage.part_played_by(&file.path, file.is_at_path);
            match part.and_then(|index| self.targets.get_mut(index)) {
                Some(target) => *target.share.get_or_insert(0.0) += time.share(file.samples),
                None => elsewhere.push((file.path.as_path(), time.share(file.samples))),
            }
        }
        // Under an emulator, all the time is the emulator's.
        if time.samples >= LEAST_SAMPLES && self.flags.running.runner.is_none() {
            self.point_elsewhere(&elsewhere);
        }
        self.samples = Some(time.samples);
    }

    fn point_elsewhere(&self, elsewhere: &[(&Path, f64)]) {
        if elsewhere.iter().map(|&(_, share)| share).sum::<f64>() <= 50.0 {
            return;
        }
        let named = match &self.subject {
            Subject::Folder { input, .. } | Subject::Wheel { input, .. } => input.display().to_string(),
            _ if self.subject.is_one_file() => self.targets[0].name.display().to_string(),
            _ => "the files that are named".into(),
        };
        let own = self.targets.iter().filter_map(|target| target.share).fold(0.0, |sum, share| sum + share);
        let busiest = elsewhere.iter().take(OTHER_FILES_SHOWN).filter(|&&(_, share)| share >= 1.0);
        let places: Vec<_> = busiest.map(|(path, share)| format!("{share:.0}% in {}", path.display())).collect();
        messages::warning(format_args!(
            "only {own:.0}% of the time is in {named}, with {}; `rbolt pgo -o DIR -- COMMAND`, with no file named, \
             optimizes the files that have the time",
            places.join(", ")
        ));
    }

    /// `reports` has one for each active target, in order.
    pub(super) fn overview(&self, reports: Vec<Report>) -> Overview {
        let (mut reports, is_measured) = (reports.into_iter(), self.samples.is_some_and(|samples| samples > 0));
        let files = self.targets.iter().filter_map(|target| {
            let result =
                target.left_because.clone().map_or_else(|| reports.next().map(Ok), |reason| Some(Err(reason)))?;
            Some(FileOutcome {
                path: target.name.display().to_string(),
                share: target.share.filter(|_| is_measured),
                result,
            })
        });
        let mut files: Vec<_> = files.collect();
        if !matches!(self.subject, Subject::Files(_)) {
            let rank = |file: &FileOutcome| (file.share.unwrap_or(-1.0), file.result.is_ok());
            files.sort_by(|a, b| rank(b).0.total_cmp(&rank(a).0).then(rank(b).1.cmp(&rank(a).1)));
        }
        Overview { files }
    }
}

pub fn print_table(overview: &Overview, talk: &Talk) {
    let (mut rows, mut unlisted) = (vec![["time".into(), "file".into(), "result".into()]], BTreeMap::new());
    for file in &overview.files {
        match &file.result {
            Err(reason) if rows.len() > ROWS_SHOWN && talk.verbosity == 0 => *unlisted.entry(reason).or_insert(0) += 1,
            _ => rows.push([file.share_text(), file.path.clone(), file.summary()]),
        }
    }
    let more =
        |(reason, count)| ["".into(), format!("{count} more (-v=1 lists them)"), format!("left as they are: {reason}")];
    rows.extend(unlisted.into_iter().map(more));
    let width = rows.iter().map(|[_, path, _]| path.chars().count()).max().unwrap_or(0);
    let lines: Vec<_> =
        rows.iter().map(|[share, path, result]| format!("{share:>7}  {path:width$}  {result}")).collect();
    messages::print_lines(&lines);
}
