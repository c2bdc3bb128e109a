//! What one jump adds to the score of a layout.

/// The score for each execution of an unconditional jump that becomes a fall-through, where a conditional one scores 1.
/// It is a little higher because the jump instruction disappears.
const UNCONDITIONAL_FALL_THROUGH: f64 = 1.05;
/// The score for each execution of a taken jump over a very short distance. A larger value favours nearness over
/// fall-throughs.
const SHORT_JUMP: f64 = 0.1;
/// A taken jump's score falls linearly with its distance, to zero at this many bytes forward or backward.
const FORWARD_REACH: f64 = 1024.0;
const BACKWARD_REACH: f64 = 640.0;

#[derive(Clone, Copy)]
pub(super) struct Worth {
    /// The score as a fall-through, which is the most that the jump can earn.
    pub fall_through: f64,
    /// The most that the jump can score if it is taken.
    pub short: f64,
}

impl Worth {
    pub fn new(count: u64, conditional: bool) -> Self {
        let count = count as f64;
        let fall_through = if conditional { count } else { count * UNCONDITIONAL_FALL_THROUGH };
        Self { fall_through, short: count * SHORT_JUMP }
    }

    /// The least that the score drops when a fall-through that scored `fall_through` becomes a taken jump.
    pub fn least_loss(fall_through: f64) -> f64 {
        fall_through * (1.0 - SHORT_JUMP)
    }

    /// The score when the target starts `gap` bytes after the source ends.
    pub fn at(self, gap: f64) -> f64 {
        let spent = (gap * FORWARD_REACH.recip()).max(-gap * BACKWARD_REACH.recip());
        if gap == 0.0 { self.fall_through } else { self.short * (1.0 - spent).max(0.0) }
    }
}
