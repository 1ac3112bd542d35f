//! The plumbing that Coroner's two programs share: mutual TLS, bounded HTTP, the clock and the log.

mod client;
mod lobby;
mod process;
mod refusal;
mod server;
mod session;
mod tls;

pub use client::{CallError, Connection};
pub use process::{now, single_thread_runtime, start_logging, termination};
pub use refusal::Refusal;
pub use server::{Request, Response, Service, json, read_json, serve, text};
pub use session::{Parcel, Session};
pub use tls::{Credentials, Identity, Principal, TlsError, anonymous_client, crypto_provider, generate_key};

/// Where an aggregator listens for agents.
pub const AGGREGATOR_PORT: u16 = 8443;
/// Where an agent listens, on its node's address.
pub const AGENT_PORT: u16 = 9741;
/// The audience of the token that an agent enrols with. The API server accepts it for nothing else.
pub const TOKEN_AUDIENCE: &str = "coroner.dev";

pub const ENROL_PATH: &str = "/v1/enrol";
pub const HEARTBEAT_PATH: &str = "/v1/heartbeat";
pub const INQUIRY_PATH: &str = "/v1/inquiry";

/// The largest request body, in bytes, but for a heartbeat.
pub const LARGEST_REQUEST: usize = 256 * 1024;
/// The largest heartbeat, and so the largest testimony. A node whose heartbeats are refused would freeze, so it holds
/// 10,000 pods that each have a volume: far more than a kubelet can run.
pub const LARGEST_HEARTBEAT: usize = 2 * 1024 * 1024;
