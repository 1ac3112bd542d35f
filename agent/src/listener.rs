//! Answering others: promises to the nodes that this one witnesses, and testimony to the leader.

use std::sync::Arc;

use coroner_link::{
    Credentials, HEARTBEAT_PATH, INQUIRY_PATH, Principal, Refusal, Request, Response, Service, Session, json, now,
    read_json,
};
use coroner_protocol::{Inquiry, Testimony, Vigil, Witness};
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::sync::watch;

use crate::probe::probe;

pub struct Listener {
    pub witness: Arc<Mutex<Witness>>,
    pub credentials: watch::Receiver<Credentials>,
}

impl Listener {
    /// Shows the witness that the thread which hears heartbeats is running.
    pub async fn keep_vigil(&self) -> ! {
        loop {
            self.witness.lock().tick(now());
            tokio::time::sleep(Vigil::LONGEST_GAP / 4).await;
        }
    }
}

impl Service for Listener {
    async fn respond(&self, request: Request, session: &Session) -> Result<Response, Refusal> {
        match request.uri().path() {
            HEARTBEAT_PATH => {
                let heartbeat = session.read_heartbeat(request).await?;
                Ok(json(&self.witness.lock().hear(heartbeat, now())))
            }
            INQUIRY_PATH => {
                session.require(Principal::Aggregator)?;
                let inquiry: Inquiry = read_json(request).await?;
                let probe = probe(&inquiry.addresses, &inquiry.ports).await;
                Ok(json(&Testimony { probe, hearing: self.witness.lock().testify(&inquiry.subject, now()) }))
            }
            _ => Err(Refusal::NotFound),
        }
    }

    fn client_exited(&self, client: &Principal) {
        if let Principal::Agent(subject) = client {
            self.witness.lock().hear_exit(subject);
        }
    }

    fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.credentials.borrow().server.clone())
    }
}
