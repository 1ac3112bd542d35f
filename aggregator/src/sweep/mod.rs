//! The I/O around [`coroner_sweep`]: watches, live reads, deletions and Events.
//!
//! The aggregator runs it as a [`service`], and the command line runs it [`once`]. Both delete through a [`Sweeper`].

mod dependents;
mod discovery;
mod events;
mod follow;
mod lineage;
mod metrics;
pub mod once;
mod problems;
mod removal;
pub mod service;
mod shift;
mod survey;

use std::rc::Rc;

use coroner_sweep::{Plan, TooManyWatches};
use kube::Client;

pub use self::metrics::Metrics;
use self::{dependents::DenialCache, events::Events};
use crate::kubernetes::ApiError;

/// One plan, on one cluster.
struct Sweeper {
    client: Client,
    plan: Rc<Plan>,
    events: Events,
    denials: DenialCache,
}

#[derive(Debug, thiserror::Error)]
pub enum SweepError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("cannot read {what}: {cause}")]
    Unreadable { what: String, cause: ApiError },
    #[error(transparent)]
    Plan(#[from] TooManyWatches),
    #[error("the cluster was read too long ago")]
    Stale,
    #[error("a live read of other objects no longer bears the rule out")]
    Overtaken,
}

impl SweepError {
    fn reading(what: impl ToString) -> impl FnOnce(ApiError) -> Self {
        move |cause| Self::Unreadable { what: what.to_string(), cause }
    }
}
