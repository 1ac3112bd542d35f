//! A seeded simulator: the real cores, inside imitations of their programs, of Kubernetes and of a network.
//!
//! A seed fixes a [`Scenario`] and every chance event in it. The faults end, and the run lasts until the cluster has
//! settled. All the promises are checked against what really happened on the machines.

mod agent;
mod cluster;
mod deletion;
mod faults;
mod gate;
mod kubelet;
mod machine;
mod network;
mod operator;
mod outage_audit;
mod pass;
mod promises;
mod replica;
mod sabotage;
mod scenario;
mod step_audit;
mod storage;
mod supervisor;
mod timeline;
mod world;

pub use promises::{Tally, Violation};
pub use sabotage::Sabotage;
pub use scenario::Scenario;
use world::World;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub sabotage: Option<Sabotage>,
    /// Print the faults, the writes and the fate of each pod.
    pub trace: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("seed {seed}: {violation}; replay with `simulate --first-seed {seed} --seeds 1 --trace`")]
pub struct Failure {
    pub seed: u64,
    pub violation: Violation,
}

pub fn run(seed: u64, options: Options) -> Result<Tally, Failure> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut rng);
    World::new(scenario, options, rng).run().map_err(|violation| Failure { seed, violation })
}
