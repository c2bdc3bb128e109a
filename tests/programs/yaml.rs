//! YAML profiles, written and read.

use crate::harness::{OPTIMIZE, Program, assert_matches, with_program};

/// The usual flags, with another profile.
pub fn optimize_with(profile: &str) -> String {
    OPTIMIZE.replace("prof.fdata", profile)
}

/// Every function's blocks and edges, with their counts.
pub fn counts(program: &Program, flags: &str) -> String {
    let log = program.rbolt(&format!("original -o /dev/null -print-cfg {flags}")).expect_success(flags);
    assert!(!log.stderr.contains("stale"), "{log}");
    let is_count = |line: &&str| ["Function", ".B", "  successors"].iter().any(|start| line.starts_with(start));
    log.stdout.lines().filter(is_count).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_profile_keeps_every_count_as_yaml() {
    for case in ["mixed", "computed_goto"] {
        with_program(case, |program| {
            program.train();
            let expected = counts(program, "-data=prof.fdata -w prof.yaml");
            assert_matches(&program.read("prof.yaml"), "^  rbolt-hashes: +1$");
            assert_eq!(counts(program, "-data=prof.yaml -w deep.yaml -profile-use-dfs"), expected);
            assert_eq!(counts(program, "-data=deep.yaml -w again.yaml"), expected);
            assert_eq!(program.read("again.yaml"), program.read("prof.yaml"));
            assert_ne!(program.read("deep.yaml"), program.read("prof.yaml"));
            program.rewrite("optimized", &optimize_with("prof.yaml"));
        });
    }
}

#[test]
fn samples_keep_their_counts_as_yaml() {
    with_program("layout", |program| {
        program.write("samples", "no_lbr\n1 choose 0 70\n1 choose 4 7\n1 hot_callee 0 5\n");
        counts(program, "-data=samples -w prof.yaml");
        // YAML does not say where in a block its samples were.
        program.write("sums", "no_lbr\n1 choose 0 77\n1 hot_callee 0 5\n");
        let expected = counts(program, "-data=sums");
        assert_matches(&program.read("prof.yaml"), r"\[ sample \](?s:.*)events: +77$");
        assert_eq!(counts(program, "-data=prof.yaml"), expected);
    });
}

#[test]
fn a_changed_hash_makes_a_function_stale_unless_it_is_ignored() {
    with_program("layout", |program| {
        program.train();
        let expected = counts(program, "-data=prof.fdata -w prof.yaml");
        let hash = regex::Regex::new(r"(choose\n.*\n +hash: +)\w+").unwrap();
        program.write("changed.yaml", &*hash.replace(&program.read("prof.yaml"), "${1}0x1"));
        let output = program.rewrite("optimized", &optimize_with("changed.yaml"));
        assert_matches(&output.log.stderr, r"^BOLT-WARNING: 1 \(.*\) functions have invalid");
        assert!(program.has_moved("choose", &output) && output.elf.find_symbol("choose.cold.0").is_none());
        assert_eq!(counts(program, "-data=changed.yaml -profile-ignore-hash"), expected);
    });
}
