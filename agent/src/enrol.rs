//! Getting this node's certificate, and following changes of CA.

use std::{fs, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Context;
use coroner_link::{Connection, Credentials, ENROL_PATH, Identity, Principal, anonymous_client, generate_key};
use coroner_protocol::{Enrolled, Enrolment};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};

use crate::state::StateDir;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const RECHECK: Duration = Duration::from_secs(5);

pub struct Enroller {
    pub service: SocketAddr,
    pub token_file: PathBuf,
    pub trust_file: PathBuf,
    pub dir: StateDir,
    pub identity: Option<Identity>,
}

impl Enroller {
    /// An agent that has enrolled since boot needs nobody for this.
    pub async fn first_credentials(&mut self) -> Credentials {
        let mut pause = FIRST_RETRY;
        loop {
            let trust = read(&self.trust_file).await.unwrap_or_default();
            if let Some(Ok(credentials)) = self.identity.as_ref().map(|identity| Credentials::new(identity, &trust)) {
                return credentials;
            }
            if let Err(error) = self.enrol(&trust).await {
                tracing::warn!(error = format!("{error:#}"), "cannot enrol");
                sleep(pause).await;
                pause = (pause + FIRST_RETRY / 2).min(RECHECK);
            }
        }
    }

    /// Trusts new CAs as they are published, and enrols again if ours is withdrawn. Open connections carry on.
    pub async fn follow(mut self, credentials: watch::Sender<Credentials>) -> ! {
        let mut known = String::new();
        loop {
            if let Err(error) = self.refresh(&mut known, &credentials).await {
                tracing::warn!(error = format!("{error:#}"), "cannot refresh credentials; keeping the old ones");
            }
            sleep(RECHECK).await;
        }
    }

    async fn refresh(&mut self, known: &mut String, credentials: &watch::Sender<Credentials>) -> anyhow::Result<()> {
        let trust = read(&self.trust_file).await?;
        if trust != *known {
            let identity = match self.identity.clone().filter(|identity| trust.contains(identity.issuer.trim())) {
                Some(identity) => identity,
                None => self.enrol(&trust).await?,
            };
            credentials.send_replace(Credentials::new(&identity, &trust)?);
            self.dir.save_trust(&trust).context("cannot save the trusted CAs for the supervisor")?;
            *known = trust;
        }
        Ok(())
    }

    async fn enrol(&mut self, trust: &str) -> anyhow::Result<Identity> {
        let key = generate_key()?;
        let request =
            Enrolment { token: read(&self.token_file).await?.trim().into(), public_key: key.public_key_pem() };
        let mut connection = Connection::open(self.service, &Principal::Aggregator, anonymous_client(trust)?).await?;
        let Enrolled { certificate, issuer } = connection.call(ENROL_PATH, &request).await?;
        let identity = Identity { certificate, issuer, key: key.serialize_pem() };
        Credentials::new(&identity, trust)?;
        tracing::info!("enrolled");
        if let Err(error) = self.dir.save_identity(&identity) {
            tracing::warn!(%error, "cannot save credentials; the next agent will have to enrol again");
        }
        Ok(self.identity.insert(identity).clone())
    }
}

/// These files are on the kubelet's disk, which must not be able to stall heartbeats.
async fn read(path: &std::path::Path) -> anyhow::Result<String> {
    let owned = path.to_owned();
    spawn_blocking(|| fs::read_to_string(owned)).await?.with_context(|| format!("reading {}", path.display()))
}
