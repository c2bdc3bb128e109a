//! The whole rewrite of a damaged ELF file.

#![no_main]

use rbolt_fuzz::{mutate, rewrite, without_profile};

/// Padding in the ELF header. With the mode kept here, a finding is a file that the command can be given as it is.
const MODE: usize = 15;

libfuzzer_sys::fuzz_target!(|program: &[u8]| {
    rewrite(program, &without_profile(program.get(MODE).is_some_and(|mode| mode % 2 == 1)));
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate::field(data, size, max_size, seed)
});
