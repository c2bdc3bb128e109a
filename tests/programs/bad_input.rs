//! Bad input gets one clear error and exit status 1, and the output path is left as it was.

use object::LittleEndian;

use crate::harness::{Case, Elf, Program, assert_matches, with_program};

/// The error must name the `culprit`, and match the regular expression `cause`.
#[track_caller]
fn assert_refused(program: &Program, arguments: &str, culprit: &str, cause: &str) {
    program.write("out", "an earlier output");
    let before = program.files();
    let outcome = program.rbolt(&format!("-o out {arguments}"));
    assert_eq!(outcome.status.code(), Some(1), "{arguments}: {outcome}");
    let errors: Vec<_> = outcome.stderr.lines().filter(|line| line.starts_with("BOLT-ERROR:")).collect();
    assert!(errors.len() == 1 && errors[0].contains(culprit), "{arguments}: {outcome}");
    assert_matches(errors[0], &format!("(?i){cause}"));
    assert_eq!(program.read("out"), "an earlier output");
    assert_eq!(program.files(), before);
}

/// Makes `suspect` with shell commands, and expects it to be refused as the input.
#[track_caller]
fn assert_input_refused(script: &str, cause: &str) {
    with_program("plain", |program| {
        program.shell(script);
        assert_refused(program, "suspect", "suspect", cause);
    });
}

fn program_for(triple: &str) -> String {
    format!("$CLANG --target={triple} -nostdlib -static -fuse-ld=lld -xc - -o suspect <<<'void _start(void) {{}}'")
}

#[test]
fn a_missing_file() {
    assert_input_refused("true", "no such file");
}

#[test]
fn a_folder() {
    assert_input_refused("mkdir suspect", "directory|folder|not a regular file");
}

#[test]
fn an_empty_file() {
    assert_input_refused("touch suspect", "empty|not an? ELF");
}

#[test]
fn a_file_that_is_not_elf() {
    assert_input_refused("cp $MAIN suspect", "not an? ELF");
}

#[test]
fn a_truncated_file() {
    with_program("plain", |program| {
        let whole = program.elf("original").bytes;
        for length in [40, 100, whole.len() / 2, whole.len() - 1] {
            program.write("suspect", &whole[..length]);
            assert_refused(program, "suspect", "suspect", "truncated");
        }
    });
}

/// Expects the original to be refused once `damage` has changed its bytes.
#[track_caller]
fn assert_damage_refused(cause: &str, damage: impl Fn(&mut Elf)) {
    with_program("plain", |program| {
        let mut elf = program.elf("original");
        damage(&mut elf);
        program.write("suspect", elf.bytes);
        assert_refused(program, "suspect", "suspect", cause);
    });
}

#[test]
fn sections_that_share_their_bytes() {
    assert_damage_refused("overlaps", |elf| {
        let offset = elf.section_header(".symtab").sh_offset;
        elf.section_header(".comment").sh_offset = offset;
    });
}

#[test]
fn a_section_over_the_elf_header() {
    assert_damage_refused("overlaps", |elf| elf.section_header(".comment").sh_offset.set(LittleEndian, 8));
}

#[test]
fn names_out_of_proportion_to_the_file() {
    let source = "for n in {1..500}; do echo \"f$n: .byte 0\"; done; printf 'x%0100000d: .byte 0\\n' 0";
    Case::load("plain").built_by(&format!("({source}) >names.s; $CC $MAIN names.s -o prog")).each_arch(|program| {
        let mut elf = program.elf("original");
        let [start, size] = {
            let strings = elf.section_header(".strtab");
            [strings.sh_offset, strings.sh_size].map(|field| field.get(LittleEndian) as usize)
        };
        // Every name now runs to the end of the table.
        elf.bytes[start..start + size - 1].fill(b'x');
        program.write("suspect", elf.bytes);
        assert_refused(program, "suspect", "suspect", "symbol names");
    });
}

#[test]
fn a_file_with_an_archive_appended() {
    assert_input_refused("cp original suspect; echo payload >>suspect", "appended");
}

#[test]
fn a_relocatable_file() {
    assert_input_refused("$CC -c $MAIN -o suspect", "relocatable");
}

#[test]
fn a_32_bit_file() {
    assert_input_refused(&program_for("i386-linux-gnu"), "32-bit");
}

#[test]
fn a_file_for_another_processor() {
    assert_input_refused(&program_for("powerpc64le-linux-gnu"), "processor|machine|architecture");
}

#[test]
fn its_own_output() {
    with_program("plain", |program| {
        for flags in ["", "-instrument -instrumentation-file=prof.fdata"] {
            program.rewrite("suspect", flags);
            assert_refused(program, "suspect", "suspect", "already");
        }
    });
}

#[test]
fn relocations_that_are_required_and_absent() {
    let case = Case::load("plain").built_by("$CC -O2 $MAIN -o prog");
    case.each_arch(|program| assert_refused(program, "original -relocs", "original", "reloc"));
}

#[test]
fn a_missing_profile() {
    with_program("plain", |program| assert_refused(program, "original -data=gone.fdata", "gone.fdata", "no such file"));
}

#[test]
fn a_malformed_profile_line() {
    with_program("plain", |program| {
        for line in ["1 main 4 1 step 0", "1 main 4 1 step 0 0 many", "1 main zz 1 step 0 0 1", "9 main 4 1 step 0 0 1"]
        {
            program.write("bad.fdata", format!("0 [unknown] 0 1 main 0 0 1\n{line}\n"));
            assert_refused(program, "original -data=bad.fdata", "bad.fdata", r"line 2\b|:2\b");
        }
    });
}

#[test]
fn an_unknown_flag() {
    with_program("plain", |program| assert_refused(program, "original -frobnicate", "-frobnicate", "unknown"));
}

#[test]
fn a_write_that_fails_or_is_killed_leaves_the_old_output() {
    with_program("plain", |program| {
        program.write("out", "old");
        let rbolt = format!("ulimit -c 0 -f 4; '{}' original -o out", env!("CARGO_BIN_EXE_rbolt"));
        let refused = program.shell(&format!("trap '' XFSZ; {rbolt} || test $? = 1"));
        crate::harness::assert_matches(&refused.stderr, "^BOLT-ERROR: out: cannot write it: File too large");
        assert!(program.files().iter().all(|name| !name.starts_with(".rbolt")), "{:?}", program.files());
        program.shell(&format!("{rbolt} || test $? -gt 128"));
        assert_eq!(program.read("out"), "old");
    });
}

#[test]
fn an_output_in_a_missing_folder() {
    with_program("plain", |program| assert_refused(program, "original -o absent/out", "absent/out", "no such file"));
}

#[test]
fn damaged_files_are_rewritten_or_refused_without_a_crash() {
    with_program("mixed", |program| {
        let whole = program.elf("original").bytes;
        for seed in 0..150 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut damaged = whole.clone();
            for _ in 0..8 {
                damaged[random.usize(..whole.len())] = random.u8(..);
            }
            program.write("suspect", damaged);
            let outcome = program.rbolt("suspect -o out -lite=0 -reorder-blocks=reverse");
            let refused = outcome.status.code() == Some(1) && outcome.stderr.contains("BOLT-ERROR:");
            assert!(outcome.status.success() || refused, "seed {seed}: {outcome}");
        }
    });
}
