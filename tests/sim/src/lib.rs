//! Two ways of trying to break the real cores, with no cluster and no clock.

pub mod model;
pub mod simulator;
