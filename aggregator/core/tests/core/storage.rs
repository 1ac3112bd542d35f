//! What is read from outside: settings and stored records.

use coroner_core::{Delay, Settings, Status};
use serde_json::{Value, json};

fn load(settings: Value) -> Result<Settings, String> {
    let settings: Settings = serde_json::from_value(settings).map_err(|error| error.to_string())?;
    settings.validate().map(|()| settings.clone()).map_err(|error| error.to_string())
}

#[test]
fn settings_have_valid_defaults_and_a_delay_may_be_never() {
    let expected = Settings { delete_node_after: Delay::Never, ..Settings::default() };
    assert_eq!(load(json!({ "deleteNodeAfter": "never" })), Ok(expected));
}

#[test]
fn a_bad_setting_is_refused_with_what_is_allowed() {
    for (settings, words) in [
        (json!({ "leese": "5s" }), "unknown field `leese`, expected one of `mode`"),
        (json!({ "mode": "on" }), "`enforce`, `release`, `observe`"),
        (json!({ "lease": "five" }), "`five` is not a duration"),
        (json!({ "heartbeat": "2s" }), "lease is 5s, but must be from 8s to 5m"),
        (json!({ "heartbeat": "0s" }), "heartbeat is 0s, but must be from 100ms to 10s"),
        (json!({ "groupDelay": "2days" }), "groupDelay is 2days"),
    ] {
        let error = load(settings).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_status_of_the_first_release_opens_whole() {
    let stored: Value = serde_json::from_str(include_str!("../fixtures/status.json")).unwrap();
    let status: Status = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(status.orders().unwrap().condemned, ["db-0".into()].into());
    assert_eq!(serde_json::to_value(&status).unwrap(), stored);
}
