//! Addresses and indices.

use std::fmt;
use std::ops::{Add, Sub};

/// A link-time address. Old code stays mapped, so the input and the output share one address space.
///
/// Arithmetic wraps, as it does in the processor: hostile input yields a wrong address, which fails a lookup.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Addr(pub u64);

impl Addr {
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

impl Add<u64> for Addr {
    type Output = Self;

    fn add(self, distance: u64) -> Self {
        Self(self.0.wrapping_add(distance))
    }
}

impl Sub for Addr {
    type Output = u64;

    fn sub(self, base: Self) -> u64 {
        self.0.wrapping_sub(base.0)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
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
