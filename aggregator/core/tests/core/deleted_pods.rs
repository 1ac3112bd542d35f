//! A frozen pod that someone else deletes is killed, never thawed.

use coroner_core::*;
use coroner_protocol::{Cover, Posture, Probe, Transport, Treatment};

use crate::bench::{Bench, pod};

/// A node that has frozen `db-0` and `db-1`, which ask for an hour, during `seconds` of silence.
fn freeze_for(seconds: u64, prepare: impl FnOnce(&mut Bench)) -> Bench {
    let build_pod = |uid| PodFacts { release_after: Some("1h".into()), ..pod(uid, PodKind::Other) };
    let pods = vec![build_pod("db-0"), build_pod("db-1"), pod("agent-1", PodKind::Agent)];
    let mut bench = Bench { pods, inventory: vec!["db-0", "db-1", "agent-1"], ..Bench::new(3) };
    prepare(&mut bench);
    bench.run(3);
    bench.silent = 1;
    bench.run(seconds);
    assert_eq!(bench.get_treatment("db-0"), Treatment::Freeze);
    bench
}

/// Reconnects the node, and asserts that `db-0` is never thawed while `db-1` is.
fn assert_killed_on_return(bench: &mut Bench) {
    bench.silent = 0;
    for _ in 0..5 {
        bench.run(1);
        assert_ne!(bench.get_treatment("db-0"), Treatment::Thaw);
    }
    assert_eq!(["db-0", "db-1"].map(|uid| bench.get_treatment(uid)), [Treatment::Kill, Treatment::Thaw]);
}

#[test]
fn a_deleted_pod_is_killed_with_or_without_a_verdict() {
    for seconds in [5, 15] {
        let mut bench = freeze_for(seconds, |_| ());
        bench.pods.remove(0);
        assert_killed_on_return(&mut bench);
        assert_eq!(bench.reason(), Reason::ReleasedPodsRemain);
        bench.inventory.remove(0);
        bench.run(1);
        assert_eq!(bench.status.incident, None);
    }
}

#[test]
fn a_terminating_pod_is_killed_only_if_its_controller_has_replaced_it() {
    let mut bench = freeze_for(15, |bench| bench.pods[0].kind = PodKind::Job);
    bench.pods.iter_mut().for_each(|pod| pod.terminating = true);
    assert_killed_on_return(&mut bench);
}

#[test]
fn terms_that_were_stored_before_the_deletion_do_not_thaw_the_pod() {
    let mut bench = freeze_for(6, |_| ());
    bench.probe = Probe::Answered;
    bench.run(10);
    assert!(!bench.status.charter.as_ref().unwrap().terms.armed);
    bench.pods.remove(0);
    assert_killed_on_return(&mut bench);
}

#[test]
fn orders_by_annotation_condemn_a_deleted_pod_once_a_live_list_shows_it() {
    let mut bench = freeze_for(15, |_| ());
    bench.pods.remove(0);
    (bench.probe, bench.skips_pods) = (Probe::Answered, true);
    assert_eq!(bench.run(2), []);
    assert!(bench.consider(|case| case.needs_live_pods()));
    bench.skips_pods = false;
    let steps = bench.run(1);
    assert!(matches!(&steps[..], [Step::Notify(_, orders)] if orders.deleted == ["db-0".into()].into()), "{steps:?}");
}

#[test]
fn no_thaw_is_issued_from_the_watch_alone() {
    let mut bench = Bench { silent: 0, skips_pods: true, ..freeze_for(15, |_| ()) };
    bench.run(10);
    assert_eq!(bench.guard.lease.posture(), Posture::Fenced);
    assert!(bench.consider(|case| case.needs_live_pods()));
}

#[test]
fn a_deleted_pods_gated_volume_is_never_written_again_unless_it_stayed_attached() {
    let gate = Cover::Gate(Transport::Iscsi);
    let attach =
        |is_single_writer| vec![Attachment { volume: "pv".into(), in_use: true, unique_name: None, is_single_writer }];
    for (cover, attachments, is_abandoned) in [
        (gate.clone(), vec![], true),
        (gate.clone(), attach(false), true),
        (gate, attach(true), false),
        (Cover::Local, vec![], false),
    ] {
        let mut bench =
            freeze_for(15, |bench| bench.coverage.volumes = [("db-0".into(), [("pv".into(), cover)].into())].into());
        bench.attachments = attachments;
        bench.pods.remove(0);
        assert_killed_on_return(&mut bench);
        assert_eq!(bench.guard.directive().is_abandoned(), is_abandoned);
    }
}

#[test]
fn the_last_orders_of_an_uninstall_condemn_a_deleted_pod() {
    let volumes = [("db-0".into(), [("pv".into(), Cover::Gate(Transport::Nfs))].into())].into();
    let mut bench = freeze_for(15, |bench| bench.coverage.volumes = volumes);
    let remaining: Vec<_> = bench.pods[1..].iter().map(|pod| pod.id.clone()).collect();
    let handover = hand_over(&bench.names[0], &bench.status, Some(&bench.node.as_ref().unwrap().profile), &remaining);
    assert_eq!(handover.leftovers[0], Leftover::RebootNeeded { taints: vec![] });
    bench.guard.obey(&handover.last_orders.unwrap(), bench.now);
    assert_eq!(["db-0", "db-1"].map(|uid| bench.get_treatment(uid)), [Treatment::Kill, Treatment::Thaw]);
    assert!(bench.guard.directive().is_abandoned());
}
