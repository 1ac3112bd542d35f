//! When a pod's release may start, and so when it must be frozen.
//!
//! A pod is *node-bound* if releasing it gains nothing or discards work. It waits as long as Kubernetes would, so
//! that a short outage destroys only pods that can start again elsewhere.

use std::time::Duration;

use coroner_protocol::{Coverage, duration, proof_silence, remove_drift};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Class, Delay, Location, PodFacts, PodKind, Reason, Settings, Stage, decision::INQUEST_TIME, proof};

/// Every pod is given this toleration by default, so it is no request for a delay.
const DEFAULT_TOLERATION: Delay = Delay::After(Duration::from_secs(300));

/// How long a pod's node must be silent before the pod is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReleaseDelay {
    pub wait: Delay,
    pub cause: DelayCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, thiserror::Error)]
pub enum DelayCause {
    #[error("its coroner.dev/release-after annotation asks for a delay")]
    Annotation,
    #[error("it tolerates node.kubernetes.io/unreachable")]
    Toleration,
    #[error("it has no controller to replace it")]
    NoOwner,
    #[error("its Job would count the release as a failure")]
    JobFailure,
    #[error("no other node satisfies its nodeName, selector, node affinity and volumes")]
    NodeAffinity,
    #[error("its hostPath PersistentVolume is on the node's own disk")]
    LocalHostPath,
}

impl DelayCause {
    pub fn is_node_bound(self) -> bool {
        !matches!(self, Self::Annotation | Self::Toleration)
    }
}

impl From<ReleaseDelay> for Reason {
    fn from(ReleaseDelay { wait, cause }: ReleaseDelay) -> Self {
        Self::ReleaseDelayed { wait, cause: Some(cause) }
    }
}

impl PodFacts {
    /// Returns the pod's longest delay, or `None` if it may be released at the verdict.
    pub fn get_release_delay(&self, settings: &Settings) -> Option<ReleaseDelay> {
        let wait = settings.node_bound_release_after;
        let node_bound = self.find_node_binding().map(|cause| ReleaseDelay { wait, cause });
        select_longest([node_bound, self.get_requested_delay(settings)])
    }

    /// Like [`Self::get_release_delay`], but with what only the agent's `coverage` shows.
    pub(crate) fn get_covered_release_delay(
        &self,
        settings: &Settings,
        coverage: Option<&Coverage>,
    ) -> Option<ReleaseDelay> {
        let is_local = |volume| !proof::remote_volumes(self, coverage, &[]).any(|remote| remote == volume);
        let mut host_paths =
            self.volumes.iter().filter(|it| it.writable && it.location == Location::PersistentHostPath);
        let is_bound = self.has_default_delays() && self.class() == Class::Exclusive && host_paths.any(is_local);
        let delay = ReleaseDelay { wait: settings.node_bound_release_after, cause: DelayCause::LocalHostPath };
        select_longest([is_bound.then_some(delay), self.get_release_delay(settings)])
    }

    /// Returns the delay that the pod's annotation or toleration asks for. An unreadable annotation gets the cap.
    pub(crate) fn get_requested_delay(&self, settings: &Settings) -> Option<ReleaseDelay> {
        let cap = settings.max_release_after;
        let annotated =
            self.release_after.as_deref().map(|text| duration::parse(text).map_or(cap, |wait| wait.min(cap)));
        let tolerated = self.tolerates_unreachable.filter(|wait| match wait {
            // A pod that tolerates every taint can be bound to a node that is already dead, and never start.
            Delay::Never => self.has_default_delays() && self.stage != Stage::Pending,
            Delay::After(_) => *wait > DEFAULT_TOLERATION,
        });
        select_longest([
            annotated.map(|wait| ReleaseDelay { wait: Delay::After(wait), cause: DelayCause::Annotation }),
            tolerated.map(|wait| ReleaseDelay { wait, cause: DelayCause::Toleration }),
        ])
    }

    /// Returns the time from the lease's expiry until the pod is frozen, in whole seconds.
    pub(crate) fn get_freeze_delay(&self, settings: &Settings) -> Delay {
        let release = self.get_release_delay(settings).map_or(Delay::ZERO, |delay| delay.wait);
        let replacement = match self.kind {
            _ if self.class() == Class::Replaceable => return Delay::Never,
            // Its operator may promote another replica at any time.
            PodKind::Other => return Delay::ZERO,
            PodKind::Bare => release,
            // Kubernetes evicts the pod when its toleration ends, and its controller then starts another.
            _ => release.min(self.tolerates_unreachable.unwrap_or(Delay::ZERO)),
        };
        let Delay::After(replacement) = replacement else { return Delay::Never };
        let time_to_prove = proof_silence(settings.lease) + 2 * INQUEST_TIME;
        Delay::After(Duration::from_secs(remove_drift(replacement.saturating_sub(time_to_prove)).as_secs()))
    }

    fn find_node_binding(&self) -> Option<DelayCause> {
        match self.kind {
            _ if !self.has_default_delays() => None,
            PodKind::Bare => Some(DelayCause::NoOwner),
            PodKind::Job => Some(DelayCause::JobFailure),
            _ => self.is_tied_to_node.then_some(DelayCause::NodeAffinity),
        }
    }

    /// An annotation replaces the node-bound delay and an unlimited toleration. A node's own services are all tied
    /// to it and tolerate everything, and they wait for its workloads instead.
    fn has_default_delays(&self) -> bool {
        self.release_after.is_none() && !self.kind.is_node_service() && self.kind != PodKind::Aggregator
    }
}

/// Of two that are equal, the later one is selected.
fn select_longest(delays: [Option<ReleaseDelay>; 2]) -> Option<ReleaseDelay> {
    delays.into_iter().flatten().filter(|delay| delay.wait > Delay::ZERO).max_by_key(|delay| delay.wait)
}
