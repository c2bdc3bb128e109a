//! Builds a case, rewrites it and looks at the result.

mod arch;
mod case;
mod elf;
mod go;
mod process;
mod profile;
mod program;

pub use arch::Arch;
pub use case::Case;
pub use elf::Elf;
pub use go::{NEWEST_GO, SHUFFLE};
pub use process::Outcome;
pub use profile::Profile;
pub use program::{OPTIMIZE, Program, Rewritten};

/// Runs `test` on the case called `name`, freshly built for each of its architectures.
pub fn with_program(name: &str, test: impl Fn(&Program)) {
    Case::load(name).each_arch(test);
}

/// The same on x86-64 alone, for what no target does differently.
pub fn with_native(name: &str, test: impl Fn(&Program)) {
    Case { arches: vec![Arch::X86_64], ..Case::load(name) }.each_arch(test);
}

/// The path of a file in `special/`, whose programs need more than a case's comment can say.
pub fn special_path(file: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/special").join(file)
}

/// Fails unless `text` matches the regular expression, in which `^` and `$` bound a line.
#[track_caller]
pub fn assert_matches(text: &str, pattern: &str) {
    let regex = regex::Regex::new(&format!("(?m){pattern}")).unwrap();
    assert!(regex.is_match(text), "nothing matches /{pattern}/ in:\n{text}");
}
