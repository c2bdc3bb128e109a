//! A damaged debug file, as a rewrite of its stripped program and the symbolizer read it.

#![no_main]

use std::fs;

use rbolt::{AddressKind, SymbolizerFiles};
use rbolt_fuzz::{mutate, without_profile};

libfuzzer_sys::fuzz_target!(|debug_file: &[u8]| {
    let mut options = without_profile(false);
    options.input = "stripped".into();
    fs::write("stripped.debug", debug_file).unwrap();
    // The file is found and not named, so no damage to it may fail the run.
    rbolt::rewrite(&options).unwrap();

    let mut files = SymbolizerFiles::new(&options.output);
    for original in [None, Some("stripped.debug".into())] {
        files.original = original;
        let _ = rbolt::symbolize(&files, |symbolizer| {
            (0..0x8000).step_by(61).for_each(|address| drop(symbolizer.look_up(address, AddressKind::Return)));
            Ok(())
        });
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate::field(data, size, max_size, seed)
});
