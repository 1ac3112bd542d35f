use coroner_core::*;
use coroner_protocol::Probe;

use crate::bench::{Bench, pod};

#[test]
fn a_machine_that_answers_probes_is_disarmed_and_not_dead() {
    let mut bench = Bench::new(3);
    assert!(bench.status.armed);
    bench.probe = Probe::Answered;
    assert_eq!(bench.kill(), []);
    assert_eq!((bench.status.phase, bench.status.armed), (Phase::AgentDown, false));
}

#[test]
fn probes_that_could_not_be_sent_are_not_silence() {
    let mut bench = Bench::new(3);
    bench.probe = Probe::Unknown;
    assert_eq!(bench.kill(), []);
    assert_eq!(bench.reason(), Reason::TooFewProbes { got: 0, needed: 2 });
}

#[test]
fn two_nodes_that_fall_together_are_judged_at_once_but_three_wait_for_the_group_delay() {
    let [mut pair, mut group] = [2, 3].map(|silent| Bench { silent, ..Bench::new(9) });
    assert_eq!(pair.kill(), [Step::Taint]);
    group.kill();
    assert_eq!(group.run(280), []);
    assert!(matches!(group.reason(), Reason::GroupSilence { .. }));
    assert_eq!(group.run(10), [Step::Taint]);
}

#[test]
fn a_silent_majority_waits_for_an_operator() {
    let mut bench = Bench { silent: 3, ..Bench::new(5) };
    assert_eq!(bench.run(1_000), []);
    assert_eq!(bench.reason(), Reason::MajoritySilent { silent: 3, total: 5 });
    bench.confirm();
    assert_eq!(bench.run(1), [Step::Taint]);
}

#[test]
fn a_pause_or_a_hold_disarms_and_stops_even_a_confirmed_death() {
    for brake in [Reason::Paused, Reason::Held] {
        let mut bench = Bench { paused: brake == Reason::Paused, ..Bench::new(3) };
        bench.node.as_mut().unwrap().held = brake == Reason::Held;
        bench.run(1);
        assert!(!bench.status.armed);
        bench.kill();
        bench.confirm();
        assert_eq!((bench.run(1), bench.reason()), (vec![], brake));
    }
}

#[test]
fn observe_mode_reaches_a_verdict_and_takes_no_step() {
    let mut bench = Bench::new(3);
    bench.settings.mode = Mode::Observe;
    assert_eq!((bench.kill(), bench.status.phase), (vec![], Phase::Dead));
}

#[test]
fn an_inquest_that_skipped_the_pods_supports_no_verdict() {
    let mut bench = Bench::new(3);
    assert_eq!(bench.kill(), [Step::Taint]);
    let decision = bench.consider(|case| {
        let inquest = Inquest { skipped_pods: true, ..case.inquest.unwrap().clone() };
        decide(&Case { inquest: Some(&inquest), ..*case })
    });
    assert_eq!(decision, Decision::Inquire);
}

#[test]
fn pods_are_listed_only_when_a_verdict_is_near_or_some_were_released() {
    let needs_pods_after = |bench: &mut Bench, seconds| {
        bench.run(seconds);
        bench.consider(|case| case.needs_live_pods())
    };
    let [mut alone, mut group] = [1, 3].map(|silent| Bench { silent, ..Bench::new(9) });
    alone.pods.push(pod("db-0", PodKind::Other));
    assert_eq!([7, 3].map(|seconds| needs_pods_after(&mut alone, seconds)), [false, true]);
    assert!(!needs_pods_after(&mut group, 15));

    alone.kill();
    (alone.silent, alone.inventory) = (0, vec!["db-0"]);
    alone.pods.clear();
    assert!(needs_pods_after(&mut alone, 3));
    assert_eq!(alone.status.phase, Phase::Returning);
}

/// The subject is the last to come back, after `per_second` of the others each second.
fn rush(per_second: usize, seconds: u64, kubelet_outlives_agent: bool) -> Bench {
    let mut bench = Bench { silent: 2_000, kubelet_outlives_agent, ..Bench::new(2_000) };
    bench.run(4);
    for _ in 0..seconds {
        bench.silent -= per_second;
        bench.run(1);
    }
    bench
}

fn decide_from_memory(bench: &mut Bench) -> Decision {
    // The bench holds an inquest each second, which the leader would not have.
    let status = Status { phase: Phase::Alive, incident: None, ..bench.status.clone() };
    bench.consider(|case| decide(&Case { inquest: None, status: &status, ..*case }))
}

#[test]
fn a_rush_of_returning_agents_puts_off_an_inquest_but_not_for_ever() {
    let returning = |per_second, seconds| rush(per_second, seconds, true);
    assert!(matches!(decide_from_memory(&mut returning(10, 30)), Decision::Wait(_)));
    assert_eq!(decide_from_memory(&mut returning(9, 30)), Decision::Inquire);
    assert_eq!(decide_from_memory(&mut returning(10, 120)), Decision::Inquire);

    assert_eq!(decide_from_memory(&mut Bench { paused: true, ..returning(10, 30) }), Decision::Inquire);

    assert_eq!(decide_from_memory(&mut rush(10, 30, false)), Decision::Inquire);
}

#[test]
fn a_witness_keeps_its_duties_through_a_rush() {
    let are_kept = |per_second| {
        let mut bench = rush(per_second, 30, false);
        bench.hear_subject();
        let before = bench.status.charter.clone().unwrap().terms.witnesses;
        let Decision::Proceed { status, .. } = bench.consider(decide) else { panic!("it is heard") };
        status.charter.unwrap().terms.witnesses == before
    };
    assert_eq!([10, 9].map(are_kept), [true, false]);
}

#[test]
fn the_first_inquest_on_a_silent_node_is_never_routine() {
    let mut group = Bench { silent: 3, ..Bench::new(9) };
    let is_routine_after = |seconds| {
        group.run(seconds);
        group.consider(|case| case.is_routine())
    };
    assert_eq!([5, 3].map(is_routine_after), [false, true]);
}
