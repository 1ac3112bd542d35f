//! Releases run side by side during an upgrade, so every message keeps its field names.

#[path = "../../../tests/golden/mod.rs"]
mod golden;

use coroner_link::{Identity, Parcel};
use coroner_protocol::{Briefing, Enrolled, Enrolment, Inquiry, Orders, Promise, Testimony};
use golden::{assert_round_trip, read_golden_file};
use serde_json::Value;

#[test]
fn every_message_of_release_0_2_0_round_trips() {
    let messages = read_golden_file("0.2.0/messages.json");
    let checks: [(_, fn(&Value)); 8] = [
        ("enrollmentRequest", assert_round_trip::<Enrolment>),
        ("enrollmentResponse", assert_round_trip::<Enrolled>),
        ("heartbeatRequest", assert_round_trip::<Parcel>),
        ("aggregatorResponse", assert_round_trip::<Option<Briefing>>),
        ("witnessResponse", assert_round_trip::<Promise>),
        ("probeRequest", assert_round_trip::<Inquiry>),
        ("probeResponse", assert_round_trip::<Testimony>),
        ("ordersAnnotation", assert_round_trip::<Orders>),
    ];
    assert_eq!(messages.as_object().unwrap().len(), checks.len());
    for (name, check) in checks {
        messages[name].as_array().unwrap().iter().for_each(check);
    }
}

#[test]
fn the_identity_file_of_release_0_2_0_round_trips() {
    assert_round_trip::<Identity>(&read_golden_file("0.2.0/identity.json"));
}
