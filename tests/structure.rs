//! The layers and the architecture seam hold. Each layer uses only those below it, only `src/arch` knows the targets, and
//! each target implements every required hook.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// The folders of the library, from the lowest layer to the highest. `cli` is the binary, and sees only public items.
const LAYERS: [&str; 15] = [
    "base", "options", "format", "ir", "arch", "program", "runtime", "lift", "profile", "optimize", "place", "emit",
    "verify", "report", "driver",
];

/// All that the verifier may use. It must not share the rewriter's reading of a file, or it would share its mistakes.
const VERIFIER_USES: [&str; 4] = ["base", "format", "arch", "verify"];

/// llvm-bolt's own flag names, which only the command line may spell.
const FLAGS: [&str; 1] = ["riscv_uleb128_reloc"];

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The source without its comments and literals. A string of one word stays, since code may compare with it.
fn code_of(source: &str) -> String {
    let prose = Regex::new(r##"(?s)//[^\n]*|/\*.*?\*/|\bb?r#".*?"#|\bb?r"[^"]*"|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'"##);
    let word = Regex::new(r#"^"\w+"$"#).unwrap();
    let keep = |found: &regex::Captures<'_>| if word.is_match(&found[0]) { found[0].to_owned() } else { " ".into() };
    prose.unwrap().replace_all(source, keep).into_owned()
}

fn target_names(source: &str) -> Vec<String> {
    let name = Regex::new(r"(?i)\w*(x86|amd64|aarch64|arm64|risc_?v|yaxpeax)\w*|\biced\w*").unwrap();
    name.find_iter(&code_of(source)).map(|found| found.as_str().to_owned()).collect()
}

/// The text of each trait, up to its first closing brace.
fn traits(source: &str) -> Vec<String> {
    let body = Regex::new(r"\btrait \w+[^{]*\{([^}]*)").unwrap();
    body.captures_iter(&code_of(source)).map(|found| found[1].to_owned()).collect()
}

/// The names of the methods that only abort, or that ignore all their arguments and give `None`, `false` or nothing.
fn dummy_methods(source: &str) -> Vec<String> {
    let aborts = r"[^)]*\)[^{;]*\{\s*(?:unimplemented|unreachable|todo|panic)!";
    let declines = r"(?:,\s*_:[^,)]*)*\)[^{;]*\{\s*(?:None|false)?\s*\}";
    let method = Regex::new(&format!(r"fn (\w+)\(&self(?:{aborts}|{declines})")).unwrap();
    method.captures_iter(&code_of(source)).map(|found| found[1].to_owned()).collect()
}

/// The first name of each path from the crate's root, in a file that lies `depth` modules below that.
fn roots_used(source: &str, depth: usize) -> Vec<String> {
    // Items in a file's own test module are one level deeper.
    let code = code_of(source);
    let (items, tests) = code.split_once("mod tests {").unwrap_or((&code, ""));
    let mut roots = Vec::new();
    let first_names = Regex::new(r"(?:^\{?|,)\s*(\w+)(?:[^,{]*\{[^}]*\})?").unwrap();
    for (code, depth) in [(items, depth), (tests, depth + 1)] {
        let path = Regex::new(&format!(r"(?:\bcrate::|(?:super::){{{depth}}})(\w+|\{{[^;]*)")).unwrap();
        for found in path.captures_iter(code) {
            roots.extend(first_names.captures_iter(&found[1]).map(|name| name[1].to_owned()));
        }
    }
    roots
}

#[test]
fn every_folder_is_a_layer() {
    let mut entries: Vec<_> =
        fs::read_dir(SOURCE).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    let mut expected = [&LAYERS[..], &["cli", "lib.rs", "main.rs"]].concat();
    entries.sort();
    expected.sort();
    assert_eq!(entries, expected);
}

#[test]
fn each_layer_uses_only_those_below_it() {
    for (height, layer) in LAYERS.into_iter().enumerate() {
        let allowed = if layer == "verify" { &VERIFIER_USES[..] } else { &LAYERS[..=height] };
        for file in rust_files(&Path::new(SOURCE).join(layer)) {
            let depth = file.strip_prefix(SOURCE).unwrap().components().count() - usize::from(file.ends_with("mod.rs"));
            let mut used = roots_used(&fs::read_to_string(&file).unwrap(), depth);
            // A name that `lib.rs` exports again would hide which layer it is from, so those are not allowed either.
            used.retain(|root| !allowed.contains(&root.as_str()));
            assert!(used.is_empty(), "{} uses {used:?}", file.display());
        }
    }
}

#[test]
fn only_arch_names_an_architecture_or_a_decoder() {
    let source = Path::new(SOURCE);
    let (inside, outside): (Vec<_>, Vec<_>) =
        rust_files(source).into_iter().partition(|file| file.starts_with(source.join("arch")));
    assert!(!inside.is_empty() && !outside.is_empty());
    for file in outside {
        let mut names = target_names(&fs::read_to_string(&file).unwrap());
        names.retain(|name| !(file.starts_with(source.join("cli")) && FLAGS.contains(&name.as_str())));
        assert!(names.is_empty(), "{} names {names:?}", file.display());
    }
}

#[test]
fn the_traits_of_the_seam_have_no_default_method() {
    for file in ["arch/mod.rs", "arch/capabilities.rs", "arch/verify.rs"] {
        let bodies = traits(&fs::read_to_string(Path::new(SOURCE).join(file)).unwrap());
        assert!(!bodies.is_empty(), "{file} has no trait");
        for body in bodies {
            assert!(body.contains("fn ") && !body.contains('{'), "{body}");
        }
    }
}

#[test]
fn no_target_has_a_dummy_method_for_a_capability_that_it_lacks() {
    for file in rust_files(&Path::new(SOURCE).join("arch")) {
        let dummies = dummy_methods(&fs::read_to_string(&file).unwrap());
        assert!(dummies.is_empty(), "{} has {dummies:?}", file.display());
    }
}

#[test]
fn the_checks_see_code_and_not_prose() {
    let source = r#"
        // Not on x86.
        let quote = '"'; let sliced = warn("no RISCV // here");
        if name == "aarch64" || machine == EM_X86_64 { iced_foo::decode() }
    "#;
    assert_eq!(target_names(source), ["aarch64", "EM_X86_64", "iced_foo"]);
    let imports = "use crate::{emit::{a, b}, place}; use super::super::lift::c; use super::d; // crate::report";
    assert_eq!(roots_used(imports, 2), ["emit", "place", "lift"]);
    assert!(traits("pub trait Arch: Sync { fn a(&self); fn b(&self) { panic!() } }")[0].contains('{'));
    let methods = "fn a(&self, _: &[u8]) -> bool { false } fn b(&self, x: u8) { todo!() } fn c(&self, x: u8) { f(x) }";
    assert_eq!(dummy_methods(methods), ["a", "b"]);
}
