//! Rules that are small, and would cost without end. The process may use little memory.

use coroner_sweep::{Plan, Query, Rules};
use nix::sys::resource::{Resource, setrlimit};
use serde_json::{Value, json};

use crate::bench::{Bench, LATER, object};

/// An allocation past it aborts the tests.
const MOST_MEMORY: u64 = 512 << 20;

fn answer(query: &str, object: &Value) -> Option<bool> {
    setrlimit(Resource::RLIMIT_DATA, MOST_MEMORY, MOST_MEMORY).unwrap();
    query.parse::<Query>().unwrap().matches(object)
}

#[test]
fn a_query_that_would_make_too_much_fails_on_that_object_alone() {
    let (ten, object) = ("`[0,0,0,0,0,0,0,0,0,0]`", json!({"text": "x".repeat(200_000), "parts": vec![""; 100_000]}));
    let times = |part, count| vec![part; count].join(",");
    let nested = (0..20).fold("@".into(), |inner, _| format!("length(map(&{inner}, {ten}))"));
    for query in [
        format!("[@]{}", format!("|map(&{ten},@)[]").repeat(12)),
        format!("@{}|to_string(@)", "|[@,@]".repeat(60)),
        format!("text{}", "|to_string([@])".repeat(60)),
        "join(text, parts)".into(),
        nested,
        format!("`0`|[{0}]|[{0}]|[{1}]|[][]|[{2}]", times("@", 100), times("@", 80), times("@[]", 180)),
        format!("parts[?not_null({})]", times("a", 1500)),
    ] {
        assert_eq!(answer(&query, &object), None, "{query}");
        assert_eq!(answer("contains(to_string(@), 'xx') && join(',', parts)", &object), Some(true));
    }
}

#[test]
fn an_expression_cannot_be_a_value() {
    for query in ["[&map(@[0], [@])] | map(@[0], [@])", "not_null(&a)", "map(&&a, b)", "map(&[&a], b)"] {
        assert!(query.parse::<Query>().is_err(), "{query}");
    }
    assert_eq!(answer("max_by(sort_by(b, &a), &a).a == `2`", &json!({"b": [{"a": 2}, {"a": 1}]})), Some(true));
}

#[test]
fn rules_may_need_1000_watches() {
    let Plan { kinds, homes, .. } = &*Bench::new("rules: []").plan;
    let watches = |namespaces| {
        let names: Vec<_> = (0..namespaces).map(|number| format!("n{number}")).collect();
        let rules = Rules::parse(&format!("rules: [{{id: a, resources: [pods], ttl: 1s, namespaces: {names:?}}}]"));
        Plan::new(rules.unwrap().into(), kinds.clone(), homes.clone()).ok().map(|plan| plan.sources.len())
    };
    // One is for the Namespaces themselves.
    assert_eq!([999, 1000].map(watches), [Some(1000), None]);
}

#[test]
fn an_object_keeps_only_the_start_of_a_long_selector() {
    let rules = format!("rules: [{{id: a, resources: [pods], ttl: 1s, labels: '!{}'}}]", "a".repeat(4000));
    let tasks = Bench::new(&rules).put("pods", &object("a", json!({})), 0).tasks(LATER);
    assert!(tasks[0].reason.starts_with("labels !aaa") && tasks[0].reason.len() < 200);
}
