//! Our own failure does nothing: no writer pauses, and nothing is removed.

use std::process::Command;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{PAST_A_VERDICT, check_calm, check_nothing_removed, check_writers_run_for, scenarios};
use crate::cluster::{Fault, Node, Spec};
use crate::host::command::Run;
use crate::kube::Pod;
use crate::lab::{Kind, Lab, Phase, Workload};
use crate::wait::{eventually, seconds, throughout};

scenarios![
    no_writer_pauses_when_the_certificate_authority_is_lost,
    no_writer_pauses_when_an_agent_and_its_supervisor_are_killed,
    no_writer_pauses_and_nothing_is_removed_when_the_api_server_is_down,
    no_writer_pauses_when_both_aggregators_are_gone,
    aggregators_that_were_stalled_accuse_nobody,
    aggregators_whose_watches_go_silent_accuse_nobody,
    no_writer_pauses_when_all_agents_are_replaced_at_once,
    no_writer_pauses_when_a_tenth_of_all_packets_are_lost,
    no_writer_pauses_when_the_cpus_are_saturated,
    no_writer_pauses_when_coroner_is_upgraded,
    an_upgrade_completes_on_a_cluster_of_one,
    uninstalling_pauses_no_writer_and_leaves_no_process,
    no_writer_pauses_when_coroners_namespace_is_deleted,
];

/// Another name for the same image, so that an upgrade replaces every pod.
const NEW_IMAGE: &str = "image.repository=docker.io/library/coroner";

/// Runs `story` on three armed nodes with a writer each, and checks that it has disturbed none.
fn undisturbed_by(story: impl FnOnce(&Lab, &[Workload]) -> Result<()>) -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &["config.deleteNodeAfter=1s"])?;
    let writers = lab.start_writers()?;
    story(&lab, &writers)?;
    writers.iter().try_for_each(Workload::check_never_paused)?;
    check_nothing_removed(&lab, &writers)
}

fn check_not_suspected<'a>(lab: &Lab, nodes: impl IntoIterator<Item = &'a Node>) -> Result<()> {
    nodes.into_iter().try_for_each(|node| {
        let record = lab.record(node)?;
        ensure!(
            record.phase == Phase::Alive && record.incidents().count() == 0,
            "{} was accused: {record:?}",
            node.name
        );
        Ok(())
    })
}

pub(super) fn await_replaced(lab: &Lab, old: &[Pod]) -> Result<()> {
    eventually(|| check_pods_replaced(lab, old))
}

/// None of `old` is left, and every node has a ready agent.
pub(super) fn check_pods_replaced(lab: &Lab, old: &[Pod]) -> Result<()> {
    old.iter().try_for_each(|pod| lab.api.check_absent(&pod.path()))?;
    ensure!(lab.agents()?.iter().filter(|pod| pod.is_ready()).count() == lab.nodes.len(), "agents are missing");
    Ok(())
}

/// The agents find a leader that has just started, and end armed under it.
fn await_new_leader(lab: &Lab, writers: &[Workload]) -> Result<()> {
    eventually(|| {
        ensure!(lab.metric("coroner_heartbeats_total", &[])? > 0.0, "no agent has found the new leader");
        Ok(())
    })?;
    check_calm(lab, writers)?;
    lab.await_armed()
}

fn no_writer_pauses_and_nothing_is_removed_when_the_api_server_is_down() -> Result<()> {
    undisturbed_by(|lab, writers| {
        lab.stop_api_server()?;
        check_writers_run_for(PAST_A_VERDICT, writers)?;
        lab.start_api_server()?;
        check_calm(lab, writers)?;
        lab.await_armed()
    })
}

fn no_writer_pauses_when_both_aggregators_are_gone() -> Result<()> {
    undisturbed_by(|lab, writers| {
        let scale = |replicas: u8| {
            let deployment = "/apis/apps/v1/namespaces/coroner/deployments/coroner-aggregator";
            lab.api.patch(deployment, &json!({"spec": {"replicas": replicas}}))
        };
        let old = lab.aggregators()?;
        scale(0)?;
        await_replaced(lab, &old)?;
        check_calm(lab, writers)?;

        // The new replicas have new addresses, which the agents must find.
        scale(2)?;
        await_new_leader(lab, writers)
    })
}

fn no_writer_pauses_when_the_certificate_authority_is_lost() -> Result<()> {
    undisturbed_by(|lab, writers| {
        let old = lab.aggregators()?;
        lab.api.delete("/api/v1/namespaces/coroner/secrets/coroner-ca")?;
        old.iter().try_for_each(|pod| lab.api.delete(&pod.path()))?;
        await_replaced(lab, &old)?;
        await_new_leader(lab, writers)
    })
}

fn aggregators_that_were_stalled_accuse_nobody() -> Result<()> {
    undisturbed_by(|lab, writers| {
        let aggregators = lab.aggregators()?;
        let signal = |signal| aggregators.iter().try_for_each(|pod| lab.host_of(pod)?.signal("coroner", signal));
        // First for longer than a lease but too briefly to lose the lead, then for longer than everything.
        for stall in [seconds(6), PAST_A_VERDICT] {
            signal(Signal::SIGSTOP)?;
            check_writers_run_for(stall, writers)?;
            signal(Signal::SIGCONT)?;
            throughout(seconds(15), || check_not_suspected(lab, &lab.nodes))?;
        }
        Ok(())
    })
}

fn aggregators_whose_watches_go_silent_accuse_nobody() -> Result<()> {
    undisturbed_by(|lab, _| {
        let addresses = lab.aggregators()?.iter().map(Pod::address).collect::<Result<Vec<_>>>()?;
        let mut connections = lab.api_clients()?;
        connections.retain(|client| addresses.contains(&client.ip()));
        ensure!(connections.len() >= addresses.len(), "the aggregators' connections were not found");

        // With its agent silent too, a Lease that only looks stale is all that one node has.
        let agentless = lab.plain_node()?;
        lab.break_network(&[Fault::ApiConnectionsLost(&connections)])?;
        agentless.signal_agent_and_supervisor(Signal::SIGSTOP)?;
        let others = || lab.nodes.iter().filter(|node| node.name != agentless.name);
        throughout(2 * PAST_A_VERDICT, || check_not_suspected(lab, others()))?;
        eventually(|| lab.check_phase(agentless, Phase::AgentDown, "AgentSilent")).map(drop)
    })
}

fn no_writer_pauses_when_all_agents_are_replaced_at_once() -> Result<()> {
    undisturbed_by(|lab, writers| {
        let old = lab.agents()?;
        lab.delete_agents()?;
        await_replaced(lab, &old)?;
        check_calm(lab, writers)?;
        lab.await_armed()
    })
}

fn no_writer_pauses_when_an_agent_and_its_supervisor_are_killed() -> Result<()> {
    undisturbed_by(|lab, writers| {
        let node = lab.plain_node()?;
        node.signal_agent_and_supervisor(Signal::SIGKILL)?;
        eventually(|| lab.check_phase(node, Phase::Alive, "RecentCrash"))?;
        check_calm(lab, writers)?;
        ensure!(!lab.record(node)?.armed, "an agent that has just crashed is armed");
        eventually(|| lab.check_armed(node))
    })
}

fn no_writer_pauses_when_a_tenth_of_all_packets_are_lost() -> Result<()> {
    undisturbed_by(|lab, writers| {
        lab.break_network(&[Fault::Loss { percent: 10 }])?;
        check_writers_run_for(2 * PAST_A_VERDICT, writers)?;
        lab.nodes.iter().try_for_each(|node| {
            ensure!(lab.record(node)?.armed, "{} kept running only by being disarmed", node.name);
            Ok(())
        })
    })
}

fn no_writer_pauses_when_the_cpus_are_saturated() -> Result<()> {
    undisturbed_by(|lab, writers| {
        for node in &lab.nodes {
            let hog = Kind::Pod.on(node).running(&["spin", "30"]).with("restartPolicy", json!("Never"));
            lab.bind(hog).and_then(|hog| eventually(|| hog.check_ready()))?;
        }
        check_calm(lab, writers)?;
        check_not_suspected(lab, &lab.nodes)
    })
}

fn no_writer_pauses_when_coroner_is_upgraded() -> Result<()> {
    undisturbed_by(|lab, writers| {
        let old = [lab.agents()?, lab.aggregators()?].concat();
        // The shorter lease changes every agent's terms.
        lab.install(&[NEW_IMAGE, "config.lease=4s", "config.deleteNodeAfter=1s"])?;
        await_replaced(lab, &old)?;
        check_calm(lab, writers)?;
        lab.await_armed()
    })
}

fn an_upgrade_completes_on_a_cluster_of_one() -> Result<()> {
    let lab = Lab::without_coroner(Spec::of(1))?;
    lab.install(&[])?;
    lab.await_unarmed("TooFewNodes")?;
    let old = [lab.agents()?, lab.aggregators()?].concat();

    lab.install(&[NEW_IMAGE])?;
    await_replaced(&lab, &old)?;
    eventually(|| lab.leader())?;
    lab.await_unarmed("TooFewNodes")
}

fn undisturbed_by_removal(remove: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    undisturbed_by(|lab, writers| {
        remove(lab)?;
        eventually(|| lab.nodes.iter().try_for_each(Node::check_no_coroner_process))?;
        check_writers_run_for(seconds(10), writers)
    })
}

fn uninstalling_pauses_no_writer_and_leaves_no_process() -> Result<()> {
    undisturbed_by_removal(|_| {
        Command::new("helm").args(["uninstall", "coroner", "--namespace=coroner"]).run().map(drop)
    })
}

fn no_writer_pauses_when_coroners_namespace_is_deleted() -> Result<()> {
    undisturbed_by_removal(|lab| lab.api.delete("/api/v1/namespaces/coroner"))
}
