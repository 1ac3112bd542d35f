use std::time::Duration;

use coroner_protocol::*;

fn at(milliseconds: u64) -> Moment {
    Moment::BOOT + Duration::from_millis(milliseconds)
}

/// Its lease expires at 5 s.
fn build_directive() -> Directive {
    let mut guard = Guard::new("node".into(), "boot".into());
    let (witnesses, lease) = (Witnesses::default(), Duration::from_secs(5));
    guard
        .lease
        .adopt(&Terms { epoch: Epoch(1), boot: "boot".into(), stamp: at(0), armed: true, witnesses, lease }, at(0));
    guard.directive()
}

/// Returns when a supervisor that is never late takes over, if the agent's last keepalive is sent at `sent`.
fn get_takeover_time(last_heartbeat: u64, sent: u64) -> Moment {
    let (mut monitor, mut now) = (AgentMonitor::new(at(0)), at(sent));
    monitor.record_keepalive(Keepalive::new(&build_directive(), at(last_heartbeat), now, now), now);
    while let Some(due) = monitor.check_agent(now) {
        now = due;
    }
    now
}

#[test]
fn a_stopped_agent_is_replaced_while_most_of_its_lease_is_left() {
    assert_eq!(get_takeover_time(0, 500), at(1_500));
}

#[test]
fn an_agent_whose_fence_runs_but_whose_heartbeats_stall_is_replaced_after_half_a_lease() {
    assert_eq!(get_takeover_time(0, 2_400), at(2_500));
}

#[test]
fn an_agent_that_stops_just_before_its_deadline_is_replaced_in_time_to_freeze() {
    assert_eq!(get_takeover_time(4_900, 4_999), at(5_000) + AGENT_FREEZE_TIMEOUT);
    assert!(AGENT_FREEZE_TIMEOUT * 2 < TIME_TO_FREEZE);
}

#[test]
fn a_stall_of_the_supervisor_extends_the_keepalive_once_but_never_the_freeze() {
    let mut monitor = AgentMonitor::new(at(0));
    monitor.record_keepalive(Keepalive::new(&build_directive(), at(0), at(0), at(0)), at(0));
    let mut past_the_deadline = monitor;
    assert_eq!(monitor.check_agent(at(3_000)), Some(at(3_500)));
    assert_eq!(monitor.check_agent(at(3_600)), None);
    assert_eq!(past_the_deadline.check_agent(at(6_000)), None);
}

#[test]
fn the_lease_is_not_handed_over_close_to_a_freeze() {
    let allowed = [1_000, 2_600, 5_100, 5_600].map(|now| build_directive().may_hand_over(at(now)));
    assert_eq!(allowed, [true, false, false, true]);
}

#[test]
fn a_successor_that_stalls_as_it_starts_is_replaced_within_the_hand_over_margin() {
    for lease in [2, 3, 5, 300].map(Duration::from_secs) {
        assert!(Keepalive::new_resuming(Some(lease), at(0)).next_due < at(0) + lease / 2, "{lease:?}");
    }
}
