//! gdb and Delve say the same of an optimized Go program as of the original.

use regex::Regex;

use crate::harness::{Arch, Case, NEWEST_GO, Program, SHUFFLE, assert_matches};

const SOURCE: &str = include_str!("go/debugged/main.go");
const DELVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/go/dlv");
/// A goroutine that changes threads, or gets a signal, makes a debugger lose its step.
const STEADY: &str = "GODEBUG=asyncpreemptoff=1 GOMAXPROCS=1";

/// Commands are separated by semicolons, and `@TEXT` at the end of one is the line that has this comment.
const GDB_COMMANDS: &str = "set print address off; break main.work; tbreak main.checked; break @cold; \
    break @inlined cold; break @closure cold; break @generic cold; tbreak main.rare; run unusual; \
    next; next; next; info locals; continue; backtrace; finish; next; next; next; next; backtrace; \
    continue; backtrace; continue; backtrace; continue; backtrace; continue; delete; \
    next; next; next; next; step; backtrace; finish; next; step; backtrace";
const DELVE_COMMANDS: &str = "break main.work; break main.checked; break @cold; break @inlined cold; \
    break @closure cold; break @generic cold; break main.rare; continue; \
    continue; args; print s; continue; stack; frame 1 locals; stepout; next; locals; \
    continue; stack; continue; stack; args; continue; stack; continue; args; continue; stack; continue; args; stack; \
    clearall; break main.work; continue; next; next; next; next; step; stack; stepout; next; step; stack; exit";

fn script(commands: &str) -> String {
    let lines = commands.split(';').map(|command| match command.split_once('@') {
        Some((command, comment)) => {
            let line = SOURCE.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
            format!("{command}main.go:{}\n", line + 1)
        }
        None => format!("{command}\n"),
    });
    lines.collect()
}

/// What a debugger printed, without addresses, the numbers of threads, the names of fragments and its other chatter.
fn transcript(program: &Program, command: &str) -> String {
    let noise = concat!(
        r"0x[0-9a-f]+|\.cold\.\d+|goroutine\(\d+\)|Thread \d+ \S+ hit ",
        r"|(?m)^(\[(New|Switching|Thread) |Breakpoint \d+ (set|cleared) ).*\n"
    );
    let printed = program.shell(&format!("{STEADY} timeout 60 {command} </dev/null")).stdout;
    Regex::new(noise).unwrap().replace_all(&printed, "").into()
}

fn gdb(program: &Program, file: &str, commands: &str) -> String {
    program.write("commands", script(commands));
    transcript(program, &format!("gdb -q -nx -batch -iex 'set auto-load off' -x commands {file}"))
}

fn delve(program: &Program, file: &str, commands: &str) -> String {
    program.write("commands", script(commands));
    transcript(program, &format!("'{DELVE}' exec --allow-non-terminal-interactive --init commands ./{file} -- unusual"))
}

fn optimize(program: &Program) {
    program.rewrite("instrumented", "-instrument -instrumentation-file=prof.fdata");
    let optimized = program.rewrite("optimized", "-O -data=prof.fdata");
    assert!(!optimized.log.stderr.contains("debug info"), "{}", optimized.log);
    for function in ["main.work", "main.closure.func1", "main.pick[go.shape.string]"] {
        optimized.elf.symbol(&format!("{function}.cold.0"));
    }
}

fn check_debuggers(release: &str, flags: &str) {
    Case::go("debugged", release, flags, &[Arch::X86_64]).each_arch(|program| {
        optimize(program);
        let expected = gdb(program, "original", GDB_COMMANDS);
        assert_matches(&expected, r"#0  main.checked \(n=777777\).*\n#1 .*main.work \(n=777777");
        assert_eq!(gdb(program, "optimized", GDB_COMMANDS), expected);

        program.shell(&format!("'{DELVE}' version"));
        let expected = delve(program, "original", DELVE_COMMANDS);
        ["f = main.closure.func1", "extra = 777778", "side: 3"].iter().for_each(|it| assert_matches(&expected, it));
        assert_eq!(delve(program, "optimized", DELVE_COMMANDS), expected);
    });
}

#[test]
fn dwarf_5() {
    check_debuggers(NEWEST_GO, "");
}

#[test]
fn dwarf_4_in_a_pie() {
    check_debuggers("1.24", "-buildmode=pie");
}

#[test]
fn cgo_keeps_the_lines_of_both_languages() {
    Case::go("cgo", "1.25", "", &[Arch::X86_64]).each_arch(|program| {
        let log = program.rewrite("shuffled", &format!("{SHUFFLE} -update-debug-sections")).log;
        assert!(!log.stderr.contains("debug info"), "{log}");
        for (function, file) in [("main.depth", "main.go"), ("mix", "mix.c")] {
            let entry = program.elf("shuffled").symbol(function).start;
            let place = program.shell(&format!("addr2line -fse shuffled {entry:#x}")).stdout;
            assert_matches(&place, &format!(r"^{function}\n{file}:\d"));
        }
    });
}

/// The verifier compares the lines and the inlined calls of every instruction.
#[test]
fn shuffled_code_has_valid_dwarf() {
    Case::go("debugged", NEWEST_GO, "", &[Arch::AArch64]).each_arch(|program| {
        let log = program.rewrite("shuffled", &format!("{SHUFFLE} -update-debug-sections")).log;
        assert!(!log.stderr.contains("debug info"), "{log}");
        program.shell("timeout 60 llvm-dwarfdump-22 --verify --quiet shuffled");
    });
}
