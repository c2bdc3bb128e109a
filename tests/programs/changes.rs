//! What each flag that changes code does, and what it leaves alone.

use crate::harness::{Arch, Case, OPTIMIZE, Program, Rewritten, assert_matches, with_program};

/// Trains a case, and passes `test` a way to rewrite it with more flags.
fn with_trained(case: &str, test: impl Fn(&Program, &dyn Fn(&str) -> Rewritten)) {
    with_program(case, |program| {
        program.train();
        test(program, &|flags| program.rewrite("output", format!("{OPTIMIZE} {flags}").trim_end()));
    });
}

/// The instructions of a function's hot part.
fn listing(program: &Program, output: &Rewritten, function: &str) -> String {
    let range = output.elf.symbol(function);
    let bounds = format!("--start-address={} --stop-address={}", range.start, range.end);
    program.shell(&format!("${{CROSS}}objdump -dz --no-show-raw-insn {bounds} output | grep -P '^ +\\w+:\\t'")).stdout
}

fn shares(output: &Rewritten, a: &str, b: &str) -> bool {
    output.elf.symbol(a) == output.elf.symbol(b)
}

#[test]
fn identical_functions_are_folded_and_others_are_not() {
    with_trained("changes", |_, rewrite| {
        assert!(!shares(&rewrite(""), "leaf", "leaf_twin"));
        for (flag, folds_taken) in [("-icf=safe", false), ("-icf", true)] {
            let output = rewrite(flag);
            assert!(shares(&output, "leaf", "leaf_twin") && shares(&output, "guard", "guard_twin"), "{}", output.log);
            assert!(!shares(&output, "count", "count_other") && !shares(&output, "guard", "guard_other"));
            assert_eq!(shares(&output, "taken_twin", "other_taken_twin"), folds_taken);
            assert_eq!(output.run.stderr == "shared\n", folds_taken);
        }
    });
}

#[test]
fn the_verifier_refuses_a_fold_of_functions_that_differ() {
    with_program("changes", |program| {
        let output = program.rewrite("output", "-icf").elf;
        let (original, twin) = (program.elf("original"), program.elf("original").symbol("other_taken_twin"));
        // Old code is at its address in both files. A bit in the twin's last computation changes in each.
        let changed = (twin.start + 8..twin.end).filter(|&at| {
            for (name, elf) in [("before", &original), ("after", &output)] {
                let mut bytes = elf.bytes.clone();
                bytes[at as usize] ^= 0x10;
                program.write(name, bytes);
            }
            let verdict = rbolt::verify(&program.path("before"), &program.path("after"));
            format!("{:#}", verdict.unwrap_err()).contains("which shares the code in taken_twin")
        });
        assert_eq!(changed.count() as u64, twin.end - twin.start - 8);
    });
}

#[test]
fn only_leaves_that_cannot_tell_are_inlined() {
    with_trained("changes", |program, rewrite| {
        let called = |flags| {
            let output = rewrite(flags);
            let code = listing(program, &output, "choose") + &listing(program, &output, "main");
            let callees = ["leaf", "looping_leaf", "count", "stack_leaf", "return_address"];
            callees.into_iter().filter(|name| code.contains(&format!("<{name}>"))).collect::<Vec<_>>()
        };
        assert_eq!(called("-inline-all -no-inline").len(), 5);
        assert_eq!(called("-inline-all -inline-ap"), ["stack_leaf", "return_address"]);
        assert_eq!(called("-inline-all -skip-funcs=leaf"), ["leaf", "stack_leaf", "return_address"]);
        assert_eq!(called("-inline-small-functions")[0], "looping_leaf");
    });
}

#[test]
fn a_leaf_of_jumps_alone_passes_the_verifier() {
    Case::load("jumping_leaves").each_arch(|program| {
        for order in ["none", "reverse"] {
            let output = program.rewrite("output", &format!("-lite=0 -inline-all -reorder-blocks={order}"));
            let code = listing(program, &output, "main");
            assert!(code.contains("<one_jump>") && !code.contains("<jump_then_work>"), "{code}");
        }
    });
}

#[test]
fn hot_calls_bypass_the_plt_and_still_bind_lazily() {
    with_trained("changes", |program, rewrite| {
        assert_matches(&listing(program, &rewrite(""), "choose"), "strtoul@plt");
        let output = rewrite("-plt=hot");
        assert_eq!(listing(program, &output, "choose").contains("strtoul@plt"), program.arch == Arch::RiscV64);
        assert!(!program.shell("readelf -d output").stdout.contains("NOW"));
    });
}

#[test]
fn usual_targets_are_tested_for_and_reached_directly() {
    with_trained("changes", |program, rewrite| {
        let direct = "<_ZNK5Usual5applyEj>";
        assert!(!listing(program, &rewrite("-icp=jump-tables"), "dispatch").contains(direct));
        assert_matches(&listing(program, &rewrite("-icp=calls"), "dispatch"), direct);
        assert_matches(&rewrite("-icp=jump-tables").log.stdout, "BOLT-INFO: 1 indirect calls and jumps test");
    });
}

#[test]
fn jump_tables_are_grouped_or_left_alone() {
    with_trained("changes", |program, rewrite| {
        let output = rewrite("-jump-tables=none -v=1");
        assert!(!program.has_moved("choose", &output) && program.has_moved("dispatch", &output));
        assert_matches(&output.log.stdout, "pinned choose .* -jump-tables=none");
    });
    with_trained("static_glibc", |program, rewrite| {
        let tables = ["move", "split", "aggressive"].map(|how| {
            rewrite(&format!("-lite=0 -split-copy-cold -jump-tables={how}"))
                .elf
                .section_bytes(".rodata.tables")
                .to_vec()
        });
        assert!(tables.iter().all(|it| it.len() == tables[0].len()) && tables[0] != tables[1]);
        // Only there does a function that ran have a table that was not used, before one that was.
        assert!(tables[1] != tables[2] || program.arch != Arch::X86_64);
    });
}

#[test]
fn branches_are_simplified() {
    with_program("branches", |program| {
        let count = |flags| listing(program, &program.rewrite("output", flags), "tangle").lines().count();
        let untouched = count("-simplify-conditional-tail-calls=0");
        // RISC-V's branches do not reach other functions.
        assert_eq!(count("-lite=0"), untouched - usize::from(program.arch != Arch::RiscV64));
        assert_eq!(count("-eliminate-unreachable=0"), untouched);
        let direct = count("-peepholes=double-jumps");

        assert!(direct < count("-lite=0") || program.arch == Arch::RiscV64);
        assert_eq!(count("-peepholes=double-jumps,useless-branches"), direct - 1);
        assert_eq!(count("-peepholes=all"), direct);
    });
}

#[test]
fn fast_paths_are_inlined_and_slow_ones_are_still_called() {
    with_trained("fast_paths", |program, rewrite| {
        let called = |flags: &str| {
            let code = listing(program, &rewrite(flags), "work");
            let callees = ["walks", "throws", "forwards", "names_caller", "framed"];
            callees.into_iter().filter(|name| code.contains(&format!("<{name}>"))).collect::<Vec<_>>()
        };
        for flags in ["-inline-hot", "-O", "-O -use-old-text"] {
            let left = called(flags);
            assert!(
                left.contains(&"framed") && !left.contains(&"walks") && !left.contains(&"throws"),
                "{flags}: {left:?}"
            );
        }
        for flags in ["-O -no-inline", "-O -inline-hot=0", "-O -enable-bat"] {
            assert_eq!(called(flags).len(), 5, "{flags}");
        }
        assert!(called("-O -skip-funcs=walks").contains(&"walks"));
    });
}

#[test]
fn the_verifier_refuses_a_late_call_to_the_wrong_place() {
    Case::load("fast_paths").each_arch(|program| {
        program.train();
        let output = program.rewrite("output", &format!("{OPTIMIZE} -inline-hot -split-functions=0"));
        let code = listing(program, &output, "work");
        let late = code.lines().find(|line| line.contains("<walks+")).unwrap_or_else(|| panic!("{code}"));
        let address = u64::from_str_radix(late.split(':').next().unwrap().trim(), 16).unwrap();
        // One bit of the displacement, in each target's encoding of a direct call.
        let byte = match program.arch {
            Arch::X86_64 => 1,
            Arch::AArch64 => 0,
            Arch::RiscV64 => 3,
        };
        let mut bytes = output.elf.bytes.clone();
        let text = output.elf.section_bytes(".text").as_ptr().addr() - output.elf.bytes.as_ptr().addr();
        bytes[text + (address - output.elf.section(".text").start) as usize + byte] ^= 4;
        program.write("broken", bytes);
        let error = rbolt::verify(&program.path("original"), &program.path("broken")).unwrap_err();
        assert_matches(&format!("{error:#}"), "in work");
    });
}

#[test]
fn an_interpreter_s_dispatch_is_copied_into_its_handlers() {
    with_trained("interpreter", |program, rewrite| {
        let dispatches = |flags| {
            let code = listing(program, &rewrite(flags), "interpret");
            regex::Regex::new(r"\t(jmp +\*|br\t|jr\t)").unwrap().find_iter(&code).count()
        };
        let before = dispatches("-tail-duplication=none");
        for flags in ["-tail-duplication=cache", "-tail-duplication=aggressive", "-O"] {
            assert!(dispatches(flags) >= before + 3, "{flags}");
        }
    });
}

#[test]
fn padding_for_cache_lines_never_runs() {
    with_trained("interpreter", |program, rewrite| {
        let code = listing(program, &rewrite("-tail-duplication=cache -remove-nops -pad-cache-lines"), "interpret");
        let lines: Vec<_> = code.lines().collect();
        let starts: Vec<_> = lines.windows(2).filter(|it| !it[0].contains("nop") && it[1].contains("nop")).collect();
        assert!(!starts.is_empty(), "{code}");
        starts.iter().for_each(|pair| assert_matches(pair[0], r"\t(jmp|ret|br?\t|jr?\t)"));
    });
}

#[test]
fn long_encodings_are_shortened() {
    with_trained("x86_long_encodings", |_, rewrite| {
        let size = |output: &Rewritten| output.elf.symbol("wasteful").count();
        let shortened = rewrite("-shorten-instructions");
        assert_matches(&shortened.log.stdout, r"[4-9] instructions got a shorter encoding");
        assert_eq!(size(&rewrite("")) - size(&shortened), 3 + 5 + 3 + 1);
    });
}

#[test]
fn without_relocations_a_pointer_leads_to_new_code_unless_it_is_compared() {
    with_trained("pointers_without_relocations", |program, rewrite| {
        let output = rewrite("");
        let [new, old] = [output.elf.symbol("by_address").start, program.elf("original").symbol("compared").start];
        // Elsewhere so small a program has its data in the page of its code, and any instruction that takes that page's
        // address may go on to take a function's.
        let first = if program.arch == Arch::X86_64 { format!("{new:x}") } else { r"\w+".into() };
        assert_matches(&output.run.stderr, &format!("^{first} {old:x}\n"));
    });
}

#[test]
fn a_library_s_own_calls_are_bound_only_on_request() {
    let build = r#"echo 'int value(int x) { return x % 3 ? x * 5 : x / 3; }
            static int chosen(void) { return 7; } static void *choose(void) { return chosen; }
            int indirect(void) __attribute__((ifunc("choose")));
            int called(int x) { return value(x) + indirect(); } int jumped(int x) { return value(x + 1); }' >own.c
        echo 'int called(int), jumped(int), printf(const char *, ...);
            int main(void) { int sum = 0; for (int i = 0; i < 100; i++) sum += called(i) + jumped(i); printf("%d", sum); }' >main.c
        echo 'int value(int x) { return 0; }' >preload.c
        $CC -O2 -fPIC -shared own.c -o libown.so; $CC -fPIC -shared preload.c -o preload.so; $CC main.c ./libown.so -o prog"#;
    Case { target: "libown.so".into(), ..Case::load("plain").built_by(build) }.each_arch(|program| {
        program.train();
        for (flags, is_bound) in [("-O", false), ("-bind-own-calls", true), ("-O -bind-own-calls", true)] {
            let output = program.rewrite("output", &format!("-data=prof.fdata {flags}"));
            assert_eq!(output.log.stdout.contains("2 calls were bound"), is_bound, "{}", output.log);
            if program.arch == Arch::X86_64 {
                let interposed = program.shell("cp output libown.so; LD_PRELOAD=./preload.so ./prog; rm libown.so");
                assert_eq!(interposed.stdout, if is_bound { &output.run.stdout } else { "700" });
            }
        }
    });
}
