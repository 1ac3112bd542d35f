use std::{collections::HashMap, sync::Arc, time::Duration};

use coroner_core::{BmcFault, Goal, PowerOutcome, PowerState};
use http_body_util::BodyExt;
use hyper::{Method, Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::{LITTLE_PATIENCE, PASSWORD, PATIENCE, warrant};
use crate::power::{https::Https, redfish::Redfish, switch, trust};

const SYSTEMS: &str = "/redfish/v1/Systems";
const SYSTEM: &str = "/redfish/v1/Systems/1";
const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";

/// A BMC on loopback with one System, which is on.
struct Bmc {
    url: String,
    ca: String,
    certificate: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    documents: HashMap<&'static str, Value>,
    redirects: HashMap<&'static str, String>,
    after_reset: &'static str,
    requests: usize,
    resets: Vec<String>,
}

impl Bmc {
    async fn start() -> Self {
        Self::named("127.0.0.1").await
    }

    async fn named(name: &str) -> Self {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "ca");
        let (ca, key) =
            (CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
        let certificate = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &ca).unwrap();
        let tls = ServerConfig::builder_with_provider(coroner_link::crypto_provider())
            .with_protocol_versions(&[&rustls::version::TLS12])
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap());
        let (tls, listener) =
            (TlsAcceptor::from(Arc::new(tls.unwrap())), TcpListener::bind("127.0.0.1:0").await.unwrap());

        let system =
            json!({"UUID": UUID, "PowerState": "On", "Actions": {"#ComputerSystem.Reset": {"target": "/reset"}}});
        let documents = [(SYSTEMS, json!({"Members": [{"@odata.id": SYSTEM}]})), (SYSTEM, system)].into();
        let state = Arc::new(Mutex::new(State { documents, after_reset: "Off", ..State::default() }));
        let (url, served) = (format!("https://{}", listener.local_addr().unwrap()), state.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(stream) = tls.accept(stream).await else { continue };
                let service = service_fn(|request| answer(&served, request));
                _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            }
        });
        Self { url, ca: ca.pem(), certificate: certificate.pem(), state }
    }

    fn set(&self, document: &str, pointer: &str, value: Value) {
        *self.state.lock().documents.get_mut(document).unwrap().pointer_mut(pointer).unwrap() = value;
    }

    async fn off(&self, trusted: &str, holds: bool, patience: Duration) -> PowerOutcome {
        let https = Https::new(self.url.clone().try_into().unwrap(), trust::client(trusted).unwrap(), "root", PASSWORD);
        switch(Redfish::find(https, Some(UUID)), Goal::Off, &warrant(holds), patience).await
    }

    async fn switch_off(&self) -> PowerOutcome {
        self.off(&self.ca, true, PATIENCE).await
    }

    async fn check_refused(&self, fault: BmcFault) {
        assert_eq!(self.switch_off().await, PowerOutcome::Failed(fault));
        assert!(self.state.lock().resets.is_empty());
    }
}

async fn answer(state: &Mutex<State>, request: Request<Incoming>) -> Result<Response<String>, !> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let (state, path) = (&mut *state.lock(), head.uri.path());
    state.requests += 1;
    let reply = Response::builder();
    let reply = if let Some(location) = state.redirects.get(path) {
        reply.status(308).header("Location", location).body(String::new())
    } else if head.method == Method::POST {
        state.resets.push(String::from_utf8_lossy(&body).into());
        state.documents.get_mut(SYSTEM).unwrap()["PowerState"] = state.after_reset.into();
        reply.status(204).body(String::new())
    } else {
        match state.documents.get(path.trim_end_matches('/')) {
            Some(document) => reply.body(document.to_string()),
            None => reply.status(500).body(format!("{:?}", head.headers)),
        }
    };
    Ok(reply.unwrap())
}

#[tokio::test]
async fn the_request_is_sent_once_under_a_warrant_and_not_to_a_machine_that_is_off() {
    let bmc = Bmc::start().await;
    assert_eq!(bmc.off(&bmc.ca, false, PATIENCE).await, PowerOutcome::Withdrawn);
    assert_eq!(bmc.switch_off().await, PowerOutcome::Switched);
    assert_eq!(bmc.switch_off().await, PowerOutcome::Found);
    assert_eq!(bmc.state.lock().resets, [r#"{"ResetType":"ForceOff"}"#]);
}

#[tokio::test]
async fn nothing_but_exactly_off_is_off() {
    let cases = [("On", PowerState::On), ("PoweringOff", PowerState::PoweringOff), ("off", PowerState::Unknown)];
    let check = async |(said, state)| {
        let bmc = Bmc::start().await;
        bmc.state.lock().after_reset = said;
        assert_eq!(bmc.off(&bmc.ca, true, LITTLE_PATIENCE).await, PowerOutcome::Failed(BmcFault::Unchanged { state }));
    };
    futures::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn another_machine_is_neither_switched_off_nor_taken_as_proof() {
    let bmc = Bmc::start().await;
    for state in ["On", "Off"] {
        bmc.set(SYSTEM, "/PowerState", json!(state));
        for uuid in [json!("00112233-4455-6677-8899-aabbccddee00"), json!(""), Value::Null] {
            bmc.set(SYSTEM, "/UUID", uuid);
            bmc.check_refused(BmcFault::WrongMachine).await;
        }
    }
    bmc.set(SYSTEM, "/UUID", json!("33221100-5544-7766-8899-AABBCCDDEEFF"));
    assert_eq!(bmc.switch_off().await, PowerOutcome::Found);
}

#[tokio::test]
async fn one_of_several_systems_must_be_named() {
    let mut bmc = Bmc::start().await;
    bmc.set(SYSTEMS, "/Members", json!([{"@odata.id": SYSTEM}, {"@odata.id": SYSTEM}]));
    bmc.check_refused(BmcFault::SystemUnnamed { count: 2 }).await;
    bmc.set(SYSTEMS, "", json!({"Members": [{"@odata.id": SYSTEM}], "Members@odata.count": 3}));
    bmc.check_refused(BmcFault::SystemUnnamed { count: 3 }).await;
    bmc.url += SYSTEM;
    assert_eq!(bmc.switch_off().await, PowerOutcome::Switched);
}

#[tokio::test]
async fn links_and_redirects_are_followed_only_within_the_bmc() {
    let (bmc, other) = (Bmc::start().await, Bmc::start().await);
    let target = "/Actions/#ComputerSystem.Reset/target";
    for origin in [other.url.clone(), other.url.replace("https:", ""), bmc.url.replace("https", "http")] {
        bmc.state.lock().redirects = [(SYSTEM, format!("{origin}{SYSTEM}"))].into();
        bmc.check_refused(BmcFault::ForeignAddress).await;
        bmc.state.lock().redirects.clear();
        bmc.set(SYSTEM, target, json!(format!("{origin}/reset")));
        bmc.check_refused(BmcFault::ForeignAddress).await;
    }
    assert_eq!(other.state.lock().requests, 0);

    bmc.set(SYSTEM, target, json!(format!("{}/reset", bmc.url)));
    bmc.state.lock().redirects = [(SYSTEM, SYSTEM.into())].into();
    bmc.check_refused(BmcFault::BadAnswer).await;
    bmc.state.lock().redirects = [(SYSTEM, format!("{SYSTEM}/"))].into();
    assert_eq!(bmc.switch_off().await, PowerOutcome::Switched);
}

#[tokio::test]
async fn a_certificate_must_be_the_trusted_one_or_be_signed_for_the_address() {
    let (bmc, misnamed) = (Bmc::start().await, Bmc::named("bmc.test").await);
    for (server, trusted) in [(&bmc, &misnamed.ca), (&bmc, &misnamed.certificate), (&misnamed, &misnamed.ca)] {
        assert_eq!(server.off(trusted, true, PATIENCE).await, PowerOutcome::Failed(BmcFault::Untrusted));
        assert_eq!(server.state.lock().requests, 0);
    }
    let from_windows = misnamed.certificate.replace('\n', "\r\n");
    assert_eq!(misnamed.off(&from_windows, true, PATIENCE).await, PowerOutcome::Switched);
    assert!(trust::client("no certificate").is_none());
}

#[tokio::test]
async fn an_answer_that_is_an_error_or_too_large_or_late_is_no_proof() {
    let mut bmc = Bmc::start().await;
    bmc.set(SYSTEM, "/PowerState", json!("Off"));
    bmc.state.lock().documents.get_mut(SYSTEM).unwrap()["Oem"] = json!("x".repeat(1024 * 1024));
    bmc.check_refused(BmcFault::BadAnswer).await;
    bmc.state.lock().documents.clear();
    bmc.check_refused(BmcFault::Http { status: 500 }).await;

    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    bmc.url = format!("https://{}", mute.local_addr().unwrap());
    assert_eq!(bmc.off(&bmc.ca, true, LITTLE_PATIENCE).await, PowerOutcome::Failed(BmcFault::Timeout));
}
