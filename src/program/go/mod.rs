//! The Go code in a file, and what Go's runtime knows of it. `docs/go.md` says how that knowledge follows moved code.

mod function;
mod module;
mod pointers;
mod symbols;

use std::fmt;

pub use function::{Function, Role};
pub use module::Module;
pub use pointers::{PointerForm, function_pointers};
pub use symbols::recover_symbols;

use super::elf::Image;
use crate::base::Addr;
use crate::format::go::RELEASES;

#[derive(Default)]
pub enum GoCode<'a> {
    #[default]
    Absent,
    /// All of it stays where it is.
    Unsupported(Unsupported),
    Supported(Box<Module<'a>>),
}

/// Why no Go function of a file can move.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unsupported {
    /// With the toolchain's version, if the file gives it.
    Version(Option<String>),
    Target(&'static str),
    /// The process may have several modules of Go code, which share functions by name.
    SeveralModules,
    TooLarge,
    UnreadableTables,
}

impl<'a> GoCode<'a> {
    pub fn find(image: &Image<'a>) -> Self {
        if [".go.buildinfo", ".gopclntab"].into_iter().all(|name| image.section(name).is_none()) {
            return Self::Absent;
        }
        Module::read(image).map_or_else(Self::Unsupported, |module| Self::Supported(Box::new(module)))
    }

    pub fn module(&self) -> Option<&Module<'a>> {
        match self {
            Self::Supported(module) => Some(module),
            Self::Absent | Self::Unsupported(_) => None,
        }
    }

    /// Whether an address lies in the text of a supported module.
    pub fn holds(&self, address: Addr) -> bool {
        self.module().is_some_and(|module| module.text.contains(&address))
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(Some(version)) => write!(f, "it was built by {}", version.escape_debug()),
            Self::Version(None) => write!(f, "it was built by a Go before 1.18, or does not give its version"),
            Self::Target(name) => write!(f, "it is for {name}"),
            Self::SeveralModules => {
                write!(f, "it is a plugin, can load plugins, or was linked with shared Go libraries")
            }
            Self::TooLarge => write!(f, "its code and variables take over 1.5 GiB"),
            Self::UnreadableTables => write!(f, "its runtime's tables are not as Go's linker writes them"),
        }?;
        let targets = crate::arch::TARGETS.into_iter().filter(|arch| arch.capabilities().go.is_some());
        let targets: Vec<_> = targets.map(|arch| arch.facts().name).collect();
        write!(f, "; rbolt supports {} on {}", RELEASES.map(|release| release.name).join(", "), targets.join(" and "))
    }
}
