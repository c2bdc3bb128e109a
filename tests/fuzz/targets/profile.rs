//! A sound program with a damaged profile. The input is a mode byte, then fdata, YAML or a counter file.

#![no_main]

use rbolt::FunctionOrder;
use rbolt_fuzz::{PROGRAMS, mutate, rewrite, with_profile};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&mode, profile)) = input.split_first() else { return };
    let function_order = if mode % 2 == 1 { FunctionOrder::C3 } else { FunctionOrder::CdSort };
    let mut options = with_profile(profile, function_order);
    // This takes the profile through the code that adds several together.
    options.merging.normalize = mode >= 128;
    rewrite(&PROGRAMS[usize::from(mode % 3)], &options);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    // The mode byte aside, only a counter file has zeros.
    let is_binary = data[..size].iter().skip(1).any(|&byte| byte == 0);
    if is_binary { mutate::field(data, size, max_size, seed) } else { mutate::word(data, size, max_size, seed) }
});
