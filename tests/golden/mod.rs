//! Golden files of what each release stores and sends. The tests of several crates include this module by path.
//!
//! A release's files never change: a later release must read each one without losing a field.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// Reads `path`, which is relative to this directory.
pub fn read_golden_file(path: &str) -> Value {
    let crate_directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut candidates = crate_directory.ancestors().map(|ancestor| ancestor.join("tests/golden").join(path));
    let file = candidates.find(|file| file.exists()).unwrap_or_else(|| panic!("golden file {path} does not exist"));
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

/// Asserts that `expected` deserializes as `T` and serializes back to the same value.
#[track_caller]
pub fn assert_round_trip<T: Serialize + DeserializeOwned>(expected: &Value) {
    let parsed: T = serde_json::from_value(expected.clone()).unwrap();
    assert_eq!(&serde_json::to_value(parsed).unwrap(), expected);
}
