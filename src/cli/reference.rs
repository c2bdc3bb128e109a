//! The table in `docs/flags.md` is made from the flags themselves. `RBOLT_BLESS=1 cargo test` rewrites it.

use super::{flags, pending};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/flags.md");
const HEAD: &str = "| flag | status | meaning |\n| --- | --- | --- |\n";

fn spell<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`-{name}`")).collect::<Vec<_>>().join(", ")
}

fn table() -> String {
    let command = flags::command();
    let mut rows = Vec::new();
    for arg in command.get_arguments() {
        let names = spell(flags::specs(&command).filter(|spec| arg.get_id() == spec.id).map(|spec| spec.name));
        let status = if arg.get_help_heading() == Some(flags::NEEDLESS) { "not needed" } else { "works" };
        rows.push(format!("| {names} | {status} | {}. |\n", arg.get_help().unwrap().to_string().replace('|', "\\|")));
    }
    for (names, warns) in pending::all() {
        rows.push(format!("| {} | {} | |\n", spell(names.split(' ')), if warns { "warns" } else { "no such step" }));
    }
    rows.sort();
    rows.concat()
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
