//! The last step of a run, in which its reports and its other files appear together.

use std::path::Path;

use anyhow::Result;
use rbolt::{OutputFiles, Report};

use crate::cli::messages::{self, Talk};

/// Commits `files` with the reports that `talk` asks for. `describe` prints the messages about the results.
///
/// Everything is printed before the commit, so that no file appears if a report or a message cannot be written.
pub fn commit_with_reports(
    mut files: OutputFiles,
    reports: &[Report],
    talk: &Talk,
    input: &Path,
    describe: impl FnOnce(),
) -> Result<()> {
    let mut texts = Vec::new();
    if let Some((path, report)) = talk.html.as_ref().zip(reports.first()) {
        texts.push((path, report.to_html(&input.file_name().unwrap_or_default().to_string_lossy())));
    }
    if let Some(path) = &talk.json {
        texts.push((path, reports.iter().map(Report::to_json).collect()));
    }
    let (printed, saved): (Vec<_>, Vec<_>) = texts.into_iter().partition(|(path, _)| *path == Path::new("-"));
    for (path, text) in saved {
        files.add(path, Some(input), text.as_bytes())?;
    }
    describe();
    messages::check_written()?;
    for (path, text) in printed {
        messages::save(path, input, &text)?;
    }
    files.commit()
}
