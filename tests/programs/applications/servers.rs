//! `-serve`, `-ready` and `-pid`.

use super::with_application;
use crate::harness::assert_matches;

/// `load` has the server do some work, and lets the next run wait for a server of its own.
const SCRIPTS: &str = r#"
    echo 'cat ready >>started; rm ready; echo 300000 >requests; [ "$(cat replies)" = 35669673 ]' >load
    are_gone() { for pid in $(cat started); do fails kill -0 $pid; done; }
"#;

#[test]
fn a_server_is_started_loaded_stopped_and_timed_even_if_it_is_a_daemon() {
    with_application(|app| {
        for (input, server) in [("", "app/bin/main serve"), ("app", "{}/bin/main daemon")] {
            let log = app.shell(&format!(
                "{SCRIPTS} rm -rf fast started
                 rbolt pgo {input} -o fast -serve='sleep 0.1; {server}' -ready='test -s ready' -time=3 -json=all.json -- sh load
                 are_gone; (($(wc -l <started) >= 10))"
            ));
            assert_matches(&log.stdout, "libwork.so +optimized");
            assert_matches(&log.stdout, "by the server's CPU time");
            // The load itself only waits, so any time at all is the server's.
            let timing = &app.json("all.json")["timing"];
            assert!(
                timing["of"] == "server" && timing["cpu"]["seconds"]["before"][0].as_f64().unwrap() > 0.015,
                "{timing}"
            );
        }
    });
}

#[test]
fn a_server_that_fails_is_named_as_the_cause_with_its_last_words() {
    with_application(|app| {
        for (flags, load, cause) in [
            ("-serve='echo port is taken; exit 3' -ready=false", "true", "the server ended with exit status: 3"),
            (
                "-serve='echo port is taken; sleep 60' -ready=false -time-limit=1",
                "true",
                "-ready still fails after 1 s",
            ),
            ("-serve='echo port is taken' -ready=false", "true", "the command of -serve has ended"),
            (
                "-serve='echo port is taken; read _ <requests; exit 4'",
                "sh -c 'echo >requests; sleep 0.5'",
                "the server ended with exit status: 4",
            ),
        ] {
            let log = app.shell(&format!("fails rbolt pgo -o fast {flags} -- {load}"));
            assert_matches(&log.stderr, &format!("^BOLT-ERROR: the first run failed \\({cause}"));
            assert_matches(&log.stdout, "the server said: port is taken");
        }
    });
}

#[test]
fn a_server_does_not_outlive_rbolt() {
    with_application(|app| {
        for signal in ["INT", "KILL"] {
            app.shell(&format!(
                "{SCRIPTS} fails rbolt pgo -o fast -serve='app/bin/main daemon' -ready='test -s ready' \
                     -- sh -c 'mv ready started; kill -{signal} $PPID; sleep 1'
                 until are_gone 2>/dev/null && [[ -z $(ls -A tmp) ]]; do sleep 0.05; done"
            ));
        }
    });
}

#[test]
fn live_perf_samples_a_running_service_and_its_children_and_leaves_it_running() {
    with_application(|app| {
        app.0.require_perf();
        let log = app.shell(&format!(
            r#"{SCRIPTS} sh -c 'app/bin/main serve; true' & service=$!; trap 'kill $(cat started)' EXIT
               until [[ -s ready ]]; do sleep 0.05; done
               rbolt pgo -o fast -perf -pid=$service -- sh load; kill -0 $(cat started)
               is_optimized app/lib/libwork.so "fast$(realpath app/lib/libwork.so)"
               cp app/lib/libwork.so renamed; cp started ready; rbolt pgo renamed -o out -perf -pid=$service -- sh load
               fails rbolt pgo -o fast -pid=$service -- true; fails rbolt pgo -o fast -perf -pid=99999999 -- true"#
        ));
        for expected in ["add -perf to sample it", "there is no process 99999999"] {
            assert_matches(&log.stderr, expected);
        }
    });
}
