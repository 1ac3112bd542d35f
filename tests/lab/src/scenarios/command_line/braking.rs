//! `hold`, `pause` and `resume`.

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;

use super::{coroner, start_aggregators, stop_aggregators};
use crate::cluster::Spec;
use crate::host::command::{Run, script};
use crate::host::in_checkout;
use crate::lab::{Lab, Phase};
use crate::wait::eventually;

pub fn brakes_are_acknowledged_and_outlast_upgrades_syncs_and_aggregators() -> Result<()> {
    // A long lease, so that a stopped agent is not yet given up for silent.
    let lab = Lab::armed(Spec::of(3), &["config.lease=20s"])?;
    let [first, second, third] = &lab.nodes[..] else { unreachable!() };

    coroner(&lab, "hold n1 n7", 1)?.has(&["no Node n7", "nothing was done"])?;
    coroner(&lab, "hold n1 --for 6s --reason firmware", 0)?.has(&["1/1 disarmed"])?;
    coroner(&lab, "status", 0)?.has(&["n1", "held until", "firmware"])?;
    lab.check_armed(second)?;
    eventually(|| lab.check_armed(first))?;

    // The leader stores that every agent is disarmed, but one of them has not heard of it.
    third.signal_agent_and_supervisor(Signal::SIGSTOP)?;
    coroner(&lab, "pause --reason switch --timeout 4s", 3)?
        .has(&["2/3 disarmed"])?
        .has(&["n3", "has not acknowledged"])?;
    ensure!(!lab.check_phase(third, Phase::Alive, "Paused")?.armed, "the record alone would have shown it");
    third.signal_agent_and_supervisor(Signal::SIGCONT)?;
    coroner(&lab, "pause", 0)?.has(&["3/3 disarmed"])?;
    coroner(&lab, "hold -l kubernetes.io/hostname=n2", 0)?;

    lab.install(&["config.lease=20s", "config.groupDelay=4m"])?;
    script("kubectl rollout status --namespace=coroner deployment/coroner-aggregator").run()?;
    // As Argo CD and Flux apply them. The manifests' first object is the Namespace.
    let namespace = format!("sed '/^---/q' {}", in_checkout("deploy/manifests/coroner.yaml").display());
    for flags in ["", "--server-side --force-conflicts --field-manager=sync"] {
        ensure!(script(&format!("{namespace} | kubectl apply -f - {flags}")).run()?.contains("namespace/coroner"));
    }
    eventually(|| coroner(&lab, "status", 0)?.has(&["Paused since", "switch"])?.has(&["n2", "held until"]).map(drop))?;
    coroner(&lab, "resume", 0)?.has(&["2/3 armed"])?.has(&["n2", "stays unarmed", "held"])?;
    coroner(&lab, "resume n2", 0)?.has(&["1/1 armed"])?;

    stop_aggregators(&lab)?;
    coroner(&lab, "status", 0)?.has(&["n1", "Alive"])?.has(&["no aggregator leads", "missing"])?;
    coroner(&lab, "status --exit-code", 3)?;
    coroner(&lab, "explain n1", 0)?.has(&["n1 is Alive"])?.has(&["no aggregator leads", "missing"])?;
    coroner(&lab, "preflight", 1)?.has(&["no aggregator leads"])?;
    coroner(&lab, "hold n1", 3)?.has(&["0/1 disarmed"])?;
    coroner(&lab, "pause", 3)?.has(&["0/3 disarmed"])?.has(&["no aggregator leads"])?;
    start_aggregators(&lab)?;
    lab.await_unarmed("Paused")
}
