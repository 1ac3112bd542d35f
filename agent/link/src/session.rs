//! What a server remembers about one connection: who is at the other end, and what need not be repeated.
//!
//! A connection carries one request at a time and is dropped on any error, so both ends agree on what was last sent.

use std::sync::Arc;

use coroner_protocol::{Briefing, Heartbeat, Pulse, Report};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::{LARGEST_HEARTBEAT, Principal, Refusal, Request, server::read_json_within};

/// A heartbeat on the wire.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub pulse: Pulse,
    /// Absent when it is the same as the last on this connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<Arc<Report>>,
}

#[derive(Default)]
pub struct Session {
    /// Verified against the CA during the handshake.
    certificate: Option<CertificateDer<'static>>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    principal: Option<Principal>,
    report: Option<Arc<Report>>,
    briefing: Option<Briefing>,
}

impl Session {
    pub(crate) fn new(certificate: Option<CertificateDer<'static>>) -> Self {
        Self { certificate, memory: Mutex::default() }
    }

    pub(crate) fn certificate(&self) -> Result<&CertificateDer<'static>, Refusal> {
        self.certificate.as_ref().ok_or(Refusal::Unauthenticated("this path needs a client certificate"))
    }

    /// Who the client has shown itself to be.
    pub(crate) fn principal(&self) -> Option<Principal> {
        self.memory.lock().principal.clone()
    }

    pub fn require(&self, principal: Principal) -> Result<(), Refusal> {
        let known = &mut self.memory.lock().principal;
        if known.as_ref() != Some(&principal) && !principal.owns(self.certificate()?) {
            return Err(Refusal::Forbidden("the client certificate is someone else's"));
        }
        *known = Some(principal);
        Ok(())
    }

    /// Reads a heartbeat, which must be about the node that sent it.
    pub async fn read_heartbeat(&self, request: Request) -> Result<Heartbeat, Refusal> {
        self.certificate()?;
        let Parcel { pulse, report } = read_json_within(LARGEST_HEARTBEAT, request).await?;
        self.require(Principal::Agent(pulse.node.clone()))?;
        let known = &mut self.memory.lock().report;
        *known = report.or(known.take());
        let report = known.clone().ok_or_else(|| Refusal::Malformed("the first heartbeat needs a report".into()))?;
        Ok(Heartbeat { pulse, report })
    }

    /// `briefing`, or `None` if it is the same as the last on this connection.
    pub fn news(&self, briefing: Briefing) -> Option<Briefing> {
        let last = &mut self.memory.lock().briefing;
        (last.as_ref() != Some(&briefing)).then(|| last.insert(briefing).clone())
    }
}
