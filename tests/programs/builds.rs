//! The examples in `integrations/` build, follow their profile, and verify.

use crate::harness::{Program, assert_matches, with_native};

fn with_examples(test: impl Fn(&Program)) {
    with_native("plain", |program| {
        std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/integrations"), program.path("source"))
            .unwrap();
        program.shell("cp -rL source 'with space'; rbolt install-links links");
        test(program);
    });
}

/// Builds with no profile, trains, builds again, and then damages the profile, which the build must notice.
fn check(folder: &str, [prepare, build, train]: [&str; 3], [output, original, profile]: [&str; 3]) {
    with_examples(|program| {
        program.shell(&format!(
            r#"PATH=$PWD/links/bin:$PATH; unset MAKEFLAGS; cd 'with space'/{folder}/example; {prepare}
               {build}; cp {output} plain; if readelf -SW plain | grep bolt.org; then exit 1; fi
               {train}; sleep 1; touch {profile}; {build}
               rbolt verify {original} {output}; [[ $({output} 100) == 25 ]]
               before=$(stat -c %y {output}); {build}; [[ $(stat -c %y {output}) == "$before" ]]
               sleep 1; echo damaged >{profile}; if {build} >log 2>&1; then exit 1; fi; grep 'BOLT-ERROR.*primes.yaml' log"#
        ));
    });
}

#[test]
fn cmake_optimizes_after_the_link() {
    let steps = [
        "cmake -B build -DCMAKE_BUILD_TYPE=RelWithDebInfo",
        "cmake --build build",
        "cmake --build build -t primes-train",
    ];
    check("cmake", steps, ["build/primes", "build/primes.linked", "primes.yaml"]);
}

#[test]
fn make_optimizes_after_the_link() {
    check("make", ["", "make", "make primes.train"], ["./primes", "primes.linked", "primes.yaml"]);
}

#[test]
fn cargo_optimizes_in_its_linker() {
    let prepare = r#"printf '[package]\nname = "primes"\nedition = "2024"\n[workspace]\n' >Cargo.toml"#;
    let train = "rbolt pgo plain -o /dev/null -keep-profile=profiles/primes.yaml -- {} 100000";
    let steps = [prepare, "cargo build --release --target-dir target", train];
    check("cargo", steps, ["target/release/primes", "plain", "profiles/primes.yaml"]);
}

#[test]
fn the_release_script_trains_or_takes_a_profile_and_fails_on_a_stale_one() {
    with_examples(|program| {
        program.shell(
            "$CC -O2 source/primes.c -Wl,--emit-relocs -o primes
             BINARY=primes OUTPUT=fast TRAIN='{} 1000; {} 50' source/github/optimize
             rbolt verify primes fast; [[ $(./fast 100) == 25 ]]; test -s rbolt-results/report.html
             BINARY=primes OUTPUT=again PROFILE=rbolt-results/profile.yaml RESULTS=later source/github/optimize",
        );
        assert_matches(&program.read("later/report.json"), r#""verified": true"#);
        let stale = program.shell("! BINARY=original OUTPUT=no PROFILE=later/profile.yaml source/github/optimize");
        assert_matches(&stale.stderr, "^BOLT-ERROR: later/profile.yaml: .* stale");
        assert!(!program.path("no").exists());

        // The stored profile may lie among the results. Whether the gate fails or passes, it stays as it is.
        program.shell(
            "cp later/profile.yaml stored; export BINARY=original OUTPUT=no PROFILE=later/profile.yaml RESULTS=later
             if source/github/optimize; then exit 1; fi; cmp stored $PROFILE
             MIN_COVERAGE=0 MAX_STALE=100 source/github/optimize; cmp stored $PROFILE",
        );
    });
}

#[test]
fn a_stale_profile_fails_a_release_build_and_training_again_mends_it() {
    let cargo = r#"printf '[package]\nname = "primes"\nedition = "2024"\n[workspace]\n' >Cargo.toml
        build() { cargo build --release --target-dir target; }; profile=profiles/primes.yaml
        train() { rbolt pgo target/release/primes.linked -o /dev/null -keep-profile=$profile -- {} 1000; }
        unaffected() { cargo build --target-dir target; cargo test --release --target-dir target; }"#;
    let cmake = "cmake -B build -DCMAKE_BUILD_TYPE=Release
        build() { cmake --build build; }; train() { cmake --build build -t primes-train; }; profile=primes.yaml
        unaffected() { cmake -B debug -DCMAKE_BUILD_TYPE=Debug; cmake --build debug; }";
    with_examples(|program| {
        for (folder, steps) in [("cargo", cargo), ("cmake", cmake)] {
            program.shell(&format!(
                r#"PATH=$PWD/links/bin:$PATH; top=$PWD; unset MAKEFLAGS; cd 'with space'/{folder}/example; {steps}
                   echo '1 gone 0 1 lost 0 0 1000' >$profile
                   if build >log 2>&1; then exit 1; fi; grep 'BOLT-ERROR.*stale.*train again' log
                   unaffected; sleep 1; train; build"#
            ));
        }
    });
}

#[test]
fn cmake_trains_a_shared_library_and_strips_last() {
    with_examples(|program| {
        program.write("core.c", "static __attribute__((noipa)) int hidden(int x) { return x % 3; }\nint step(int x) { return hidden(x) + 1; }");
        program.write("main.c", "int step(int); int main(void) { return step(4) != 2; }");
        program.write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.21)\nproject(example C)\ninclude(links/share/rbolt/RBolt.cmake)
             add_library(core SHARED core.c)\nadd_executable(app main.c)\ntarget_link_libraries(app core)
             rbolt_optimize(core PROFILE core.yaml TRAIN $<TARGET_FILE:app>)
             set_target_properties(core PROPERTIES VERSION 1.2 SOVERSION 1)
             target_link_options(core PRIVATE ${STRIP})",
        );
        for strip in ["-DCMAKE_SHARED_LINKER_FLAGS=-s", "-G Ninja -DSTRIP=LINKER:--gc-sections,--strip-all"] {
            program.shell(&format!(
                "unset MAKEFLAGS; rm -rf build core.yaml; cmake -B build {strip}; is_stripped() {{ [[ -z $(nm build/libcore.so) ]]; }}
                 cmake --build build -t core-train; is_stripped; grep hidden core.yaml
                 cmake --build build; cmake --build build; is_stripped; build/app; readelf -SW build/libcore.so | grep bolt.org
                 cmake --build build -t core-train"
            ));
        }
    });
}
