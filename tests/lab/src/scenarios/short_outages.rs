//! A short outage destroys no pod that cannot start on another node.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{UNTIL_CLASSES_ARE_KNOWN, check_all, check_writers_run_for, scenarios};
use crate::cluster::{Fault, Node, Spec, shared_disk};
use crate::host::command::Run;
use crate::lab::{Kind, Lab, Postgres, Volume, Workload};
use crate::wait::{eventually, seconds, throughout, wait_with_invariant, within};

scenarios![
    postgres_on_a_local_volume_serves_through_its_service_whenever_a_flapping_link_is_up,
    a_20_s_outage_deletes_no_node_bound_pod_and_pauses_only_stateful_set_pods,
    explain_and_the_api_forecast_each_delay_with_its_cause,
];

const OUTAGE: Duration = seconds(20);
const FLAP_INTERVAL: Duration = seconds(8);
const FLAP_COUNT: usize = 5;
/// The upper bound on the time from link-up to the first successful query, on a saturated machine.
const RECOVERY_TIMEOUT: Duration = seconds(15);

/// One workload for each cause of a delay, all on one node.
struct DelayedWorkloads<'a> {
    bare: Workload<'a>,
    job: Workload<'a>,
    pinned: Workload<'a>,
    on_local_volume: Workload<'a>,
    tolerating: Workload<'a>,
}

impl<'a> DelayedWorkloads<'a> {
    fn start(lab: &'a Lab, node: &'a Node) -> Result<Self> {
        let volume = Volume::local(lab, node, &shared_disk())?;
        let toleration = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"});
        let [bare, job, pinned, on_local_volume, tolerating] = lab.start([
            Kind::Pod.on(node),
            Kind::Job.on(node).without_failure_policy(),
            Kind::Deployment.on(node).with_node_selector(),
            Kind::StatefulSet.on(node).claiming(volume.name),
            Kind::StatefulSet.on(node).with("tolerations", json!([toleration])),
        ])?;
        Ok(Self { bare, job, pinned, on_local_volume, tolerating })
    }

    /// Each workload, with the expected `reason.cause` of its delay.
    fn list_causes(&self) -> [(&Workload<'a>, &'static str); 5] {
        [
            (&self.bare, "NoOwner"),
            (&self.job, "JobFailure"),
            (&self.pinned, "NodeAffinity"),
            (&self.on_local_volume, "NodeAffinity"),
            (&self.tolerating, "Toleration"),
        ]
    }
}

fn a_20_s_outage_deletes_no_node_bound_pod_and_pauses_only_stateful_set_pods() -> Result<()> {
    let lab = Lab::armed(Spec::of(5), &[])?;
    let node = lab.plain_node()?;
    let delayed = DelayedWorkloads::start(&lab, node)?;
    let DelayedWorkloads { bare, job, pinned, on_local_volume, tolerating } = &delayed;
    let others = lab.start([Kind::DaemonSet.on(node), Kind::StatefulSet.on(node)])?;
    let [daemon_set, movable] = &others;
    let (never_frozen, frozen) = ([bare, job, pinned, daemon_set], [on_local_volume, tolerating]);
    check_writers_run_for(2 * UNTIL_CLASSES_ARE_KNOWN, &others)?;

    let cut_at = Instant::now();
    lab.break_network(&[Fault::Unplugged(node)])?;
    eventually(|| movable.check_released())?;
    println!("    the movable StatefulSet pod was released after {:.1?}", cut_at.elapsed());
    within(seconds(10), || {
        check_all(delayed.list_causes().map(|(workload, cause)| lab.check_delayed(workload, cause)))?;
        [bare, job, pinned, on_local_volume].into_iter().try_for_each(Workload::check_not_ready)
    })?;
    // Kubernetes marks no pod while the Node is Ready, so these conditions are Coroner's.
    ensure!(lab.object(node)?.is_ready(), "{} became NotReady during an outage of {:.1?}", node.name, cut_at.elapsed());
    tolerating.check_ready()?;
    for workload in frozen {
        workload.freezer()?.with_context(|| format!("{} was not frozen at the lease", workload.name))?;
    }
    throughout(OUTAGE.saturating_sub(cut_at.elapsed()), || {
        never_frozen.into_iter().try_for_each(Workload::check_never_paused)
    })?;

    // The kubelet stays disconnected, so only the leader can restore the Ready conditions.
    lab.replace_faults(&[Fault::CutFromApi(node)])?;
    within(RECOVERY_TIMEOUT, || [bare, job, pinned].into_iter().try_for_each(Workload::check_ready))?;
    lab.mend_network()?;
    eventually(|| lab.check_back(node))?;
    for workload in never_frozen.into_iter().chain(frozen) {
        eventually(|| workload.check_untouched().and(workload.check_ready()).and(workload.check_writing()))?;
        let pod_count = lab.pods_of(&workload.name)?.len();
        ensure!(pod_count == 1, "{} has {pod_count} pods, expected 1", workload.name);
    }
    never_frozen.into_iter().try_for_each(Workload::check_never_paused)?;
    job.check_job_not_charged()?;
    eventually(|| movable.check_replaced().and(movable.check_processes_gone()))?;
    movable.ledger()?.check_never_twice()
}

fn explain_and_the_api_forecast_each_delay_with_its_cause() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let (node, token) = (lab.plain_node()?, lab.viewer_token()?);
    let delayed = DelayedWorkloads::start(&lab, node)?;
    let annotated = Kind::Pod.on(node).annotated("coroner.dev/release-after", "7m");
    let [annotated, movable_job, movable] = lab.start([annotated, Kind::Job.on(node), Kind::StatefulSet.on(node)])?;
    let get_protection = |workload: &Workload| {
        let path = format!("/api/v1/pods/default/{}", workload.pod.metadata.name);
        anyhow::Ok(lab.ask(&lab.leader()?, &path, Some(&token))?.json::<Value>()?["protection"].take())
    };
    let check_forecast = |(workload, cause): (&Workload, &str)| {
        let (protection, pod_name) = (get_protection(workload)?, &workload.pod.metadata.name);
        // A pod that is never released is forecast as held, so its explanation is the protection itself.
        let (explanation, wait) = match cause {
            "Toleration" => (&protection, "never"),
            "Annotation" => (&protection["delay"], "7m"),
            _ => (&protection["delay"], "5m"),
        };
        let expected = json!({"code": "ReleaseDelayed", "cause": cause, "wait": wait});
        ensure!(explanation["reason"] == expected, "the protection of {pod_name} is {protection}, expected {expected}");
        let message = explanation["message"].as_str().context("the explanation has no message")?;
        for subject in [pod_name, &node.name] {
            let output = lab.coroner(&["explain", subject]).run()?;
            ensure!(output.contains(message), "`explain {subject}` lacks `{message}`:\n{output}");
        }
        Ok(())
    };

    let expected_causes = || delayed.list_causes().into_iter().chain([(&annotated, "Annotation")]);
    within(seconds(30), || check_all(expected_causes().map(check_forecast)))?;
    for workload in [&movable_job, &movable] {
        let protection = get_protection(workload)?;
        let is_immediate = protection["proof"] == "Freeze" && protection["delay"].is_null();
        ensure!(is_immediate, "the protection of {} is {protection}, expected Freeze with no delay", workload.name);
    }
    Ok(())
}

fn postgres_on_a_local_volume_serves_through_its_service_whenever_a_flapping_link_is_up() -> Result<()> {
    let lab = Lab::armed(Spec::of(5), &[])?;
    let (node, client) = (lab.plain_node()?, lab.host_of(&lab.leader()?)?);
    let postgres = Postgres::start(&lab, node)?;
    let get_start_time = || postgres.run_query(client, "SELECT pg_postmaster_start_time()");
    let start_time = eventually(get_start_time)?;
    postgres.run_query(client, "CREATE TABLE writes (flap_index integer)")?;

    for flap_index in 0..FLAP_COUNT {
        lab.break_network(&[Fault::Unplugged(node)])?;
        std::thread::sleep(FLAP_INTERVAL);
        // Whether 8 s gives a verdict depends on the kubelet's renewal cycle, so the last outage lasts until one.
        if flap_index == FLAP_COUNT - 1 {
            wait_with_invariant(|| postgres.workload.check_untouched(), || postgres.workload.check_not_ready())?;
        }
        lab.mend_network()?;
        let link_up_at = Instant::now();
        let insert_row = || postgres.run_query(client, &format!("INSERT INTO writes VALUES ({flap_index})")).map(drop);
        within(RECOVERY_TIMEOUT, insert_row)
            .with_context(|| format!("no query succeeded after outage {flap_index}"))?;
        println!("    outage {flap_index}: the first query succeeded {:.1?} after link-up", link_up_at.elapsed());
        throughout(FLAP_INTERVAL.saturating_sub(link_up_at.elapsed()), insert_row)
            .with_context(|| format!("a query failed while the link was up, after outage {flap_index}"))?;
        postgres.workload.check_untouched()?;
    }

    ensure!(get_start_time()? == start_time, "the server that started at {start_time} was restarted");
    let stored_count = postgres.run_query(client, "SELECT count(DISTINCT flap_index) FROM writes")?;
    ensure!(stored_count == FLAP_COUNT.to_string(), "the rows of {stored_count} of {FLAP_COUNT} intervals are stored");
    Ok(())
}
