//! What defines a flag: its names, its help, and the function that stores its value.
//!
//! Parsing, `--help`, completions, the manual page and `docs/flags.md` are all made from these definitions.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::Result;

use crate::cli::syntax::Given;
use crate::cli::values::{Weighted, boolean, weighted};

/// Whether a flag takes a value, and what its help calls that value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// It stands alone, or has `=0`, `=1`, `=false` or `=true`.
    Switch,
    /// A value follows `=`, or is the next word.
    Value(&'static str),
    /// A value may follow `=`. Without one, `implied` is used.
    OptionalValue { name: &'static str, implied: &'static str },
}

/// Everything about a flag but its effect.
#[derive(Debug)]
pub struct Spec {
    /// Its names without dashes, separated by spaces or slashes. The first is the one that help shows.
    pub names: &'static str,
    pub takes: Takes,
    /// A sentence that makes sense by itself, with no full stop.
    pub help: &'static str,
    /// Whether the flag goes in the output's note. Paths and thread counts do not, so that equal builds are equal.
    pub is_recorded: bool,
    /// The values that a shell offers for it.
    pub words: fn() -> Vec<&'static str>,
}

impl Spec {
    pub const fn new(names: &'static str, takes: Takes, help: &'static str) -> Self {
        Self { names, takes, help, is_recorded: true, words: Vec::new }
    }

    pub fn all_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split([' ', '/'])
    }

    pub fn name(&self) -> &'static str {
        self.all_names().next().unwrap_or(self.names)
    }
}

/// A flag that changes settings of the type `T`.
pub struct Flag<T> {
    pub spec: Spec,
    store: Store<T>,
}

/// An error from one of these is the reason alone. [`apply`] adds the flag and the value.
enum Store<T> {
    Switch(fn(&mut T, bool)),
    Text(fn(&mut T, &str) -> Result<(), String>),
    Bytes(fn(&mut T, &OsStr)),
    Path(fn(&mut T, Option<PathBuf>)),
    Weighted(fn(&mut T, Weighted)),
}

pub const fn switch<T>(names: &'static str, help: &'static str, store: fn(&mut T, bool)) -> Flag<T> {
    Flag { spec: Spec::new(names, Takes::Switch, help), store: Store::Switch(store) }
}

/// A flag whose value is parsed, such as a number or one of a few words.
pub const fn value<T>(
    names: &'static str,
    value_name: &'static str,
    help: &'static str,
    store: fn(&mut T, &str) -> Result<(), String>,
) -> Flag<T> {
    Flag { spec: Spec::new(names, Takes::Value(value_name), help), store: Store::Text(store) }
}

/// A flag whose value holds symbol names or a command, which need not be UTF-8.
pub const fn bytes<T>(
    names: &'static str,
    value_name: &'static str,
    help: &'static str,
    store: fn(&mut T, &OsStr),
) -> Flag<T> {
    Flag { spec: Spec::new(names, Takes::Value(value_name), help), store: Store::Bytes(store) }
}

/// A flag that names a file or a folder. An empty value, as in `-data=`, is stored as `None`.
pub const fn path<T>(
    names: &'static str,
    value_name: &'static str,
    help: &'static str,
    store: fn(&mut T, Option<PathBuf>),
) -> Flag<T> {
    Flag { spec: Spec::new(names, Takes::Value(value_name), help), store: Store::Path(store) }.unrecorded()
}

/// A flag that names a profile and gives it a weight.
pub const fn weighted_path<T>(names: &'static str, help: &'static str, store: fn(&mut T, Weighted)) -> Flag<T> {
    Flag { spec: Spec::new(names, Takes::Value("WEIGHT,FILE"), help), store: Store::Weighted(store) }.unrecorded()
}

impl<T> Flag<T> {
    /// Keeps the flag out of the output's note, because it says how to run and not what to make.
    pub const fn unrecorded(mut self) -> Self {
        self.spec.is_recorded = false;
        self
    }

    /// Lets the flag stand alone, and then have the value `implied`.
    pub const fn or_alone(mut self, implied: &'static str) -> Self {
        if let Takes::Value(name) = self.spec.takes {
            self.spec.takes = Takes::OptionalValue { name, implied };
        }
        self
    }

    /// Gives the flag another syntax than its kind usually has.
    pub const fn taking(mut self, takes: Takes) -> Self {
        self.spec.takes = takes;
        self
    }

    pub const fn completed_by(mut self, words: fn() -> Vec<&'static str>) -> Self {
        self.spec.words = words;
        self
    }
}

pub fn specs<T>(table: &'static [Flag<T>]) -> impl Iterator<Item = &'static Spec> {
    table.iter().map(|flag| &flag.spec)
}

/// Stores each given flag that is in `table`, from left to right. What is not given keeps its value in `settings`.
pub fn apply<T>(table: &[Flag<T>], given: &[Given], settings: &mut T) -> Result<()> {
    for used in given {
        let Some(flag) = table.iter().find(|flag| flag.spec.names == used.spec.names) else { continue };
        match flag.store {
            Store::Switch(store) => store(settings, used.read(boolean)?),
            Store::Text(store) => used.read(|text| store(settings, text))?,
            Store::Bytes(store) => store(settings, used.text()),
            Store::Path(store) => store(settings, Some(used.text()).filter(|text| !text.is_empty()).map(Into::into)),
            Store::Weighted(store) => store(settings, used.read(|_| weighted(used.text()))?),
        }
    }
    Ok(())
}
