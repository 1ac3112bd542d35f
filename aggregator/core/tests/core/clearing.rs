use std::time::Duration;

use coroner_core::*;

use crate::bench::{Bench, build_attachment, outline, pod, volume};

fn with_pods(pods: impl Into<Vec<PodFacts>>) -> Bench {
    Bench { pods: pods.into(), ..Bench::new(3) }
}

#[test]
fn the_taint_comes_first_then_the_workloads_then_the_agent_then_the_volumes() {
    let mut bench =
        with_pods([pod("agent-1", PodKind::Agent), pod("db-0", PodKind::Other), pod("web-1", PodKind::Replica)]);
    bench.attachments = vec![build_attachment("pv", false)];
    assert_eq!(outline(&bench.kill()), ["Taint", "db-0 Freeze, web-1 Verdict", "agent-1 Verdict", "FreeVolumes"]);
    assert_eq!(bench.reason(), Reason::Releasing);
}

#[test]
fn a_pod_with_a_network_volume_holds_the_agent_and_the_volumes_until_it_is_confirmed_dead() {
    let database = PodFacts { volumes: vec![volume(true)], ..pod("db-0", PodKind::Other) };
    let mut bench = with_pods([pod("agent-1", PodKind::Agent), database]);
    bench.attachments = vec![build_attachment("pv", true)];
    assert_eq!(bench.kill(), [Step::Taint]);
    assert!(matches!(&bench.held()[..], [Reason::NetworkVolume { volume, .. }] if volume == "pv"));
    bench.confirm();
    assert_eq!(outline(&bench.run(1)), ["Taint", "db-0 Confirmation", "agent-1 Verdict", "FreeVolumes"]);
}

#[test]
fn a_confirmation_made_in_advance_confirms_nothing() {
    let mut bench = Bench { pods: vec![pod("db-0", PodKind::Other)], ..Bench::new(2) };
    bench.spec.confirmed_dead = Some(1);
    bench.kill();
    assert_eq!(bench.held(), [Reason::Unarmed]);
}

#[test]
fn a_pod_that_asks_for_a_delay_is_held_for_that_long() {
    let mut bench = with_pods([PodFacts { release_after: Some("1m".into()), ..pod("web-1", PodKind::Replica) }]);
    bench.kill();
    assert_eq!(bench.run(44), [Step::Taint]);
    assert_eq!(outline(&bench.run(1)), ["Taint", "web-1 Verdict"]);
}

#[test]
fn a_daemon_pod_that_is_made_again_is_not_chased_until_the_node_is_gone() {
    let owner =
        Owner { api_version: "apps/v1".into(), kind: "DaemonSet".into(), name: "logs".into(), uid: "logs".into() };
    let daemon =
        |uid, stage| PodFacts { owner: Some(owner.clone()), ignores_taint: true, stage, ..pod(uid, PodKind::Daemon) };
    let mut bench = with_pods([daemon("logs-1", Stage::Started)]);
    assert_eq!(outline(&bench.kill()), ["Taint", "logs-1 Verdict"]);
    bench.pods = vec![daemon("logs-2", Stage::Pending)];
    assert_eq!(bench.run(1), [Step::Taint]);
    bench.node = None;
    assert_eq!(outline(&bench.run(1)), ["logs-2 Verdict"]);
}

#[test]
fn a_node_is_deleted_after_its_delay_and_a_cordoned_one_after_a_longer_one() {
    for (cordoned, wait) in [(false, 60), (true, 120)] {
        let mut bench = Bench::new(3);
        bench.settings.delete_node_after = Delay::After(Duration::from_secs(60));
        bench.settings.delete_cordoned_node_after = Delay::After(Duration::from_secs(120));
        bench.profile().cordoned = cordoned;
        bench.kill();
        assert_eq!(bench.run(wait - 10), [Step::Taint]);
        assert_eq!(bench.run(10), [Step::Taint, Step::DeleteNode]);
    }
}

#[test]
fn control_plane_nodes_and_nodes_with_local_volumes_are_kept_until_they_are_retired() {
    let [mut server, mut storage] = [(); 2].map(|()| Bench::new(3));
    server.profile().labels.insert("node-role.kubernetes.io/etcd".into(), "true".into());
    storage.node.as_mut().unwrap().local_volume = Some("pv".into());
    for (mut bench, reason) in [(server, Reason::ControlPlane), (storage, Reason::LocalVolume { volume: "pv".into() })]
    {
        bench.settings.delete_node_after = Delay::After(Duration::ZERO);
        assert_eq!((bench.kill(), bench.reason()), (vec![Step::Taint], reason));
        bench.spec.retired = Some(1);
        assert_eq!(bench.run(1), [Step::Taint, Step::DeleteNode]);
    }
}

#[test]
fn a_freeze_proves_nothing_about_a_pod_that_may_have_run_again_after_a_reboot() {
    let mut bench = with_pods([pod("db-0", PodKind::Other)]);
    assert_eq!(outline(&bench.kill()), ["Taint", "db-0 Freeze"]);
    bench.reboot("second");
    assert_eq!(bench.run(30), [Step::Taint]);
    assert_eq!(bench.held(), [Reason::Unarmed]);
}
