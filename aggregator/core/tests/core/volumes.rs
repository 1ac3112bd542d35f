//! The gate's and the watchdog's proofs, and what the forecast says of them.

use std::time::Duration;

use coroner_core::*;
use coroner_protocol::*;

use crate::bench::{Bench, build_attachment, outline, pod, volume};

const GATE: Cover = Cover::Gate(Transport::Iscsi);
const WATCHDOG: Cover = Cover::Watchdog { timeout: Duration::from_secs(10) };

/// A node whose one pod has volume `pv`, attached or not, which the agent reports as `cover`.
fn database(cover: Option<Cover>, attached: bool) -> Bench {
    let mut bench = Bench::new(3);
    bench.pods = vec![PodFacts { volumes: vec![volume(true)], ..pod("db-0", PodKind::Other) }];
    bench.attachments.extend(attached.then(|| build_attachment("pv", true)));
    report(&mut bench, "pv", cover);
    bench
}

fn report(bench: &mut Bench, volume: &str, cover: Option<Cover>) {
    bench.coverage.volumes.entry("db-0".into()).or_default().extend(cover.map(|cover| (volume.into(), cover)));
    bench.run(1);
}

/// Silences the node and returns its pod's proof, with the seconds that it took.
fn time_release(bench: &mut Bench) -> Option<(Proof, u64)> {
    bench.silent = 1;
    (1..=120).find_map(|second| {
        bench.run(1);
        Some((bench.status.incident.as_ref()?.released.first()?.proof, second))
    })
}

#[test]
fn each_cover_gives_the_proof_that_was_forecast_in_the_time_that_was_forecast() {
    for (cover, proof, earliest) in
        [(Cover::Local, Proof::Freeze, 6), (GATE, Proof::Gate, 8), (WATCHDOG, Proof::Watchdog, 47)]
    {
        let mut bench = database(Some(cover), false);
        let Protection::Released { proof: forecast, within, .. } = bench.forecast() else {
            panic!("{proof:?} is held")
        };
        let (given, seconds) = time_release(&mut bench).unwrap();
        assert_eq!((forecast, given), (proof, proof));
        assert!((earliest..=within.as_secs()).contains(&seconds), "{proof:?} after {seconds} s, not within {within:?}");
    }
}

#[test]
fn a_gate_is_no_proof_until_the_queued_packets_have_left() {
    let mut bench = database(Some(GATE), true);
    bench.silent = 1;
    bench.run(5);
    // Without its Node there is no kubelet to wait for, so the verdict comes as the lease lapses.
    bench.node = None;
    assert_eq!(bench.run(2), []);
    assert_eq!(bench.held(), [Reason::AwaitingGate]);
    assert_eq!(outline(&bench.run(1)), ["db-0 Gate"]);
}

#[test]
fn a_proved_lapse_grows_old_even_if_the_witnesses_restart() {
    let mut bench = database(Some(WATCHDOG), true);
    bench.kill();
    bench.witnesses.fill(Witness::new(Incarnation(2), bench.now));
    assert_eq!(bench.run(35), [Step::Taint]);
    assert_eq!(outline(&bench.run(5)), ["Taint", "db-0 Watchdog", "FreeVolumes"]);
}

#[test]
fn a_volume_that_is_unreported_exposed_or_only_looks_local_is_held_as_was_forecast() {
    let exposed = Cover::Exposed("Fibre Channel".into());
    for (cover, words) in [(None, "not reported"), (Some(exposed), "Fibre Channel"), (Some(Cover::Local), "move it")] {
        let mut bench = database(cover, true);
        let Protection::Held(forecast) = bench.forecast() else { panic!("{words}: it would be released") };
        assert_eq!(time_release(&mut bench), None);
        assert_eq!(bench.held(), [forecast.reason]);
        assert!(forecast.message.contains(words), "{}", forecast.message);
    }
}

#[test]
fn the_slowest_of_a_pods_volumes_decides() {
    let mut bench = database(Some(WATCHDOG), false);
    bench.pods[0].volumes.push(Volume { name: "wal".into(), ..volume(true) });
    report(&mut bench, "wal", Some(GATE));
    assert_eq!(time_release(&mut bench), Some((Proof::Watchdog, 47)));
}

#[test]
fn a_cover_that_was_withdrawn_in_a_heartbeat_that_only_the_leader_heard_is_no_proof() {
    let mut bench = database(Some(GATE), true);
    let pulse = bench.guard.lease.pulse(None, bench.now + Duration::from_millis(1));
    bench
        .observer
        .signals_mut(&bench.names[0], bench.now)
        .hear(Heartbeat { pulse, report: Default::default() }, bench.now);
    assert_eq!(time_release(&mut bench), None);
}

#[test]
fn the_volume_of_a_pod_that_has_only_just_ended_is_freed_only_behind_a_gate() {
    for (cover, is_freed) in [(None, false), (Some(GATE), true)] {
        let mut bench = database(cover, true);
        (bench.pods[0].stage, bench.pods[0].terminating) = (Stage::Finished, true);
        assert_eq!(bench.kill().contains(&Step::FreeVolumes), is_freed);
    }
}

#[test]
fn a_pod_that_has_ended_needs_a_proof_for_as_long_as_its_volume_is_mounted() {
    let exposed = Cover::Exposed("Fibre Channel".into());
    for (cover, proof) in [(None, Some(Proof::Verdict)), (Some(GATE), Some(Proof::Gate)), (Some(exposed), None)] {
        let mut bench = database(cover, false);
        (bench.pods[0].stage, bench.pods[0].terminating) = (Stage::Finished, true);
        assert_eq!(time_release(&mut bench).map(|(proof, _)| proof), proof);
        assert_eq!(bench.status.incident.unwrap().tainted_boot.is_some(), proof == Some(Proof::Gate));
    }
}

#[test]
fn such_a_pod_stays_held_when_all_who_heard_its_agent_have_restarted() {
    let mut bench = database(Some(GATE), false);
    bench.settings.mode = Mode::Release;
    bench.pods[0].stage = Stage::Finished;
    bench.run(3);
    assert!(matches!(bench.forecast(), Protection::Held(_)));
    bench.kill();
    bench.witnesses.fill(Witness::new(Incarnation(2), bench.now));
    bench.observer = Observer::new(bench.now);
    bench.run(30);
    assert_eq!(bench.held(), [Reason::Unarmed]);
}

#[test]
fn a_reader_frees_its_volume_unless_another_pod_has_written_to_it() {
    for has_writer in [false, true] {
        let mut bench = database(None, true);
        bench.pods[0].volumes[0].writable = false;
        let writer = PodFacts { volumes: vec![volume(true)], ..pod("job", PodKind::Other) };
        bench.pods.extend(has_writer.then_some(PodFacts { stage: Stage::Finished, terminating: true, ..writer }));
        let steps = outline(&bench.kill());
        assert_eq!(steps[1..], ["db-0 Freeze", "FreeVolumes"][..if has_writer { 1 } else { 2 }]);
    }
}

#[test]
fn an_attached_volume_that_looks_local_is_held_even_once_its_node_is_deleted() {
    let mut bench = Bench { silent: 1, ..database(Some(Cover::Local), true) };
    bench.run(5);
    bench.node = None;
    assert_eq!(time_release(&mut bench), None);
    assert!(matches!(bench.held()[..], [Reason::NetworkVolume { .. }]), "{:?}", bench.held());
}

#[test]
fn a_node_that_awaits_a_reboot_is_not_reset_by_a_short_cut() {
    let mut bench = database(Some(GATE), false);
    bench.kill();
    bench.silent = 0;
    bench.run(30);
    assert_eq!((bench.reason(), bench.guard.lease.posture()), (Reason::RebootNeeded, Posture::Unarmed));
}

#[test]
fn a_node_that_returns_is_abandoned_only_if_a_volume_was_taken_from_it() {
    for (cover, silence, is_abandoned) in [(GATE, 15, true), (GATE, 8, false), (Cover::Local, 15, false)] {
        let mut bench = database(Some(cover), false);
        bench.silent = 1;
        bench.run(silence);
        assert_eq!(bench.guard.lease.posture(), Posture::Fenced);
        bench.silent = 0;
        bench.run(5);
        assert_eq!(bench.guard.directive().is_abandoned(), is_abandoned);
        assert_eq!(bench.reason() == Reason::RebootNeeded, is_abandoned);

        bench.reboot("second");
        bench.run(5);
        assert!(!bench.guard.directive().is_abandoned());
    }
}

#[test]
fn a_host_path_needs_a_volume_proof_only_where_the_host_has_network_storage_mounted() {
    let exposed = Cover::Exposed("cifs".into());
    for (has_network_mounts, cover, expected) in [
        (false, None, Some(Proof::Freeze)),
        (true, Some(Cover::Local), Some(Proof::Freeze)),
        (true, Some(GATE), Some(Proof::Gate)),
        (true, Some(exposed), None),
        (true, None, None),
    ] {
        let mut bench = database(None, false);
        bench.pods[0].volumes = vec![Volume { name: "/mnt/db".into(), location: Location::HostPath, ..volume(true) }];
        bench.coverage.has_network_mounts = has_network_mounts;
        report(&mut bench, "/mnt/db", cover);
        assert_eq!(roster(&bench.pods, &bench.settings).host_paths[&"db-0".into()], ["/mnt/db".into()].into());
        assert_eq!(time_release(&mut bench).map(|(proof, _)| proof), expected);
    }
}

#[test]
fn a_host_path_persistent_volume_ties_its_pod_to_the_node_only_on_a_local_disk() {
    for (cover, is_delayed) in [(None, true), (Some(Cover::Local), true), (Some(GATE), false)] {
        let mut bench = database(None, false);
        let location = Location::PersistentHostPath;
        bench.pods[0].volumes = vec![Volume { name: "/mnt/db".into(), location, ..volume(true) }];
        bench.coverage.has_network_mounts = cover.is_some();
        report(&mut bench, "/mnt/db", cover);
        bench.run(1);
        let Protection::Released { delay, .. } = bench.forecast() else { panic!("the pod would be held") };
        bench.silent = 1;
        bench.run(60);
        assert_eq!(delay.is_some(), is_delayed);
        assert_eq!(bench.held(), Vec::from_iter(delay.map(|delay| delay.reason)));
    }
}
