//! The node's pods, as the kernel sees them.

mod freezer;
mod layout;

use std::{
    io,
    path::{Path, PathBuf},
};

use coroner_protocol::PodUid;

pub use self::freezer::Cgroup;
use self::freezer::Version;

/// How far below the root of the hierarchy the kubelet's cgroup may be.
const DEEPEST_KUBEPODS: usize = 4;

/// The cgroup that holds all of a kubelet's pods, in the hierarchy that has the freezer.
#[derive(Clone)]
pub struct Kubepods(Cgroup);

impl Kubepods {
    /// Every such cgroup under `mount`. There are several after a change of driver, or with nested clusters.
    pub fn all(mount: &Path) -> io::Result<Vec<Self>> {
        let root = if mount.join("cgroup.controllers").exists() {
            Cgroup::new(mount.into(), Version::V2)
        } else {
            let root: PathBuf = mount.join("freezer");
            Cgroup::new(root.clone(), Version::V1 { root: root.into() })
        };
        let (mut found, mut level) = (Vec::new(), vec![root]);
        for _ in 0..DEEPEST_KUBEPODS {
            let children = level.iter().map(Cgroup::children).collect::<io::Result<Vec<_>>>()?;
            let (matches, others): (Vec<_>, _) =
                children.into_iter().flatten().partition(|it| layout::is_kubepods(it.name()));
            found.extend(matches.into_iter().map(Self));
            level = others;
        }
        Ok(found)
    }

    /// The one that holds `pod`, which shows that the layout is understood.
    pub fn containing(mount: &Path, pod: &PodUid) -> io::Result<Self> {
        let found = Self::all(mount)?.into_iter().find(|kubepods| kubepods.pod(pod).is_ok());
        found.ok_or_else(|| io::Error::other(format!("no cgroup under {} is named for pod {pod}", mount.display())))
    }

    pub fn pods(&self) -> io::Result<Vec<(PodUid, Cgroup)>> {
        let mut cgroups = self.0.children()?;
        let classes = cgroups.iter().filter(|cgroup| layout::is_qos_class(cgroup.name()));
        let in_classes = classes.map(Cgroup::children).collect::<io::Result<Vec<_>>>()?;
        cgroups.extend(in_classes.into_iter().flatten());
        Ok(cgroups.into_iter().filter_map(|cgroup| Some((layout::pod_uid(cgroup.name())?, cgroup))).collect())
    }

    pub fn pod(&self, uid: &PodUid) -> io::Result<Cgroup> {
        let found = self.pods()?.into_iter().find(|(other, _)| other == uid);
        found.map(|(_, cgroup)| cgroup).ok_or_else(|| io::Error::other(format!("pod {uid} has no cgroup")))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const UID: &str = "0a1b2c3d-1111-2222-3333-444455556666";
    const SLUG: &str = "0a1b2c3d_1111_2222_3333_444455556666";
    const HASH: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn pods_are_found_in_every_layout_on_both_versions() {
        let kind = "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice/kubelet-kubepods-besteffort";
        let layouts = [
            (format!("kubepods/pod{UID}"), UID),
            (format!("kubepods/burstable/pod{HASH}"), HASH),
            (format!("custom/root/kubepods/besteffort/pod{UID}"), UID),
            (format!("kubepods.slice/kubepods-pod{SLUG}.slice"), UID),
            (format!("kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{HASH}.slice"), HASH),
            (format!("{kind}-pod{SLUG}.slice"), UID),
        ];
        for ((path, uid), is_v2) in layouts.iter().flat_map(|layout| [(layout, true), (layout, false)]) {
            let mount = tempfile::tempdir().unwrap();
            let root = mount.path().join(if is_v2 { "" } else { "freezer" });
            fs::create_dir_all(root.join(path).join("container")).unwrap();
            fs::create_dir_all(root.join("system.slice/podman.service")).unwrap();
            if is_v2 {
                fs::write(root.join("cgroup.controllers"), "").unwrap();
            }
            let pods = Kubepods::containing(mount.path(), &PodUid::from(*uid)).unwrap().pods().unwrap();
            assert_eq!(pods.iter().map(|(uid, _)| uid.as_str()).collect::<Vec<_>>(), [*uid], "{path}");
        }
    }

    #[test]
    fn a_tree_without_the_agents_own_pod_is_not_trusted() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join(format!("freezer/kubepods/pod{HASH}"))).unwrap();
        assert!(Kubepods::containing(mount.path(), &UID.into()).is_err());
    }
}
