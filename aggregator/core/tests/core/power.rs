use coroner_core::*;
use coroner_protocol::{Moment, Probe};
use serde_json::{Value, json};

use crate::bench::{Bench, build_attachment, outline, pod, volume};

fn redfish(url: &str) -> Value {
    json!({"redfish": {"url": url, "secret": "bmc", "ca": {"configMap": "bmc"}}})
}

fn fence_agent(options: Value) -> Value {
    json!({"fenceAgent": {"program": "fence_ipmilan", "options": options}})
}

fn settings(nodes: Value) -> Result<Settings, String> {
    let settings: Settings = serde_json::from_value(json!({"power": {"nodes": nodes}})).map_err(|it| it.to_string())?;
    settings.validate().map_err(|it| it.to_string()).map(|()| settings)
}

/// The subject has a BMC and a StatefulSet's pod. With two nodes it has no other proof.
fn with_bmc(nodes: usize) -> Bench {
    let settings = settings(json!({"00": redfish("https://bmc.test")})).unwrap();
    Bench { settings, pods: vec![pod("db-0", PodKind::Other)], ..Bench::new(nodes) }
}

impl Bench {
    fn attempts(&mut self) -> &mut Attempts {
        &mut self.observer.signals_mut(&self.names[0], self.now).attempts
    }

    fn order(&mut self) -> Option<PowerOrder> {
        self.run(1).into_iter().find_map(|step| if let Step::Power(order) = step { Some(order) } else { None })
    }

    fn begin(&mut self) -> PowerOrder {
        let (order, now) = (self.order().expect("an attempt is due"), self.now);
        self.attempts().begin(now);
        order
    }

    fn end(&mut self, order: PowerOrder, outcome: PowerOutcome) {
        let now = self.now;
        self.attempts().end(order, outcome, now);
    }

    fn attempt(&mut self, outcome: PowerOutcome) {
        let order = self.begin();
        self.end(order, outcome);
    }

    fn stage(&self) -> Option<PowerStage> {
        Some(self.status.incident.as_ref()?.power.as_ref()?.stage)
    }

    fn warrants(&mut self, order: PowerOrder) -> bool {
        self.consider(|case| case.warrants_power(order, case.inquest.unwrap()))
    }

    fn come_back(&mut self) {
        self.silent = 0;
        self.run(5);
    }
}

#[test]
fn a_pod_with_no_other_proof_is_released_once_the_bmc_says_off() {
    for outcome in [PowerOutcome::Found, PowerOutcome::Switched] {
        let mut bench = with_bmc(2);
        assert!(matches!(bench.forecast(), Protection::Released { proof: Proof::PowerOff, .. }));
        assert_eq!(outline(&bench.kill()), ["Power", "Taint"]);
        let order = bench.begin();
        assert_eq!(bench.run(100), [Step::Taint]);
        assert_eq!((bench.held(), bench.stage()), (vec![Reason::PoweringOff], Some(PowerStage::SwitchingOff)));
        bench.end(order, outcome);
        assert_eq!(outline(&bench.run(1)), ["Taint", "db-0 PowerOff"]);
    }
}

#[test]
fn the_bmc_is_left_alone_unless_a_verdict_needs_it() {
    let spared: [fn(&mut Bench); 7] = [
        |bench| bench.settings.mode = Mode::Observe,
        |bench| bench.paused = true,
        |bench| bench.probe = Probe::Answered,
        |bench| bench.node = None,
        |bench| bench.pods[0].kind = PodKind::Replica,
        |bench| bench.pods[0].release_after = Some("10m".into()),
        |bench| *bench = with_bmc(3),
    ];
    for (case, spare) in spared.into_iter().enumerate() {
        let mut bench = with_bmc(2);
        spare(&mut bench);
        bench.silent = 1;
        assert!((0..60).all(|_| bench.order().is_none()), "case {case}");
    }
}

#[test]
fn a_volume_that_no_pod_accounts_for_is_freed_by_the_power() {
    let mut bench = with_bmc(3);
    bench.pods.clear();
    bench.attachments = vec![build_attachment("pv", true)];
    assert_eq!(outline(&bench.kill()), ["Power", "Taint"]);
    bench.attempt(PowerOutcome::Switched);
    assert_eq!(outline(&bench.run(1)), ["Taint", "FreeVolumes"]);
}

#[test]
fn a_failing_bmc_holds_the_pod_and_is_asked_ever_less_often_with_no_change_to_the_record() {
    let mut bench = with_bmc(2);
    bench.kill();
    let failure = PowerOutcome::Failed(BmcFault::Unreachable);
    bench.attempt(failure.clone());
    bench.run(1);
    assert_eq!(bench.held(), [Reason::PowerOffFailed { fault: BmcFault::Unreachable }]);
    let (record, mut gaps) = (bench.status.clone(), Vec::new());
    for _ in 0..8 {
        let (gap, order) = (1..).find_map(|seconds| Some((seconds, bench.order()?))).unwrap();
        let now = bench.now;
        bench.attempts().begin(now);
        bench.end(order, failure.clone());
        gaps.push(gap);
        assert_eq!(bench.status, record);
    }
    assert_eq!(gaps, [1, 2, 4, 8, 16, 32, 60, 60]);
}

#[test]
fn the_warrant_ends_with_life_a_brake_or_the_need() {
    let changes: [fn(&mut Bench); 6] = [
        |bench| bench.probe = Probe::Answered,
        |bench| bench.renewals += 1,
        |bench| bench.paused = true,
        |bench| bench.settings.mode = Mode::Observe,
        |bench| bench.pods.clear(),
        Bench::confirm,
    ];
    for (case, change) in changes.into_iter().enumerate() {
        let mut bench = with_bmc(2);
        bench.kill();
        let order = bench.begin();
        bench.run(30);
        assert!(bench.warrants(order));
        change(&mut bench);
        assert!(!bench.warrants(order), "case {case}");
    }
}

#[test]
fn an_off_from_before_a_sign_of_life_proves_nothing_even_under_the_same_incident_number() {
    let mut bench = with_bmc(2);
    bench.kill();
    let order = bench.begin();
    bench.come_back();
    bench.status.history.clear();
    bench.kill();
    assert_eq!(bench.status.incident.as_ref().unwrap().id, order.incident);
    bench.end(order, PowerOutcome::Found);
    assert_eq!(outline(&bench.run(1)), ["Power", "Taint"]);
}

#[test]
fn another_replica_resumes_from_the_record() {
    let mut bench = with_bmc(2);
    bench.kill();
    bench.begin();
    bench.observer = Observer::new(Moment::BOOT);
    bench.run(20);
    bench.attempt(PowerOutcome::Found);
    bench.run(1);
    bench.observer = Observer::new(Moment::BOOT);
    assert_eq!(outline(&bench.run(20)), ["Taint", "db-0 PowerOff"]);
}

#[test]
fn a_machine_that_returns_with_the_request_in_flight_takes_no_pods_and_counts_as_switched_off_by_us() {
    let mut bench = with_bmc(2);
    bench.kill();
    let order = bench.begin();
    bench.attempts().send(order);
    bench.come_back();
    assert_eq!((bench.status.phase, bench.reason()), (Phase::Returning, Reason::PowerOffInFlight));
    bench.silent = 1;
    bench.run(1);
    bench.end(order, PowerOutcome::Switched);
    assert_eq!(outline(&bench.kill()), ["Power", "Taint"]);
    bench.attempt(PowerOutcome::Found);
    bench.run(1);
    assert_eq!(bench.stage(), Some(PowerStage::SwitchedOff));
}

#[test]
fn a_machine_that_is_off_after_our_request_timed_out_counts_as_switched_off_by_us() {
    for (is_sent, fault, expected) in [
        (true, BmcFault::Timeout, PowerStage::SwitchedOff),
        (true, BmcFault::Unchanged { state: PowerState::On }, PowerStage::SwitchedOff),
        (true, BmcFault::LoginRefused, PowerStage::FoundOff),
        (false, BmcFault::Timeout, PowerStage::FoundOff),
    ] {
        let mut bench = with_bmc(2);
        bench.kill();
        let order = bench.begin();
        if is_sent {
            bench.attempts().send(order);
        }
        bench.end(order, PowerOutcome::Failed(fault));
        bench.run(2);
        bench.attempt(PowerOutcome::Found);
        bench.run(1);
        assert_eq!(bench.stage(), Some(expected));
    }
}

/// Off, with its pod released but not yet gone, and its volume still attached.
fn off_by(outcome: PowerOutcome) -> Bench {
    let mut bench = with_bmc(2);
    bench.settings.power.power_on = true;
    bench.pods[0].volumes = vec![volume(true)];
    bench.attachments = vec![build_attachment("pv", true)];
    bench.kill();
    bench.attempt(outcome);
    bench.run(1);
    bench
}

fn empty(bench: &mut Bench) {
    bench.pods.clear();
    bench.attachments.clear();
}

#[test]
fn the_power_comes_back_once_and_only_after_the_pods_and_the_volumes_have_left() {
    let leavers: [fn(&mut Bench); 2] = [|it| it.pods.clear(), |it| it.attachments.clear()];
    for leave in leavers {
        let mut bench = off_by(PowerOutcome::Switched);
        bench.settings.delete_node_after = Delay::After(Default::default());
        leave(&mut bench);
        assert_eq!(bench.order(), None);
        empty(&mut bench);
        let order = bench.begin();
        assert_eq!((order.goal, bench.run(10)), (Goal::On, vec![Step::Taint]));
        bench.end(order, PowerOutcome::Switched);
        assert_eq!(bench.run(100), [Step::Taint, Step::DeleteNode]);
    }
}

#[test]
fn a_machine_stays_off_unless_we_switched_it_off_and_nobody_has_it_in_hand() {
    let reasons: [fn(&mut Bench); 5] = [
        |bench| *bench = off_by(PowerOutcome::Found),
        |bench| bench.settings.power.power_on = false,
        |bench| bench.profile().cordoned = true,
        |bench| bench.spec.retired = Some(1),
        Bench::confirm,
    ];
    for (case, keep_off) in reasons.into_iter().enumerate() {
        let mut bench = off_by(PowerOutcome::Switched);
        keep_off(&mut bench);
        empty(&mut bench);
        assert!((0..10).all(|_| bench.order().is_none()), "case {case}");
    }
}

#[test]
fn two_nodes_cannot_name_one_machine() {
    let (first, second) = ("https://bmc.test/redfish/v1/Systems/1", "https://bmc.test/redfish/v1/Systems/2");
    let pair = |a: Value, b: Value| settings(json!({"a": a, "b": b}));
    assert!(pair(redfish(first), redfish(second)).is_ok());
    assert!(pair(fence_agent(json!({"ip": "pdu", "plug": 1})), fence_agent(json!({"ip": "pdu", "plug": 2}))).is_ok());
    for (a, b) in [
        (redfish(first), redfish("https://BMC.test:443/redfish/v1/Systems/1/")),
        (redfish(first), redfish("https://bmc.test")),
        (fence_agent(json!({"ip": "bmc", "username": "a"})), fence_agent(json!({"ip": "bmc", "username": "b"}))),
    ] {
        assert!(pair(a, b).unwrap_err().contains("one machine for a and b"));
    }
}

#[test]
fn settings_that_would_show_a_credential_or_choose_the_action_are_refused_without_being_quoted() {
    for bmc in [
        redfish("https://root:hunter2@bmc.test"),
        redfish("https://bmc.test/redfish/v1/Systems/1?token=hunter2"),
        redfish("https://bmc.test:hunter2"),
        redfish("http://bmc.test"),
        redfish("https://bmc.test/redfish/v1/Managers/1"),
        fence_agent(json!({"password": "hunter2"})),
        fence_agent(json!({"SNMP-priv-passwd": "hunter2"})),
        fence_agent(json!({"ip": "bmc\npassword=hunter2"})),
        fence_agent(json!({"password=hunter2\nip": "bmc"})),
        fence_agent(json!({"action": "reboot"})),
        fence_agent(json!({"missing-as-off": true})),
    ] {
        let error = settings(json!({"a": bmc})).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}
