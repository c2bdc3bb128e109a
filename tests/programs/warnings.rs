//! A run that does less than its user meant says so, and claims no more than it did.

use serde_json::Value;

use crate::harness::{assert_matches, with_native};

#[test]
fn one_figure_says_how_much_of_the_profile_was_used() {
    with_native("plain", |program| {
        // A third of the samples fit. The rest are in a function that is gone, or beyond the end of one.
        program.write("samples", "no_lbr\n1 step 0 100\n1 gone 0 100\n1 main fffff 100\n");
        let log = program.rewrite("out", "-data=samples -O -json=json -report=page -min-coverage=33.33").log;
        assert_matches(&log.stdout, r"moved hold 33\.33% of the profile's counts");
        assert_matches(&log.stderr, r"^BOLT-WARNING: 66\.7% of the profile's counts fit nothing");
        assert_matches(&program.read("json"), r#""coverage_percent": 33\.33,"#);
        assert_matches(&program.read("page"), r"33\.33%</b>of the profile was used");
        assert_matches(&program.rbolt("inspect original -data=samples").stdout, r"Coverage: 33\.33%");
        let refused = program.rbolt("original -o refused -data=samples -O -min-coverage=33.34");
        assert_matches(&refused.stderr, r"^BOLT-ERROR: samples: its coverage is 33\.33%");

        program.write("samples", "no_lbr\n1 step 0 100\n1 gone 0 10\n");
        assert_eq!(program.rewrite("out", "-data=samples -O").log.stderr, "");
    });
}

#[test]
fn a_pattern_that_matches_no_function_is_named() {
    with_native("plain", |program| {
        let step = program.elf("original").symbol("step").start;
        program.write("utf-16", b"\xff\xfes\0t\0e\0p\0");
        for (flags, expected) in [
            ("-skip-funcs=step,stpe,st.*,at:0x1", "-skip-funcs: no function of original matches 'stpe', 'at:0x1';"),
            ("-skip-funcs-file=utf-16", "-skip-funcs: no function"),
            ("-funcs=main,a,b,c,d,e,f,g", "-funcs: .* 'e' or 2 more patterns;"),
            ("-print-cfg -print-only=mian", "-print-only: .* 'mian';"),
            ("-funcs-file=/dev/null", "/dev/null names no function"),
        ] {
            assert_matches(&program.rewrite("out", flags).log.stderr, &format!("^BOLT-WARNING: {expected}"));
        }
        assert_eq!(program.rewrite("out", &format!("-skip-funcs=step,st.*,at:{step:#x}")).log.stderr, "");
    });
}

#[test]
fn a_profile_that_no_flag_uses_gets_a_hint() {
    with_native("plain", |program| {
        program.train();
        assert_matches(&program.rewrite("out", "-data=prof.fdata").log.stderr, "^BOLT-WARNING: .*add -O");
        for flag in ["-O", "-reorder-blocks=ext-tsp", "-split-functions", "-inline-all", "-w=prof.yaml"] {
            assert_eq!(program.rewrite("out", &format!("-data=prof.fdata {flag}")).log.stderr, "", "{flag}");
        }
    });
}

#[test]
fn a_run_that_moves_nothing_says_why() {
    with_native("plain", |program| {
        program.shell(
            "echo '.globl _start; .type _start, @function; _start: call 1f; 1: pop %rax; ud2; .size _start, . - _start' >start.s
            $CC -nostdlib -static start.s -o pinned; strip pinned -o bare; echo '1 gone 0 1 gone 4 0 9' >other",
        );
        for (arguments, reason) in [
            ("bare", "the file has no symbols or unwind tables"),
            ("pinned", "no chosen function can move safely.*it calls into its own body"),
            ("original -O -data=other", "the profile has no counts"),
            ("original -skip-funcs=.*", "-funcs, -skip-funcs"),
        ] {
            let log = program.rbolt(&format!("{arguments} -o out")).expect_success(arguments);
            assert_matches(&log.stderr, &format!("^BOLT-WARNING: no function moved, because {reason}"));
        }
    });
}

#[test]
fn an_instrumented_file_is_not_called_verified() {
    with_native("plain", |program| {
        for (flags, code, structure) in
            [("-instrument -verify", false, true), ("-verify", true, true), ("-lite", false, false)]
        {
            let log = program.shell(&format!("rbolt original -o out -json=json -report=page {flags}"));
            let json: Value = serde_json::from_str(&program.read("json")).unwrap();
            assert!(json["verified"] == code && json["verified_structure"] == structure, "{flags}: {json}");
            assert_eq!(program.read("page").contains("has been verified"), code, "{flags}");
            assert_eq!(log.stdout.contains(", verified)"), code, "{flags}");
        }
    });
}
