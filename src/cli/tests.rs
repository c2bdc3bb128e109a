//! Whole command lines.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rbolt::{BlockOrder, FunctionOrder};

use super::*;

fn request(line: &str) -> Result<Request> {
    parse(std::iter::once("rbolt").chain(line.split(' ')).map(OsString::from).collect())
}

#[track_caller]
fn rewrite(line: &str) -> Invocation {
    match request(line).unwrap() {
        Request::Rewrite(invocation) => *invocation,
        other => panic!("`{line}` asked for {other:?}"),
    }
}

#[track_caller]
fn with(flags: &str) -> Invocation {
    rewrite(&format!("in -o out {flags}"))
}

#[test]
fn the_usual_flags_reach_the_options() {
    let Invocation { options, warnings, .. } =
        with("-data=p -reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-eh -dyno-stats");
    assert_eq!((&*options.input, &*options.output), (Path::new("in"), Path::new("out")));
    assert_eq!(options.profile.as_deref(), Some(Path::new("p")));
    assert_eq!((options.block_order, options.function_order), (BlockOrder::ExtTsp, FunctionOrder::CdSort));
    assert!(options.split.is_some_and(|split| split.landing_pads && !split.all_cold));
    assert!(options.dyno_stats && options.order_by_hot_size && options.instrument.is_none() && warnings.is_empty());

    let counting = with("--instrument --instrumentation-file -p -instrumentation-file-append-pid").options.instrument;
    assert!(counting.is_some_and(|it| it.file == Path::new("-p") && it.append_pid && !it.conservative));
}

#[test]
fn old_spellings_mean_the_new_ones() {
    let options = with("-b p -reorder-blocks=cache+ -reorder-functions=hfsort+ -split-functions=3").options;
    assert_eq!((options.block_order, options.function_order), (BlockOrder::ExtTsp, FunctionOrder::CdSort));
    assert!(options.split.is_some() && options.profile.is_some());
    assert!(with("-time-opts").talk.time_phases);
}

#[test]
fn words_follow_llvm_s_rules() {
    let options = rewrite("--o=a -o ==b -data p -data= -align-functions 0x20 -- -in").options;
    assert_eq!((&*options.input, &*options.output), (Path::new("-in"), Path::new("==b")));
    assert_eq!((options.profile, options.align_functions), (None, 32));

    for (flags, on) in [("", true), ("=", true), ("=TRUE", true), (" 0", true), ("=0", false), ("=False", false)] {
        assert_eq!(with(&format!("-lite=0 -lite -lite{flags}")).options.lite, Some(on), "{flags}");
        assert_eq!(with(&format!("-dyno-stats -dyno-stats{flags}")).options.dyno_stats, on, "{flags}");
    }
    assert_eq!(with("").warnings, [""; 0]);
    assert_eq!(with("-lite 0").warnings.len(), 1);
    assert_eq!(with("--v 2").talk.verbosity, 2);
    assert_eq!(with("-no-threads -thread-count=3").options.threads.map(usize::from), Some(1));
}

#[test]
fn paths_need_not_be_utf8() {
    let args = [&b"rbolt"[..], b"\xff", b"-o=\xfe", b"-data", b"\xfd"].map(|arg| OsString::from_vec(arg.into()));
    let Ok(Request::Rewrite(invocation)) = parse(args.into()) else { panic!("refused") };
    let options = invocation.options;
    let paths = [options.input, options.output, options.profile.unwrap()];
    assert_eq!(paths.each_ref().map(|path| path.as_os_str().as_bytes()), [b"\xff", b"\xfe", b"\xfd"]);
}

#[test]
fn what_is_not_done_is_warned_of_once() {
    assert_eq!(with("-frame-opt=all -frame-opt=hot").warnings, ["-frame-opt=hot is accepted but does nothing"]);
    assert!(with("-peepholes=all -peepholes none").options.changes.shorten_double_jumps);
    let quiet = "-icf -icf=0 -hugify=false -jump-tables basic -eliminate-unreachable=0 -stale-threshold=0x64 -pa=0 \
                 -no-huge-pages -riscv-uleb128-reloc=false -runtime-instrumentation-lib x -instrumentation-binpath=y";
    assert_eq!(with(quiet).warnings, [""; 0]);

    assert_eq!(with("-function-order=f").warnings, ["-function-order has no effect without -reorder-functions=user"]);

    let Invocation { options, warnings, .. } = with("-skip-funcs=f.*,operator( -skip-funcs g");
    assert_eq!(warnings, [r#"-skip-funcs: "operator(" is not a regular expression, so it is matched literally"#]);
    assert!(options.skip_functions.is_some() && with("-skip-funcs=").options.skip_functions.is_none());
}

#[test]
fn mistakes_get_one_line_that_names_them() {
    for (line, expected) in [
        ("-o out", "no input file"),
        ("in", "no output file"),
        ("in -o=", "no output file"),
        ("in -o", "-o needs a value"),
        ("a b c -o out", "one input file"),
        ("in -oout", r#"unknown flag "-oout""#),
        ("in ---lite", "did you mean -lite?"),
        ("in -reorder-block=ext-tsp", "did you mean -reorder-blocks?"),
        ("in -reorder-blocks=Ext-tsp", "expected one of none, ext-tsp"),
        ("in -instrument=yes", r#"invalid value "yes" for -instrument: expected true"#),
        ("in -lite=2", "expected true"),
        ("in -icf=true", "expected one of none, all, safe"),
        ("in -thread-count -1", "not negative"),
        ("in -v=99999999999", "too large"),
        ("in -align-functions=24", "power of two"),
        ("in -o out -funcs=a -skip-funcs=b", "cannot be used together"),
        ("in -o out -funcs-file=/nonexistent/list", "/nonexistent/list"),
        ("in -o out -weighted-data=0,fdata", "a whole number from 1"),
        ("in -o out -weighted-data=fdata", "a comma and a file"),
        ("merge-fdata -q", "no input"),
        ("install-links", "the usage is"),
    ] {
        let message = request(line).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains('\n'), "`{line}` gave {message:?}");
    }
}

#[test]
fn recorded_flags_hold_no_path_and_no_thread_count() {
    let flags = "--lite -b p -thread-count=3 -icf=1 -v 1 -no-threads -time-rewrite -log-file l -w y \
                 -instrumentation-file f -runtime-instrumentation-lib=r --reorder-blocks ext-tsp";
    assert_eq!(with(flags).options.recorded_flags, "-lite -icf=1 -reorder-blocks=ext-tsp");
}

#[test]
fn help_and_version_need_no_files() {
    for (line, expected) in
        [("-h", "-instrument"), ("in --help=all", "Laying code out:"), ("-version", "LLVM version 22.1.8\n")]
    {
        assert!(matches!(request(line), Ok(Request::Print(text)) if text.contains(expected) && text.ends_with('\n')));
    }
}

#[test]
fn every_name_is_unique_and_any_use_of_it_gives_a_result_or_one_line() {
    let names: Vec<&str> = flags::specs().chain(idle::specs()).flat_map(Spec::all_names).collect();
    assert_eq!(names.iter().collect::<std::collections::BTreeSet<_>>().len(), names.len());

    let mut rng = fastrand::Rng::with_seed(1);
    let values = ["", "=", "=0", "=1", " 0x", "=none", " -", "=0é", "=a,,(", "=18446744073709551616", "=\n"];
    for name in names.iter().cycle().take(3 * names.len()) {
        let line = format!("in -o out -{name}{}", values[rng.usize(..values.len())]);
        if let Err(error) = request(&line) {
            assert!(!error.to_string().contains('\n'), "{line:?} gave {error}");
        }
    }
}

/// Everything that a command line asks for, but for how it was spelled.
fn meaning(flags: &[&str]) -> Option<String> {
    let Ok(Request::Rewrite(mut invocation)) = request(&format!("in -o out -data=p {}", flags.join(" "))) else {
        return None;
    };
    invocation.options.recorded_flags.clear();
    // This changes only what `-lite` defaults to, which no flag stands for.
    invocation.options.prefers_lite = false;
    Some(format!("{:?}", invocation.options))
}

/// Each of `-O`'s settings, as the flag that turns it on and one that turns it off.
const TUNED: [[&str; 2]; 15] = [
    ["-reorder-blocks=ext-tsp", "-reorder-blocks=none"],
    ["-reorder-functions=cdsort", "-reorder-functions=none"],
    ["-split-functions", "-split-functions=0"],
    ["-split-all-cold", "-split-all-cold=0"],
    ["-split-eh", "-split-eh=0"],
    ["-inline-hot", "-inline-hot=0"],
    ["-inline-ap", "-inline-ap=0"],
    ["-tail-duplication=cache", "-tail-duplication=none"],
    ["-pad-cache-lines", "-pad-cache-lines=0"],
    ["-remove-nops", "-remove-nops=0"],
    ["-plt=hot", "-plt=none"],
    ["-jump-tables=aggressive", "-jump-tables=basic"],
    ["-peepholes=double-jumps", "-peepholes=none"],
    ["-infer-stale-profile", "-infer-stale-profile=0"],
    ["-update-debug-sections", "-update-debug-sections=0"],
];

#[test]
fn any_flag_overrides_the_tuned_settings_in_any_order() {
    for [_, off] in TUNED {
        assert_ne!(meaning(&[off, "-O"]), meaning(&["-O"]), "{off}");
    }
    assert_eq!(meaning(&[&TUNED.map(|[_, off]| off)[..], &["-O"]].concat()), meaning(&[]));

    // Every flag, with every one of these values that it accepts.
    let mut uses = Vec::new();
    for spec in flags::specs().filter(|spec| spec.name() != "O") {
        let values = ["0", "1", "64"].into_iter().chain((spec.words)());
        let accepted = values.map(|value| format!("-{}={value}", spec.name()));
        uses.extend(accepted.filter(|flag| meaning(&[flag]).is_some()));
    }
    let mut rng = fastrand::Rng::with_seed(2);
    for first in &uses {
        let mut given = vec![first.as_str()];
        given.extend((0..rng.usize(..6)).map(|_| uses[rng.usize(..uses.len())].as_str()));
        rng.shuffle(&mut given);
        // -O must mean just those of its own flags that the line does not mention.
        let name = |flag: &str| flag.split('=').next().map(str::to_owned);
        let defaults = TUNED.iter().map(|[on, _]| *on).filter(|on| given.iter().all(|flag| name(flag) != name(on)));
        let expected = meaning(&defaults.chain(given.iter().copied()).collect::<Vec<_>>());
        for place in 0..=given.len() {
            let mut line = given.clone();
            line.insert(place, "-O");
            assert_eq!(meaning(&line), expected, "{line:?}");
        }
    }
}

#[test]
fn the_overview_fits_one_screen_and_leads_to_every_tool_and_topic() {
    let help = |line: &str| match request(line) {
        Ok(Request::Print(text)) => text,
        other => panic!("`{line}` gave {other:?}"),
    };
    let overview = help("--help");
    assert!(overview.lines().count() < 24 && overview.lines().all(|line| line.len() <= 80), "{overview}");
    let mentions = |name: &str| overview.split([' ', ',', '\n']).any(|word| word == name);
    for (name, ..) in tools::SUBCOMMANDS {
        assert!(mentions(name) && help(&format!("{name} --help")).contains(&format!("Usage: rbolt {name}")), "{name}");
    }
    for topic in flags::TOPICS {
        let text = help(&format!("--help={}", topic.name));
        assert!(mentions(topic.name) && topic.specs().all(|spec| text.contains(spec.name())), "{}", topic.name);
    }
    assert!(help("--help=icp").contains("indirect-call-promotion"));
    assert!(!help("perf2bolt --help").contains("reorder-blocks"));
    assert_eq!(help("llvm-bolt --help"), help("--help=all"));
}
