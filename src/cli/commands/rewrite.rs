//! What llvm-bolt and perf2bolt do.

use anyhow::Result;

use crate::cli::{Invocation, messages};

pub fn run(invocation: &Invocation) -> Result<()> {
    messages::start(invocation)?;
    let options = &invocation.options;
    if invocation.converts {
        messages::recording(&rbolt::convert(options)?, &options.output);
        return Ok(());
    }
    let report = messages::with_progress(&options.input, || rbolt::rewrite(options))?;
    messages::report(&report, invocation);
    messages::save_reports(&[&report], &invocation.talk, &options.input)
}
