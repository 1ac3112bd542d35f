use std::time::Duration;

use coroner_core::*;

use crate::bench::{Bench, node, outline, pod, volume};

/// A labelled and cordoned node whose Node has been deleted, and whose agent is heard again.
fn removed() -> Bench {
    let mut bench = Bench::new(3);
    bench.settings.delete_cordoned_node_after = Delay::After(Duration::ZERO);
    bench.profile().labels.insert("rack".into(), "7".into());
    bench.profile().cordoned = true;
    assert!(bench.kill().contains(&Step::DeleteNode));
    Bench { node: None, silent: 0, ..bench }
}

#[test]
fn a_kubelet_that_never_stopped_gets_its_node_back_still_tainted() {
    let steps = removed().run(1);
    let [Step::Recreate(profile)] = &steps[..] else { panic!("{steps:?}") };
    assert!(profile.labels.contains_key("rack") && profile.has_taint(DEAD_TAINT));
}

#[test]
fn only_the_same_machine_gets_its_labels_and_cordon_back() {
    let [mut same, mut other] = [(); 2].map(|()| Bench { node: Some(node("second", "boot")), ..removed() });
    let steps = same.run(1);
    let [Step::Amend(profile)] = &steps[..] else { panic!("{steps:?}") };
    assert!(profile.labels.contains_key("rack") && profile.cordoned);
    other.profile().system_uuid = "another".into();
    assert_eq!(other.run(1), []);
}

#[test]
fn the_taint_stays_until_the_released_pods_are_gone() {
    let mut bench = Bench { pods: vec![pod("db-0", PodKind::Other)], inventory: vec!["db-0"], ..Bench::new(3) };
    bench.kill();
    bench.profile().taints.push(Taint::ours(DEAD_TAINT));
    bench.silent = 0;
    assert_eq!(outline(&bench.run(5)), ["Finish"]);
    bench.pods.clear();
    assert_eq!((bench.run(5), bench.reason()), (vec![], Reason::ReleasedPodsRemain));
    bench.inventory.clear();
    let steps = bench.run(1);
    assert!(matches!(&steps[..], [Step::Amend(profile)] if profile.taints.is_empty()), "{steps:?}");
}

#[test]
fn a_node_whose_network_volumes_were_taken_stays_out_of_service_until_it_reboots() {
    let database = PodFacts { volumes: vec![volume(true)], ..pod("db-0", PodKind::Other) };
    let mut bench = Bench { pods: vec![database], ..Bench::new(3) };
    bench.kill();
    bench.confirm();
    bench.run(1);
    let mut bench = Bench { pods: Vec::new(), silent: 0, ..bench };
    bench.run(30);
    assert_eq!(bench.reason(), Reason::RebootNeeded);
    bench.reboot("second");
    bench.run(1);
    assert_eq!((bench.status.incident, bench.status.history.len()), (None, 1));
}
