//! What a lapse stops, as the agent announces it in advance.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::PodUid;

/// How long packets that passed the gate before it shut may still wait in the node's queues.
const TIME_TO_DRAIN: Duration = Duration::from_secs(2);
/// Some drivers count twice, and the countdown starts again when a killed agent's device is closed.
const WATCHDOG_COUNTDOWNS: u32 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    /// Pods that may keep running.
    pub spared: BTreeSet<PodUid>,
    /// The `spared` pods that are frozen after all, this many seconds after the lease expires. A reader that drops
    /// this field takes them for pods that are never frozen, which is safe.
    #[serde(default, rename = "freezeDelaySeconds", skip_serializing_if = "BTreeMap::is_empty")]
    pub freeze_delays: BTreeMap<PodUid, u64>,
    /// Pods that are frozen even if they are on the host's network.
    pub pinned: BTreeSet<PodUid>,
    /// Each pod's mounted volumes, by the kubelet's name for them. One that is not listed is not covered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<PodUid, BTreeMap<String, Cover>>,
    /// The host may have network storage mounted, so a `hostPath` that `volumes` does not list may be on it.
    #[serde(default, rename = "hasNetworkMounts", skip_serializing_if = "std::ops::Not::not")]
    pub has_network_mounts: bool,
}

impl Coverage {
    /// Returns the time from the lease's expiry until `pod` is frozen, or `None` if it never is.
    pub fn get_freeze_delay(&self, pod: &PodUid) -> Option<Duration> {
        match self.spared.contains(pod) {
            true => self.freeze_delays.get(pod).copied().map(Duration::from_secs),
            false => (!pod.is_static()).then_some(Duration::ZERO),
        }
    }

    /// Adds the exemptions of `other`, so that each pod has the longer of its two freeze delays.
    pub fn merge_exemptions(&mut self, other: &Self) {
        for pod in &other.spared {
            match self.get_freeze_delay(pod).zip(other.get_freeze_delay(pod)) {
                Some((ours, theirs)) => self.freeze_delays.insert(pod.clone(), ours.max(theirs).as_secs()),
                None => self.freeze_delays.remove(pod),
            };
            self.spared.insert(pod.clone());
        }
        self.pinned.extend(other.pinned.iter().cloned());
    }

    pub fn volume(&self, pod: &PodUid, name: &str) -> Option<&Cover> {
        self.volumes.get(pod)?.get(name)
    }
}

/// What stops the kernel's own writes to a volume, which a freeze does not.
///
/// In a heartbeat that vouches for the fence it is in force. In any other, it is what arming would bring.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Cover {
    /// Nothing need: it is on a disk of the node's own, as far as the node can tell.
    Local,
    Gate(Transport),
    Watchdog {
        #[serde(with = "crate::duration")]
        #[schemars(with = "String")]
        timeout: Duration,
    },
    /// Nothing does, for this reason.
    Exposed(String),
}

impl Cover {
    /// How long after a lapse the volume may still be written to, where that has a limit.
    pub fn settles_within(&self) -> Option<Duration> {
        match self {
            Self::Local => Some(Duration::ZERO),
            Self::Gate(_) => Some(TIME_TO_DRAIN),
            Self::Watchdog { timeout } => Some(timeout.saturating_mul(WATCHDOG_COUNTDOWNS)),
            Self::Exposed(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Transport {
    Iscsi,
    Nfs,
    NvmeTcp,
    Ceph,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Iscsi => "iSCSI",
            Self::Nfs => "NFS",
            Self::NvmeTcp => "NVMe/TCP",
            Self::Ceph => "Ceph",
        })
    }
}
