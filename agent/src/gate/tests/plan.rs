use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use coroner_protocol::{Cover, Coverage, Guidance, Moment, PodUid, Roster, Transport};

use super::{LEASE, armed};
use crate::{
    gate::plan::{Needs, Protection},
    volumes::{Backing, Layout},
};

const POD: &str = "the-pod";
const GATE: Cover = Cover::Gate(Transport::Iscsi);

fn at(seconds: u64) -> Moment {
    Moment::BOOT + Duration::from_secs(seconds)
}

fn target() -> BTreeSet<SocketAddr> {
    ["198.51.100.1:3260".parse().unwrap()].into()
}

fn iscsi(servers: &[&str]) -> Result<Backing, String> {
    let servers = servers.iter().copied().map(PodUid::from).collect();
    Ok(Backing { servers, ..Backing::remote(Transport::Iscsi, target()) })
}

fn layout(pod: &str, volume: Result<Backing, String>) -> Layout {
    Layout { volumes: [(pod.into(), [("data".into(), volume)].into())].into(), ..Layout::default() }
}

fn in_force(volume: Result<Backing, String>) -> Protection {
    let (layout, guarded) = (layout(POD, volume).into(), [POD.into()].into());
    Protection { layout, gate: Some(Ok(())), guarded, gated: target(), ..Protection::default() }
}

fn cover(protection: &Protection, vouches: bool) -> Cover {
    let spared = ["a-spared-pod".into(), "a-delayed-pod".into()].into();
    let announced = Coverage { spared, freeze_delays: [("a-delayed-pod".into(), 60)].into(), ..Coverage::default() };
    protection.covers(vouches, &announced, at(1))[&POD.into()]["data"].clone()
}

#[test]
fn an_unmounted_volume_stays_covered_until_the_lease_has_long_held_without_it() {
    let (mut needs, first) = (Needs::default(), armed(at(0)).directive());
    needs.update(&layout(POD, iscsi(&[])), &first, LEASE, true, at(0));
    needs.update(&layout(POD, Err("unknown".into())), &first, LEASE, true, at(0));
    let mut update = |scanned, renewed, now| {
        let empty = Layout { taken: at(scanned), ..Layout::default() };
        needs.update(&empty, &armed(at(renewed)).directive(), LEASE, true, at(now));
        (needs.targets(), needs.has_watchdog())
    };
    assert_eq!(update(10, 10, 10), (target(), true), "too soon");
    assert_eq!(update(1000, 10, 1000), (target(), true), "fenced");
    assert_eq!(update(10, 1000, 1000), (target(), true), "not scanned lately");
    assert_eq!(update(1000, 1000, 1000), (BTreeSet::new(), false));
}

#[test]
fn the_watchdog_is_needed_only_for_a_guarded_volume_that_no_gate_covers() {
    let needs = |pod, volume, can_gate| {
        let mut needs = Needs::default();
        needs.update(&layout(pod, volume), &armed(at(0)).directive(), LEASE, can_gate, at(0));
        (!needs.targets().is_empty(), needs.has_watchdog())
    };
    assert_eq!(needs(POD, iscsi(&[]), true), (true, false));
    assert_eq!(needs(POD, iscsi(&[]), false), (true, true));
    assert_eq!(needs(POD, iscsi(&["static"]), true), (true, true));
    assert_eq!(needs(POD, Ok(Backing::default()), false), (false, false));
    assert_eq!(needs("static", iscsi(&[]), false), (false, false));
}

#[test]
fn a_heartbeat_that_vouches_names_a_gate_only_if_it_was_read_back() {
    assert_eq!(cover(&in_force(iscsi(&[])), true), GATE);
    let ungated = Protection { gated: BTreeSet::new(), ..in_force(iscsi(&[])) };
    let unguarded = Protection { guarded: BTreeSet::new(), ..in_force(iscsi(&[])) };
    for protection in [ungated, unguarded] {
        assert_eq!(cover(&protection, true), Cover::Exposed("the gate is not in force".into()));
        assert_eq!(cover(&protection, false), GATE);
    }
    let late = in_force(iscsi(&[])).covers(true, &Coverage::default(), at(6));
    assert!(matches!(late[&POD.into()]["data"], Cover::Exposed(_)));
    let abandoned = Protection { is_abandoned: true, ..in_force(iscsi(&[])) };
    assert!(matches!(cover(&abandoned, false), Cover::Exposed(_)));
}

#[test]
fn a_target_in_a_pod_is_covered_only_if_that_pod_is_frozen_too() {
    assert_eq!(cover(&in_force(iscsi(&["a-frozen-pod"])), true), GATE);
    for server in ["a-spared-pod", "a-delayed-pod", "static"] {
        assert!(matches!(cover(&in_force(iscsi(&[server])), true), Cover::Exposed(_)), "{server}");
    }
}

#[test]
fn a_heartbeat_that_vouches_names_the_watchdog_only_if_it_runs() {
    let timeout = Duration::from_secs(30);
    let mut protection = Protection { watchdog: Some(Ok(timeout)), ..in_force(Err("it is on Fibre Channel".into())) };
    assert_eq!(cover(&protection, false), Cover::Watchdog { timeout });
    assert!(matches!(cover(&protection, true), Cover::Exposed(_)));
    protection.is_watchdog_running = true;
    assert_eq!(cover(&protection, true), Cover::Watchdog { timeout });
    protection.watchdog = Some(Err("the device is busy".into()));
    assert_eq!(cover(&protection, false), Cover::Exposed("it is on Fibre Channel, and the device is busy".into()));
}

#[test]
fn a_pod_that_serves_a_gated_volume_loses_its_freeze_delay() {
    let roster = Roster { freeze_delays: [("server".into(), 60), ("other".into(), 60)].into(), ..Roster::default() };
    let guidance = Guidance { roster: roster.into(), ..Guidance::default() }.into();
    let adjusted = in_force(iscsi(&["server"])).cancel_server_freeze_delays(&guidance);
    assert_eq!(adjusted.roster.freeze_delays, [("other".into(), 60)].into());
}

#[test]
fn an_outdated_layout_does_not_deny_network_mounts() {
    let protection = in_force(iscsi(&[]));
    assert!(!protection.may_have_network_mounts(at(1)) && protection.may_have_network_mounts(at(20)));
}
