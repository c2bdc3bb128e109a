//! What keeps the output small: cold blocks that get no copy, and unwind tables that are not kept twice.

use crate::harness::{Arch, Case, OPTIMIZE, Program, assert_matches};
use crate::placement::assert_survives_strip;

fn cold_bytes(program: &Program, output: &str, flags: &str) -> u64 {
    let rewritten = program.rewrite(output, &format!("{OPTIMIZE} {flags}"));
    rewritten.elf.find_section(".text.cold").map_or(0, |cold| cold.end - cold.start)
}

#[test]
fn cold_blocks_run_where_they_are_and_come_back() {
    Case::load("cold_in_place").built_by("$CXX -O2 -g $MAIN -o prog -Wl,--emit-relocs").each_arch(|program| {
        program.train();
        let copied = cold_bytes(program, "copied", "-lite");
        assert!(cold_bytes(program, "left", "-lite -split-copy-cold=0") + 600 < copied);
        assert_eq!(cold_bytes(program, "debug", "-lite -update-debug-sections"), copied);
        assert!(cold_bytes(program, "debug", "-lite -split-copy-cold=0 -update-debug-sections") + 600 < copied);
        if program.arch != Arch::X86_64 {
            return;
        }

        // The first cold path makes 16 calls, after one from the loop's first turn.
        let session = program.shell(
            "gdb -nx -batch -ex 'break *mix' -ex run -ex continue -ex 'bt 2' -ex 'continue 16' -ex 'bt 2' ./left",
        );
        assert_matches(&session.stdout, r"(?s)#1 .* in churn\.org.*#1 .* in churn \(");
    });
}

#[test]
fn cold_blocks_stay_where_they_are_beyond_the_reach_of_a_direct_jump() {
    // A handler for one type ends in a call of `_Unwind_Resume`, after which RISC-V has no dead register for a far jump.
    let build = r"sed 's/const std::exception &error/.../; s/\*error.what()/1/' $MAIN >far.cpp
        echo 'char gap[130 << 20];' >>far.cpp; $CXX -O2 far.cpp -o prog -Wl,--emit-relocs";
    Case { arches: vec![Arch::AArch64, Arch::RiscV64], ..Case::load("cold_in_place").built_by(build) }.each_arch(
        |program| {
            program.train();
            let copied = cold_bytes(program, "copied", "-lite");
            assert!(cold_bytes(program, "left", "-lite -split-copy-cold=0") + 600 < copied);
            // A unit whose jumps did not reach would have been made again, with its cold blocks among the hot ones.
            let hot_size = |file| program.elf(file).symbol("churn").end - program.elf(file).symbol("churn").start;
            assert!(hot_size("left") < hot_size("copied") + 100);

            // Control comes back by a port beyond the entry, which ends in an indirect jump.
            let [before, after] = ["original", "left"].map(|file| {
                let old = program.elf("original").symbol("churn");
                let range = format!("--start-address={} --stop-address={}", old.start + 16, old.end);
                let listing = program.shell(&format!("${{CROSS}}objdump -d {range} {file}")).stdout;
                listing.matches("\tbr\t").count() + listing.matches("\tjr\t").count()
            });
            assert!(after > before);
        },
    );
}

#[test]
fn tuned_settings_move_only_what_ran_on_every_target() {
    Case::load("plain").each_arch(|program| {
        program.train();
        let moved = |flags: &str| {
            let log = program.rewrite("out", &format!("-data=prof.fdata {flags}")).log.stdout;
            let counts = regex::Regex::new(r"moved (\d+) of").unwrap();
            counts.captures(&log).unwrap()[1].parse::<u32>().unwrap()
        };
        let (what_ran, all) = (moved("-lite"), moved("-lite=0"));
        assert!(what_ran < all);
        assert_eq!([moved("-O"), moved("-O -lite=0"), moved("-O -strict")], [what_ran, all, all]);
        assert_eq!(moved("-O -use-old-text"), all);
    });
}

#[test]
fn a_large_map_is_compressed_and_still_checked() {
    Case::load("plain").built_by("$CC -O2 $MAIN -static -o prog -Wl,--emit-relocs").each_arch(|program| {
        let elf = program.rewrite("out", "-lite=0 -reorder-blocks=reverse").elf;
        let (map, mut damaged) = (elf.section_bytes(".rbolt.map"), elf.bytes.clone());
        assert!(map[0] == 3 && map.len() < zstd::decode_all(&map[2..]).unwrap().len());
        damaged[map.as_ptr().addr() - elf.bytes.as_ptr().addr() + 2] ^= 1;
        program.write("damaged", damaged);
        assert_matches(&program.rbolt("verify original damaged").stderr, r"its \.rbolt\.map section is damaged");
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
