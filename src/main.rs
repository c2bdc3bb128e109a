//! The `rbolt` command.

mod cli;

use std::process::ExitCode;

use cli::{Request, messages};
use tracing_subscriber::fmt::format::FmtSpan;

// Lifting makes millions of small, short-lived allocations on every thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            messages::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    match cli::parse(std::env::args_os().collect())? {
        Request::Print(text) => messages::print(&text),
        Request::Verify { original, output } => messages::verdict(&rbolt::verify(&original, &output)?),
        Request::InstallLinks(folder) => messages::installed(&cli::links::install(&folder)?),
        Request::Merge(merge) => merge.run()?,
        Request::Rewrite(invocation) => {
            invocation.talk.log.iter().try_for_each(|path| messages::log_to(path))?;
            invocation.warnings.iter().for_each(messages::warning);
            if invocation.talk.time_phases {
                let logger = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE).with_writer(std::io::stderr);
                logger.with_level(false).with_target(false).with_timer(tracing_subscriber::fmt::time::uptime()).init();
            }
            if invocation.converts {
                messages::recording(&rbolt::convert(&invocation.options)?, &invocation.options.output);
            } else {
                messages::report(&rbolt::rewrite(&invocation.options)?, &invocation);
            }
        }
    }
    Ok(())
}
