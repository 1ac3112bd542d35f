//! Which attachments are freed, by what means, and whether the node must then reboot.

use coroner_core::*;
use coroner_protocol::{Cover, Transport};

use crate::bench::{Bench, build_attachment, outline, pod, volume};

/// Adds a pod whose one volume, `uid`, is attached and reported as `cover`.
fn add_pod(bench: &mut Bench, uid: &str, kind: PodKind, cover: Option<Cover>) {
    bench.pods.push(PodFacts { volumes: vec![Volume { name: uid.into(), ..volume(true) }], ..pod(uid, kind) });
    bench.attachments.push(build_attachment(uid, true));
    bench.coverage.volumes.insert(uid.into(), cover.map(|cover| (uid.into(), cover)).into_iter().collect());
    bench.run(2);
}

fn needs_reboot(bench: &Bench) -> bool {
    bench.status.incident.as_ref().is_some_and(|incident| incident.tainted_boot.is_some())
}

#[test]
fn a_held_pod_keeps_only_its_own_volume_and_the_taint_comes_last() {
    let gate = Some(Cover::Gate(Transport::Iscsi));
    for (cover, is_tied_to_node) in [(None, false), (gate.clone(), true)] {
        let mut bench = Bench::new(3);
        add_pod(&mut bench, "db-0", PodKind::Other, gate.clone());
        add_pod(&mut bench, "db-1", PodKind::Other, cover);
        bench.pods[1].is_tied_to_node = is_tied_to_node;
        let steps = bench.kill();
        assert_eq!(outline(&steps), ["Taint", "db-0 Gate", "DetachVolumes"]);
        assert_eq!(steps[2], Step::DetachVolumes(vec!["csi^db-0".into()]));
        assert!(needs_reboot(&bench));
        bench.confirm();
        assert_eq!(outline(&bench.run(1)), ["Taint", "db-0 Gate, db-1 Confirmation", "FreeVolumes"]);
    }
}

#[test]
fn a_volume_that_no_released_pod_accounts_for_delays_no_other() {
    let mut bench = Bench::new(3);
    add_pod(&mut bench, "db-0", PodKind::Other, Some(Cover::Gate(Transport::Iscsi)));
    bench.attachments.push(build_attachment("stray", true));
    bench.kill();
    bench.pods.clear();
    assert_eq!(bench.run(1), [Step::Taint, Step::DetachVolumes(vec!["csi^db-0".into()])]);
    assert_eq!(bench.reason(), Reason::VolumeInUse { volume: "stray".into() });
}

#[test]
fn a_replaceable_pods_volume_demands_a_reboot_only_if_it_has_one_writer() {
    for (shared, last_step) in [(true, "DetachVolumes"), (false, "FreeVolumes")] {
        let mut bench = Bench::new(3);
        add_pod(&mut bench, "web-1", PodKind::Replica, None);
        bench.pods[0].class = Some("replaceable".into());
        (bench.pods[0].volumes[0].shared, bench.attachments[0].is_single_writer) = (shared, !shared);
        assert_eq!(outline(&bench.kill()), ["Taint", "web-1 Verdict", last_step]);
        assert_eq!(needs_reboot(&bench), !shared);
    }
}
