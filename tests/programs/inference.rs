//! Counts that are inferred: from plain samples, and from the profile of another build.

use std::ops::Range;

use crate::harness::{OPTIMIZE, Program, Rewritten, assert_matches, with_program};
use crate::yaml::optimize_with;

/// Where the `layout` case says that one of its blocks is.
fn place(stderr: &str, block: &str) -> u64 {
    stderr.lines().find_map(|line| line.strip_prefix(block)?.trim().parse().ok()).unwrap()
}

#[track_caller]
fn assert_within(output: &Rewritten, block: &str, range: Range<u64>) {
    assert!(range.contains(&place(&output.run.stderr, block)), "{block} is not in {range:x?}: {}", output.run);
}

/// Makes the next build the original. It prints the same, with more code in `choose` and a function renamed.
fn build_next(program: &Program) {
    let more = "if (i < 0) { sink = i * 7; never_trained(); } if (i \\& 1) hot_callee(i); mark(ENTRY);";
    let flags = &program.case.flags;
    program.shell(&format!(
        "sed 's/mark(ENTRY);/{more}/; s/hot_caller/renamed/g' $MAIN >next.cpp; rm original
         $CXX -O2 next.cpp {flags} -o original -Wl,--emit-relocs"
    ));
}

#[test]
fn a_profile_is_carried_over_to_changed_and_renamed_functions() {
    with_program("layout", |program| {
        program.train();
        program.rewrite("out", "-data=prof.fdata -w prof.yaml");
        build_next(program);
        let flags = optimize_with("prof.yaml -report-stale");

        let plain = program.rewrite("out", &format!("{flags} -lite"));
        assert_matches(&plain.log.stdout, "stale profile, not used: choose$");
        assert!(plain.elf.find_symbol("choose.cold.0").is_none() && !program.has_moved("renamed", &plain));
        let refused = program.rbolt(&format!("original -o refused {flags} -stale-threshold=5"));
        assert_matches(&refused.stderr, "^BOLT-ERROR: prof.yaml: .* over the threshold of 5%");
        assert!(refused.status.code() == Some(1) && !program.path("refused").exists());

        let output = program.rewrite("out", &format!("{flags} -lite -infer-stale-profile -stale-threshold=0"));
        assert_matches(&output.log.stdout, "stale profile, inferred: choose$");
        assert_matches(&output.log.stdout, "1 functions in the profile were found under another name");
        assert!(program.has_moved("renamed", &output));
        assert_within(&output, "common", output.elf.symbol("choose").start..place(&output.run.stderr, "rare"));
        assert_within(&output, "rare", output.elf.symbol("choose"));
        assert_within(&output, "untrained", output.elf.symbol("choose.cold.0"));
    });
}

#[test]
fn samples_become_a_flow_and_a_block_is_not_cold_merely_for_having_none() {
    with_program("layout", |program| {
        let (start, places) = (program.elf("original").symbol("choose").start, program.run("original", &[]).stderr);
        let optimize = |count: u32| {
            let lines =
                ["entry", "common", "exit"].map(|it| format!("1 choose {:x} {count}\n", place(&places, it) - start));
            program.write("prof.fdata", format!("no_lbr\n{}", lines.concat()));
            program.rewrite("out", &format!("{OPTIMIZE} -lite"))
        };
        let few = optimize(1);
        assert_within(&few, "common", few.elf.symbol("choose").start..place(&few.run.stderr, "untrained"));
        assert_within(&few, "untrained", few.elf.symbol("choose"));
        assert_within(&few, "rare", few.elf.symbol("choose"));
        assert_within(&few, "handler", few.elf.symbol("choose.cold.0"));
        // These have no sample, but the blocks that call them must have run.
        assert!(program.has_moved("mark", &few) && program.has_moved("may_throw", &few));
        assert!(!program.has_moved("hot_callee", &few));

        let many = optimize(500);
        assert_within(&many, "exit", many.elf.symbol("choose"));
        assert_within(&many, "untrained", place(&many.run.stderr, "exit")..many.elf.symbol("choose").end);
    });
}

#[test]
fn functions_without_samples_move_with_the_sampled_one_that_calls_them() {
    with_program("layout", |program| {
        program.write("prof.fdata", "no_lbr\n1 main 0 20\n");
        let output = program.rewrite("out", &format!("{OPTIMIZE} -lite"));
        assert!(program.has_moved("hot_caller", &output) && program.has_moved("hot_callee", &output));
        assert_within(&output, "common", output.elf.symbol("choose"));
        assert_within(&output, "handler", output.elf.symbol("choose.cold.0"));
    });
}
