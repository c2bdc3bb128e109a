//! A bar that follows the library's phases. It is drawn only on a terminal.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tracing::Subscriber;
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// Roughly how much of a run, in percent, is over when each phase starts.
const PROGRESS: [(&str, u64); 8] = [
    ("profile", 5),
    ("survey", 12),
    ("lift", 30),
    ("order blocks", 50),
    ("order functions", 65),
    ("lay out", 70),
    ("debug info", 75),
    ("write", 80),
];

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

struct Follower;

impl<S: Subscriber> Layer<S> for Follower {
    fn on_new_span(&self, attributes: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        attributes.record(&mut |_: &Field, phase: &dyn std::fmt::Debug| {
            let phase = format!("{phase:?}").replace('"', "");
            if let Some(bar) = &*BAR.lock().unwrap_or_else(PoisonError::into_inner) {
                PROGRESS.iter().filter(|it| it.0 == phase).for_each(|&(_, percent)| bar.set_position(percent));
                bar.set_message(phase);
            }
        });
    }
}

/// Prints each phase's time, or else has the bar follow them.
pub(super) fn follow_phases(prints_times: bool) {
    if prints_times {
        let logger = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE).with_writer(std::io::stderr);
        logger.with_level(false).with_target(false).with_timer(tracing_subscriber::fmt::time::uptime()).init();
    } else if console::user_attended_stderr() {
        tracing_subscriber::registry().with(Follower).init();
    }
}

pub fn with_progress<T>(input: &Path, work: impl FnOnce() -> T) -> T {
    let style = ProgressStyle::with_template("{prefix:.bold} {bar:30.cyan} {elapsed} {wide_msg}");
    let bar = ProgressBar::new(100).with_style(style.unwrap_or(ProgressStyle::default_bar()));
    if !bar.is_hidden() {
        bar.set_prefix(super::printable(input.file_name().unwrap_or_default().display()));
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    *BAR.lock().unwrap_or_else(PoisonError::into_inner) = Some(bar.clone());
    let result = work();
    bar.finish_and_clear();
    result
}
