//! The sections of the page that give measured times.

use super::{escape, table};
use crate::report::{Timing, Tuning};

pub fn timing(Timing { method, cpu, elapsed }: &Timing, is_of_server: bool) -> String {
    let timed = if is_of_server { "server under its load" } else { "training command" };
    let rows = [("CPU time", Some(cpu)), ("elapsed time", elapsed.as_ref())].into_iter();
    let rows = rows.filter_map(|(label, comparison)| Some([label.to_owned(), comparison?.to_string()]));
    format!(
        "<h2>Measured time</h2><p>The {timed} with the original and with the output, run {method}.</p>\
         <div class=prose>{}</div>\n",
        table(["measure", "result"], rows)
    )
}

pub fn tuning(tuning: &Tuning) -> String {
    let code = |flags: &str| format!("<code>{}</code>", escape(flags));
    let outcome = match tuning.winner() {
        Some(winner) => format!("The output was made with {}.", code(&winner.flags)),
        None => "None was faster beyond the noise, so the output has the default settings.".into(),
    };
    let rows = tuning.candidates.iter().map(|it| [code(&it.flags), escape(&it.result.to_string())]);
    format!(
        "<h2>Settings that were tried</h2><p>The candidates were run {}. {outcome}</p><div class=prose>{}</div>\n",
        tuning.method,
        table(["flags", "CPU time, against the default settings"], rows)
    )
}

pub fn error(reason: &str) -> String {
    format!("<h2>Times that were not measured</h2><p>{}</p>\n", escape(reason))
}
