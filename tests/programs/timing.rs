//! `rbolt pgo -time` and `-tune`. No test here depends on which build is faster.

use serde_json::Value;

use crate::harness::{Program, assert_matches, with_native};

const METHODS: [&str; 2] = ["", "-time-together"];

/// `./timed PROGRAM SCRIPT` runs the program. In every run after training and the trial, it then runs the script.
const TIMED: &str = r#"#!/bin/sh
"$1" || exit
echo >>runs
[ "$(wc -l <runs)" -le 2 ] || eval "$2"
"#;

fn with_script(case: &str, test: impl Fn(&Program)) {
    with_native(case, |program| {
        program.write("timed.txt", TIMED);
        program.shell("install timed.txt timed; mkdir tmp");
        test(program);
    });
}

fn pgo(flags: &str, script: &str) -> String {
    format!("env TMPDIR=$PWD/tmp rbolt pgo original -o out {flags} -- ./timed {{}} '{script}'")
}

fn json(program: &Program) -> Value {
    serde_json::from_str(&program.read("out.json")).unwrap()
}

fn all_seconds(comparison: &Value) -> Vec<f64> {
    let sides = ["before", "after"].map(|side| comparison["seconds"][side].as_array().unwrap());
    sides.into_iter().flatten().map(|it| it.as_f64().unwrap()).collect()
}

#[test]
fn the_result_is_in_the_log_the_json_and_the_report() {
    with_script("plain", |program| {
        for (flag, method) in METHODS.into_iter().zip(["alternating", "together"]) {
            let log = program.shell(&pgo(&format!("-time=3 {flag} -json=out.json -report=out.html"), "")).stdout;
            let result = r"(less time|more time|no measurable change): .* in 3 rounds \(95% interval [+-][\d.]+% to ";
            assert_matches(&log, &format!("by CPU time, .*{result}"));
            assert_matches(&program.read("out.html"), &format!("<td>CPU time</td><td>.*{result}"));
            let timing = &json(program)["timing"];
            assert_eq!(timing["method"], method);
            assert_eq!(timing["elapsed"].is_null(), method == "together");
            let cpu = &timing["cpu"];
            assert!(cpu["rounds"] == 3 && all_seconds(cpu).len() == 6 && cpu["verdict"].is_string(), "{cpu}");
            assert!([&cpu["interval"][0], &cpu["ratio"], &cpu["interval"][1]].map(Value::as_f64).is_sorted());
            assert_eq!(program.shell("ls -A tmp").stdout, "");
        }
    });
}

#[test]
fn the_time_of_an_orphan_in_another_session_counts() {
    with_script("plain", |program| {
        // The orphan spins until the kernel has charged it 50 ms, and then closes the pipe that `cat` waits on.
        program.write("spin.c", "#include <time.h>\nint main(void) { while (clock() < CLOCKS_PER_SEC / 20) {} }");
        program.shell("$CC spin.c -o spin");
        for flag in METHODS {
            program.shell(&pgo(&format!("-time=3 {flag} -json=out.json"), "setsid -f ./spin | cat"));
            let seconds = all_seconds(&json(program)["timing"]["cpu"]);
            assert!(seconds.iter().all(|&it| it >= 0.049), "{seconds:?}");
        }
    });
}

#[test]
fn runs_that_are_together_share_one_allowed_core_and_each_gets_the_input_and_its_own_files() {
    with_script("plain", |program| {
        let script = r#"
            cp original other; mkdir fast; seq 3 >input
            core=$(sed -n 's/^Cpus_allowed_list:.*[^0-9]//p' /proc/self/status)
            { read -r _; taskset -c $core rbolt pgo original other -o fast -time=3 -time-together -runner=env -- sh -c '
                  {1} && {2} && echo $(cat) $(taskset -cp $$ | cut -d: -f2) $(cksum <{2}.real) >>seen'; } <input
            [[ $(tail -n 8 seen | sort -u | grep -c "^2 3 $core ") == 2 && $(wc -l <seen) == 10 ]]
            rbolt pgo original -o out -time=3 -time-together -- sh -c '{} && taskset -cp $$ | cut -d: -f2 >>cores'
            [[ $(tail -n 8 cores | sort -u) =~ ^\ [0-9]+$ ]]"#;
        program.shell(script);
    });
}

#[test]
fn a_command_that_cannot_run_beside_itself_is_told_so() {
    with_script("plain", |program| {
        let log = program.shell(&format!("! {}", pgo("-time-together -stand-in", ""))).stderr;
        assert_matches(&log, "with -stand-in the command cannot run beside itself");
        assert!(!program.path("runs").exists());
        // Whichever run takes the lock first keeps it until the other has failed to get it.
        let locks = "[ -e clash ] && exit; mkdir lock || { touch clash; exit 4; }; exec sleep 60";
        let log = program.shell(&format!("! {}", pgo("-time-together", locks))).stderr;
        assert_matches(&log, r"\(exit status: 4\); it passes alone, so it seems that it cannot run beside itself");
        program.shell(
            "before=$(ls -i original); rbolt pgo original -o out -time=3 -stand-in -- sh -c './original; cksum <original >>seen'
             [[ $(ls -i original) == $before && $(tail -n 8 seen | sort -u | wc -l) == 2 ]]",
        );
    });
}

#[test]
fn a_failed_timing_keeps_the_output_and_the_profile() {
    with_script("plain", |program| {
        for flags in ["-time", "-time-together", "-time -stand-in"] {
            let flags = format!("{flags} -json=out.json -report=out.html -keep-profile=kept.fdata");
            let log =
                program.shell(&format!("rm -f runs out kept.*; ! {}", pgo(&flags, "echo last words >&2; exit 3")));
            assert_matches(&log.stdout, "the command said: last words");
            let reason = r"timing stopped: the timed command failed with the [a-z ]+ \(exit status: 3\)";
            assert_matches(&log.stderr, &format!("{reason}; the output is written"));
            assert_matches(&program.read("out.html"), reason);
            let report = json(program);
            assert_matches(report["timing_error"].as_str().unwrap(), reason);
            assert!(report["timing"].is_null() && report["tested"] == false && report["verified"] == true);
            program.assert_behaves("out");
            program.shell("rbolt original -o later -O -min-coverage=90 -data=kept.fdata");
            assert_eq!(program.shell("ls -A tmp").stdout, "");
        }
    });
}

#[test]
fn an_output_that_timing_shows_to_be_broken_is_not_written_but_its_training_is() {
    with_script("plain", |program| {
        for flag in METHODS {
            let command = pgo(&format!("-time {flag} -keep-profile=kept.fdata"), "cmp -s $1 original");
            let log = program.shell(&format!("rm -f runs out.training-*; ! {command}")).stderr;
            assert_matches(&log, r"failed with the optimized output \(exit status: 1\).* no output is written");
            assert!(!program.path("out").exists() && !program.path("kept.fdata").exists());
            let kept = log.split("-data=").last().unwrap().trim();
            program.shell(&format!("[[ '{kept}' -ef $(echo out.training-*.fdata) && -z $(ls -A tmp) ]]"));
            program.shell(&format!("rbolt original -o later -O -min-coverage=90 -data='{kept}'"));
        }
    });
}

#[test]
fn an_interrupted_tuning_writes_the_output_with_the_default_settings() {
    with_script("plain", |program| {
        let command = pgo("-tune -time -time-limit=60 -json=out.json -keep-profile=kept.fdata", "touch held; sleep 60");
        let log = program.shell(&format!(
            "{command} & rbolt=$!
             until [[ -e held ]]; do sleep 0.01; done
             kill -INT $rbolt; if wait $rbolt; then exit 1; fi
             rbolt original -o same -O -data=kept.fdata; cmp <(nm out) <(nm same); [[ -z $(ls -A tmp) ]]"
        ));
        assert_matches(&log.stderr, "tuning stopped: the command was interrupted; the output is written");
        let report = json(program);
        assert!(report["tuning"].is_null() && report["timing"].is_null() && report["tested"] == true);
        program.assert_behaves("out");
    });
}

#[test]
fn no_process_is_left_however_the_timing_ends() {
    with_script("plain", |program| {
        let leaves_group = "setsid sleep 60 & echo $$ $! >>pids";
        let all_end = "for pid in $(cat pids); do while [[ -e /proc/$pid ]]; do sleep 0.02; done; done; rm pids runs
                       while [[ $(ls -A tmp) ]]; do sleep 0.02; done";
        program.shell(&format!("{}; {all_end}", pgo("-time=3", leaves_group)));

        let hangs = format!("{leaves_group}; wait");
        for flag in METHODS {
            let log = program.shell(&format!("! {}; {all_end}", pgo(&format!("-time {flag} -time-limit=2"), &hangs)));
            assert_matches(&log.stderr, r"\(still running after 2.0 s\); the output is written");
        }
        for signal in ["INT", "TERM", "KILL"] {
            // The signal comes once a process outside the command's group has been seen stopped.
            let script = format!(
                "rm -f out; {} & rbolt=$!
                 until [[ -s pids ]] && grep -q '^State:.T' /proc/$(awk '{{ print $2; exit }}' pids)/status; do sleep 0.01; done
                 kill -{signal} $rbolt; if wait $rbolt; then exit 1; fi
                 {all_end}",
                pgo("-time-together -time-limit=60", &hangs)
            );
            let log = program.shell(&script).stderr;
            assert_eq!(log.contains("was interrupted; the output is written"), signal != "KILL", "{log}");
            assert_eq!(program.path("out").exists(), signal != "KILL");
        }
    });
}

/// `./favour PROGRAM` does extra work unless the program has the same layout as `favourite`, and fails if it has that
/// of `broken`. The work is several times the rest, so noise cannot change the outcome.
const FAVOUR: &str = r#"#!/bin/sh
layout=$(nm "$1" | cksum)
[ "$layout" != "$(cat broken)" ] || exit 5
[ "$layout" = "$(cat favourite)" ] || ./spin
exec "$1"
"#;

#[test]
fn tuning_keeps_a_confirmed_winner_and_rejects_a_candidate_that_fails() {
    with_native("plain", |program| {
        program.write("favour.txt", FAVOUR);
        program.write("spin.c", "#include <time.h>\nint main(void) { while (clock() < CLOCKS_PER_SEC / 10) {} }");
        program.shell("install favour.txt favour; $CC spin.c -o spin; touch broken favourite");
        let tune = "rbolt pgo original -o out -tune=3 -json=out.json -report=out.html -keep-profile=kept.fdata";
        let candidates = || json(program)["tuning"]["candidates"].as_array().unwrap().clone();
        program.shell(&format!("{tune} -- {{}}"));
        let timed: Vec<_> = candidates().into_iter().filter(|it| it["status"] == "timed").collect();
        let layout = |flags: &str| {
            program.shell(&format!("rbolt original -o same -O -data=kept.fdata {flags} >&2; nm same | cksum")).stdout
        };
        let mut others = timed.iter().map(|it| it["flags"].as_str().unwrap()).filter(|it| layout(it) != layout(""));
        let flags = others.next().expect("no candidate changes the layout");

        program.write("favourite", layout(flags));
        let log = program.shell(&format!("{tune} -time-together -- ./favour {{}}")).stdout;
        let kept = json(program)["tuning"]["flags"].as_str().unwrap().to_owned();
        assert!(log.contains(&format!("later runs of `rbolt -O`: {kept}\n")), "{log}");
        assert!(program.read("out.html").contains(&format!("made with <code>{kept}</code>")));
        assert_eq!([layout(&kept), program.shell("nm out | cksum").stdout], [layout(flags), layout(flags)]);
        let confirmed: Vec<_> = candidates().into_iter().filter(|it| !it["confirmation"].is_null()).collect();
        assert!(confirmed.len() == 1 && confirmed[0]["confirmation"]["rounds"] == 6, "{confirmed:?}");
        assert!(json(program)["verified"] == true && json(program)["timing"].is_null());
        program.assert_behaves("out");

        program.shell("cp favourite broken");
        let log = program.shell(&format!("{tune} -- ./favour {{}}")).stderr;
        assert!(log.contains(&format!("with {flags}: rejected: the command fails (exit status: 5)")), "{log}");
        assert_ne!(program.shell("nm out | cksum").stdout, layout(flags));
    });
}

#[test]
fn tuning_leaves_the_user_s_flags_as_given() {
    with_native("plain", |program| {
        let candidates = |flags: &str| {
            program.shell(&format!("rbolt pgo original -o out -tune=3 -json=out.json {flags} -- {{}}"));
            json(program)["tuning"]["candidates"].as_array().unwrap().clone()
        };
        let yours = candidates("")[0]["flags"].as_str().unwrap().to_owned();
        let (skipped, others): (Vec<_>, Vec<_>) =
            candidates(&yours).into_iter().partition(|it| it["reason"] == "your own flags decide these settings");
        assert!(skipped.iter().any(|it| it["flags"] == yours) && !others.is_empty());
        for flags in others.iter().map(|it| it["flags"].as_str().unwrap()) {
            assert!(!flags.split(' ').any(|flag| yours.split(' ').any(|it| it == flag)), "{flags}");
        }
        assert_matches(&program.rbolt("pgo original -o out -tune -no-rerun -- {}").stderr, "leave out -no-rerun");
    });
}
