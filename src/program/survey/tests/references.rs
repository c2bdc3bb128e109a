//! The references that the survey finds, and what it learns of each function's behaviour.

use crate::program::survey::{How, Usage};
use crate::program::testing::*;

fn references_to(built: &Built<'_>, name: &'static str) -> Vec<How> {
    built.program.survey.references_at(built.address(name)).iter().map(|reference| reference.how).collect()
}

#[test]
fn each_way_of_referring_to_a_function_is_told_apart() {
    Source::default()
        .function("main", &[Label("call"), Call("f"), Address(A, "f"), BranchIfZero(B, "f"), Jump("f")])
        .function("f", &[Add(A, 1), Add(A, 2), Add(A, 3), Return])
        .pointer("f")
        .check(|built| {
            let expected = [How::Taken(Usage::Kept), How::Branch, How::Jump, How::Word { ordinary: true }];
            assert_eq!(references_to(built, "f"), expected);
            let calls: Vec<_> = built.program.survey.calls.iter().map(|call| (call.site, call.target)).collect();
            assert_eq!(calls, [(built.address("call"), built.address("f"))]);
        });
}

#[test]
fn without_a_relocation_a_word_may_be_a_number() {
    Source::default()
        .function("main", &[Call("f"), Return])
        .function("f", &[Add(A, 1), Add(A, 2), Add(A, 3), Return])
        .pointer("f")
        .without_relocations()
        .check(|built| assert_eq!(references_to(built, "f"), [How::Maybe]));
}

#[test]
fn leaves_and_functions_that_never_return_are_recognised() {
    Source::default()
        .function("main", &[Call("leaf"), Call("spin"), Return])
        .function("leaf", &[Add(A, 1), Return])
        .function("spin", &[Add(A, 1), Jump("spin")])
        .function("tail", &[Add(A, 1), Jump("leaf")])
        .check(|built| {
            let all = ["main", "leaf", "spin", "tail"].map(|name| built.program.callee(built.address(name)));
            assert_eq!(all.map(|it| it.is_called), [false, true, true, false]);
            assert_eq!(all.map(|it| it.never_returns), [false, false, true, false]);
            assert!(all[1].is_leaf && !all[0].is_leaf && !all[3].is_leaf);
        });
}
