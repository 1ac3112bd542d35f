//! One TLS connection to an agent or an aggregator.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use coroner_protocol::{Briefing, Heartbeat, Promise, Report};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{StatusCode, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    net::TcpStream,
    time::{error::Elapsed, timeout},
};
use tokio_rustls::TlsConnector;

use crate::{HEARTBEAT_PATH, LARGEST_HEARTBEAT, Parcel, Principal};

/// The time allowed for opening, and for each call. It covers a probe, or three retransmissions.
const PATIENCE: Duration = Duration::from_secs(2);
/// Every agent may be queueing for a new aggregator. To give up and join the queue again would only lengthen it.
const LONGEST_QUEUE: Duration = Duration::from_secs(8);
/// An aggregator's largest answer is the status of every node.
const LARGEST_VIEW: usize = 64 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("no answer in time")]
    Timeout(#[from] Elapsed),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] hyper::Error),
    #[error("refused with {0}: {1}")]
    Refused(StatusCode, String),
    #[error("bad answer: {0}")]
    BadAnswer(#[from] Box<dyn std::error::Error + Send + Sync>),
}

/// It must be dropped after any error, since the two ends may no longer agree on what was sent.
///
/// Dropping it closes TLS in good order. The kernel of a process that has died cannot, which lets the server tell the
/// two apart.
pub struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    largest_answer: usize,
    last_report: Option<Arc<Report>>,
    last_briefing: Option<Briefing>,
}

impl Connection {
    pub async fn open(address: SocketAddr, peer: &Principal, config: Arc<ClientConfig>) -> Result<Self, CallError> {
        let stream = timeout(PATIENCE, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        let is_aggregator = *peer == Principal::Aggregator;
        let handshake = TlsConnector::from(config).connect(peer.server_name(), stream);
        let stream = timeout(if is_aggregator { LONGEST_QUEUE } else { PATIENCE }, handshake).await??;
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        let largest_answer = if is_aggregator { LARGEST_VIEW } else { LARGEST_HEARTBEAT };
        tokio::spawn(driver);
        Ok(Self { sender, largest_answer, last_report: None, last_briefing: None })
    }

    pub async fn call<T: DeserializeOwned>(&mut self, path: &str, body: &impl Serialize) -> Result<T, CallError> {
        let body = self.call_raw(path, body).await?;
        serde_json::from_slice(&body).map_err(|error| CallError::BadAnswer(error.into()))
    }

    pub async fn call_raw(&mut self, path: &str, body: &impl Serialize) -> Result<Bytes, CallError> {
        let body = serde_json::to_vec(body).map_err(io::Error::other)?;
        let request = hyper::Request::post(path).header(HOST, "coroner").body(body.into()).map_err(io::Error::other)?;
        let exchange = async {
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, self.largest_answer).collect().await?.to_bytes();
            match head.status {
                StatusCode::OK => Ok(body),
                status => Err(CallError::Refused(status, String::from_utf8_lossy(&body).into())),
            }
        };
        timeout(PATIENCE, exchange).await?
    }

    pub async fn beat_to_witness(&mut self, heartbeat: &Heartbeat) -> Result<Promise, CallError> {
        let parcel = self.pack(heartbeat);
        self.call(HEARTBEAT_PATH, &parcel).await
    }

    pub async fn beat_to_aggregator(&mut self, heartbeat: &Heartbeat) -> Result<&Briefing, CallError> {
        let parcel = self.pack(heartbeat);
        let news: Option<Briefing> = self.call(HEARTBEAT_PATH, &parcel).await?;
        self.last_briefing = news.or(self.last_briefing.take());
        self.last_briefing.as_ref().ok_or_else(|| CallError::BadAnswer("the first answer has no briefing".into()))
    }

    fn pack(&mut self, heartbeat: &Heartbeat) -> Parcel {
        let previous = self.last_report.replace(heartbeat.report.clone());
        let report = self.last_report.clone().filter(|report| Some(report) != previous.as_ref());
        Parcel { pulse: heartbeat.pulse.clone(), report }
    }
}
