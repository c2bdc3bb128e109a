//! Debuggers, symbolizers and profilers say of moved code what they said of the original.

use fastrand::Rng;
use regex::Regex;

use crate::harness::{Arch, Case, OPTIMIZE, Program, Rewritten, assert_matches};

const UPDATE: &str = "-update-debug-sections";

/// Runs `test` on the `debugging` case, compiled by `compiler` and then changed by the shell commands in `then`.
pub fn with_build(arches: &[Arch], compiler: &str, then: &str, test: impl Fn(&Program)) {
    let link = "-fPIE -pie -Wl,--emit-relocs";
    let script = format!(
        "{compiler} -O2 -fPIE -c $SRC/main.cpp $SRC/other.cpp; {compiler} -O2 {link} main.o other.o -o prog; {then}"
    );
    Case { arches: arches.to_vec(), ..Case::load("debugging").built_by(&script) }.each_arch(test);
}

fn optimize(program: &Program, flags: &str) -> Rewritten {
    program.train_with("");
    let output = program.rewrite("output", format!("{OPTIMIZE} {UPDATE} {flags}").trim_end());
    assert!(!output.log.stderr.contains("debug info"), "{}", output.log);
    output
}

/// What a symbolizer says of each address that the program prints.
pub fn places(program: &Program, reader: &str, file: &str) -> String {
    program.write("addresses", program.run(file, &[]).stderr);
    // Both name a RISC-V function by the nearest assembler's label, and the output has none of those.
    let names = if program.arch == Arch::RiscV64 { "" } else { "-f" };
    let text = program.shell(&format!("{reader} {names} -i -e {file} < addresses")).stdout;
    Regex::new(r"\.cold(\.\d+)?").unwrap().replace_all(&text, "").into_owned()
}

#[track_caller]
fn assert_same_places(program: &Program, readers: &[&str], file: &str) {
    for reader in readers {
        let expected = places(program, reader, "original");
        assert_matches(&expected, r"main.cpp:12.*\n(.*outer.*\n)?.*main.cpp:17");
        assert_eq!(places(program, reader, file), expected, "by {reader}");
    }
    // LLVM's checker never ends on a call site inside a lexical block, as gcc writes them.
    if !program.case.build[0].starts_with("$CLANG") {
        return;
    }
    let errors = |file| {
        program
            .shell(&format!("llvm-dwarfdump-22 --verify {file} 2>&1 | grep '^error' | cut -c1-30 | sort -u || true"))
            .stdout
    };
    let known = errors("original");
    assert!(errors(file).lines().all(|line| known.contains(line)), "new errors: {}", errors(file));
}

const BOTH: [&str; 2] = ["llvm-addr2line-22", "${CROSS}addr2line"];
pub const NATIVE: &[Arch] = &[Arch::X86_64];

/// What gdb prints at a breakpoint in hot code and at one in cold code, without addresses.
fn session(program: &Program, file: &str) -> String {
    let look = "-ex bt -ex 'info args' -ex 'info locals'";
    let script = format!(
        "gdb -nx -batch -ex 'tbreak main.cpp:27' -ex run {look} -ex 'tbreak here' -ex continue -ex 'tbreak here' \
         -ex continue -ex bt -ex 'frame 3' -ex 'info locals' -ex 'tbreak main.cpp:33' -ex continue {look} ./{file} 2>&1"
    );
    let text = program.shell(&script).stdout;
    let kept = text.lines().filter(|line| line.starts_with('#') || line.contains(" = ") || line.contains("reakpoint"));
    Regex::new(r"0x[0-9a-f]+( in )?").unwrap().replace_all(&kept.collect::<Vec<_>>().join("\n"), "").into_owned()
}

/// The same, but for which values are known to be those on entry.
pub fn session_without_entry_values(program: &Program, file: &str) -> String {
    // What gdb says when it sets a breakpoint depends on which units it has read by then.
    Regex::new(r"\w+@entry=|breakpoint \d at .*").unwrap().replace_all(&session(program, file), "").into_owned()
}

#[track_caller]
fn assert_same_session(program: &Program, file: &str) {
    let expected = session(program, "original");
    for wanted in
        [r"^#0 +process \(limit=.*800.*main.cpp:33", r"^#0 +process .*main.cpp:27", "^step = 700", r"^#4 .*main \("]
    {
        assert_matches(&expected, wanted);
    }
    assert_eq!(session(program, file), expected);
}

#[test]
fn lines_and_inlined_calls_follow_the_code_on_every_target() {
    for compiler in ["$CXX -gdwarf-4", "$CXX -gdwarf-5", "$CLANGXX -gdwarf-4", "$CLANGXX -gdwarf-5"] {
        // Old binutils cannot link clang's DWARF 5 for RISC-V.
        let linker = if compiler == "$CLANGXX -gdwarf-5" { "-fuse-ld=lld-22" } else { "" };
        with_build(&[Arch::X86_64, Arch::AArch64, Arch::RiscV64], &format!("{compiler} {linker}"), "", |program| {
            // Old binutils cannot read all of clang's DWARF 5.
            let readers = &BOTH[..if compiler == "$CLANGXX -gdwarf-5" { 1 } else { 2 }];
            assert_matches(&optimize(program, "").log.stdout, r"verified the source lines of [1-9]\d+");
            assert_same_places(program, readers, "output");
            program.rewrite("counting", &format!("-instrument -instrumentation-file=counts {UPDATE}"));
            assert_same_places(program, readers, "counting");
        });
    }
}

#[test]
fn gdb_stops_in_hot_and_cold_parts_and_prints_the_same() {
    for compiler in ["$CXX -gdwarf-4", "$CXX -gdwarf-5", "$CLANGXX -gdwarf-5"] {
        with_build(NATIVE, compiler, "", |program| {
            for flags in ["", "-use-old-text"] {
                assert!(optimize(program, flags).elf.find_symbol("process.cold.0").is_some());
                assert_same_session(program, "output");
            }
        });
    }
}

#[test]
fn compressed_sections_type_units_lto_and_indexes_are_updated() {
    let builds = [
        ("$CXX -g -gz=zlib", ""),
        ("$CXX -g", "objcopy --compress-debug-sections=zstd prog"),
        ("$CXX -g", "objcopy --compress-debug-sections=zlib-gnu prog"),
        ("$CXX -gdwarf-4 -fdebug-types-section", ""),
        ("$CXX -gdwarf-5 -fdebug-types-section", ""),
        ("$CXX -g -flto", ""),
        ("$CXX -gdwarf-3", ""),
        ("$CXX -g -ggnu-pubnames -fuse-ld=gold -Wl,--gdb-index", ""),
        ("$CLANGXX -gdwarf-5 -gpubnames -ffunction-sections", ""),
    ];
    for (compiler, then) in builds {
        with_build(NATIVE, compiler, then, |program| {
            let output = optimize(program, "");
            assert_matches(&output.log.stdout, r"verified the source lines of [1-9]\d+");
            let compressed = |file| {
                program.shell(&format!("readelf -tW {file} | grep -c 'ZLIB\\|ZSTD\\|zdebug_info' || true")).stdout
            };
            assert_eq!(compressed("output") == "0\n", compressed("original") == "0\n");
            let session = if compiler.contains("types-section") { session_without_entry_values } else { session };
            assert_eq!(session(program, "output"), session(program, "original"), "{compiler} {then}");
        });
    }
}

#[test]
fn split_dwarf_gets_new_files_and_the_old_ones_stay() {
    for compiler in ["$CXX -gdwarf-4", "$CXX -gdwarf-5", "$CLANGXX -gdwarf-4", "$CLANGXX -gdwarf-5"] {
        with_build(NATIVE, &format!("{compiler} -gsplit-dwarf"), "", |program| {
            let before = program.shell("cat *.dwo | cksum").stdout;
            optimize(program, "");
            assert_eq!(program.shell("cat *.dwo | cksum").stdout, before);
            // The output names its files, so it can be renamed.
            program.shell("ln output renamed");
            assert_same_places(program, &BOTH[..1], "renamed");
            // gdb 13 cannot read the location lists of clang's own split DWARF 5.
            if compiler != "$CLANGXX -gdwarf-5" {
                let expected = session_without_entry_values(program, "original");
                assert_matches(&expected, "^step = 700");
                assert_eq!(session_without_entry_values(program, "renamed"), expected);
            }

            // No packer reads gcc's DWARF 5.
            if compiler == "$CXX -gdwarf-5" {
                return;
            }
            program.shell("llvm-dwp-22 main.dwo other.dwo -o original.dwp; rm -r *.dwo output.dwos");
            optimize(program, "");
            assert_same_places(program, &BOTH[..1], "output");

            program.shell("rm *.dwp");
            assert_matches(
                &program.rewrite("output", UPDATE).log.stderr,
                "the split part of .*main.dwo: there is no such file",
            );
        });
    }
}

#[test]
fn equal_builds_with_split_dwarf_in_two_folders_give_equal_outputs() {
    with_build(NATIVE, "$CXX -g", "", |program| {
        for folder in ["first", "second"] {
            program.shell(&format!(
                "mkdir -p {folder}/objects; cp $SRC/* {folder}/objects; cd {folder}/objects
                 $CXX -O2 -g -gsplit-dwarf -fdebug-prefix-map=$PWD=. -c main.cpp other.cpp
                 $CXX main.o other.o -o ../app; {} ../app -o ../fast -lite=0 {UPDATE}",
                env!("CARGO_BIN_EXE_rbolt")
            ));
        }
        let log = program.shell(
            "cmp first/fast second/fast; mv first moved; cd moved/objects
             gdb -nx -batch -ex 'break main.cpp:27' -ex run ../fast 2>&1",
        );
        assert_matches(&log.stdout, r"Breakpoint 1.* process \(limit=");
    });
}

#[test]
fn mini_debug_info_follows_the_code() {
    // As distributions do, this leaves a function that `.dynsym` names out of the inner file.
    let embed = "nm -P prog | grep ' [Tt] ' | cut -d' ' -f1 | grep -vx main >names
                 objcopy --only-keep-debug prog mini; objcopy -S --keep-symbols=names mini; xz mini
                 strip prog; objcopy --add-section .gnu_debugdata=mini.xz prog";
    with_build(NATIVE, "$CXX -Wl,--export-dynamic-symbol=main", embed, |program| {
        let frames = |file| {
            let script = format!("gdb -nx -batch -ex 'break here' -ex run -ex bt -ex continue -ex bt ./{file} 2>&1");
            let text = program.shell(&format!("{script} | grep '^#'")).stdout;
            Regex::new(r"0x[0-9a-f]+ in |\.(cold|warm)(\.\d+)?").unwrap().replace_all(&text, "").into_owned()
        };
        let expected = "#0  here ()\n#1  process ()\n#2  main ()\n".repeat(2);
        for flags in ["-lite=0", "-lite=0 -split-functions -split-strategy=all", "-lite=0 -hugify"] {
            assert!(!program.rewrite("output", flags).log.stderr.contains("debug info"));
            assert_eq!(frames("output"), expected, "{flags}");
        }

        program.shell("head -c 100 mini.xz >cut; objcopy --update-section .gnu_debugdata=cut original damaged");
        let log = program.rbolt("damaged -o output2 -lite=0").expect_success("rbolt");
        assert_matches(&log.stderr, "only the old code for .gnu_debugdata: it cannot be decompressed");
        assert_eq!(program.elf("output2").section_bytes(".gnu_debugdata").len(), 100);
    });
}

#[test]
fn sixty_four_bit_dwarf_is_updated() {
    for compiler in ["$CXX -gdwarf-3", "$CXX -gdwarf-4", "$CXX -gdwarf-5", "$CLANGXX -gdwarf-4", "$CLANGXX -gdwarf-5"] {
        with_build(NATIVE, &format!("{compiler} -gdwarf64 -ffunction-sections"), "", |program| {
            for flags in ["-inline-all", ""] {
                assert_matches(&optimize(program, flags).log.stdout, r"verified the source lines of [1-9]\d+");
                assert_same_places(program, &BOTH[..1], "output");
            }
            assert_same_session(program, "output");
        });
    }
}

#[test]
fn readelf_finds_no_holes_and_old_lists_take_no_space() {
    let compilers = ["$CXX -gdwarf-4", "$CXX -gdwarf-5", "$CXX -g -flto", "$CLANGXX -gdwarf-4", "$CLANGXX -gdwarf-5"];
    for (compiler, then) in compilers.map(|it| (it, "")).into_iter().chain([("$CXX -g", "dwz prog")]) {
        with_build(NATIVE, compiler, then, |program| {
            let complaints = |file| program.shell(&format!("readelf -w {file} >/dev/null")).stderr;
            // The last flag leaves one unit with no moved code.
            for flags in ["", "-inline-all", "-funcs=leaf"] {
                optimize(program, flags);
                assert_eq!(complaints("output"), complaints("original"), "{compiler} {then} {flags}");
            }
            let lines = |file| program.elf(file).section_bytes(".debug_line").len();
            assert!(lines("output") < lines("original") + 100, "{compiler} {then}");
            assert_eq!(session(program, "output"), session(program, "original"), "{compiler} {then}");
        });
    }
}

#[test]
fn gdb_survives_many_calls_of_a_function_in_many_ranges() {
    // gdb 13.1 stores eight bytes for each range of a callee, where it has allocated one.
    let source = r#"(echo 'volatile int sink; int puts(const char *);
        __attribute__((noipa)) void stop(void) { sink++; }
        __attribute__((noinline)) static void callee(int n) {'
        for i in $(seq 40); do echo "if (sink == -$i) stop();"; done
        echo 'sink = n; stop(); sink = 0; } int main(void) {'
        for i in $(seq 1000); do echo "callee($i);"; done
        echo 'puts("done"); }') >calls.c"#;
    for (flags, then, has_values) in [
        ("-gdwarf-4", "", true),
        ("-gdwarf-5", "", true),
        ("-gdwarf-5 -gdwarf64", "", true),
        ("-g -gsplit-dwarf", "", false),
        ("-g", "dwz prog", false),
    ] {
        let build = format!("{source}; $CC -O2 {flags} calls.c -o prog; {then}");
        Case { arches: NATIVE.to_vec(), ..Case::load("plain").built_by(&build) }.each_arch(|program| {
            program.rewrite("output", &format!("-lite=0 {UPDATE} -split-functions -split-strategy=all"));
            let log = program.shell("gdb -nx -batch -ex 'break stop' -ex run -ex bt ./output 2>&1");
            let value = if has_values { "n=n@entry=1" } else { "n=.*" };
            assert_matches(&log.stdout, &format!(r"^#1 .* callee \({value}\) at calls.c:44\n#2 .* main "));
        });
    }
}

#[test]
fn debug_frame_describes_code_that_has_no_other_unwind_tables() {
    with_build(NATIVE, "$CXX -g -fno-exceptions -fno-asynchronous-unwind-tables", "", |program| {
        assert!(optimize(program, "").elf.find_section(".debug_frame").is_some());
        assert_same_session(program, "output");
    });
}

#[test]
fn the_output_can_be_divided_and_a_stale_link_is_dropped() {
    with_build(NATIVE, "$CXX -g -Wl,--build-id", "", |program| {
        assert_ne!(optimize(program, "").elf.build_id(), program.elf("original").build_id());
        let divide = |file| {
            format!(
                "objcopy --only-keep-debug {file} {file}.debug; objcopy -g --add-gnu-debuglink={file}.debug {file} {file}.bare"
            )
        };
        program.shell(&divide("output"));
        assert_same_session(program, "output.bare");

        program.shell(&format!("{}; rm original.debug", divide("original")));
        let log = program.rbolt(&format!("original.bare -o linked {UPDATE}")).expect_success("rbolt");
        assert_matches(&log.stderr, "link to a separate debug file has been removed");
        assert!(!log.stderr.contains(UPDATE), "{log}");
        assert!(program.elf("linked").find_section(".gnu_debuglink").is_none());
    });
}

#[test]
fn an_inlined_leaf_keeps_its_own_lines() {
    with_build(&[Arch::X86_64, Arch::AArch64, Arch::RiscV64], "$CXX -g", "", |program| {
        let hot = optimize(program, "-inline-all -plt=all -icf=all -peepholes=all").elf.symbol("process");
        let lines = program.shell(&format!(
            "printf '%#x\\n' $(seq {} {}) | llvm-addr2line-22 -s -e output",
            hot.start,
            hot.end - 1
        ));
        assert_matches(&lines.stdout, "^other.cpp:13");
        assert_same_places(program, &BOTH, "output");
    });
}

#[test]
fn a_rust_panic_has_the_same_backtrace() {
    Case::load("rust_panics").built_by("rustc -g -O $MAIN -o prog -Clink-arg=-Wl,--emit-relocs").each_arch(|program| {
        optimize(program, "");
        let lines = |file| program.shell(&format!("./{file} 2>&1 | grep '^ *at '")).stdout;
        assert_matches(&lines("original"), r"rust_panics.rs:\d+");
        assert_eq!(lines("output"), lines("original"));
    });
}

#[test]
fn damaged_dwarf_costs_only_its_own_unit() {
    with_build(NATIVE, "$CXX -g", "", |program| {
        program.train_with("");
        let mut original = program.elf("original");
        let mut place = |name| {
            let header = original.section_header(name);
            let start = header.sh_offset.get(object::LittleEndian) as usize;
            start..start + header.sh_size.get(object::LittleEndian) as usize
        };
        let names =
            [".debug_info", ".debug_abbrev", ".debug_line", ".debug_loclists", ".debug_rnglists", ".debug_aranges"];
        let (places, mut rng) = (names.map(&mut place), Rng::with_seed(6));
        let rewrite = |bytes: &[u8]| {
            program.write("damaged", bytes);
            program.rbolt(&format!("damaged -o output {OPTIMIZE} {UPDATE}")).expect_success("rbolt")
        };

        // The first entry of the first unit gets an abbreviation that does not exist.
        let mut bytes = original.bytes.clone();
        bytes[places[0].start + 12] = 0x7f;
        assert_matches(&rewrite(&bytes).stderr, "describes only the old code for the unit at 0x0");
        program.rbolt("verify damaged output").expect_success("rbolt verify");
        let leaf = program.elf("output").symbol("leaf").start;
        assert_matches(&program.shell(&format!("llvm-addr2line-22 -e output {leaf:#x}")).stdout, "other.cpp:13");

        for place in places.iter().cycle().take(240) {
            let mut bytes = original.bytes.clone();
            (0..4).for_each(|_| bytes[rng.usize(place.clone())] = [0, 0xff, rng.u8(..)][rng.usize(..3)]);
            rewrite(&bytes);
        }
        program.assert_behaves("output");
    });
}

#[test]
fn the_verifier_refuses_wrong_lines() {
    with_build(NATIVE, "$CXX -g", "", |program| {
        optimize(program, "");
        // The last unit's program ends with its rows for new code, and then two opcodes that end the sequence.
        let mut output = program.elf("output");
        let header = *output.section_header(".debug_line");
        let end = (header.sh_offset.get(object::LittleEndian) + header.sh_size.get(object::LittleEndian)) as usize;
        let refusals = (end - 40..end - 5).filter(|&at| {
            let mut bytes = output.bytes.clone();
            bytes[at] ^= 1;
            program.write("mutant", bytes);
            let verdict = rbolt::verify(&program.path("original"), &program.path("mutant"));
            verdict.is_err_and(|error| format!("{error:#}").contains("but the original's is"))
        });
        assert!(refusals.count() > 5);
    });
}

#[test]
fn live_perf_names_the_moved_functions() {
    let source = "__attribute__((noipa)) void spin(int n) { for (volatile int i = 0; i < n; i++); }
                  int puts(const char *); int main(void) { spin(100000000); puts(\"spun\"); }";
    let build = format!("echo '{source}' | $CC -O2 -g -xc - -o prog -Wl,--emit-relocs");
    Case { arches: NATIVE.to_vec(), ..Case::load("plain").built_by(&build) }.each_arch(|program| {
        assert!(program.has_moved("spin", &program.rewrite("output", UPDATE)));
        program.require_perf();
        program.shell("perf record -q -N -e cpu-clock:u -o perf.data ./output");
        assert_matches(
            &program.shell("perf report --stdio -i perf.data").stdout,
            r"[5-9]\d\.\d+%.* spin$|100.00%.* spin$",
        );
    });
}

#[test]
fn it_is_kept_under_tuned_settings_and_when_the_input_is_replaced() {
    with_build(NATIVE, "$CXX -g", "", |program| {
        program.train_with("");
        for (command, is_kept) in [
            ("rbolt copy -o out -data=prof.fdata -reorder-blocks=ext-tsp", false),
            ("rbolt copy -o out -data=prof.fdata -O", true),
            ("rbolt copy -o out -data=prof.fdata -update-debug-sections=0 -O", false),
            ("rbolt pgo copy -o out -- {}", true),
            ("rbolt pgo copy -o out -update-debug-sections=0 -- {}", false),
            ("mv copy out; rbolt out -o out", true),
            ("mv copy out; rbolt out -o out -update-debug-sections=0", false),
            ("mv copy out; ln -s out link; rbolt link -o $PWD/./out", true),
            ("mv copy out; rbolt out -o out -instrument -instrumentation-file=more.fdata", true),
        ] {
            let log = program.shell(&format!("rm -f out; cp original copy; {command}"));
            assert_eq!(program.elf("out").find_section(".debug_info").is_some(), is_kept, "{command}");
            let is_unasked_loss = !is_kept && !command.contains("=0");
            assert_eq!(log.stderr.contains("debug info"), is_unasked_loss, "{command}: {log}");
            if is_kept {
                assert_same_places(program, &BOTH[..1], "out");
            }
        }
    });
}

#[test]
fn what_cannot_be_updated_is_kept_with_a_warning_when_the_input_is_replaced() {
    // No unit has version 9.
    let spoil = "objcopy --dump-section .debug_info=info prog; printf '\\11' | dd of=info bs=1 seek=4 conv=notrunc
                 objcopy -R '.rela.debug*' --update-section .debug_info=info prog";
    with_build(NATIVE, "$CXX -g", spoil, |program| {
        let log = program.shell("cp original out; rbolt out -o out -verify");
        assert_matches(&log.stderr, "^BOLT-WARNING: debug info still describes only the old code for all units");
        assert_eq!(
            program.elf("out").section_bytes(".debug_info"),
            program.elf("original").section_bytes(".debug_info")
        );
        program.assert_behaves("out");
    });
}

#[test]
fn split_dwarf_is_read_and_written_where_the_flags_say() {
    with_build(NATIVE, "$CLANGXX -gdwarf-4 -gsplit-dwarf", "", |program| {
        let expected = places(program, BOTH[0], "original");
        program.shell("llvm-dwp-22 main.dwo other.dwo -o elsewhere.dwp; mkdir moved; mv *.dwo moved");
        for (flags, written) in [
            ("-comp-dir-override=moved -dwarf-output-path=new", "new/main-*.dwo"),
            ("-dwp=elsewhere.dwp", "output.dwp"),
        ] {
            let log = program.rewrite("output", &format!("{UPDATE} -reorder-blocks=reverse {flags}")).log;
            assert_eq!(log.stderr, "", "{flags}");
            program.shell(&format!("test -f {written}"));
            assert_eq!(places(program, BOTH[0], "output"), expected, "{flags}");
        }
    });
}

#[test]
fn a_breakpoint_on_an_inlined_function_stops_at_its_start_in_any_order() {
    // The loop's alignment padding is the first code of `spin`, and has no copy.
    let source = r#"echo 'volatile int left; int puts(const char *);
        static inline void spin(void) {
          do left--; while (left > 0);
        }
        __attribute__((noinline)) void work(int n) {
          puts("start");
          if (n > 0) {
            left = n * 9;
            spin();
          }
          puts("end");
        }
        int main(int argc, char **argv) { work(argc); }' >spin.c"#;
    for compiler in ["$CC", "$CLANG"] {
        let build = format!("{source}; {compiler} -O2 -g spin.c -o prog");
        Case { arches: NATIVE.to_vec(), ..Case::load("plain").built_by(&build) }.each_arch(|program| {
            for order in ["none", "reverse"] {
                program.rewrite("output", &format!("-lite=0 {UPDATE} -reorder-blocks={order}"));
                let log = program.shell("gdb -nx -batch -ex 'break spin' -ex run ./output 2>&1");
                assert_matches(&log.stdout, r"Breakpoint 1, .*spin \(\) at spin.c:3");
            }
        });
    }
}
