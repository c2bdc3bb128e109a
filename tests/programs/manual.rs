//! The manual's commands work. Each page's `sh` blocks run in order, in a folder that holds what they name.
//! A `console` block is one that takes too long, or needs more than this machine.

use std::fs;

use regex::Regex;

use crate::harness::{Program, with_native};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// `rbolt` is the checkout. `app` ignores what its argument says.
const SETUP: &str = r#"
    export HOME=$PWD/home CARGO_HOME=${CARGO_HOME:-~/.cargo} RUSTUP_HOME=${RUSTUP_HOME:-~/.rustup}
    unset CARGO_TARGET_DIR MAKEFLAGS; export CARGO_BUILD_TARGET_DIR=target
    $CC -O2 -g ../src/lukewarm.c -o app -Wl,--emit-relocs; cp app next-app
    rbolt pgo app -o app.fast -keep-profile=app.fdata -- {} >/dev/null; cp app.fdata old.fdata
    echo 'int one(void) { return 1; }' | $CC -O2 -fPIC -shared -xc - -o libapp.so
    echo 'int one(void); int main(void) { return !one(); }' | $CC -xc - -xnone ./libapp.so -o run-tests
"#;

/// What the page on applications names besides: a package, and a root folder.
const PACKAGES: &str = r#"
    mkdir -p package/{DEBIAN,usr/bin} rootfs; cp app package/usr/bin; chmod 755 package/DEBIAN
    printf 'Package: app\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >package/DEBIAN/control
    (cd package; md5sum usr/bin/app >DEBIAN/md5sums); dpkg-deb -b package app.deb >/dev/null; rm -r package
    cp --parents -L $(ldd app | grep -o '/[^ ]*') rootfs; cp app rootfs; tar -C rootfs -cf app.tar .; rm -r rootfs
"#;

fn blocks_of(page: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    let blocks = Regex::new(r"(?s)```sh\n(.*?)```").unwrap();
    blocks.captures_iter(&text).map(|block| block[1].to_owned()).collect()
}

fn run_page(program: &Program, page: &str) -> usize {
    let blocks = blocks_of(page);
    if !blocks.is_empty() {
        let folder = page.replace('/', "-");
        std::os::unix::fs::symlink(format!("{ROOT}/integrations"), program.path(&format!("{folder}.files"))).unwrap();
        let subshells = blocks.iter().map(|block| format!("{block}cd \"$top\"\n")).collect::<String>();
        let copy = format!("mkdir {folder}; cd {folder}; top=$PWD; cp -rL ../{folder}.files integrations");
        let packages = if page.ends_with("applications.md") { PACKAGES } else { "" };
        program.shell(&format!("{copy}\n{SETUP}\n{packages}\n{subshells}"));
    }
    blocks.len()
}

/// Runs the pages that record with perf, or else the others, and gives their number of blocks.
fn run_pages(program: &Program, with_perf: bool) -> usize {
    let names = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let pages = names.map(|name| format!("docs/{}", name.display())).filter(|name| name.ends_with(".md"));
    let uses_perf = |page: &String| blocks_of(page).concat().contains("perf record");
    let chosen = pages.chain(["README.md".into()]).filter(|page| uses_perf(page) == with_perf);
    chosen.map(|page| run_page(program, &page)).sum()
}

#[test]
fn every_page_s_commands_run() {
    with_native("plain", |program| assert!(run_pages(program, false) > 10));
}

#[test]
fn live_perf_commands_run_too() {
    with_native("plain", |program| {
        program.require_perf();
        assert!(run_pages(program, true) > 0);
    });
}
