//! What agents and aggregators say to each other, and the state machines on the agent's side.
//!
//! Silence does not prove a death, so a heartbeat is a request for a lease. Whoever answers one promises not to
//! call the sender silent for one lease. An armed agent that holds no promise from the leader, and too few from
//! its witnesses, freezes its own pods. The leader can therefore prove from the outside that they are frozen.
//!
//! Nothing here reads a clock or does I/O.

mod coverage;
pub mod duration;
mod exemptions;
mod guard;
mod ids;
mod lease;
mod messages;
mod paths;
mod supervision;
mod terms;
mod time;
mod witness;

pub use coverage::{Cover, Coverage, Transport};
pub use guard::{Directive, Fence, Guard, PodCgroup, Treatment};
pub use ids::{BootId, Epoch, Incarnation, NodeName, PodUid};
pub use lease::Lease;
pub use messages::*;
pub use paths::{Gap, GapMeter, Paths};
pub use supervision::{AGENT_FREEZE_TIMEOUT, AgentMonitor, Keepalive};
pub use terms::{Orders, Terms, Witnesses};
pub use time::{Moment, PROBE_TIME, TIME_TO_FREEZE, Vigil, proof_silence, remove_drift, with_drift};
pub use witness::Witness;

/// The annotation on an agent's pod that carries [`Orders`] to an agent that the leader cannot reach.
pub const ORDERS_ANNOTATION: &str = "coroner.dev/orders";

/// Pods in Coroner's namespace whose names start with this are never frozen: only they can order a thaw.
pub const AGGREGATOR_POD_PREFIX: &str = "coroner-aggregator-";
