//! Coroner's per-node agent. It sends heartbeats, witnesses other nodes, and freezes its own node's pods when its
//! lease lapses. It has no rights on the Kubernetes API.

mod agent;
mod cgroups;
mod enrol;
mod fence;
mod gate;
#[cfg(test)]
#[path = "../../tests/golden/mod.rs"]
mod golden;
mod links;
mod listener;
mod metrics;
mod options;
mod probe;
mod realtime;
mod run;
mod self_test;
mod stand_down;
mod state;
mod supervisor;
mod survey;
mod thaw;
mod volumes;

use clap::Parser;

use crate::options::{Command, Options};

fn main() -> anyhow::Result<()> {
    let Options { host, command } = Options::parse();
    // Half an agent would vouch for a fence that is not there.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort()
    }));
    match command {
        Command::Run(pod) if pod.supervise => supervisor::run(&host, *pod),
        Command::Run(pod) => run::run(&host, *pod),
        Command::Thaw { yes } => thaw::thaw(&host, yes),
        Command::StandDown { orders } => stand_down::stand_down(&host, &orders),
        Command::Idle => {
            self_test::idle();
            Ok(())
        }
    }
}
