//! What the agent reads from its disk and from its peers, damaged in thousands of ways.

#[path = "../../protocol/tests/mutation/mod.rs"]
mod mutation;

use std::{fs, sync::Arc};

use coroner_link::now;
use coroner_protocol::{Briefing, Epoch, Guidance, Moment, Orders, Posture, Roster, Terms};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    gate::GateKeeper,
    state::{State, StateDir},
};

/// Of an armed agent.
fn stored() -> Value {
    let guard: Value = serde_json::from_str(include_str!("../../protocol/tests/fixtures/guard.json")).unwrap();
    let interval = json!({ "secs": 1, "nanos": 0 });
    let routes = json!({ "replicas": ["10.1.0.2:8443"], "witnesses": { "a": "[fd00::2]:9741" }, "interval": interval });
    json!({ "format": "1", "guard": guard, "routes": routes, "stopping": false })
}

/// What the leader told that agent last.
fn briefing(state: &State) -> Briefing {
    let terms = Terms { stamp: now(), ..state.guard.lease.terms().unwrap().clone() };
    let guidance = Guidance {
        orders: Some(Orders { condemned: ["db-0".into()].into(), abandoned: Some("earlier".into()), ..terms.into() }),
        roster: Arc::new(Roster {
            replaceable: ["web-1".into()].into(),
            exclusive: ["db-1".into()].into(),
            ..Roster::default()
        }),
        addresses: state.routes.witnesses.clone(),
    };
    Briefing {
        replicas: state.routes.replicas.clone().into(),
        interval: state.routes.interval,
        guidance: Some(guidance.into()),
    }
}

/// Takes an agent through two heartbeats, and returns it.
fn converse(state: State, dir: &StateDir, briefing: &Briefing) -> Agent {
    let agent = Agent::new(state, false, dir.clone(), None, GateKeeper::idle());
    for _ in 0..2 {
        agent.hear_aggregator(&agent.heartbeat(None).pulse, briefing);
    }
    agent.save();
    agent
}

#[test]
fn a_damaged_state_file_is_refused_or_gives_an_agent_that_runs_and_saves_what_it_can_read() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = StateDir::new(temporary.path());
    let load = |bytes: &[u8]| fs::write(temporary.path().join("state.json"), bytes).and_then(|()| dir.load());
    let whole = stored().to_string().into_bytes();
    let briefing = briefing(&load(&whole).unwrap().unwrap());

    assert!((0..whole.len()).all(|length| load(&whole[..length]).is_err()));
    assert!(load(&br#"{"format":"1","guard":"#.repeat(100_000)).is_err());
    let mut loaded = 0;
    for mutant in mutation::mutants(&stored()) {
        let Ok(state) = load(&mutant) else { continue };
        let agent = converse(state.expect("a file that is there is not taken for none"), &dir, &briefing);
        assert_eq!(dir.load().unwrap().unwrap().guard.lease.posture(), agent.posture());
        loaded += 1;
    }
    assert!(loaded > 100);
}

#[test]
fn no_damaged_briefing_stops_a_fenced_agent_or_thaws_it_without_newer_terms() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = StateDir::new(temporary.path());
    let mut fenced: State = serde_json::from_value(stored()).unwrap();
    fenced.guard.lease.tick(Moment::NEVER);

    for (briefing, text) in mutation::survivors(&briefing(&fenced)) {
        let orders = briefing.guidance.as_ref().and_then(|guidance| guidance.orders.as_ref());
        let is_newer = orders.is_some_and(|orders| orders.terms.epoch > Epoch(4));
        assert!(converse(fenced.clone(), &dir, &briefing).posture() == Posture::Fenced || is_newer, "{text}");
    }
}
