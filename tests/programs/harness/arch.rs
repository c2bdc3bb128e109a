//! The architectures under test, and the tools that build and run their programs.

use std::env;

/// Every test runs on each of these that its case allows.
pub const ENABLED: &[Arch] = &[Arch::X86_64];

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
        if self.is_native() {
            return Vec::new();
        }
        vec![format!("qemu-{}", self.name()), "-L".into(), format!("/usr/{}", self.triple())]
    }

    /// What shell commands in tests know about the toolchain.
    pub fn variables(self) -> [(&'static str, String); 6] {
        let triple = self.triple();
        let cross = if self.is_native() { String::new() } else { format!("{triple}-") };
        [
            ("ARCH", self.name().into()),
            ("CC", format!("{cross}gcc")),
            ("CXX", format!("{cross}g++")),
            ("CLANG", format!("clang --target={triple}")),
            ("CLANGXX", format!("clang++ --target={triple}")),
            ("CROSS", cross),
        ]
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

    fn is_native(self) -> bool {
        self.name() == env::consts::ARCH
    }

    fn triple(self) -> String {
        format!("{}-linux-gnu", self.name())
    }
}

fn require(command: &str, package: &str) {
    let found = env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(command).is_file());
    assert!(found, "{command} is missing. Run tests/run, or install it with: sudo apt-get install {package}");
}
