//! Files' owners, modes and access control lists (ACLs).

use super::{Errno, File, call};
use crate::arch::number;

/// The extended attribute that holds a file's ACL.
const ACL: &[u8] = b"system.posix_acl_access\0";
/// Has `fchown` leave the owner or the group as it is.
const UNCHANGED: usize = u32::MAX as usize;

pub fn group_id() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { call(number::GETEGID, [0; 6]) }.unwrap_or(0) as u32
}

/// Reads the ACL of the file at `path`, if it has one, into `memory`, which must not be empty.
pub fn read_acl<'a>(path: &[u8], memory: &'a mut [u8]) -> Result<Option<&'a [u8]>, Errno> {
    let arguments = [path.as_ptr() as usize, ACL.as_ptr() as usize, memory.as_mut_ptr() as usize, memory.len(), 0, 0];
    // SAFETY: the kernel only reads the path and the name, and writes only to the slice.
    match unsafe { call(number::LGETXATTR, arguments) } {
        Ok(len) => Ok(memory.get(..len)),
        Err(Errno::NO_DATA | Errno::UNSUPPORTED) => Ok(None),
        Err(errno) => Err(errno),
    }
}

impl File {
    pub fn set_owner(&self, owner: u32) -> Result<(), Errno> {
        // SAFETY: it touches no memory.
        unsafe { call(number::FCHOWN, [self.0, owner as usize, UNCHANGED, 0, 0, 0]) }.map(drop)
    }

    pub fn set_group(&self, group: u32) -> Result<(), Errno> {
        // SAFETY: it touches no memory.
        unsafe { call(number::FCHOWN, [self.0, UNCHANGED, group as usize, 0, 0, 0]) }.map(drop)
    }

    pub fn set_permissions(&self, permissions: u32) -> Result<(), Errno> {
        // SAFETY: it touches no memory.
        unsafe { call(number::FCHMOD, [self.0, permissions as usize, 0, 0, 0, 0]) }.map(drop)
    }

    /// `None` removes the ACL that the file may have inherited from its folder.
    pub fn set_acl(&self, acl: Option<&[u8]>) -> Result<(), Errno> {
        let name = ACL.as_ptr() as usize;
        if let Some(acl) = acl {
            // SAFETY: the kernel only reads the name and the slice.
            return unsafe { call(number::FSETXATTR, [self.0, name, acl.as_ptr() as usize, acl.len(), 0, 0]) }
                .map(drop);
        }
        // SAFETY: the kernel only reads the name.
        match unsafe { call(number::FREMOVEXATTR, [self.0, name, 0, 0, 0, 0]) } {
            Ok(_) | Err(Errno::NO_DATA | Errno::UNSUPPORTED) => Ok(()),
            Err(errno) => Err(errno),
        }
    }
}
