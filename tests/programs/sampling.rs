//! Recordings of a sampling profiler, of originals and of optimized programs.

pub mod recorder;

use object::{Object, ObjectSection, SectionKind};

use self::recorder::{PerfData, pre_aggregated, trace};
use crate::harness::{Arch, Case, OPTIMIZE, Profile, Program, assert_matches, special_path, with_program};
use crate::yaml::counts;

const OWN: [&str; 8] = ["main", "execute", "leaf", "left", "right", "other", "tail", "compare"];

fn case(flags: &str) -> Case {
    let main = special_path("sampled.c");
    Case { main, flags: format!("-Wl,--build-id,-z,now {flags}"), ..Case::load("plain") }
}

/// For what no target does differently.
pub fn with_one_program(flags: &str, test: impl Fn(&Program)) {
    Case { arches: vec![Arch::X86_64], ..case(flags) }.each_arch(test);
}

#[track_caller]
pub fn convert(program: &Program, binary: &str, recording: impl AsRef<[u8]>, flags: &str) -> String {
    program.write("recording", recording);
    let arguments = format!("perf2bolt {binary} -p recording -o converted {flags}");
    program.rbolt(arguments.trim_end()).expect_success(&arguments);
    program.read("converted")
}

#[track_caller]
pub fn refusal(program: &Program, binary: &str, recording: impl AsRef<[u8]>, flags: &str) -> String {
    program.write("recording", recording);
    let outcome = program.rbolt(format!("perf2bolt {binary} -p recording -o refused {flags}").trim_end());
    assert!(outcome.status.code() == Some(1) && !program.path("refused").exists(), "{outcome}");
    outcome.stderr
}

/// The records of a whole run that start in the program's own functions or enter them.
fn whole_run(program: &Program, binary: &str) -> Profile {
    own(Profile::parse(&convert(program, binary, pre_aggregated(&trace(program, binary), usize::MAX), "-pa")))
}

fn own(mut profile: Profile) -> Profile {
    profile
        .records
        .retain(|(from, to), _| OWN.iter().any(|name| from.is_in(name) || (from.kind == 0 && to.is_in(name))));
    // Some start-up code reaches `main` by a jump of its own, and some by a pointer.
    profile.records.retain(|(from, to), _| from.kind != 0 || !to.is_in("main"));
    profile
}

/// Fails unless a YAML profile has every entry that the original gives for the profile `converted`. A function that is
/// pinned there has no blocks, and may have some here.
#[track_caller]
fn assert_yaml_is_the_original_s(program: &Program, yaml: &str) {
    counts(program, "-data=converted -w direct.yaml");
    let direct = program.read("direct.yaml");
    let [found, expected] = [yaml, &direct].map(|text| text.split("  - name:").skip(1).collect::<Vec<_>>());
    assert!(found.len() == expected.len() && direct.contains("- bid:"), "{yaml}in place of\n{direct}");
    for (found, expected) in found.into_iter().zip(expected) {
        assert!(found == expected || expected.contains("nblocks:         0"), "{found}in place of\n{expected}");
    }
}

#[track_caller]
fn assert_same(found: &Profile, expected: &Profile, what: &str) {
    assert!(found == expected, "{what} gave\n{found}in place of\n{expected}");
}

#[test]
fn a_whole_trace_gives_what_counters_give_even_through_an_optimized_program() {
    case("-no-pie").each_arch(|program| {
        let traced = whole_run(program, "original");
        assert_eq!(traced.calls("main", "execute"), 400);
        assert_same(&traced, &own(program.train_with("")), "the original's trace");

        let changes = "-icf=all -inline-all -indirect-call-promotion=all -plt=all -peepholes=all";
        for flags in [
            OPTIMIZE.to_owned(),
            format!("{OPTIMIZE} {changes}"),
            format!("{OPTIMIZE} -use-old-text -lite=0"),
            "-lite=0 -reorder-blocks=reverse -relocs=0 -skip-funcs=main,other".to_owned(),
        ] {
            program.rewrite("optimized", &format!("{flags} -enable-bat"));
            program.shell("${CROSS}strip optimized");
            let branches = trace(program, "optimized");
            let text = convert(program, "optimized", pre_aggregated(&branches, usize::MAX), "-w converted.yaml");
            assert_same(&own(Profile::parse(text.strip_prefix("boltedcollection\n").unwrap())), &traced, &flags);
            assert_yaml_is_the_original_s(program, &program.read("converted.yaml"));
        }
        let log = program.rewrite("again", &OPTIMIZE.replace("prof.fdata", "converted")).log;
        assert!(!log.stderr.contains("stale"), "{log}");
    });
}

#[test]
fn every_form_of_perf_data_gives_the_same_profile() {
    with_one_program("-no-pie", |program| {
        let (branches, mut data) = (trace(program, "original"), PerfData::default());
        data.map([5, 1], 0x40_0000..0x50_0000, 0, "/elsewhere/original", &[]);
        for stack in branches.chunks(16) {
            // An interrupt splits the oldest run.
            let interrupt = [(stack[0].1, u64::MAX - 99), (u64::MAX - 9, stack[0].1)];
            data.sample([5, 2], stack[stack.len() - 1].1, &[&stack[..1], &interrupt, &stack[1..]].concat());
        }
        let expected = convert(program, "original", pre_aggregated(&branches, 16), "");
        for form in [data.file(), data.pipe(), data.compressed().file(), data.compressed().pipe()] {
            assert_eq!(convert(program, "original", &form, "-thread-count=3"), expected);
            assert_matches(&refusal(program, "original", &form[..form.len() - 5], ""), "recording: .*cut short");
        }
        let first = convert(program, "original", pre_aggregated(&branches[..160], 16), "");
        assert_eq!(convert(program, "original", data.file(), "-max-samples=10"), first);

        let total = |text: &str| Profile::parse(text).sum(|_, _| true);
        assert!(total(&convert(program, "original", data.file(), "-impute-trace-fall-through")) > total(&expected));
        assert!(convert(program, "original", data.file(), "-ba").starts_with("no_lbr\n"));

        program.write("prof.fdata", &expected);
        let by_fdata = program.rewrite("by-fdata", OPTIMIZE).elf;
        for flag in ["-data=recording", "-p recording"] {
            let direct = program.rewrite("direct", &OPTIMIZE.replace("-data=prof.fdata", flag));
            assert!(direct.elf.section_bytes(".text") == by_fdata.section_bytes(".text"));
        }
        convert(program, "original", data.file(), "-profile-format=yaml");
        let log = program.rewrite("by-yaml", &OPTIMIZE.replace("prof.fdata", "converted")).log;
        assert!(program.read("converted").starts_with("---") && !log.stderr.contains("stale"), "{log}");
    });
}

#[test]
fn samples_count_only_where_and_when_the_binary_was_mapped() {
    with_one_program("-pie -fpie", |program| {
        let elf = program.elf("original");
        let [leaf, tail, other] = ["leaf", "tail", "other"].map(|name| elf.symbol(name).start);
        let (page, first, second) = (leaf & !0xfff, 0x5500_0000, 0x6600_0000);
        let mut data = PerfData::default();
        // Another processor's records come first.
        data.sample([1, 20], first + leaf, &[]).sample([1, 5], first + other, &[]);
        data.map([1, 10], first + page..first + page + 0x1000, page, "/bin/renamed", &elf.build_id());
        data.fork([2, 30], 1).sample([2, 31], first + leaf, &[]);
        data.exec([2, 40], "shell").sample([2, 41], first + other, &[]);
        data.map([3, 10], second + page..second + page + 0x1000, page, "/bin/original (deleted)", &[]);
        data.map([3, 11], second..second + 0x20_0000, 0, "//anon", &[]).sample([3, 12], second + tail, &[]);
        data.map([3, 13], second..second + 0x20_0000, 0, "/lib/later.so", &[]).sample([3, 14], second + other, &[]);
        data.map([4, 10], first + page..first + page + 0x1000, page, "/old/original", &[0xab; 20]);
        data.sample([4, 11], first + tail, &[]);

        let file = data.file();
        assert_eq!(convert(program, "original", &file, ""), "no_lbr\n1 leaf 0 2\n1 tail 0 1\n");
        assert_eq!(convert(program, "original", &file, "-ignore-build-id"), "no_lbr\n1 leaf 0 2\n1 tail 0 2\n");
        assert_eq!(convert(program, "original", &file, "-pid=2"), "no_lbr\n1 leaf 0 1\n");
        assert_matches(&program.rbolt("perf2bolt original -p recording -o out").stdout, "used as plain samples");
        let message = refusal(program, "original", &file, "-pid=4");
        assert_matches(
            &message,
            "no samples in original .* 7 samples: .* 1 from shell.*/old/original .*abab.*-ignore-build-id",
        );
    });
}

#[test]
fn a_call_that_a_stack_shows_counts_as_one_sample_even_in_an_optimized_program() {
    const KERNEL: u64 = -128_i64 as u64;
    const USER: u64 = -512_i64 as u64;
    with_one_program("-no-pie", |program| {
        program.train_with("");
        program.rewrite("optimized", &format!("{OPTIMIZE} -enable-bat"));
        let converted = ["original", "optimized"].map(|file| {
            let (elf, branches) = (program.elf(file), trace(program, file));
            let [leaf, left, execute] = ["leaf", "left", "execute"].map(|name| elf.symbol(name));
            // Each call of `left` returns to the same place.
            let back = branches.iter().find(|(from, to)| left.contains(from) && execute.contains(to)).unwrap().1;
            let mut data = PerfData::default();
            data.map([1, 1], 0x40_0000..0x50_0000, 0, "/bin/served", &elf.build_id());
            data.sample_with_chain([1, 2], leaf.start, &[USER, leaf.start, back, back + 1, 0, 7], &[]);
            assert!(!convert(program, file, data.file(), "").contains("execute"));
            for _ in 0..2 {
                data.sample_with_chain([1, 3], !0xfff, &[KERNEL, !0xfff, USER, left.start, back], &[]);
            }
            convert(program, file, data.file(), "").replace("boltedcollection\n", "")
        });
        assert_matches(&converted[0], r"\Ano_lbr\n1 leaf 0 1\n1 execute \w+ 1\n\z");
        assert_eq!(converted[0], converted[1]);
    });
}

#[test]
fn plain_samples_of_an_optimized_program_are_those_of_its_original() {
    with_one_program("-no-pie", |program| {
        program.train_with("");
        let elf = program.rewrite("optimized", &format!("{OPTIMIZE} -enable-bat")).elf;
        let mut data = PerfData::default();
        data.map([1, 1], 0x40_0000..0x50_0000, 0, "/bin/served", &elf.build_id());
        for at in [elf.symbol("leaf").start + 5, elf.symbol("leaf.org.0").start + 5, elf.symbol("execute").start] {
            data.sample([1, 2], at, &[]);
        }
        let expected = "no_lbr\nboltedcollection\n1 leaf 5 2\n1 execute 0 1\n";
        assert_eq!(convert(program, "optimized", data.file(), ""), expected);
        assert_matches(&refusal(program, "original", data.file(), ""), "served .* is its optimized form");

        let note = elf.section_bytes(".note.bolt_bat");
        let start = note.as_ptr().addr() - elf.bytes.as_ptr().addr();
        for (offset, cause) in [(20, "of version 3"), (60, "is damaged"), (12, "llvm-bolt's")] {
            let mut bytes = elf.bytes.clone();
            bytes[start + offset] ^= 2;
            program.write("damaged", bytes);
            assert_matches(&refusal(program, "damaged", data.file(), ""), &format!("damaged: .*{cause}"));
        }
        program.rewrite("noteless", OPTIMIZE);
        assert_matches(&refusal(program, "noteless", data.file(), ""), "noteless: .*-enable-bat");
    });
}

#[test]
fn a_stripped_optimized_program_gives_the_yaml_that_its_original_gives() {
    for case in ["computed_goto", "cold_switch_arms", "cold_landing_pads"] {
        with_program(case, |program| {
            program.train();
            let elf = program.rewrite("optimized", "-data=prof.fdata -O -enable-bat").elf;
            let file = object::File::parse(&elf.bytes[..]).unwrap();
            let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
            let everywhere = code.flat_map(|section| section.address()..section.address() + section.size());
            program.shell("${CROSS}strip optimized");
            let samples: String = everywhere.step_by(2).map(|at| format!("S {at:x} 1\n")).collect();
            let yaml = convert(program, "optimized", &samples, "-profile-format=yaml");
            convert(program, "optimized", &samples, "");
            assert_yaml_is_the_original_s(program, &yaml);
        });
    }
}

#[test]
fn a_damaged_optimized_program_gives_yaml_or_an_error() {
    with_one_program("", |program| {
        program.train_with("");
        let elf = program.rewrite("optimized", "-data=prof.fdata -O -enable-bat").elf;
        program.write("recording", format!("S {:x} 9\n", elf.symbol("execute").start));
        let mut options = rbolt::Options::new(program.path("damaged"), "/dev/null");
        (options.profile, options.threads) = (Some(program.path("recording")), Some(std::num::NonZeroUsize::MIN));
        options.profile_format = rbolt::ProfileFormat::Yaml;
        let mut rng = fastrand::Rng::with_seed(1);
        let converts = (0..300).filter(|_| {
            let mut bytes = elf.bytes.clone();
            // The section headers come last.
            for from in [0, 0, 0, 0, bytes.len() - 2000] {
                bytes[rng.usize(from..elf.bytes.len())] = rng.u8(..);
            }
            program.write("damaged", bytes);
            rbolt::convert(&options).is_ok()
        });
        assert!((50..300).contains(&converts.count()));
    });
}

#[test]
fn pre_aggregated_lines_are_checked() {
    with_one_program("", |program| {
        let elf = program.elf("original");
        let (leaf, id) = (elf.symbol("leaf").start, format!("{:02X}", elf.build_id()[0]));
        let text =
            format!("\u{feff}E cycles\r\n\nS {leaf:x} 2\r\nS {id}:{leaf:x} 3\nS X:{leaf:x} 10\nS zz:{leaf:x} 10");
        assert_eq!(convert(program, "original", text, "-pa"), "no_lbr cycles\n1 leaf 0 5\n");
        let text = format!("B X:1 {leaf:x} 7 2\nT X:1 {leaf:x} -1 1 1\nF {leaf:x} {leaf:x} 4\n");
        assert_eq!(convert(program, "original", text, ""), "0 [unknown] 0 1 leaf 0 3 8\n");
        for (text, cause) in [
            ("S 1 1\nS 1", "line 2: the number of fields"),
            ("B 0x1 2 3 4", "line 1: expected a hexadecimal address"),
            ("Q 1 1", "line 1: expected B, F"),
            ("S zz:1 1", "has for zz"),
            ("", "no plain samples in any function"),
        ] {
            assert_matches(&refusal(program, "original", text, "-pa"), &format!("recording: .*{cause}"));
        }
    });
}

#[test]
fn a_damaged_recording_gives_a_profile_or_an_error_that_names_it() {
    with_one_program("-no-pie", |program| {
        let mut data = PerfData::default();
        data.exec([1, 1], "original").map([1, 1], 0x40_0000..0x50_0000, 0, "/original", &[]).fork([2, 2], 1);
        for stack in trace(program, "original").chunks(4).skip(20).take(4) {
            data.sample([2, 3], stack[3].1, stack);
        }
        let forms = [data.file(), data.pipe(), data.compressed().file()];
        let mut options = rbolt::Options::new(program.path("original"), "/dev/null");
        (options.profile, options.threads) = (Some(program.path("recording")), Some(std::num::NonZeroUsize::MIN));
        let mut rng = fastrand::Rng::with_seed(1);
        for form in forms.iter().cycle().take(1500) {
            let mut bytes = form.clone();
            for _ in 0..rng.usize(1..4) {
                bytes[rng.usize(8..form.len())] = [0, 1, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
            }
            program.write("recording", bytes);
            if let Err(error) = rbolt::convert(&options) {
                assert!(error.to_string().ends_with("recording"), "{error:#}");
            }
        }
    });
}
