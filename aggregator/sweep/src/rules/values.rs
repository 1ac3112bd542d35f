//! The small values of a rules file.

use std::{fmt, str::FromStr, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{self, Error},
};

/// About a thousand years, so that adding one to a date cannot overflow anything but the calendar.
const LONGEST: u64 = 1 << 35;
const LONGEST_TEXT: usize = 4096;

/// A value that is parsed from a scalar. It fails while the reader is still on it, so the error has its line.
pub struct Text<T>(pub T);

impl<'de, T: FromStr<Err = String>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Parser<T>(std::marker::PhantomData<T>);
        impl<T: FromStr<Err = String>> de::Visitor<'_> for Parser<T> {
            type Value = Text<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Text<T>, E> {
                if text.len() > LONGEST_TEXT {
                    return Err(E::custom(format!("this value is longer than {LONGEST_TEXT} bytes")));
                }
                text.parse().map(Text).map_err(E::custom)
            }
        }
        deserializer.deserialize_string(Parser(std::marker::PhantomData))
    }
}

/// A key with no value is an error: read as absent, it would widen its rule.
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    Option::deserialize(deserializer)?.map(Some).ok_or_else(|| D::Error::custom("this key has no value"))
}

/// A whole number and one unit, as kube-janitor writes it.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('w', 604_800)];
        let seconds = units.into_iter().find_map(|(unit, seconds)| {
            let digits =
                text.strip_suffix(unit).filter(|it| !it.is_empty() && it.bytes().all(|c| c.is_ascii_digit()))?;
            Some(digits.parse::<u64>().unwrap_or(u64::MAX).saturating_mul(seconds).min(LONGEST))
        });
        let seconds =
            seconds.ok_or_else(|| format!("{text:?} is not a duration such as `90s`, `5m`, `8h`, `7d` or `2w`"));
        seconds.map(Duration::from_secs).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    After(Duration),
    Forever,
}

impl FromStr for Ttl {
    type Err = String;

    /// To kube-janitor, zero also means for ever.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Self::Forever);
        }
        let Span(span) = text.parse().map_err(|cause| format!("{cause}, nor `forever`"))?;
        Ok(if span.is_zero() { Self::Forever } else { Self::After(span) })
    }
}

/// The percentage of a kind that one rule may take at once.
#[derive(Clone, Copy)]
pub struct Share(pub usize);

impl Default for Share {
    fn default() -> Self {
        Self(50)
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.strip_suffix('%').and_then(|it| it.parse().ok()).filter(|it| (1..=100).contains(it));
        percent.map(Self).ok_or_else(|| format!("{text:?} is not a share from `1%` to `100%`"))
    }
}

pub struct Id(pub String);

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = text.starts_with(|c: char| c.is_ascii_lowercase()) && is_lower_case_name(text);
        let cause = || format!("the id {text:?} must be a letter, then lower-case letters, digits and dashes");
        is_valid.then(|| Self(text.into())).ok_or_else(cause)
    }
}

/// A namespace's name, or `*`.
pub struct NamespaceName(pub String);

impl FromStr for NamespaceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = text == "*" || (text.len() <= 63 && is_lower_case_name(text));
        is_valid.then(|| Self(text.into())).ok_or_else(|| format!("{text:?} is not the name of a namespace, nor `*`"))
    }
}

/// One entry of the open list of statuses.
pub struct Status(pub String);

impl FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && c != ',');
        is_valid.then(|| Self(text.into())).ok_or_else(|| format!("{text:?} is not one status, such as `Evicted`"))
    }
}

fn is_lower_case_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}
