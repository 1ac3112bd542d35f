use std::time::Duration;

use coroner_core::Tenure;
use coroner_protocol::Moment;

fn at(milliseconds: u64) -> Moment {
    Moment::BOOT + Duration::from_millis(milliseconds)
}

#[test]
fn a_term_runs_from_when_the_write_was_sent() {
    let mut tenure = Tenure::default();
    tenure.won(at(0), at(4_000));
    assert_eq!([at(5_999), at(6_000)].map(|now| tenure.leading_since(now)), [Some(at(4_000)), None]);
}

#[test]
fn only_a_renewal_in_time_continues_a_tenure() {
    let mut tenure = Tenure::default();
    tenure.won(at(0), at(0));
    tenure.won(at(2_000), at(2_000));
    assert_eq!(tenure.leading_since(at(7_000)), Some(at(0)));
    tenure.won(at(7_000), at(9_000));
    assert_eq!(tenure.leading_since(at(9_000)), Some(at(9_000)));
    tenure.resign();
    assert_eq!(tenure.leading_since(at(9_000)), None);
}

#[test]
fn a_challenger_waits_a_term_and_the_drift_from_the_last_change_that_it_saw() {
    let mut tenure = Tenure::default();
    let reads = [("1", 0), ("2", 5_000), ("2", 11_119), ("2", 11_120)];
    assert_eq!(reads.map(|(version, now)| tenure.rival_has_expired(version, at(now))), [false, false, false, true]);
}
