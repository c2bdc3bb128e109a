//! `--help`, shell completions and the manual page, all made from the flags themselves.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use clap::{Arg, Args, Command, ValueEnum, ValueHint};
use clap_complete::Shell;

use super::{diff, heatmap, pgo};
use crate::cli::tools::{SUBCOMMANDS, Tool};
use crate::cli::{flags, trials};

const PGO: &str = "\
In COMMAND, {} stands for the instrumented file. For several files, give one -o for each, or a folder, and write \
{1}, {2} and so on. COMMAND then runs once more, on the optimized file. If it fails there, or with the instrumented \
file, rbolt finds the functions whose moving breaks it, and leaves them where they are.

  rbolt pgo app -o app.fast -- {} TYPICAL-WORK
  rbolt pgo libfoo.so -o libfoo.fast.so -stand-in -- make check

The other flags of `rbolt --help`, such as -report, -json and -update-debug-sections, apply to the optimizing.";

const BISECT: &str = "\
In COMMAND, {} stands for the rewritten file. COMMAND must pass with the original. FLAGS are those of the rewrite that \
breaks it; see `rbolt --help`. The -skip-funcs flag that mends it goes to standard output, and with -o the mended file \
is written too.

  rbolt bisect app -data=app.fdata -O -- {} --self-test";

/// The flags that a tool has besides llvm-bolt's.
pub fn own_flags(tool: Tool) -> Command {
    let command = Command::new("rbolt").no_binary_name(true).args_override_self(true).disable_help_flag(true);
    match tool {
        Tool::Pgo => pgo::Flags::augment_args(command).after_help(PGO),
        Tool::Bisect => trials::Flags::augment_args(command).after_help(BISECT),
        Tool::Heatmap => heatmap::Flags::augment_args(command),
        Tool::Diff => diff::Flags::augment_args(command),
        _ => command,
    }
}

fn subcommands() -> impl Iterator<Item = Command> {
    SUBCOMMANDS.into_iter().map(|(name, tool, _, job)| own_flags(tool).name(name).about(job))
}

pub fn help(tool: Tool) -> String {
    let mut command = match (tool, tool.usage()) {
        (Tool::Bolt | Tool::Perf2Bolt, _) => flags::command().subcommands(subcommands()).disable_help_subcommand(true),
        (_, (usage, job)) => own_flags(tool).about(job).override_usage(usage).max_term_width(120),
    };
    command.render_help().to_string()
}

pub fn completions(shell: &OsStr) -> Result<String> {
    let known = shell.to_str().and_then(|name| Shell::from_str(name, false).ok());
    let shell =
        known.with_context(|| format!("no completions for {shell:?}; try bash, zsh, fish, elvish or powershell"))?;
    let (common, files) = (flags::command(), Arg::new("files").num_args(0..).value_hint(ValueHint::AnyPath));
    let subcommands = subcommands().map(|it| it.args(common.get_arguments()).arg(&files));
    let mut command = common.clone().subcommands(subcommands).arg(&files).disable_help_subcommand(true);
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut command, "rbolt", &mut text);
    Ok(String::from_utf8(text)?)
}

pub fn page() -> Result<String> {
    let common = flags::command();
    let usages = SUBCOMMANDS.map(|(_, tool, ..)| tool.usage()).map(|(usage, job)| format!("{usage}\n    {job}.\n\n"));
    let description =
        format!("{}\n\n{}{PGO}", common.get_about().map(ToString::to_string).unwrap_or_default(), usages.concat());
    let mut command = common.about(env!("CARGO_PKG_DESCRIPTION")).long_about(description);
    for own in subcommands() {
        let heading = SUBCOMMANDS.into_iter().map(|it| it.0).find(|&name| name == own.get_name());
        for arg in own.get_arguments() {
            // A flag that two subcommands share is listed under the first.
            if command.get_arguments().all(|listed| listed.get_id() != arg.get_id()) {
                command = command.arg(arg.clone().help_heading(heading));
            }
        }
    }
    let mut text = Vec::new();
    clap_mangen::Man::new(command).source(concat!("rbolt ", env!("CARGO_PKG_VERSION"))).render(&mut text)?;
    Ok(String::from_utf8(text)?)
}
