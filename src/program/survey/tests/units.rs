//! Which functions are joined with a cold part.

use crate::program::testing::*;

/// `f` branches to a function of the given name and body, and `main` has the given body.
fn source(main: &[Asm], part: &'static str, body: &[Asm]) -> Source {
    Source::default()
        .function(part, body)
        .function("main", main)
        .function("f", &[BranchIfZero(A, part), Label("back"), Add(A, 1), Return])
}

#[test]
fn a_cold_part_joins_the_function_that_jumps_to_it() {
    source(&[Call("f"), Return], "f.cold", &[Add(A, 1), Return]).check(|built| {
        // The entry comes first, although the cold part has the lower address.
        let parts = built.program.survey.units.parts(built.unit("f"));
        assert_eq!(parts, [built.function("f"), built.function("f.cold")]);
        assert_ne!(built.unit("main"), built.unit("f"));
    });
}

#[test]
fn a_part_with_another_suffix_joins_only_if_it_jumps_back() {
    let main = [Call("f"), Return];
    source(&main, "f.1", &[Add(A, 1), Jump("back")]).check(|built| assert_eq!(built.unit("f.1"), built.unit("f")));
    source(&main, "f.1", &[Add(A, 1), Return]).check(|built| assert_ne!(built.unit("f.1"), built.unit("f")));
}

#[test]
fn a_function_that_is_only_tail_called_stays_apart() {
    source(&[Call("f"), Return], "g", &[Add(A, 1), Return]).check(|built| assert_ne!(built.unit("g"), built.unit("f")));
}

#[test]
fn a_part_that_another_function_enters_stays_apart() {
    for main in [[Call("f"), Call("f.cold"), Return], [Call("f"), Add(A, 1), Jump("f.cold")]] {
        source(&main, "f.cold", &[Add(A, 1), Return]).check(|built| {
            assert_eq!(built.program.survey.units.parts(built.unit("f.cold")), [built.function("f.cold")]);
        });
    }
}
