//! The CA. It is made at run time and kept in a Secret; agents mount its certificate from a ConfigMap.
//!
//! If either is deleted, a running replica puts it back. If the key is lost all the same, a new CA joins the old
//! one in the ConfigMap, so certificates that agents already hold keep working.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use coroner_link::{Credentials, Identity, Principal, generate_key};
use coroner_protocol::Enrolled;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, api::PostParams, core::ObjectMeta};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData,
};
use tokio::time::sleep;

use super::state::Aggregator;
use crate::kubernetes::bounded;

const SECRET: &str = "coroner-ca";
const CONFIG_MAP: &str = "coroner-trust";
const CERTIFICATE: &str = "ca.crt";
const KEY: &str = "ca.key";
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq)]
struct Ca {
    certificate: String,
    key: String,
}

pub struct Authority {
    ca: Ca,
    trust: String,
    /// This replica's own.
    pub credentials: Credentials,
}

impl Ca {
    fn generate() -> Result<Self, rcgen::Error> {
        let key = generate_key()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("Coroner CA {:08x}", rand::random::<u32>()));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    fn read(secret: &Secret) -> anyhow::Result<Self> {
        let field = |name| {
            let bytes = secret.data.as_ref().and_then(|data| data.get(name));
            anyhow::Ok(String::from_utf8(bytes.with_context(|| format!("Secret {SECRET} has no {name}"))?.0.clone())?)
        };
        Ok(Self { certificate: field(CERTIFICATE)?, key: field(KEY)? })
    }

    fn sign(&self, principal: &Principal, key: &impl PublicKeyData) -> Result<Enrolled, rcgen::Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let mut params = CertificateParams::new([principal.dns_name()])?;
        params.distinguished_name.push(DnType::CommonName, "Coroner");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        Ok(Enrolled { certificate: params.signed_by(key, &issuer)?.pem(), issuer: self.certificate.clone() })
    }
}

impl Authority {
    fn new(ca: Ca, trust: String) -> anyhow::Result<Self> {
        let key = generate_key()?;
        let Enrolled { certificate, issuer } = ca.sign(&Principal::Aggregator, &key)?;
        let credentials = Credentials::new(&Identity { certificate, issuer, key: key.serialize_pem() }, &trust)?;
        Ok(Self { ca, trust, credentials })
    }

    pub fn sign(&self, principal: &Principal, key: &impl PublicKeyData) -> Result<Enrolled, rcgen::Error> {
        self.ca.sign(principal, key)
    }
}

/// Returns once this replica has the CA.
pub async fn establish(aggregator: &Aggregator) {
    while !reconcile(aggregator).await {
        sleep(Duration::from_millis(500)).await;
    }
}

pub async fn maintain(aggregator: &Aggregator) -> ! {
    loop {
        sleep(RECHECK).await;
        reconcile(aggregator).await;
    }
}

async fn reconcile(aggregator: &Aggregator) -> bool {
    let known = aggregator.authority.read().clone();
    let update = async {
        let ca = store_ca(aggregator, known.as_ref().map(|known| &known.ca)).await?;
        let trust = publish(aggregator, &ca, known.as_ref().map(|known| known.trust.as_str())).await?;
        if known.as_ref().is_none_or(|known| known.ca != ca || known.trust != trust) {
            *aggregator.authority.write() = Some(Arc::new(Authority::new(ca, trust)?));
        }
        anyhow::Ok(())
    };
    update.await.inspect_err(|error| tracing::warn!(error = format!("{error:#}"), "cannot check the CA")).is_ok()
}

async fn store_ca(aggregator: &Aggregator, known: Option<&Ca>) -> anyhow::Result<Ca> {
    let secrets = Api::<Secret>::namespaced(aggregator.client.clone(), &aggregator.replica.namespace);
    if let Some(secret) = bounded(secrets.get_opt(SECRET)).await? {
        return Ca::read(&secret);
    }
    let ca = known.cloned().map_or_else(Ca::generate, Ok)?;
    let data = [(CERTIFICATE.into(), ca.certificate.clone()), (KEY.into(), ca.key.clone())];
    let secret = Secret { metadata: metadata(SECRET), string_data: Some(data.into()), ..Secret::default() };
    bounded(secrets.create(&PostParams::default(), &secret)).await?;
    tracing::info!("stored the CA");
    Ok(ca)
}

/// Returns the bundle of trusted CAs, with `ca` in it.
async fn publish(aggregator: &Aggregator, ca: &Ca, known: Option<&str>) -> anyhow::Result<String> {
    let maps = Api::<ConfigMap>::namespaced(aggregator.client.clone(), &aggregator.replica.namespace);
    let stored = bounded(maps.get_opt(CONFIG_MAP)).await?;
    let published = stored.as_ref().and_then(|map| map.data.as_ref()?.get(CERTIFICATE)).map(String::as_str);
    let mut trust = published.or(known).unwrap_or_default().to_owned();
    if !trust.contains(ca.certificate.trim()) {
        trust.insert_str(0, &ca.certificate);
    }
    if published != Some(&trust) {
        let data = Some([(CERTIFICATE.into(), trust.clone())].into());
        let params = PostParams::default();
        match stored {
            Some(map) => bounded(maps.replace(CONFIG_MAP, &params, &ConfigMap { data, ..map })).await?,
            None => {
                bounded(maps.create(&params, &ConfigMap { metadata: metadata(CONFIG_MAP), data, ..Default::default() }))
                    .await?
            }
        };
    }
    Ok(trust)
}

fn metadata(name: &str) -> ObjectMeta {
    let labels = BTreeMap::from([("app.kubernetes.io/name".into(), "coroner".into())]);
    ObjectMeta { name: Some(name.into()), labels: Some(labels), ..ObjectMeta::default() }
}
