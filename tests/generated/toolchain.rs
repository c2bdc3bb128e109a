//! Picks a way to build a program, among those that the tools support.

use std::collections::HashMap;

use fastrand::Rng;

use crate::arch::Arch;
use crate::source::Language;
use crate::{one_in, pick};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Fixed,
    Pie,
    Shared,
    Static,
}

pub struct Toolchain {
    pub arch: Arch,
    pub language: Language,
    kind: Kind,
    is_clang: bool,
    linker: &'static str,
}

impl Toolchain {
    pub fn choose(random: &mut Rng) -> Self {
        let arch = pick(random, &[Arch::X86_64, Arch::X86_64, Arch::AArch64, Arch::RiscV64]);
        // A static program takes ten times as long, and most of it is always the same C library.
        let kind =
            if one_in(random, 25) { Kind::Static } else { pick(random, &[Kind::Fixed, Kind::Pie, Kind::Shared]) };
        let linkers: &[_] = match (arch, kind) {
            (Arch::AArch64 | Arch::RiscV64, Kind::Static) => &["bfd"],
            // gold has no RISC-V port.
            (Arch::RiscV64, _) => &["bfd", "lld", "mold"],
            _ => &["bfd", "gold", "lld", "mold"],
        };
        let language = pick(random, &[Language::C, Language::Cxx]);
        Self { arch, language, kind, is_clang: random.bool(), linker: pick(random, linkers) }
    }

    /// The file whose place the original, and each rewrite of it, takes.
    pub fn target(&self) -> &'static str {
        if self.kind == Kind::Shared { "lib.so" } else { "prog" }
    }

    /// Shell commands that leave the file to rewrite in `original`.
    pub fn script(&self, random: &mut Rng) -> String {
        let mut tools = HashMap::from(self.arch.variables());
        if random.bool() {
            tools.extend(self.arch.recent_clang());
        }
        let tool = |name| tools[name].clone();
        let gcc = tool(if self.language == Language::C { "CC" } else { "CXX" });
        let compiler = if self.is_clang { tool("CLANG") } else { gcc.clone() };
        let (code, link) = match self.kind {
            Kind::Fixed => ("-fno-pie", "-no-pie"),
            Kind::Pie => ("-fPIE", "-pie"),
            Kind::Shared => ("-fPIC", "-shared"),
            Kind::Static => ("-fno-pie", "-static"),
        };
        let (source, linker) = (self.language.file(), self.linker);
        let (compile_flags, link_flags) = (self.compile_flags(random), self.link_flags(random));
        let mut lines = vec![
            format!("{compiler} -w {code} {compile_flags} -c {source} -o main.o"),
            format!("{gcc} -fuse-ld={linker} {link} {link_flags} main.o routines.s -o original"),
        ];
        if self.kind == Kind::Shared {
            // Even `main` is in the library.
            lines.push(format!("ln -f original lib.so; {} -o prog -L. -l:lib.so -Wl,-rpath,'$ORIGIN'", tool("CC")));
        }
        lines.join("\n")
    }

    fn compile_flags(&self, random: &mut Rng) -> String {
        let mut flags = vec!["-ffunction-sections", "-fno-omit-frame-pointer", "-fstack-protector-all", "-fno-plt"];
        flags.extend(["-funroll-loops", "-fvisibility=hidden", "-fasynchronous-unwind-tables"]);
        flags.extend::<&[_]>(match (self.arch, self.is_clang) {
            (Arch::X86_64, _) => &["-fcf-protection", "-fstack-clash-protection"],
            (Arch::AArch64, _) => &["-mbranch-protection=standard", "-mno-outline-atomics"],
            (Arch::RiscV64, true) => &["-mno-relax"],
            (Arch::RiscV64, false) => &["-mno-relax", "-msave-restore"],
        });
        flags.retain(|_| one_in(random, 5));
        flags.push(pick(random, &["-O0", "-O1", "-O2", "-O2", "-O3", "-Os"]));
        flags.join(" ")
    }

    fn link_flags(&self, random: &mut Rng) -> String {
        let mut flags = vec!["-Wl,-z,now", "-Wl,--gc-sections", "-Wl,--hash-style=both"];
        flags.retain(|_| one_in(random, 4));
        let kept = pick(random, &["-Wl,--emit-relocs", "-Wl,--emit-relocs", "", "-s"]);
        // gold stops with an internal error if it is asked for both.
        flags.retain(|&flag| (self.linker, kept, flag) != ("gold", "-Wl,--emit-relocs", "-Wl,--gc-sections"));
        flags.push(kept);
        flags.join(" ")
    }
}
