//! Running the result: how `rbolt pgo` and `rbolt bisect` find the functions whose moving breaks a command.

use object::{Object, ObjectSection};
use serde_json::Value;

use crate::harness::{Arch, Case, Program, assert_matches};

/// `./check PROGRAM CHECKSUM...` passes if the program prints what the original does. It adds a line to `runs`.
const CHECK: &str = r#"#!/bin/sh
echo >>runs; echo from-stdout; echo from-stderr >&2
program=$1; shift
[ "$("$program" "$@")" = "$($LAUNCHER ./reference "$@")" ]
"#;

/// Builds `bisect/checksums.c` with this many more functions.
fn with_checksums(arches: &[Arch], fillers: usize, test: impl Fn(&Program)) {
    let build = format!(
        r#"{{ seq {fillers} | sed 's/.*/long filler&(long x) {{ return x % 7 ? x + & : x; }}/'
              echo 'long run_fillers(long x) {{'; seq {fillers} | sed 's/.*/x = filler&(x);/'; echo 'return x; }}'
           }} >fillers.h
           $CC -O0 -I. $SRC/../bisect/checksums.c -o prog -Wl,--emit-relocs; cp prog reference"#
    );
    Case { arches: arches.into(), ..Case::load("plain").built_by(&build) }.each_arch(|program| {
        program.write("check.txt", CHECK.replace("$LAUNCHER", &program.arch.launcher().join(" ")));
        program.shell("install check.txt check");
        test(program);
    });
}

fn with_small_program(test: impl Fn(&Program)) {
    with_checksums(&[Arch::X86_64], 8, test);
}

fn runs(program: &Program) -> usize {
    program.read("runs").lines().count()
}

fn json(program: &Program) -> Value {
    serde_json::from_str(&program.read("report.json")).unwrap()
}

fn culprits(program: &Program) -> Vec<String> {
    json(program)["culprits"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

#[test]
fn pgo_recovers_from_a_checksum_among_thousands_of_functions_in_few_runs() {
    const FILLERS: usize = 3000;
    with_checksums(&[Arch::X86_64], FILLERS, |program| {
        let log = program.shell("rbolt pgo original -o out -json=report.json -- ./check {} first");
        assert_matches(&log.stderr, "^BOLT-WARNING: first at 0x.* is left as it is, because the command fails when");
        assert_eq!(culprits(program), ["first"]);
        assert!(json(program)["moved"].as_u64().unwrap() > FILLERS as u64 && json(program)["tested"] == true);
        // Besides bisecting: 2 runs to train, 3 to start the search, 5 to confirm, and 2 on the mended files.
        assert!(runs(program) <= FILLERS.ilog2() as usize + 1 + 12, "{} runs", runs(program));
        assert_eq!(log.stdout.matches("from-stdout").count(), 1);
        assert_eq!(log.stderr.matches("from-stderr").count(), 1);
        program.shell("./check ./out first");
    });
}

#[test]
fn two_culprits_are_found_on_every_target() {
    with_checksums(&Case::load("plain").arches, 8, |program| {
        let runner = program.arch.launcher().join(" ");
        program.shell(&format!(
            r#"rbolt pgo original -o out -runner='{runner}' -json=report.json -- ./check {{}} first second
               [[ $({runner} ./out first second) == "$({runner} ./reference first second)" ]]"#
        ));
        assert_eq!(culprits(program), ["first", "second/1"]);
    });
}

#[test]
fn when_only_the_counting_binary_fails_its_counts_are_discarded() {
    with_small_program(|program| {
        program.shell("rbolt pgo original -o out -json=report.json -keep-profile=kept.fdata -- ./check {} idle");
        assert_eq!(culprits(program), ["idle"]);
        assert_matches(&program.read("kept.fdata"), r"^1 main \w+ 1 tally 0 0 100$");
        program.shell("rbolt original -o plain -O -data=kept.fdata; ./check ./plain idle; ./check ./out idle");

        // A build system would keep the profile alone, and then not know what to skip.
        let only_profile = "rbolt pgo original -o /dev/null -keep-profile=only.yaml";
        let log = program.shell(&format!("! {only_profile} -- ./check {{}} idle"));
        assert_matches(&log.stderr, "^BOLT-ERROR: every rewrite of original needs -skip-funcs=idle, ");
        program.shell(&format!("test ! -e only.yaml; {only_profile} -skip-funcs=idle -- ./check {{}} idle"));
    });
}

#[test]
fn a_function_that_is_only_patched_is_found_before_the_input_is_replaced() {
    with_small_program(|program| {
        // Training checks nothing, so the optimized file is the first to fail.
        program.shell(
            "cp original app; cp original other; mkdir profiles
             rbolt pgo other app -o other -o app -stand-in -json=reports.json -- \
               sh -c './other; if [ -e runs ]; then ./check ./app dormant; else ./check ./app; fi' 2>log
             grep 'dormant at 0x.* in app is left as it is, because the command fails when it is patched' log
             [[ $(grep -c 'left as it is' log) == 1 ]]
             ./check ./app dormant; rbolt verify original app; rbolt verify original other",
        );
    });
}

#[test]
fn a_hang_is_a_failure_and_leaves_no_process() {
    with_small_program(|program| {
        // To keep the test short, only the first failure is a hang.
        let hang = r#"[ ! -e sleeper ] || exit 1; trap "" TERM; sleep 100 & echo $! >sleeper; wait"#;
        for (flags, checksum) in [("", "${trained:+first}"), ("-time-limit=3", "first")] {
            let log = program.shell(&format!(
                r#"rm -f runs sleeper
                   rbolt pgo original -o out -json=report.json {flags} -- \
                     sh -c '[ ! -e runs ] || trained=1; ./check {{}} {checksum} || {{ {hang}; }}'
                   if grep '^State:.[^Z]' /proc/$(<sleeper)/status; then exit 1; fi"#
            ));
            assert_matches(&log.stderr, r"the command fails with the \w+ file \(still running after");
            assert_eq!(culprits(program), ["first"]);
        }
    });
}

#[test]
fn a_command_that_cannot_be_repeated_or_is_flaky_blames_nothing() {
    with_small_program(|program| {
        for (feed, command, expected) in [
            ("", "mkdir once && ./check {}", "the command cannot be repeated: it now fails with the original too, "),
            ("echo word |", "read word && ./check {}", "cannot be repeated: .* a pipe cannot be read twice"),
            ("", "./check {} && [ $(($(wc -l <runs) % 2)) = 1 ]", "the command is flaky"),
        ] {
            let script =
                format!("rm -f runs out; {feed} rbolt pgo original -o out -json=report.json -- sh -c '{command}'");
            assert_matches(&program.shell(&script).stderr, expected);
            assert!(culprits(program).is_empty() && json(program)["tested"] == false);
            program.assert_behaves("out");
        }
    });
}

#[test]
fn every_run_reads_a_file_on_standard_input_from_the_same_place() {
    with_small_program(|program| {
        program.shell(
            r#"printf 'header\nfirst\n' >input
               { read -r _; rbolt pgo original -o out -json=report.json -- sh -c 'read word && ./check {} $word'; } <input"#,
        );
        assert_eq!(culprits(program), ["first"]);
    });
}

#[test]
fn a_failure_with_nothing_moved_is_an_error_that_suggests_standing_in() {
    with_small_program(|program| {
        let command = r#"sh -c '{} && test -e "$(dirname "$(realpath {})")/reference"'"#;
        let log = program.shell(&format!("! rbolt pgo original -o out -- {command}"));
        assert_matches(&log.stderr, "^BOLT-ERROR: .* even when no function moves, .* try -stand-in$");
        program.shell(&format!("test ! -e out; rbolt pgo original -o out -stand-in -- {command}"));
    });
}

#[test]
fn the_command_runs_twice_or_with_no_rerun_once() {
    with_small_program(|program| {
        program.shell("rbolt pgo original -o out -- ./check {}");
        assert_eq!(runs(program), 2);
        program.shell("rm runs; rbolt pgo original -o out -no-rerun -json=report.json -- ./check {}");
        assert!(runs(program) == 1 && json(program)["tested"] == false);
        let log = program.shell("rm runs; ! rbolt pgo original -o out -no-rerun -- ./check {} first");
        assert_matches(&log.stderr, r"^BOLT-ERROR: training failed \(exit status: 1\)");
        assert_eq!(runs(program), 1);
    });
}

#[test]
fn the_flag_that_bisect_prints_selects_the_culprits_alone_whatever_their_names() {
    with_small_program(|program| {
        // `filler1` gets a name that the culprit's would also match if it were taken as it is.
        program.shell(
            r#"objcopy --redefine-sym "first=a.b,c'\$(d) "$'\xff' --redefine-sym 'filler1=aXb' original odd
               objcopy --redefine-sym filler1=second --localize-symbol=second original namesakes
               objcopy --redefine-sym filler1=second/1 original collision
               strip original -o stripped"#,
        );
        for (file, flags, expected) in [
            ("original", "-instrument -instrumentation-file=counts", "=first,second/1$"),
            ("odd", "-lite=0", r"='a\\\.b\\x2cc\\x27.*,second/1'$"),
            ("namesakes", "-lite=0", "=first,second/2$"),
            ("collision", "-lite=0", "=first,at:0x[0-9a-f]+$"),
            ("stripped", "-lite=0 -reorder-blocks=reverse", "=__BOLT_FDE_FUNCat[0-9a-f]+,__BOLT_FDE_FUNCat[0-9a-f]+$"),
        ] {
            let flags = format!("{flags} -bolt-info=0");
            let flag = program.shell(&format!("rbolt bisect {file} {flags} -o found -- ./check {{}} first second"));
            assert_matches(&flag.stdout, &format!("^-skip-funcs{expected}"));
            program.shell(&format!(
                "rbolt {file} {flags} -o pasted {} cmp found pasted; ./check ./pasted first second",
                flag.stdout
            ));
        }
    });
}

#[test]
fn bisect_says_when_there_is_nothing_to_search_for() {
    with_small_program(|program| {
        let log = program.shell("rbolt bisect original -- ./check {}");
        assert!(log.stdout.is_empty() && log.stderr.contains("no function needs to be skipped"), "{log}");
        for (arguments, expected) in [
            ("original", "no command to test with"),
            ("original -- ./original", "the command would never get the rewritten file"),
            ("original -- false {}", "the command fails with the original"),
        ] {
            let log = program.shell(&format!("! rbolt bisect {arguments}"));
            assert_matches(&log.stderr, &format!("^BOLT-ERROR: {expected}"));
        }
    });
}

#[test]
fn a_skipped_function_keeps_every_byte() {
    with_checksums(&Case::load("plain").arches, 8, |program| {
        // `main` calls functions that move, and takes the addresses of others.
        let main = program.elf("original").symbol("main");
        let bytes = |file: &str| {
            let elf = program.elf(file);
            let parsed = object::File::parse(elf.bytes.as_slice()).unwrap();
            let mut found =
                parsed.sections().filter_map(|it| it.data_range(main.start, main.end - main.start).unwrap());
            found.next().unwrap().to_vec()
        };
        for flags in ["-lite=0", "-lite=0 -use-old-text -icf=all", "-instrument -instrumentation-file=counts"] {
            let output = program.rewrite("out", &format!("{flags} -skip-funcs=main"));
            assert!(program.has_moved("step", &output) && bytes("out") == bytes("original"), "{flags}");
        }
    });
}
