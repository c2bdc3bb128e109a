// A Rust program catches panics raised in cold code, runs drops on the way, and names its own frames in a
// backtrace.
//
//@ arches: x86_64
//@ build: rustc -O -Clink-arg=-Wl,--emit-relocs $MAIN -o prog
//@ hot: settle audit

use std::backtrace::Backtrace;
use std::panic;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static TRAIL: AtomicU64 = AtomicU64::new(0);
static NAMED: AtomicU64 = AtomicU64::new(0);

struct Mark(u64);

impl Drop for Mark {
    fn drop(&mut self) {
        TRAIL.store(TRAIL.load(Relaxed).wrapping_mul(31).wrapping_add(self.0), Relaxed);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn audit(accounts: &[u64], index: usize, kind: u64) -> u64 {
    let _mark = Mark(kind);
    match kind {
        0 => accounts[index % 8],
        1 => accounts[index % 4] * 3,
        2 => accounts[index % 5] ^ 9,
        3 => accounts[index],
        4 => 1000 / (index as u64 % 3),
        _ => panic::resume_unwind(Box::new(kind)),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn settle(index: usize, kinds: u64) -> u64 {
    let _mark = Mark(77);
    let accounts: Vec<u64> = (0..8).map(|n| n * index as u64).collect();
    audit(&accounts, index, index as u64 % kinds) + 1
}

fn main() {
    let kinds = if std::env::args().len() > 1 { 3 } else { 6 };
    panic::set_hook(Box::new(|_| {
        let trace = Backtrace::force_capture().to_string();
        eprintln!("{trace}");
        NAMED.fetch_add((trace.contains("audit") && trace.contains("settle")) as u64, Relaxed);
    }));
    let results: Vec<_> = (0..60).map(|index| panic::catch_unwind(|| settle(index, kinds)).ok()).collect();
    let panics = results.iter().filter(|result| result.is_none()).count();
    let sum: u64 = results.into_iter().flatten().sum();
    println!("{sum} {panics} {} {:x}", NAMED.load(Relaxed), TRAIL.load(Relaxed));
}
