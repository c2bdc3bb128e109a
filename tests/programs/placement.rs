//! Where code goes: orders, order files, warm code, alignment and huge pages.

use crate::harness::{Arch, Case, OPTIMIZE, Program, assert_matches, with_program};
use crate::optimization::{block_order, function_order, with_layout};

const HUGE_PAGE: u64 = 1 << 21;

/// Strips `file` with each tool, and runs the result.
pub fn assert_survives_strip(program: &Program, file: &str) {
    for strip in ["${CROSS}strip", "llvm-strip"] {
        let log = program.shell(&format!("rm -f stripped; {strip} {file} -o stripped"));
        assert_eq!(log.stderr, "", "{strip}");
        program.assert_behaves("stripped");
    }
}

/// The offset, address, size and alignment of the last executable segment.
fn code_segment(program: &Program, file: &str) -> [u64; 4] {
    let line = program.shell(&format!("readelf -lW {file} | grep 'LOAD.* R E' | tail -1")).stdout;
    let numbers = line.split_whitespace().filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let [offset, address, _, size, _, alignment] = numbers.collect::<Vec<_>>()[..] else { panic!("{line}") };
    [offset, address, size, alignment]
}

#[test]
fn greedy_block_orders_line_up_the_hot_path() {
    with_layout("-reorder-blocks=normal", |program, normal| {
        let forward = program.rewrite("forward", "-data=prof.fdata -reorder-blocks=branch-predictor");
        for output in [normal, &forward] {
            assert_eq!(block_order(&output.run)[..4], ["entry", "common", "exit", "rare"]);
            assert_eq!(output.log.stderr, "");
        }
    });
}

#[test]
fn an_order_file_is_followed_and_one_that_is_written_gives_the_same_layout() {
    let files = "-generate-function-order=order -generate-link-sections=sections";
    with_layout(&format!("-reorder-functions=exec-count {files}"), |program, counted| {
        assert_eq!(function_order(counted), ["hot_callee", "hot_caller", "called_once"]);
        assert_matches(&program.read("order"), r"\Amark\n(.*\n)*hot_callee\n(.*\n)*called_once\n");
        assert_matches(&program.read("sections"), r"\A\.text\.mark\n(.*\n)*\.text\.hot_callee$");
        let again = program.rewrite("again", "-data=prof.fdata -reorder-functions=user -function-order=order");
        assert!(again.elf.section_bytes(".text") == counted.elf.section_bytes(".text"));

        program.write("order", "\u{feff}never_trained\r\n\r\nabsent\r\ncalled_once\r\nframe_dummy\r\ncalled_once");
        for profile in ["-data=prof.fdata -lite", "-data="] {
            let output = program.rewrite("listed", &format!("{profile} -reorder-functions=user -function-order=order"));
            let starts = ["never_trained", "called_once", "frame_dummy", "mark"].map(|it| output.elf.symbol(it).start);
            assert!(starts.is_sorted() && starts[0] == output.elf.section(".text").start, "{starts:x?}");
            assert_eq!(output.log.stderr, "BOLT-WARNING: 1 names in the -function-order file match no function\n");
        }
        assert_matches(&program.rbolt("original -o x -reorder-functions=user").stderr, "needs -function-order");
    });
}

#[test]
fn warm_code_lies_between_hot_and_cold_whichever_comes_first() {
    with_program("lukewarm", |program| {
        program.train();
        let plain = program.rewrite("plain", OPTIMIZE).elf;
        for at_end in [false, true] {
            let flags = format!("{OPTIMIZE} -lite=0 -split-strategy=cdsplit -hot-functions-at-end={at_end}");
            let elf = program.rewrite("warm", &flags).elf;
            let [hot, warm, cold] = [".text", ".text.warm", ".text.cold"].map(|name| elf.section(name));
            let [first, last] = if at_end { [&cold, &hot] } else { [&hot, &cold] };
            assert!(first.end <= warm.start && warm.end <= last.start);
            assert!(warm.contains(&elf.symbol("second.warm").start));
            assert!(elf.symbol("second").count() * 4 < plain.symbol("second").count());
        }
        let flags = format!("{OPTIMIZE} -split-strategy=cdsplit -split-threshold=5000");
        assert_matches(
            &program.rewrite("whole", &flags).log.stdout,
            r" hot and \d+ cold bytes; 0 functions were split",
        );
    });
}

#[test]
fn hot_loops_and_hot_text_start_on_the_boundaries_asked_for() {
    with_program("lukewarm", |program| {
        program.train();
        let flags = "-align-functions=1 -align-blocks -block-alignment=8 -align-text=0x20000 -hot-functions-at-end";
        let elf = program.rewrite("aligned", &format!("{OPTIMIZE} -lite=0 {flags}")).elf;
        assert_eq!((elf.section(".text").start % 0x20000, code_segment(program, "aligned")[3]), (0, 0x20000));
        assert_survives_strip(program, "aligned");
        let branch = regex::Regex::new(r"(\w+) <spin\+0x").unwrap();
        for boundary in [8, 32] {
            let flags = format!("{OPTIMIZE} -align-functions=1 -align-blocks -block-alignment={boundary}");
            let start = program.rewrite("aligned", &flags).elf.symbol("spin").start;
            let listing = program.shell("${CROSS}objdump --disassemble=spin aligned").stdout;
            let (_, [head]) = branch.captures(&listing).unwrap().extract();
            let head = u64::from_str_radix(head, 16).unwrap();
            // Padding never exceeds the block's own size, which is above 8.
            assert!(start % boundary == 0 && (head % boundary == 0 || boundary > 8), "{listing}");
        }
    });
}

#[test]
fn only_code_that_wants_huge_pages_is_padded_for_them() {
    for name in ["plain", "plugin_without_fini", "library_exceptions"] {
        with_program(name, |program| {
            let small = program.rewrite("small", "-use-gnu-stack");
            assert!(small.log.stderr.is_empty() && code_segment(program, "small")[3] < HUGE_PAGE);
            let huge = program.rewrite("huge", "-hugify");
            assert_survives_strip(program, "huge");
            for file in ["huge", "stripped"] {
                assert_eq!(code_segment(program, file).map(|number| number % HUGE_PAGE), [0; 4], "{file}");
            }
            let is_hooked = huge.elf.find_symbol("__rbolt_hugify").is_some();
            assert_eq!(is_hooked, !huge.log.stderr.contains("no initializer to hook"));
            assert!(is_hooked || name == "plugin_without_fini");
        });
    }
}

#[test]
fn a_megabyte_of_hot_code_is_aligned_for_huge_pages_and_asks_for_them_only_if_told_to() {
    let build = r#"echo 'int puts(const char *); int main(void) { puts("ran"); asm(".rept 400000; add $0, %%eax; .endr" ::: "cc"); }' >main.c
        $CC -O2 main.c -o prog -Wl,--emit-relocs"#;
    Case { arches: vec![Arch::X86_64], ..Case::load("plain").built_by(build) }.each_arch(|program| {
        program.write("prof.fdata", "0 [unknown] 0 1 main 0 0 1\n");
        for (flags, is_aligned, is_hooked) in
            [("", true, false), ("-hugify", true, true), ("-no-huge-pages", false, false), ("-hot-text", true, false)]
        {
            let output = program.rewrite("out", &format!("-data=prof.fdata -O {flags}"));
            assert_eq!(code_segment(program, "out")[3] == HUGE_PAGE, is_aligned, "{flags}");
            assert_eq!(output.elf.find_symbol("__rbolt_hugify").is_some(), is_hooked, "{flags}");
            assert_eq!(output.log.stdout.contains("added a start-up hook"), is_hooked, "{flags}");
        }
    });
}

#[test]
fn a_static_program_finds_its_headers_beyond_the_padding() {
    with_program("static_glibc", |program| {
        assert!(program.rewrite("huge", "-hugify").elf.find_symbol("__rbolt_hugify").is_some());
    });
}

#[test]
fn the_hook_advises_and_collapses_in_programs_and_libraries() {
    for name in ["plain", "library_exceptions"] {
        with_program(name, |program| {
            program.rewrite("huge", "-hugify");
            let cpu = if program.arch == Arch::RiscV64 { "rv64" } else { "max" };
            let (target, emulator) = (&program.case.target, program.arch.emulator(cpu).join(" "));
            let trace = program.shell(&format!("ln -f huge {target}; QEMU_STRACE=1 {emulator} ./prog 2>&1")).stdout;
            assert_matches(&trace, r"madvise\(\w+000,2097152,(14|MADV_HUGEPAGE)\).*\n.*madvise\(\w+000,2097152,");
        });
    }
}

#[test]
fn the_stack_stays_unexecutable_through_strip() {
    with_program("plain", |program| {
        assert_eq!(program.rewrite("output", "-use-gnu-stack").log.stderr, "");
        assert_survives_strip(program, "output");
        assert_matches(&program.shell("readelf -lW stripped").stdout, r"GNU_STACK .* RW +0");
    });
}

#[test]
fn a_program_finds_its_hot_code_or_null_and_never_half_of_it() {
    for flags in ["-fPIE -pie", "-fno-pie -no-pie", "-fPIE -static"] {
        let build = format!("$CC -O2 $MAIN {flags} -o prog -Wl,--emit-relocs");
        Case::load("hot_bounds").built_by(&build).each_arch(|program| {
            program.train();
            let output = program.rewrite("optimized", OPTIMIZE);
            let is_filled = !output.log.stderr.contains("stay null");
            assert!(is_filled || (flags != "-fPIE -pie" && program.arch != Arch::X86_64), "{flags}");
            assert_eq!(output.run.stderr, if is_filled { "enclosed consistent\n" } else { "null consistent\n" });
            let bounds = output.elf.symbol("__hot_start").start..output.elf.symbol("__hot_end").start;
            assert_eq!(bounds, output.elf.section(".text"));
            assert!(!program.has_moved("mover", &output) && (!is_filled || bounds.start % HUGE_PAGE == 0));

            let output = program.rewrite("without", &format!("{OPTIMIZE} -hot-text=0"));
            assert!(program.has_moved("mover", &output) && output.run.stderr == "null consistent\n");
            let flags = format!("{OPTIMIZE} -no-huge-pages -hot-text-move-sections=.stub");
            let output = program.rewrite("small", &flags);
            assert!(program.has_moved("mover", &output) && code_segment(program, "small")[3] < HUGE_PAGE);
        });
    }
}
