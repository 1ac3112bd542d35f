//! Times and counts, as people read them.

use std::{fmt::Display, time::Duration};

use coroner_core::Mode;
use k8s_openapi::jiff::Timestamp;

/// How many names are listed before the rest are only counted.
const LISTED: usize = 8;
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_hours(24 * 3653);

/// The two largest units, in a form that `--for` and `--since` also read.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let largest = units.into_iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    let text: String = largest.map(|(count, unit)| format!("{count}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

/// Reads a flag's value.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration =
        coroner_protocol::duration::parse(text).ok().filter(|duration| (SHORTEST..=LONGEST).contains(duration));
    duration.ok_or("expected a duration from 1s to ten years, such as 90s, 2h or 7d")
}

/// With tenths, while they matter.
pub fn seconds(count: f64) -> String {
    if count < 10.0 { format!("{count:.1}s") } else { span(Duration::try_from_secs_f64(count).unwrap_or_default()) }
}

pub fn ago(age: f64) -> String {
    format!("{} ago", seconds(age))
}

/// Times for people need no fractions.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Zero if the clocks disagree about which came first.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// A time in the past or the future, and how far off it is by this machine's clock.
pub fn when(time: Timestamp) -> String {
    let now = Timestamp::now();
    match time <= now {
        true => format!("{time:.0} ({} ago)", span(between(time, now))),
        false => format!("{time:.0} (in {})", span(between(now, time))),
    }
}

/// An error with its causes. Libraries often repeat a cause in their own message.
pub fn causes(error: &anyhow::Error) -> String {
    let messages = error.chain().map(ToString::to_string);
    messages
        .reduce(|said, cause| if said.contains(&cause) { said } else { format!("{said}: {cause}") })
        .unwrap_or_default()
}

/// The question that a forecast answers.
pub fn if_it_died(mode: Mode) -> &'static str {
    if mode == Mode::Observe { "If the node died in enforce mode" } else { "If the node died now" }
}

/// `noun` takes an s.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn list(names: impl IntoIterator<Item: Display>) -> String {
    let mut names = names.into_iter();
    let listed: Vec<_> = names.by_ref().take(LISTED).map(|name| name.to_string()).collect();
    match names.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_has_at_most_two_neighbouring_units() {
        let spans = [0, 59, 61, 3601, 3661, 90_061, 7 * 86_400].map(|seconds| span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["0s", "59s", "1m1s", "1h", "1h1m", "1d1h", "7d"]);
    }

    #[test]
    fn a_long_list_ends_in_a_count() {
        assert_eq!(list(1..=5000), "1, 2, 3, 4, 5, 6, 7, 8 and 4992 more");
    }
}
