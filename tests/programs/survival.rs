//! Profiles that outlive however the program ends.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use crate::harness::{Case, OPTIMIZE, Profile, Program, assert_matches, special_path};

const INSTRUMENT: &str = "-instrument -instrumentation-file=prof.fdata";
const WATCH: &str = "-instrumentation-sleep-time=1";
const TOTALS: &str = "-instrumentation-no-counters-clear";
const CONTINUOUS: &str = "-instrumentation-continuous";

/// Runs `test` on an instrumented program that has not written a profile yet.
fn with_endings(link_flags: &str, flags: &str, test: impl Fn(&Program)) {
    let main = special_path("endings.c");
    let case = Case { main, flags: link_flags.into(), ..Case::load("plain") };
    case.each_arch(|program| {
        program.rbolt(format!("original -o instrumented {INSTRUMENT} {flags}").trim_end()).expect_success("rbolt");
        test(program);
    });
}

fn take_calls(program: &Program) -> u64 {
    let names = program.files().into_iter().filter(|name| name.starts_with("prof.fdata"));
    let texts = names.map(|name| (program.read(&name), fs::remove_file(program.path(&name)).unwrap()).0);
    Profile::parse(&texts.collect::<String>()).calls("work", "step")
}

/// The watcher writes in its own time. The limit only keeps a failure from hanging.
#[track_caller]
fn await_calls(program: &Program, wanted: u64) {
    let calls =
        || fs::read_to_string(program.path("prof.fdata")).ok().map(|text| Profile::parse(&text).calls("work", "step"));
    let arrived = (0..3000).any(|_| calls() == Some(wanted) || (sleep(Duration::from_millis(20)), false).1);
    assert!(arrived, "the profile has {:?} calls, and not {wanted}", calls());
}

/// The calls that rbolt reads from a counter file.
fn counted_calls(program: &Program) -> u64 {
    let log = program.rewrite("optimized", &format!("{OPTIMIZE} -print-cfg -print-only=step")).log;
    assert!(!log.stderr.contains("stale"), "{log}");
    let entered = regex::Regex::new(r"entered (\d+) times").unwrap();
    entered.captures(&log.stdout).unwrap_or_else(|| panic!("{log}"))[1].parse().unwrap()
}

#[test]
fn counts_are_written_without_finalizers() {
    for link_flags in ["", "-fno-plt", "-static"] {
        with_endings(link_flags, "", |program| {
            for (how, calls) in [("_exit", 1000), ("quick_exit", 1000), ("exec", 1000), ("failed-exec", 2000)] {
                program.run("instrumented", &[how]).expect_success(how);
                assert_eq!(take_calls(program), calls, "{how} {link_flags}");
            }
        });
    }
}

#[test]
fn a_process_that_writes_twice_counts_each_call_once() {
    with_endings("", "-instrumentation-file-append-pid", |program| {
        program.run("instrumented", &["failed-exec"]).expect_success("instrumented");
        assert_eq!(take_calls(program), 2000);
    });
}

#[test]
fn a_deleted_program_writes_its_profile() {
    with_endings("", "", |program| {
        program.shell(&format!(
            "cp instrumented gone; {} ./gone deleted; test ! -e gone",
            program.arch.launcher().join(" ")
        ));
        assert_eq!(take_calls(program), 1000);
    });
}

#[test]
fn the_watcher_is_unseen_and_writes_after_a_kill() {
    with_endings("", &format!("{WATCH} {TOTALS}"), |program| {
        assert_eq!(program.run("instrumented", &["kill"]).stdout, program.run("original", &[]).stdout);
        await_calls(program, 1000);
    });
}

#[test]
fn the_watcher_writes_each_period_or_the_totals() {
    for (flags, at_end) in [(WATCH.to_owned(), 1000), (format!("{WATCH} {TOTALS}"), 2000)] {
        with_endings("", &flags, |program| {
            std::thread::scope(|scope| {
                scope.spawn(|| program.run("instrumented", &["pause"]).expect_success("instrumented"));
                await_calls(program, 1000);
                fs::remove_file(program.path("prof.fdata")).unwrap();
                program.write("go", "");
            });
            await_calls(program, at_end);
        });
    }
}

#[test]
fn the_watcher_can_wait_for_a_daemon() {
    with_endings("", &format!("{WATCH} {TOTALS} -instrumentation-wait-forks"), |program| {
        program.run("instrumented", &["daemon"]).expect_success("instrumented");
        await_calls(program, 1000);
        program.write("go", "");
        await_calls(program, 2000);
    });
}

#[test]
fn a_counter_file_adds_up_runs_however_they_end() {
    with_endings("", CONTINUOUS, |program| {
        for how in ["kill", "return", "exec"] {
            assert_eq!(program.run("instrumented", &[how]).stderr.find("rbolt"), None);
        }
        assert_eq!(counted_calls(program), 3000);
    });
}

#[test]
fn processes_that_start_together_share_one_counter_file() {
    with_endings("", CONTINUOUS, |program| {
        program.shell(&format!(
            "for _ in 1 2 3 4 5 6; do {} ./instrumented & done; wait",
            program.arch.launcher().join(" ")
        ));
        assert_eq!(counted_calls(program), 6000);
    });
}

#[test]
fn a_file_that_is_not_this_builds_is_left_alone() {
    with_endings("", CONTINUOUS, |program| {
        program.write("prof.fdata", "precious");
        assert_matches(
            &program.run("instrumented", &[]).expect_success("instrumented").stderr,
            "prof.fdata belongs to another build",
        );
        assert_eq!(program.read("prof.fdata"), "precious");
        fs::remove_file(program.path("prof.fdata")).unwrap();
        assert_eq!(take_calls(program), 1000);
    });
}

#[test]
fn a_damaged_counter_file_is_read_or_refused() {
    with_endings("", CONTINUOUS, |program| {
        program.run("instrumented", &[]).expect_success("instrumented");
        let whole = fs::read(program.path("prof.fdata")).unwrap();
        let read = |bytes: &[u8]| {
            program.write("prof.fdata", bytes);
            program.rbolt(&format!("original -o optimized {OPTIMIZE}"))
        };
        assert_matches(&read(&whole[..whole.len() / 2]).stderr, "^BOLT-ERROR: prof.fdata: truncated");
        assert_matches(
            &read(&[&whole[..8], &[4], &whole[9..]].concat()).stderr,
            "^BOLT-ERROR: prof.fdata: .*version 4",
        );
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..60 {
            let mut damaged = whole.clone();
            (0..4).for_each(|_| damaged[rng.usize(16..2000)] = rng.u8(..));
            let outcome = read(&damaged);
            assert!(matches!(outcome.status.code(), Some(0 | 1)), "{outcome}");
        }
    });
}
