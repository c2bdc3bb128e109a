//! What the fuzz targets share. They call the public API on files in the working directory, which `run` provides.

pub mod mutate;

use std::fs;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, OnceLock};

use rbolt::{BlockOrder, DebugInfo, FunctionOrder, Instrumentation, Options, Splitting};

/// `seed.cpp`, built for each architecture. The first byte of a target's input picks one.
pub static PROGRAMS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    ["x86_64", "aarch64", "riscv64"].map(|name| fs::read(name).expect("start the targets with tests/fuzz/run"))
});

/// One of those programs, with its blocks reversed and a note that leads back.
pub fn translated(target: usize) -> &'static [u8] {
    static MADE: [OnceLock<Vec<u8>>; 3] = [const { OnceLock::new() }; 3];
    MADE[target].get_or_init(|| {
        let mut options = without_profile(false);
        options.address_translation = true;
        fs::write(&options.input, &PROGRAMS[target]).unwrap();
        rbolt::rewrite(&options).unwrap();
        fs::read(&options.output).unwrap()
    })
}

/// Moves every function, and either instruments it or reverses its blocks.
pub fn without_profile(instrument: bool) -> Options {
    let mut options = options();
    options.lite = Some(false);
    options.debug_info = Some(DebugInfo::default());
    if instrument {
        options.instrument = Some(Instrumentation::default());
    } else {
        options.block_order = BlockOrder::Reverse;
    }
    options
}

/// Turns on everything that reads a profile's counts.
pub fn with_profile(profile: &[u8], function_order: FunctionOrder) -> Options {
    fs::write("profile", profile).unwrap();
    let mut splitting = Splitting::default();
    (splitting.all_cold, splitting.landing_pads) = (true, true);
    let mut options = options();
    options.profile = Some("profile".into());
    options.block_order = BlockOrder::ExtTsp;
    options.function_order = function_order;
    options.split = Some(splitting);
    options.dyno_stats = true;
    options.fitting.infer_stale = true;
    options
}

fn options() -> Options {
    let mut options = Options::new("input", "output");
    options.threads = Some(NonZeroUsize::MIN);
    options
}

/// Expects an error that names a file, or an output in proportion to the input. libFuzzer watches time and memory.
pub fn rewrite(program: &[u8], options: &Options) {
    fs::write(&options.input, program).unwrap();
    match rbolt::rewrite(options) {
        Ok(_) => {
            // Alignment, and program headers that follow `.bss`, may each leave a hole of up to 1 GiB.
            let output = fs::metadata(&options.output).unwrap();
            let (size, stored) = (output.len(), 512 * output.blocks());
            let limit = (4 << 20) + 64 * program.len() as u64;
            assert!(stored < limit && size < limit + (2 << 30), "{} bytes became {size}", program.len());
        }
        Err(error) => assert_blames_input(format!("{error:#}")),
    }
}

/// Expects an error that names a file, or a profile that can be read back.
pub fn convert(program: &[u8], options: &Options) {
    fs::write(&options.input, program).unwrap();
    match rbolt::convert(options) {
        Ok(_) => assert_eq!(rbolt::merge(std::slice::from_ref(&options.output)).unwrap().files, 1),
        Err(error) => assert_blames_input(format!("{error:#}")),
    }
}

fn assert_blames_input(message: String) {
    assert!(message.starts_with("input:") || message.starts_with("profile:"), "no input is blamed: {message}");
}
