//! Profiles that Go and gperftools wrote. `pprof/record` made them.

use std::fs;

use crate::harness::{Program, assert_matches, with_native};
use crate::sampling::{convert, refusal};

fn stored(file: &str) -> Vec<u8> {
    fs::read(format!("{}/tests/programs/pprof/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Builds `app` with the build-id and the functions of the program that a tool profiled. Gives the name of each
/// function, and the samples that pprof finds in it.
fn build_stand_in(program: &Program, tool: &str, flags: &str) -> Vec<(String, u64)> {
    let description = String::from_utf8(stored(&format!("{tool}.functions"))).unwrap();
    let (id, functions) = description.split_once('\n').unwrap();
    let functions: Vec<[&str; 4]> =
        functions.lines().map(|it| it.split(' ').collect::<Vec<_>>().try_into().unwrap()).collect();
    let start = functions[0][0];
    let source = functions.iter().map(|[address, size, name, _]| {
        format!(
            ".org 0x{address} - 0x{start}\n.globl {name}\n.type {name}, @function\n{name}: .fill 0x{size}, 1, 0xc3\n"
        )
    });
    program.write("app.s", source.collect::<String>());
    program
        .shell(&format!("$CC app.s -o app -nostdlib -Wl,--build-id=0x{id},-Ttext=0x{start},--entry=0x{start} {flags}"));
    functions.iter().map(|&[.., name, samples]| (name.into(), samples.parse().unwrap())).collect()
}

#[track_caller]
fn assert_samples(fdata: &str, expected: &[(String, u64)]) {
    for (name, samples) in expected {
        let lines = fdata.lines().filter_map(|line| line.strip_prefix(&format!("1 {name} ")));
        let counts = lines.map(|rest| rest.split_once(' ').unwrap().1.parse::<u64>().unwrap());
        assert!(*samples > 0 && counts.sum::<u64>() == *samples, "{name} should have {samples} in\n{fdata}");
    }
}

#[test]
fn go_s_profile_is_found_by_build_id_gzipped_or_not() {
    with_native("plain", |program| {
        let (expected, profile) = (build_stand_in(program, "go", "-static"), stored("go-cpu.pprof"));
        program.shell("cp app renamed");
        let fdata = convert(program, "renamed", &profile, "");
        assert_samples(&fdata, &expected);
        assert_eq!(program.shell("gunzip <recording | rbolt perf2bolt app -p - -o plain >&2; cat plain").stdout, fdata);
        let doubled: Vec<_> = expected.iter().map(|(name, samples)| (name.clone(), 2 * samples)).collect();
        assert_samples(&program.shell("rbolt merge-fdata -binary=app recording plain").stdout, &doubled);
        assert_matches(&program.shell("rbolt app -data=recording -o /dev/null").stdout, "2 out of 2 functions");
        assert_matches(&program.rbolt("merge-fdata recording").stderr, "recording: it is a recording.*-binary");

        build_stand_in(program, "go", "-static -Wl,--build-id=0xabcd");
        assert_matches(&refusal(program, "app", &profile, ""), "no samples in app .*/app .*another build");
        assert_eq!(convert(program, "app", &profile, "-ignore-build-id"), fdata);
    });
}

#[test]
fn gperftools_profile_is_found_by_name_and_reads_like_its_conversion() {
    with_native("plain", |program| {
        let expected = build_stand_in(program, "gperftools", "-shared");
        let fdata = convert(program, "app", stored("gperftools.prof"), "");
        assert_samples(&fdata, &expected);
        assert_eq!(convert(program, "app", stored("gperftools.pprof"), ""), fdata);
        program.shell("cp app renamed");
        assert_matches(
            &refusal(program, "renamed", stored("gperftools.prof"), ""),
            r"no samples in renamed.*\d in /.*/app",
        );
    });
}

fn varint(value: u64) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}

fn field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2], &varint(bytes.len() as u64)[..], bytes].concat()
}

/// A message whose fields, from the first on, are these numbers.
fn numbers(tag: u8, values: &[u64]) -> Vec<u8> {
    let fields = values.iter().zip(1..).flat_map(|(&value, tag)| [vec![tag << 3], varint(value)].concat());
    field(tag, &fields.collect::<Vec<_>>())
}

#[test]
fn link_time_addresses_and_code_on_huge_pages_count_too() {
    with_native("plain", |program| {
        build_stand_in(program, "gperftools", "-shared");
        let (heavy, bias) = (program.elf("app").symbol("heavy").start, 0x7000_0000);
        let page = heavy & !0xfff;
        let mut profile = ["", "samples", "/bin/app", "/lib/other.so"].map(|it| field(6, it.as_bytes())).concat();
        profile.extend(numbers(1, &[1]));
        for (id, name) in [(1, 2), (2, 3), (3, 0)] {
            profile.extend(numbers(3, &[id, bias + page, bias + page + 0x1000, page, name]));
        }
        let places =
            [(1, bias + heavy), (1, heavy + 1), (2, bias + heavy + 2), (3, bias + heavy + 3), (0, bias + heavy + 4)];
        for ((mapping, address), id) in places.into_iter().zip(1..) {
            profile.extend([numbers(4, &[id, mapping, address]), numbers(2, &[id, 10 * id])].concat());
        }
        let expected = "no_lbr\n1 heavy 0 10\n1 heavy 1 20\n1 heavy 3 40\n1 heavy 4 50\n";
        assert_eq!(convert(program, "app", profile, ""), expected);
    });
}

#[test]
fn a_profile_of_something_else_gets_advice_on_what_to_export() {
    with_native("plain", |program| {
        for (profile, advice) in [
            (stored("go-heap.pprof"), "it measures alloc_objects.*export a CPU profile"),
            (b"main;step 12\nmain 3\n".into(), "it is folded stacks.*export perf.data, or .*pprof"),
            (stored("gperftools.prof")[..100].into(), "it is cut short"),
        ] {
            let advice = format!("^BOLT-ERROR: recording: {advice}");
            assert_matches(&refusal(program, "original", profile, ""), &advice);
            for command in
                ["original -data=recording -o out", "merge-fdata recording", "merge-fdata -binary=original recording"]
            {
                assert_matches(&program.rbolt(command).stderr, &advice);
            }
        }
    });
}

#[test]
fn a_damaged_profile_is_read_or_gives_an_error_that_names_it() {
    with_native("plain", |program| {
        build_stand_in(program, "gperftools", "-shared");
        program.write("packed", stored("gperftools.pprof"));
        program.shell("gunzip <packed >plain");
        let forms = [stored("gperftools.pprof"), fs::read(program.path("plain")).unwrap(), stored("gperftools.prof")];
        let mut options = rbolt::Options::new(program.path("app"), "/dev/null");
        (options.profile, options.threads) = (Some(program.path("recording")), Some(std::num::NonZeroUsize::MIN));
        let (mut rng, mut read) = (fastrand::Rng::with_seed(1), 0);
        for form in forms.iter().cycle().take(3000) {
            let mut bytes = form.clone();
            for _ in 0..rng.usize(1..4) {
                bytes[rng.usize(..form.len().min(1000))] = [0, 1, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
            }
            bytes.truncate(rng.usize(..8 * form.len()));
            program.write("recording", bytes);
            match rbolt::convert(&options) {
                Ok(_) => read += 1,
                Err(error) => assert!(error.to_string().ends_with("recording"), "{error:#}"),
            }
        }
        assert!(read > 300, "only {read} were read");
    });
}
