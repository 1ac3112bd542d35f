use coroner_sim::simulator::{Options, Sabotage, Scenario, Tally, Violation, run};

fn first_violation(sabotage: Sabotage, is_expected: impl Fn(&Violation) -> bool) -> Option<u64> {
    let options = Options { sabotage: Some(sabotage), trace: false };
    (0..5_000).find(|seed| run(*seed, options).is_err_and(|failure| is_expected(&failure.violation)))
}

/// Asserts that `$sabotage` causes the violation `$expected` within the first seeds.
macro_rules! assert_detected {
    ($sabotage:ident, $expected:ident) => {
        let seed = first_violation(Sabotage::$sabotage, |it| matches!(it, Violation::$expected { .. }));
        let seed = seed.unwrap_or_else(|| panic!("{:?} caused no {}", Sabotage::$sabotage, stringify!($expected)));
        println!("{:?} causes {} with seed {seed}", Sabotage::$sabotage, stringify!($expected));
    };
}

fn tally(seeds: impl Iterator<Item = u64>) -> Tally {
    let mut tally = Tally::default();
    seeds.for_each(|seed| tally += run(seed, Options::default()).unwrap_or_else(|failure| panic!("{failure}")));
    tally
}

#[test]
fn the_promises_hold_for_fifteen_thousand_seeds() {
    let tally = tally(0..15_000);
    println!("{tally:?}");
    assert!(tally.exclusive_pods_released > 2_000 && tally.nodes_deleted > 2_000, "too little happened: {tally:?}");
    assert!(tally.volumes_moved > 400, "too few volumes moved: {tally:?}");
    assert!(tally.takeovers > 5_000, "too few supervisors took over: {tally:?}");
    assert!(tally.node_bound_pods_released > 500 && tally.volumes_detached > 200, "too few delays ended: {tally:?}");
    assert!(tally.frozen_pods_deleted > 200, "too few frozen pods were deleted: {tally:?}");
    assert!(tally.deletions_excused * 4 < tally.frozen_pods_deleted, "too many deletions were excused: {tally:?}");
    assert!(tally.outside_fault_model * 50 < tally.exclusive_pods_released, "too much was excused: {tally:?}");
}

#[test]
fn the_promises_hold_on_two_hundred_nodes() {
    let is_largest = |seed: &u64| Scenario::draw(&mut fastrand::Rng::with_seed(*seed)).nodes == 200;
    assert_eq!(tally((0..).filter(is_largest).take(5)).largest_cluster, 200);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(tally(0..200), tally(0..200));
}

#[test]
fn a_fence_that_freezes_nothing_is_noticed() {
    assert!(first_violation(Sabotage::NoFreeze, |it| matches!(it, Violation::Twice { .. })).is_some());
}

#[test]
fn a_gate_that_opens_after_its_volumes_have_moved_is_noticed() {
    assert!(first_violation(Sabotage::NoReset, |it| matches!(it, Violation::StaleWrite { .. })).is_some());
}

#[test]
fn a_verdict_on_a_machine_that_answers_is_noticed() {
    assert!(first_violation(Sabotage::DeafProbes, |it| matches!(it, Violation::Living { .. })).is_some());
}

#[test]
fn an_uninstall_without_standing_promises_is_noticed() {
    assert!(first_violation(Sabotage::NoStandingPromise, |it| matches!(it, Violation::Paused { .. })).is_some());
}

#[test]
fn a_leader_that_does_nothing_is_noticed() {
    assert!(first_violation(Sabotage::IdleLeader, |it| matches!(it, Violation::Slow { .. })).is_some());
    assert!(first_violation(Sabotage::IdleLeader, |it| matches!(it, Violation::Stuck { .. })).is_some());
}

#[test]
fn detects_a_supervisor_that_does_not_take_over() {
    assert_detected!(NoTakeover, Twice);
    assert_detected!(NoTakeover, VolumeStalled);
}

#[test]
fn detects_a_supervisor_that_ignores_keepalives() {
    assert_detected!(KeepalivesIgnored, Twice);
    assert_detected!(KeepalivesIgnored, VolumeStalled);
}

#[test]
fn detects_keepalives_without_a_freeze_deadline() {
    assert_detected!(NoFreezeDue, LateFreeze);
}

#[test]
fn detects_keepalives_without_a_heartbeat_deadline() {
    assert_detected!(NoHeartbeatDue, Paused);
}

#[test]
fn detects_a_handover_just_before_a_freeze() {
    assert_detected!(UnconditionalHandover, LateFreeze);
}

#[test]
fn detects_an_armed_exit_without_a_forfeit() {
    assert_detected!(NoForfeit, Twice);
}

#[test]
fn detects_a_release_within_the_delay() {
    assert_detected!(NoReleaseDelay, EarlyRelease);
}

#[test]
fn detects_a_freeze_within_the_delay() {
    assert_detected!(NoFreezeDelay, EarlyFreeze);
}

#[test]
fn detects_a_delayed_pod_that_is_never_frozen() {
    assert_detected!(FreezeDelayNeverEnds, Twice);
}

#[test]
fn detects_a_daemon_pod_released_before_a_workload() {
    assert_detected!(DaemonsNotKept, DaemonReleased);
}

#[test]
fn detects_the_thaw_of_a_deleted_pod() {
    assert_detected!(DeletedPodsIgnored, DeletedPodThawed);
}

#[test]
fn detects_a_thaw_by_expired_orders() {
    assert_detected!(ExpiredOrdersSent, DeletedPodThawed);
}

#[test]
fn detects_a_running_stateful_set_pod_marked_not_ready() {
    assert_detected!(NotReadyWithoutProof, NotReadyWhileRunning);
}

#[test]
fn detects_readiness_that_is_not_withdrawn_or_not_restored() {
    assert_detected!(NoMarkNotReady, Slow);
    assert_detected!(NoMarkReady, ReadinessNotRestored);
}

#[test]
fn detects_a_volume_that_waits_for_another_pod() {
    assert_detected!(NoDetachVolumes, Slow);
}

#[test]
fn detects_a_detachment_without_proof() {
    assert_detected!(DetachWithoutProof, StaleWrite);
}
