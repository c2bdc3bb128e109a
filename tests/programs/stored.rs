//! Files that users have stored must go on being read whole. Those in `stored/` are never made again.

use crate::harness::{Program, assert_matches, with_native};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/stored");

fn with_stored(test: impl Fn(&Program)) {
    with_native("plain", |program| {
        std::os::unix::fs::symlink(STORED, program.path("stored")).unwrap();
        test(program);
    });
}

#[test]
fn a_counter_file_of_version_1_gives_its_counts() {
    with_stored(|program| {
        let packed = std::fs::read(program.path("stored/counters-1.zst")).unwrap();
        program.write("counters", zstd::decode_all(&packed[..]).unwrap());
        let sum = program.rbolt("merge-fdata counters").expect_success("merge-fdata").stdout;
        assert_eq!(sum, program.read("stored/counters-1.fdata"));
    });
}

#[test]
fn yaml_hashes_of_version_1_still_match() {
    with_stored(|program| {
        for arch in ["x86_64", "aarch64", "riscv64"] {
            program.shell(&format!("{arch}-linux-gnu-gcc -nostdlib -static -Wl,-e,entry stored/hashed.S -o hashed"));
            let arguments = format!("hashed -o out -data=stored/{arch}-1.yaml -w again.yaml -stale-threshold=0");
            assert_matches(&program.rbolt(&arguments).expect_success(&arguments).stdout, "hold 100.00% of the");
            let functions = |file: &str| program.read(file).split_once("functions:").unwrap().1.to_owned();
            assert_eq!(functions("again.yaml"), functions(&format!("stored/{arch}-1.yaml")));
        }
    });
}
