//! What a run did with each of several files.

use super::Report;

/// The outcome for all the files of an application.
#[derive(Debug, Clone)]
pub struct Overview {
    /// The files, in the order in which to show them.
    pub files: Vec<FileOutcome>,
}

/// One program or library of an [`Overview`].
#[derive(Debug, Clone)]
pub struct FileOutcome {
    /// What the user knows the file as.
    pub path: String,
    /// The percentage of the training's time in user mode that was spent in it, if that was measured.
    pub share: Option<f64>,
    /// How it was rewritten, or why it was left as it is.
    pub result: Result<Report, String>,
}

impl Overview {
    /// The report of any file that was rewritten. Timing covers all the files, so each report has the same.
    pub(super) fn any_report(&self) -> Option<&Report> {
        self.files.iter().find_map(|file| file.result.as_ref().ok())
    }
}

impl FileOutcome {
    /// The share as text.
    pub fn share_text(&self) -> String {
        self.share.map_or("-".into(), |share| format!("{share:.1}%"))
    }

    /// What was done, or why not, in a few words.
    pub fn summary(&self) -> String {
        match &self.result {
            Ok(report) => {
                let coverage = report.profile.as_ref().map_or(0.0, |profile| profile.coverage());
                format!("optimized: {} functions moved, with {coverage:.1}% of its counts", report.moved)
            }
            Err(reason) => format!("left as it is: {reason}"),
        }
    }
}
