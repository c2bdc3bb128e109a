//! Counts come back from another user, another root folder and a private `/tmp`, and from nobody else.

use super::with_application;
use crate::harness::assert_matches;

/// Another user may be unable to reach the test's own folder.
const PUBLIC: &str = r#"
    public=$(mktemp -d -p /tmp); trap 'as_root rm -rf "$public"' EXIT; chmod 755 "$public"
    mkdir "$public/jail"; $CC -O2 -static source/main.c source/work.c -o "$public/jail/prog"
    mkfifo -m 666 "$public/go" "$public/done"; cd "$public"; TMPDIR=$public; umask 077
    as_other='setpriv --reuid=64001 --regid=64001 --clear-groups'
"#;

#[test]
fn counts_arrive_from_another_user_a_chroot_and_a_private_tmp() {
    with_application(|app| {
        app.shell(&format!(
            r#"({PUBLIC}
                train() {{
                    as_root rm -rf out; as_root rbolt pgo -o out -json=json "$@" >log 2>&1 || {{ cat log; false; }}
                    fails grep 'rbolt: \|WARNING' log; as_root grep '"moved": [1-9]' json
                }}
                train jail/prog -- $as_other {{}}
                train jail/prog -stand-in -- chroot --userspec=64001:64001 jail /prog
                train jail -- unshare --net chroot --userspec=64001:64001 {{}} /prog
                train jail/prog -- unshare --mount sh -c "exec 3<{{}}; mount -t tmpfs none /tmp; $as_other /dev/fd/3")"#
        ));
    });
}

#[test]
fn a_user_whose_process_the_command_did_not_start_is_refused_unless_named() {
    with_application(|app| {
        let script = |flags: &str, check: &str| {
            app.shell(&format!(
                r#"({PUBLIC}
                    as_root $as_other sh -c 'read -r path <go; "$path"; ls "${{path%/*}}"/../0-counters/; echo >done' >other 2>&1 &
                    {check} as_root rbolt pgo jail/prog -o out -no-rerun {flags} -- sh -c 'echo {{}} >go; read -r _ <done'
                    wait; grep 'counters.*Permission denied' other)"#
            ))
        };
        let refused = script("", "fails");
        assert_matches(&refused.stderr, "^BOLT-ERROR: no counts came back from jail/prog: .* pass -counts-from=64001");
        assert_matches(&script("-counts-from=64001", "").stdout, "wrote out");
    });
}

#[test]
fn the_runtime_s_complaint_arrives_though_its_standard_error_is_lost() {
    with_application(|app| {
        let log = app.shell("fails rbolt pgo original -o out -- sh -c 'ulimit -f 0; {} train 2>/dev/null >/dev/null'");
        assert_matches(&log.stderr, "^BOLT-ERROR: no counts came back from original: .*counter file.*File too large");
    });
}
