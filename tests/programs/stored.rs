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

/// Unpacks a program, its optimized form, a recording of that, and the profile that the recording gave at the time.
/// The program is `special/endings.c`, optimized with `-O -lite=0 -hugify -enable-bat`.
fn with_stored_outputs(test: impl Fn(&Program, &str)) {
    with_stored(|program| {
        let packed = std::fs::read(program.path("stored/outputs.tar.zst")).unwrap();
        program.write("outputs.tar", zstd::decode_all(&packed[..]).unwrap());
        program.shell("tar xf outputs.tar");
        for arch in ["x86_64", "aarch64", "riscv64"] {
            test(program, arch);
        }
    });
}

#[test]
fn a_bat_note_of_version_1_translates_as_it_did() {
    with_stored_outputs(|program, arch| {
        let arguments = format!("perf2bolt {arch}/optimized -pa -p {arch}/recording -o converted -w converted.yaml");
        program.rbolt(&arguments).expect_success(&arguments);
        assert_eq!(program.read("converted"), program.read(&format!("{arch}/recording.fdata")));
        let arguments = format!("{arch}/original -data=converted.yaml -o /dev/null -max-stale=0");
        assert_matches(&program.rbolt(&arguments).expect_success(&arguments).stdout, "^BOLT-INFO: [1-9].* out of");
    });
}

#[test]
fn an_output_with_a_map_of_version_2_still_verifies() {
    with_stored_outputs(|program, arch| {
        program.rbolt(&format!("verify {arch}/original {arch}/optimized")).expect_success(arch);
    });
}

/// Version 1 is version 2 without records, so `plain`, which was rewritten with `-lite=0` alone, can be given either.
#[test]
fn an_output_with_a_map_of_version_1_still_verifies() {
    with_stored_outputs(|program, arch| {
        let elf = program.elf(&format!("{arch}/plain"));
        let version = elf.section_bytes(".rbolt.map").as_ptr().addr() - elf.bytes.as_ptr().addr();
        let mut bytes = elf.bytes.clone();
        bytes[version] = 1;
        program.write("older", bytes);
        program.rbolt(&format!("verify {arch}/original older")).expect_success(arch);
    });
}
