//! What the command prints. Scripts parse several of these lines, so they keep llvm-bolt's prefixes and wording.

mod profile;
mod progress;
mod rewrite;
pub mod warnings;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write, stderr, stdout};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail};
use console::{Color, style};
pub use profile::recording;
pub use progress::with_progress;
pub use rbolt::percent;
use rbolt::{OutputFiles, Verdict};
pub use rewrite::{report, summary};

use super::Invocation;

/// What to say, beyond the usual.
#[derive(Debug, Default)]
pub struct Talk {
    /// 0 for the usual messages, and more for more.
    pub verbosity: u32,
    pub time_phases: bool,
    pub stale_names: bool,
    pub dyno_stats: bool,
    pub profile_stats: bool,
    pub cache_metrics: bool,
    /// Whether the user has asked for debug information to be dropped, and so needs no warning of it.
    pub expects_no_debug_info: bool,
    pub log: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub json: Option<PathBuf>,
}

impl Talk {
    /// Whether standard output is for a report alone.
    pub fn owns_stdout(&self) -> bool {
        self.json.iter().chain(&self.html).any(|path| path == Path::new("-"))
    }
}

struct Log {
    path: PathBuf,
    file: File,
}

static LOG: OnceLock<Log> = OnceLock::new();
/// The error for the first text that could not be written. [`check_written`] reports it.
static WRITE_FAILURE: OnceLock<String> = OnceLock::new();
static STDOUT_IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Sends messages where they are asked for, and gives those that the command line has earned.
pub fn start(Invocation { talk, warnings, .. }: &Invocation) -> Result<()> {
    if let Some(path) = &talk.log {
        let file = File::create(path).with_context(|| format!("{}: cannot write it", path.display()))?;
        LOG.get_or_init(|| Log { path: path.clone(), file });
    }
    STDOUT_IS_TAKEN.store(talk.owns_stdout(), Relaxed);
    progress::follow_phases(talk.time_phases);
    warnings.iter().for_each(warning);
    Ok(())
}

/// Sends later messages to standard error, so that standard output holds a result alone.
pub fn reserve_stdout() {
    STDOUT_IS_TAKEN.store(true, Relaxed);
}

/// Writes a text about the file `input`. The path `-` is standard output.
pub fn save(path: &Path, input: &Path, text: &str) -> Result<()> {
    if path == Path::new("-") {
        print_to_stdout(text);
        return check_written();
    }
    let mut files = OutputFiles::default();
    files.add(path, Some(input), text.as_bytes())?;
    files.commit()
}

/// Writes to wherever messages go. A failure is kept for [`check_written`].
pub fn print(text: &str) {
    match LOG.get() {
        Some(log) => note_failure(log.path.display(), (&log.file).write_all(text.as_bytes())),
        // A failure of standard error could not be reported anywhere.
        None if STDOUT_IS_TAKEN.load(Relaxed) => _ = stderr().write_all(text.as_bytes()),
        None => print_to_stdout(text),
    }
}

fn print_to_stdout(text: &str) {
    let mut stdout = stdout().lock();
    note_failure("standard output", stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()));
}

/// A closed pipe is no failure: its reader, such as `head`, has all that it wants.
fn note_failure(destination: impl Display, written: io::Result<()>) {
    if let Err(error) = written
        && error.kind() != ErrorKind::BrokenPipe
    {
        WRITE_FAILURE.get_or_init(|| format!("{destination}: cannot write it: {error}"));
    }
}

/// Fails if any text for standard output or for the log has been lost.
pub fn check_written() -> Result<()> {
    if let Some(failure) = WRITE_FAILURE.get() {
        bail!("{failure}");
    }
    Ok(())
}

/// Keeps a symbol's or a file's name from breaking the line, or from steering the terminal.
fn printable(message: impl Display) -> String {
    let text = message.to_string();
    text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.to_string() }).collect()
}

pub fn as_text(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}

pub fn print_lines(lines: &[String]) {
    print(&as_text(lines));
}

fn line(prefix: impl Display, message: impl Display) -> String {
    format!("{prefix}: {}\n", printable(message))
}

pub fn info(message: impl Display) {
    print(&line("BOLT-INFO", message));
}

/// The prefix has its colour only on a terminal, and never under `NO_COLOR`.
fn complain(prefix: &str, colour: Color, message: impl Display) {
    let _ = stderr().write_all(line(style(prefix).for_stderr().fg(colour).bold(), message).as_bytes());
}

pub fn warning(message: impl Display) {
    match LOG.get() {
        Some(_) => print(&line("BOLT-WARNING", message)),
        None => complain("BOLT-WARNING", Color::Yellow, message),
    }
}

pub fn error(error: &anyhow::Error) {
    LOG.get().into_iter().for_each(|_| print(&line("BOLT-ERROR", format_args!("{error:#}"))));
    complain("BOLT-ERROR", Color::Red, format_args!("{error:#}"));
}

/// Standard output may hold the profile.
pub fn merged(files: usize) {
    let _ = writeln!(stderr(), "Profile from {files} files merged.");
}

pub fn installed(bin: &Path) {
    info(format_args!(
        "llvm-bolt, perf2bolt, merge-fdata and rbolt-cc are in {}; put that first on PATH",
        bin.display()
    ));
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
