//! What the profile holds, and where it is written.

use crate::harness::{Case, Profile, Program, assert_matches, with_program};

const APPEND_PID: &str = "-instrument -instrumentation-file=prof -instrumentation-file-append-pid";

/// The text of each process's profile.
fn profiles_by_pid(program: &Program) -> Vec<String> {
    let names = program.files().into_iter().filter(|name| name.starts_with("prof."));
    names.inspect(|name| assert_matches(name, r"^prof\.\d+\.fdata$")).map(|name| program.read(&name)).collect()
}

#[test]
fn branch_counts_are_exact() {
    with_program("layout", |program| {
        let profile = program.train();
        let inside = profile.records.iter().filter(|((from, to), _)| from.is_in("choose") && to.is_in("choose"));
        let counts: Vec<u64> = inside.map(|(_, &count)| count).collect();
        // Of 1234 calls, 13 take the rare arm.
        assert!(counts.contains(&13) && counts.contains(&1221), "{counts:?}");
        assert!(counts.iter().all(|count| [13, 1221, 1234].contains(count)), "{counts:?}");
    });
}

#[test]
fn code_that_never_ran_has_no_records() {
    with_program("plain", |program| assert!(!program.train().has_counts_for("rare")));
}

#[test]
fn an_entry_from_outside_comes_from_an_unknown_place() {
    with_program("threads", |program| {
        let entries = program.train().sum(|from, to| {
            (from.kind, from.name.as_str(), from.offset) == (0, "[unknown]", 0) && to.is_in("worker") && to.offset == 0
        });
        assert_eq!(entries, 4);
    });
}

#[test]
fn local_functions_are_numbered() {
    with_program("ifunc_resolvers", |program| {
        program.train();
        assert_matches(&program.read("prof.fdata"), r"^1 count_features/1 \w+ 1 probe/1 0 0 \d+$");
    });
}

#[test]
fn inferred_counts_equal_conservative_ones() {
    for name in ["mixed", "computed_goto", "cold_switch_arms", "cold_landing_pads", "exit_status"] {
        with_program(name, |program| {
            let inferred = program.train().to_string();
            let counted = program.train_with("-conservative-instrumentation").to_string();
            assert!(inferred == counted, "{name}:\n--- inferred\n{inferred}--- counted\n{counted}");
        });
    }
}

#[test]
fn conservative_counts_are_exact_under_threads() {
    with_program("threads", |program| program.assert_call_counts(&program.train_with("-conservative-instrumentation")));
}

#[test]
fn a_second_run_replaces_the_profile() {
    with_program("plain", |program| {
        let first = program.train();
        program.write("prof.fdata", "1 left 0 1 over 0 0 1\n".repeat(1000));
        program.run("instrumented", &["train"]).expect_success("instrumented");
        assert_eq!(Profile::parse(&program.read("prof.fdata")), first);
    });
}

#[test]
fn append_pid_writes_a_file_for_each_run() {
    with_program("plain", |program| {
        program.rewrite("instrumented", APPEND_PID);
        program.assert_behaves("instrumented");
        let profiles = profiles_by_pid(program);
        assert_eq!(profiles.len(), 2);
        profiles.iter().for_each(|text| program.assert_call_counts(&Profile::parse(text)));
    });
}

#[test]
fn append_pid_counts_work_before_a_fork_once() {
    with_program("forks", |program| {
        program.rewrite("instrumented", APPEND_PID);
        let profiles = profiles_by_pid(program);
        assert!(profiles.iter().all(|text| !text.is_empty()), "merge-fdata rejects an empty profile");
        program.assert_call_counts(&Profile::parse(&profiles.concat()));
    });
}

#[test]
fn a_static_program_counts_its_exit_handlers() {
    let case = Case { flags: "-static".into(), ..Case::load("exit_status") };
    case.each_arch(|program| program.assert_call_counts(&program.train()));
}

#[test]
fn a_missing_profile_folder_is_reported_and_changes_nothing_else() {
    with_program("exit_status", |program| {
        let instrumented = program.rewrite("instrumented", "-instrument -instrumentation-file=absent/prof.fdata");
        assert_matches(&instrumented.run.stderr, "absent/prof.fdata");
    });
}

#[test]
fn a_stripped_program_writes_the_same_profile() {
    with_program("mixed", |program| {
        let whole = program.train();
        program.shell("${CROSS}strip instrumented -o stripped; rm prof.fdata");
        program.run("stripped", &["train"]).expect_success("stripped");
        assert_eq!(Profile::parse(&program.read("prof.fdata")), whole);
    });
}
