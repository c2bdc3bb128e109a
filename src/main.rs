//! The `rbolt` command.

mod cli;

use std::process::ExitCode;

use cli::commands::{inspect, links, rewrite};
use cli::{Request, memory, messages};

#[global_allocator]
static ALLOCATOR: memory::Allocator = memory::Allocator;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            memory::claim_exit();
            messages::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    memory::catch_other_failures()?;
    match cli::parse(std::env::args_os().collect())? {
        Request::Print(text) => messages::print(&text),
        Request::Rewrite(invocation) => rewrite::run(&invocation)?,
        Request::Inspect(invocation) => inspect::run(*invocation)?,
        Request::Pgo(pgo) => pgo.run()?,
        Request::Bisect(bisect) => bisect.run()?,
        Request::Launch(launch) => launch.run()?,
        Request::Supervise(supervisor) => supervisor.run()?,
        Request::Heatmap(heatmap) => heatmap.run()?,
        Request::Diff(diff) => diff.run()?,
        Request::Symbolize(symbolize) => symbolize.run()?,
        Request::Link(link) => link.run()?,
        Request::Merge(merge) => merge.run()?,
        Request::Verify { original, output } => messages::verdict(&rbolt::verify(&original, &output)?),
        Request::InstallLinks(folder) => messages::installed(&links::install(&folder)?),
    }
    messages::check_written()
}
