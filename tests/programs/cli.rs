//! llvm-bolt's command-line syntax, as build scripts use it.

use crate::harness::{Program, assert_matches, with_program};

/// The new code that a whole command line makes. The rest of the file records how the flags were spelled.
#[track_caller]
fn code(program: &Program, arguments: &str) -> Vec<u8> {
    program.shell("rm -f out");
    program.rbolt(arguments).expect_success(arguments);
    program.elf("out").section_bytes(".text").to_vec()
}

#[test]
fn spellings_of_one_command_agree() {
    with_program("plain", |program| {
        let expected = code(program, "original -o out -reorder-blocks=reverse");
        assert_ne!(expected, code(program, "original -o out"));
        program.write("outer.rsp", "'original'\n@inner.rsp");
        program.write("inner.rsp", "-o \"out\"\t-reorder-blocks=reverse\n");
        for arguments in [
            "original --o=out --reorder-blocks=reverse",
            "-reorder-blocks reverse original -o=out",
            "-o out --reorder-blocks reverse -- original",
            "original -o ignored -o out -reorder-blocks=none -reorder-blocks=reverse",
            "original -o out -reorder-blocks=reverse -data= -thread-count=0x2",
            "original ignored -o out -reorder-blocks=reverse",
            // clang's build passes an empty argument.
            "original  -o out -reorder-blocks=reverse",
            "@outer.rsp",
        ] {
            assert!(code(program, arguments) == expected, "{arguments}");
        }
    });
}

#[test]
fn a_boolean_takes_its_value_only_after_an_equals_sign() {
    with_program("plain", |program| {
        let prints = |flag| program.rewrite("out", flag).log.stdout.contains("step");
        for on in ["-print-cfg", "-print-cfg=", "-print-cfg=1", "-print-cfg=true", "-print-cfg=TRUE", "-print-cfg 0"] {
            assert!(prints(on), "{on}");
        }
        for off in ["-print-cfg=0", "-print-cfg=false", "-print-cfg=False", "-print-cfg -print-cfg=0"] {
            assert!(!prints(off), "{off}");
        }
    });
}

#[test]
fn lists_accumulate() {
    with_program("plain", |program| {
        let output = program.rewrite("out", "-skip-funcs=step -skip-funcs=rare");
        assert_eq!(["main", "step", "rare"].map(|function| program.has_moved(function, &output)), [true, false, false]);
    });
}

#[test]
fn wrong_command_lines_fail() {
    with_program("plain", |program| {
        for arguments in [
            "original",
            "-o out",
            "original -o",
            "original -oout",
            "original second third -o out",
            "original -o out ---lite",
            "original -o out -lit",
            "original -o out -no-lite",
            "original -o out -lite=yes",
            "original -o out -v1",
            "original -o out -reorder-blocks=REVERSE",
            "original -o out -thread-count=-1",
            "original -o out -funcs=main -skip-funcs=step",
        ] {
            let outcome = program.rbolt(arguments);
            assert!(outcome.status.code() == Some(1) && !outcome.stderr.is_empty(), "{arguments}: {outcome}");
            assert!(!program.path("out").exists(), "{arguments}");
        }
    });
}

#[test]
fn a_flag_that_does_nothing_yet_is_accepted_with_a_warning() {
    with_program("plain", |program| {
        let log = program.rewrite("out", "-frame-opt=hot").log;
        assert_matches(&log.stderr, "^BOLT-WARNING: .*-frame-opt=hot");
    });
}

#[test]
fn help_and_version_go_to_stdout() {
    with_program("plain", |program| {
        for dashes in ["-", "--"] {
            let help = program.rbolt(&format!("{dashes}help")).expect_success("help").stdout;
            for flag in ["-instrument", "-data", "-reorder-blocks", "-split-functions", "-dyno-stats"] {
                assert_matches(&help, flag);
            }
            let version = program.rbolt(&format!("{dashes}version")).expect_success("version").stdout;
            assert!(version.contains(env!("CARGO_PKG_VERSION")), "{version}");
        }
    });
}

#[test]
fn thresholds_leave_the_least_called_functions_in_place() {
    with_program("layout", |program| {
        program.train();
        let moved = |flags: &str| {
            let output = program.rewrite("out", &format!("-data=prof.fdata {flags}"));
            ["never_trained", "called_once", "choose", "hot_callee"].map(|it| program.has_moved(it, &output))
        };
        assert_eq!(moved("-lite -lite-threshold-count=2000"), [false, false, false, true]);
        assert_eq!(moved("-lite -lite-threshold-pct=75")[..2], [false, false]);
        assert_eq!(moved("-lite"), [false, true, true, true]);
        assert_eq!(moved("-strict"), [true; 4]);
    });
}

#[test]
fn the_note_the_symbols_and_the_log_go_where_they_are_told() {
    with_program("plain", |program| {
        program.train();
        let marked = program.rewrite("out", "-bolt-id=nightly-7").elf;
        assert!(String::from_utf8_lossy(marked.section_bytes(".note.bolt_info")).contains("nightly-7"));

        let flags =
            "-bolt-info=0 -remove-symtab -log-file=log -data=prof.fdata -print-cache-metrics -print-profile-stats";
        let bare = program.rewrite("out", flags);
        assert_eq!([".note.bolt_info", ".symtab", ".strtab"].map(|it| bare.elf.find_section(it)), [None, None, None]);
        assert_eq!((&*bare.log.stdout, &*bare.log.stderr), ("", ""));
        assert_matches(&program.read("log"), r"of execution, 1000 calls, \d+ of \d+ blocks ran: step$");
        assert_matches(&program.read("log"), r"all of execution lay in [1-9]\d* cache lines, and now lies in [1-9]");
        assert_matches(&program.rbolt("out -o again -log-file=log").stderr, "already been rewritten");
    });
}
