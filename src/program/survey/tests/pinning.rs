//! Some of the rules that keep a function in place, each beside a case that it must let move.

use crate::ir::Obstacle;
use crate::program::testing::*;

const BODY: [Asm; 5] = [Add(A, 1), Label("inner"), Load(A, A), Add(A, 2), Return];

#[track_caller]
fn assert_pin_of_f(source: Source, expected: Option<Obstacle>) {
    source.check(|built| {
        assert_eq!(built.program.survey.pins.of(built.function("f")).map(|pin| pin.why), expected);
        assert_eq!(built.program.survey.pins.of(built.function("main")), None);
    });
}

fn taking_address(uses: &[Asm]) -> Source {
    let main = [&[Call("f"), Address(A, "f")], uses, &[Label("end"), Return]].concat();
    Source::default().function("main", &main).function("f", &BODY)
}

#[test]
fn a_function_whose_address_is_stored_or_tested_for_equality_may_move() {
    assert_pin_of_f(taking_address(&[Store(A, B)]), None);
    assert_pin_of_f(taking_address(&[BranchIfEqual(A, B, "end")]), None);
}

#[test]
fn a_function_whose_address_is_computed_with_stays() {
    assert_pin_of_f(taking_address(&[Add(A, 4)]), Some(Obstacle::AddressComputed));
}

#[test]
fn a_function_whose_bytes_are_read_stays() {
    assert_pin_of_f(taking_address(&[Load(B, A)]), Some(Obstacle::ReadAsData));
}

#[test]
fn a_leaf_that_starts_with_a_load_stays_if_its_address_is_compared() {
    let source = Source::default()
        .function("main", &[Call("f"), Address(A, "f"), BranchIfEqual(A, B, "end"), Label("end"), Return])
        .function("f", &[Load(A, A), Return]);
    assert_pin_of_f(source, Some(Obstacle::EntryCompared));
}

#[test]
fn a_function_stays_if_other_code_takes_the_address_of_one_of_its_instructions() {
    let source =
        Source::default().function("main", &[Call("f"), Address(A, "inner"), Store(A, B), Return]).function("f", &BODY);
    assert_pin_of_f(source, Some(Obstacle::InteriorReference));
}

#[test]
fn assembly_moves_only_if_it_is_simply_called() {
    let with_main = |main: &[Asm]| Source::default().function("main", main).assembly("f", &BODY);
    assert_pin_of_f(with_main(&[Call("f"), Return]), None);
    assert_pin_of_f(with_main(&[Return]), Some(Obstacle::NoUnwindInfo));
    assert_pin_of_f(with_main(&[Call("f"), Return]).pointer("f"), Some(Obstacle::NoUnwindInfo));
}

#[test]
fn a_tiny_leaf_whose_address_is_taken_moves_only_with_relocations() {
    let source = || Source::default().function("main", &[Return]).function("f", &[Clear(A), Return]).pointer("f");
    assert_pin_of_f(source(), None);
    assert_pin_of_f(source().without_relocations(), Some(Obstacle::TinyLeaf));
}
