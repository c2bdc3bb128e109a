//! Inputs of every kind, from every compiler and linker, with and without static relocations.
//!
//! The rows are a subset in which each kind of file meets each linker, and each of those meets both compilers and
//! both relocation settings.

use crate::harness::{Arch, Case};

enum Kind {
    Fixed,
    Pie,
    Shared,
    Static,
    StaticPie,
}

const GCC: &str = "$CXX";
const CLANG: &str = "$CLANGXX";
const RELOCS: &str = "-Wl,--emit-relocs";
const NO_RELOCS: &str = "";

fn check_cxx(kind: Kind, compiler: &str, linker: &str, relocs: &str) {
    let compile = format!("{compiler} -O2 -fuse-ld={linker} {relocs} $MAIN");
    let mut case = Case::load("mixed").built_by(&match kind {
        Kind::Fixed => format!("{compile} -fno-pie -no-pie -o prog"),
        Kind::Pie => format!("{compile} -fPIE -pie -o prog"),
        Kind::Static => format!("{compile} -static -o prog"),
        Kind::StaticPie => format!("{compile} -fPIE -static-pie -o prog"),
        // Even `main` is in the library.
        Kind::Shared => format!("{compile} -fPIC -shared -o lib.so; $CXX -o prog -L. -l:lib.so -Wl,-rpath,'$ORIGIN'"),
    });
    if matches!(kind, Kind::Shared) {
        case.target = "lib.so".into();
        // These calls go through the PLT, under its names.
        case.calls.clear();
    }
    case.arches.retain(|&arch| match (arch, linker, &kind) {
        // gold has no RISC-V port.
        (Arch::RiscV64, "gold", _) => false,
        // Debian 12's C library has no start file for this.
        (Arch::RiscV64, _, Kind::StaticPie) => false,
        // This program aborts even before it is rewritten.
        (Arch::AArch64, "gold", Kind::Static) => false,
        _ => true,
    });
    case.each_arch(|program| program.check_whole_cycle());
}

fn check_rust(flags: &str) {
    let case = Case::load("rust_panics").built_by(&format!("rustc -O {flags} $MAIN -o prog"));
    case.each_arch(|program| program.check_whole_cycle());
}

macro_rules! rows {
    ($($name:ident: $check:expr;)*) => {
        $(
            #[test]
            fn $name() {
                $check;
            }
        )*
    };
}

rows! {
    fixed_gcc_ld: check_cxx(Kind::Fixed, GCC, "bfd", RELOCS);
    fixed_gcc_gold_no_relocs: check_cxx(Kind::Fixed, GCC, "gold", NO_RELOCS);
    fixed_clang_lld_no_relocs: check_cxx(Kind::Fixed, CLANG, "lld", NO_RELOCS);
    fixed_clang_mold: check_cxx(Kind::Fixed, CLANG, "mold", RELOCS);

    pie_gcc_ld_no_relocs: check_cxx(Kind::Pie, GCC, "bfd", NO_RELOCS);
    pie_clang_gold: check_cxx(Kind::Pie, CLANG, "gold", RELOCS);
    pie_clang_lld: check_cxx(Kind::Pie, CLANG, "lld", RELOCS);
    pie_gcc_mold_no_relocs: check_cxx(Kind::Pie, GCC, "mold", NO_RELOCS);

    shared_clang_ld: check_cxx(Kind::Shared, CLANG, "bfd", RELOCS);
    shared_gcc_gold: check_cxx(Kind::Shared, GCC, "gold", RELOCS);
    shared_gcc_lld_no_relocs: check_cxx(Kind::Shared, GCC, "lld", NO_RELOCS);
    shared_clang_mold_no_relocs: check_cxx(Kind::Shared, CLANG, "mold", NO_RELOCS);

    static_clang_ld_no_relocs: check_cxx(Kind::Static, CLANG, "bfd", NO_RELOCS);
    static_gcc_gold_no_relocs: check_cxx(Kind::Static, GCC, "gold", NO_RELOCS);
    static_gcc_lld: check_cxx(Kind::Static, GCC, "lld", RELOCS);
    static_clang_mold_no_relocs: check_cxx(Kind::Static, CLANG, "mold", NO_RELOCS);
    static_pie_gcc_ld: check_cxx(Kind::StaticPie, GCC, "bfd", RELOCS);

    pie_rustc_no_relocs: check_rust("");
    fixed_rustc_ld: check_rust("-Crelocation-model=static -Clink-arg=-fuse-ld=bfd -Clink-arg=-Wl,--emit-relocs");
    static_rustc: check_rust("-Ctarget-feature=+crt-static -Clink-arg=-Wl,--emit-relocs");
}
