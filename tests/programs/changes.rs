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
