//! Who may use the files that the runtime writes. They name the program's functions, so they are as private as it is.

use crate::own_file;
use crate::paths::{folder, join};
use crate::system::{self, Errno, File, Memory, Status};

pub const OWNER_ONLY: u32 = 0o600;
const OWNER_AND_GROUP: u32 = 0o660;
const EVERYONE: u32 = 0o666;
const GROUP_READS: u32 = 0o040;
const OTHERS_READ: u32 = 0o004;
const GROUP_BITS: u32 = 0o070;
const OTHER_BITS: u32 = 0o007;
const PERMISSION_BITS: u32 = 0o777;
const SET_GROUP_ID: u32 = 0o2000;
/// The kernel's limit on an extended attribute, such as an ACL. It is ample for paths too.
const SCRATCH_SIZE: usize = 1 << 16;

/// The permissions to create a file at `path` with, which the umask then narrows. If the instrumented file cannot be
/// examined, they are for the owner alone.
pub fn for_new_file(path: &[u8]) -> u32 {
    shared_like_program(Some(path)).unwrap_or(OWNER_ONLY)
}

/// As [`for_new_file`], where the file's folder is not known.
pub fn for_new_file_anywhere() -> u32 {
    shared_like_program(None).unwrap_or(OWNER_ONLY)
}

fn shared_like_program(path: Option<&[u8]>) -> Option<u32> {
    let mut memory = Memory::private(2 * SCRATCH_SIZE).ok()?;
    let (for_path, scratch) = memory.bytes().split_at_mut_checked(SCRATCH_SIZE)?;
    let program_path = own_file::path(for_path)?;
    let program = Status::of_path(program_path).ok()?;
    if program.mode() & GROUP_READS == 0 {
        return None;
    }
    if program.mode() & OTHERS_READ != 0 {
        return Some(EVERYONE);
    }
    // With an ACL, the group's bits are only a mask, and do not say that the group may read.
    if system::read_acl(program_path, scratch).ok()?.is_some() {
        return None;
    }
    let parent = Status::of_path(join(scratch, &[folder(path?), b"."])).ok()?;
    let group = if parent.mode() & SET_GROUP_ID != 0 { parent.group() } else { system::group_id() };
    (group == program.group()).then_some(OWNER_AND_GROUP)
}

/// Gives `file`, which was created as [`OWNER_ONLY`], the mode, ACL, group and owner of the file at `path` that it
/// will replace. What the process may not set is left out, since that is no reason to lose the counts.
pub fn inherit(file: &File, path: &[u8], old: &Status) -> Result<(), Errno> {
    let new = file.status()?;
    let mut permissions = old.mode() & PERMISSION_BITS;
    // Services often run under a seccomp filter that forbids `fchown`, so it is called only to make a change.
    let has_group = new.group() == old.group() || file.set_group(old.group()).is_ok();
    if permissions & GROUP_BITS != 0 && !(has_group && copy_acl(file, path).is_ok()) {
        // The group's bits would now apply to different users, who must get no more than anyone else.
        permissions &= !GROUP_BITS | (permissions & OTHER_BITS) << 3;
    }
    if permissions != new.mode() & PERMISSION_BITS {
        let _ = file.set_permissions(permissions);
    }
    // This comes last, because only the owner may do the rest.
    if new.owner() != old.owner() {
        let _ = file.set_owner(old.owner());
    }
    Ok(())
}

fn copy_acl(file: &File, path: &[u8]) -> Result<(), Errno> {
    let mut memory = Memory::private(SCRATCH_SIZE)?;
    file.set_acl(system::read_acl(path, memory.bytes())?)
}
