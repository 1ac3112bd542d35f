//! One leader and a healthy cluster, in which node 0 is the subject.

use std::{sync::Arc, time::Duration};

use coroner_core::*;
use coroner_protocol::*;

#[derive(Clone)]
pub struct Bench {
    pub now: Moment,
    pub settings: Settings,
    pub paused: bool,
    pub spec: Spec,
    pub status: Status,
    pub node: Option<NodeFacts>,
    pub pods: Vec<PodFacts>,
    pub attachments: Vec<Attachment>,
    pub probe: Probe,
    /// What the first witness says, whatever it has heard.
    pub forgery: Option<Testimony>,
    /// The nodes below this index are silent.
    pub silent: usize,
    pub kubelet_outlives_agent: bool,
    /// Inquests take the pods from the watch.
    pub skips_pods: bool,
    pub inventory: Vec<&'static str>,
    /// What the subject says of its volumes.
    pub coverage: Coverage,
    pub guard: Guard,
    pub names: Vec<NodeName>,
    pub zones: Vec<&'static str>,
    pub witnesses: Vec<Witness>,
    pub observer: Observer,
    pub renewals: u64,
}

pub fn pod(uid: &str, kind: PodKind) -> PodFacts {
    PodFacts { id: PodId { uid: uid.into(), ..PodId::default() }, kind, ..PodFacts::default() }
}

pub fn volume(network: bool) -> Volume {
    let location = if network { Location::Network } else { Location::Local };
    Volume { name: "pv".into(), writable: true, shared: false, location }
}

/// A CSI volume that one node may mount at a time.
pub fn build_attachment(volume: &str, in_use: bool) -> Attachment {
    Attachment { volume: volume.into(), in_use, unique_name: Some(format!("csi^{volume}")), is_single_writer: true }
}

pub fn node(uid: &str, boot: &str) -> NodeFacts {
    let profile =
        NodeProfile { uid: uid.into(), system_uuid: "machine".into(), boot: boot.into(), ..Default::default() };
    NodeFacts { profile: profile.into(), ready: true, ..NodeFacts::default() }
}

impl Bench {
    pub fn new(nodes: usize) -> Self {
        Self::in_zones(&vec!["only"; nodes])
    }

    pub fn in_zones(zones: &[&'static str]) -> Self {
        let (now, names): (_, Vec<NodeName>) =
            (Moment::BOOT, (0..zones.len()).map(|n| format!("{n:02}").into()).collect());
        let mut bench = Self {
            now,
            settings: Settings::default(),
            paused: false,
            spec: Spec::default(),
            status: Status::default(),
            node: Some(node("first", "boot")),
            pods: Vec::new(),
            attachments: Vec::new(),
            probe: Probe::Silent,
            forgery: None,
            silent: 0,
            kubelet_outlives_agent: false,
            skips_pods: false,
            inventory: Vec::new(),
            coverage: Coverage::default(),
            guard: Guard::new(names[0].clone(), "boot".into()),
            zones: zones.into(),
            witnesses: vec![Witness::new(Incarnation(1), now); names.len()],
            observer: Observer::new(now),
            renewals: 0,
            names,
        };
        bench.run(10);
        bench
    }

    /// Silences the subject for long enough to reach a verdict, and returns the latest steps.
    pub fn kill(&mut self) -> Vec<Step> {
        self.silent = self.silent.max(1);
        self.run(15)
    }

    pub fn reboot(&mut self, boot: &str) {
        self.guard = Guard::new(self.names[0].clone(), boot.into());
        self.profile().boot = boot.into();
    }

    pub fn confirm(&mut self) {
        self.spec.confirmed_dead = self.status.incident.as_ref().map(|incident| incident.id);
    }

    pub fn profile(&mut self) -> &mut NodeProfile {
        Arc::make_mut(&mut self.node.as_mut().unwrap().profile)
    }

    pub fn reason(&self) -> Reason {
        self.status.why.reason.clone()
    }

    pub fn held(&self) -> Vec<Reason> {
        self.status.held().iter().map(|pod| pod.why.reason.clone()).collect()
    }

    /// The forecast for the first pod.
    pub fn forecast(&self) -> Protection {
        self.forecast_all().remove(0)
    }

    pub fn forecast_all(&self) -> Vec<Protection> {
        let (name, node) = (&self.names[0], self.node.as_ref().unwrap());
        let (settings, status, signals) = (&self.settings, &self.status, self.observer.signals(name).unwrap());
        Prospect { settings, paused: self.paused, name, status, node, attachments: &self.attachments, signals }
            .forecast_pods(&self.pods)
            .map(|(_, forecast)| forecast)
            .collect()
    }

    /// What the subject's fence does with a pod now.
    pub fn get_treatment(&self, uid: &str) -> Treatment {
        self.guard.directive().treatment(&Cgroup(uid.into()), self.now)
    }

    pub fn witness_zones(&self) -> Vec<&'static str> {
        let chosen = &self.status.charter.as_ref().unwrap().terms.witnesses.0;
        self.names.iter().zip(&self.zones).filter(|(name, _)| chosen.contains(name)).map(|(_, zone)| *zone).collect()
    }

    /// Stores each status but takes no step, and returns those of the last second.
    pub fn run(&mut self, seconds: u64) -> Vec<Step> {
        let second = |_| {
            self.now = self.now + Duration::from_secs(1);
            self.hear_everyone();
            self.pass()
        };
        (0..seconds).map(second).reduce(|_, latest| latest).unwrap_or_default()
    }

    /// Once, however many others are silent.
    pub fn hear_subject(&mut self) {
        let heartbeat = Heartbeat { pulse: self.guard.lease.pulse(None, self.now), report: Arc::default() };
        self.observer.signals_mut(&self.names[0], self.now).hear(heartbeat, self.now);
    }

    fn hear_everyone(&mut self) {
        let (now, subject) = (self.now, &self.names[0]);
        let inventory = Some(self.inventory.iter().copied().map(PodUid::from).collect());
        let Coverage { volumes, has_network_mounts, .. } = self.coverage.clone();
        let coverage = Coverage { volumes, has_network_mounts, ..self.guard.coverage() };
        let report = Arc::new(Report { inventory, coverage, ..Report::default() });
        let heartbeat = |pulse| Heartbeat { pulse, report: Arc::clone(&report) };
        self.witnesses.iter_mut().for_each(|witness| witness.tick(now));
        self.guard.lease.tick(now);
        for name in &self.names[self.silent..] {
            self.observer.signals_mut(name, now).hear(heartbeat(self.guard.lease.pulse(None, now)), now);
        }
        if self.silent == 0 || self.kubelet_outlives_agent {
            self.renewals += 1;
            self.observer.signals_mut(subject, now).watch_renewal(renewal(self.renewals), now);
        }
        if self.silent == 0 {
            let (pulse, roster) = (self.guard.lease.pulse(None, now), roster(&self.pods, &self.settings).into());
            let guidance = Arc::new(Guidance { orders: self.status.orders(), roster, ..Guidance::default() });
            let has_cgroup = |pod: &PodUid| self.inventory.contains(&pod.as_str());
            self.guard.hear_leader(&pulse, &guidance.withhold_expired_orders(&pulse), has_cgroup, now);
            for (name, witness) in self.names.iter().zip(&mut self.witnesses).skip(1) {
                let pulse = self.guard.lease.pulse(Some(name), now);
                self.guard.hear_witness(name, &pulse, witness.hear(heartbeat(pulse.clone()), now), now);
            }
        }
        let member = |(name, zone)| Member {
            name,
            status: (name == subject).then_some(&self.status),
            ready: Some(true),
            zone: Some(zone),
        };
        let members: Vec<_> = self.names.iter().zip(self.zones.iter().copied()).map(member).collect();
        self.observer.census(&members, Some(Moment::BOOT), &self.settings, now);
    }

    fn pass(&mut self) -> Vec<Step> {
        let Decision::Proceed { status, steps, .. } = self.consider(decide) else { return Vec::new() };
        self.status = *status;
        steps
    }

    /// Holds an inquest, and puts a question to the case.
    pub fn consider<T>(&mut self, question: impl FnOnce(&Case<'_>) -> T) -> T {
        let (now, name) = (self.now, &self.names[0]);
        let depose = |(informant, witness): (&NodeName, &Witness)| {
            let testimony = Testimony { probe: self.probe, hearing: witness.testify(name, now) };
            let testimony = self.forgery.clone().filter(|_| *informant == self.names[1]).unwrap_or(testimony);
            (informant.clone(), Deposition { testimony, received: now })
        };
        let depositions = self.names.iter().zip(&self.witnesses).skip(self.silent.max(1)).map(depose).collect();
        let heard = self.observer.signals(name).and_then(Signals::heard).map(|(_, heartbeat)| heartbeat);
        let fenced_report = heard.filter(|it| it.pulse.posture == Posture::Fenced).map(|it| it.report.clone());
        let (renewal, skipped_pods) = (Some(renewal(self.renewals)), self.skips_pods);
        let inquest = Inquest { asked: now, depositions, read: now, renewal, skipped_pods, fenced_report };
        self.observer.signals_mut(name, now).absorb(&inquest, now);
        question(&Case {
            now,
            timestamp: "now",
            settings: &self.settings,
            paused: self.paused,
            name,
            spec: &self.spec,
            status: &self.status,
            node: self.node.as_ref(),
            pods: &self.pods,
            attachments: &self.attachments,
            listening_since: Moment::BOOT,
            signals: self.observer.signals(name).unwrap(),
            crowd: *self.observer.crowd(),
            peers: self.observer.peers(),
            inquest: Some(&inquest),
        })
    }
}

struct Cgroup(PodUid);

impl PodCgroup for Cgroup {
    fn uid(&self) -> &PodUid {
        &self.0
    }

    fn is_ours(&self) -> bool {
        false
    }

    fn is_on_host_network(&self) -> bool {
        false
    }
}

fn renewal(count: u64) -> Renewal {
    Renewal { token: count.to_string(), period: Duration::from_secs(10) }
}

/// Each step's name, with the pods of a release.
pub fn outline(steps: &[Step]) -> Vec<String> {
    let describe = |step: &Step| match step {
        Step::Release(pods) => {
            pods.iter().map(|pod| format!("{} {:?}", pod.id.uid, pod.proof)).collect::<Vec<_>>().join(", ")
        }
        _ => format!("{step:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    };
    steps.iter().map(describe).collect()
}
