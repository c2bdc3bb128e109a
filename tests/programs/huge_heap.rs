//! `-huge-heap`: which memory is advised for huge pages, and what is left alone.

use crate::harness::{Arch, Case, Program, assert_matches, special_path, with_native, with_program};
use crate::placement::assert_survives_strip;

const EVERYTHING: &str = "small medium large zeros fork";

/// `special/heap.c`, on every target. `compiler` may include flags.
fn heap(compiler: &str) -> Case {
    let main = special_path("heap.c");
    Case { main, ..Case::load("plain") }.built_by(&format!("{compiler} -O2 -pthread $MAIN -o prog -Wl,--emit-relocs"))
}

fn with_native_heap(compiler: &str, test: impl Fn(&Program)) {
    Case { arches: vec![Arch::X86_64], ..heap(compiler) }.each_arch(test);
}

/// The kinds of memory that the kernel has advice for, when `command` starts the program.
fn advised(program: &Program, command: &str) -> String {
    let printed = program.shell(&format!("{command} report")).stdout;
    printed.lines().filter_map(|line| line.strip_prefix("huge: ")).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_kernel_has_advice_for_the_heap_and_zero_filled_data() {
    for compiler in ["$CC -pie", "$CC -no-pie -fuse-ld=lld", "$CC -static", "$CC -static-pie"] {
        with_native_heap(compiler, |program| {
            assert_eq!(advised(program, "./original"), "");
            for flags in ["-huge-heap", "-huge-heap -hugify -use-old-text"] {
                let log = program.rewrite("huge", flags).log;
                assert_matches(&log.stdout, "added a start-up hook that makes the malloc");
                assert_survives_strip(program, "huge");
                assert_eq!(advised(program, "./stripped"), EVERYTHING, "{compiler} {flags}");
            }
        });
    }
}

/// qemu does not pass the advice on to the kernel, so this reads its trace.
#[test]
fn every_target_advises_code_data_and_heap() {
    for compiler in ["$CC", "$CC -static"] {
        heap(compiler).each_arch(|program| {
            program.rewrite("huge", "-huge-heap -hugify");
            let emulator = program.arch.emulator(if program.arch == Arch::RiscV64 { "rv64" } else { "max" }).join(" ");
            let trace = program.shell(&format!("QEMU_STRACE=1 {emulator} ./huge 2>&1 | grep -E 'madvise|brk'")).stdout;
            let advice = |size| format!(r".*madvise\(\w+000,{size},(14|MADV_HUGEPAGE)\).*\n");
            let (huge_page, collapse) = (advice("2097152"), r".*madvise.*\n");
            assert_matches(&trace, &format!("{huge_page}{collapse}{}", advice("(6291456|8388608)")));
            assert_matches(&trace, &format!(r"brk\(\w+00000\).*\n{huge_page}"));
        });
    }
}

#[test]
fn limits_and_the_users_settings_win() {
    with_native_heap("$CC", |program| {
        program.rewrite("huge", "-huge-heap");
        for limit in ["-v", "-d"] {
            assert_eq!(advised(program, &format!("ulimit {limit} 4000000; ./huge")), "zeros");
        }
        assert_eq!(advised(program, "MALLOC_MMAP_THRESHOLD_=200000 ./huge"), "small large zeros fork");
        assert_eq!(advised(program, "GLIBC_TUNABLES=glibc.malloc.arena_max=1 ./huge"), EVERYTHING);
        for tunables in ["glibc.malloc.hugetlb=0", "glibc.malloc.arena_max=1:glibc.malloc.hugetlb=0"] {
            assert_eq!(advised(program, &format!("GLIBC_TUNABLES={tunables} ./huge")), "zeros");
        }
    });
}

/// The tuned malloc aborts if `brk` fails while the break is not on a page boundary.
#[test]
fn the_heap_is_left_alone_where_the_break_may_be_stuck() {
    for compiler in ["$CC -DOWN_BREAK", "$CC -DOWN_BREAK -static"] {
        with_native_heap(compiler, |program| {
            assert_matches(&program.rewrite("huge", "-huge-heap").log.stderr, "-huge-heap leaves the heap as it is");
            assert_eq!(advised(program, "./huge"), "zeros");
        });
    }
    with_native_heap("$CC -static", |program| {
        program.rewrite("huge", "-huge-heap");
        let printed = |name| program.shell(&format!("GLIBC_TUNABLES=glibc.malloc.hugetlb=2 ./{name}")).stdout;
        assert_eq!(printed("huge"), printed("original"));
        assert_eq!(advised(program, "strace -o trace -e inject=brk:error=ENOMEM:when=2 ./huge"), "zeros");
    });
}

#[test]
fn libc_is_found_however_the_program_is_started() {
    with_native_heap("$CC", |program| {
        program.rewrite("huge", "-huge-heap");
        // Its constructor starts malloc, and leaves a gap between the environment and the auxiliary vector.
        let early = r#"#include <stdlib.h>
            void *kept;
            __attribute__((constructor)) void early(void) { kept = malloc(100); unsetenv("A"); unsetenv("B"); }"#;
        program.write("early.c", early);
        // A new entry makes patchelf move the dynamic section.
        program.shell("$CC -shared -fPIC early.c -o early.so; patchelf --add-needed ./early.so huge --output patched");
        let chosen = "MALLOC_MMAP_THRESHOLD_=131072 ./patched";
        assert_eq!(advised(program, chosen), "small large zeros fork");
        for command in ["A=1 ./patched", "A=1 B=2 ./patched", "env -i ./huge", "/lib64/ld-linux-x86-64.so.2 ./huge"] {
            assert_eq!(advised(program, command), EVERYTHING, "{command}");
        }
    });
}

/// `special/heap.c` aborts if an allocation sets `errno` to the kernel's refusal.
#[test]
fn malloc_gives_no_advice_that_the_kernel_would_refuse() {
    with_native_heap("$CC", |program| {
        program.rewrite("huge", "-huge-heap");
        let refusing = "strace -f -o trace -e trace=madvise -e inject=madvise:error=EINVAL ./huge";
        assert_eq!(advised(program, refusing), "");
        assert_matches(&program.shell("cat trace").stdout, "MADV_HUGEPAGE.*EINVAL");
    });
}

/// One machine has one glibc, so a program without any stands in for the others. It holds the words that the structure
/// starts with in Debian's build of each release, and prints the first seven.
#[test]
fn each_release_of_glibc_has_its_own_fields_set() {
    for (release, words, expected) in [
        ("2.31", "0, 65536ul << 32, 0, 0, 0, 0, 64, 1032, 7, 0, 1", "20000 20000 20000 8 0 1000000000000 0 "),
        ("2.41", "0, 0, 0, 0, 65536, 0, 0, 0, 0, 64, 1032, 7, 0", "400000 20000 200000 8 0 200000 0 "),
        ("2.43", "0, 3, 0, 0, 0, 65536, 0, 0, 0, 0, 64, 1041, 16", "400000 20000 200000 8 0 1 200000 "),
    ] {
        let source = format!(
            r#"#include <stdio.h>
            volatile unsigned long words[17] = {{131072, 131072, 131072, 8, {words}}};
            int main(int argc, char **argv) {{
                for (int i = 0; i < (argc > 1 ? 7 : 0); i++) printf("%lx ", words[i]);
                puts("end");
            }}"#
        );
        let build = format!("echo '{source}' | musl-gcc -static -O2 -xc - -o prog");
        Case { arches: vec![Arch::X86_64], ..Case::load("plain").built_by(&build) }.each_arch(|program| {
            program.rewrite("huge", "-huge-heap");
            assert_eq!(program.shell("./huge print").stdout, format!("{expected}end\n"), "{release}");
        });
    }
}

#[test]
fn another_libc_keeps_its_heap() {
    for compiler in ["musl-gcc", "musl-gcc -static"] {
        with_native_heap(compiler, |program| {
            assert_matches(&program.rewrite("huge", "-huge-heap").log.stderr, "-huge-heap leaves the heap as it is");
            assert_eq!(advised(program, "./huge"), "zeros");
        });
    }
}

#[test]
fn a_library_asks_only_for_its_own_data() {
    let compiler = "$CC -fPIC -shared -Wl,-soname,libheap.so";
    let build = format!("{compiler} -O2 -pthread $MAIN -o libheap.so; $CC libheap.so -Wl,-rpath,'$ORIGIN' -o prog");
    Case { target: "libheap.so".into(), ..heap("").built_by(&build) }.each_arch(|program| {
        let log = program.rewrite("huge", "-huge-heap").log;
        assert_matches(&log.stderr, "-huge-heap leaves the heap as it is");
        assert_matches(&log.stdout, "added a start-up hook .* on zero-filled data");
        if program.arch == Arch::X86_64 {
            assert_eq!(advised(program, "ln huge libheap.so; ./prog"), "zeros");
        }
    });
    with_native("library_exceptions", |program| {
        assert!(program.rewrite("huge", "-huge-heap").elf.find_symbol("__rbolt_hugify").is_none());
    });
}

#[test]
fn an_instrumented_program_gets_no_hook() {
    with_native("plain", |program| {
        let output = program.rewrite("counting", "-huge-heap -instrument -instrumentation-file=prof.fdata");
        assert_matches(&output.log.stderr, "-huge-heap has no effect with -instrument");
        assert!(output.elf.find_symbol("__rbolt_hugify").is_none());
    });
}

#[test]
fn the_verifier_checks_the_hook_and_each_of_its_parameters() {
    with_program("static_glibc", |program| {
        let output = program.rewrite("huge", "-huge-heap").elf;
        let hook = output.section_bytes(".text.hugify");
        let start = hook.as_ptr().addr() - output.bytes.as_ptr().addr();
        let parameters = (1..=7).map(|word| start + hook.len() - 8 * word + 3);
        for offset in parameters.chain([start, start + hook.len() / 2]) {
            let mut bytes = output.bytes.clone();
            bytes[offset] ^= 0x40;
            program.write("mutant", bytes);
            assert_matches(&program.rbolt("verify original mutant").stderr, "fails verification: .*start-up hook");
        }
    });
}
