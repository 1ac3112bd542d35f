//! The agents' port: enrolment and heartbeats. A heartbeat is answered from memory alone.

use std::sync::Arc;

use coroner_link::{
    ENROL_PATH, HEARTBEAT_PATH, Principal, Refusal, Request, Response, Service, Session, json, now, read_json, text,
};
use coroner_protocol::{Briefing, Enrolled, Enrolment, Heartbeat, Posture, Pulse};
use k8s_openapi::jiff::Timestamp;
use rcgen::SubjectPublicKeyInfo;
use rustls::ServerConfig;

use super::{access::Access, desk::Desk, relay::VIEW_PATH, routes, state::Aggregator};

pub struct Ingest {
    aggregator: Arc<Aggregator>,
    access: Access,
    desk: Arc<Desk>,
}

impl Service for Ingest {
    async fn respond(&self, request: Request, session: &Session) -> Result<Response, Refusal> {
        match request.uri().path() {
            HEARTBEAT_PATH => Ok(json(&session.news(self.brief(session.read_heartbeat(request).await?)))),
            // Boxed, or every agent's connection would keep room for it.
            ENROL_PATH => Ok(json(&Box::pin(self.enrol(read_json(request).await?)).await?)),
            VIEW_PATH => {
                session.require(Principal::Aggregator)?;
                let target = read_json::<String>(request).await?;
                let rendering = routes::prepare(&self.aggregator, &target)?;
                Ok(text("application/octet-stream", self.desk.render(target, rendering).await?))
            }
            _ => Err(Refusal::NotFound),
        }
    }

    fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.aggregator.authority().credentials.server.clone())
    }

    fn refused(&self, refusal: &Refusal) {
        self.aggregator.metrics.refused(refusal);
    }
}

impl Ingest {
    pub fn new(aggregator: Arc<Aggregator>, desk: Arc<Desk>) -> Self {
        Self { access: Access::new(aggregator.client.clone()), aggregator, desk }
    }

    fn brief(&self, heartbeat: Heartbeat) -> Briefing {
        let aggregator = &self.aggregator;
        let pulse = heartbeat.pulse.clone();
        let node = pulse.node.clone();
        aggregator.metrics.heartbeats.inc();
        let is_urgent = {
            let mut observer = aggregator.observer.lock();
            let now = now();
            let signals = observer.signals_mut(&node, now);
            let previous = signals.heard().filter(|(at, _)| now.since(*at) < aggregator.settings.lease);
            let is_urgent = previous.is_none_or(|(_, previous)| wants_new_terms(&previous.pulse, &heartbeat.pulse));
            self.note_gap(signals.heard().map(|(_, previous)| previous), &heartbeat);
            signals.hear(heartbeat, now);
            is_urgent
        };
        // Checked after the heartbeat has arrived, so that the next leader's count of silence starts later still.
        let now = now();
        let is_leading = aggregator.leading_since(now).is_some();
        let cluster = aggregator.cluster.read();
        let guidance =
            is_leading.then(|| cluster.guidance(&node, &aggregator.settings, now).withhold_expired_orders(&pulse));
        if is_urgent {
            aggregator.wake(node);
        }
        Briefing { replicas: cluster.replicas.clone(), interval: aggregator.settings.heartbeat, guidance }
    }

    /// Followers note gaps too, since the leader may not have outlived one.
    fn note_gap(&self, previous: Option<&Heartbeat>, heartbeat: &Heartbeat) {
        let gap = |heartbeat: &Heartbeat| heartbeat.report.paths.as_ref()?.gap;
        if let Some(gap) = gap(heartbeat).filter(|new| previous.and_then(gap) != Some(*new))
            && let Ok(at) = Timestamp::now().checked_sub(heartbeat.pulse.sent.since(gap.ended))
        {
            self.aggregator.gaps.lock().note(&heartbeat.pulse.node, gap.length, at);
        }
    }

    async fn enrol(&self, enrolment: Enrolment) -> Result<Enrolled, Refusal> {
        let malformed = |error: rcgen::Error| Refusal::Malformed(format!("public key: {error}"));
        let node = self.access.agent_node(&enrolment.token, &self.aggregator.replica.namespace).await?;
        let key = SubjectPublicKeyInfo::from_pem(&enrolment.public_key).map_err(malformed)?;
        tracing::info!(%node, "enrolling an agent");
        self.aggregator.authority().sign(&Principal::Agent(node), &key).map_err(malformed)
    }
}

fn wants_new_terms(previous: &Pulse, pulse: &Pulse) -> bool {
    let state = |pulse: &Pulse| (pulse.epoch, pulse.posture, pulse.leaving, pulse.witnessed);
    pulse.posture == Posture::Fenced || state(previous) != state(pulse)
}
