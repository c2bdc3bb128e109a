//! Why a function stays where it is.

use std::fmt;

use crate::base::Addr;

/// A function that could not be proved safe to move. This is an ordinary result, not an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pin {
    pub at: Addr,
    pub why: Obstacle,
}

/// What keeps a function in place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Obstacle {
    /// A reachable instruction is invalid or unsupported.
    Undecodable,
    /// Nothing shows that the symbol is code.
    MayBeData,
    /// Code reads the function's instructions as data.
    ReadAsData,
    /// Something holds the address of one of its instructions, for an unknown purpose.
    InteriorReference,
    /// It lies between two addresses that the program takes.
    BetweenBounds,
    /// The program takes the address at which it ends.
    EndTaken,
    /// It follows a label whose address the program takes, and may be part of a block of code that starts there.
    AfterLabel,
    /// It lies inside an object symbol.
    InsideObject,
    /// The program adds to its address, subtracts it, or compares it by order.
    AddressComputed,
    /// It is a leaf that starts with a memory access, and the program compares some address with its entry.
    EntryCompared,
    /// It is a tiny leaf whose address is taken, in a file without static relocations.
    TinyLeaf,
    /// It has no unwind information although the file's compiled code has, and is not simply called.
    NoUnwindInfo,
    /// Its personality routine is unknown, and it has no exception table in the standard form.
    Personality,
    /// It calls a routine that reads the bytes after the call.
    DataAfterCall,
    /// It calls into its own body, perhaps to learn its address.
    CallsOwnBody,
    /// It calls `__morestack`, which inspects and skips the instruction after the call.
    SplitStack,
    /// The program can take the bounds of its section.
    SectionBounds,
    /// It lies in a range that checks its own bytes.
    Checksummed,
    /// Its language's runtime looks frames up by address, in tables of its own.
    ForeignRuntime,
    /// It is Go assembly, or a function that Go's runtime treats in a way of its own.
    SpecialToGo,
    /// The tables that Go's runtime has for it are malformed.
    GoTables,
    /// It is a Go function that would need a counter where too few registers are dead.
    NoRegisterForCounter,
    /// The dynamic loader patches its instructions.
    TextRelocation,
    /// Its tracing pad could not follow it.
    TracingPad,
    /// Its unwind information is malformed, or uses a form that cannot be moved.
    Unwind,
    /// Its exception table is malformed, or uses a form that cannot be moved.
    ExceptionTable,
    /// It is the frame that signal handlers return to, which unwinders recognise by its bytes.
    SignalFrame,
    /// It is larger than 64 MiB, or has switches nested a hundred deep.
    TooLarge,
    /// Its new copy could not reach something that it refers to.
    OutOfReach,
    /// It has a jump table, and the options say to leave such functions alone.
    JumpTable,
}

impl Obstacle {
    /// What a user can do about it, as a sentence.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Undecodable => "Move data out of the function, or build it without APX or vendor extensions.",
            Self::MayBeData => "Give the assembly routine .type and .size, or unwind information.",
            Self::ReadAsData => "Move the data out of .text.",
            Self::InteriorReference => "Unless a fault table needs it, make the inner label a function.",
            Self::CallsOwnBody => "Give the inner routine a function symbol, or take the address pc-relatively.",
            Self::SplitStack => "Build without -fsplit-stack.",
            Self::SectionBounds => "Put it in .text, or in a section whose name starts with a dot.",
            Self::BetweenBounds => "Unless the program needs that range, as a -pg build does, do not take its bounds.",
            Self::NoUnwindInfo => "If it is ordinary code, add .cfi directives or -fasynchronous-unwind-tables.",
            Self::TinyLeaf => "Nothing: it would gain nothing by moving.",
            Self::Checksummed
            | Self::ForeignRuntime
            | Self::SpecialToGo
            | Self::SignalFrame
            | Self::EndTaken
            | Self::AfterLabel
            | Self::InsideObject
            | Self::AddressComputed
            | Self::EntryCompared
            | Self::Personality
            | Self::DataAfterCall => "Nothing: it has to stay.",
            Self::TextRelocation | Self::ExceptionTable => "Build it with -fPIC.",
            Self::TracingPad => "Use -fpatchable-function-entry=N with no no-ops before the entry.",
            Self::Unwind => "Mend its .cfi directives.",
            Self::GoTables => "Start from the file as Go's linker wrote it.",
            Self::NoRegisterForCounter => "Take its profile from samples.",
            Self::TooLarge => "Split it.",
            Self::OutOfReach => "Shrink .bss, which lies between old and new code.",
            Self::JumpTable => "Leave out -jump-tables=none.",
        }
    }

    pub(crate) fn at(self, at: Addr) -> Pin {
        Pin { at, why: self }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Undecodable => "invalid or unsupported instruction",
            Self::MayBeData => "nothing shows that it is code",
            Self::ReadAsData => "its instructions are read as data",
            Self::InteriorReference => "unexplained reference to one of its instructions",
            Self::BetweenBounds => "it lies between two addresses that the program takes",
            Self::EndTaken => "the program takes the address of its end",
            Self::AfterLabel => "it follows a label whose address the program takes",
            Self::InsideObject => "it lies inside an object symbol",
            Self::AddressComputed => "the program computes with its address",
            Self::EntryCompared => "a signal handler may recognise its first instruction",
            Self::TinyLeaf => "it is a tiny leaf whose address is taken",
            Self::NoUnwindInfo => "it has no unwind information, and is not simply called",
            Self::Personality => "its personality routine is unknown",
            Self::DataAfterCall => "it calls a routine that reads what follows the call",
            Self::CallsOwnBody => "it calls into its own body",
            Self::SplitStack => "it calls __morestack",
            Self::SectionBounds => "the program can take the bounds of its section",
            Self::Checksummed => "it lies in a range that checks its own bytes",
            Self::ForeignRuntime => "its language runtime finds frames by address",
            Self::SpecialToGo => "it is Go assembly, or special to Go's runtime",
            Self::GoTables => "malformed tables for Go's runtime",
            Self::NoRegisterForCounter => "it has no registers to spare for a counter",
            Self::TextRelocation => "the dynamic loader patches its instructions",
            Self::TracingPad => "its tracing pad cannot follow it",
            Self::Unwind => "malformed or unsupported unwind information",
            Self::ExceptionTable => "malformed or unsupported exception table",
            Self::SignalFrame => "it is a signal return frame",
            Self::TooLarge => "it is too large or too deeply nested",
            Self::JumpTable => "it has a jump table, and -jump-tables=none was given",
            Self::OutOfReach => "its new copy cannot reach a target",
        })
    }
}
