//! A synthetic agent: the real lease and witness state machines, with no machine to fence.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Instant;

use coroner_link::{HEARTBEAT_PATH, Principal, Refusal, Request, Response, Service, Session, json, now, read_json};
use coroner_protocol::{
    Guard, Guidance, Heartbeat, Incarnation, Inquiry, NodeName, PROBE_TIME, Posture, Probe, Promise, Pulse, Report,
    Testimony, Witness,
};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::enrolment::Machine;

/// A real agent's report changes this often, with its host's health.
const BEATS_PER_REPORT: u64 = 30;

pub struct Agent {
    pub machine: Machine,
    state: Mutex<State>,
    witness: Mutex<Witness>,
}

struct State {
    guard: Guard,
    report: Arc<Report>,
    guidance: Arc<Guidance>,
    led_at: Option<Instant>,
}

impl Agent {
    pub fn new(machine: Machine) -> Self {
        let guard = Guard::new(machine.name.clone(), machine.name.as_str().into());
        let state = State { guard, report: Arc::default(), guidance: Arc::default(), led_at: None };
        Self { machine, state: state.into(), witness: Witness::new(Incarnation(rand::random()), now()).into() }
    }

    /// Lets time pass, and returns its posture and its guidance.
    pub fn tick(&self, beat: u64) -> (Posture, Arc<Guidance>) {
        self.witness.lock().tick(now());
        let State { guard, report, guidance, .. } = &mut *self.state.lock();
        guard.lease.tick(now());
        let (coverage, memory) = (guard.coverage(), beat / BEATS_PER_REPORT);
        if (&report.coverage, report.health.memory_available_mib) != (&coverage, memory) {
            let report = Arc::make_mut(report);
            (report.coverage, report.health.memory_available_mib) = (coverage, memory);
        }
        (guard.lease.posture(), guidance.clone())
    }

    pub fn heartbeat(&self, witness: Option<&NodeName>) -> Heartbeat {
        let state = self.state.lock();
        Heartbeat { pulse: state.guard.lease.pulse(witness, now()), report: state.report.clone() }
    }

    /// It runs exactly the pods that are bound to it.
    pub fn hear_leader(&self, pulse: &Pulse, guidance: &Arc<Guidance>) {
        let mut state = self.state.lock();
        state.guard.hear_leader(pulse, guidance, |_| true, now());
        state.led_at = Some(Instant::now());
        if state.guidance != *guidance {
            let inventory = guidance.roster.replaceable.union(&guidance.roster.exclusive).cloned().collect();
            Arc::make_mut(&mut state.report).inventory = Some(inventory);
            state.guidance = guidance.clone();
        }
    }

    pub fn hear_witness(&self, witness: &NodeName, pulse: &Pulse, promise: Promise) {
        self.state.lock().guard.hear_witness(witness, pulse, promise, now());
    }

    /// As a witness.
    pub fn hear_subject(&self, heartbeat: Heartbeat) -> Promise {
        self.witness.lock().hear(heartbeat, now())
    }

    /// When a leader last answered it.
    pub fn led_at(&self) -> Option<Instant> {
        self.state.lock().led_at
    }
}

impl Service for Agent {
    async fn respond(&self, request: Request, session: &Session) -> Result<Response, Refusal> {
        if request.uri().path() == HEARTBEAT_PATH {
            return Ok(json(&self.hear_subject(session.read_heartbeat(request).await?)));
        }
        session.require(Principal::Aggregator)?;
        let inquiry: Inquiry = read_json(request).await?;
        let probe = probe(&inquiry).await;
        Ok(json(&Testimony { probe, hearing: self.witness.lock().testify(&inquiry.subject, now()) }))
    }

    fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        Some(self.machine.credentials.server.clone())
    }
}

async fn probe(inquiry: &Inquiry) -> Probe {
    let Some((address, port)) = inquiry.addresses.first().zip(inquiry.ports.first()) else { return Probe::Unknown };
    match timeout(PROBE_TIME, TcpStream::connect((*address, *port))).await {
        Ok(Ok(_)) => Probe::Answered,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Probe::Answered,
        _ => Probe::Silent,
    }
}
