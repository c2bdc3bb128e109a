//! A sound program with a damaged recording. The input is a mode byte, then perf.data, pprof or pre-aggregated text.

#![no_main]

use rbolt::{FunctionOrder, ProfileFormat};
use rbolt_fuzz::{PROGRAMS, convert, mutate, rewrite, translated, with_profile};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&mode, recording)) = input.split_first() else { return };
    let (target, has) = (usize::from(mode % 3), |bit: u8| (mode / 3) >> bit & 1 == 1);
    let mut options = with_profile(recording, FunctionOrder::CdSort);
    options.recording.ignore_build_id = true;
    options.recording.plain_samples = has(1);
    options.recording.impute_fall_through = has(2);
    if has(3) {
        options.profile_format = ProfileFormat::Yaml;
    }
    options.merging.normalize = has(4);
    if has(0) { convert(translated(target), &options) } else { rewrite(&PROGRAMS[target], &options) }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let is_binary = data[..size].iter().skip(1).any(|&byte| byte == 0);
    if is_binary { mutate::field(data, size, max_size, seed) } else { mutate::word(data, size, max_size, seed) }
});
