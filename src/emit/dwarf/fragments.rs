//! Names the fragments of a moved function. Its symbols and its DIEs must agree.

use crate::ir::code::Temperature;
use crate::optimize::Moved;

/// What the name of the old body adds to the function's.
pub const OLD_SUFFIX: &str = ".org.0";

/// What the name of each fragment after the first adds to the function's.
pub fn fragment_suffixes(moved: &Moved) -> impl Iterator<Item = String> {
    let mut counts = [0; 3];
    moved.lowered.code.fragments.iter().skip(1).map(move |fragment| {
        let count = &mut counts[fragment.temperature as usize];
        let number = std::mem::replace(count, *count + 1);
        match fragment.temperature {
            Temperature::Hot => format!(".hot.{number}"),
            Temperature::Warm if number == 0 => ".warm".into(),
            Temperature::Warm => format!(".warm.{number}"),
            Temperature::Cold => format!(".cold.{number}"),
        }
    })
}
