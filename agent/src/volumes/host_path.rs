//! Which of the host's mounts a `hostPath` writes to.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use super::{Kernel, Mount};

/// The kernel's own limit for one lookup.
const MAX_SYMLINKS: usize = 40;

/// Returns those of `network_mounts` that contain `path` or are below it, since a container gets both.
pub fn find_overlapping_mounts<'a>(kernel: &Kernel, path: &str, network_mounts: &[&'a Mount]) -> Vec<&'a Mount> {
    let is_remote = |path: &Path| network_mounts.iter().any(|mount| path.starts_with(&mount.point));
    let path = resolve_symlinks(kernel, Path::new(path), is_remote);
    let overlaps = |mount: &&Mount| path.starts_with(&mount.point) || Path::new(&mount.point).starts_with(&path);
    let mut mounts: Vec<_> = network_mounts.iter().copied().filter(overlaps).collect();
    // An indirect automount point has its filesystems below it.
    if mounts.iter().any(|mount| !mount.is_automount_point() && path.starts_with(&mount.point)) {
        mounts.retain(|mount| !mount.is_automount_point() || !path.starts_with(&mount.point));
    }
    mounts
}

/// It looks at nothing for which `is_remote` holds, so a hung mount stalls nothing.
fn resolve_symlinks(kernel: &Kernel, path: &Path, is_remote: impl Fn(&Path) -> bool) -> PathBuf {
    let mut path = normalize_path(path);
    for _ in 0..MAX_SYMLINKS {
        let prefixes: Vec<_> = path.ancestors().collect();
        let mut local_prefixes = prefixes.into_iter().rev().skip(1).take_while(|prefix| !is_remote(prefix));
        let followed = local_prefixes.find_map(|link| {
            let target = fs::read_link(kernel.host_path(link)).ok()?;
            Some(link.parent()?.join(target).join(path.strip_prefix(link).ok()?))
        });
        let Some(followed) = followed else { break };
        path = normalize_path(&followed);
    }
    path
}

fn normalize_path(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::from("/"), |mut normal, component| {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
        normal
    })
}
