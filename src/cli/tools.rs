//! Which tool a command line is for. The program's name decides, or else its first word.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::commands::{diff, heatmap, merge, pgo, symbolize};
use super::flags::definition::{Spec, specs};
use super::trials;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Bolt,
    Perf2Bolt,
    MergeFdata,
    Heatmap,
    Diff,
    Linker,
    Pgo,
    Bisect,
    Inspect,
    Verify,
    Symbolize,
    InstallLinks,
    Completions,
    Man,
}

/// The names that `install-links` makes. Of two that start alike, the longer comes first.
pub const PROGRAMS: [(&str, Tool); 6] = [
    ("llvm-bolt-heatmap", Tool::Heatmap),
    ("llvm-boltdiff", Tool::Diff),
    ("llvm-bolt", Tool::Bolt),
    ("perf2bolt", Tool::Perf2Bolt),
    ("merge-fdata", Tool::MergeFdata),
    ("rbolt-cc", Tool::Linker),
];

/// Each subcommand's name, what follows it, and what it does.
pub const SUBCOMMANDS: [(&str, Tool, &str, &str); 13] = [
    ("pgo", Tool::Pgo, "[INPUT...] -o OUTPUT [FLAGS] -- COMMAND...", "Instrument, train, optimize and verify"),
    ("bisect", Tool::Bisect, "BINARY [FLAGS] -- COMMAND...", "Find the functions whose moving breaks a command"),
    ("inspect", Tool::Inspect, "BINARY [-data=PROFILE] [FLAGS]", "Say how well a file can be optimized"),
    ("verify", Tool::Verify, "ORIGINAL OUTPUT", "Check an output against its original, without running it"),
    ("symbolize", Tool::Symbolize, "OUTPUT [FLAGS] [ADDRESS...]", "Turn addresses of an output into the original's"),
    ("heatmap", Tool::Heatmap, "BINARY -p PROFILE [FLAGS]", "Draw where in a file the time goes"),
    ("diff", Tool::Diff, "OLD NEW -data=PROFILE -data2=PROFILE", "Compare two builds or two profiles"),
    ("install-links", Tool::InstallLinks, "DIR", "Put BOLT's tools, and the files for build systems, in a folder"),
    ("llvm-bolt", Tool::Bolt, "INPUT -o OUTPUT [FLAGS]", "Instrument or optimize a linked ELF program or library"),
    ("perf2bolt", Tool::Perf2Bolt, "BINARY -p RECORDING -o PROFILE", "Convert perf.data or pprof into a profile"),
    ("merge-fdata", Tool::MergeFdata, "[-binary=PROGRAM] [-o OUTPUT] INPUT...", "Add profiles together"),
    ("completions", Tool::Completions, "SHELL", "Print completions for bash, zsh, fish, elvish or powershell"),
    ("man", Tool::Man, "", "Print the manual page"),
];

impl Tool {
    /// Only the start of the name counts, because distributions add a version to it.
    pub fn of_program(path: &OsStr) -> Option<Self> {
        let name = Path::new(path).file_name()?.as_bytes();
        PROGRAMS.into_iter().find(|(start, _)| name.starts_with(start.as_bytes())).map(|(_, tool)| tool)
    }

    pub fn of_subcommand(word: &OsStr) -> Option<Self> {
        SUBCOMMANDS.into_iter().find(|&(name, ..)| word == name).map(|(_, tool, ..)| tool)
    }

    /// The line that shows how it is used, and what it does.
    pub fn usage(self) -> (String, &'static str) {
        let (name, _, arguments, job) = SUBCOMMANDS.into_iter().find(|it| it.1 == self).unwrap_or(SUBCOMMANDS[0]);
        (format!("rbolt {name} {arguments}").trim_end().into(), job)
    }

    /// The flags that it has besides llvm-bolt's.
    pub fn own_flags(self) -> Vec<&'static Spec> {
        match self {
            Self::Pgo => specs(trials::FLAGS).chain(specs(pgo::FLAGS)).collect(),
            Self::Bisect => specs(trials::FLAGS).collect(),
            Self::Heatmap => specs(heatmap::FLAGS).collect(),
            Self::Symbolize => specs(symbolize::FLAGS).collect(),
            Self::Diff => specs(diff::FLAGS).collect(),
            Self::MergeFdata => specs(merge::FLAGS).collect(),
            _ => Vec::new(),
        }
    }

    pub fn misused(self) -> anyhow::Error {
        anyhow::anyhow!("the usage is `{}`", self.usage().0)
    }
}
