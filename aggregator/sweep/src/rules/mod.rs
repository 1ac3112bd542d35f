//! The rules file. It is a superset of kube-janitor's, and is taken whole or not at all.

mod budget;
mod query;
mod rule;
mod selector;
mod values;

use std::time::Duration;

use serde::Deserialize;
use serde_saphyr::Spanned;

pub use self::query::Query;
pub(crate) use self::{query::Document, rule::Rule, values::Ttl};
use self::{
    rule::{Expiry, RuleText},
    values::{Text, given},
};

pub const LARGEST_FILE: usize = 256 * 1024;
const MOST_RULES: usize = 256;
const DEEPEST_YAML: usize = 8;
/// Both are counted with every alias expanded.
const MOST_YAML_NODES: usize = 50_000;
const MOST_YAML_TEXT: usize = 1024 * 1024;
const MOST_PER_SECOND: usize = 200;

pub struct Rules {
    /// In the file's order. The last, if there is an `expiry` section, stands for that and matches nothing.
    pub(crate) list: Vec<Rule>,
    /// How long before an expiry its warning is given.
    pub(crate) warn_before: Duration,
    /// The annotation whose time restarts an object's clock.
    pub(crate) clock_annotation: String,
    /// The most deletions in any second. Warnings have as many again.
    pub max_per_second: usize,
    /// The least time between the evictions of two running pods of one controller.
    pub eviction_gap: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum RulesError {
    #[error("the file is larger than {LARGEST_FILE} bytes")]
    TooLarge,
    #[error("the file has no `rules` and no `expiry`; write `rules: []` to sweep nothing")]
    Empty,
    #[error("line {line}: {cause}")]
    Bad { line: u64, cause: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    #[serde(default, deserialize_with = "given")]
    rules: Option<Vec<Spanned<RuleText>>>,
    #[serde(default, deserialize_with = "given")]
    expiry: Option<Spanned<Expiry>>,
    #[serde(default, deserialize_with = "given")]
    warn_before: Option<Text<values::Span>>,
    #[serde(default, deserialize_with = "given")]
    clock_annotation: Option<Text<selector::LabelKey>>,
    #[serde(default, deserialize_with = "given")]
    max_per_second: Option<Spanned<usize>>,
    #[serde(default, deserialize_with = "given")]
    eviction_gap: Option<Text<values::Span>>,
}

impl Rules {
    pub fn parse(text: &str) -> Result<Self, RulesError> {
        if text.len() > LARGEST_FILE {
            return Err(RulesError::TooLarge);
        }
        let options = serde_saphyr::options! {
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_depth: DEEPEST_YAML,
                max_nodes: MOST_YAML_NODES,
                max_total_scalar_bytes: MOST_YAML_TEXT,
                // Or many rules could not share one list.
                enforce_alias_anchor_ratio: false,
            },
        };
        let file: Option<File> = serde_saphyr::from_str_with_options(text, options)?;
        let file = file.filter(|file| file.rules.is_some() || file.expiry.is_some()).ok_or(RulesError::Empty)?;

        let rules = file.rules.unwrap_or_default();
        if let Some(extra) = rules.get(MOST_RULES) {
            return Err(RulesError::at(extra, format!("there are more than {MOST_RULES} rules")));
        }
        if let Some(rate) = file.max_per_second.as_ref().filter(|it| !(1..=MOST_PER_SECOND).contains(&it.value)) {
            return Err(RulesError::at(rate, format!("maxPerSecond must be from 1 to {MOST_PER_SECOND}")));
        }
        let list = rules.into_iter().map(checked).chain(file.expiry.map(checked));
        Ok(Self {
            list: list.collect::<Result<_, _>>()?,
            warn_before: file.warn_before.map_or(Duration::from_secs(3600), |it| it.0.0),
            clock_annotation: file.clock_annotation.map_or_else(|| "coroner.dev/renewed".into(), |it| it.0.0),
            max_per_second: file.max_per_second.map_or(20, |it| it.value),
            eviction_gap: file.eviction_gap.map_or(Duration::from_secs(30), |it| it.0.0),
        })
    }

    /// Whether a new definition or API group could change what these rules name.
    pub fn reach_beyond_core(&self) -> bool {
        self.list.iter().flat_map(Rule::kind_names).any(|name| name.group() != Some(""))
    }

    /// Whether these rules could name a kind of this group.
    pub fn may_name_group(&self, group: &str) -> bool {
        self.list.iter().flat_map(Rule::kind_names).any(|name| name.group().is_none_or(|named| named == group))
    }

    /// The names under which deletions are counted.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.list.iter().map(|rule| rule.id.as_str())
    }
}

fn checked<T: TryInto<Rule, Error = String>>(text: Spanned<T>) -> Result<Rule, RulesError> {
    let line = text.referenced.line();
    text.value.try_into().map_err(|cause| RulesError::Bad { line, cause })
}

impl RulesError {
    fn at<T>(place: &Spanned<T>, cause: String) -> Self {
        Self::Bad { line: place.referenced.line(), cause }
    }
}

impl From<serde_saphyr::Error> for RulesError {
    fn from(error: serde_saphyr::Error) -> Self {
        let line = error.location().map_or(1, |location| location.line().max(1));
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        Self::Bad { line, cause: cause.into() }
    }
}
