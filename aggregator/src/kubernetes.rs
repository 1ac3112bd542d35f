//! Talking to the API server: bounded in time, and never retried behind our back.

use std::time::Duration;

use hyper::header::DATE;
use k8s_openapi::jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Client, Config, client::Body};

pub const AGENT_DAEMON_SET: &str = "coroner-agent";
pub const LEADER_LEASE: &str = "coroner-leader";
pub const KUBELET_LEASES: &str = "kube-node-lease";
/// On Coroner's own Namespace.
pub const PAUSED_ANNOTATION: &str = "coroner.dev/paused";
/// On a pod or its Namespace.
pub const CLASS_ANNOTATION: &str = "coroner.dev/class";
/// The reason on the status of a released pod, and on the Ready condition of one that stays on a dead node.
pub const NODE_DEAD_REASON: &str = "NodeDead";
/// Starts the name of each pod that `prepare-uninstall` leaves.
pub const STAND_DOWN_POD_PREFIX: &str = "coroner-stand-down-";

const DEADLINE: Duration = Duration::from_secs(5);
/// Bounds the lists that watches make. It is longer than any one watch.
const LONGEST_QUIET: Duration = Duration::from_secs(40);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error(transparent)]
    Transport(kube::Error),
    #[error("the API server did not give its time")]
    Undated,
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Transport(other),
        }
    }
}

impl ApiError {
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 409)
    }

    /// Whether a request that was bound to a UID found that object gone, or another in its place.
    pub fn is_gone(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        status.code == 404
            || (status.code == 409 && status.message.contains("UID"))
            || causes.any(|cause| cause.field == "metadata.uid")
    }
}

pub async fn connect() -> anyhow::Result<Client> {
    client(Config::infer().await?)
}

/// For watches that last minutes, and hear only a bookmark once a minute.
pub async fn connect_for_long_watches() -> anyhow::Result<Client> {
    with_patience(Config::infer().await?, Duration::from_secs(130))
}

pub fn client(config: Config) -> anyhow::Result<Client> {
    with_patience(config, LONGEST_QUIET)
}

fn with_patience(mut config: Config, longest_quiet: Duration) -> anyhow::Result<Client> {
    // A retry can land a delete minutes after it was decided.
    config.default_retry = false;
    config.connect_timeout = Some(DEADLINE);
    config.read_timeout = Some(longest_quiet);
    Ok(config.try_into()?)
}

/// Every request but a watch goes through here: on a dead connection it would otherwise wait for ever.
pub async fn bounded<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(DEADLINE, request).await??)
}

/// A laptop's clock, if it is wrong, must not make anything look expired, or alive.
pub async fn server_time(client: &Client) -> Result<Timestamp, ApiError> {
    let request = hyper::Request::get("/version").body(Body::empty()).expect("the request is well formed");
    let response = bounded(client.send(request)).await?;
    let date = response.headers().get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
    // Read to its end, the connection can be used again.
    bounded(response.into_body().collect_bytes()).await?;
    date.ok_or(ApiError::Undated)
}
