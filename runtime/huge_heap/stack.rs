//! Reads the stack that a program starts with: `argc`, the arguments, the environment, and then the auxiliary vector.

use core::{iter, slice};

/// No pointer is below this, and every tag of the auxiliary vector is.
const LOWEST_POINTER: usize = 4096;

pub struct Stack {
    /// Some may be null.
    variables: &'static [*const u8],
    pub auxiliary_vector: *const usize,
}

impl Stack {
    /// # Safety
    /// `pointer` must be the stack pointer at the program's entry point.
    pub unsafe fn read(pointer: *const usize) -> Self {
        // SAFETY: passed on to the caller.
        unsafe {
            // A constructor that removes variables leaves several nulls in the environment, so the vector is told by its
            // first tag.
            let first = pointer.add(2 + *pointer);
            let mut count = 0;
            while !(1..LOWEST_POINTER).contains(&*first.add(count)) {
                count += 1;
            }
            Self { variables: slice::from_raw_parts(first.cast(), count), auxiliary_vector: first.add(count) }
        }
    }

    /// Whether the user has told malloc which pages to use. malloc may not have read that yet.
    pub fn has_huge_page_tunable(&self) -> bool {
        const NAME: &[u8] = b"GLIBC_TUNABLES=";
        const TUNABLE: u128 = u128::from_be_bytes(*b".malloc.hugetlb=");
        self.variables.iter().any(|&variable| {
            // SAFETY: the environment holds C strings.
            let mut text = unsafe { bytes(variable) };
            let mut latest = 0u128;
            NAME.iter().all(|&byte| text.next() == Some(byte))
                && text.any(|byte| {
                    latest = latest << 8 | u128::from(byte);
                    latest == TUNABLE
                })
        })
    }
}

/// A search for the string's end would compile to a call of `strlen`, which this image lacks.
///
/// # Safety
/// `string` must be null or a C string.
pub unsafe fn bytes(mut string: *const u8) -> impl Iterator<Item = u8> {
    iter::from_fn(move || {
        // SAFETY: passed on to the caller. The pointer never passes the terminator.
        let byte = *unsafe { string.as_ref() }.filter(|&&byte| byte != 0)?;
        string = string.wrapping_add(1);
        Some(byte)
    })
}
