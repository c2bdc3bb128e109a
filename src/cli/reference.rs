//! The table in `docs/flags.md` is made from the flags themselves. `RBOLT_BLESS=1 cargo test` rewrites it.

use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

use super::flags::definition::{self, Spec};
use super::flags::{self, NEEDLESS, TOPICS, idle};
use super::tools::SUBCOMMANDS;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/flags.md");
const HEAD: &str = "| flag | status | meaning |\n| --- | --- | --- |\n";
const IDLE_HEAD: &str = "
## Flags that do nothing

These are the rest of llvm-bolt 22's flags. Each one's value is checked, and if that asks for anything, one warning says
that it has no effect. They are not in `--help`.

| flags | what llvm-bolt does |
| --- | --- |
";

fn working_flags() -> impl Iterator<Item = &'static Spec> {
    let topics = TOPICS.iter().filter(|topic| topic.name != NEEDLESS);
    definition::specs(flags::BASIS).chain(topics.flat_map(flags::Topic::specs))
}

fn row(spec: &Spec, status: &str) -> String {
    let names: Vec<_> = spec.all_names().map(|name| format!("`-{name}`")).collect();
    format!("| {} | {status} | {}. |\n", names.join(", "), spec.help)
}

fn table() -> String {
    let mut rows: Vec<_> = working_flags().map(|spec| row(spec, "works")).collect();
    for topic in TOPICS.iter().filter(|topic| topic.name == NEEDLESS) {
        rows.extend(topic.specs().map(|spec| row(spec, "not needed")));
    }
    rows.sort();
    rows.concat() + IDLE_HEAD + &idle_table()
}

fn idle_table() -> String {
    let all: Vec<_> = idle::specs().collect();
    let groups = all.chunk_by(|a, b| a.help == b.help).map(|group| {
        let names: Vec<_> = group.iter().flat_map(|spec| spec.all_names()).map(|name| format!("`-{name}`")).collect();
        format!("| {} | It {}. |\n", names.join(", "), group[0].help)
    });
    groups.collect()
}

/// A mention in a comment does not count, except in the `//@` lines that give a test program its flags.
#[test]
fn each_working_flag_is_used_by_a_test_that_runs_rbolt() {
    let mut code = String::new();
    for entry in WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs")) {
        let entry = entry.unwrap();
        if entry.file_type().is_file() {
            let bytes = std::fs::read(entry.path()).unwrap();
            let is_code = |line: &&str| !line.trim_start().starts_with("//") || line.starts_with("//@");
            code.extend(String::from_utf8_lossy(&bytes).lines().filter(is_code).flat_map(|line| [line, "\n"]));
        }
    }
    let flag = Regex::new(r#"[ "']--?([\w-]+)"#).unwrap();
    let used: Vec<_> = flag.captures_iter(&code).map(|found| found.extract::<1>().1[0]).collect();
    let all = working_flags().chain(SUBCOMMANDS.iter().flat_map(|&(_, tool, ..)| tool.own_flags()));
    let untested: Vec<_> =
        all.filter(|spec| spec.all_names().all(|name| !used.contains(&name))).map(Spec::name).collect();
    assert!(untested.is_empty(), "no test in tests/programs uses {untested:?}");
}

#[test]
fn the_manual_gives_each_flag_s_status() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (introduction, rows) = page.split_once(HEAD).unwrap();
    if std::env::var_os("RBOLT_BLESS").is_some() {
        return std::fs::write(PAGE, [introduction, HEAD, &table()].concat()).unwrap();
    }
    assert_eq!(rows, table());
}
