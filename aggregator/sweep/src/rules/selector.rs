//! Selectors on labels or annotations, as `kubectl get -l` takes them.

use std::{fmt, str::FromStr};

use serde_json::Value;

const LONGEST_SHOWN: usize = 120;

pub struct Selector {
    text: String,
    terms: Vec<Term>,
}

struct Term {
    key: LabelKey,
    /// With none, any value will do.
    values: Option<Vec<String>>,
    is_negated: bool,
}

pub struct LabelKey(pub String);

impl Selector {
    pub fn matches(&self, map: &Value) -> bool {
        self.terms.iter().all(|Term { key, values, is_negated }| {
            let value = map[&key.0].as_str();
            let is_listed = |value| values.as_ref().is_none_or(|values| values.iter().any(|it| it == value));
            value.is_some_and(is_listed) != *is_negated
        })
    }
}

/// A long one is cut short, since each object that it matches keeps a copy.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.LONGEST_SHOWN$}{}", self.text, if self.text.len() > LONGEST_SHOWN { "..." } else { "" })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_list = false;
        let terms = text.split(|c| {
            is_in_list = c == '(' || (is_in_list && c != ')');
            c == ',' && !is_in_list
        });
        let terms = terms.map(|term| Term::parse(term.trim())).collect::<Option<_>>();
        let cause = || format!("{text:?} is not a selector such as `app=web,tier in (a,b),!canary`");
        Ok(Self { terms: terms.ok_or_else(cause)?, text: text.trim().into() })
    }
}

impl Term {
    fn parse(text: &str) -> Option<Self> {
        let (key, values, is_negated) = if let Some((head, list)) = text.split_once('(') {
            let (key, operator) = head.trim_end().split_once(' ')?;
            let is_negated = [("in", false), ("notin", true)].into_iter().find(|it| it.0 == operator.trim())?.1;
            (key, Some(list.strip_suffix(')').filter(|it| !it.trim().is_empty())?.split(',').collect()), is_negated)
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Some(vec![value]), true)
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            (key, Some(vec![value]), false)
        } else {
            (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
        };
        // A stray character in a negated term would make it match everything.
        let value = |text: &str| text.trim().chars().all(|c| is_word(c) || c == ':').then(|| text.trim().into());
        let values = match values {
            Some(values) => Some(values.into_iter().map(value).collect::<Option<_>>()?),
            None => None,
        };
        Some(Self { key: key.trim().parse().ok()?, values, is_negated })
    }
}

impl FromStr for LabelKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = !text.is_empty() && text.chars().all(is_word);
        is_valid.then(|| Self(text.into())).ok_or_else(|| format!("{text:?} is not the key of an annotation"))
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_./".contains(c)
}
