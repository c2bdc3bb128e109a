//! What llvm-bolt and perf2bolt do.

use anyhow::Result;

use super::finish::commit_with_reports;
use crate::cli::{Invocation, messages};

pub fn run(invocation: &Invocation) -> Result<()> {
    messages::start(invocation)?;
    let options = &invocation.options;
    if invocation.converts {
        messages::recording(&rbolt::convert(options)?, &options.output);
        return Ok(());
    }
    let (report, files) = messages::with_progress(&options.input, || rbolt::rewrite_uncommitted(options))?;
    commit_with_reports(files, std::slice::from_ref(&report), &invocation.talk, &options.input)?;
    messages::report(&report, invocation);
    Ok(())
}
