//! Which of the pods that stay on a dead node leave their Services.

use coroner_core::{PodKind::*, *};

use crate::bench::{Bench, pod};

fn build_tied_pod(uid: &str, kind: PodKind) -> PodFacts {
    PodFacts { readiness: Readiness::Ready, is_tied_to_node: true, ..pod(uid, kind) }
}

fn list_marked(steps: &[Step]) -> Vec<(bool, &str)> {
    let marks = steps.iter().filter_map(|step| match step {
        Step::MarkReady(pods) => Some((true, pods)),
        Step::MarkNotReady(pods) => Some((false, pods)),
        _ => None,
    });
    marks.flat_map(|(is_ready, pods)| pods.iter().map(move |pod| (is_ready, pod.uid.as_str()))).collect()
}

#[test]
fn a_waiting_pod_is_marked_not_ready_once_unless_it_asked_for_its_delay() {
    let annotated = PodFacts { release_after: Some("1h".into()), ..build_tied_pod("web-2", Replica) };
    let pods = vec![build_tied_pod("web-1", Replica), annotated, build_tied_pod("logs-1", Daemon)];
    let mut bench = Bench { pods, ..Bench::new(3) };
    assert_eq!(list_marked(&bench.kill()), [(false, "web-1"), (false, "logs-1")]);
    bench.pods[0].readiness = Readiness::Withdrawn;
    assert_eq!(list_marked(&bench.run(1)), [(false, "logs-1")]);
}

#[test]
fn a_stateful_pod_is_marked_not_ready_only_with_proof_that_it_is_frozen() {
    for (node_count, expected) in [(3, &[(false, "db-0")][..]), (2, &[])] {
        let mut bench = Bench { pods: vec![build_tied_pod("db-0", Other)], ..Bench::new(node_count) };
        assert_eq!(list_marked(&bench.kill()), expected);
        assert_eq!(bench.status.phase, Phase::Dead);
    }
}

#[test]
fn readiness_is_restored_when_the_same_boot_returns() {
    for (has_rebooted, expected) in [(false, &[(true, "web-1")][..]), (true, &[])] {
        let pods = vec![build_tied_pod("web-1", Replica), build_tied_pod("web-2", Replica)];
        let mut bench = Bench { pods, ..Bench::new(3) };
        bench.kill();
        (bench.pods[0].readiness, bench.pods[1].readiness) = (Readiness::Withdrawn, Readiness::NotReady);
        if has_rebooted {
            bench.reboot("second");
        }
        bench.silent = 0;
        assert_eq!(list_marked(&bench.run(1)), expected);
    }
}
