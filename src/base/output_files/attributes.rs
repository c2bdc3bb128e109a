//! The mode, owner, group, inode flags and extended attributes of an output. ACLs, capabilities and security labels are all
//! extended attributes.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{
    IFlags, XattrFlags, fgetxattr, fremovexattr, fsetxattr, getxattr, ioctl_getflags, ioctl_setflags, listxattr,
};
use rustix::io::Errno;

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";
/// The attributes that are not copied. They are hashes or signatures of the old file, and would make the kernel refuse
/// the new one.
const INTEGRITY_ATTRIBUTES: [&str; 2] = ["security.ima", "security.evm"];
/// Linux's limit in bytes on an attribute's value, and on the list of names.
const XATTR_SIZE_MAX: usize = 1 << 16;
/// The inode flags that are copied, which chattr calls `A`, `c`, `d`, `s`, `S`, `t` and `u`. The others describe how the
/// old file is stored, need a privilege, or can be set only on an empty file.
const KEPT_FLAGS: IFlags = IFlags::NOATIME
    .union(IFlags::COMPRESSED)
    .union(IFlags::NODUMP)
    .union(IFlags::SECURE_REMOVAL)
    .union(IFlags::SYNC)
    .union(IFlags::NOTAIL)
    .union(IFlags::UNRM);

const PERMISSION_BITS: u32 = 0o7777;
const SET_GROUP_ID: u32 = 0o2000;
const READ_BITS: u32 = 0o444;
const EXECUTE_BITS: u32 = 0o111;
const OWNER_BITS: u32 = 0o700;
const GROUP_BITS: u32 = 0o070;
const OTHER_BITS: u32 = 0o007;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Program,
    Data,
}

pub enum Attributes {
    /// For a file that replaces none. The kernel narrows the mode by the umask, or by the folder's default ACL.
    New { mode: u32 },
    /// For a file that replaces another, and keeps that one's attributes.
    Kept { mode: u32, owner: u32, group: u32, flags: IFlags, extended: Vec<(OsString, Vec<u8>)> },
}

impl Attributes {
    pub const PRIVATE: Self = Self::New { mode: 0o600 };

    /// The attributes for a new file in `folder`. The group and others get no access unless they may read `source`.
    pub fn for_new_file(folder: &Path, source: Option<&Path>, kind: FileKind) -> Result<Self> {
        let widest = if kind == FileKind::Program { 0o777 } else { 0o666 };
        let Some(source) = source else { return Ok(Self::New { mode: widest }) };
        let (original, parent) = (fs::metadata(source)?, fs::metadata(folder)?);
        // The mode of a pipe says nothing about what comes through it.
        if !original.is_file() || original.mode() & READ_BITS & OTHER_BITS != 0 {
            return Ok(Self::New { mode: widest });
        }
        // With another group, or with an ACL on either side, the group's bits would admit other people.
        let group = if parent.mode() & SET_GROUP_ID != 0 { parent.gid() } else { rustix::process::getegid().as_raw() };
        let has = |path: &Path, name: &str| getxattr(path, name, &mut [0_u8; 0]).is_ok();
        let is_same_group = group == original.gid() && !has(source, ACCESS_ACL) && !has(folder, DEFAULT_ACL);
        let shared = if is_same_group { GROUP_BITS | OTHER_BITS } else { OTHER_BITS };
        Ok(Self::New { mode: widest & (OWNER_BITS | original.mode() & shared) })
    }

    /// The attributes that the file at `path` has now.
    pub fn of_replaced(path: &Path, source: Option<&Path>, kind: FileKind) -> Result<Self> {
        let old = fs::metadata(path)?;
        let mut mode = old.mode() & PERMISSION_BITS;
        // If the old file is a placeholder that is not executable, as `mktemp` makes, the program must still run.
        let is_executable = |mode: u32| mode & EXECUTE_BITS != 0;
        let source_runs =
            source.and_then(|source| fs::metadata(source).ok()).is_some_and(|it| is_executable(it.mode()));
        if kind == FileKind::Program && source_runs && !is_executable(mode) {
            mode |= (mode & READ_BITS) >> 2;
        }
        let extended = read_extended(path).context("cannot read its extended attributes")?;
        // Not every file system has inode flags, and reading them needs permission to open the file.
        let flags = File::open(path).ok().and_then(|file| ioctl_getflags(file).ok());
        let flags = flags.map_or(IFlags::empty(), |flags| flags & KEPT_FLAGS);
        Ok(Self::Kept { mode, owner: old.uid(), group: old.gid(), flags, extended })
    }

    /// The mode to create the file with. One that replaces another is private until [`Self::apply`].
    pub fn creation_mode(&self) -> u32 {
        match *self {
            Self::New { mode } => mode,
            Self::Kept { .. } => 0o600,
        }
    }

    /// Sets the kept attributes. This must follow the last write, because writing clears the set-id bits and
    /// capabilities. So does a change of owner, which therefore comes first.
    pub fn apply(&self, file: &File) -> Result<()> {
        let &Self::Kept { mode, owner, group, flags, ref extended } = self else { return Ok(()) };
        let cannot_keep = |what: &str| format!("cannot keep its {what} (remove it first, or name another path)");
        if !flags.is_empty() {
            ioctl_getflags(file)
                .and_then(|present| ioctl_setflags(file, present | flags))
                .with_context(|| cannot_keep("inode flags"))?;
        }
        let created = file.metadata()?;
        if (created.uid(), created.gid()) != (owner, group) {
            fchown(file, Some(owner), Some(group))
                .with_context(|| cannot_keep(&format!("owner and group, {owner}:{group}")))?;
        }

        // The new file may have inherited an ACL from its folder.
        if fgetxattr(file, ACCESS_ACL, &mut [0_u8; 0]).is_ok() {
            fremovexattr(file, ACCESS_ACL).with_context(|| cannot_keep("access rights"))?;
        }
        for (name, value) in extended {
            // Setting a security label may be forbidden even if the file has that label already.
            let mut present = vec![0; value.len()];
            if fgetxattr(file, name, &mut present[..]) != Ok(value.len()) || present != *value {
                fsetxattr(file, name, value, XattrFlags::empty())
                    .with_context(|| cannot_keep(&format!("attribute {}", name.display())))?;
            }
        }

        let cannot_keep_mode = || cannot_keep(&format!("mode, {mode:o}"));
        let has_mode = || file.metadata().map(|now| now.mode() & PERMISSION_BITS == mode);
        if !has_mode()? {
            file.set_permissions(Permissions::from_mode(mode)).with_context(cannot_keep_mode)?;
            // The kernel drops the set-group-id bit, and reports no error, if the user is not in the group.
            ensure!(has_mode()?, cannot_keep_mode());
        }
        Ok(())
    }
}

/// The one of these regular files that is closed to the most users.
pub fn most_private(paths: &[PathBuf]) -> Option<&PathBuf> {
    let readers = |path| {
        let mode = fs::metadata(path).ok().filter(|metadata| metadata.is_file())?.mode() & READ_BITS;
        Some((mode & OTHER_BITS, mode & GROUP_BITS, path))
    };
    paths.iter().filter_map(readers).min().map(|(.., path)| path)
}

/// A file's extended attributes, in an order in which they can be set.
fn read_extended(path: &Path) -> rustix::io::Result<Vec<(OsString, Vec<u8>)>> {
    let mut names = vec![0; XATTR_SIZE_MAX];
    let len = match listxattr(path, &mut names[..]) {
        Err(Errno::OPNOTSUPP) => 0,
        result => result?,
    };
    let (mut attributes, mut value) = (Vec::new(), vec![0; XATTR_SIZE_MAX]);
    for name in names[..len].split(|&byte| byte == 0).map(OsStr::from_bytes) {
        if !name.is_empty() && !INTEGRITY_ATTRIBUTES.iter().any(|&skipped| name == skipped) {
            let len = getxattr(path, name, &mut value[..])?;
            attributes.push((name.to_owned(), value[..len].to_vec()));
        }
    }
    // The ACL goes last, because it may take away the write permission that setting the others needs.
    attributes.sort_by_key(|(name, _)| name == ACCESS_ACL);
    Ok(attributes)
}
