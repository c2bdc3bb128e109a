//! Each kind of output, from each linker, still runs after the tools that packagers use.

use crate::harness::{Arch, Case, OPTIMIZE, Program, assert_matches};

const STRIP: &str = "${CROSS}strip $to";

/// Each changes the file `$to` in place.
const TOOLS: [(&str, &str); 4] = [
    ("strip", STRIP),
    ("objcopy", "${CROSS}objcopy --add-gnu-debuglink=original --remove-section=.comment $to"),
    ("llvm-strip", "llvm-strip $to"),
    ("eu-strip", "eu-strip $to"),
];
const DWZ: &str = "dwz $to";
const PATCHELF: &str = "patchelf --set-rpath '/opt/application/lib:$ORIGIN' $to";

#[track_caller]
fn assert_survives(program: &Program, file: &str, name: &str, command: &str) {
    let copy = format!("{file}-after-{name}");
    let log = program.shell(&format!("to={copy}; cp {file} $to; {command}"));
    assert_eq!(log.stderr, "", "{name} on {file}");
    program.assert_behaves(&copy);
}

fn check_linker(linker: &str) {
    let compile = format!("$CC -O2 -g -fuse-ld={linker}");
    let program = |flags| format!("{compile} {flags} $MAIN $SRC/library.c -o prog");
    let library = format!("{compile} -fPIC -shared $SRC/library.c -o lib.so; $CC $MAIN ./lib.so -o prog");
    let main = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/special/names/main.c");
    let case = |target: &str| Case { main: main.into(), target: target.into(), ..Case::default() };
    let kinds = [
        (case("prog").built_by(&program("-rdynamic -fPIE -pie")), true),
        (case("prog").built_by(&program("-rdynamic -fno-pie -no-pie")), true),
        (Case::load("plain").built_by(&format!("{compile} -fno-pie -no-pie $MAIN -o prog")), true),
        (case("lib.so").built_by(&library), true),
        (Case::load("plain").built_by(&format!("{compile} -static $MAIN -o prog")), false),
    ];
    for (case, is_dynamic) in kinds {
        Case { arches: vec![Arch::X86_64], ..case }.each_arch(|program| {
            program.train();
            program.rewrite("optimized", &format!("{OPTIMIZE} -update-debug-sections"));
            assert_survives(program, "optimized", "dwz", DWZ);
            for file in ["instrumented", "optimized"] {
                for (name, command) in TOOLS {
                    assert_survives(program, file, name, command);
                }
                if is_dynamic {
                    assert_survives(program, file, "patchelf", PATCHELF);
                    assert_survives(program, file, "strip-and-patchelf", &format!("{STRIP}; {PATCHELF}"));
                }
            }
        });
    }
}

#[test]
fn outputs_from_gnu_ld_survive() {
    check_linker("bfd");
}

#[test]
fn outputs_from_gold_survive() {
    check_linker("gold");
}

#[test]
fn outputs_from_lld_survive() {
    check_linker("lld");
}

#[test]
fn outputs_from_mold_survive() {
    check_linker("mold");
}

/// It starts at 0x10000, the lowest address that can be mapped. GNU ld leaves an empty table to make room, and lld none.
#[test]
fn a_static_risc_v_executable_survives() {
    for (compiler, has_stub) in [("$CXX", false), ("$CLANGXX -fuse-ld=lld", true)] {
        let case = Case::load("mixed").built_by(&format!("{compiler} -O2 -static $MAIN -o prog"));
        Case { arches: vec![Arch::RiscV64], ..case }.each_arch(|program| {
            program.train();
            let output = program.rewrite("optimized", OPTIMIZE);
            assert!(!output.log.stderr.contains("stripped"), "{}", output.log);
            assert_eq!(output.elf.find_section(".text.phdr").is_some(), has_stub);
            for file in ["instrumented", "optimized"] {
                for (name, command) in TOOLS {
                    assert_survives(program, file, name, command);
                    let first = program.shell(&format!("readelf -lW {file}-after-{name} | grep LOAD")).stdout;
                    assert_matches(&first, r"\A +LOAD +\S+ 0x0+10000 ");
                }
            }
        });
    }
}

/// Linux before 6.7 refuses, or leaves without its `.bss`, an interpreter that is laid out in any other way.
#[test]
fn a_rewritten_interpreter_has_all_its_memory_in_the_file_and_ends_on_a_page() {
    for (compiler, interpreter) in [("$CC", "/lib64/ld-linux-x86-64.so.2"), ("musl-gcc", "/lib/ld-musl-x86_64.so.1")] {
        let build = format!("cp -L {interpreter} loader; {compiler} -O2 $MAIN -Wl,--dynamic-linker=./loader -o prog");
        let case = Case { target: "loader".into(), arches: vec![Arch::X86_64], ..Case::load("plain") };
        case.built_by(&build).each_arch(|program| {
            program.rewrite("optimized", "-lite=0");
            program.rewrite("instrumented", "-instrument -instrumentation-file=prof.fdata");
            assert_survives(program, "optimized", "strip", STRIP);
            for file in ["optimized", "instrumented", "optimized-after-strip"] {
                let loads = program.shell(&format!("readelf -lW {file} | grep LOAD")).stdout;
                let mut end = 0;
                for line in loads.lines() {
                    let number = |column| u64::from_str_radix(&line.split_whitespace().nth(column).unwrap()[2..], 16);
                    let [address, file_size, memory_size] = [2, 4, 5].map(|column| number(column).unwrap());
                    assert_eq!(file_size, memory_size, "{file}:\n{loads}");
                    end = address + file_size;
                }
                assert_eq!(end % 4096, 0, "{file}:\n{loads}");
            }
        });
    }
}
