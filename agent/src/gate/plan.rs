//! What the gate and the watchdog must do, and what may then be said of each volume. Nothing here does I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use coroner_protocol::{Cover, Coverage, Directive, Fence, Guidance, Moment, PodUid};

use crate::volumes::{Backing, ByVolume, Layout};

/// How long a layout, and a reading of the gate, are believed.
const LAYOUT_LIFE: Duration = Duration::from_secs(20);
const READING_LIFE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    /// The agent cannot know why the kernel holds what it does.
    Leave,
    /// No lapse can come: there is no gate, and the watchdog is stopped.
    Off,
    /// Writes pass and the watchdog is fed until then.
    Until(Moment),
    /// The gate stays shut, the watchdog goes hungry, and the node resets.
    Abandoned,
}

impl Stance {
    pub fn of(directive: &Directive, now: Moment) -> Self {
        match directive.deadline() {
            _ if directive.is_abandoned() => Self::Abandoned,
            _ if directive.fence(now) == Fence::Unknown => Self::Leave,
            Moment::NEVER => Self::Off,
            deadline => Self::Until(deadline),
        }
    }
}

/// When each target, and the watchdog, was last needed.
///
/// A volume leaves the mount table before its dirty pages are written, and a testimony may still say that it is
/// covered. So a need ends only once the lease has held for so long that newer heartbeats must have been heard.
#[derive(Default)]
pub struct Needs {
    targets: BTreeMap<SocketAddr, Moment>,
    watchdog: Option<Moment>,
}

impl Needs {
    pub fn add_targets(&mut self, targets: impl IntoIterator<Item = SocketAddr>, now: Moment) {
        self.targets.extend(targets.into_iter().map(|target| (target, now)));
    }

    pub fn add_watchdog(&mut self, now: Moment) {
        self.watchdog = Some(now);
    }

    pub fn update(&mut self, layout: &Layout, directive: &Directive, lease: Duration, can_gate: bool, now: Moment) {
        let guarded = layout.volumes.iter().filter(|(pod, _)| directive.guards(pod));
        for volume in guarded.flat_map(|(_, volumes)| volumes.values()) {
            let is_covered = |backing: &Backing| {
                backing.targets.is_empty() || (can_gate && backing.servers.iter().all(|pod| directive.guards(pod)))
            };
            if !volume.as_ref().is_ok_and(is_covered) {
                self.add_watchdog(now);
            }
            self.add_targets(volume.iter().flat_map(|backing| &backing.targets).copied(), now);
        }
        if directive.fence(now) == Fence::Open {
            // Witnesses that were out of reach for two leases get the node disarmed.
            let is_recent = |needed: &Moment| layout.taken.since(*needed) < lease.saturating_mul(4);
            self.targets.retain(|_, needed| is_recent(needed));
            self.watchdog = self.watchdog.filter(is_recent);
        }
    }

    pub fn targets(&self) -> BTreeSet<SocketAddr> {
        self.targets.keys().copied().collect()
    }

    pub fn has_watchdog(&self) -> bool {
        self.watchdog.is_some()
    }
}

/// What was last found and read back.
#[derive(Default)]
pub struct Protection {
    pub layout: Arc<Layout>,
    /// Whether the gate works here. `None` until that has been tried.
    pub gate: Option<Result<(), String>>,
    /// The timeout that the watchdog has or would have. `None` unless it is enabled.
    pub watchdog: Option<Result<Duration, String>>,
    /// The pods that were guarded, and the targets that were then read back from a gate.
    pub guarded: BTreeSet<PodUid>,
    pub gated: BTreeSet<SocketAddr>,
    pub is_watchdog_running: bool,
    pub is_abandoned: bool,
    pub read: Moment,
}

impl Protection {
    /// What a heartbeat says of each volume: what is in force if it `vouches` for the fence, and else what would be.
    /// `announced` has the exemptions that the same heartbeat announces.
    pub fn covers(&self, vouches: bool, announced: &Coverage, now: Moment) -> ByVolume<Cover> {
        let listed =
            self.layout.volumes.iter().filter(|(pod, _)| !vouches || announced.get_freeze_delay(pod).is_some());
        let of_pod = |(pod, volumes): (&PodUid, &BTreeMap<String, _>)| {
            let cover = |volume| self.cover(pod, volume, vouches, announced, now).unwrap_or_else(Cover::Exposed);
            (pod.clone(), volumes.iter().map(|(name, volume)| (name.clone(), cover(volume))).collect())
        };
        listed.map(of_pod).collect()
    }

    pub fn may_have_network_mounts(&self, now: Moment) -> bool {
        self.layout.has_network_mounts || now.since(self.layout.taken) >= LAYOUT_LIFE
    }

    /// Returns `guidance` with no freeze delay for a pod that serves a gated volume, whose proof needs it frozen.
    pub fn cancel_server_freeze_delays(&self, guidance: &Arc<Guidance>) -> Arc<Guidance> {
        let volumes = self.guarded.iter().filter_map(|pod| self.layout.volumes.get(pod)).flat_map(BTreeMap::values);
        let mut guidance = guidance.clone();
        for server in volumes.flatten().flat_map(|backing| &backing.servers) {
            if guidance.roster.freeze_delays.contains_key(server) {
                Arc::make_mut(&mut Arc::make_mut(&mut guidance).roster).freeze_delays.remove(server);
            }
        }
        guidance
    }

    fn cover(
        &self,
        pod: &PodUid,
        volume: &Result<Backing, String>,
        vouches: bool,
        announced: &Coverage,
        now: Moment,
    ) -> Result<Cover, String> {
        let require = |holds: bool, why: &str| if holds { Ok(()) } else { Err(why.to_owned()) };
        let is_current = now.since(self.layout.taken) < LAYOUT_LIFE && now.since(self.read) < READING_LIFE;
        require(is_current, "the agent's view of its volumes is out of date")?;
        if volume.as_ref().is_ok_and(|backing| backing.transport.is_none()) {
            return Ok(Cover::Local);
        }
        require(!self.is_abandoned, "the node has lost volumes to others, and must be rebooted")?;
        let in_force = |is_so: bool| !vouches || (is_so && self.guarded.contains(pod));

        let gate = volume.as_ref().map_err(String::clone).and_then(|backing| {
            let is_frozen = |server: &PodUid| announced.get_freeze_delay(server) == Some(Duration::ZERO);
            require(backing.servers.iter().all(is_frozen), "the target is a pod of this node that is not frozen")?;
            self.gate.clone().unwrap_or(Ok(()))?;
            require(in_force(backing.targets.is_subset(&self.gated)), "the gate is not in force")?;
            Ok(backing.transport.map_or(Cover::Local, Cover::Gate))
        });
        gate.or_else(|why| match &self.watchdog {
            Some(Ok(timeout)) if in_force(self.is_watchdog_running) => Ok(Cover::Watchdog { timeout: *timeout }),
            Some(Ok(_)) => Err(format!("{why}, and the watchdog is not running")),
            Some(Err(refusal)) => Err(format!("{why}, and {refusal}")),
            None => Err(why),
        })
    }
}
