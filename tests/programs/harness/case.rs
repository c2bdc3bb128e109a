//! A case is a small program with its flags and expectations in its opening comment.
//!
//! To add one, write `cases/NAME.c` (or `.cpp` or `.rs`, or `cases/NAME/main.c` with other files beside it), and
//! list `NAME` in `behaviour.rs`. It must print the same thing on every run. In training it gets one argument, so it
//! can keep some paths for the runs that are compared, where they are cold code.
//!
//! | `//@ key: value` | meaning | default |
//! | --- | --- | --- |
//! | `hot` | functions that must be counted, and then moved | |
//! | `pinned` | `FUNCTION REASON`: it must stay, for a reason with these words; `*` stands for some function | |
//! | `calls` | `CALLER CALLEE COUNT`: an exact count in the training profile | |
//! | `arches` | where the case applies | everywhere |
//! | `flags` | added to the default build | |
//! | `build` | shell commands that leave `prog` | `$CC` or `$CXX`, with `-O2 -Wl,--emit-relocs` |
//! | `require` | a shell command that proves that the toolchain made what the case is about | |
//! | `check` | a shell command that must succeed on every output, which is `$OUTPUT` | |
//! | `instrument`, `optimize` | added to rbolt's flags | |
//! | `cpu` | the processor that qemu emulates | |
//! | `target` | the file to rewrite | `prog` |
//! | `status` | the program's exit status | 0 |
//!
//! `pinned`, `calls`, `build`, `require` and `check` may repeat, and a line that ends in `\` continues. Shell commands see
//! `$MAIN` (the file with the comment), `$SRC` (its folder), `$ARCH`, `$CC`, `$CXX`, `$CLANG`, `$CLANGXX` and `$CROSS`
//! (the prefix of binutils).

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::arch::{Arch, ENABLED};
use super::program::Program;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/cases");

#[derive(Debug, Default)]
pub struct Case {
    pub main: PathBuf,
    pub hot: Vec<String>,
    pub pinned: Vec<(String, String)>,
    pub calls: Vec<(String, String, u64)>,
    pub arches: Vec<Arch>,
    pub flags: String,
    pub build: Vec<String>,
    pub require: Vec<String>,
    pub check: Vec<String>,
    pub instrument: String,
    pub optimize: String,
    pub cpu: Option<String>,
    pub target: String,
    pub status: i32,
}

impl Case {
    pub fn names() -> BTreeSet<String> {
        let paths = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| path.file_stem().unwrap().to_string_lossy().into_owned()).collect()
    }

    pub fn load(name: &str) -> Self {
        let base = Path::new(FOLDER).join(name);
        let stem = if base.is_dir() { base.join("main") } else { base };
        let main = ["c", "cpp", "rs"].iter().map(|extension| stem.with_extension(extension)).find(|path| path.exists());
        let main = main.unwrap_or_else(|| panic!("no case is called {name}"));
        let source = fs::read_to_string(&main).unwrap().replace("\\\n//@ ", "");
        let mut case = Self { main, arches: ENABLED.to_vec(), target: "prog".into(), ..Self::default() };
        source.lines().filter_map(|line| line.strip_prefix("//@ ")).for_each(|directive| case.apply(directive));
        case
    }

    fn apply(&mut self, directive: &str) {
        let (key, value) = directive.split_once(": ").unwrap_or_default();
        match (key, &value.split_whitespace().collect::<Vec<_>>()[..]) {
            ("hot", names) => self.hot = names.iter().map(|&name| name.into()).collect(),
            ("pinned", &[function, ref reason @ ..]) => self.pinned.push((function.into(), reason.join(" "))),
            ("calls", &[caller, callee, n]) => self.calls.push((caller.into(), callee.into(), n.parse().unwrap())),
            ("arches", names) => self.arches.retain(|&arch| names.iter().any(|name| Arch::named(name) == arch)),
            ("flags", _) => self.flags = value.into(),
            ("build", _) => self.build.push(value.into()),
            ("require", _) => self.require.push(value.into()),
            ("check", _) => self.check.push(value.into()),
            ("instrument", _) => self.instrument = value.into(),
            ("optimize", _) => self.optimize = value.into(),
            ("cpu", &[cpu]) => self.cpu = Some(cpu.into()),
            ("target", &[file]) => self.target = file.into(),
            ("status", &[status]) => self.status = status.parse().unwrap(),
            _ => panic!("{}: cannot read `//@ {directive}`", self.main.display()),
        }
    }

    /// The same program, built by other shell commands.
    pub fn built_by(self, commands: &str) -> Self {
        Self { build: vec![commands.into()], ..self }
    }

    pub fn build_commands(&self) -> Vec<String> {
        if !self.build.is_empty() {
            return self.build.clone();
        }
        let compiler = if self.main.extension().is_some_and(|extension| extension == "cpp") { "$CXX" } else { "$CC" };
        vec![format!("{compiler} -O2 $MAIN {} -o prog -Wl,--emit-relocs", self.flags)]
    }

    pub fn each_arch(&self, test: impl Fn(&Program)) {
        assert!(!self.arches.is_empty(), "{} applies to no enabled architecture", self.main.display());
        for &arch in &self.arches {
            test(&Program::build(self, arch));
        }
    }
}
