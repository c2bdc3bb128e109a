//! Writes a C or C++ program: functions of two numbers that call one another, and a `main` that prints their hash.

use fastrand::Rng;

use crate::pick;
use crate::statements::Writer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Cxx,
}

impl Language {
    pub fn file(self) -> &'static str {
        match self {
            Self::C => "main.c",
            Self::Cxx => "main.cpp",
        }
    }
}

const LINKAGES: &[&str] = &[
    "",
    "NOINLINE",
    "static",
    "static NOINLINE",
    "static COLD",
    "__attribute__((hot))",
    "__attribute__((weak))",
    "__attribute__((aligned(64)))",
];

const MAIN: &str = r#"
__attribute__((visibility("default"))) int main(int argc, char **argv) {
    u64 a = 1, b = 2, c = 3;
    for (int round = 0; round < (argc > 1 ? 3 : 100); round++) {
        for (u64 i = 0; i < COUNT(table); i++) {
            fuel = 20;
            note(round);
            TRY note(table[i](hash >> 7, hash >> 40)); CATCH note(1); END
        }
        if (round % 20 == 19) printf("%lx %lx %lx\n", hash, local, shared);
    }
    return 0;
}
"#;

/// The program calls the assembly routines `r0` and up, of which there are `routines`.
pub fn generate(random: &mut Rng, language: Language, routines: usize) -> String {
    let functions = random.usize(3..=7);
    let mut text = String::from(include_str!("prelude.h"));
    text.extend((0..routines).map(|index| format!("EXTERN Function r{index};\n")));
    text.extend((0..functions).map(|index| format!("{} u64 f{index}(u64, u64);\n", pick(random, LINKAGES))));

    let mut names: Vec<_> = (0..functions).map(|index| format!("f{index}")).collect();
    // The other routines are known only as the targets of calls, jumps and falling through.
    names.push("r0".into());
    text +=
        &format!("{} table[] = {{{}}};\n", pick(random, &["Function *", "static Function *const"]), names.join(", "));
    if language == Language::Cxx {
        text += "static Shape plain;\nstatic Calls<f0> first;\nstatic Calls<f1> second;\n";
        text += "Shape *shapes[] = {&plain, &first, &second};\n";
    }
    for index in 0..functions {
        let body = Writer::new(random, language, functions, routines).body();
        text += &format!("\nu64 f{index}(u64 a, u64 b) {{\nu64 c = {index};\n{body}}}\n");
    }
    text + MAIN
}
