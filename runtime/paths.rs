//! Builds paths for the kernel, in memory that the caller has mapped, since the program's stack may be tiny.

/// More than the kernel accepts, so that a path which is cut short here is refused there.
pub const PATH_SIZE: usize = 4096 + 64;

/// Joins the parts, and ends them with a zero.
pub fn join<'a>(memory: &'a mut [u8], parts: &[&[u8]]) -> &'a [u8] {
    let bytes = parts.iter().copied().flatten().take(PATH_SIZE - 1).chain(&[0]);
    let len = memory.iter_mut().zip(bytes).map(|(to, from)| *to = *from).count();
    memory.get(..len).unwrap_or(&[])
}

/// The path up to and including its last slash, or nothing.
pub fn folder(path: &[u8]) -> &[u8] {
    let len = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    path.get(..len).unwrap_or(&[])
}
