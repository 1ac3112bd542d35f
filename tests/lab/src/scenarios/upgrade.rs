//! `helm upgrade` from the previous release, which `make test-upgrade` builds from git history.

use anyhow::{Context, Result, ensure};

use super::{
    FAILOVER, check_calm, check_writers_run_for, never_twice::pulled_cable, own_failures::await_replaced, scenarios,
};
use crate::cluster::Spec;
use crate::host::command::{Run, script};
use crate::host::in_checkout;
use crate::host::sandbox::file;
use crate::lab::{Lab, Workload};
use crate::wait::{eventually, seconds};

scenarios![
    old_agents_fail_over_under_new_aggregators,
    new_agents_fail_over_under_old_aggregators,
    no_writer_pauses_in_an_upgrade_or_in_its_rollback,
];

const OLD: &str = "coroner:previous";
const NEW: &str = "coroner:dev";

fn previous_release() -> Result<Lab> {
    let lab = Lab::without_coroner(Spec::of(4))?;
    lab.import_image(&in_checkout("target/previous/coroner.tar")).context("run `make test-upgrade`")?;
    // Both releases have the same CRD, so a renamed column is what shows that an upgrade replaces it.
    let chart = file("previous-chart");
    script(r#"cp -r "$0" "$1"; sed -i 's/{name: Code,/{name: Outdated,/' "$1/templates/crd.yaml""#)
        .args([&in_checkout("target/previous/source/deploy/chart"), &chart])
        .run()?;
    lab.install_chart(&chart, &["image.tag=previous"])?;
    lab.await_armed()?;
    Ok(lab)
}

fn kubectl(arguments: &str) -> Result<String> {
    script(&format!("kubectl --namespace=coroner {arguments}")).run()
}

/// Every pod of the component has this image.
fn check_runs(component: &str, image: &str) -> Result<()> {
    let images =
        kubectl(&format!("get pods -l app.kubernetes.io/component={component} -o jsonpath={{..spec..image}}"))?;
    ensure!(images.split(' ').all(|it| it == image), "the {component}s run {images}");
    Ok(())
}

/// Upgrades with one component held back by `patch`, fails a node over, and then lets the upgrade finish.
///
/// `values` is Helm's flag for the old values. With `--reuse-values`, what is new has no defaults.
fn fails_over_half_way(
    held: &str,
    upgraded: &str,
    object: &str,
    patch: &str,
    unpatch: &str,
    values: &str,
) -> Result<()> {
    let lab = previous_release()?;
    let writers = lab.start_writers()?;
    kubectl(&format!("patch {object} --patch '{patch}'"))?;
    let chart = in_checkout("deploy/chart");
    script(r#"helm upgrade coroner "$0" --namespace=coroner "$1" --set image.tag=dev"#).arg(chart).arg(values).run()?;
    eventually(|| check_runs(upgraded, NEW))?;
    check_calm(&lab, &writers)?;
    lab.await_armed()?;
    check_runs(held, OLD)?;

    let node = lab.plain_node()?;
    pulled_cable(&lab, node, FAILOVER)?;
    kubectl(&format!("patch {object} --patch '{unpatch}'"))?;
    eventually(|| check_runs(held, NEW))?;
    let others: Vec<Workload> = writers.into_iter().filter(|writer| writer.node.name != node.name).collect();
    check_writers_run_for(seconds(10), &others)?;
    lab.await_armed()
}

fn old_agents_fail_over_under_new_aggregators() -> Result<()> {
    let strategy = |name| format!(r#"{{"spec": {{"updateStrategy": {{"type": "{name}"}}}}}}"#);
    fails_over_half_way(
        "agent",
        "aggregator",
        "ds/coroner-agent",
        &strategy("OnDelete"),
        &strategy("RollingUpdate"),
        "--reuse-values",
    )
}

fn new_agents_fail_over_under_old_aggregators() -> Result<()> {
    let paused = |value| format!(r#"{{"spec": {{"paused": {value}}}}}"#);
    fails_over_half_way(
        "aggregator",
        "agent",
        "deployment/coroner-aggregator",
        &paused(true),
        &paused(false),
        "--reset-then-reuse-values",
    )
}

fn no_writer_pauses_in_an_upgrade_or_in_its_rollback() -> Result<()> {
    let lab = previous_release()?;
    let writers = lab.start_writers()?;
    let has_new_column = || anyhow::Ok(kubectl("get noderecords")?.contains("CODE"));
    let undisturbed_by = |change: &dyn Fn() -> Result<()>| {
        let old = [lab.agents()?, lab.aggregators()?].concat();
        change()?;
        await_replaced(&lab, &old)?;
        check_calm(&lab, &writers)?;
        lab.await_armed()
    };
    ensure!(!has_new_column()?, "the old CRD cannot be told from the new");
    undisturbed_by(&|| lab.install(&[]))?;
    ensure!(has_new_column()?, "the CRD was not upgraded");
    undisturbed_by(&|| script("helm rollback coroner --namespace=coroner").run().map(drop))?;
    check_runs("agent", OLD).and(check_runs("aggregator", OLD))
}
