//! The page for several files: a table of them all, and then the details of the most important.

use super::{escape, page, table};
use crate::report::{Overview, Report};

const FILES_LISTED: usize = 1000;
const FILES_DETAILED: usize = 12;

impl Overview {
    /// One self-contained HTML page for all the files.
    pub fn to_html(&self, title: &str) -> String {
        let reports = || self.files.iter().enumerate().filter_map(|(at, file)| Some((at, file.result.as_ref().ok()?)));
        let detailed: Vec<_> = reports().take(FILES_DETAILED).collect();
        let rows = self.files.iter().enumerate().take(FILES_LISTED).map(|(at, file)| {
            let path = format!("<code>{}</code>", escape(&file.path));
            let has_details = detailed.iter().any(|&(other, _)| other == at);
            let path = if has_details { format!("<a href=#file-{at}>{path}</a>") } else { path };
            [path, file.share_text(), escape(&file.summary())]
        });
        let mut body = format!(
            "<p>rbolt optimized {} of {} programs and libraries.</p><div class=prose>{}</div>\n",
            reports().count(),
            self.files.len(),
            table(["file", "share of the time", "result"], rows)
        );
        body.extend(self.any_report().map(Report::measured_times));
        for (at, report) in detailed {
            body += &format!("<h1 id=file-{at}>{}</h1>\n", escape(&self.files[at].path));
            body += &(report.introduction() + &report.details());
        }
        page(title, &body)
    }
}
