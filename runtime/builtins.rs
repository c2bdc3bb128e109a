//! The functions that the compiler may call. They are volatile so that it cannot turn them into calls of themselves.

/// Eight bytes with no alignment.
#[repr(C, packed)]
struct Word(u64);

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    for index in (0..len / 8).map(|word| 8 * word) {
        // SAFETY: the caller passes two valid ranges.
        unsafe { to.add(index).cast::<Word>().write_volatile(from.add(index).cast::<Word>().read_volatile()) };
    }
    for index in len / 8 * 8..len {
        // SAFETY: as above.
        unsafe { to.add(index).write_volatile(from.add(index).read_volatile()) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, len: usize) -> *mut u8 {
    for index in 0..len {
        // SAFETY: the caller passes a valid range.
        unsafe { to.add(index).write_volatile(byte as u8) };
    }
    to
}
