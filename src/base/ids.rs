//! Addresses and indices.

use std::fmt;
use std::ops::{Add, Sub};

/// Defines a type of link-time address. Arithmetic wraps, as it does in the processor: damaged input yields a wrong
/// address, which fails a lookup.
macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
        pub struct $name(pub u64);

        impl $name {
            pub fn offset(self, distance: i64) -> Self {
                Self(self.0.wrapping_add_signed(distance))
            }

            /// The signed distance from `base`.
            pub fn from(self, base: Self) -> i64 {
                (self - base) as i64
            }

            pub fn align_up(self, alignment: u64) -> Self {
                Self(self.0.next_multiple_of(alignment))
            }

            /// The largest power of two, up to `limit`, that divides this address.
            pub fn alignment(self, limit: u32) -> u32 {
                1 << self.0.trailing_zeros().min(limit.ilog2())
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, distance: u64) -> Self {
                Self(self.0.wrapping_add(distance))
            }
        }

        impl Sub for $name {
            type Output = u64;

            fn sub(self, base: Self) -> u64 {
                self.0.wrapping_sub(base.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

address! {
    /// An address in a file that is being read, usually the input.
    Addr
}
address! {
    /// An address in the output. No method converts it to an [`Addr`]: what new code stands for is recorded with that
    /// code.
    OutAddr
}

impl Addr {
    /// The same number as an address in the output, where the input's segments stay mapped. This is the place of the
    /// old bytes. The address map knows the place of their copy.
    pub fn in_output(self) -> OutAddr {
        OutAddr(self.0)
    }
}

macro_rules! index {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

index! {
    /// A function as symbols and profiles know it, numbered in address order. A compiler's cold part is one too.
    FuncId
}
index! {
    /// A function together with its cold parts: what is lifted, moved or pinned as a whole.
    UnitId
}
index! {
    /// A block of one unit. The entry is block 0.
    BlockId
}
