//! Decides for the functions of a supported Go module. The other rules look for signs that some runtime knows where a
//! function lies. Go's does, and is told of the new place, so here only its records count.

use super::{Clues, Pins};
use crate::ir::Obstacle;

pub fn decide(clues: &Clues<'_>, pins: &mut Pins) {
    let Some(module) = clues.image.go.module() else { return };
    for (function, pin) in clues.functions.all().iter().zip(&mut pins.by_function) {
        if module.text.contains(&function.start) {
            let obstacle =
                module.function_at(function.start).map_or(Some(Obstacle::ForeignRuntime), |it| it.obstacle());
            *pin = obstacle.map(|obstacle| obstacle.at(function.start));
        }
    }
}
