//! The files of a run: they appear together or not at all, and keep the attributes of the files that they replace.

use crate::harness::{Arch, Case, Program, assert_matches, with_native};

/// Giving a file away, or giving it a capability, needs root. Root without capabilities is like any other user.
const USERS: &str = r#"
    as_root() { if ((EUID)); then sudo -n "$@"; else "$@"; fi; }
    as_user() { if ((EUID)); then "$@"; else setpriv --bounding-set=-all --inh-caps=-all "$@"; fi; }
    attributes() { stat -c '%a %u:%g' "$1"; getfattr -d -m - -e hex "$1" | tail -n +2 | sort; }
    umask 022
"#;

const SIDE_FILES: &str = "-w kept.yaml -json=out.json -report=out.html -generate-function-order=order";

fn shell(program: &Program, script: &str) -> String {
    program.shell(&format!("{USERS}\n{script}")).stdout
}

/// Runs a command that must fail with one error, and change nothing in the folder. Gives the error.
#[track_caller]
fn fails_and_changes_nothing(program: &Program, command: &str) -> String {
    let listing = || shell(program, "find . -printf '%p %y %i %m %U\n' -type f -printf '%s %T@\n' | sort");
    let before = listing();
    let outcome = program.shell(&format!("{USERS}\n{command} && exit 2; test $? = 1"));
    assert_eq!(outcome.stderr.matches("BOLT-ERROR").count(), 1, "{outcome}");
    assert_eq!(listing(), before, "{command}");
    outcome.stderr
}

fn with_split_dwarf(test: impl Fn(&Program)) {
    Case { arches: vec![Arch::X86_64], flags: "-g -gsplit-dwarf".into(), ..Case::load("plain") }.each_arch(test);
}

#[test]
fn a_replaced_file_keeps_its_owner_mode_and_attributes() {
    with_native("plain", |program| {
        let stand_in = "rbolt pgo server -o /dev/null -stand-in -- bash -c './server 1; attributes server >seen'";
        for command in [
            "rbolt server -o server",
            "rbolt original -o server",
            "rbolt original -o link; test -L link",
            "rbolt pgo server -o server -- {}",
            "rbolt original -o out -json=server",
            stand_in,
        ] {
            let before = shell(
                program,
                "rm -f server; cp original server; ln -sf server link; setfattr -n user.origin -v vendor server
                 setfacl -m u:$EUID:rx,u:4321:rx server; as_root chown 1234:1235 server; as_root chmod 2750 server
                 as_root setcap cap_net_bind_service=p server; attributes server",
            );
            assert_matches(&before, r"(?s)^2750 1234:1235$.*security.capability.*posix_acl_access.*user.origin");
            program.write("command", format!("set -e; {USERS}\nexport -f attributes; {command} >/dev/null"));
            assert_eq!(shell(program, r#"as_root env "PATH=$PATH" bash command >log; attributes server"#), before);
            if command == stand_in {
                assert_eq!(program.read("seen"), before);
                program.shell("cmp server original");
            } else {
                program.shell("! cmp -s server original");
            }
        }
    });
}

#[test]
fn a_replaced_file_keeps_its_inode_flags() {
    with_native("plain", |program| {
        let before = shell(program, "cp original app; chattr +dA app; lsattr app");
        assert_matches(&before, "dA");
        assert_eq!(shell(program, "rbolt app -o app >/dev/null; lsattr app"), before);
    });
}

#[test]
fn a_user_who_cannot_keep_them_replaces_nothing() {
    with_native("plain", |program| {
        for (change, lost) in [("chown 1234", "owner"), ("setcap cap_net_raw=p", "attribute security.capability")] {
            shell(program, &format!("rm -f server; cp original server; as_root {change} server"));
            for command in ["rbolt server -o server -json=out.json", "rbolt pgo server -o server -- touch trained"] {
                let error = fails_and_changes_nothing(program, &format!("as_user {command}"));
                assert_matches(&error, &format!("server: cannot write it: cannot keep its {lost}"));
            }
        }
    });
}

#[test]
fn a_replaced_file_gains_nothing_from_its_folder() {
    with_native("plain", |program| {
        let script = "mkdir open; install -m 750 original open/app; setfacl -d -m u:4321:rwx open
                      before=$(attributes open/app); rbolt open/app -o open/app; [[ $(attributes open/app) == $before ]]";
        shell(program, script);
    });
}

#[test]
fn links_and_placeholders_lead_to_a_program_that_runs() {
    with_native("plain", |program| {
        shell(
            program,
            "cp original app; ln app twin; rbolt app -o app; cmp twin original; rbolt verify twin app
             ln -s absent dangling; rbolt original -o dangling; test -L dangling; ./absent
             empty=$(mktemp -p .); rbolt original -o $empty; [[ $(stat -c %a $empty) == 700 ]]; $empty",
        );
    });
}

#[test]
fn new_files_are_as_private_as_the_input() {
    with_split_dwarf(|program| {
        program.train();
        let modes = |mode: &str| {
            let script = format!(
                "rm -rf out* kept.yaml order; chmod {mode} original *.dwo
                 rbolt original -o out -data=prof.fdata -update-debug-sections {SIDE_FILES} >/dev/null
                 stat -c %a out out.dwos/* kept.yaml out.json out.html order | uniq | xargs"
            );
            shell(program, &script)
        };
        assert_eq!(modes("644"), "755 644\n");
        assert_eq!(modes("600"), "700 600\n");
        assert_eq!(modes("750"), "750 640\n");
        shell(program, "as_root chgrp 1235 original *.dwo");
        assert_eq!(modes("750"), "700 600\n");
        let others = "install -m 600 prof.fdata secret; rbolt merge-fdata prof.fdata secret -o sum
                      rbolt heatmap original -data=prof.fdata -o map; stat -c %a sum map";
        assert_eq!(shell(program, others), "600\n600\n");
        shell(
            program,
            r#"rbolt pgo original -o out -time=3 -- sh -c 'stat -Lc %a:%g {} | grep "^700\|^750:1235" && {}'"#,
        );
    });
}

#[test]
fn one_file_that_fails_keeps_all_the_others_from_appearing() {
    with_split_dwarf(|program| {
        program.train();
        shell(program, "cp original app; cp original other; echo old >kept.yaml; mkdir folder; touch file");
        let rewrite = "rbolt app -o app -data=prof.fdata -O -update-debug-sections -w kept.yaml";
        for (flags, cause) in [
            ("-json=out.json -dwarf-output-path=file/dwos", "Not a directory"),
            ("-generate-function-order=order -json=folder", "Is a directory"),
            ("-json=out.json -report=absent/out.html", "No such file"),
            ("-report=out.html -json=/dev/full", "No space left"),
            ("-json=./kept.yaml", "same file"),
        ] {
            assert_matches(&fails_and_changes_nothing(program, &format!("{rewrite} {flags}")), cause);
        }
        shell(program, "touch other.dwos");
        let pgo = "rbolt pgo app other -o app -o other -update-debug-sections -keep-profile=folder -- sh -c '{1}; {2}'";
        let without_training = format!("{pgo} || {{ status=$?; rm -r app.training-*; (exit $status); }}");
        assert_matches(&fails_and_changes_nothing(program, &without_training), "other.dwos.*Not a directory");
    });
}

#[test]
fn no_file_overwrites_another_that_the_run_uses() {
    with_native("plain", |program| {
        program.train();
        let step = program.elf("original").symbol("step").start;
        program.write("samples", format!("S {step:x} 30\n"));
        shell(program, "cp original app; ln app hard; ln -s prof.fdata soft; ln -s out dangling; echo main >list");
        let refused = |arguments: &str, cause: &str| {
            assert_matches(&fails_and_changes_nothing(program, &format!("rbolt {arguments}")), cause);
        };
        for flag in ["-report", "-json", "-w", "-generate-function-order", "-generate-link-sections", "-log-file"] {
            let rewrite = format!("app -data=prof.fdata -O -o out {flag}");
            refused(&format!("{rewrite}=hard"), &format!("hard: {flag} would overwrite the input, app"));
            refused(&format!("{rewrite}=soft"), &format!("soft: {flag} would overwrite the profile, prof.fdata"));
            refused(&format!("{rewrite}=dangling"), &format!("{flag} and -o would write to the same file"));
        }
        for (arguments, cause) in [
            ("app -o app -json=./app", "the input"),
            ("app -data=prof.fdata -o soft", "the profile"),
            ("app -o out -skip-funcs-file=list -log-file=list", "the list of functions"),
            ("app -o out -reorder-functions=user -function-order=list -json=list", "the order file"),
            ("app -o out -update-debug-sections -dwp=list -json=list", "the DWARF package"),
            ("perf2bolt app -p samples -o app", "the input"),
            ("perf2bolt app -p samples -o samples", "the profile"),
            ("heatmap app -p prof.fdata -o app", "the input"),
            ("diff original app -data=prof.fdata -data2=samples -o samples", "the profile"),
            ("inspect app -json=app", "the input"),
            ("bisect app -log-file=app -- {}", "the input"),
            ("pgo app -o out -keep-profile=app -- {}", "the input"),
            ("pgo original app -o app -o out -- {1}", "the input"),
        ] {
            refused(arguments, &format!("would overwrite {cause}"));
        }
        shell(
            program,
            "rbolt app -data=prof.fdata -o /dev/null -w /dev/null -log-file=/dev/null -json=/dev/stdout | grep counts
             rbolt app -data=prof.fdata -o out -reorder-functions=user -function-order=list -generate-function-order=list
             rbolt merge-fdata prof.fdata soft -o prof.fdata",
        );
    });
}

#[test]
fn text_that_cannot_be_written_fails_the_run() {
    with_native("plain", |program| {
        program.train();
        for arguments in [
            "original -data=prof.fdata -O -o out >/dev/full",
            "original -data=prof.fdata -O -o out -json >/dev/full",
            "original -data=prof.fdata -O -o out -log-file=/dev/full",
            "inspect original -json=out.json >/dev/full",
            "heatmap original -p prof.fdata >/dev/full",
            "--version >/dev/full",
        ] {
            let error = fails_and_changes_nothing(program, &format!("rbolt {arguments}"));
            assert_matches(&error, "(standard output|/dev/full): cannot write it: No space left");
        }
        // Descriptor 4 is a pipe whose only reader, descriptor 3, has been closed.
        shell(program, "mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; rbolt original -o out -json >&4; ./out");
    });
}

/// strace makes a chosen system call of the commit fail, or sends a signal at it.
#[test]
fn a_commit_is_finished_or_undone() {
    with_split_dwarf(|program| {
        program.train();
        shell(program, "cp original app; echo old | tee kept.yaml out.json");
        let traced = |fault: &str| {
            format!(
                "strace -f -o /dev/null -e inject={fault} \
                 rbolt app -o app -data=prof.fdata -update-debug-sections {SIDE_FILES}"
            )
        };
        for fault in ["/^renameat:error=EIO:when=2", "/^renameat:error=EIO:when=3", "linkat:error=ENOSPC:when=2"] {
            assert_matches(&fails_and_changes_nothing(program, &traced(fault)), "cannot write it");
        }
        let interrupted = format!("{} || test $? = 143", traced("/^renameat:signal=TERM:when=1"));
        shell(program, &format!("{interrupted}; rbolt verify original app; test -s order -a -s out.html"));
        assert!(program.read("kept.yaml").starts_with("---") && program.read("out.json").starts_with('{'));
        assert_eq!(shell(program, "find . -name '.rbolt*'"), "");
    });
}

#[test]
fn a_run_that_is_killed_while_it_writes_leaves_nothing() {
    with_native("plain", |program| {
        program.train();
        shell(program, "true");
        let before = program.files();
        let rbolt = format!("rbolt original -o out -data=prof.fdata {SIDE_FILES}");
        shell(program, &format!("strace -f -o /dev/null -e inject=ftruncate:signal=KILL {rbolt} || test $? = 137"));
        assert_eq!(program.files(), before);
    });
}

#[test]
fn a_file_system_without_unnamed_files_works_too() {
    with_native("plain", |program| {
        // Only the opening of the folder itself fails, which is how `O_TMPFILE` is asked for.
        let script = r#"mkdir nfs; install -m 751 original nfs/app
            strace -f -o trace -P "$(realpath nfs)" -e inject=/^open:error=EOPNOTSUPP \
                rbolt nfs/app -o nfs/app -json=nfs/json >/dev/null
            grep -q 'O_TMPFILE.*INJECTED' trace; rbolt verify original nfs/app >/dev/null
            test -s nfs/json; stat -c %a nfs/app; ls -A nfs"#;
        assert_eq!(shell(program, script), "751\napp\njson\n");
    });
}

#[test]
fn there_may_be_more_dwo_files_than_descriptors() {
    with_native("plain", |program| {
        shell(
            program,
            r#"for n in {1..24}; do echo "int f$n(int x) { return x + $n; }" >unit$n.c; done
               $CC -O1 -g -gsplit-dwarf $MAIN unit*.c -o many -Wl,--emit-relocs
               rbolt many -o out -update-debug-sections; mv out.dwos expected
               (ulimit -n 20; rbolt many -o out -update-debug-sections)
               diff -r expected out.dwos; [[ $(ls out.dwos | wc -l) == 25 ]]"#,
        );
    });
}

#[test]
fn running_out_of_memory_is_one_error() {
    with_native("plain", |program| {
        shell(program, "$CC -O2 -static $MAIN -o large -Wl,--emit-relocs; truncate -s 2G huge");
        let limited = |megabytes: u32, arguments: &str| format!("(ulimit -v {}; rbolt {arguments})", megabytes << 10);
        let endless = fails_and_changes_nothing(program, &limited(400, "/dev/zero -o out -thread-count=1"));
        assert_matches(&endless, r"\ABOLT-ERROR: out of memory.*\n\z");
        let unmapped = fails_and_changes_nothing(program, &limited(400, "huge -o out -thread-count=1"));
        assert_matches(&unmapped, r"\ABOLT-ERROR: huge: cannot read it: Cannot allocate memory.*\n\z");
        for arguments in ["large -o out -json=out.json", "verify large large", "merge-fdata large -o sum"] {
            let command = format!("RAYON_NUM_THREADS=1000 && export RAYON_NUM_THREADS && {}", limited(200, arguments));
            let error = fails_and_changes_nothing(program, &command);
            assert_matches(&error, r"\ABOLT-ERROR: (out of memory|cannot start the worker threads).*\n\z");
        }
    });
}
