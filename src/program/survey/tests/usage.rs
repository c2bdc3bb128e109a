//! What the survey concludes that code does with an address.

use crate::program::survey::usage::{Depth, Purpose, Tracer};
use crate::program::testing::*;

/// Checks the purpose of an address that is put in register A just before `uses`.
#[track_caller]
fn assert_purpose(uses: &[Asm], expected: Purpose) {
    let body = [&[Address(A, "f")], uses, &[Label("end"), Return]].concat();
    let source = Source::default().function("main", &body).function("f", &[Return]).function("memcpy", &[Return]);
    source.check(|built| {
        let program = built.program;
        let main = program.functions.get(built.function("main"));
        let (bytes, mut insns) = (program.image.code(main.range()), Vec::new());
        program.arch.decode(bytes, main.start, &mut insns);
        let accesses_arguments = &|callee| callee == built.address("memcpy");
        let tracer = Tracer { arch: program.arch, bytes, start: main.start, accesses_arguments };
        assert_eq!(tracer.of_operand(&insns[0], Depth::Whole), expected, "{uses:?}");
    });
}

#[test]
fn returning_storing_or_jumping_to_an_address_only_passes_it_on() {
    assert_purpose(&[], Purpose::Passed);
    assert_purpose(&[Store(A, B)], Purpose::Passed);
    assert_purpose(&[JumpToRegister(A)], Purpose::Passed);
    assert_purpose(&[Call("f")], Purpose::Passed);
}

#[test]
fn a_test_of_equality_is_not_a_test_of_order() {
    assert_purpose(&[BranchIfEqual(A, B, "end")], Purpose::Compared);
    assert_purpose(&[BranchIfBelow(A, B, "end")], Purpose::Bound);
}

#[test]
fn arithmetic_is_told_apart_by_the_side_that_the_address_is_on() {
    assert_purpose(&[Add(A, 4)], Purpose::Offset);
    assert_purpose(&[Subtract(A, B)], Purpose::Minuend);
    assert_purpose(&[Subtract(B, A)], Purpose::Bound);
}

#[test]
fn memory_is_read_through_it_directly_or_by_a_callee() {
    assert_purpose(&[Load(B, A)], Purpose::Read);
    assert_purpose(&[Call("memcpy")], Purpose::Read);
}

#[test]
fn it_is_followed_through_copies_until_it_is_overwritten() {
    assert_purpose(&[Copy(B, A), Clear(A), Load(A, B)], Purpose::Read);
    assert_purpose(&[Clear(A), Load(B, A)], Purpose::Passed);
}

#[test]
fn it_is_followed_on_every_path_and_round_loops() {
    assert_purpose(&[BranchIfZero(B, "rare"), Return, Label("rare"), Add(A, 4)], Purpose::Offset);
    assert_purpose(&[Label("loop"), Load(B, B), Copy(B, A), Jump("loop")], Purpose::Read);
    assert_purpose(&[Jump("end"), Load(B, A)], Purpose::Passed);
}
