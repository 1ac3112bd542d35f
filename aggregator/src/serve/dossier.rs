//! One node as it is shown. What is known of it is copied first, so that no lock is held for longer than that takes.

use std::sync::Arc;

use coroner_core::{Inquest, Phase, PodFacts, Prospect, Signals, Timeline};
use coroner_link::now;
use coroner_protocol::{Heartbeat, Moment, NodeName, Unfit};
use humantime::format_duration;

use super::state::Aggregator;
use crate::{
    api::{AgentView, Check, Ghost, Informant, InquestView, KubeletView, NodeView, PodView, Stray},
    cluster::NodeEntry,
    record::NodeRecord,
};

pub struct Dossier {
    pub name: NodeName,
    pub signals: Signals,
    record: Arc<NodeRecord>,
    node: Option<NodeEntry>,
}

impl Dossier {
    pub fn gather(aggregator: &Aggregator, record: Arc<NodeRecord>) -> Self {
        let name = record.node();
        let node = aggregator.cluster.read().nodes().get(&name).cloned();
        let signals = aggregator.observer.lock().signals(&name).cloned();
        Self { signals: signals.unwrap_or_else(|| Signals::new(now())), name, record, node }
    }

    /// Fails for a node that has no record.
    pub fn find(aggregator: &Aggregator, name: &NodeName) -> Option<Self> {
        let record = aggregator.cluster.read().roll().record(name).cloned()?;
        Some(Self::gather(aggregator, record))
    }

    /// As it is in lists.
    pub fn brief(&self, aggregator: &Aggregator) -> NodeView {
        let Self { name, signals, record, node } = self;
        let (settings, now) = (&aggregator.settings, now());
        let mut status = record.status.clone();
        status.history.iter_mut().for_each(|closed| closed.timeline = Timeline::default());
        let profile = node.as_ref().map(|node| &*node.profile).or(record.status.saved_node());
        let is_latest = |inquest: &Arc<Inquest>| signals.heard().is_none_or(|(heard, _)| *heard < inquest.asked);
        NodeView {
            name: name.clone(),
            mode: settings.mode_of(profile, &record.status),
            zone: profile.and_then(|profile| profile.labels.get(&settings.topology_key).cloned()),
            hold: node.as_ref().and_then(NodeEntry::hold),
            agent: signals.heard().map(|(heard, heartbeat)| agent(*heard, heartbeat, now)),
            kubelet: node.as_ref().map(|node| KubeletView {
                ready: node.ready,
                renewed_seconds_ago: signals.renewed_by().map(|renewed| now.since(renewed).into()),
                overdue_in_seconds: Some(signals.renewal_missed_at().since(now))
                    .filter(|it| !it.is_zero())
                    .map(Into::into),
                overdue: now >= signals.renewal_missed_at(),
            }),
            inquest: aggregator.audits.inquest(name).filter(is_latest).map(|it| inquest(&it, now)),
            counts: aggregator.audits.of(name).map(|audit| audit.counts()).unwrap_or_default(),
            pods: Vec::new(),
            ghosts: Vec::new(),
            strays: Vec::new(),
            status,
        }
    }

    pub fn in_full(&self, aggregator: &Aggregator) -> NodeView {
        let (audit, now) = (aggregator.audits.of(&self.name).unwrap_or_default(), now());
        let (found, pods) = (&audit.discrepancies, aggregator.cluster.read().pods_on(&self.name));
        let mut view = NodeView {
            status: self.record.status.clone(),
            pods: self.forecast(aggregator, &pods),
            ghosts: found.ghosts(now).map(|(id, age)| Ghost { id: id.clone(), for_seconds: age.into() }).collect(),
            strays: found.strays(now).map(|(uid, age)| Stray { uid: uid.clone(), for_seconds: age.into() }).collect(),
            ..self.brief(aggregator)
        };
        if let Some((agent, (_, heartbeat))) = view.agent.as_mut().zip(self.signals.heard()) {
            agent.inventory.clone_from(&heartbeat.report.inventory);
        }
        view
    }

    /// `pods` must be all of the node's, since some wait for others.
    pub fn forecast(&self, aggregator: &Aggregator, pods: &[PodFacts]) -> Vec<PodView> {
        let Self { name, signals, record, node } = self;
        let (settings, status) = (&aggregator.settings, &record.status);
        let is_silent = status.phase == Phase::Suspect || status.phase.has_verdict();
        let facts = node.as_ref().filter(|_| !is_silent && !pods.is_empty()).map(|node| {
            let cluster = aggregator.cluster.read();
            (node.facts(settings), cluster.storage.attachments(name, Some(node)), aggregator.is_paused(&cluster))
        });
        let prospect = facts.as_ref().map(|(node, attachments, paused)| Prospect {
            settings,
            paused: *paused,
            name,
            status,
            node,
            attachments,
            signals,
        });
        let mut forecasts = prospect.into_iter().flat_map(|prospect| prospect.forecast_pods(pods));
        let view = |pod: &PodFacts| PodView {
            node: name.clone(),
            class: pod.class(),
            protection: forecasts.next().map(|(_, forecast)| forecast),
            id: pod.id.clone(),
        };
        pods.iter().map(view).collect()
    }
}

fn agent(heard: Moment, Heartbeat { pulse, report }: &Heartbeat, now: Moment) -> AgentView {
    let check =
        |outcome: Result<Option<String>, String>| Check { ok: outcome.is_ok(), detail: outcome.unwrap_or_else(Some) };
    AgentView {
        heard_seconds_ago: now.since(heard).into(),
        boot_id: pulse.boot.clone(),
        posture: pulse.posture,
        epoch: pulse.epoch,
        witnessed: pulse.witnessed,
        silent_witnesses: report.paths.iter().flat_map(|paths| &paths.silent_witnesses).cloned().collect(),
        leaving: pulse.leaving,
        recent_crash: report.unfit == Some(Unfit::RecentCrash),
        reads_cgroups: report.inventory.is_some(),
        self_test: check(match &report.unfit {
            Some(Unfit::SelfTestFailed(detail)) => Err(detail.clone()),
            _ => Ok(None),
        }),
        gate: report.gate.clone().map(|gate| check(gate.map(|()| None))),
        watchdog: report.watchdog.clone().map(|watchdog| {
            check(watchdog.map(|timeout| Some(format!("its timeout is {}", format_duration(timeout)))))
        }),
        health: report.health.clone(),
        inventory: None,
    }
}

fn inquest(inquest: &Inquest, now: Moment) -> InquestView {
    let informants = inquest.depositions.iter().map(|(name, deposition)| Informant {
        name: name.clone(),
        probe: deposition.testimony.probe,
        heard_seconds_ago: deposition
            .testimony
            .hearing
            .as_ref()
            .map(|it| now.since(deposition.received - it.ago).into()),
    });
    InquestView { held_seconds_ago: now.since(inquest.asked).into(), informants: informants.collect() }
}
