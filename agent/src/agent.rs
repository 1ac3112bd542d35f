//! The agent's state, and the order in which a change to it takes effect: the fence and the gate first, then the
//! state file, and only then a heartbeat that speaks of it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use coroner_link::now;
use coroner_protocol::{
    Briefing, Directive, GapMeter, Guard, Health, Heartbeat, Moment, NodeName, PodUid, Posture, Pulse, Report, Unfit,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    fence::FenceKeeper,
    gate::GateKeeper,
    metrics::METRICS,
    state::{Routes, State, StateDir},
};

/// How long an agent must stay up after a crash before it is armed again.
const PROBATION: Duration = Duration::from_secs(60);
/// How many addresses of aggregators are tried while no leader says which are current.
const MOST_REPLICAS: usize = 8;

/// What the host looked like at the last survey.
#[derive(Clone, Default)]
pub struct Findings {
    pub inventory: Option<BTreeSet<PodUid>>,
    /// The pods that have cgroups, with or without processes. `None` when unknown.
    pub cgroups: Option<BTreeSet<PodUid>>,
    pub fence_failure: Option<String>,
    pub health: Health,
}

pub struct Agent {
    inner: Mutex<Inner>,
    dir: StateDir,
    pub fence: Option<FenceKeeper>,
    pub gate: GateKeeper,
    /// There is news that should not wait for the next heartbeat.
    pub news: Notify,
    probation_ends: Moment,
}

struct Inner {
    state: State,
    is_saved: bool,
    save_failure: Option<String>,
    findings: Findings,
    report: Arc<Report>,
    leader_heard: Option<Moment>,
    gaps: GapMeter,
}

impl Agent {
    pub fn new(state: State, crashed: bool, dir: StateDir, fence: Option<FenceKeeper>, gate: GateKeeper) -> Self {
        let inner = Inner {
            state,
            is_saved: false,
            save_failure: None,
            findings: Findings::default(),
            report: Arc::default(),
            leader_heard: None,
            gaps: GapMeter::default(),
        };
        let probation_ends = if crashed { now() + PROBATION } else { Moment::BOOT };
        Self { inner: Mutex::new(inner), dir, fence, gate, news: Notify::new(), probation_ends }
    }

    /// Changes the guard, and directs the fence accordingly.
    pub fn update(&self, change: impl FnOnce(&mut Guard, Moment)) {
        self.change(|inner, now| change(&mut inner.state.guard, now));
    }

    pub fn set_findings(&self, findings: Findings) {
        self.inner.lock().findings = findings;
    }

    pub fn posture(&self) -> Posture {
        self.inner.lock().state.guard.lease.posture()
    }

    /// Returns true if the node is fenced and the leader answers, and so will send the orders that thaw it.
    pub fn awaits_thaw_by_leader(&self) -> bool {
        let inner = self.inner.lock();
        inner.state.guard.lease.posture() == Posture::Fenced && inner.has_leader(now())
    }

    pub fn get_directive(&self) -> Directive {
        self.inner.lock().state.guard.directive()
    }

    pub fn routes(&self) -> Routes {
        self.inner.lock().state.routes.clone()
    }

    pub fn has_leader(&self) -> bool {
        self.inner.lock().has_leader(now())
    }

    /// The heartbeat to send now to `witness`, or to an aggregator.
    pub fn heartbeat(&self, witness: Option<&NodeName>) -> Heartbeat {
        let inner = &mut *self.inner.lock();
        self.save_locked(inner);
        let now = now();
        let failure = inner.findings.fence_failure.as_ref().or(inner.save_failure.as_ref());
        let pulse = inner.state.guard.lease.pulse(witness, now);
        let (protection, mut coverage) = (self.gate.protection(), inner.state.guard.coverage());
        coverage.volumes = protection.covers(pulse.vouches_for_fence(), &coverage, now);
        coverage.has_network_mounts = protection.may_have_network_mounts(now);
        let report = Report {
            inventory: inner.findings.inventory.clone(),
            coverage,
            unfit: failure
                .cloned()
                .map(Unfit::SelfTestFailed)
                .or((now < self.probation_ends).then_some(Unfit::RecentCrash)),
            health: inner.findings.health.clone(),
            gate: protection.gate.clone(),
            watchdog: protection.watchdog.clone(),
            paths: Some(inner.gaps.paths(&inner.state.guard.lease, now)),
        };
        if *inner.report != report {
            inner.report = report.into();
        }
        Heartbeat { pulse, report: inner.report.clone() }
    }

    pub fn hear_aggregator(&self, pulse: &Pulse, briefing: &Briefing) {
        self.change(|inner, now| {
            let had_leader = inner.has_leader(now);
            let State { guard, routes, host_paths, .. } = &mut inner.state;
            let Some(guidance) = &briefing.guidance else {
                // A follower that has lost the API server may be out of date, so its word only adds.
                if !had_leader {
                    if routes.replicas.len() >= MOST_REPLICAS {
                        routes.replicas.clear();
                    }
                    routes.replicas.extend(briefing.replicas.iter());
                }
                return;
            };
            let cgroups = inner.findings.cgroups.as_ref();
            let guidance = &self.gate.protection().cancel_server_freeze_delays(guidance);
            if *host_paths != guidance.roster.host_paths {
                host_paths.clone_from(&guidance.roster.host_paths);
                self.gate.set_host_paths(host_paths.clone());
            }
            guard.hear_leader(pulse, guidance, |pod| cgroups.is_none_or(|pods| pods.contains(pod)), now);
            inner.leader_heard = Some(now);
            routes.interval = briefing.interval;
            routes.replicas.clone_from(&briefing.replicas);
            routes.witnesses.extend(guidance.addresses.clone());
            routes
                .witnesses
                .retain(|name, _| guard.lease.terms().is_some_and(|terms| terms.witnesses.0.contains(name)));
        });
    }

    pub fn begin_goodbye(&self) {
        self.update(|guard, now| guard.lease.leave(now));
        self.mark_stopping();
        self.news.notify_one();
    }

    /// Saves the state, so that the next process does not take this one's exit for a crash.
    pub fn mark_stopping(&self) {
        self.change(|inner, _| inner.state.stopping = true);
        self.save();
    }

    pub fn save(&self) {
        self.save_locked(&mut self.inner.lock());
    }

    fn save_locked(&self, inner: &mut Inner) {
        if !std::mem::replace(&mut inner.is_saved, true) {
            inner.save_failure =
                self.dir.save(&inner.state).err().map(|error| format!("cannot save state: {}", error.kind()));
        }
    }

    fn change(&self, change: impl FnOnce(&mut Inner, Moment)) {
        let inner = &mut *self.inner.lock();
        let before = inner.summary();
        change(inner, now());
        inner.is_saved = false;
        if let Some(fence) = &self.fence {
            fence.direct(inner.state.guard.directive());
        }
        self.gate.direct(inner.state.guard.directive());
        inner.gaps.observe(&inner.state.guard.lease, inner.state.routes.interval, now());
        let after @ (posture, epoch, ..) = inner.summary();
        METRICS.stands(posture, inner.has_leader(now()));
        if after != before {
            self.news.notify_one();
        }
        if (posture, epoch) != (before.0, before.1) {
            tracing::info!(?posture, epoch, "the lease changed");
        }
    }
}

impl Inner {
    fn has_leader(&self, now: Moment) -> bool {
        self.leader_heard.is_some_and(|heard| now.since(heard) < self.state.routes.interval.saturating_mul(2))
    }

    /// A change in any of these is sent at once. A new pod is frozen by a lapse until its exemption has been.
    fn summary(&self) -> (Posture, u64, usize, usize) {
        let State { guard, routes, .. } = &self.state;
        let epoch = guard.lease.terms().map_or(0, |terms| terms.epoch.0);
        (guard.lease.posture(), epoch, routes.replicas.len(), guard.count_exemptions())
    }
}
