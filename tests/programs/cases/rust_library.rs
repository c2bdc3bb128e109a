// A Rust `cdylib` built with fat LTO. It holds `main`, so the executable is only start-up code.
//
//@ arches: x86_64
//@ build: rustc -O -Clto=fat --crate-type=cdylib -Clink-arg=-Wl,--emit-relocs $MAIN -o libwords.so
//@ build: $CC -o prog -L. -lwords -Wl,-rpath,'$ORIGIN'
//@ target: libwords.so
//@ hot: main classify

use std::collections::BTreeMap;
use std::panic;

#[unsafe(no_mangle)]
#[inline(never)]
pub fn classify(n: u32) -> String {
    match n % 7 {
        0 => format!("{:x}", n % 16),
        1 => format!("{:>4}", n % 5),
        2 => "ab".repeat(n as usize % 3),
        3 => format!("{:.1}", f64::from(n % 4) / 3.0),
        4 if n > 500 => panic::resume_unwind(Box::new(n)),
        _ => String::new(),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn main(argc: i32) -> i32 {
    let mut words = BTreeMap::new();
    for n in 0..if argc > 1 { 400 } else { 600 } {
        *words.entry(panic::catch_unwind(|| classify(n)).ok()).or_insert(0) += 1;
    }
    println!("{words:?}");
    0
}
