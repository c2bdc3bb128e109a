//! No file is named, or the wrong one is.

use super::with_application;
use crate::harness::assert_matches;

#[test]
fn the_files_that_have_the_time_are_found_with_or_without_perf_events_and_run_in_their_own_places() {
    with_application(|app| {
        for launcher in ["", "forbidding perf_event_open"] {
            let log = app.shell(&format!(
                r#"before=$(ls -lRi app); library=$(realpath app/lib/libwork.so)
                   {launcher} rbolt pgo -o fast -json=all.json -report=all.html -- sh -c 'app/bin/main; true'
                   [[ $(ls -lRi app) == "$before" && $(ls fast | wc -l) == 3 ]]; is_optimized "$library" "fast$library"
                   mv fast 'moved away'; run='./moved away/run'
                   "$run" app/bin/main | cmp - expected
                   "$run" "$run" cmp "$library" "moved away$library"; fails cmp -s "$library" "moved away$library"
                   [[ $("$run" id) == "$(id -u)"* || $("$run" id -u) == $(id -u) ]]
                   "$run" sh -c 'exit 7' || [[ $? == 7 ]]; "$run" ./absent || [[ $? == 127 ]]
                   mv 'moved away' fast"#
            ));
            assert_matches(&log.stdout, r"^ *(9\d|100)\.\d%  /.*/libwork.so +optimized: ");
            let file = &app.json("all.json")["files"][0];
            assert!(file["share_percent"].as_f64().unwrap() > 90.0 && file["report"]["tested"] == true, "{file}");
            assert_matches(&app.0.read("all.html"), "libwork.so</h1>");
        }
        let upgraded =
            app.shell("touch -d 2001-01-01 app/lib/libwork.so; fast/run cmp app/lib/libwork.so app/lib/libidle.so");
        assert_matches(&upgraded.stderr, "libwork.so has changed, so its optimized copy is not used");
    });
}

#[test]
fn without_namespaces_the_error_comes_first_and_names_the_way_out() {
    with_application(|app| {
        let log = app.shell("fails forbidding unshare rbolt pgo -o fast -- touch ran; [[ ! -e ran && ! -e fast ]]");
        assert_matches(&log.stderr, "does not allow a mount namespace: .*-stand-in");
        app.shell(
            r#"forbidding unshare rbolt pgo -o fast -stand-in -- app/bin/main; cmp app/lib/lib{work,idle}.so
               is_optimized app/lib/libwork.so "fast$(realpath app/lib/libwork.so)""#,
        );
    });
}

#[test]
fn a_file_that_the_command_makes_is_left_and_so_is_a_command_that_does_nothing() {
    with_application(|app| {
        let log = app.shell(
            "fails rbolt pgo -o fast -- sh -c 'sleep 0.05; cp app/lib/libidle.so app/lib/libwork.so; app/bin/main'",
        );
        assert_matches(&log.stderr, "no file can be optimized; .*libwork.so: the command itself writes it");
        assert_matches(&app.shell("fails rbolt pgo -o fast -- true; [[ ! -e fast ]]").stderr, "too few to tell");
    });
}

#[test]
fn live_perf_says_where_the_time_is_when_the_wrong_file_is_named() {
    with_application(|app| {
        app.0.require_perf();
        let log = app.shell("rbolt pgo app/bin/main -o out -stand-in -- {}");
        assert_matches(&log.stderr, r"only \d% of the time is in app/bin/main, with (9\d|100)% in /.*/libwork.so");
    });
}

#[test]
fn training_survives_a_later_failure_and_the_same_command_goes_on_from_it() {
    with_application(|app| {
        for (input, command) in
            [("", "app/bin/main"), ("app", "{}/bin/main"), ("app/lib/libwork.so -stand-in", "app/bin/main")]
        {
            let pgo =
                |flags: &str| format!("rbolt pgo {input} -o out -no-rerun {flags} -- sh -c '{command}; echo >>runs'");
            let log = app.shell(&format!(
                "rm -rf out; fails {}; rm runs",
                pgo("-reorder-functions=user -function-order=absent")
            ));
            assert_matches(&log.stderr, "absent: cannot read it.*the training is kept.* -data=");
            let kept = log.stderr.rsplit("-data=").next().unwrap().trim();
            let log = app.shell(&format!("{}; [[ ! -e runs ]]", pgo(&format!("-min-coverage=50 -data='{kept}'"))));
            assert_matches(&log.stdout, "^BOLT-INFO: wrote out ");
        }
    });
}

#[test]
fn piped_input_reaches_every_run() {
    with_application(|app| {
        app.shell("seq 100000 | rbolt pgo -o fast -- sh -c 'wc -l >>lines; app/bin/main'; [[ $(uniq -c lines | xargs) == '3 100000' ]]");
    });
}

#[test]
fn a_copy_under_another_root_is_not_taken_for_the_installed_file() {
    with_application(|app| {
        let log = app.shell(
            r#"here=$(pwd -P); mkdir root; cp --parents -L "$here"/app/bin/main $(ldd app/bin/main | grep -o '/[^ ]*') root
               fails rbolt pgo -o fast -- env LD_LIBRARY_PATH="$here/app/lib" unshare -r --root=root "$here/app/bin/main""#,
        );
        assert_matches(&log.stderr, "libwork.so: it has .* or lies under another root");
    });
}

#[test]
fn a_file_whose_kept_profile_no_longer_fits_is_left() {
    with_application(|app| {
        let log = app.shell(
            "mkdir profiles; rbolt pgo app -o fast -keep-profile=profiles -- {}/bin/main; rm -r fast profiles/bin/main.yaml
             echo '1 gone 0 1 lost 0 0 1000' >profiles/bin/main.fdata; rbolt pgo app -o fast -data=profiles -- {}/bin/main
             cmp {app,fast}/bin/main; rm -r fast; fails rbolt pgo app -o fast -data=profiles -max-stale=5 -- {}/bin/main",
        );
        assert_matches(&log.stdout, "bin/main +left as it is: its profile is of another program");
        assert_matches(&log.stderr, "^BOLT-ERROR: bin/main: .* stale");
    });
}
