//! What keeps the output small: cold blocks that get no copy, and unwind tables that are not kept twice.

use crate::harness::{Arch, Case, OPTIMIZE, assert_matches};
use crate::placement::assert_survives_strip;

#[test]
fn cold_blocks_run_where_they_are_and_come_back() {
    let case = Case::load("cold_in_place").built_by("$CXX -O2 -g $MAIN -o prog -Wl,--emit-relocs");
    Case { arches: vec![Arch::X86_64], ..case }.each_arch(|program| {
        program.train();
        let cold_bytes = |output: &str, flags: &str| {
            let rewritten = program.rewrite(output, &format!("{OPTIMIZE} {flags}"));
            rewritten.elf.find_section(".text.cold").map_or(0, |cold| cold.end - cold.start)
        };
        let copied = cold_bytes("copied", "");
        assert!(cold_bytes("left", "-split-copy-cold=0") + 600 < copied);
        assert_eq!(cold_bytes("debug", "-update-debug-sections"), copied);
        assert!(cold_bytes("debug", "-split-copy-cold=0 -update-debug-sections") + 600 < copied);

        // The first cold path makes 16 calls, after one from the loop's first turn.
        let session = program.shell(
            "gdb -nx -batch -ex 'break *mix' -ex run -ex continue -ex 'bt 2' -ex 'continue 16' -ex 'bt 2' ./left",
        );
        assert_matches(&session.stdout, r"(?s)#1 .* in churn\.org.*#1 .* in churn \(");
    });
}

/// Enough functions that their tables fill the largest page.
const FILLER: &str = r#"for n in $(seq 4000); do echo "f$n: .cfi_startproc; ret; .cfi_endproc"; done >filler.s"#;

#[test]
fn replaced_unwind_tables_are_cut_unless_the_program_refers_to_them() {
    let reader = r#"echo 'extern const char __GNU_EH_FRAME_HDR[] __attribute__((visibility("hidden")));
        __attribute__((constructor)) void check(void) { if (*__GNU_EH_FRAME_HDR != 1) __builtin_trap(); }' >reader.c"#;
    let builds = [
        ("plain", "$CLANG -fuse-ld=lld -Wl,--emit-relocs", true),
        ("cold_in_place", "$CXX -Wl,--emit-relocs", false),
        ("plain", "$CC -Wl,--emit-relocs", true),
        ("plain", "$CC -Wl,--emit-relocs -no-pie", true),
        ("plain", "$CC -Wl,--emit-relocs reader.c", false),
        ("plain", "$CC -Wl,--emit-relocs -static", false),
        ("plain", "$CC", false),
    ];
    for (name, compiler, is_cut) in builds {
        let build = format!("{FILLER}\n{reader}\n{compiler} -O2 $MAIN filler.s -Wl,-z,noexecstack -o prog");
        Case { arches: vec![Arch::X86_64, Arch::AArch64], ..Case::load(name).built_by(&build) }.each_arch(|program| {
            program.train();
            for flags in ["", "-use-old-text -hugify"] {
                let output = program.rewrite("out", &format!("{OPTIMIZE} {flags}"));
                assert_eq!(output.elf.section(".bolt.org.eh_frame").is_empty(), is_cut, "{compiler}");
                assert_survives_strip(program, "out");
            }
        });
    }
}

/// Cold blocks stay where they are only if 256 KiB of code moves, which the padding function provides.
#[test]
fn tuned_settings_copy_cold_blocks_only_for_the_sake_of_source_lines() {
    let build = r"echo '.globl pad; .type pad, @function; pad: .rept 30000; movabs $1, %rax; .endr; ret; .size pad, . - pad' >pad.s
        $CXX -O2 -g pad.s $MAIN -o prog -Wl,--emit-relocs,-z,noexecstack";
    Case { arches: vec![Arch::X86_64], ..Case::load("cold_in_place").built_by(build) }.each_arch(|program| {
        program.train();
        let cold_bytes = |flags: &str| {
            let cold = program
                .rewrite("out", &format!("-data=prof.fdata -O -no-inline -lite=0 {flags}"))
                .elf
                .section(".text.cold");
            cold.end - cold.start
        };
        let (left, copied) = (cold_bytes("-update-debug-sections=0"), cold_bytes(""));
        assert!(left + 600 < copied);
        program.shell("objcopy --strip-debug original");
        assert_eq!(cold_bytes(""), left);
    });
}
