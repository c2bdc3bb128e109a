//! What the command prints. Scripts parse several of these lines, so they keep llvm-bolt's prefixes and wording.

mod profile;
mod rewrite;

use std::fmt::Display;
use std::fs::File;
use std::io::{Write, stderr, stdout};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
pub use profile::recording;
use rbolt::Verdict;
pub use rewrite::report;

/// What to say, beyond the usual.
#[derive(Debug, Default)]
pub struct Talk {
    /// 0 for the usual messages, and more for more.
    pub verbosity: u32,
    pub time_phases: bool,
    pub stale_names: bool,
    pub profile_stats: bool,
    pub cache_metrics: bool,
    pub log: Option<PathBuf>,
}

static LOG: OnceLock<File> = OnceLock::new();

/// From now on, messages go to this file.
pub fn log_to(path: &Path) -> Result<()> {
    let file = File::create(path).with_context(|| format!("{}: cannot write it", path.display()))?;
    LOG.get_or_init(|| file);
    Ok(())
}

/// A closed pipe is no reason to fail: the output file is what matters.
fn emit(mut stream: impl Write, text: &str) {
    let _ = match LOG.get() {
        Some(mut log) => log.write_all(text.as_bytes()),
        None => stream.write_all(text.as_bytes()),
    };
}

pub fn print(text: &str) {
    emit(stdout(), text);
}

/// Keeps a symbol's or a file's name from breaking the line, or from steering the terminal.
fn line(prefix: &str, message: impl Display) -> String {
    let text = message.to_string();
    let escaped = text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.to_string() });
    format!("{prefix}: {}\n", escaped.collect::<String>())
}

fn info(message: impl Display) {
    print(&line("BOLT-INFO", message));
}

pub fn warning(message: impl Display) {
    emit(stderr(), &line("BOLT-WARNING", message));
}

pub fn error(error: &anyhow::Error) {
    let text = line("BOLT-ERROR", format_args!("{error:#}"));
    emit(std::io::sink(), &text);
    let _ = stderr().write_all(text.as_bytes());
}

/// Standard output may hold the profile.
pub fn merged(files: usize) {
    let _ = writeln!(stderr(), "Profile from {files} files merged.");
}

pub fn installed(bin: &Path) {
    info(format_args!("llvm-bolt, perf2bolt and merge-fdata are in {}; put that first on PATH", bin.display()));
}

pub fn verdict(verdict: &Verdict) {
    let Verdict { instructions, tables, .. } = verdict;
    if verdict.is_instrumented {
        info("verified the ELF structure");
    } else {
        info(format_args!(
            "verified {instructions} moved instructions and {tables} jump tables, and every changed byte"
        ));
    }
    if verdict.described > 0 {
        info(format_args!("verified the source lines of {} moved instructions", verdict.described));
    }
    verdict.limits().iter().for_each(|limit| info(format_args!("not proved: {limit}")));
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}
