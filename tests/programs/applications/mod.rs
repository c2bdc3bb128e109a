//! `rbolt pgo` on whole applications: installed files, folders, wheels and servers.

mod installed;
mod servers;
mod trees;
mod users;

use crate::harness::{Outcome, Program, special_path, with_native};

/// `app` has a program, the library that does its work, and a library and a program that never run.
const BUILD: &str = r#"
    mkdir -p app/bin app/lib tmp; $CC -O2 -fPIC -shared source/work.c -o app/lib/libwork.so
    $CC -O2 source/main.c -Lapp/lib -lwork -Wl,-rpath,'$ORIGIN/../lib' -o app/bin/main
    cp app/lib/libwork.so app/lib/libidle.so; cp original app/bin/idle; app/bin/main >expected
    mkfifo requests replies"#;

const FUNCTIONS: &str = r#"
    export TMPDIR=$PWD/tmp
    as_root() { if ((EUID)); then sudo -nE env "PATH=$PATH" "$@"; else "$@"; fi; }
    forbidding() { $CC -DFORBIDDEN="SYS_$1" source/forbid.c -o forbid; ./forbid "${@:2}"; }
    fails() { if "$@"; then return 1; fi; }
    is_optimized() { rbolt verify "$1" "$2" >/dev/null; }
"#;

struct Application<'a>(&'a Program<'a>);

impl Application<'_> {
    /// Whatever the script does, rbolt must leave nothing in the temporary folder.
    #[track_caller]
    fn shell(&self, script: &str) -> Outcome {
        self.0.shell(&format!("{FUNCTIONS}{script}\n[[ -z $(ls -A tmp) ]]"))
    }

    fn json(&self, file: &str) -> serde_json::Value {
        serde_json::from_str(&self.0.read(file)).unwrap()
    }
}

fn with_application(test: impl Fn(&Application)) {
    with_native("plain", |program| {
        std::os::unix::fs::symlink(special_path("application"), program.path("source")).unwrap();
        program.shell(BUILD);
        test(&Application(program));
    });
}
