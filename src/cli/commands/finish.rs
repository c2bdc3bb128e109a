//! The last step of a run, in which its reports and its other files appear together.

use std::path::Path;

use anyhow::Result;
use rbolt::{OutputFiles, Report};

use crate::cli::messages::{self, Talk};

/// Commits `files` with the reports that `talk` asks for. `describe` prints the messages about the results.
pub fn commit_with_reports(
    files: OutputFiles,
    report: &Report,
    talk: &Talk,
    input: &Path,
    describe: impl FnOnce(),
) -> Result<()> {
    let html = || report.to_html(&input.file_name().unwrap_or_default().to_string_lossy());
    commit_with_texts(files, html, || report.to_json(), talk, input, describe)
}

/// The same with any page and any JSON, which are no more widely readable than the file `input`.
///
/// Everything is printed before the commit, so that no file appears if a report or a message cannot be written.
pub fn commit_with_texts(
    mut files: OutputFiles,
    html: impl FnOnce() -> String,
    json: impl FnOnce() -> String,
    talk: &Talk,
    input: &Path,
    describe: impl FnOnce(),
) -> Result<()> {
    let texts = [talk.html.as_ref().map(|path| (path, html())), talk.json.as_ref().map(|path| (path, json()))];
    let (printed, saved): (Vec<_>, Vec<_>) = texts.into_iter().flatten().partition(|(path, _)| *path == Path::new("-"));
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
