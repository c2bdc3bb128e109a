//! Go programs, whose runtime must go on finding everything by pc. `tests/go/standard` runs Go's own tests.

use crate::harness::{Arch, Case, NEWEST_GO, Program, SHUFFLE, assert_matches};

const NATIVE: &[Arch] = &[Arch::X86_64];
const BOTH: &[Arch] = &[Arch::X86_64, Arch::AArch64];

/// Trains, optimizes and shuffles a program. Every output must print what the original does, however often it collects.
fn check_cycle(program: &Program, hot: &[&str]) {
    let profile = program.train();
    let optimized = program.rewrite("optimized", "-O -data=prof.fdata -v=1");
    for function in hot {
        assert!(profile.has_counts_for(function), "the profile has no counts for {function}");
        assert!(!optimized.log.stdout.contains(&format!("pinned {function}")), "{}", optimized.log);
    }
    assert_matches(&optimized.log.stdout, r"moved \d{3} of");
    assert_matches(&optimized.log.stdout, r"; \d{3} functions were split");
    program.rewrite("shuffled", SHUFFLE);
    let launcher = program.arch.launcher().join(" ");
    program.shell(&format!(
        "for file in instrumented optimized shuffled; do cmp <({launcher} ./original) <(GOGC=1 {launcher} ./$file); done"
    ));
}

fn check_runtime(release: &str, flags: &str, arches: &[Arch]) {
    Case::go("runtime", release, flags, arches).each_arch(|program| check_cycle(program, &["main.step", "main.grow"]));
}

#[test]
fn the_newest_release() {
    check_runtime(NEWEST_GO, "", BOTH);
}

#[test]
fn go_1_25_stripped() {
    check_runtime("1.25", "-ldflags='-s -w'", NATIVE);
}

#[test]
fn go_1_24() {
    check_runtime("1.24", "", BOTH);
}

#[test]
fn a_stripped_pie() {
    check_runtime(NEWEST_GO, "-buildmode=pie -ldflags='-s -w'", NATIVE);
}

#[test]
fn a_pie_whose_null_section_header_is_overwritten() {
    // This is what patchelf does to a file from Go's linker, if it has a program header to add.
    let overwrite = r#"python3 -c '
import struct
file = bytearray(open("prog", "rb").read())
(sections,), (count,) = struct.unpack_from("<Q", file, 40), struct.unpack_from("<H", file, 56)
assert sections == 64 + 56 * count
struct.pack_into("<H", file, 56, count + 1)
struct.pack_into("<IIQQQQQQ", file, sections, 0x6474E551, 6, 0, 0, 0, 0, 0, 8)
open("prog", "wb").write(file)'"#;
    let mut case = Case::go("runtime", NEWEST_GO, "-buildmode=pie -ldflags='-s -w'", NATIVE);
    case.build.push(overwrite.into());
    case.each_arch(|program| drop(program.rewrite("shuffled", SHUFFLE)));
}

#[test]
fn a_profile_of_the_output_fits_the_original() {
    Case::go("runtime", NEWEST_GO, "-ldflags='-s -w'", NATIVE).each_arch(|program| {
        program.train();
        program.rewrite("first", "-O -data=prof.fdata -enable-bat");
        program.shell(
            "CPU_PROFILE=cpu.pprof ./first train; rbolt perf2bolt first -p cpu.pprof -o cpu.yaml -profile-format=yaml",
        );
        assert_matches(&program.read("cpu.yaml"), r"name: +'?main\.step");
        let second = program.rewrite("second", "-O -data=cpu.yaml");
        assert!(!second.log.stderr.contains("stale"), "{}", second.log);
    });
}

#[test]
fn new_code_beyond_the_reach_of_a_direct_jump() {
    Case::go("runtime", NEWEST_GO, "-tags=far", &[Arch::AArch64]).each_arch(|program| {
        assert!(program.elf("original").symbol("main.ballast").count() > 1 << 27);
        check_cycle(program, &["main.step", "main.grow"]);
    });
}

#[test]
fn go_s_tools_read_the_output_before_and_after_strip() {
    Case::go("runtime", NEWEST_GO, "", NATIVE).each_arch(|program| {
        let entry = program.rewrite("shuffled", SHUFFLE).elf.symbol("main.step").start;
        program.shell("strip -o stripped shuffled");
        for file in ["shuffled", "stripped"] {
            let place = program.shell(&format!("echo {entry:#x} | \"$GO\" {NEWEST_GO} tool addr2line {file}")).stdout;
            assert_matches(&place, r"^main\.step\n.*/main\.go:\d+");
        }
    });
}

#[test]
fn section_headers_that_llvm_strip_has_abandoned() {
    let mut case = Case::go("runtime", NEWEST_GO, "", NATIVE);
    case.build.push("llvm-strip prog".into());
    case.each_arch(|program| drop(program.rewrite("shuffled", SHUFFLE)));
}

/// Go's own linker links the race detector's C++ code, some of whose functions share an address.
#[test]
fn the_race_detector() {
    let build = format!("CGO_ENABLED=1 \"$GO\" {NEWEST_GO} build -C $SRC -buildvcs=false -race -o \"$PWD/prog\"");
    Case::go("runtime", NEWEST_GO, "", NATIVE).built_by(&build).each_arch(|program| {
        assert_matches(&program.rewrite("shuffled", SHUFFLE).log.stdout, r"moved \d{4} of");
    });
}

#[test]
fn cgo_moves_both_languages_and_keeps_them_apart() {
    for flags in ["", "-buildmode=pie"] {
        Case::go("cgo", NEWEST_GO, flags, NATIVE).each_arch(|program| check_cycle(program, &["main.depth", "mix"]));
    }
}

#[test]
fn options_that_go_cannot_follow_leave_its_code_correct() {
    Case::go("runtime", NEWEST_GO, "", NATIVE).each_arch(|program| {
        program.train();
        let changes = "-icf=all -inline-all -icp=all -peepholes=all -remove-nops -shorten-instructions -use-old-text";
        program.rewrite("changed", &format!("-O -data=prof.fdata -split-copy-cold=0 {changes}"));
        program.rewrite("warm", "-O -data=prof.fdata -split-strategy=cdsplit -hugify");
        program.rewrite("hot-last", "-O -data=prof.fdata -split-strategy=cdsplit -hot-functions-at-end");
        program.shell("strip -o stripped warm");
        program.assert_behaves("stripped");
    });
}

#[test]
fn counts_are_exact_and_are_written_however_few_functions_count() {
    Case::go("runtime", NEWEST_GO, "", BOTH).each_arch(|program| {
        let profile = program.train_with(r"-funcs=main\.(step|main)");
        assert_eq!(profile.calls("main.main", "main.step"), 20_000);
    });
}

#[test]
fn pgo_needs_no_flag() {
    Case::go("runtime", NEWEST_GO, "-ldflags='-s -w'", NATIVE).each_arch(|program| {
        let log = program.shell("rbolt pgo original -o optimized -- {} train");
        assert_matches(&log.stdout, r"moved \d{3} of");
        program.assert_behaves("optimized");
    });
}

#[test]
fn what_is_not_supported_stays_and_is_explained() {
    let why = r"it was built by go1\.23\.6; rbolt supports go1.24, go1.25, go1.26 on x86-64 and AArch64";
    Case::go("runtime", NEWEST_GO, "-ldflags=-X=runtime.buildVersion=go1.23.6", NATIVE).each_arch(|program| {
        let log = program.rewrite("shuffled", SHUFFLE).log;
        assert_matches(&log.stdout, &format!("Go code stays where it is, because {why}"));
        assert_matches(&log.stdout, "moved 0 of");
        assert_matches(&program.rbolt("original -instrument -o instrumented").stdout, "no profile will be written");
        assert_matches(&program.rbolt("inspect original").stdout, why);
        assert_matches(&program.rbolt("pgo original -o optimized -- {}").stderr, why);
    });
}
