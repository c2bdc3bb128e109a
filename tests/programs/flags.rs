//! The effects of flags that belong to no larger subject.

use crate::harness::{Arch, Case, OPTIMIZE, assert_matches, with_native};

#[test]
fn each_way_to_name_functions_chooses_them() {
    with_native("plain", |program| {
        program.write("pattern", "st.p\n");
        program.write("names", "rare\nst.p\n");
        program.write("main", "main\r");
        for (flags, expected) in [
            ("-funcs-file=pattern", [false, true, false]),
            ("-funcs-no-regex=main,st.p", [true, false, false]),
            ("-funcs-file-no-regex=names", [false, false, true]),
            ("-skip-funcs-file=pattern", [true, false, true]),
            ("-skip-funcs-file=pattern -skip-funcs-file=main", [false, false, true]),
        ] {
            let output = program.rewrite("out", flags);
            assert_eq!(["main", "step", "rare"].map(|name| program.has_moved(name, &output)), expected, "{flags}");
        }
    });
}

#[test]
fn several_profiles_are_added_together() {
    with_native("plain", |program| {
        program.train();
        program.shell(
            "grep '^1 main ' prof.fdata >a; grep -v '^1 main ' prof.fdata >b
            rbolt original -o /dev/null -data=a -w a.yaml; rbolt original -o /dev/null -data=b -w b.yaml",
        );
        let counts = |flags: &str| {
            program.rewrite("out", &format!("-O -json=json {flags}"));
            serde_json::from_str::<serde_json::Value>(&program.read("json")).unwrap()["profile"]["counts"]
                .as_u64()
                .unwrap()
        };
        assert!(counts("-data=a") > 0 && counts("-data=b") > 0);
        assert_eq!(counts("-data=a -data=b"), counts("-data=prof.fdata"));
        for twice in ["-data=a -data=a", "-data=a -data=./a"] {
            assert_eq!(counts(twice), 2 * counts("-data=a"), "{twice}");
        }
        assert_eq!(counts("-data=a.yaml -data=b.yaml"), counts("-data=a.yaml") + counts("-data=b.yaml"));

        let step = program.elf("original").symbol("step").start;
        program.write("first", format!("S {step:x} 30\n"));
        program.write("second", format!("S {step:x} 12\n"));
        assert_eq!(counts("-perfdata=first -perfdata=second"), 42);

        assert_matches(&program.rbolt("original -o refused -data=missing -data=b").stderr, "^BOLT-ERROR: missing");
        assert!(!program.path("refused").exists());
    });
}

#[test]
fn basic_events_ignores_the_branches_of_a_recording() {
    with_native("plain", |program| {
        let [main, step] = ["main", "step"].map(|name| program.elf("original").symbol(name).start);
        program.write("recording", format!("B {main:x} {step:x} 5 0\nS {step:x} 7\n"));
        program.shell("rbolt perf2bolt original -p recording -basic-events -o samples");
        assert_matches(&program.read("samples"), "^no_lbr.*\n1 step 0 7$");
    });
}

#[test]
fn small_blocks_can_be_left_unaligned() {
    with_native("lukewarm", |program| {
        program.train();
        let code = |flags: &str| {
            let output = program.rewrite("out", &format!("{OPTIMIZE} -align-functions=1 {flags}"));
            output.elf.section_bytes(".text").to_vec()
        };
        let (unaligned, align) = (code(""), "-align-blocks -block-alignment=8 -align-blocks-threshold=1");
        assert_ne!(code(&format!("{align} -align-blocks-min-size=1")), unaligned);
        assert_eq!(code(&format!("{align} -align-blocks-min-size=4096")), unaligned);
    });
}

/// `mostly_cold` runs more often than `small`, but is the less dense of the two if its cold bytes count.
#[test]
fn functions_are_ordered_by_their_hot_size_or_their_whole_size() {
    let build = r"cat >extra.s <<'END'
        .globl mostly_cold, small
        .type mostly_cold, @function; .type small, @function
        mostly_cold: .cfi_startproc; test %edi, %edi; jne 1f; ret; 1: .rept 300; movabs $1, %rax; .endr; ret; .cfi_endproc
        .size mostly_cold, . - mostly_cold
        small: .cfi_startproc; test %edi, %edi; jne 1f; ret; 1: inc %eax; ret; .cfi_endproc
        .size small, . - small
END
        $CC -O2 $MAIN extra.s -o prog -Wl,--emit-relocs,-z,noexecstack";
    Case { arches: vec![Arch::X86_64], ..Case::load("plain").built_by(build) }.each_arch(|program| {
        let records =
            |name: &str, count: u32| format!("0 [unknown] 0 1 {name} 0 0 {count}\n1 {name} 2 1 {name} 4 0 {count}\n");
        program.write("counts", records("mostly_cold", 300) + &records("small", 100));
        let is_first = |flag: &str| {
            let elf = program.rewrite("out", &format!("-data=counts -reorder-functions=cdsort {flag}")).elf;
            elf.symbol("mostly_cold").start < elf.symbol("small").start
        };
        assert!(is_first("-reorder-functions-use-hot-size"));
        assert!(!is_first("-reorder-functions-use-hot-size=0"));
    });
}

#[test]
fn phases_are_timed_and_one_thread_gives_the_same_file() {
    with_native("plain", |program| {
        let timed = program.rewrite("timed", "-time-phases -no-threads");
        assert_matches(&timed.log.stderr, "survey");
        let usual = program.rewrite("usual", "-thread-count=4");
        assert!(!usual.log.stderr.contains("survey") && usual.elf.bytes == timed.elf.bytes);
    });
}

#[test]
fn the_seed_decides_the_random_orders() {
    with_native("plain", |program| {
        let code = |seed: u32| {
            let output = program.rewrite("out", &format!("-reorder-functions=random -bolt-seed={seed}"));
            output.elf.section_bytes(".text").to_vec()
        };
        assert!(code(1) == code(1) && code(1) != code(2));
    });
}

#[test]
fn the_other_tools_take_their_own_flags() {
    with_native("plain", |program| {
        program.write("old", "no_lbr\n1 step 0 30\n1 main 0 50\n1 rare 0 20\n");
        program.write("new", "no_lbr\n1 step 0 9\n1 main 0 1\n");
        let diff = program.shell("rbolt diff original original -data=old -data2=new -display-count=1").stdout;
        assert!(diff.ends_with("%  step\n") && !diff.contains("main"), "{diff}");
        let merged = program.shell("rbolt merge-fdata -print=exec old new");
        assert_matches(&merged.stdout, "^1 step 0 39$");
        assert_matches(&merged.stderr, "-print is accepted but does nothing");
        assert_matches(&program.shell("rbolt --help-hidden").stdout, "--block-alignment <BYTES>");
    });
}

#[test]
fn every_flag_of_llvm_22_s_tools_is_taken_and_an_idle_one_is_warned_of_once() {
    let list = std::fs::read_to_string(crate::harness::special_path("llvm-22-flags.txt")).unwrap();
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/flags.md")).unwrap();
    let idle_part = manual.split_once("## Flags that do nothing").unwrap().1;
    let idle_names: String = idle_part.lines().filter_map(|row| row.split(" | ").next()).collect();
    with_native("plain", |program| {
        program.train();
        let (help, mut idle) = (program.rbolt("--help=all").stdout, std::collections::BTreeMap::new());
        for (tool, flags) in list.lines().skip(1).map(|line| line.split_once(' ').unwrap()) {
            let start = match tool {
                "llvm-bolt-heatmap" => "heatmap absent",
                "llvm-boltdiff" => "diff absent absent",
                _ => &format!("{tool} absent"),
            };
            for flag in flags.split(' ') {
                let error = program.rbolt(&format!("{start} -o /dev/null {flag}")).stderr;
                let is_refused = ["unknown flag", "invalid value", "needs a value"].iter().any(|it| error.contains(it));
                assert!(!is_refused && error.contains("BOLT-ERROR"), "{tool} {flag}: {error}");
                let name = flag.split('=').next().unwrap();
                if tool == "llvm-bolt" && idle_names.contains(&format!("`{name}`")) {
                    assert!(!help.contains(&format!(" -{name} ")), "{name} is in the help");
                    idle.insert(name, flag);
                }
            }
        }
        let all = Vec::from_iter(idle.values().copied()).join(" ");
        let log = program.rewrite("out", &format!("-data=prof.fdata -O {all}")).log.stderr;
        let mut warned: Vec<_> = log.lines().filter(|line| line.ends_with("is accepted but does nothing")).collect();
        let count = warned.len();
        warned.dedup();
        // A few of the sample values are defaults, which ask for nothing, and a few flags are second names.
        assert!(idle.len() > 150 && count + 10 >= idle.len() && warned.len() == count, "{} flags:\n{log}", idle.len());
    });
}

#[test]
fn a_heat_map_has_a_part_for_each_block_size_and_keeps_to_its_addresses() {
    with_native("plain", |program| {
        program.train();
        let step = program.elf("original").symbol("step");
        let draw = |flags: &str| {
            program.rbolt(&format!("heatmap original -data=prof.fdata -heatmap=map {flags}")).expect_success(flags);
            program.read("map")
        };
        let all = draw("-block-size=1B,4k,1MiB");
        for bytes in [1, 4096, 1 << 20] {
            assert_matches(&all, &format!("^A character is {bytes} bytes"));
        }
        let part =
            draw(&format!("-block-size=1 -line-size=1 -min-address={} -max-address={}", step.start, step.end - 1));
        let drawn =
            part.lines().filter_map(|line| u64::from_str_radix(line.strip_prefix("0x")?.split(' ').next()?, 16).ok());
        let drawn: Vec<_> = drawn.collect();
        assert!(!drawn.is_empty() && drawn.iter().all(|address| step.contains(address)), "{part}");
        program.write("names", "step\r\n\r\n");
        let printed = program.rewrite("out", "-print-cfg -print-only-file=names").log.stdout;
        assert!(printed.contains("Function \"step\"") && printed.matches("Function \"").count() == 1, "{printed}");
    });
}
