//! `rbolt pgo`, as a newcomer uses it.

use crate::harness::{Arch, Case, Program, assert_matches, with_native, with_program};

#[track_caller]
fn assert_optimized(program: &Program, file: &str) {
    program.assert_behaves(file);
    program.rbolt(&format!("verify original {file}")).expect_success("verify");
    assert_ne!(program.elf(file).symbol("step").start, program.elf("original").symbol("step").start);
}

#[test]
fn one_command_optimizes_a_program_for_any_target() {
    with_program("plain", |program| {
        let runner = program.arch.launcher().join(" ");
        let script = format!(
            "rbolt pgo original -o out -runner='{runner}' -keep-profile=kept.fdata -- sh -c '{{}} train; {{}} train'"
        );
        assert_matches(&program.shell(&script).stdout, r"^BOLT-INFO: wrote out \(.*, verified\)$");
        assert_optimized(program, "out");
        assert_matches(&program.read("kept.fdata"), r"^1 main \w+ 1 step 0 0 2000$");
    });
}

#[test]
fn training_that_fails_is_interrupted_or_misses_the_binary_leaves_nothing() {
    with_native("plain", |program| {
        let before = program.shell("mkdir tmp; cksum original; ls -A . tmp").stdout;
        for (command, expected) in [
            ("true", "training never ran original; "),
            ("sh -c '{} train; exit 3'", r"training failed \(exit status: 3\)"),
            ("sh -c '{} train; kill -INT $PPID; exec sleep 60'", "training was interrupted"),
            ("./absent", "training cannot start ./absent"),
        ] {
            for flags in ["", "-stand-in"] {
                let script =
                    format!("! TMPDIR=$PWD/tmp rbolt pgo original -o out -keep-profile=p {flags} -- {command}");
                assert_matches(&program.shell(&script).stderr, &format!("^BOLT-ERROR: {expected}"));
                assert_eq!(program.shell("cksum original; ls -A . tmp").stdout, before);
            }
        }
        // Here rbolt cannot clean up, and its guard does.
        program.shell(
            "TMPDIR=$PWD/tmp rbolt pgo original -o out -stand-in -- sh -c 'kill -KILL $PPID' || true
             until [[ -z $(ls -A tmp) ]]; do sleep 0.05; done",
        );
        assert_eq!(program.shell("cksum original; ls -A . tmp").stdout, before);
    });
}

#[test]
fn a_program_and_its_library_are_trained_in_their_own_places() {
    let build = r#"echo 'int twice(int n) { return 2 * n; }' | $CC -O0 -fPIC -shared -xc - -o 'lib $one.so'
        echo 'int twice(int), puts(const char *); int main(void) { return puts("ran") < twice(0); }' >main.c
        $CC -O2 main.c './lib $one.so' -o prog"#;
    Case { arches: vec![Arch::X86_64], ..Case::load("plain").built_by(build) }.each_arch(|program| {
        program.shell(
            r#"mkdir fast profiles; inodes=$(ls -i original lib*)
               rbolt pgo original 'lib $one.so' -o fast -stand-in -keep-profile=profiles -- sh -c './original && test -e {2}'
               [[ $(ls -i original lib*) == "$inodes" ]]
               rbolt verify 'lib $one.so' fast/lib*; grep twice profiles/lib*.yaml; grep main profiles/original.yaml
               cd fast; ./original"#,
        );
    });
}

#[test]
fn live_perf_can_take_the_place_of_counters() {
    with_native("lukewarm", |program| {
        program.require_perf();
        let log = program.rbolt("pgo original -o out -perf -- {}");
        assert_matches(&log.expect_success("pgo").stdout, r"^BOLT-INFO: read [1-9]\d* samples");
        program.assert_behaves("out");
        let untimed = program.rbolt("pgo original -o out -perf -time -- ./original").expect_success("pgo");
        assert_matches(&untimed.stderr, "the command cannot be timed with the output");
        assert_matches(&program.rbolt("pgo original -o out -perf -- true").stderr, "training never ran original");
    });
}
