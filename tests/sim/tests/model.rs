//! Each configuration is searched whole as built, and then with each mutant that it must catch.

use coroner_sim::model::{Check, Fault, Fault::*, Invariant, Invariant::*, Mutant, Mutant::*, Workload, Workload::*};

/// Ticks, and heartbeats that arrive.
type Bounds = (u8, u8);

fn build_check(workload: Workload, (ticks, heartbeats): Bounds, faults: &[Fault]) -> Check {
    Check { workload, ticks, heartbeats, faults: faults.into(), mutants: Vec::new() }
}

fn assert_invariants(check: Check) {
    let outcome = check.clone().run();
    println!("{check:?}: {} states", outcome.states);
    assert_eq!(outcome.counterexample, None);
    assert!(outcome.releases, "no behaviour releases the pod, so the check is empty");
}

fn assert_violation(check: &Check, mutants: &[Mutant], expected: Invariant) {
    let outcome = Check { mutants: mutants.into(), ..check.clone() }.run();
    let (violated, actions) = outcome.counterexample.unwrap_or_else(|| panic!("{mutants:?} survived"));
    println!("  {mutants:?} is caught by {actions:?}");
    assert_eq!(violated, expected);
}

fn holds(bounds: Bounds, faults: &[Fault], mutants: &[Mutant]) {
    assert_invariants(Check { mutants: mutants.into(), ..build_check(MovableStatefulSet, bounds, faults) });
}

fn catches(bounds: Bounds, faults: &[Fault], mutants: &[Mutant]) {
    assert_violation(&build_check(MovableStatefulSet, bounds, faults), mutants, SingleWriter);
}

fn holds_but_for(bounds: Bounds, faults: &[Fault], mutants: &[Mutant]) {
    mutants.iter().for_each(|mutant| catches(bounds, faults, &[*mutant]));
    holds(bounds, faults, &[]);
}

#[test]
fn lost_messages_never_give_two_writers() {
    holds_but_for((4, 5), &[], &[LeaderForgetsPromise, MinorityAttests, LapseNotSticky]);
}

#[test]
fn a_late_answer_never_gives_two_writers() {
    holds_but_for((4, 3), &[LateAnswer], &[LeaseFromAnswer, ThawNeverExpires]);
}

#[test]
fn a_late_heartbeat_never_gives_two_writers() {
    holds((3, 3), &[LateHeartbeat, WitnessRestart], &[]);
}

#[test]
fn late_testimony_never_gives_two_writers() {
    holds_but_for((3, 3), &[LateTestimony], &[NoCommonInstant]);
}

#[test]
fn reading_the_record_first_and_heeding_heartbeats_during_an_inquest_each_cover_for_the_other() {
    holds((3, 3), &[LateTestimony], &[RecordReadLate]);
    holds((3, 3), &[LateTestimony], &[DeafDuringInquest]);
    catches((3, 3), &[LateTestimony], &[RecordReadLate, DeafDuringInquest]);
}

#[test]
fn a_deposed_leaders_late_writes_never_give_two_writers() {
    let mutants = [NoCompareAndSwap, TermsNotStored, NewLeaderCountsEarlier, FollowerPromises, DeposedLeaderPromises];
    holds_but_for((3, 3), &[LeaderChange, LateWrites], &mutants);
}

#[test]
fn restarts_never_give_two_writers() {
    holds_but_for((4, 3), &[AgentRestart, WitnessRestart], &[RestartRenewsLease, WitnessCountsEarlier]);
}

#[test]
fn changes_of_witnesses_never_give_two_writers() {
    holds_but_for((3, 3), &[WitnessChange, WitnessChange], &[TermsNotStored, FormerWitnessesForgotten, ChangesPileUp]);
}

#[test]
fn an_agents_goodbye_never_gives_two_writers() {
    holds_but_for((3, 3), &[AgentGoodbye, AgentRestart, WitnessGoodbye], &[GoodbyeUnanswered]);
}

#[test]
fn a_standing_promise_never_gives_two_writers() {
    holds_but_for((3, 3), &[WitnessGoodbye, WitnessRestart, LateAnswer], &[NoAddressee]);
}

#[test]
fn a_killed_agent_never_gives_two_writers() {
    holds_but_for((3, 3), &[AgentKill, AgentRestart], &[NoTakeover, StateFileIgnored]);
}

#[test]
fn a_hung_agent_never_gives_two_writers() {
    holds_but_for((4, 2), &[AgentHang, AgentRestart], &[KeepalivesIgnored, StateFileIgnored]);
    catches((3, 2), &[AgentHang], &[RestartRenewsLease]);
}

#[test]
fn disarms_a_reachable_node_that_lost_both_processes() {
    holds_but_for((4, 3), &[AgentAndSupervisorKill], &[SilentAgentStaysArmed]);
}

#[test]
fn a_terminated_supervisor_freezes_delayed_pods_before_it_exits() {
    let check = build_check(Bare, (4, 2), &[SupervisorTermination]);
    assert_violation(&check, &[NoForfeit], SingleWriter);
    assert_violation(&check, &[ForfeitKeepsFreezeDelays], SingleWriter);
    assert_invariants(check);
}

#[test]
fn a_node_bound_stateful_set_pod_is_released_only_after_its_delay() {
    let check = build_check(NodeBoundStatefulSet, (5, 2), &[]);
    assert_violation(&check, &[NoReleaseDelay], ReleaseDelayRespected);
    assert_invariants(check);
}

#[test]
fn a_bare_pod_runs_during_its_freeze_delay_and_is_frozen_before_its_release() {
    let check = build_check(Bare, (5, 2), &[AgentHang]);
    assert_violation(&check, &[NoFreezeDelay], FreezeDelayRespected);
    assert_violation(&check, &[FreezeDelayNeverEnds], SingleWriter);
    assert_violation(&check, &[KeepalivesIgnored], SingleWriter);
    assert_invariants(check);
}

#[test]
fn changes_of_delay_never_give_two_writers() {
    let check = build_check(Bare, (4, 2), &[DelayChange, DelayChange]);
    assert_violation(&check, &[NoCoverage], SingleWriter);
    assert_violation(&Check { ticks: 5, ..check.clone() }, &[LongerDelayNotAnnounced], SingleWriter);
    assert_invariants(check);
}

#[test]
fn only_an_order_in_flight_thaws_a_deleted_pod() {
    let check = build_check(MovableStatefulSet, (4, 2), &[ExternalDelete, ProbesAnswered, AnnotationRead]);
    assert_violation(&check, &[DeletedPodsIgnored], DeletedPodStaysFrozen);
    assert_violation(&check, &[ExpiredOrdersSent], DeletedPodStaysFrozen);
    assert_invariants(check);
}

#[test]
fn a_reboot_never_gives_two_writers() {
    holds_but_for((4, 3), &[Reboot, LateWrites], &[NewBootIgnored, NoGracefulDelete, NoSecondLeaseRead]);
}

#[test]
fn changes_of_class_never_give_two_writers() {
    holds_but_for((3, 3), &[ClassChange, ClassChange], &[NoCoverage]);
}

#[test]
fn orders_by_annotation_never_give_two_writers() {
    holds_but_for((4, 3), &[ProbesAnswered, AnnotationRead], &[AnnotationWithoutEpoch, AnnotationWithoutCondemned]);
}
