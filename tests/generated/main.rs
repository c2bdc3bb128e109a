//! Random programs, built by random toolchains, rewritten in random orders and compared with their originals.
//!
//! A seed decides everything. A failure names its seed, and keeps its folder with the commands in `commands.sh`.
//!
//! | variable | meaning | default |
//! | --- | --- | --- |
//! | `RBOLT_SEEDS` | one seed, or `FIRST..END` | `0..40` |
//! | `RBOLT_JOBS` | how many seeds run at once | one for each core |
//! | `RBOLT` | the binary under test | the one that cargo built |
//!
//! For a long run: `RBOLT_SEEDS=0..2000 tests/run --release --test generated -- --nocapture`.

#[allow(dead_code, reason = "the rest is for tests/programs")]
#[path = "../programs/harness/arch.rs"]
mod arch;
#[allow(dead_code, reason = "the rest is for tests/programs")]
#[path = "../programs/harness/process.rs"]
mod process;

mod assembly;
mod dialects;
mod source;
mod statements;
mod toolchain;
mod trial;

use std::env;
use std::ops::Range;

use fastrand::Rng;
use rayon::prelude::*;

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn one_in(random: &mut Rng, odds: u32) -> bool {
    random.u32(..odds) == 0
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("RBOLT_SEEDS") else { return 0..40 };
    let number = |text: &str| text.parse().expect("RBOLT_SEEDS must be a number, or FIRST..END");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

#[test]
fn random_programs_behave_the_same_after_rewriting() {
    let jobs = env::var("RBOLT_JOBS").map_or(0, |jobs| jobs.parse().expect("RBOLT_JOBS must be a number"));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs).build().unwrap();
    let results: Vec<_> = pool.install(|| seeds().par_bridge().map(|seed| trial::run(seed).ok_or(seed)).collect());

    let mut failed: Vec<_> = results.iter().filter_map(|result| result.err()).collect();
    failed.sort_unstable();
    let moved: usize = results.iter().flatten().map(|tally| tally.moved).sum();
    let pinned: usize = results.iter().flatten().map(|tally| tally.pinned).sum();
    println!("{} seeds, {} failed; {moved} functions moved and {pinned} stayed", results.len(), failed.len());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    // Pinning everything would keep every program working.
    assert!(moved > pinned, "too few functions moved for the comparison to mean much");
}
