//! Times the command with several sets of files, which are called *sides*. A *round* runs it once with each side.
//!
//! The speed of a shared machine drifts by several percent within seconds, so runs that follow each other differ by that
//! much. Runs that take short turns on one core meet the same drift, and their ratio is good to about 1%. Every run gets
//! fresh copies of its files, because a file keeps its physical pages, and with them its luck in the caches.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, bail};
use rbolt::TimingMethod;

use super::runner::{Failure, Server, TimedRun};
use super::stage::Cast;
use super::supervisor::Times;
use super::{MOST_SLOWDOWN, Trials};

/// The length of the fastest side's turns. In shorter ones, refilling the caches would take much of the time. Longer
/// ones would let the machine's speed change between the sides.
const TURN: Duration = Duration::from_millis(20);
/// No side's turns are more than this many times as long, so that one freak run cannot spoil the next round.
const MOST_TURN_RATIO: f64 = 4.0;

pub struct Side {
    /// What messages call it, such as "the original".
    pub name: String,
    pub files: Cast,
}

impl Trials {
    /// Gives each round's times, in the order of `sides`. Every run must pass. The caller holds the signals.
    pub fn time(
        &mut self,
        sides: &[&Side],
        method: TimingMethod,
        are_enough: impl Fn(&[Vec<Times>]) -> bool,
    ) -> Result<Vec<Vec<Times>>> {
        let mut results: Vec<Vec<Times>> = Vec::new();
        // An extra first round warms the caches, and shows how long each side's turns should be.
        while !results.get(1..).is_some_and(&are_enough) {
            let round = results.len();
            results.push(match method {
                TimingMethod::Alternating => self.run_one_by_one(sides, round)?,
                TimingMethod::Together => {
                    let turns = results.last().map_or_else(|| vec![TURN; sides.len()], |last| matched_turns(last));
                    self.run_together(sides, &turns)?
                }
            });
        }
        Ok(results.split_off(1))
    }

    /// Whether the command passes with this side when it is run as for timing, with nothing beside it.
    pub fn passes_alone(&mut self, side: &Side) -> Result<bool> {
        Ok(self.run_alone(side)?.is_ok())
    }

    /// Each side goes first in turn, so that drift hits all alike.
    fn run_one_by_one(&mut self, sides: &[&Side], round: usize) -> Result<Vec<Times>> {
        let (first, mut times) = (round % sides.len(), Vec::new());
        for side in sides[first..].iter().chain(&sides[..first]) {
            times.push(self.run_alone(side)?.or_else(|failure| fail(side, &failure, ""))?);
        }
        times.rotate_right(first);
        Ok(times)
    }

    fn run_alone(&mut self, side: &Side) -> Result<Result<Times, Failure>> {
        let (files, limit) = (self.stage.copy(&side.files, "timed")?, self.limit(MOST_SLOWDOWN));
        let run = self.stage.with(&files, &self.commands, |commands| {
            self.runner.serve(Server::of(commands)?, self.chosen_limit, |runner| {
                let mut run = runner.start_timed(&commands.main, None)?;
                loop {
                    if let Some(end) = runner.take_turn(&mut run, Duration::MAX, limit)? {
                        return Ok(end);
                    }
                }
            })
        })?;
        Ok(run.map(|(times, of_server)| Times { cpu: of_server.unwrap_or(times.cpu), ..times }))
    }

    fn run_together(&mut self, sides: &[&Side], turns: &[Duration]) -> Result<Vec<Times>> {
        // On one core, a command that kept them all busy takes that many times as long.
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get) as u32;
        let limit = self.limit(MOST_SLOWDOWN * cores);
        // The scheduler has just chosen this core for rbolt, so it is allowed, and it is unlikely to be the busiest.
        let core = *self.shared_core.get_or_insert_with(rustix::thread::sched_getcpu);

        let mut order: Vec<_> = (0..sides.len()).collect();
        fastrand::shuffle(&mut order);
        let mut running: Vec<(usize, TimedRun)> = Vec::new();
        for index in order {
            let commands = self.stage.set_apart(index, &sides[index].files, &self.commands)?;
            running.push((index, self.runner.start_timed(&commands.main, Some(core))?));
        }
        let mut times = vec![Times { cpu: Duration::ZERO, elapsed: Duration::ZERO }; sides.len()];
        while !running.is_empty() {
            // A fixed order could fall in step with something periodic, such as the timer's tick.
            fastrand::shuffle(&mut running);
            for at in (0..running.len()).rev() {
                let (index, run) = &mut running[at];
                let index = *index;
                match self.runner.take_turn(run, turns[index], limit)? {
                    None => {}
                    Some(Ok(taken)) => {
                        times[index] = taken;
                        running.swap_remove(at);
                    }
                    Some(Err(failure)) => {
                        running.clear();
                        let advice = if self.passes_alone(sides[index])? { CANNOT_SHARE } else { "" };
                        return fail(sides[index], &failure, advice);
                    }
                }
            }
        }
        Ok(times)
    }
}

const CANNOT_SHARE: &str = "; it passes alone, so it seems that it cannot run beside itself, as when its runs write \
                            the same file or listen on the same port; leave out -time-together";

fn fail<T>(side: &Side, failure: &Failure, advice: &str) -> Result<T> {
    failure.show_stderr();
    bail!("the timed command failed with {} ({failure}){advice}", side.name)
}

/// A slower side gets longer turns, so that all sides end together and none runs on by itself with warmer caches.
fn matched_turns(last_round: &[Times]) -> Vec<Duration> {
    let least = last_round.iter().map(|times| times.cpu).min().unwrap_or_default().max(Duration::from_micros(1));
    last_round.iter().map(|times| TURN.mul_f64(times.cpu.div_duration_f64(least).clamp(1.0, MOST_TURN_RATIO))).collect()
}
