//! `rbolt symbolize` turns a backtrace of an output into the one that the original gives.

use fastrand::Rng;

use crate::debug_files::DIVIDE;
use crate::harness::{Arch, Case, Program, assert_matches, special_path};

const CHANGES: &str = "-O -data=prof.fdata -plt=all -icp=all -inline-all";

fn with_crash(arches: &[Arch], test: impl Fn(&Program)) {
    let build = "$CC -O2 -g -fPIE -pie -funwind-tables $MAIN -o prog -Wl,--emit-relocs,--build-id";
    let case = Case { main: special_path("crash.c"), arches: arches.into(), ..Case::load("plain") };
    case.built_by(build).each_arch(|program| {
        program.train_with("");
        program.write("expected", program.run("original", &[]).stderr);
        test(program);
    });
}

/// Writes `output`, and its return addresses to `log`.
fn optimize(program: &Program, flags: &str) {
    program.write("log", program.rewrite("output", flags).run.stderr);
    assert_ne!(program.read("log"), program.read("expected"));
}

#[test]
fn return_addresses_become_the_original_s_on_every_target() {
    with_crash(&[Arch::X86_64, Arch::AArch64, Arch::RiscV64], |program| {
        assert!(program.read("expected").lines().count() >= 8);
        let split = "-lite=0 -reorder-blocks=reverse -split-functions -split-strategy=all";
        for (flags, more) in [(CHANGES, ""), (split, ""), (&format!("{CHANGES} -use-old-text"), "-original=original")] {
            optimize(program, flags);
            let found = program.shell(&format!(
                "${{CROSS}}strip output -o shipped; rbolt symbolize shipped -return-addresses {more} <log | cut -f1"
            ));
            assert_eq!(found.stdout, program.read("expected"), "{flags}");
        }
    });
}

#[test]
fn lines_come_from_whichever_file_has_them() {
    with_crash(&[Arch::X86_64], |program| {
        optimize(program, CHANGES);
        program.shell(&format!(
            "{DIVIDE}; strip output -o shipped; id=$(rbolt symbolize shipped -print-build-id)
             readelf -n original | grep -q \"Build ID: $id$\"
             mkdir -p store/.build-id/${{id:0:2}}; cp app.dbg store/.build-id/${{id:0:2}}/${{id:2}}.debug
             objcopy --only-keep-debug output output.dbg; llvm-strip output -o bare"
        ));
        for files in [
            "output",
            "output.dbg",
            "bare -debug-file=output.dbg",
            "shipped -original=original",
            "shipped -original=app",
            "shipped -original=app.dbg",
            "shipped -debug-file-directory=store",
        ] {
            let text = program.shell(&format!("rbolt symbolize {files} -return-addresses $(cat log)")).stdout;
            assert_matches(&text, r"^0x\w+\tleaf at \S*crash.c:36\b");
            assert_matches(
                &text,
                r"^0x\w+\tby_value at \S*crash.c:22\n0x\w+\tsort at \S*crash.c:28\n0x\w+\tmain at \S*crash.c:44$",
            );
        }
        assert_matches(&program.rbolt("symbolize bare 10").stderr, "bare: it has no .rbolt.map.*debug file");
        assert_matches(&program.rbolt("symbolize shipped -original=output 10").stderr, "was not made from it");
        assert_matches(&program.rbolt("symbolize instrumented 10").stderr, "instrumented: it is instrumented");

        // The debug file that rbolt writes has a copy of the map.
        program.shell(&format!("rbolt app -o fast {CHANGES}; ./fast 2>log; llvm-strip fast"));
        let found = program.shell("rbolt symbolize fast -debug-file=fast.debug -return-addresses <log | cut -f1");
        assert_eq!(found.stdout, program.read("expected"));
    });
}

#[test]
fn a_backtrace_starts_with_an_instruction() {
    with_crash(&[Arch::X86_64], |program| {
        optimize(program, "-lite=0 -hugify");
        let (output, original) = (program.elf("output"), program.elf("original"));
        let [new, old] = [&output, &original].map(|file| file.symbol("sort").start);
        let returns = ["log", "expected"]
            .map(|file| u64::from_str_radix(&program.read(file).lines().next().unwrap()[2..], 16).unwrap());
        let (bias, hook) = (0x5555_0000_0000_u64, output.symbol("__rbolt_hugify").start);
        program.write(
            "input",
            format!("{:x} {:#x}\n\n{:x}\n{:x} 10\n", bias + new, bias + returns[0], bias + old, bias + hook + 1),
        );
        let text = program.shell(&format!("rbolt symbolize output -backtrace -load-bias={bias:#x} <input")).stdout;
        let expected =
            format!("{old:#x}\tsort\n{:#x}\treport\n\n{old:#x}\tsort.org.0\n??\t__rbolt_hugify\n??\n", returns[1]);
        assert_eq!(text, expected);

        let refused = program.shell("printf '10\\nmain\\n' | rbolt symbolize output || test $? = 1");
        assert_matches(&refused.stderr, r#"standard input: line 2: "main" is not a hexadecimal address"#);
    });
}

#[test]
fn a_damaged_output_is_read_or_refused_without_a_crash() {
    with_crash(&[Arch::X86_64], |program| {
        optimize(program, CHANGES);
        let (mut output, mut rng) = (program.elf("output"), Rng::with_seed(18));
        let places = [".rbolt.map", ".debug_info", ".debug_line", ".symtab", ".shstrtab"].map(|name| {
            let header = output.section_header(name);
            let start = header.sh_offset.get(object::LittleEndian) as usize;
            start..start + header.sh_size.get(object::LittleEndian) as usize
        });
        let section_headers = places[4].end..output.bytes.len();
        let places: Vec<_> = places.into_iter().chain([section_headers]).collect();
        let addresses = program.read("log").replace('\n', " ");
        for (round, place) in places.iter().cycle().take(300).enumerate() {
            let mut bytes = output.bytes.clone();
            (0..3).for_each(|_| bytes[rng.usize(place.clone())] = [0, 0xff, rng.u8(..)][rng.usize(..3)]);
            program.write("damaged", bytes);
            let outcome = program.rbolt(&format!("symbolize damaged -backtrace {addresses}0 ffffffffffffffff"));
            let is_refused = outcome.status.code() == Some(1) && outcome.stderr.starts_with("BOLT-ERROR: damaged: ");
            assert!(outcome.status.success() || is_refused, "round {round}: {outcome}");
        }
    });
}
