//! The output as a file: what scripts look for in it, what packagers do to it, and how it is written.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::{fs, thread};

use crate::harness::{Case, OPTIMIZE, Program, assert_matches, with_program};

const INSTRUMENT: &str = "-instrument -instrumentation-file=counts.fdata";

#[test]
fn old_code_is_renamed_and_new_code_is_text() {
    with_program("layout", |program| {
        program.train();
        let (original, optimized) = (program.elf("original"), program.rewrite("optimized", OPTIMIZE).elf);
        assert_eq!(optimized.section(".bolt.org.text"), original.section(".text"));
        assert!(optimized.section(".text").contains(&optimized.symbol("choose").start));
        assert!(optimized.section(".text.cold").contains(&optimized.symbol("choose.cold.0").start));
        assert_eq!(optimized.find_section(".rela.text"), None);
    });
}

#[test]
fn a_note_records_the_flags_and_no_paths() {
    with_program("plain", |program| {
        let output = program.rewrite("my-output", "-reorder-blocks=reverse").elf;
        let (header, text) = output.section_bytes(".note.bolt_info").split_at(16);
        assert_eq!(header[8..], *b"\x04\0\0\0GNU\0");
        let text = String::from_utf8_lossy(text);
        assert_matches(&text, "^BOLT revision: .+, command line: .*-reorder-blocks=reverse");
        assert!(!text.contains("my-output") && !text.contains("original"), "{text}");
    });
}

#[test]
fn different_outputs_have_different_build_ids_and_equal_ones_the_same() {
    for style in ["md5", "sha1"] {
        Case { flags: format!("-Wl,--build-id={style}"), ..Case::load("plain") }.each_arch(|program| {
            let id = |flags: &str| program.rewrite("rewritten", &format!("-bolt-info=0 {flags}")).elf.build_id();
            let flags = ["-lite=0", "-lite=0 -reorder-blocks=reverse", "-lite=0 -enable-bat", INSTRUMENT];
            let ids = flags.map(id);
            assert_eq!(id("-lite=0 -thread-count=3"), ids[0]);
            let original = program.elf("original").build_id();
            assert!(ids.iter().all(|id| id.len() == original.len()));
            assert_eq!(ids.iter().chain([&original]).collect::<BTreeSet<_>>().len(), flags.len() + 1);
        });
    }
}

/// libdw reads every FDE, and not the search table, unless it meets the table's section first.
#[test]
fn the_search_table_comes_before_the_unwind_tables() {
    with_program("mixed", |program| {
        let output = program.rewrite("rewritten", "-lite=0").elf;
        assert!(output.section(".eh_frame_hdr").end <= output.section(".eh_frame").start);
        assert_matches(&program.shell("readelf -SW rewritten").stdout, r"(?s)\] \.eh_frame_hdr .*\] \.eh_frame ");
    });
}

#[test]
fn protections_stay() {
    Case { flags: "-Wl,-z,relro,-z,noexecstack".into(), ..Case::load("plain") }.each_arch(|program| {
        for flags in ["", INSTRUMENT] {
            program.rewrite("rewritten", flags);
            let headers = program.shell("readelf -lW rewritten").stdout;
            assert_matches(&headers, "GNU_STACK .* RW  ");
            assert_matches(&headers, "GNU_RELRO");
            assert!(!headers.contains("RWE"), "{headers}");
        }
    });
}

fn check_packaging(program: &Program) {
    program.train();
    let log = program.rewrite("optimized", OPTIMIZE).log;
    assert!(!log.stderr.contains("must not be stripped"), "{log}");
    for file in ["instrumented", "optimized"] {
        let complaints = program.shell(&format!("readelf -aW --debug-dump=frames {file} >/dev/null")).stderr;
        assert_eq!(complaints, "", "readelf on {file}");
        for (tool, command) in [
            ("strip", "${CROSS}strip $from -o $to"),
            ("strip-debug", "${CROSS}strip --strip-debug $from -o $to"),
            ("objcopy", "${CROSS}objcopy --add-gnu-debuglink=original $from $to"),
            ("llvm-strip", "llvm-strip $from -o $to"),
            ("eu-strip", "eu-strip $from -o $to"),
        ] {
            let copy = format!("{file}-by-{tool}");
            program.shell(&format!("from={file} to={copy}; {command}"));
            program.assert_behaves(&copy);
        }
    }
}

#[test]
fn a_pie_survives_packaging() {
    Case { flags: "-g -fPIE -pie".into(), ..Case::load("mixed") }.each_arch(check_packaging);
}

#[test]
fn a_fixed_executable_from_lld_survives_packaging() {
    Case { flags: "-fno-pie -no-pie -fuse-ld=lld".into(), ..Case::load("mixed") }.each_arch(check_packaging);
}

#[test]
fn a_static_executable_survives_packaging() {
    Case { flags: "-static".into(), ..Case::load("mixed") }.each_arch(check_packaging);
}

#[test]
fn a_library_survives_packaging() {
    with_program("library_exceptions", check_packaging);
}

#[test]
fn the_input_may_be_the_output() {
    with_program("mixed", |program| {
        let expected = program.rewrite("elsewhere", INSTRUMENT).elf.bytes;
        program.rewrite("original", INSTRUMENT);
        assert!(program.elf("original").bytes == expected);
    });
}

#[test]
fn an_old_output_is_replaced_and_nothing_else_is_left() {
    with_program("plain", |program| {
        let expected = program.rewrite("fresh", "").elf.bytes;
        program.write("old", vec![0xff; expected.len() * 2]);
        let before = program.files();
        assert!(program.rewrite("old", "").elf.bytes == expected);
        assert_eq!(program.files(), before);
    });
}

#[test]
fn special_files_are_written_to_and_not_replaced() {
    with_program("plain", |program| {
        // A pipe of our own goes first, so that a bug cannot cost root the real /dev/null.
        program.shell("mkfifo pipe");
        let pipe = program.path("pipe");
        let reader = thread::spawn(move || fs::read(pipe).unwrap());
        program.rbolt("original -o pipe").expect_success("rbolt -o pipe");
        assert!(fs::symlink_metadata(program.path("pipe")).unwrap().file_type().is_fifo());
        assert!(reader.join().unwrap() == program.rewrite("regular", "").elf.bytes);

        program.rbolt("original -o /dev/null").expect_success("rbolt -o /dev/null");
        assert!(fs::symlink_metadata("/dev/null").unwrap().file_type().is_char_device());
    });
}

#[test]
fn the_thread_count_changes_no_byte() {
    // A static program has enough functions to keep several threads busy.
    Case { flags: "-static".into(), ..Case::load("mixed") }.each_arch(|program| {
        program.train();
        for flags in [INSTRUMENT, &format!("{OPTIMIZE} -lite=0")] {
            let rewrite = |threads| program.rewrite("rewritten", &format!("{flags} -thread-count={threads}")).elf.bytes;
            let expected = rewrite(1);
            for threads in [2, 7] {
                assert!(rewrite(threads) == expected, "{threads} threads, {flags}");
            }
        }
    });
}
