//! Which pods wait before their release, for how long, and when they are frozen.

use std::time::Duration;

use coroner_core::{DelayCause as Cause, PodKind::*, *};
use coroner_protocol::{Incarnation, Treatment, Witness};

use crate::bench::{Bench, outline, pod};

const fn after(seconds: u64) -> Delay {
    Delay::After(Duration::from_secs(seconds))
}

/// With the toleration that Kubernetes adds by default.
fn build_pod(uid: &str, kind: PodKind) -> PodFacts {
    PodFacts { tolerates_unreachable: Some(after(300)), ..pod(uid, kind) }
}

/// A healthy node whose witnesses know of `pods`.
fn start_with(pods: impl Into<Vec<PodFacts>>) -> Bench {
    let mut bench = Bench { pods: pods.into(), ..Bench::new(3) };
    bench.run(3);
    bench
}

fn get_delay(pod: &PodFacts) -> Option<(Delay, Cause)> {
    pod.get_release_delay(&Settings::default()).map(|delay| (delay.wait, delay.cause))
}

fn count_released(bench: &Bench) -> usize {
    bench.status.incident.as_ref().map_or(0, |incident| incident.released.len())
}

#[test]
fn a_pod_is_node_bound_if_its_release_gains_nothing_or_discards_work() {
    for (kind, is_tied_to_node, expected) in [
        (Bare, false, Some(Cause::NoOwner)),
        (Job, false, Some(Cause::JobFailure)),
        (DisruptibleJob, false, None),
        (DisruptibleJob, true, Some(Cause::NodeAffinity)),
        (Replica, false, None),
        (Replica, true, Some(Cause::NodeAffinity)),
        (Other, false, None),
        (Other, true, Some(Cause::NodeAffinity)),
        (Daemon, true, None),
        (Mirror, true, None),
        (Agent, true, None),
        (Aggregator, true, None),
    ] {
        let pod = PodFacts { is_tied_to_node, ..build_pod("a-pod", kind) };
        assert_eq!(get_delay(&pod), expected.map(|cause| (after(300), cause)), "{kind:?}, tied: {is_tied_to_node}");
    }
}

#[test]
fn a_release_waits_for_the_longer_of_a_capped_annotation_and_an_unusual_toleration() {
    for (kind, annotation, toleration, expected) in [
        (Other, None, Some(after(300)), None),
        (Other, None, Some(after(7_200)), Some((after(7_200), Cause::Toleration))),
        (Other, Some("90s"), None, Some((after(90), Cause::Annotation))),
        (Other, Some("90s"), Some(after(301)), Some((after(301), Cause::Toleration))),
        (Other, Some("2h"), None, Some((after(3_600), Cause::Annotation))),
        (Other, Some("soon"), None, Some((after(3_600), Cause::Annotation))),
        (Other, Some("18446744073709551615s 1000ms"), None, Some((after(3_600), Cause::Annotation))),
        (Other, Some("1844674407 3709551615s 1000ms"), None, Some((after(3_600), Cause::Annotation))),
        (Other, None, Some(Delay::Never), Some((Delay::Never, Cause::Toleration))),
        (Bare, None, Some(Delay::Never), Some((Delay::Never, Cause::Toleration))),
        (Daemon, None, Some(Delay::Never), None),
        (Mirror, None, Some(Delay::Never), None),
        (Bare, Some("0s"), Some(Delay::Never), None),
    ] {
        let (release_after, tolerates_unreachable) = (annotation.map(Into::into), toleration);
        let pod = PodFacts { release_after, tolerates_unreachable, ..pod("a-pod", kind) };
        assert_eq!(get_delay(&pod), expected, "{kind:?} with {annotation:?} and {toleration:?}");
    }
}

#[test]
fn a_short_outage_neither_releases_nor_freezes_a_node_bound_pod() {
    let pinned = PodFacts { is_tied_to_node: true, ..build_pod("pinned-1", RecreatedReplica) };
    let mut bench = start_with([build_pod("bare-1", Bare), build_pod("job-1", Job), pinned]);
    bench.silent = 1;
    bench.run(280);
    assert_eq!((bench.status.phase, count_released(&bench)), (Phase::Dead, 0));
    assert_eq!(["bare-1", "job-1", "pinned-1"].map(|uid| bench.get_treatment(uid)), [Treatment::Leave; 3]);
    bench.silent = 0;
    bench.run(5);
    assert_eq!((bench.status.incident, bench.status.history[0].pods_released), (None, 0));
}

#[test]
fn a_node_bound_pod_is_frozen_before_its_release_which_comes_as_forecast() {
    let mut bench = start_with([build_pod("bare-1", Bare)]);
    let Protection::Released { within, delay: Some(delay), .. } = bench.forecast() else { panic!("no delay") };
    assert!(delay.message.contains("5m") && delay.message.contains("no controller"), "{}", delay.message);
    bench.silent = 1;
    bench.run(299);
    assert_eq!((bench.get_treatment("bare-1"), bench.held()), (Treatment::Freeze, vec![delay.reason]));
    assert_eq!(outline(&bench.run(1)), ["Taint", "bare-1 Freeze"]);
    assert!((300..310).contains(&within.as_secs()), "{within:?}");
}

#[test]
fn a_stateful_pod_is_frozen_at_the_lease_whatever_its_delay() {
    let tied = PodFacts { is_tied_to_node: true, ..build_pod("db-0", Other) };
    let annotated = PodFacts { release_after: Some("10m".into()), ..build_pod("db-1", Other) };
    let mut bench = start_with([tied, annotated]);
    assert_eq!(bench.kill(), [Step::Taint]);
    assert_eq!(["db-0", "db-1"].map(|uid| bench.get_treatment(uid)), [Treatment::Freeze; 2]);
}

#[test]
fn a_jobs_pod_is_frozen_before_kubernetes_evicts_and_replaces_it() {
    let mut bench = start_with([PodFacts { tolerates_unreachable: Some(after(60)), ..pod("job-1", Job) }]);
    bench.kill();
    assert_eq!(bench.get_treatment("job-1"), Treatment::Leave);
    bench.run(45);
    assert_eq!((bench.get_treatment("job-1"), count_released(&bench)), (Treatment::Freeze, 0));
}

#[test]
fn a_delay_that_is_shortened_during_the_outage_still_waits_for_the_freeze() {
    let mut bench = start_with([build_pod("bare-1", Bare)]);
    bench.kill();
    bench.settings.node_bound_release_after = Delay::ZERO;
    // The leader's own clock must do.
    bench.witnesses.fill(Witness::new(Incarnation(2), bench.now));
    while bench.get_treatment("bare-1") != Treatment::Freeze {
        bench.run(1);
        assert!(matches!(bench.held()[..], [Reason::AwaitingFreeze { .. }]), "{:?}", bench.held());
    }
    assert_eq!(outline(&bench.run(20)), ["Taint", "bare-1 Freeze"]);
}

#[test]
fn a_zero_delay_releases_node_bound_pods_at_the_verdict() {
    let mut bench = Bench { pods: vec![build_pod("bare-1", Bare), build_pod("job-1", Job)], ..Bench::new(3) };
    bench.settings.node_bound_release_after = Delay::ZERO;
    bench.run(3);
    assert_eq!(outline(&bench.kill()), ["Taint", "bare-1 Freeze, job-1 Freeze"]);
}

#[test]
fn a_confirmation_ends_every_delay_but_a_finite_one_that_the_pod_asks_for() {
    let tolerant = PodFacts { tolerates_unreachable: Some(Delay::Never), ..pod("db-0", Other) };
    let annotated = PodFacts { release_after: Some("1h".into()), ..pod("db-1", Other) };
    let mut bench = start_with([tolerant, build_pod("bare-1", Bare), annotated]);
    let Protection::Held(forecast) = bench.forecast() else { panic!("it would be released") };
    assert!(forecast.message.contains("tolerates"), "{}", forecast.message);
    bench.kill();
    assert_eq!(bench.held()[0], forecast.reason);
    bench.confirm();
    assert_eq!(outline(&bench.run(3_000)), ["Taint", "db-0 Confirmation, bare-1 Confirmation"]);
    assert_eq!(bench.held(), [Reason::ReleaseDelayed { wait: after(3_600), cause: Some(Cause::Annotation) }]);
}

#[test]
fn an_unlimited_toleration_does_not_keep_a_pod_that_has_not_started() {
    let pending =
        PodFacts { tolerates_unreachable: Some(Delay::Never), stage: Stage::Pending, ..pod("web-1", Replica) };
    assert_eq!(get_delay(&pending), None);
}

#[test]
fn a_nodes_own_services_stay_until_its_last_workload_goes() {
    let pods = [pod("csi-1", Daemon), pod("etcd-1", Mirror), pod("agent-1", Agent), pod("web-1", Replica)];
    let mut bench = start_with([&pods[..], &[build_pod("bare-1", Bare)]].concat());
    let Protection::Released { within, delay: Some(delay), .. } = bench.forecast() else { panic!("no delay") };
    assert!(within.as_secs() >= 300 && delay.reason == Reason::WorkloadsRemain, "{within:?} {delay:?}");

    assert_eq!(outline(&bench.kill()), ["Taint", "web-1 Verdict"]);
    assert_eq!(bench.held()[1..], [Reason::WorkloadsRemain, Reason::WorkloadsRemain]);
    let last = ["Taint", "web-1 Verdict, bare-1 Freeze", "csi-1 Verdict, etcd-1 Verdict", "agent-1 Verdict"];
    assert_eq!(outline(&bench.run(290)), last);
}

#[test]
fn a_finished_pod_keeps_no_service() {
    let finished = PodFacts { stage: Stage::Finished, ..build_pod("job-1", Job) };
    assert_eq!(outline(&start_with([pod("csi-1", Daemon), finished]).kill()), ["Taint", "csi-1 Verdict"]);
}
