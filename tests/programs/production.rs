//! The whole loop of `docs/production.md`, with real profilers and a real crash.

use crate::harness::{Arch, Case, assert_matches, special_path};

#[test]
fn live_perf_and_gperftools_carry_a_shipped_release_over_to_the_next() {
    let (main, flags) = (special_path("service.c"), "-g -DRELEASE=1 -Wl,--build-id".into());
    let source = std::fs::read_to_string(&main).unwrap();
    let crash = 1 + source.lines().position(|line| line.ends_with("// The crash.")).unwrap();
    Case { main, flags, arches: vec![Arch::X86_64], ..Case::load("plain") }.each_arch(|program| {
        program.require_perf();
        let log = program.shell(
            r"ship() {
                mkdir $1
                objcopy --only-keep-debug fast $1/service.debug
                objcopy --strip-all --add-gnu-debuglink=$1/service.debug fast $1/service
              }
              rbolt original -instrument -instrumentation-file=training -update-debug-sections=0 -o counting; ./counting 1
              rbolt original -data=training -O -enable-bat -o fast; ship 1
              rm original counting training fast 1/service.debug

              perf record -q -N -e cpu-clock:u -F 5000 -o east 1/service 200
              perf record -q -N -e cpu-clock:u -F 1000 -g -o west 1/service 200
              CPUPROFILE=north LD_PRELOAD=libprofiler.so.0 1/service 400
              rbolt perf2bolt 1/service -p west -profile-format=yaml -o west.yaml

              $CC -O2 -g -DRELEASE=2 $MAIN -o next -Wl,--build-id,--emit-relocs
              rbolt merge-fdata -binary=next -profiled-binary=1/service -normalize -o fleet.yaml \
                -weighted-input=3,east -weighted-input=2,north west.yaml
              rbolt next -data=fleet.yaml -O -enable-bat -verify -min-coverage=90 -o fast; ship 2
              [[ $(2/service) == idle ]]",
        );
        assert!(log.stderr.contains("from 3 files") && !log.stderr.contains("WARNING"), "{log}");
        let has_moved = |name| program.elf("fast").symbol(name).start != program.elf("next").symbol(name).start;
        assert_eq!(["serve", "parse", "idle"].map(has_moved), [true, true, false]);

        let log = program.shell("gdb -nx -batch -ex run -ex bt -ex 'info symbol $pc' --args 2/service -1 </dev/null");
        assert_matches(
            &log.stdout,
            &format!(r"SIGSEGV(?s:.*)^#0 .*serve \(.*service.c:{crash}\n#1 .* main \(.*service.c:\d+$"),
        );
        assert_matches(&log.stdout, r"^serve.* in section \.text");

        // Only the stripped file and the unoptimized build are needed to read the same address.
        let log = program.shell(
            r#"gdb -nx -batch -ex run -ex 'p/x $pc' -ex 'info proc mappings' --args 2/service -1 </dev/null >crash
               address=$(awk '$1 == "$1" { print $3 }' crash); bias=$(awk '/^ *0x.*service$/ { print $1; exit }' crash)
               rm 2/service.debug; addr2line -e next $(rbolt symbolize 2/service -load-bias=$bias $address | cut -f 1)"#,
        );
        assert_matches(&log.stdout, &format!(r"service.c:{crash}\b"));
    });
}
