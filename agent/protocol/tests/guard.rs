use std::time::Duration;

use coroner_protocol::*;

fn at(seconds: u64) -> Moment {
    Moment::BOOT + Duration::from_secs(seconds)
}

fn orders(epoch: u64, witnesses: [&str; 2], stamp: Moment) -> Orders {
    let witnesses = Witnesses(witnesses.map(NodeName::from).into());
    let lease = Duration::from_secs(5);
    Terms { epoch: Epoch(epoch), boot: "boot".into(), stamp, armed: true, witnesses, lease }.into()
}

/// Witnessed by `a` and `b`, with `web-1` listed as replaceable and `db-1` as exclusive.
fn armed() -> Guard {
    let mut guard = Guard::new("node".into(), "boot".into());
    let roster =
        Roster { replaceable: ["web-1".into()].into(), exclusive: ["db-1".into()].into(), ..Roster::default() }.into();
    let guidance = Guidance { orders: Some(orders(1, ["a", "b"], at(0))), roster, ..Guidance::default() };
    guard.hear_leader(&guard.lease.pulse(None, at(0)), &guidance, |_| true, at(0));
    guard
}

fn promise(guard: &mut Guard, witness: &str, run: u64, now: Moment) {
    let (witness, promise) = (witness.into(), Promise { incarnation: Incarnation(run), standing: false });
    guard.hear_witness(&witness, &guard.lease.pulse(Some(&witness), now), promise, now);
}

struct Pod {
    uid: PodUid,
    host_network: bool,
}

impl PodCgroup for Pod {
    fn uid(&self) -> &PodUid {
        &self.uid
    }

    fn is_ours(&self) -> bool {
        self.uid.as_str() == "our-pod"
    }

    fn is_on_host_network(&self) -> bool {
        self.host_network
    }
}

fn after_lapse(guard: &Guard, uid: &str, host_network: bool) -> Treatment {
    guard.directive().treatment(&Pod { uid: uid.into(), host_network }, at(1_000))
}

#[test]
fn a_lapse_freezes_unlisted_pods_but_not_those_that_recovery_may_need() {
    let guard = armed();
    assert_eq!(after_lapse(&guard, "bound-just-now", false), Treatment::Freeze);
    assert_eq!(after_lapse(&guard, "db-1", true), Treatment::Freeze);
    assert_eq!(after_lapse(&guard, "maybe-the-network", true), Treatment::Leave);
    assert_eq!(after_lapse(&guard, "our-pod", false), Treatment::Leave);
    assert_eq!(after_lapse(&guard, "0123456789abcdef0123456789abcdef", false), Treatment::Leave);
}

#[test]
fn a_replaceable_pod_is_spared_only_once_the_witnesses_know() {
    let mut guard = armed();
    assert_eq!(after_lapse(&guard, "web-1", false), Treatment::Freeze);
    promise(&mut guard, "a", 1, at(1));
    assert_eq!(after_lapse(&guard, "web-1", false), Treatment::Leave);
}

#[test]
fn a_pod_is_not_spared_on_the_knowledge_of_former_witnesses() {
    let mut guard = armed();
    promise(&mut guard, "a", 1, at(1));
    guard.obey(&orders(2, ["b", "c"], at(2)), at(2));
    assert_eq!(after_lapse(&guard, "web-1", false), Treatment::Freeze);
}

#[test]
fn a_standing_promise_from_before_a_witness_was_dropped_and_chosen_again_is_ignored() {
    let (mut guard, a) = (armed(), NodeName::from("a"));
    let early = guard.lease.pulse(Some(&a), at(0));
    promise(&mut guard, "a", 2, at(1));
    promise(&mut guard, "a", 2, at(2));
    guard.obey(&orders(2, ["b", "c"], at(2)), at(2));
    guard.obey(&orders(3, ["a", "b"], at(3)), at(3));
    guard.hear_witness(&a, &early, Promise { incarnation: Incarnation(1), standing: true }, at(3));
    assert_eq!(guard.lease.deadline(), at(8));
}

#[test]
fn an_agent_that_leaves_disarms_once_a_quorum_has_its_goodbye_unless_it_has_lapsed() {
    for (answered, posture) in [(at(4), Posture::Unarmed), (at(5), Posture::Fenced)] {
        let mut guard = armed();
        guard.lease.leave(at(1));
        assert_eq!(guard.lease.posture(), Posture::Armed);
        promise(&mut guard, "a", 1, answered);
        assert_eq!(guard.lease.posture(), posture);
    }
}

#[test]
fn terms_for_another_boot_are_ignored() {
    let mut guard = Guard::new("node".into(), "another".into());
    guard.obey(&orders(1, ["a", "b"], at(0)), at(0));
    assert_eq!(guard.directive().fence(at(9)), Fence::Unknown);
}

#[test]
fn a_state_file_of_the_first_release_opens_whole() {
    let stored: serde_json::Value = serde_json::from_str(include_str!("fixtures/guard.json")).unwrap();
    let guard: Guard = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(guard.lease.deadline(), at(107));
    assert_eq!(after_lapse(&guard, "db-0", false), Treatment::Kill);
    assert_eq!(serde_json::to_value(&guard).unwrap(), stored);
}

/// Tells the guard at `now` that `job-1` may run for `seconds` after a lapse.
fn set_freeze_delay(guard: &mut Guard, seconds: u64, now: Moment) {
    let roster = Roster {
        exclusive: ["job-1".into()].into(),
        freeze_delays: [("job-1".into(), seconds)].into(),
        ..Roster::default()
    };
    let guidance = Guidance { roster: roster.into(), ..Guidance::default() };
    guard.hear_leader(&guard.lease.pulse(None, now), &guidance, |_| true, now);
}

fn get_job_treatment(guard: &Guard, now: Moment) -> Treatment {
    guard.directive().treatment(&Pod { uid: "job-1".into(), host_network: false }, now)
}

/// The lease expires at 6 s, and `job-1` may run until 66 s.
fn arm_with_freeze_delay() -> Guard {
    let mut guard = armed();
    set_freeze_delay(&mut guard, 60, at(0));
    assert_eq!(get_job_treatment(&guard, at(6)), Treatment::Freeze, "the witnesses do not know yet");
    promise(&mut guard, "a", 1, at(1));
    guard
}

#[test]
fn a_freeze_delay_counts_from_the_expiry_and_survives_a_restart() {
    let mut guard = arm_with_freeze_delay();
    guard.lease.tick(at(30));
    let mut guard: Guard = serde_json::from_value(serde_json::to_value(&guard).unwrap()).unwrap();
    promise(&mut guard, "a", 1, at(40));
    assert_eq!([65, 66].map(|time| get_job_treatment(&guard, at(time))), [Treatment::Leave, Treatment::Freeze]);
    assert_eq!(guard.directive().get_next_freeze_time(at(40)), at(66));
    assert!(guard.directive().guards(&"job-1".into()));
}

#[test]
fn a_shorter_freeze_delay_applies_at_once_and_a_longer_one_once_the_witnesses_know() {
    let (mut shortened, mut extended) = (arm_with_freeze_delay(), arm_with_freeze_delay());
    set_freeze_delay(&mut shortened, 10, at(1));
    assert_eq!([15, 16].map(|time| get_job_treatment(&shortened, at(time))), [Treatment::Leave, Treatment::Freeze]);
    set_freeze_delay(&mut extended, 600, at(1));
    assert_eq!(get_job_treatment(&extended, at(66)), Treatment::Freeze);
    promise(&mut extended, "a", 1, at(2));
    assert_eq!(get_job_treatment(&extended, at(606)), Treatment::Leave);
}

#[test]
fn an_agent_that_exits_while_armed_leaves_no_delayed_pod_running() {
    let mut guard = arm_with_freeze_delay();
    guard.forfeit();
    assert_eq!(get_job_treatment(&guard, at(2)), Treatment::Freeze);
}

#[test]
fn merged_testimony_takes_the_longest_freeze_delay_and_a_missing_one_means_never() {
    let job = PodUid::from("job-1");
    let build_coverage = |seconds: Option<u64>| Coverage {
        spared: [job.clone()].into(),
        freeze_delays: seconds.map(|seconds| (job.clone(), seconds)).into_iter().collect(),
        ..Coverage::default()
    };
    for (delays, expected) in [([Some(9), Some(5)], Some(9)), ([Some(5), None], None), ([None, Some(5)], None)] {
        let mut merged = Coverage::default();
        delays.into_iter().for_each(|seconds| merged.merge_exemptions(&build_coverage(seconds)));
        assert_eq!(merged.get_freeze_delay(&job), expected.map(Duration::from_secs), "{delays:?}");
    }
}

#[test]
fn coroners_own_pod_is_not_killed_even_if_it_is_condemned() {
    let mut guard = armed();
    guard.obey(&Orders { condemned: ["our-pod".into()].into(), ..orders(1, ["a", "b"], at(0)) }, at(0));
    assert_eq!(after_lapse(&guard, "our-pod", false), Treatment::Leave);
}

#[test]
fn deletions_and_a_reset_apply_only_to_the_expiry_that_their_orders_end() {
    for (epoch, now, expected) in [(3, at(9), true), (3, at(1), false), (1, at(9), false)] {
        let mut guard = armed();
        guard.obey(&orders(2, ["a", "b"], at(0)), at(0));
        let (deleted, abandoned) = (["db-1".into()].into(), Some("boot".into()));
        guard.obey(&Orders { deleted, abandoned, ..orders(epoch, ["a", "b"], now) }, now);
        let directive = guard.directive();
        assert_eq!([directive.condemns(&"db-1".into()), directive.is_abandoned()], [expected; 2], "{epoch} {now:?}");
    }
}
