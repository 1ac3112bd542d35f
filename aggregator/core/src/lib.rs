//! Coroner's decisions, as pure functions of evidence and time.
//!
//! Data flows one way. The [`Observer`] remembers signs of life. A [`Case`] joins them with a node's record and
//! with facts from the cluster. [`decide`] returns the next [`Status`] and the [`Step`]s to take. The caller stores
//! the status, by a compare-and-swap on the version that it read *before* it gathered the evidence, and only then
//! takes the steps.

mod arming;
mod attempts;
mod bmc;
mod bmc_fault;
mod brakes;
mod case;
mod class;
mod clearing;
mod decision;
mod delay;
mod deleted_pods;
mod detachment;
mod discrepancies;
mod facts;
mod forecast;
mod handover;
mod homecoming;
mod lapse;
mod observer;
mod power;
mod proof;
mod readiness;
mod reason;
mod record;
mod release;
mod rush;
mod settings;
mod signals;
mod tenure;
mod timeline;
mod verdict;
mod witnesses;

pub use attempts::{Attempts, Goal, PowerOrder, PowerOutcome};
pub use bmc::{Bmc, CaSource, FenceAgentSettings, FenceOptions, PowerSettings, RedfishSettings, RedfishUrl};
pub use bmc_fault::{BmcFault, PowerState};
pub use brakes::Crowd;
pub use case::{Case, Deposition, EVIDENCE_LIFETIME, Inquest};
pub use class::{Class, roster};
pub use decision::{Decision, Step, decide};
pub use delay::{DelayCause, ReleaseDelay};
pub use discrepancies::{Discrepancies, ListedPod};
pub use facts::*;
pub use forecast::{Prospect, Protection};
pub use handover::{Handover, Leftover, hand_over};
pub use observer::{Member, Observer};
pub use power::{Power, PowerStage};
pub use reason::{Explanation, Reason};
pub use record::*;
pub use settings::{Delay, InvalidSetting, Mode, ModeOverride, Settings};
pub use signals::{Renewal, Signals};
pub use tenure::Tenure;
pub use timeline::{Timeline, TimelineEntry};
pub use witnesses::Peers;
