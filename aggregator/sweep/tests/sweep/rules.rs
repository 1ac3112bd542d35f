//! Reading a rules file.

use coroner_sweep::Rules;

/// Valid, and with every key.
pub const FULL: &str = r#"maxPerSecond: 5
warnBefore: 10m
evictionGap: 1m
clockAnnotation: deployment-time
expiry:
  resources: ["*"]
  brake: 90%
rules:
  - id: a
    resources: &pods [pods]
    namespaces: ["*", kube-system]
    excludeNamespaces: [prod]
    labels: app in (a,b),!canary
    annotations: team!=db
    status: [Evicted]
    phase: [Failed]
    ttl: 5m
  - {id: b, resources: *pods, runningFor: 1d, unreadyFor: 5m, orphaned: true}
  - id: c
    resources:
      - podtemplates.core
    jmespath: "metadata.name > 'a' && spec.containers[?name == `x`] | [0:2].{a: to_string(@)}"
    noNamesake: imagejobs.eraser.sh
    podsFinished: true
    ttl: forever
"#;

fn refusal(text: &str) -> String {
    Rules::parse(text).err().unwrap_or_else(|| panic!("this was accepted:\n{text}")).to_string()
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    let cases = [
        ("status:", "statuses:", 15, "statuses"),
        ("warnBefore", "warnbefore", 2, "warnbefore"),
        ("[Evicted]", "[]", 9, "empty"),
        ("[Evicted]", "", 15, "no value"),
        ("[Evicted]", "['Evicted,Error']", 15, "one status"),
        ("[Failed]", "[failed]", 16, "Failed"),
        ("ttl: 5m", "ttl: 5", 17, "`5m`"),
        ("    ttl: 5m\n", "", 9, "needs a ttl"),
        ("ttl: 5m", "ttl: 5m\n    ttl: 1s", 18, "duplicate"),
        ("team!=db", "team!=db; x", 14, "selector"),
        ("team!=db", "''", 14, "selector"),
        ("team!=db", "!team", 14, ""),
        ("id: a", "id: A", 9, "lower-case"),
        ("orphaned: true", "orphaned: false", 18, "only to true"),
        ("&pods [pods]", "&pods [jobs]", 9, "must be [pods]"),
        ("podtemplates.core", "nodes.core", 19, "never swept"),
        ("podtemplates.core", "pods/log", 21, "not a resource"),
        ("imagejobs.eraser.sh", "imagejobs", 19, "with its group"),
        ("to_string", "to_text", 22, "no function"),
        ("metadata.name >", "_context.dice >", 22, "dice"),
        ("[0:2]", "[0:2", 22, "jmespath"),
        ("[prod]", "[prod-*]", 12, "namespace"),
        ("90%", "0.9", 7, "`100%`"),
        ("Second: 5", "Second: 0", 1, "from 1 to"),
        ("    phase", "\tphase", 16, ""),
    ];
    assert_eq!(Rules::parse(FULL).unwrap().ids().collect::<Vec<_>>(), ["a", "b", "c", "expiry"]);
    let faults = cases.into_iter().filter_map(|(good, bad, line, cause)| {
        let message = refusal(&FULL.replacen(good, bad, 1));
        (!message.starts_with(&format!("line {line}: ")) || !message.contains(cause))
            .then(|| format!("{bad}: {message}"))
    });
    assert_eq!(faults.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn an_empty_file_or_a_second_document_is_refused() {
    for text in ["", "# nothing\n", "{}", "warnBefore: 1h"] {
        assert!(refusal(text).contains("rules: []"), "{text}");
    }
    assert!(refusal("rules: []\n---\nrules: []").contains("document"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    assert_eq!(Rules::parse(&format!("\u{feff}{}", FULL.replace('\n', "\r\n"))).unwrap().ids().count(), 4);
}
