//! One seed: generate, build, instrument, train, optimize and shuffle.

use std::io::Write;
use std::path::{self, Path, PathBuf};
use std::{env, fs, panic};

use fastrand::Rng;
use regex::Regex;
use tempfile::TempDir;

use crate::arch::Arch;
use crate::process::{Outcome, command};
use crate::toolchain::Toolchain;
use crate::{assembly, one_in, pick, source};

const OPTIMIZE: &str = "-verify -data=prof.fdata -reorder-blocks=ext-tsp -split-functions -split-all-cold -split-eh \
                        -inline-hot -tail-duplication=cache -pad-cache-lines -shorten-instructions -remove-nops";
const SHUFFLE: &str = "-verify -lite=0 -reorder-blocks=cluster-shuffle -reorder-functions=random \
                       -split-functions -split-strategy=randomN -split-eh";

/// What became of the functions in the shuffled output.
#[derive(Clone, Copy)]
pub struct Tally {
    pub moved: usize,
    pub pinned: usize,
}

/// A failure is printed, and does not stop the other seeds.
pub fn run(seed: u64) -> Option<Tally> {
    let mut folder = TempDir::with_prefix_in(format!("seed-{seed}-"), env!("CARGO_TARGET_TMPDIR")).unwrap();
    let tally = panic::catch_unwind(|| check(seed, folder.path())).ok();
    if tally.is_none() {
        folder.disable_cleanup(true);
        eprintln!("seed {seed} failed; its files are in {}", folder.path().display());
    }
    tally
}

fn check(seed: u64, folder: &Path) -> Tally {
    let random = &mut Rng::with_seed(seed);
    let toolchain = Toolchain::choose(random);
    toolchain.arch.require_tools();
    Arch::provide_linkers(folder);
    let routines = random.usize(1..=4);
    fs::write(folder.join("routines.s"), assembly::generate(random, toolchain.arch, routines)).unwrap();
    fs::write(folder.join(toolchain.language.file()), source::generate(random, toolchain.language, routines)).unwrap();

    let trial = Trial { folder, toolchain: &toolchain };
    trial.shell(&toolchain.script(random));
    let expected = trial.execute("original", "");
    assert!(!expected.is_empty(), "the original printed nothing");
    let rewrite = |output: &str, flags: &str| {
        let log = trial.shell(&format!("'{}' original -o {output} -v=1 {flags}", rbolt().display()));
        assert_eq!(trial.execute(output, ""), expected, "`{output}` differs from the original");
        log
    };

    let counting = if one_in(random, 4) { "-conservative-instrumentation" } else { "" };
    let log = rewrite("instrumented", &format!("-instrument -instrumentation-file=prof.fdata {counting}"));
    // The short run leaves cold many paths that the compared run takes.
    trial.execute("instrumented", "train");
    let order = pick(random, &["cdsort", "hfsort", "pettis-hansen", "exec-count"]);
    let placement = placement(random);
    // A file in which every function is pinned counts nothing, and so writes no profile.
    if !log.stdout.contains("moved 0 of") {
        let log = rewrite("optimized", &format!("{OPTIMIZE} -reorder-functions={order} {placement}"));
        assert!(!log.stderr.contains("stale"), "a fresh profile was called stale: {log}");
    }

    let log = rewrite("shuffled", &format!("{SHUFFLE} -use-old-text={} -bolt-seed={}", random.bool(), random.u32(..)));
    let summary = Regex::new(r"moved (\d+) of \d+ functions; (\d+) had to stay").unwrap();
    let (_, [moved, pinned]) = summary.captures(&log.stdout).expect("rbolt says how many functions moved").extract();
    Tally { moved: moved.parse().unwrap(), pinned: pinned.parse().unwrap() }
}

/// Flags that say where code goes, and what is done to it.
fn placement(random: &mut Rng) -> String {
    let choices: [&[&str]; 9] = [
        &["", "", "-reorder-blocks=normal", "-reorder-blocks=branch-predictor"],
        &["", "-split-strategy=cdsplit", "-split-strategy=cdsplit -split-eh=0", "-split-threshold=40"],
        &["", "-align-blocks", "-align-blocks -align-blocks-threshold=0 -block-alignment=64"],
        &["", "", "", "-hugify", "-hot-text", "-align-text=8192"],
        &["", "", "-hot-functions-at-end"],
        &["", "-split-copy-cold=0", "-split-copy-cold=0", "-use-old-text", "-use-old-text"],
        &["", "-lite=0", "-lite=1"],
        &[
            "",
            "-icf=safe -peepholes=all",
            "-inline-all -plt=all",
            "-icf=safe -inline-all -plt=all -icp=all -peepholes=all",
        ],
        &["", "-jump-tables=aggressive"],
    ];
    choices.map(|flags| pick(random, flags)).join(" ")
}

fn rbolt() -> PathBuf {
    path::absolute(env::var_os("RBOLT").unwrap_or(env!("CARGO_BIN_EXE_rbolt").into())).unwrap()
}

struct Trial<'a> {
    folder: &'a Path,
    toolchain: &'a Toolchain,
}

impl Trial<'_> {
    /// Runs shell commands, which must succeed, and records them so that a failure can be replayed.
    #[track_caller]
    fn shell(&self, script: &str) -> Outcome {
        let mut record = fs::File::options().create(true).append(true).open(self.folder.join("commands.sh")).unwrap();
        writeln!(record, "{script}").unwrap();
        Outcome::of(command(self.folder).args(["bash", "-ec", script])).expect_success(script)
    }

    /// Runs the program with `file` in the original's place, and gives what it printed.
    #[track_caller]
    fn execute(&self, file: &str, argument: &str) -> String {
        let (target, launcher) = (self.toolchain.target(), self.toolchain.arch.launcher().join(" "));
        self.shell(&format!("ln -f {file} {target}; {launcher} ./prog {argument}")).stdout
    }
}
