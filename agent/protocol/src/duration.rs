//! Durations as text, such as `1h 30m`. It also serves as a `#[serde(with)]` module.

use std::time::Duration;

use humantime::DurationError;
use serde::{Deserialize, Deserializer, Serializer, de::Error};

/// One number and its unit at a time, since humantime panics when its own sum comes to exactly 2^64 seconds.
pub fn parse(mut text: &str) -> Result<Duration, DurationError> {
    let mut total = Duration::ZERO;
    loop {
        let unit = text.find(char::is_alphabetic).unwrap_or(text.len());
        let end = text[unit..].find(|c: char| c.is_ascii_digit()).map_or(text.len(), |next| unit + next);
        total = total.checked_add(humantime::parse_duration(&text[..end])?).ok_or(DurationError::NumberOverflow)?;
        text = &text[end..];
        if text.is_empty() {
            return Ok(total);
        }
    }
}

pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_duration(*duration))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}
