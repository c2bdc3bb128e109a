//! The counting runtime harms neither the program nor other files, and loses no counts, when conditions are bad.

use crate::harness::{Arch, Case, Profile, Program, assert_matches, special_path};

const APPEND_PID: &str = "-instrumentation-file-append-pid";
const CONTINUOUS: &str = "-instrumentation-continuous";
const WATCH: &str = "-instrumentation-sleep-time=1000 -instrumentation-no-counters-clear";
const MODES: [&str; 4] = ["", APPEND_PID, CONTINUOUS, WATCH];
/// The exit status of `hostile.c`.
const STATUS: Option<i32> = Some(7);

fn special(source: &str, status: i32) -> Case {
    let main = special_path(source);
    Case { main, status, ..Case::load("plain") }
}

fn hostile() -> Case {
    special("hostile.c", 7)
}

/// For what an emulator does not pass on faithfully: namespaces, hidden children and queued signals.
fn hostile_natively() -> Case {
    Case { arches: vec![Arch::named(std::env::consts::ARCH)], ..hostile() }
}

fn instrument(program: &Program, path: &str, mode: &str) {
    let arguments = format!("original -o instrumented -instrument -instrumentation-file={path} {mode}");
    program.rbolt(arguments.trim_end()).expect_success(&arguments);
}

/// Adds up and removes the files whose names start with `prof`.
fn take_profile(program: &Program) -> Profile {
    Profile::parse(&program.shell("rbolt merge-fdata prof*; rm prof*").stdout)
}

fn files_of_the_runtime(program: &Program) -> Vec<String> {
    program.files().into_iter().filter(|name| name.starts_with("prof") || name.ends_with(".tmp")).collect()
}

#[test]
fn a_file_size_limit_costs_neither_the_status_nor_the_last_profile() {
    hostile().each_arch(|program| {
        instrument(program, "prof", "");
        program.write("prof", "earlier");
        let run = program.run("instrumented", &["limited"]);
        assert_eq!((run.status.code(), program.read("prof").as_str()), (STATUS, "earlier"), "{run}");
        assert_matches(&run.stderr, r"^rbolt: cannot write the profile prof \(errno 27\)$");
        program.shell("rm prof");

        for mode in MODES {
            instrument(program, "prof", mode);
            let launcher = program.arch.launcher().join(" ");
            let run = program.shell(&format!("ulimit -f 0; {launcher} ./instrumented quietly || echo $?"));
            assert_eq!(run.stdout, "7\n", "{mode}");
            assert_matches(&run.stderr, "cannot write the profile");
            // The watcher tries too, so its temporary file may be there for a moment.
            assert!(mode == WATCH || files_of_the_runtime(program).is_empty(), "{mode}");
        }
    });
}

#[test]
fn counts_that_one_process_cannot_write_are_left_to_the_next() {
    hostile().each_arch(|program| {
        instrument(program, "prof", APPEND_PID);
        assert_eq!(program.run("instrumented", &["limited-child"]).status.code(), STATUS);
        assert_eq!(take_profile(program).calls("work", "step"), 1000);
    });
}

#[test]
fn a_run_shorter_than_the_sleep_time_gives_all_its_counts() {
    hostile().each_arch(|program| {
        for mode in ["", APPEND_PID] {
            instrument(program, "prof", &format!("-instrumentation-sleep-time=1000 {mode}"));
            assert_eq!(program.run("instrumented", &["many-writes"]).status.code(), STATUS);
            assert_eq!(take_profile(program).calls("work", "step"), 4000, "{mode}");
        }
    });
}

#[test]
fn a_failed_write_in_place_keeps_the_earlier_profile() {
    hostile_natively().each_arch(|program| {
        program.shell("mkdir closed; touch closed/prof; chmod 555 closed; ln -s closed/prof link");
        // In a user namespace that maps nobody, even root is bound by the folder's mode.
        let run = |how: &str| program.shell(&format!("unshare -U ./instrumented {how} || true")).stderr;
        for path in ["closed/prof", "link"] {
            instrument(program, path, "");
            // One is shorter than the limit, one is shorter than the new profile, and one is longer than both.
            for earlier in [1, 10, 10_000].map(|count| "earlier\n".repeat(count)) {
                program.write("closed/prof", &earlier);
                assert_matches(&run("limited"), "errno 27");
                assert!(program.read("closed/prof") == earlier, "{path}: {} bytes", earlier.len());
                assert_eq!(run("quietly"), "");
                assert_eq!(Profile::parse(&program.read("closed/prof")).calls("work", "step"), 1000);
            }
        }
        program.shell("chmod 755 closed");
    });
}

#[test]
fn a_new_profile_is_no_more_readable_than_the_program() {
    hostile().each_arch(|program| {
        let launcher = program.arch.launcher().join(" ");
        for mode in ["", APPEND_PID, CONTINUOUS] {
            instrument(program, "prof", mode);
            let script = format!(
                "umask 022; for mode in 700 750 755; do chmod $mode instrumented; \
                 {launcher} ./instrumented quietly || stat -c %a prof*; rm prof*; done"
            );
            assert_eq!(program.shell(&script).stdout, "600\n640\n644\n", "{mode}");
        }
    });
}

#[test]
fn a_replaced_profile_keeps_its_mode_and_owner() {
    hostile().each_arch(|program| {
        instrument(program, "prof", "");
        for mode in ["600", "640", "666"] {
            // Only root can give a file away. For other users, the owner to keep is their own.
            program.shell(&format!("echo earlier >prof; chmod {mode} prof; [ $(id -u) != 0 ] || chown 1:2 prof"));
            let attributes = || program.shell("stat -c '%a %u %g' prof").stdout;
            let before = attributes();
            assert_eq!(program.run("instrumented", &["quietly"]).stderr, "");
            assert_eq!(attributes(), before);
            assert_eq!(take_profile(program).calls("work", "step"), 1000);
        }
    });
}

#[test]
fn a_failed_append_is_cut_off_again() {
    hostile().each_arch(|program| {
        instrument(program, "prof", APPEND_PID);
        let run = program.run("instrumented", &["limited-second-write"]);
        assert_eq!(run.status.code(), STATUS);
        assert_matches(&run.stderr, "errno 27");
        assert_eq!(take_profile(program).calls("work", "step"), 1000);
    });
}

#[test]
fn a_failed_write_leaves_the_mask_and_pending_signals_as_they_were() {
    hostile_natively().each_arch(|program| {
        instrument(program, "prof", "");
        let run = program.run("instrumented", &["signals"]);
        assert_matches(&run.stderr, "errno 27");
        assert_eq!(run.stdout, program.run("original", &["signals"]).stdout);
    });
}

#[test]
fn a_complaint_raises_no_sigpipe_and_goes_to_no_other_file() {
    hostile().each_arch(|program| {
        for mode in MODES {
            instrument(program, "absent/prof", mode);
            // Descriptor 4 is a pipe whose only reader has gone.
            let closed_pipe = "rm -f pipe; mkfifo pipe; exec 3<>pipe 4>pipe 3<&-";
            let launcher = program.arch.launcher().join(" ");
            let run = program.shell(&format!("{closed_pipe}; {launcher} ./instrumented quietly 2>&4 || echo $?"));
            assert_eq!(run.stdout, "7\n", "{mode}");

            assert_eq!(program.run("instrumented", &["reused-stderr"]).status.code(), STATUS);
            assert_eq!(program.read("data"), "", "{mode}");
        }
    });
}

#[test]
fn a_link_is_followed_only_if_it_is_the_path_that_was_asked_for() {
    hostile().each_arch(|program| {
        let launcher = program.arch.launcher().join(" ");
        for mode in ["", CONTINUOUS] {
            instrument(program, "prof", mode);
            program.write("other", "precious");
            program
                .shell(&format!("bash -c 'ln -s other prof.$$.tmp; exec {launcher} ./instrumented' || rm prof.*.tmp"));
            assert_eq!(program.read("other"), "precious");
            assert_eq!(take_profile(program).calls("work", "step"), 1000);
        }
        instrument(program, "link", "");
        program.shell("ln -s prof link");
        (0..2).for_each(|_| assert_eq!(program.run("instrumented", &[]).stderr, ""));
        assert!(program.path("link").is_symlink());
        assert_eq!(take_profile(program).calls("work", "step"), 1000);
    });
}

#[test]
fn processes_with_one_id_leave_whole_profiles() {
    hostile_natively().each_arch(|program| {
        for (mode, calls) in [("", 1000), (APPEND_PID, 16_000), (CONTINUOUS, 16_000), (WATCH, 1000)] {
            instrument(program, "prof", mode);
            // Without address randomization they all try the same temporary names.
            let run = program.shell("for _ in {1..16}; do setarch -R unshare -Urpf ./instrumented & done; wait");
            assert_eq!(run.stderr, "", "{mode}");
            assert_eq!(take_profile(program).calls("work", "step"), calls, "{mode}");
            assert!(mode == WATCH || files_of_the_runtime(program).is_empty(), "{mode}");
        }
    });
}

#[test]
fn a_full_disk_is_left_with_no_file() {
    hostile_natively().each_arch(|program| {
        for mode in ["", APPEND_PID, CONTINUOUS] {
            instrument(program, "disk/prof", mode);
            let script =
                "mount -t tmpfs -o size=4k none disk; echo >disk/filler; ./instrumented quietly; echo $?; ls -A disk";
            let run = program.shell(&format!("mkdir -p disk; unshare -Urm sh -c '{script}'"));
            assert_eq!(run.stdout, "7\nfiller\n", "{mode}");
            assert_matches(&run.stderr, "errno 28");
        }
    });
}

#[test]
fn a_counter_file_with_holes_is_not_mapped_on_a_full_disk() {
    hostile_natively().each_arch(|program| {
        instrument(program, "prof", CONTINUOUS);
        program.run("instrumented", &[]);
        // The copy has the header, which is all that identifies it, and a hole for the rest.
        let script = "mount -t tmpfs -o size=4k none disk; cd disk; head -c 4096 ../prof >prof; \
                      truncate -r ../prof prof; ../instrumented quietly; echo $?";
        let run = program.shell(&format!("mkdir disk; unshare -Urm sh -c '{script}'"));
        assert_eq!(run.stdout, "7\n");
        assert_matches(&run.stderr, r"cannot map the counter file prof \(errno 28\)");
    });
}

#[test]
fn neither_process_1_nor_a_subreaper_sees_the_watcher() {
    hostile_natively().each_arch(|program| {
        instrument(program, "prof", WATCH);
        let run = program.shell("unshare -Urpf ./instrumented children || echo $?");
        assert_eq!(run.stdout, "children: none, subreaper: 0\n7\n");
        assert_eq!(take_profile(program).calls("work", "step"), 1000);
        let run = program.shell("./original as-subreaper ./instrumented quietly || echo $?");
        assert_eq!(run.stdout, "children: none, subreaper: 1\n7\n");
    });
}

#[test]
fn every_indirect_target_is_kept() {
    special("many_targets.c", 0).each_arch(|program| {
        for (mode, arguments) in [("", &[][..]), (APPEND_PID, &[]), (CONTINUOUS, &["/"]), (WATCH, &[])] {
            // Reading so many records takes a while, and these two modes do nothing that the others do not.
            if program.arch != Arch::X86_64 && ["", WATCH].contains(&mode) {
                continue;
            }
            instrument(program, "prof", mode);
            assert_eq!(program.run("instrumented", arguments).expect_success(mode).stderr, "");
            let profile = take_profile(program);
            let calls = profile
                .records
                .iter()
                .filter(|((from, to), _)| from.is_in("call_all") && to.name.starts_with("target"));
            let counts: Vec<u64> = calls.map(|(_, &count)| count).collect();
            assert!(counts.len() == 256 * 128 && counts.iter().all(|&count| count == 2), "{mode}: {}", counts.len());
        }
    });
}

#[test]
fn a_counter_file_that_cannot_grow_is_reported() {
    special("many_targets.c", 0).each_arch(|program| {
        instrument(program, "prof", CONTINUOUS);
        let launcher = program.arch.launcher().join(" ");
        // The first run ends before it calls anything, and leaves a file that has not grown.
        let run = program.shell(&format!("! {launcher} ./instrumented absent; ulimit -f 1; {launcher} ./instrumented"));
        assert_matches(&run.stderr, r"^rbolt: cannot record any more indirect targets for prof \(errno 27\)$");
    });
}

#[test]
fn merging_a_folder_passes_over_unfinished_profiles() {
    hostile_natively().each_arch(|program| {
        program.shell("mkdir all; echo '1 f 0 1 g 0 0 3' >all/prof.1.fdata; printf '1 f 0 1' >all/.rbolt-1f.tmp");
        assert_eq!(program.rbolt("merge-fdata all").expect_success("merge-fdata").stdout, "1 f 0 1 g 0 0 3\n");
    });
}
