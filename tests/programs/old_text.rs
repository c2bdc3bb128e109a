//! New code over old. Every case of `behaviour.rs` is also run that way.

use object::{Object, ObjectSection};

use crate::harness::{Case, OPTIMIZE, assert_matches, with_program};
use crate::placement::assert_survives_strip;

const USED: &str = "^BOLT-INFO: using original .text for new code with 0x10+ alignment$";
const FAILED: &str = r"^BOLT-WARNING: --use-old-text failed\. The original \.text too small to fit ";

#[test]
fn hot_code_lands_in_the_old_text_and_the_file_is_smaller() {
    with_program("layout", |program| {
        program.train();
        let plain = program.rewrite("plain", OPTIMIZE);
        let output = program.rewrite("reused", &format!("{OPTIMIZE} --use-old-text"));
        assert_matches(&output.log.stdout, USED);
        assert_matches(&output.log.stdout, r"^BOLT-INFO: not proved: that \d+ overwritten bytes are not reached by");
        let text = program.elf("original").section(".text");
        assert!(text.contains(&output.elf.symbol("choose").start) && output.elf.section(".text") == text);
        assert!(
            output.elf.find_section(".bolt.org.text").is_some() && output.elf.find_symbol("choose.org.0").is_none()
        );
        assert!(output.elf.bytes.len() < plain.elf.bytes.len());
        assert_survives_strip(program, "reused");

        // Hot code that wants huge pages has its own segment, and leaves the old text to cold code.
        let output = program.rewrite("huge", &format!("{OPTIMIZE} --use-old-text -hugify"));
        assert!(!text.contains(&output.elf.symbol("choose").start));
        assert!(text.contains(&output.elf.symbol("choose.cold.0").start));
    });
}

#[test]
fn a_static_program_unwinds_by_the_new_tables() {
    // Without -fPIE, a CIE holds the address of the personality routine itself.
    for model in ["-fPIE", "-fno-pie"] {
        let build = format!("$CXX -O2 {model} $MAIN -static -o prog -Wl,--emit-relocs");
        Case::load("cold_in_place").built_by(&build).each_arch(|program| {
            let flags = "-use-old-text -reorder-functions=random -reorder-blocks=reverse -icf=safe";
            assert_matches(&program.rewrite("reused", flags).log.stdout, USED);
        });
    }
}

#[test]
fn what_cannot_be_reused_is_warned_of_and_changes_nothing() {
    with_program("plain", |program| {
        for flags in ["-relocs=0", "-funcs=absent", "-instrument -instrumentation-file=prof.fdata"] {
            let (with, without) =
                (program.rewrite("with", &format!("{flags} -use-old-text")), program.rewrite("without", flags));
            assert_matches(&with.log.stderr, FAILED);
            assert!(with.elf.section_bytes(".text") == without.elf.section_bytes(".text"), "{flags}");
        }
    });
}

#[test]
fn the_verifier_finds_what_still_leads_to_overwritten_code() {
    with_program("layout", |program| {
        // All but `main` may move. With -skip-funcs, its calls would not be patched either.
        let flags =
            "-use-old-text -funcs=[^m].*,m[^a].* -reorder-functions=random -split-functions -split-strategy=all";
        let (original, output) = (program.elf("original"), program.rewrite("reused", flags).elf);
        let file = object::File::parse(original.bytes.as_slice()).unwrap();
        let text = original.section(".text").start - file.section_by_name(".text").unwrap().file_range().unwrap().0;
        let main = original.symbol("main");
        let main = (main.start - text) as usize..(main.end - text) as usize;
        let [frames, array] = [".eh_frame", ".init_array"].map(|name| {
            let (start, size) = file.section_by_name(name).unwrap().file_range().unwrap();
            start as usize..(start + size) as usize
        });
        // Undoing the changes to any of these leaves the original's way in.
        for (part, complaint) in [(main, "the old code at"), (frames, "still describes"), (array, "address stored at")]
        {
            let mut damaged = output.bytes.clone();
            damaged[part.clone()].copy_from_slice(&original.bytes[part]);
            if damaged != output.bytes || complaint != "address stored at" {
                program.write("damaged", damaged);
                assert_matches(&program.rbolt("verify original damaged").stderr, complaint);
            }
        }
    });
}
