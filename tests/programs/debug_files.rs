//! A stripped input's separate debug file is found and used, and the output gets one of its own.

use fastrand::Rng;

use crate::debug_info::{NATIVE, places, session_without_entry_values as session, with_build};
use crate::harness::{Arch, Outcome, Program, assert_matches};

/// Makes `app` and `app.dbg` of `original`, as most packagers do.
pub const DIVIDE: &str = "${CROSS}objcopy --only-keep-debug original app.dbg
                          ${CROSS}objcopy -S --add-gnu-debuglink=app.dbg original app";
const TRAIN: &str = "rbolt app -instrument -instrumentation-file=app.fdata -o counting; ./counting >/dev/null 2>&1";
/// Sets `$place` to where `app`'s debug file belongs under the folder `symbols`.
const BY_ID: &str = "id=$(readelf -n app | awk '/Build ID/ { print $3 }')
                     place=symbols/.build-id/${id:0:2}/${id:2}.debug; mkdir -p $(dirname $place)";

fn with_stripped(test: impl Fn(&Program)) {
    with_build(NATIVE, "$CXX -g -Wl,--build-id", "", |program| {
        program.shell(&format!("{DIVIDE}; {TRAIN}"));
        test(program);
    });
}

#[track_caller]
fn optimize(program: &Program, flags: &str) -> Outcome {
    program.rbolt(format!("app -o fast -O -data=app.fdata -verify {flags}").trim_end()).expect_success("rbolt")
}

#[track_caller]
fn assert_described(program: &Program, log: &Outcome) {
    assert_eq!(log.stderr, "");
    assert_matches(&log.stdout, r"verified the source lines of [1-9]\d+");
    assert_eq!(session(program, "fast"), session(program, "original"));
    program.assert_behaves("fast");
}

#[test]
fn the_output_stays_stripped_and_gets_a_debug_file() {
    let ways = [
        ("-Wl,--build-id", DIVIDE.to_owned()),
        ("-Wl,--build-id=none", format!("{DIVIDE}; mkdir .debug; mv app.dbg .debug")),
        ("-Wl,--build-id", DIVIDE.replace("--only-keep-debug", "--only-keep-debug --compress-debug-sections")),
        ("-Wl,--build-id", DIVIDE.replace("-S", "-g")),
        ("-Wl,--build-id", "eu-strip original -f app.dbg -o app".into()),
        ("-Wl,--build-id", "llvm-objcopy-22 -S --add-gnu-debuglink=original original app".into()),
        ("-static", DIVIDE.to_owned()),
    ];
    for (flags, divide) in ways {
        let relink = if flags == "-static" { "$CXX -static main.o other.o -o prog" } else { "" };
        with_build(NATIVE, &format!("$CXX -g {}", flags.replace("-static", "")), relink, |program| {
            program.shell(&format!("{divide}; {TRAIN}"));
            assert_described(program, &optimize(program, ""));
            for name in [".symtab", ".debug_info"] {
                let has = |file| program.elf(file).find_section(name).is_some();
                assert_eq!(has("fast"), has("app"), "{name} after {divide}");
            }
            assert!(program.elf("fast.debug").find_symbol("process.org.0").is_some());
            let verdict = program.rbolt("verify app fast").expect_success("rbolt verify");
            assert_matches(&verdict.stdout, r"verified the source lines of [1-9]\d+");
            // objcopy computes the checksum afresh.
            program.shell("objcopy -R .gnu_debuglink fast bare; objcopy --add-gnu-debuglink=fast.debug bare");
            assert_eq!(
                program.elf("bare").section_bytes(".gnu_debuglink"),
                program.elf("fast").section_bytes(".gnu_debuglink")
            );
            let complaints = |file| program.shell(&format!("readelf -hlnSsW {file} >/dev/null")).stderr;
            program.shell("objcopy --only-keep-debug original usual");
            assert_eq!(complaints("fast.debug"), complaints("usual"));
        });
    }
}

#[test]
fn symbolizers_read_the_debug_file_on_every_target() {
    with_build(&[Arch::X86_64, Arch::AArch64, Arch::RiscV64], "$CXX -g -Wl,--build-id", "", |program| {
        program.train_with("");
        program.shell(&format!("{DIVIDE}; cp prof.fdata app.fdata"));
        assert_eq!(optimize(program, "").stderr, "");
        assert_eq!(program.elf("fast").build_id(), program.elf("fast.debug").build_id());
        program.shell("eu-unstrip fast fast.debug -o joined; chmod +x joined");
        for reader in ["llvm-addr2line-22", "${CROSS}addr2line"] {
            let expected = places(program, reader, "original");
            assert_matches(&expected, "main.cpp:12");
            assert_eq!(places(program, reader, "fast"), expected, "by {reader}");
            assert_eq!(places(program, reader, "joined"), expected, "by {reader}");
        }
    });
}

#[test]
fn flags_say_where_debug_files_are() {
    with_stripped(|program| {
        program.shell(&format!("{BY_ID}; cp app.dbg $place; mv app.dbg elsewhere"));
        assert_matches(&optimize(program, "").stderr, "link to a separate debug file has been removed");
        assert_described(program, &optimize(program, "-debug-file=elsewhere"));
        assert_described(program, &optimize(program, "-debug-file-directory=none -debug-file-directory=symbols"));

        program.shell("rm fast.debug; mv elsewhere app.dbg; mkdir .debug");
        assert_described(program, &optimize(program, "-debug-file-output=.debug/other"));
        assert!(!optimize(program, "-find-debug-file=0").stdout.contains("app.dbg"));
        assert_eq!(optimize(program, "-update-debug-sections=0").stderr, "");
        assert_matches(&program.shell("rbolt app -o fast").stderr, "no debug file.*-update-debug-sections writes one");
        assert!(
            program.elf("fast").find_section(".gnu_debuglink").is_none() && !program.files().contains("fast.debug")
        );
    });
}

#[test]
fn the_debug_file_of_the_input_is_replaced_only_along_with_the_input() {
    with_stripped(|program| {
        for flags in ["-o app.dbg", "-o fast -O -debug-file-output=app.dbg", "-o fast -json=app.dbg"] {
            assert_matches(&program.rbolt(&format!("app {flags}")).stderr, "would overwrite the debug file");
        }
        program.shell("cp app.dbg fast.debug");
        assert_described(program, &optimize(program, "-debug-file=fast.debug"));
        program.shell(
            "cmp app.dbg fast.debug; rm fast.new.debug; objcopy -S --add-gnu-debuglink=fast.debug original fast",
        );
        assert_described(program, &program.shell("rbolt fast -o fast -O -data=app.fdata -verify"));
        assert!(!program.files().contains("fast.new.debug"));
    });
}

#[test]
fn profiles_and_patterns_apply_with_and_without_the_debug_file() {
    with_stripped(|program| {
        program.shell(
            "mv app.fdata named.fdata; rbolt app -data=named.fdata -w named.yaml -o /dev/null
             rbolt app -find-debug-file=0 -instrument -instrumentation-file=bare.fdata -o counting; ./counting
             rbolt app -find-debug-file=0 -data=bare.fdata -w bare.yaml -o /dev/null",
        );
        assert_matches(&program.read("named.fdata"), " process@0x");
        assert_matches(&program.read("bare.fdata"), " __BOLT_FDE_FUNCat");
        for profile in ["named.fdata", "named.yaml", "bare.fdata", "bare.yaml"] {
            for input in ["app", "app -find-debug-file=0", "original"] {
                program.shell(&format!("rbolt {input} -o fast -O -data={profile} -min-coverage=99 -max-stale=1"));
            }
        }

        // A recording of an output leads back to the same names.
        program.shell("rbolt app -o fast -O -data=named.fdata -enable-bat");
        program.write("samples", format!("S {:x} 50\n", program.elf("fast.debug").symbol("process").start));
        for format in ["fdata", "yaml"] {
            program.shell(&format!("rbolt perf2bolt fast -pa -p samples -profile-format={format} -o sampled"));
            assert_matches(&program.read("sampled"), r"process@0x[0-9a-f]+['\s]");
            for input in ["app", "app -find-debug-file=0"] {
                program.shell(&format!("rbolt {input} -o again -O -data=sampled -min-coverage=99 -max-stale=1"));
            }
        }

        let process = program.elf("original").symbol("process");
        for name in ["process".into(), format!("__BOLT_FDE_FUNCat{:x}", process.start)] {
            assert_eq!(program.shell(&format!("rbolt app -o fast -O -data=bare.fdata -skip-funcs={name}")).stderr, "");
            assert_eq!(program.elf("fast.debug").symbol("process"), process);
        }
        program.shell("rbolt app -o fast -O -data=bare.fdata -report=page.html");
        assert!(program.read("page.html").contains("process") && !program.read("page.html").contains("FDE_FUNC"));
    });
}

#[test]
fn a_wrong_or_damaged_debug_file_fails_the_run_only_if_it_was_named() {
    for id in ["sha1", "none"] {
        with_build(NATIVE, &format!("$CXX -g -Wl,--build-id={id}"), "", |program| {
            program.shell(&format!("{DIVIDE}; {TRAIN}; mv app.dbg right"));
            let other = format!("$CXX -g -O1 -Wl,--build-id={id} $SRC/main.cpp $SRC/other.cpp -o app.dbg");
            for (spoil, reason) in
                [(&other[..], "is not the debug file of app"), ("head -c 3000 right >app.dbg", "damaged")]
            {
                program.shell(spoil);
                assert_matches(&optimize(program, "").stderr, &format!("not used: app.dbg: it.*{reason}"));
                assert!(!program.files().contains("fast.debug"));
                let named = program.rbolt("app -o fast -debug-file=app.dbg");
                assert_matches(&named.stderr, &format!("^BOLT-ERROR: app.dbg: it.*{reason}"));
            }
        });
    }
}

#[test]
fn no_damage_to_a_debug_file_fails_the_run() {
    with_stripped(|program| {
        let (whole, mut rng) = (program.elf("app.dbg").bytes, Rng::with_seed(18));
        for round in 0..200 {
            // The symbols and the section headers come last.
            let (mut bytes, start) = (whole.clone(), if round % 2 == 0 { 0 } else { whole.len() - 5000 });
            (0..4).for_each(|_| bytes[rng.usize(start..whole.len())] = [0, 0xff, rng.u8(..)][rng.usize(..3)]);
            program.write("app.dbg", bytes);
            program.rbolt("app -o fast -O -lite=0 -data=app.fdata").expect_success(&format!("round {round}"));
            program.assert_behaves("fast");
        }
    });
}

#[test]
fn a_debug_file_whose_update_fails_verification_is_left_out() {
    with_stripped(|program| {
        let (mut whole, mut rng) = (program.elf("app.dbg"), Rng::with_seed(18));
        let start = whole.section_header(".debug_line").sh_offset.get(object::LittleEndian) as usize;
        let lines = start..start + whole.section_bytes(".debug_line").len();
        // Most damage is either refused by rbolt's reader, or read alike by the verifier's.
        let fails_verification = |_: &u32| {
            let mut bytes = whole.bytes.clone();
            (0..2).for_each(|_| bytes[rng.usize(lines.clone())] = rng.u8(..));
            program.write("app.dbg", bytes);
            program.shell("rm -f fast.debug");
            optimize(program, "-lite=0").stderr.contains("app.dbg, whose update fails verification")
        };
        assert!((0..1000).find(fails_verification).is_some());
        assert!(
            program.elf("fast").find_section(".gnu_debuglink").is_none() && !program.files().contains("fast.debug")
        );
        program.assert_behaves("fast");
        let named = program.rbolt("app -o fast -O -data=app.fdata -verify -lite=0 -debug-file=app.dbg");
        assert_matches(&named.stderr, "^BOLT-ERROR: .*its debug information is wrong");
    });
}

#[test]
fn the_file_that_dwz_shares_is_found_from_the_new_debug_file() {
    for dwz in ["-m shared/common -r", "-m shared/common -M $PWD/shared/common", "-5 -m shared/common -r"] {
        with_build(NATIVE, "$CXX -g -Wl,--build-id", "", |program| {
            program.shell(&format!("{DIVIDE}; {TRAIN}; mkdir shared out; cp app.dbg twin; dwz {dwz} app.dbg twin"));
            program.shell("objcopy -S --add-gnu-debuglink=app.dbg original app");
            let log = program.shell("rbolt app -o out/fast -O -data=app.fdata -verify -inline-all");
            assert_eq!(log.stderr, "");
            assert_matches(&log.stdout, "[1-9] calls were inlined");
            // gdb 13 does not read DWARF 5's form of the link.
            if !dwz.starts_with("-5") {
                assert_eq!(session(program, "out/fast"), session(program, "original"), "{dwz}");
            }
            assert_matches(
                &program.shell("rbolt verify app out/fast").stdout,
                r"verified the source lines of [1-9]\d+",
            );
            program.shell("rm shared/common");
            assert_matches(&optimize(program, "").stderr, "refers to .*shared/common, which is missing");
        });
    }
}

#[test]
fn pgo_writes_debug_files_only_for_its_outputs_and_keeps_the_shape_of_a_tree() {
    with_stripped(|program| {
        let log = program.shell("mkdir away; mv app.dbg away; rbolt pgo app -o fast -debug-file=away/app.dbg -- {}");
        assert_eq!(session(program, "fast"), session(program, "original"));
        assert_matches(&log.stdout, "using the separate debug file away/app.dbg");

        program.shell(
            "mkdir -p tree/.debug tree/app-1.dist-info; cp app tree; cp away/app.dbg tree/.debug
             printf 'app,,\\n.debug/app.dbg,,\\n' >tree/app-1.dist-info/RECORD
             (cd tree; python3 -m zipfile -c ../app-1.whl app .debug app-1.dist-info)
             rbolt pgo tree -o out -- {}/app; diff <(cd tree; find | sort) <(cd out; find | sort)
             rbolt pgo app-1.whl -o new.whl -- {}/app; python3 -m zipfile -e new.whl unpacked; chmod +x unpacked/app
             diff <(cd tree; find | sort) <(cd unpacked; find | sort); cmp away/app.dbg tree/.debug/app.dbg",
        );
        for file in ["out/app", "unpacked/app"] {
            assert_ne!(program.elf(file).build_id(), program.elf("app").build_id());
            assert_eq!(session(program, file), session(program, "original"));
        }
        assert_matches(&program.read("unpacked/app-1.dist-info/RECORD"), "^.debug/app.dbg,sha256=");

        let log = program.shell(&format!(
            "{BY_ID}; mv tree/.debug/app.dbg $place; rm -r out
             rbolt pgo tree -o out -debug-file-directory=symbols -- {{}}/app
             diff <(cd tree; find | sort) <(cd out; find | sort)"
        ));
        assert_matches(&log.stderr, "app: the output has no debug file");
    });
}
