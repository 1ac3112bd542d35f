//! `explain`, `confirm-dead`, `retire`, `preflight` and `report`, with nodes that die.

use std::process::Stdio;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use coroner_link::AGENT_PORT;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{Watch, answer, coroner, start_aggregators, stop_aggregators};
use crate::cluster::{Fault, Node, Spec, power_off_together};
use crate::host::command::{Run, script};
use crate::lab::{Kind, Lab, Phase, Workload, path_of};
use crate::wait::{eventually, seconds};

pub fn a_dead_rack_is_explained_confirmed_and_retired() -> Result<()> {
    let lab = Lab::without_coroner(Spec::of(5))?;
    lab.install(&["config.mode=release"])?;
    lab.await_unarmed("NotEnforcing")?;
    let [survivor, first, second] = lab.plain_nodes()?[..] else { unreachable!() };
    for node in [survivor, first, second] {
        lab.api.patch(&path_of(node), &json!({"metadata": {"labels": {"rack": "3"}}}))?;
    }
    let [web] = lab.start([Kind::Deployment.on(first)])?;
    let databases = lab.start([first, second, survivor].map(|node| Kind::StatefulSet.on(node)))?;
    let (held, spared) = databases.split_at(2);
    let (name, pod) = (&first.name, &held[0].pod.metadata.name);
    let remedy = format!("coroner confirm-dead {name}");

    let watch = Watch::start(&lab, &["status"])?;
    coroner(&lab, &format!("explain {name}"), 0)?.has(&[pod, "held"])?;
    power_off_together(&[first, second])?;
    eventually(|| held.iter().try_for_each(|workload| lab.check_held(workload, "Unarmed").map(drop)))?;
    eventually(|| web.check_released())?;

    let status = coroner(&lab, "status --exit-code", 3)?;
    status.has(&[pod, name])?.has(&[&remedy])?.has(&["2 Dead", "2 pods held"])?;
    ensure!(status.output.lines().skip(1).take(2).all(|row| row.contains("Dead")), "the worst are not first");
    let story = coroner(&lab, &format!("explain {name}"), 0)?;
    story.has(&["Agent", "silent", "ago"])?.has(&["Probes", "no answer"])?.has(&[pod, "held"])?.has(&[&remedy])?;
    coroner(&lab, &format!("explain default/{pod}"), 0)?.has(&["Outcome", "held"])?.has(&[&remedy])?;
    coroner(&lab, &format!("explain {}", web.pod.metadata.name), 0)?.has(&["Outcome", "released on the verdict"])?;

    coroner(&lab, &format!("confirm-dead --yes {name} {}", survivor.name), 1)?.has(&["still answers"])?;
    let confirm = |input, code| answer(&mut lab.coroner(&["confirm-dead", "-l", "rack=3"]), input, code);
    confirm("yes\n", 1)?.has(&[pod, name])?.has(&["nothing was done"])?;
    coroner(&lab, &format!("retire --yes {name}"), 1)?.has(&["refused", "held"])?;
    check_with_no_leader(&lab, first, pod)?;
    held.iter().try_for_each(Workload::check_untouched)?;
    confirm("2 nodes\n", 3)?.has(&[&survivor.name, "still answers"])?.has(&[&second.name, "is confirmed dead"])?;
    eventually(|| held.iter().try_for_each(Workload::check_released))?;
    spared[0].check_untouched()?;

    eventually(|| lab.check_phase(first, Phase::Dead, "RemovalPending"))?;
    coroner(&lab, &format!("explain {name}"), 0)?.has(&["Next", "Node is deleted at about", "(in 5"])?;
    answer(&mut lab.coroner(&["retire", name]), name, 0)?.has(&[name, "is retired"])?;
    eventually(|| lab.check_removed(first))?;
    coroner(&lab, "report", 0)?.has(&["2 incidents, 2 with a verdict"])?;
    watch.end()?.has(&[name, "Alive"])?.has(&["Z ", name, "Dead"]).map(drop)
}

/// The records still explain the incident, and a request that is given up leaves nothing for the next leader.
fn check_with_no_leader(lab: &Lab, node: &Node, pod: &str) -> Result<()> {
    stop_aggregators(lab)?;
    coroner(lab, &format!("explain {pod}"), 0)?.has(&["Outcome", "held"])?.has(&["no aggregator leads"])?;
    let request = || script(&format!("kubectl get noderecord {} -o jsonpath={{.spec.confirmedDead}}", node.name)).run();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let waiting = lab.confirm_dead(node).stderr(Stdio::piped()).spawn()?;
        eventually(|| request()?.parse::<u64>().context("there is no request"))?;
        kill(Pid::from_raw(waiting.id().cast_signed()), signal)?;
        let ended = waiting.wait_with_output()?;
        ensure!(ended.status.code() == Some(1) && request()?.is_empty(), "the request was not withdrawn: {ended:?}");
    }
    start_aggregators(lab)
}

pub fn a_trial_in_observe_mode_passes_preflight_and_leaves_a_report() -> Result<()> {
    let lab = Lab::without_coroner(Spec::of(3))?;
    lab.install(&["config.mode=observe"])?;
    lab.await_unarmed("NotEnforcing")?;
    let node = lab.plain_node()?;
    let [database] = lab.start([Kind::StatefulSet.on(node)])?;
    let pod = &database.pod.metadata.name;
    eventually(|| coroner(&lab, &format!("explain {}", node.name), 0)?.has(&[pod, "released within"]).map(drop))?;

    check_preflight(&lab)?;

    let versions = || script("kubectl get noderecords -o 'jsonpath={.items[*].metadata.resourceVersion}'").run();
    let before = versions()?;
    node.signal_agent_and_supervisor(Signal::SIGSTOP)?;
    sleep(seconds(3));
    node.signal_agent_and_supervisor(Signal::SIGCONT)?;
    let check_gap = || {
        let heartbeats = coroner(&lab, "report -o json", 0)?.json()?["heartbeats"].take();
        let gaps = heartbeats["worstGaps"].as_array().context("no gaps are measured")?;
        let gap = gaps.iter().find(|gap| gap["node"] == node.name).and_then(|gap| gap["millis"].as_u64());
        ensure!(gap.is_some_and(|millis| (3000..5000).contains(&millis)), "{heartbeats}");
        Ok(())
    };
    eventually(check_gap)?;
    ensure!(versions()? == before, "a gap caused a write to a record");

    node.power_off()?;
    eventually(|| lab.check_phase(node, Phase::Dead, "Observing"))?;
    coroner(&lab, &format!("explain {}", node.name), 0)?.has(&["WOULD HAVE"])?.has(&[pod, "released", "frozen"])?;
    database.check_untouched()?;
    node.power_on()?;
    eventually(|| lab.check_phase(node, Phase::Alive, "NotEnforcing"))?;

    // The agent has restarted too, so nothing but the Lease remembers the gap.
    stop_aggregators(&lab)?;
    check_gap()?;
    start_aggregators(&lab)?;
    check_gap()?;
    coroner(&lab, "report --since 7d", 0)?
        .has(&[&node.name, "dead", "would have released"])?
        .has(&["Suggested lease"])?;
    eventually(|| {
        coroner(&lab, "report --since 1s", 0)?.has(&["0 incidents"])?.has(&["No node has had a gap"]).map(drop)
    })
}

fn check_preflight(lab: &Lab) -> Result<()> {
    let check_passes = || coroner(lab, "preflight", 0)?.has(&["3 of 3 nodes passed"])?.has(&["n1", "2/2"]).map(drop);
    eventually(check_passes)?;
    lab.break_network(&[Fault::PortsBlocked(&lab.nodes[2], &[AGENT_PORT])])?;
    let fix = format!("allow TCP from n1 to port {AGENT_PORT} of n3,");
    eventually(|| coroner(lab, "preflight", 3)?.has(&[&fix])?.has(&["n3, witnesses", "n1, n2"]).map(drop))?;
    lab.mend_network()?;
    eventually(check_passes)
}
