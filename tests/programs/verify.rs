//! The verifier accepts what rbolt writes, and refuses it once anything that matters has been changed.

mod mutations;

use fastrand::Rng;

use self::mutations::Mutator;
use crate::harness::{OPTIMIZE, Program, assert_matches, with_program};

/// The most mutants of each kind, for each program and architecture.
const MUTANTS: usize = 60;

fn verify(program: &Program, bytes: &[u8]) -> anyhow::Result<rbolt::Verdict> {
    program.write("mutant", bytes);
    rbolt::verify(&program.path("original"), &program.path("mutant"))
}

#[track_caller]
fn assert_all_caught(program: &Program, flags: &str, kinds: &[&str]) {
    let output = program.rewrite("output", flags).elf;
    let (mut rng, mutator) = (Rng::with_seed(4), Mutator::new(program, "output", &output));
    for &kind in kinds {
        let mut mutations = mutator.all(kind);
        assert!(!mutations.is_empty(), "the program has no {kind}");
        rng.shuffle(&mut mutations);
        for mutation in mutations.iter().take(MUTANTS) {
            let is_caught = verify(program, &mutation.applied_to(&output.bytes)).is_err();
            assert!(is_caught || mutator.is_harmless(mutation, "mutant"), "a changed {kind} passed: {mutation:x?}");
        }
    }
}

#[test]
fn every_mutant_of_a_split_program_is_caught() {
    with_program("mixed", |program| {
        program.train();
        let kinds = ["branch target", "call target", "operand", "instruction", "unwind row", "landing pad", "old byte"];
        assert_all_caught(program, OPTIMIZE, &kinds);
    });
}

#[test]
fn every_mutant_of_changed_code_is_caught() {
    with_program("changes", |program| {
        program.train();
        let kinds = ["branch target", "call target", "operand", "instruction"];
        assert_all_caught(program, &format!("{OPTIMIZE} -icf -inline-all -plt=all -icp=all"), &kinds);
    });
}

#[test]
fn every_mutant_of_a_switch_is_caught() {
    with_program("switch_without_default", |program| {
        assert_all_caught(program, "-lite=0 -reorder-blocks=reverse", &["table entry", "branch target", "instruction"]);
    });
}

#[test]
fn a_difference_is_named_with_its_function_and_address() {
    with_program("mixed", |program| {
        let output = program.rewrite("output", "-lite=0").elf;
        let accepted = program.rbolt("verify original output").expect_success("rbolt verify");
        assert_matches(&accepted.stdout, r"verified [1-9]\d+ moved instructions");
        assert_matches(&accepted.stdout, "not proved: .* far jumps");

        let (mutator, function) = (Mutator::new(program, "output", &output), output.symbol("guarded"));
        let calls = mutator.all("call target");
        let call = calls.iter().rfind(|it| function.contains(&it.address)).unwrap();
        program.write("mutant", call.applied_to(&output.bytes));
        let refused = program.rbolt("verify original mutant");
        assert_eq!(refused.status.code(), Some(1), "{refused}");
        assert_matches(&refused.stderr, r"^BOLT-ERROR: mutant .*in guarded, at 0x\w+ \(from 0x\w+\): control ");
    });
}

#[test]
fn a_map_of_version_1_is_still_read() {
    with_program("plain", |program| {
        let output = program.rewrite("output", "-lite=0").elf;
        let (version, mut bytes) = (mutations::file_range(&output, ".rbolt.map").start, output.bytes.clone());
        bytes[version] = 1;
        assert!(verify(program, &bytes).unwrap().instructions > 0);
        bytes[version] = 4;
        assert_matches(&format!("{:#}", verify(program, &bytes).unwrap_err()), "has version 4");
    });
}

#[test]
fn an_instrumented_file_is_checked_only_for_its_structure() {
    with_program("plain", |program| {
        let mut bytes = program.rewrite("output", "-instrument -instrumentation-file=prof.fdata").elf.bytes;
        let accepted = program.rbolt("verify original output").expect_success("rbolt verify");
        assert_matches(&accepted.stdout, "not proved: anything about the code");
        // The top byte of the entry point.
        bytes[31] = 1;
        assert_matches(&format!("{:#}", verify(program, &bytes).unwrap_err()), "entry point");
    });
}

#[test]
fn a_rewrite_that_fails_verification_leaves_the_output_alone() {
    with_program("plain", |program| {
        // The rewriter passes on a section's alignment, even one that its address does not have.
        let original = program.elf("original");
        let mut bytes = original.bytes.clone();
        let alignment = mutations::section_header(&original, ".rodata") + 48;
        bytes[alignment..][..8].copy_from_slice(&(1u64 << 16).to_le_bytes());
        program.write("misaligned", bytes);
        program.write("out", "an earlier output");
        let before = program.files();
        let refused = program.rbolt("misaligned -o out -verify");
        assert_eq!(refused.status.code(), Some(1), "{refused}");
        assert_matches(&refused.stderr, "fails verification: .rodata is misaligned");
        assert_eq!((program.read("out"), program.files()), ("an earlier output".into(), before));
    });
}

#[test]
fn damage_is_refused_without_a_panic() {
    with_program("mixed", |program| {
        let output = program.rewrite("output", "-lite=0 -reorder-blocks=reverse").elf;
        let (mut rng, len) = (Rng::with_seed(5), output.bytes.len());
        let sections = [".rbolt.map", ".eh_frame", ".eh_frame_hdr", ".gcc_except_table", ".dynamic", ".text"];
        let mut parts = sections.map(|name| mutations::file_range(&output, name)).to_vec();
        parts.extend([0..1024, mutations::section_header(&output, ".interp")..len]);
        for part in parts {
            let refused = (0..MUTANTS).filter(|_| {
                let mut bytes = output.bytes.clone();
                let start = rng.usize(part.clone());
                bytes[start..len.min(start + rng.usize(1..9))].fill([0xff, 0x80, rng.u8(..)][rng.usize(..3)]);
                verify(program, &bytes).is_err()
            });
            assert!(refused.count() > 0, "no damage to {part:x?} was noticed");
            assert!(verify(program, &output.bytes[..part.start]).is_err());
        }
        let unmapped = program.rbolt("verify original original");
        assert_matches(&unmapped.stderr, "no .rbolt.map section");
    });
}
