//! The architectures under test, and the tools that build and run their programs.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Every test runs on each of these that its case allows.
pub const ENABLED: &[Arch] = &[Arch::X86_64, Arch::AArch64, Arch::RiscV64];

/// The version of clang and lld that builds the cases. Debian's default ones are too old to relax RISC-V code.
const LLVM: u32 = 22;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    AArch64,
    RiscV64,
}

impl Arch {
    pub fn named(name: &str) -> Self {
        let known = [Self::X86_64, Self::AArch64, Self::RiscV64].into_iter().find(|arch| arch.name() == name);
        known.unwrap_or_else(|| panic!("no architecture is called {name}"))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::AArch64 => "aarch64",
            Self::RiscV64 => "riscv64",
        }
    }

    /// The length of a direct call to a nearby function.
    pub fn call_size(self) -> u64 {
        match self {
            Self::X86_64 => 5,
            Self::AArch64 | Self::RiscV64 => 4,
        }
    }

    /// The words that go before a program to start it.
    pub fn launcher(self) -> Vec<String> {
        match self {
            _ if self.is_native() => Vec::new(),
            // qemu's default algorithm for signing pointers is many times slower.
            Self::AArch64 => self.emulator("max,pauth-impdef=on"),
            Self::RiscV64 => self.emulator("rv64"),
            Self::X86_64 => self.emulator("max"),
        }
    }

    /// The words that start a program on a certain processor.
    pub fn emulator(self, cpu: &str) -> Vec<String> {
        vec![format!("qemu-{}", self.name()), "-cpu".into(), cpu.into(), "-L".into(), format!("/usr/{}", self.triple())]
    }

    /// What shell commands in tests know about the toolchain.
    pub fn variables(self) -> [(&'static str, String); 6] {
        let triple = self.triple();
        let cross = if self.is_native() { String::new() } else { format!("{triple}-") };
        [
            ("ARCH", self.name().into()),
            ("CC", format!("{cross}gcc -Blinkers")),
            ("CXX", format!("{cross}g++ -Blinkers")),
            ("CLANG", format!("clang --target={triple}")),
            ("CLANGXX", format!("clang++ --target={triple}")),
            ("CROSS", cross),
        ]
    }

    /// Overrides those variables with a recent clang, which finds the lld of its own version.
    pub fn recent_clang(self) -> [(&'static str, String); 2] {
        let command = |driver| format!("{driver}-{LLVM} --target={}", self.triple());
        [("CLANG", command("clang")), ("CLANGXX", command("clang++"))]
    }

    /// Fails, with the command that mends it, unless every tool is installed.
    pub fn require_tools(self) {
        let listed = include_str!("../../tools.txt").lines().filter(|line| !line.starts_with('#'));
        for (command, package) in listed.filter_map(|line| line.split_once(' ')) {
            require(command, package.trim());
        }
        if !self.is_native() {
            require(&format!("{}-g++", self.triple()), &format!("g++-{}", self.triple().replace('_', "-")));
            require(&format!("qemu-{}", self.name()), "qemu-user");
        }
    }

    /// Makes the folder that gcc's `-B` names. A cross gcc would not find these linkers otherwise.
    pub fn provide_linkers(folder: &Path) {
        let linkers = folder.join("linkers");
        fs::create_dir(&linkers).unwrap();
        symlink(require(&format!("ld.lld-{LLVM}"), &format!("lld-{LLVM}")), linkers.join("ld.lld")).unwrap();
        symlink(require("mold", "mold"), linkers.join("ld.mold")).unwrap();
    }

    fn is_native(self) -> bool {
        self.name() == env::consts::ARCH
    }

    fn triple(self) -> String {
        format!("{}-linux-gnu", self.name())
    }
}

fn require(command: &str, package: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|dir| dir.join(command)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{command} is missing. Run tests/run, or: sudo apt-get install {package}"))
}
