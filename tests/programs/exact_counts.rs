//! No count is lost, whoever counts at the same time.

use std::fs;

use crate::harness::{Arch, Case, Profile, Program, special_path};

const MODES: [&str; 3] = ["", "-instrumentation-continuous", "-instrumentation-file-append-pid"];
const CONTINUOUS: &str = MODES[1];

fn special(file: &str, flags: &str) -> Case {
    let main = special_path(file);
    Case { main, flags: format!("-pthread {flags}"), ..Case::load("plain") }
}

fn native(case: Case) -> Case {
    Case { arches: vec![Arch::X86_64], ..case }
}

fn instrument(program: &Program, mode: &str) {
    let arguments = format!("original -o instrumented -instrument -instrumentation-file=prof {mode}");
    program.rbolt(arguments.trim_end()).expect_success(&arguments);
}

/// Adds up and removes the profiles whose names start like this.
fn take_profile(program: &Program, start: &str) -> Profile {
    let names: Vec<_> = program.files().into_iter().filter(|name| name.starts_with(start)).collect();
    let sum = program.rbolt(&format!("merge-fdata {}", names.join(" "))).expect_success("merge-fdata").stdout;
    names.iter().for_each(|name| fs::remove_file(program.path(name)).unwrap());
    Profile::parse(&sum)
}

/// Runs the instrumented program, and gives the number of calls that it says it has made.
#[track_caller]
fn run(program: &Program, how: &str) -> u64 {
    let run = program.run("instrumented", &[how]);
    assert!(!run.stderr.contains("rbolt") && run.status.code().is_none_or(|code| code == 0), "{how}: {run}");
    run.stdout.trim().parse().unwrap_or_else(|_| panic!("{how}: {run}"))
}

/// Checks an edge counter and both targets of an indirect call.
#[track_caller]
fn assert_exact(program: &Program, calls: u64, what: &str) {
    let profile = take_profile(program, "prof");
    let counted = [profile.calls("work", "step"), profile.calls("step", "left"), profile.calls("step", "right")];
    assert_eq!(counted, [calls, calls / 2, calls / 2], "{what}");
}

fn check_each_mode(case: &Case, ways: &[&str]) {
    case.each_arch(|program| {
        for mode in MODES {
            instrument(program, mode);
            ways.iter().for_each(|how| assert_exact(program, run(program, how), &format!("{how} {mode}")));
        }
    });
}

#[test]
fn with_64_threads_forks_and_a_storm_of_signals() {
    check_each_mode(&special("crowd.c", ""), &["threads", "forks", "signals"]);
}

#[test]
fn however_the_program_is_linked() {
    for flags in ["-static", "-no-pie -fno-pie", "-fno-plt", "-fcf-protection"] {
        check_each_mode(&native(special("crowd.c", flags)), &["threads", "forks"]);
    }
}

#[test]
fn after_sigkill() {
    special("crowd.c", "").each_arch(|program| {
        instrument(program, CONTINUOUS);
        assert_exact(program, run(program, "kill") + run(program, "kill"), "kill");
    });
}

#[test]
fn with_more_threads_than_shards() {
    check_each_mode(&native(special("crowd.c", "")), &["too-many-threads"]);
}

#[test]
fn with_threads_that_share_a_thread_pointer() {
    for flags in ["-DRAW_THREADS", "-DRAW_THREADS -static"] {
        check_each_mode(&native(special("crowd.c", flags)), &["raw-thread"]);
    }
}

#[test]
fn a_counter_file_grows_only_with_the_threads_that_run_at_one_time() {
    native(special("crowd.c", "")).each_arch(|program| {
        instrument(program, CONTINUOUS);
        let mut calls = 0;
        let [one, short, many, again] = ["", "short-threads", "threads", "threads"].map(|how| {
            calls += run(program, how);
            fs::metadata(program.path("prof")).unwrap().len()
        });
        // A thread that has been joined may take a moment longer to go.
        assert!(one < short && short - one < (many - one) / 4 && again == many, "{one} {short} {many} {again}");
        assert_exact(program, calls, "all runs");
    });
}

#[test]
fn a_server_can_leave_out_its_warm_up() {
    special("crowd.c", "").each_arch(|program| {
        for mode in MODES {
            instrument(program, mode);
            assert_eq!(run(program, "warm-up"), 3000);
            assert_exact(program, 3000, mode);
        }
    });
}

fn with_own_gs(flags: &str, test: impl Fn(&Program)) {
    let build = format!(
        "$CC -O2 -shared -fPIC -DLIBRARY $MAIN -o libgs.so
         $CC -O2 -pthread {flags} $MAIN -o prog -L. -lgs -Wl,-rpath,. -Wl,--emit-relocs"
    );
    native(special("own_gs.c", "")).built_by(&build).each_arch(|program| {
        instrument(program, "");
        test(program);
    });
}

#[track_caller]
fn assert_exact_with_gs(program: &Program, how: &str) -> u64 {
    let calls = run(program, how);
    assert_eq!(take_profile(program, "prof").calls("work", "step"), calls, "{how}");
    calls
}

#[test]
fn a_program_may_use_gs() {
    for flags in ["", "-no-pie -fno-pie", "-fno-plt"] {
        with_own_gs(flags, |program| {
            for how in ["call", "tail-call", "callback", "system-call"] {
                assert_exact_with_gs(program, how);
            }
        });
    }
    with_own_gs("-DINSTRUCTION", |program| _ = assert_exact_with_gs(program, "instruction"));
}

#[test]
fn a_program_and_its_library_may_both_be_instrumented() {
    with_own_gs("", |program| {
        program.shell(
            "rbolt libgs.so -o libgs.so.new -instrument -instrumentation-file=library; mv libgs.so.new libgs.so",
        );
        for how in ["", "call", "callback"] {
            let calls = assert_exact_with_gs(program, how);
            assert_eq!(take_profile(program, "library").calls("library_work", "library_step"), calls, "{how}");
        }
    });
}

/// strace fails the `mprotect` that would make the code writable, as a hardened service would see it fail.
#[test]
fn the_counters_can_be_locked_where_code_cannot_be_made_writable() {
    with_own_gs("", |program| {
        program.shell("strace -o calls -e trace=mprotect ./instrumented call; rm prof");
        let position = program.read("calls").lines().position(|call| call.contains("PROT_WRITE|PROT_EXEC")).unwrap();
        let inject = format!("-e inject=mprotect:error=EPERM:when={}", position + 1);
        let run = program.shell(&format!("strace -o calls -e trace=mprotect,openat {inject} ./instrumented call"));
        assert!(program.read("calls").contains("/proc/self/mem"));
        assert_eq!(take_profile(program, "prof").calls("work", "step").to_string(), run.stdout.trim());
    });
}

#[test]
fn only_the_functions_that_ran_before_are_counted_on_request() {
    crate::harness::with_program("plain", |program| {
        let whole = program.train();
        program.shell("mv prof.fdata earlier.fdata");
        let hot_only = program
            .rewrite("hot-only", "-instrument -instrument-hot-only -data=earlier.fdata -instrumentation-file=unused");
        assert!(!program.has_moved("rare", &hot_only));
        let alone = program.rbolt("original -o everything -instrument -instrument-hot-only").expect_success("rbolt");
        assert!(alone.stderr.contains("needs an earlier profile"), "{alone}");
        assert_eq!(program.train_with("-instrument-hot-only -data=earlier.fdata"), whole);
    });
}

#[test]
fn a_breakpoint_sees_direct_and_indirect_calls() {
    for flags in ["-g", "-g -fcf-protection", ""] {
        native(special("crowd.c", flags)).each_arch(|program| {
            instrument(program, "-update-debug-sections");
            let stops = "-ex 'b step' -ex 'b left' -ex 'ignore 1 99' -ex 'ignore 2 99' -ex run -ex 'info breakpoints'";
            let log = program.shell(&format!("gdb -nx -batch {stops} ./instrumented")).stdout;
            crate::harness::assert_matches(&log, r"(?s)^1 .*already hit 2 times.*^2 .*already hit 1 time$");
        });
    }
}
