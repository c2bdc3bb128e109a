//! llvm-bolt's flags that rbolt does not act on, which `idle.txt` lists.
//!
//! Build scripts pass these, and the output is correct without them, so they are checked and warned of, not refused.

use std::sync::LazyLock;

use anyhow::Result;

use super::definition::{Spec, Takes};
use crate::cli::syntax::Given;
use crate::cli::values::{boolean, integer};

/// The value that a flag takes, and which values ask for something.
#[derive(Clone)]
enum Kind {
    /// `switch`: turning it on asks for something that rbolt does not do.
    Switch,
    /// `on`: turning it off does.
    On,
    /// `either`: rbolt has a rule of its own, so neither value is obeyed.
    Either,
    /// `number`, and then its default if a script might spell that out.
    Number(Option<u64>),
    /// `text`
    Text,
    /// `optional`: text that may be left out.
    OptionalText,
    /// `choice`, and then the words. The first is the default.
    Choice(Vec<&'static str>),
}

static FLAGS: LazyLock<Vec<(Spec, Kind)>> = LazyLock::new(|| {
    let lines = include_str!("idle.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(|line| parse(line).unwrap_or_else(|| panic!("idle.txt has a bad line: {line}"))).collect()
});

fn parse(line: &'static str) -> Option<Vec<(Spec, Kind)>> {
    let [flags, kind, help] = line.splitn(3, " | ").collect::<Vec<_>>()[..] else { return None };
    let (kind, takes) = match kind.split(' ').collect::<Vec<_>>()[..] {
        ["switch"] => (Kind::Switch, Takes::Switch),
        ["on"] => (Kind::On, Takes::Switch),
        ["either"] => (Kind::Either, Takes::Switch),
        ["number"] => (Kind::Number(None), Takes::Value("N")),
        ["number", default] => (Kind::Number(Some(default.parse().ok()?)), Takes::Value("N")),
        ["text"] => (Kind::Text, Takes::Value("VALUE")),
        ["optional"] => (Kind::OptionalText, Takes::OptionalValue { name: "VALUE", implied: "" }),
        ["choice", ref words @ ..] => (Kind::Choice(words.into()), Takes::Value("VALUE")),
        _ => return None,
    };
    Some(flags.split(' ').map(|names| (Spec::new(names, takes, help), kind.clone())).collect())
}

/// Their help says what llvm-bolt does, without a subject.
pub fn specs() -> impl Iterator<Item = &'static Spec> {
    FLAGS.iter().map(|(spec, _)| spec)
}

/// A tool may have a working flag of the same name, so names cannot be compared.
fn kind_of(spec: &Spec) -> Option<&'static Kind> {
    FLAGS.iter().find(|(idle, _)| std::ptr::eq(idle, spec)).map(|(_, kind)| kind)
}

/// Checks every value, and returns one warning for each flag that ends up asking for something.
pub fn check(given: &[Given]) -> Result<Vec<String>> {
    let mut asking: Vec<&Given> = Vec::new();
    for (flag, kind) in given.iter().filter_map(|flag| Some((flag, kind_of(flag.spec)?))) {
        let asks = flag.read(|value| kind.asks(value))?;
        asking.retain(|earlier| earlier.spec.names != flag.spec.names);
        if asks {
            asking.push(flag);
        }
    }
    Ok(asking.iter().map(|flag| format!("{flag} is accepted but does nothing")).collect())
}

impl Kind {
    /// Whether `value` asks for something that rbolt does not do.
    fn asks(&self, value: &str) -> Result<bool, String> {
        match self {
            Self::Switch => boolean(value),
            Self::On => boolean(value).map(|on| !on),
            Self::Either => boolean(value).map(|_| true),
            Self::Number(default) => integer(value).map(|number| Some(number) != *default),
            Self::Text => Ok(!value.is_empty()),
            Self::OptionalText => Ok(true),
            Self::Choice(words) => match words.iter().position(|&word| word == value) {
                Some(position) => Ok(position > 0),
                None => Err(format!("expected one of {}", words.join(", "))),
            },
        }
    }
}
