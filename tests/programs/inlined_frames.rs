//! Debuggers and symbolizers show a call that rbolt inlined as they showed the real call.

use std::collections::BTreeSet;

use regex::Regex;

use crate::harness::{Arch, Case, Program, assert_matches};

const NATIVE: &[Arch] = &[Arch::X86_64];
const EVERYWHERE: &[Arch] = &[Arch::X86_64, Arch::AArch64, Arch::RiscV64];
const SCATTER: &str = "-reorder-blocks=cluster-shuffle -split-functions -split-strategy=randomN";
const TOTAL: &str = "_ZN4work5totalEPKN6shapes5TableEi";

/// Runs `test` on the case, with the callers and the callees compiled by these commands, and changed by `then`.
fn with_build(arches: &[Arch], [callers, callees]: [&str; 2], then: &str, test: impl Fn(&Program)) {
    let script = format!(
        "{callers} -O2 -fPIE -c $SRC/main.cpp; {callees} -O2 -fPIE -c $SRC/leaves.cpp
         {callers} -O2 -pie main.o leaves.o -o prog -Wl,--emit-relocs; {then}"
    );
    Case { arches: arches.to_vec(), ..Case::load("inlined_frames").built_by(&script) }.each_arch(test);
}

#[track_caller]
fn inline(program: &Program, flags: &str) {
    let log = program.rewrite("output", format!("-lite=0 -inline-all -update-debug-sections {flags}").trim_end()).log;
    assert!(!log.stderr.contains("debug info"), "{log}");
    assert_matches(&log.stdout, "[2-9] calls were inlined");
}

/// The lines of gdb's output that show frames, values or source, without addresses and values on entry.
fn gdb(program: &Program, file: &str, commands: &[&str]) -> String {
    program.write("commands", commands.join("\n"));
    let text = program.shell(&format!("gdb -nx -batch -x commands ./{file} 2>&1")).stdout;
    let kept = Regex::new(r"(?m)^(#|\$|\d+\t).*\n").unwrap();
    let kept: String = kept.find_iter(&text).map(|it| it.as_str()).collect();
    Regex::new(r"0x[0-9a-f]{4,}( in )?|\w+@entry=|[^ ]*/").unwrap().replace_all(&kept, "").into_owned()
}

/// A crash in a callee, stepping over the calls, and breakpoints in the callees by name and by line. Each is a session
/// of its own, because gdb reads units as it needs them.
#[track_caller]
fn assert_same_sessions(program: &Program) {
    let frames = "set print frame-arguments presence";
    let sessions: [(&[&str], &str); 6] = [
        (
            &[frames, "run and crash", "bt", "frame function main", "down", "p *table", "p step", "p rounds"],
            r"^#\d +helper .* at main.cpp:12\n#\d +work::total .* at main.cpp:21\n(.*\n)*.*size = 4\}\n.* 0\n.* 3$",
        ),
        (&[frames, "tbreak work::total", "run", "next", "next", "next", "next", "next", "next", "bt"], r"^23\t"),
        (
            &[frames, "break shapes::Table::fetch", "run", "continue", "bt", "p index", "p this->size"],
            r"^#0 +shapes::Table::fetch (.*\n)*.* = 1\n.* = 4$",
        ),
        // gdb skips the prologue of a real function only, so the line at which it stops may differ.
        (
            &[frames, "set print frame-info short-location", "break mix", "run", "continue", "bt", "p seed"],
            r"^#0 +mix .*\n#1 +work::total .*\n.*\n.* = 135$",
        ),
        (&[frames, "break leaves.cpp:19", "run", "bt"], r"^#0 +mix .* at leaves.cpp:19"),
        (&[frames, "tbreak main.cpp:23", "run", "break main.cpp:18", "continue", "bt 1", "p value"], r"^\$1 = 66"),
    ];
    for (commands, wanted) in sessions {
        let expected = gdb(program, "original", commands);
        assert_matches(&expected, wanted);
        assert_eq!(gdb(program, "output", commands), expected, "{:?}: {commands:?}", program.case.build);
    }
}

/// The chains of files and lines that occur in the caller's fragments, one to a line.
fn chains(program: &Program, reader: &str) -> String {
    let symbols = program.shell(&format!("nm -P output | grep '^{TOTAL}' | grep -v org | cut -d' ' -f1")).stdout;
    let output = program.elf("output");
    let addresses = symbols.lines().flat_map(|name| output.symbol(name));
    program.write("addresses", addresses.map(|it| format!("{it:#x}\n")).collect::<String>());
    let text = program.shell(&format!("{reader} -a -i -e output < addresses")).stdout;
    let place = Regex::new(r"(?m)^0x|\w+\.cpp:\d+").unwrap();
    let places = place.find_iter(&text).map(|it| if it.as_str() == "0x" { "\n" } else { it.as_str() });
    let text = places.collect::<Vec<_>>().join(" ") + " ";
    text.lines().map(|line| format!("{}\n", line.trim_start())).collect::<BTreeSet<_>>().into_iter().collect()
}

#[track_caller]
fn assert_whole_chains(program: &Program, readers: &[&str]) {
    for reader in readers {
        let chains = chains(program, reader);
        assert_matches(&chains, "^(leaves.cpp:6 )?leaves.cpp:11 main.cpp:12 main.cpp:21 $");
        assert_matches(&chains, "^leaves.cpp:17 main.cpp:22 $");
        let ends_in_callee = |chain: &str| chain.split_whitespace().last().is_some_and(|it| it.starts_with("leaves"));
        assert!(!chains.lines().any(ends_in_callee), "by {reader}: {chains}");
    }
}

/// LLVM's checker never ends on a call site inside a lexical block, as gcc writes them, so only clang's DWARF goes to it.
#[track_caller]
fn assert_no_new_complaints(program: &Program) {
    let complaints = |file| {
        let mut script = format!("readelf -wiloRr {file} 2>&1 >/dev/null");
        if program.case.build[0].starts_with("$CLANG") {
            script += &format!("; llvm-dwarfdump-22 --verify {file} 2>&1 | grep '^error\\|^warning'");
        }
        program.shell(&format!("({script}) | sed 's/0x[0-9a-f]*//g' | cut -c1-45 | sort -u || true")).stdout
    };
    let (known, found) = (complaints("original"), complaints("output"));
    assert!(found.lines().all(|line| known.contains(line)), "{:?}: {found}", program.case.build);
}

const READERS: [&str; 3] = ["llvm-symbolizer-22", "${CROSS}addr2line", "eu-addr2line"];

#[test]
fn symbolizers_show_the_whole_chain_on_every_target() {
    for compiler in
        ["$CXX -gdwarf-4", "$CXX -gdwarf-5", "$CLANGXX -gdwarf-4 -gdwarf-aranges", "$CLANGXX -fuse-ld=lld-22 -g"]
    {
        with_build(EVERYWHERE, [compiler; 2], "", |program| {
            for flags in ["", SCATTER] {
                inline(program, flags);
                // Old binutils cannot read all of clang's DWARF 5, and elfutils needs `.debug_aranges`.
                assert_whole_chains(program, &READERS[..if compiler.contains("lld") { 1 } else { 3 }]);
                assert_no_new_complaints(program);
            }
        });
    }
}

#[test]
fn gdb_shows_the_same_frames_steps_and_values() {
    for compiler in ["$CXX -gdwarf-4", "$CXX -gdwarf-5", "$CLANGXX -gdwarf-5"] {
        with_build(NATIVE, [compiler; 2], "", |program| {
            for flags in ["", "-use-old-text", SCATTER] {
                inline(program, flags);
                assert_same_sessions(program);
            }
        });
    }
}

#[test]
fn indexes_lead_to_inlined_code_and_other_forms_of_dwarf_work() {
    let builds = [
        ("$CXX -g -gz=zlib", ""),
        ("$CXX -gdwarf-3", ""),
        ("$CXX -gdwarf-4 -fdebug-types-section", "gdb-add-index prog"),
        ("$CXX -gdwarf-5 -fdebug-types-section", ""),
        ("$CXX -g", "dwz prog"),
        ("$CXX -g -ggnu-pubnames -fuse-ld=gold -Wl,--gdb-index", ""),
        ("$CLANGXX -gdwarf-5 -gpubnames -ffunction-sections", ""),
    ];
    for (compiler, then) in builds {
        with_build(NATIVE, [compiler; 2], then, |program| {
            inline(program, "");
            assert_same_sessions(program);
            assert_whole_chains(program, &READERS[..1]);
            assert_no_new_complaints(program);
        });
    }
}

#[test]
fn the_line_of_a_landing_pad_that_is_left_out_still_takes_a_breakpoint() {
    with_build(NATIVE, ["$CXX -g -fcf-protection"; 2], "", |program| {
        inline(program, "");
        assert_matches(&gdb(program, "output", &["break leaves.cpp:9", "run", "bt"]), r"^#1 +helper .*main.cpp:12");
    });
}

#[test]
fn split_dwarf_keeps_its_frames_and_variables() {
    let package = "llvm-dwp-22 main.dwo leaves.dwo -o original.dwp; rm *.dwo";
    for (compiler, then) in [("$CXX -gdwarf-4", ""), ("$CXX -gdwarf-5", ""), ("$CLANGXX -gdwarf-4", package)] {
        with_build(NATIVE, [&format!("{compiler} -gsplit-dwarf"); 2], then, |program| {
            inline(program, "");
            assert_same_sessions(program);
            assert_whole_chains(program, &READERS[..1]);
        });
    }
}

#[test]
fn a_function_without_debug_information_is_named_by_its_symbol() {
    for (compilers, wanted) in [
        (["$CXX -g", "$CXX"], r"^#0 +shapes::Table::fetch.*\n#1 +helper .*main.cpp:12\n#2 +work::total .*main.cpp:21"),
        (["$CXX", "$CXX -g"], r"^#\d +shapes::Table::fetch .*index=0.*leaves.cpp:11\n#\d +work::total.*\n#\d +main "),
    ] {
        with_build(NATIVE, compilers, "", |program| {
            inline(program, "");
            assert_matches(&gdb(program, "output", &["run and crash", "bt"]), wanted);
        });
    }
}

#[test]
fn a_callee_does_not_show_its_callers_entry_values() {
    let source = "__attribute__((noipa)) long leaf(long gone, long *kept) {
          __asm__ volatile(\"\" :: \"r\"(gone));
          __asm__ volatile(\"xor %%edi, %%edi\" ::: \"rdi\", \"memory\");
          return *kept;
        }
        __attribute__((noipa)) long caller(long other, long *cell) { return leaf(other + 1, cell) + 1; }
        int puts(const char *);
        int main(int count, char **words) { long cell = 1; puts(caller(41, count > 1 ? 0 : &cell) ? \"yes\" : \"no\"); }";
    let build = format!("echo '{source}' >leaf.c; $CC -O2 -g leaf.c -o prog -Wl,--emit-relocs");
    Case { arches: NATIVE.to_vec(), ..Case::load("plain").built_by(&build) }.each_arch(|program| {
        program.rewrite("output", "-lite=0 -inline-all -update-debug-sections");
        let frames = gdb(program, "output", &["run and crash", "bt"]);
        assert_matches(&gdb(program, "original", &["run and crash", "bt"]), r"^#0 +leaf \(gone=42,");
        assert_matches(&frames, r"^#0 +leaf \(gone=<optimized out>, kept=0x0\) at leaf.c:4\n#1 +caller .* at leaf.c:6");
    });
}

#[test]
fn rust_shows_the_same_frames() {
    let source = "mod cells {
            #[inline(never)]
            pub fn read(cell: *const u32, extra: u32) -> u32 { unsafe { cell.read_volatile() + extra } }
        }
        #[inline(never)]
        fn sum(cell: *const u32, count: u32) -> u32 { (0..count).map(|step| cells::read(cell, step)).sum() }
        fn main() {
            let cell = if std::env::args().count() > 1 { std::ptr::null() } else { &7u32 as *const u32 };
            println!(\"{}\", sum(cell, std::hint::black_box(3)));
        }";
    let build = format!("echo '{source}' >app.rs; rustc -g -O app.rs -o prog -Clink-arg=-Wl,--emit-relocs");
    Case { arches: NATIVE.to_vec(), ..Case::load("plain").built_by(&build) }.each_arch(|program| {
        let log = program.rewrite("output", "-lite=0 -inline-all -update-debug-sections").log;
        assert!(!log.stderr.contains("debug info"), "{log}");
        assert_matches(&log.stdout, "calls were inlined");
        for start in ["run and crash", "break app::cells::read\nrun"] {
            let commands = ["set print frame-arguments presence", "set backtrace past-main", start, "bt"];
            let expected = gdb(program, "original", &commands);
            assert_matches(&expected, r"^#\d +app::cells::read (.*\n)*#\d+ +app::sum ");
            assert_eq!(gdb(program, "output", &commands), expected);
        }
    });
}

#[test]
fn the_verifier_demands_the_line_of_the_call() {
    with_build(NATIVE, ["$CXX -g"; 2], "", |program| {
        inline(program, "");
        // The last such attribute is that of a call which rbolt inlined.
        let found = program.shell("readelf -wi output | grep 'DW_AT_call_line *: 22$' | tail -1").stdout;
        let offset = usize::from_str_radix(found.split(['<', '>']).nth(1).unwrap(), 16).unwrap();
        let mut output = program.elf("output");
        let start = output.section_header(".debug_info").sh_offset.get(object::LittleEndian) as usize;
        output.bytes[start + offset] += 1;
        program.write("mutant", &output.bytes);
        let error = rbolt::verify(&program.path("original"), &program.path("mutant")).unwrap_err();
        assert_matches(&format!("{error:#}"), "inlined at .*main.cpp:23, but the original's is .*main.cpp:22");
    });
}

#[test]
fn damaged_dwarf_does_not_fail_the_run() {
    with_build(NATIVE, ["$CXX -g"; 2], "", |program| {
        let (mut original, mut rng) = (program.elf("original"), fastrand::Rng::with_seed(7));
        let places =
            [".debug_info", ".debug_abbrev", ".debug_line", ".debug_loclists", ".debug_rnglists"].map(|name| {
                let header = original.section_header(name);
                let start = header.sh_offset.get(object::LittleEndian) as usize;
                start..start + header.sh_size.get(object::LittleEndian) as usize
            });
        for place in places.iter().cycle().take(200) {
            let mut bytes = original.bytes.clone();
            (0..4).for_each(|_| bytes[rng.usize(place.clone())] = [0, 0xff, rng.u8(..)][rng.usize(..3)]);
            program.write("damaged", bytes);
            program.rbolt("damaged -o output -lite=0 -inline-all -update-debug-sections").expect_success("rbolt");
        }
    });
}

#[test]
fn an_inlined_assembly_function_may_be_called_by_any_of_its_aliases() {
    crate::harness::with_native("plain", |program| {
        let names = ["first", "second", "third"];
        let each = |line: fn(&str) -> String| names.map(line).concat();
        let start = each(|name| format!(".globl {name}\n.type {name}, @function\n{name}:\n"));
        let end = each(|name| format!(".size {name}, . - {name}\n"));
        let body = ".cfi_startproc\nlea 1(%rdi), %eax\nret\n.cfi_endproc\n";
        program.write("aliases.s", format!(".text\n{start}{body}{end}.section .note.GNU-stack\n"));
        program.write("main.c", "int first(int); int main(int count, char **_) { return first(count) != 2; }");
        let log = program.shell(
            "$CC -O2 -g main.c aliases.s -o aliased -Wl,--emit-relocs
             (($(readelf -wi aliased | grep -c 'DW_AT_name.*: \\(second\\|third\\)$') == 2))
             rbolt pgo aliased -o out -inline-all -- {}",
        );
        crate::harness::assert_matches(&log.stdout, "^BOLT-INFO: [1-9] calls were inlined");
    });
}
