//! What llvm-bolt and perf2bolt do.

use anyhow::Result;

use super::finish::commit_with_reports;
use crate::cli::overwrites::FileUses;
use crate::cli::{Invocation, memory, messages};

pub fn run(invocation: &Invocation) -> Result<()> {
    let options = &invocation.options;
    let mut uses = FileUses::of(invocation);
    if invocation.converts {
        uses.writes("-o", &options.output);
    } else {
        uses.writes_program(options);
    }
    uses.check()?;
    messages::start(invocation)?;
    if invocation.converts {
        messages::recording(&rbolt::convert(options)?, &options.output);
        return Ok(());
    }
    if options.instrument.is_some() {
        memory::give_back_sooner();
    }
    let (report, files) = messages::with_progress(&options.input, || rbolt::rewrite_uncommitted(options))?;
    commit_with_reports(files, &report, &invocation.talk, &options.input, || {
        messages::report(&report, options, &invocation.talk)
    })?;
    messages::summary(&report, options);
    Ok(())
}
