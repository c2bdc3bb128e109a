//! Profiles of any kind and any release, added together with weights.

use crate::harness::{Profile, Program, assert_matches};
use crate::sampling::recorder::{PerfData, pre_aggregated, trace};
use crate::sampling::with_one_program;
use crate::yaml::counts;

#[track_caller]
fn merge(program: &Program, arguments: &str) -> String {
    program.rbolt(&format!("merge-fdata {arguments}")).expect_success(arguments).stdout
}

#[track_caller]
fn assert_refused(program: &Program, arguments: &str, message: &str) {
    let outcome = program.rbolt(&format!("merge-fdata {arguments}"));
    assert!(outcome.status.code() == Some(1) && outcome.stdout.is_empty(), "{outcome}");
    assert_matches(&outcome.stderr, message);
}

/// Writes perf.data of a fixed-address program, with samples at the entries of its functions.
fn record(program: &Program, binary: &str, file: &str, samples: &[(&str, usize)]) {
    let (elf, mut data) = (program.elf(binary), PerfData::default());
    data.map([1, 1], 0x40_0000..0x50_0000, 0, "/bin/served", &elf.build_id());
    for function in samples.iter().flat_map(|&(function, count)| std::iter::repeat_n(function, count)) {
        data.sample([1, 2], elf.symbol(function).start, &[]);
    }
    program.write(file, data.file());
}

/// Builds `next`, in which `execute` has changed and `leaf` has another name.
fn build_next_release(program: &Program) {
    program.shell(
        r"sed 's/switch (code) {/if (x < 0) puts(0); &/; s/\bleaf\b/sprout/g' $MAIN >next.c
          $CC -O2 -w next.c -o next -no-pie -Wl,--build-id,-z,now,--emit-relocs",
    );
}

#[test]
fn weights_and_normalizing_need_no_binary() {
    with_one_program("", |program| {
        program.write("small", "1 a 0 1 b 0 1 4\n1 a 0 1 c 0 0 6\n");
        program.write("large", "1 a 0 1 d 0 0 990\n");
        let sum = |arguments| merge(program, arguments).replace("1 a 0 1 ", "");
        assert_eq!(sum("-weighted-input=3,small large small"), "b 0 4 16\nc 0 0 24\nd 0 0 990\n");
        assert_eq!(sum("-normalize small large"), "b 0 50 200\nc 0 0 300\nd 0 0 500\n");
        assert_eq!(
            sum("-normalize -weighted-input=4,small -weighted-input=1,large"),
            "b 0 80 320\nc 0 0 480\nd 0 0 200\n"
        );

        program.train_with("");
        counts(program, "-data=prof.fdata -w a.yaml");
        let twice = merge(program, "a.yaml a.yaml");
        assert_eq!(merge(program, "-weighted-input=2,a.yaml"), twice);
        assert_eq!(merge(program, "-normalize -weighted-input=7,a.yaml a.yaml"), twice);

        program.write("recording", "S 1000 1\n");
        for (arguments, message) in [
            ("small recording", "recording: it is a recording.*-binary"),
            ("small -profiled-binary=original", "-profiled-binary needs .*-binary"),
            ("small -profile-format=yaml", "other format.*-binary"),
            ("-weighted-input=0,small", "a whole number from 1"),
            ("small -binary=original -o original", "would overwrite the program"),
        ] {
            assert_refused(program, arguments, message);
        }
    });
}

#[test]
fn counts_in_every_format_add_up_exactly() {
    with_one_program("-no-pie", |program| {
        program.train_with("");
        program.rewrite("continuous", "-instrument -instrumentation-continuous -instrumentation-file=counters");
        let entry = program.elf("original").symbol("execute").start;
        program.write("traces", format!("B X:0 {entry:x} 7 0\n"));
        program.shell("touch nil; mkdir runs; cp prof.fdata runs/a; cp prof.fdata runs/b");
        counts(program, "-data=prof.fdata -w prof.yaml");

        let inputs = "-binary=original -weighted-input=3,prof.yaml counters nil traces -weighted-input=10,runs";
        let sum = Profile::parse(&merge(program, &format!("{inputs} -profile-format=fdata")));
        assert_eq!(sum.calls("main", "execute"), 400 * (3 + 1 + 20));
        assert_eq!(sum.calls("[unknown]", "execute"), 7);

        merge(program, &format!("{inputs} -o sum.fdata"));
        merge(program, &format!("{inputs} -o sum"));
        assert!(program.read("sum").starts_with("---") && Profile::parse(&program.read("sum.fdata")) == sum);
        let direct = "-data=traces -weighted-data=10,runs -data=nil -data=counters -weighted-data=3,prof.yaml";
        assert_eq!(counts(program, direct), counts(program, "-data=sum"));
        assert_eq!(counts(program, "-data=runs"), counts(program, "-weighted-data=2,prof.fdata"));
        program.rewrite("out", &format!("-O {direct}"));
    });
}

#[test]
fn recordings_add_up_with_weights() {
    with_one_program("-no-pie", |program| {
        record(program, "original", "busy", &[("leaf", 90)]);
        record(program, "original", "quiet", &[("tail", 10)]);
        let sum = |arguments| merge(program, &format!("-binary=original {arguments}"));
        assert_eq!(sum("busy -weighted-input=2,quiet"), "no_lbr\n1 leaf 0 90\n1 tail 0 20\n");
        assert_eq!(sum("-normalize busy -weighted-input=3,quiet"), "no_lbr\n1 leaf 0 25\n1 tail 0 75\n");
        let log = program.shell("rbolt perf2bolt original -p busy -p quiet -normalize -o sum -w sum.yaml");
        assert_matches(&log.stdout, "read 100 samples");
        assert_eq!(program.read("sum"), "no_lbr\n1 leaf 0 50\n1 tail 0 50\n");
        assert_eq!(sum("sum.yaml -profile-format=fdata"), program.read("sum"));

        build_next_release(program);
        assert_refused(program, "-binary=next busy", "busy: it has no samples in next");
        program.shell("cp next served");
        assert_matches(&merge(program, "-binary=served -ignore-build-id busy"), "^1 .* 90$");
    });
}

#[test]
fn samples_and_counts_get_the_shares_that_their_weights_have() {
    with_one_program("-no-pie", |program| {
        program.train_with("");
        program.shell("grep '^1 main ' prof.fdata >counted");
        record(program, "original", "sampled", &[("execute", 5), ("compare", 2)]);
        for (inputs, expected) in [("counted sampled", 0.5), ("-weighted-input=4,sampled counted", 0.2)] {
            let sum = Profile::parse(&merge(program, &format!("-binary=original {inputs}")));
            let share = sum.sum(|from, _| from.is_in("main")) as f64 / sum.sum(|from, _| from.kind != 0) as f64;
            assert!((share - expected).abs() < 0.02 && sum.has_counts_for("compare"), "{share} in\n{sum}");
        }
        let output = program.rewrite("out", "-O -data=counted -p sampled");
        assert!(program.has_moved("compare", &output) && !output.log.stderr.contains("stale"), "{}", output.log);
    });
}

#[test]
fn an_earlier_release_s_profiles_are_carried_forward() {
    with_one_program("-no-pie", |program| {
        let old = program.train_with("");
        counts(program, "-data=prof.fdata -w old.yaml");
        build_next_release(program);
        program.shell(
            "rbolt next -instrument -instrumentation-file=new.fdata -o counting; ./counting
             rbolt next -data=new.fdata -w new.yaml -o /dev/null",
        );
        assert_refused(program, "old.yaml new.yaml", "different builds; .*-binary");
        let sum =
            Profile::parse(&merge(program, "-binary=next -weighted-input=9,old.yaml new.yaml -profile-format=fdata"));
        let (found, expected) = (sum.calls("execute", "sprout"), 10 * old.calls("execute", "leaf"));
        assert!(expected > 0 && found.abs_diff(expected) <= expected / 50, "{found} calls, and not {expected}");

        // fdata cannot be carried forward, and must not spoil the profile of a function that has changed.
        program.shell("grep '^1 execute .* 1 execute ' prof.fdata >old.fdata");
        let log = program.shell("rbolt merge-fdata -binary=next -weighted-input=1000,old.fdata new.fdata");
        assert_matches(&log.stderr, "^BOLT-WARNING: old.fdata: .*fit nothing");
        assert_eq!(log.stdout, merge(program, "-binary=next new.fdata"));
    });
}

#[test]
fn a_sampled_function_that_has_changed_beyond_matching_stays_hot() {
    with_one_program("-no-pie", |program| {
        let header = "---\nheader: { profile-version: 1, rbolt-hashes: 1, profile-flags: [ sample ] }\nfunctions:\n";
        let block = "{ bid: 7, insns: 99, hash: 0x123456780010, events: 300 }";
        program.write("old", format!("{header}  - {{ name: execute, hash: 1, blocks: [ {block} ] }}\n...\n"));
        let sum = merge(program, "-binary=original old -profile-format=fdata");
        let samples = sum.lines().filter_map(|line| line.strip_prefix("1 execute ")?.split_once(' '));
        let samples: Vec<u64> = samples.map(|(_, count)| count.parse().unwrap()).collect();
        assert!(samples.len() > 20 && samples.iter().sum::<u64>() == 300, "{sum}");

        program.write("new", "no_lbr\n1 execute 0 2\n");
        assert_eq!(merge(program, "-binary=original old new -profile-format=fdata"), program.read("new"));
    });
}

#[test]
fn each_recording_is_read_with_the_binary_that_ran() {
    with_one_program("-no-pie", |program| {
        program.train_with("");
        program.rewrite("shipped", "-data=prof.fdata -O -enable-bat");
        build_next_release(program);
        record(program, "shipped", "first", &[("execute", 30), ("main", 10)]);
        record(program, "original", "second", &[("main", 5)]);
        record(program, "next", "third", &[("main", 1)]);
        program.shell("strip shipped");
        assert_eq!(merge(program, "-binary=shipped first"), "no_lbr\n1 main 0 10\n1 execute 0 30\n");
        assert_refused(program, "-binary=original first", "its optimized form.*-profiled-binary");

        let others = "-profiled-binary=shipped -profiled-binary=original";
        let log = program
            .shell(&format!("rbolt merge-fdata -binary=next {others} third <(cat second) -weighted-input=2,first"));
        assert_eq!(log.stdout, "no_lbr\n1 main 0 26\n1 execute 0 60\n");
        let normalized = merge(program, &format!("-binary=next {others} -normalize first second"));
        assert_eq!(normalized, "no_lbr\n1 main 0 28\n1 execute 0 17\n");
        assert_refused(program, "-binary=next -profiled-binary=shipped first second", "second: it has no samples");

        program.write("traces", pre_aggregated(&trace(program, "shipped"), usize::MAX));
        let carried = Profile::parse(&merge(program, "-binary=next -profiled-binary=shipped -weighted-input=2,traces"));
        assert_eq!(carried.calls("main", "execute"), 800);
        assert!(carried.calls("execute", "sprout") > 0, "{carried}");

        program.shell("rbolt next -O -verify -data=first -profiled-binary=shipped -o fast; cmp <(./next) <(./fast)");
        assert_ne!(program.elf("fast").symbol("execute").start, program.elf("next").symbol("execute").start);
    });
}

#[test]
fn a_merge_says_how_stale_an_earlier_release_is_and_can_refuse_it() {
    with_one_program("", |program| {
        build_next_release(program);
        program.shell("$CC -O2 -w $MAIN -o earlier -no-pie -Wl,--build-id,-z,now,--emit-relocs");
        record(program, "earlier", "host", &[("execute", 300), ("main", 100)]);
        let inputs = "-binary=next -profiled-binary=earlier host";
        let log = program.rbolt(&format!("merge-fdata {inputs} -max-stale=100")).expect_success(inputs).stderr;
        assert_matches(&log, r"^BOLT-INFO: earlier: (7[5-9]|[89]\d|100)\.\d% of its counts are stale");
        assert_matches(&log, "the recordings have 400 samples in the program");
        assert_refused(
            program,
            &format!("{inputs} -max-stale=20"),
            "earlier: .* stale, which is over the limit of 20%",
        );
    });
}
