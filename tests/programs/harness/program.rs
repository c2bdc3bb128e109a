//! One case, built for one architecture in a scratch folder, which is kept if the test fails.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, thread};

use tempfile::TempDir;

use super::process::{Outcome, command};
use super::{Arch, Case, Elf, Profile};

/// The flags that most users pass.
pub const OPTIMIZE: &str =
    "-data=prof.fdata -reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-all-cold -split-eh";

/// Every pass that changes code and keeps its meaning.
const CHANGE: &str = "-icf=safe -inline-all -plt=all -icp=all -peepholes=all -jump-tables=aggressive -remove-nops \
                      -inline-hot -tail-duplication=cache -shorten-instructions -pad-cache-lines";

/// The case's target is kept as the file `original`. To run another file, it is put in the target's place.
pub struct Program<'a> {
    pub case: &'a Case,
    pub arch: Arch,
    folder: TempDir,
    expected_stdout: String,
}

/// An output of rbolt that has behaved as the original does.
pub struct Rewritten {
    pub elf: Elf,
    /// What rbolt printed.
    pub log: Outcome,
    /// What the output printed.
    pub run: Outcome,
}

impl<'a> Program<'a> {
    pub(super) fn build(case: &'a Case, arch: Arch) -> Self {
        arch.require_tools();
        let folder = TempDir::with_prefix_in(format!("{}-", arch.name()), env!("CARGO_TARGET_TMPDIR")).unwrap();
        Arch::provide_linkers(folder.path());
        let mut program = Self { case, arch, folder, expected_stdout: String::new() };
        for script in case.build_commands().iter().chain(&case.require) {
            program.shell(script);
        }
        fs::rename(program.path(&case.target), program.path("original")).unwrap();
        let run = program.run("original", &[]);
        assert!(run.status.code() == Some(case.status) && !run.stdout.is_empty(), "the original ended with {run}");
        program.expected_stdout = run.stdout;
        program
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn files(&self) -> BTreeSet<String> {
        let entries = fs::read_dir(self.folder.path()).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    pub fn elf(&self, file: &str) -> Elf {
        Elf::read(&self.path(file))
    }

    /// Runs shell commands, which must succeed. `rbolt` is on their path.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Outcome {
        // Links let scripts leave these unquoted, even where the repository's path has spaces.
        if !self.path("src").exists() {
            std::os::unix::fs::symlink(self.case.main.parent().unwrap(), self.path("src")).unwrap();
        }
        let main = PathBuf::from("src").join(self.case.main.file_name().unwrap());
        let mut bash = command(self.folder.path());
        bash.args(["bash", "-euo", "pipefail", "-c", script])
            .envs(self.arch.variables())
            .envs(self.arch.recent_clang());
        let folder = std::path::Path::new(env!("CARGO_BIN_EXE_rbolt")).parent().unwrap();
        bash.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        Outcome::of(
            bash.env("GO", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/go/go")).env("SRC", "src").env("MAIN", main),
        )
        .expect_success(script)
    }

    /// Fails unless perf can record on this machine.
    #[track_caller]
    pub fn require_perf(&self) {
        let probe = "perf record -q -N -e cpu-clock:u -o perf-probe true".split(' ');
        let advice = "perf, which this test needs; set kernel.perf_event_paranoid to 2, or pass `-- --skip live_perf`";
        Outcome::of(command(self.folder.path()).args(probe)).expect_success(advice);
    }

    /// Runs rbolt with these arguments, split at spaces. It may fail.
    pub fn rbolt(&self, arguments: &str) -> Outcome {
        Outcome::of(command(self.folder.path()).arg(env!("CARGO_BIN_EXE_rbolt")).args(arguments.split(' ')))
    }

    /// Runs the program with `file` in the target's place.
    pub fn run(&self, file: &str, arguments: &[&str]) -> Outcome {
        // A copy would be open for writing while other tests fork, and then fail to start with "text file busy".
        fs::hard_link(self.path(file), self.path("next")).unwrap_or_else(|error| panic!("{file}: {error}"));
        fs::rename(self.path("next"), self.path(&self.case.target)).unwrap();
        let launcher = self.case.cpu.as_ref().map_or_else(|| self.arch.launcher(), |cpu| self.arch.emulator(cpu));
        let outcome = Outcome::of(command(self.folder.path()).args(launcher).arg("./prog").args(arguments));
        fs::remove_file(self.path(&self.case.target)).unwrap();
        outcome
    }

    #[track_caller]
    pub fn assert_behaves(&self, file: &str) -> Outcome {
        let run = self.run(file, &[]);
        let same = run.status.code() == Some(self.case.status) && run.stdout == self.expected_stdout;
        assert!(same, "`{file}` ended with {run}--- but the original printed\n{}", self.expected_stdout);
        run
    }

    /// Rewrites the original into `output`, and checks that it behaves the same.
    #[track_caller]
    pub fn rewrite(&self, output: &str, flags: &str) -> Rewritten {
        let arguments = format!("original -o {output} -verify {flags}");
        let log = self.rbolt(arguments.trim_end()).expect_success(&format!("rbolt {arguments}"));
        for check in &self.case.check {
            self.shell(&format!("OUTPUT={output}; {check}"));
        }
        Rewritten { run: self.assert_behaves(output), elf: self.elf(output), log }
    }

    /// Instruments with these extra flags and trains, which leaves `instrumented` and `prof.fdata`.
    #[track_caller]
    pub fn train_with(&self, flags: &str) -> Profile {
        self.rewrite("instrumented", &format!("-instrument -instrumentation-file=prof.fdata {flags}"));
        let run = self.run("instrumented", &["train"]);
        assert_eq!(run.status.code(), Some(self.case.status), "training ended with {run}");
        Profile::parse(&self.read("prof.fdata"))
    }

    #[track_caller]
    pub fn train(&self) -> Profile {
        self.train_with(&self.case.instrument)
    }

    pub fn has_moved(&self, function: &str, output: &Rewritten) -> bool {
        output.elf.symbol(function).start != self.elf("original").symbol(function).start
    }

    #[track_caller]
    pub fn assert_call_counts(&self, profile: &Profile) {
        for (caller, callee, count) in &self.case.calls {
            assert_eq!(profile.calls(caller, callee), *count, "calls from {caller} to {callee}");
        }
    }

    /// Moves all that can move, with its blocks reversed, and holds what stays to the case's expectations.
    pub fn check_pins(&self) -> Rewritten {
        let reversed = self.rewrite("reversed", "-lite=0 -reorder-blocks=reverse -v=1");
        for (function, reason) in &self.case.pinned {
            let name = if function == "*" { r"\S+".into() } else { regex::escape(function) + r"(/\S+)?" };
            super::assert_matches(&reversed.log.stdout, &format!(r"pinned {name} at \w+: .*{}", regex::escape(reason)));
        }
        reversed
    }

    /// Instruments, trains, optimizes, reverses, overwrites and changes, and holds each result to the case's expectations.
    pub fn check_whole_cycle(&self) {
        let profile = self.train();
        self.assert_call_counts(&profile);
        let optimized = self.rewrite("optimized", &format!("{OPTIMIZE} -v=1 {}", self.case.optimize));
        assert!(!optimized.log.stderr.contains("stale"), "a fresh profile was called stale: {}", optimized.log);
        for function in &self.case.hot {
            assert!(profile.has_counts_for(function), "the profile has no counts for {function}: {}", optimized.log);
            assert!(self.has_moved(function, &optimized), "{function} did not move: {}", optimized.log);
        }
        self.check_pins();
        self.rewrite("overwritten", &format!("{OPTIMIZE} -use-old-text {CHANGE}"));
        self.rewrite("changed", &format!("{OPTIMIZE} -lite=0 -split-copy-cold=0 {CHANGE}"));
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("the {} files are in {}", self.arch.name(), self.folder.path().display());
        }
    }
}
