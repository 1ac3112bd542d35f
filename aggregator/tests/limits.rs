//! Each limit on a file or a flag, at it and past it, given to the real program under a cap on memory and CPU time.

use std::{fs, process::Command};

/// A program that passes either is killed. The time is no measure of speed: it tells a refusal from a runaway.
const CAPS: [&str; 2] = ["--data=134217728", "--cpu=20"];

/// Input of a given size, the most that is allowed, and words of the refusal.
type Limit<'a> = (&'a dyn Fn(usize) -> String, usize, &'a str);

/// All that it printed. It is given no cluster.
fn coroner(arguments: &[&str]) -> String {
    let mut command = Command::new("prlimit");
    command.args(CAPS).arg(env!("CARGO_BIN_EXE_coroner")).args(arguments);
    let output = command.env("KUBECONFIG", "/dev/null").env_remove("POD_NAMESPACE").output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(matches!(output.status.code(), Some(0..=2)), "{}: {said:.500}", output.status);
    said
}

fn with_file(arguments: &[&str], text: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    coroner(&[arguments, &[file.path().to_str().unwrap()]].concat())
}

#[track_caller]
fn check(run: impl Fn(&str) -> String, accepted: &str, limits: &[Limit<'_>]) {
    for (input, most, cause) in limits {
        let (at, past) = (run(&input(*most)), run(&input(most + 1)));
        assert!(at.contains(accepted), "{most} is refused for `{cause}`: {at:.500}");
        assert!(past.contains(cause) && !past.contains(accepted), "`{cause}` is not said past {most}: {past:.500}");
    }
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

fn rules(text: &str) -> String {
    with_file(&["sweep", "--check", "--rules"], text)
}

fn settings(text: &str) -> String {
    with_file(&["serve", "--config"], text)
}

#[test]
fn a_rules_file_is_taken_up_to_each_limit_and_refused_past_it() {
    let rule = |more: &str| format!("- {{id: a, resources: [pods], ttl: 1s, {more}}}\n");
    let file = |more: String| format!("rules:\n{}", rule(&more));
    let shared = |key: &str, value: &str, copies| {
        file(format!("{key}: &it {value}")) + &rule(&format!("{key}: *it")).repeat(copies - 1)
    };
    check(
        rules,
        "The rules are sound",
        &[
            (&|size| format!("rules: []{}", "\n".repeat(size - 9)), 256 << 10, "larger than"),
            (&|count| shared("namespaces", "[a]", count), 256, "more than 256 rules"),
            (&|count| shared("namespaces", &format!("[{}]", list(990, |n| format!("n{n}"))), count), 49, "node count"),
            (&|count| shared("labels", &format!("'{}'", list(2048, |_| "a".into())), count), 254, "scalar"),
            (&|size| file(format!("labels: {}", "a".repeat(size))), 4096, "longer than 4096"),
            (&|size| file(format!("jmespath: {}", "a".repeat(size))), 4096, "longer than 4096"),
            (&|depth| file(format!("jmespath: '{}a{}'", "[".repeat(depth), "]".repeat(depth))), 200, "operators"),
            (&|depth| file(format!("jmespath: '{}a{}'", "(".repeat(depth), ")".repeat(depth))), 200, "operators"),
            (&|depth| file(format!("jmespath: '{}a'", "!".repeat(depth))), 200, "operators"),
            (&|step| file(format!("jmespath: 'a[::{step}]'")), 1 << 20, "step"),
            (&|size| file(format!("namespaces: [{}]", "a".repeat(size))), 63, "namespace"),
            (&|percent| file(format!("brake: {percent}%")), 100, "`100%`"),
            (&|rate| format!("rules: []\nmaxPerSecond: {rate}"), 200, "from 1 to 200"),
        ],
    );
}

#[test]
fn settings_are_taken_up_to_each_limit_and_refused_past_it() {
    let labels = list(1000, |n| format!("l{n}: v"));
    let modes =
        |count| format!("modes: [&it {{mode: observe, nodeSelector: {{{labels}}}}}{}]", ",*it".repeat(count - 1));
    let copies = |count| {
        format!("nodeSelector: {{a: &it {}, {}}}", "v".repeat(500_000), list(count - 1, |n| format!("l{n}: *it")))
    };
    check(
        settings,
        "POD_NAMESPACE is not set",
        &[
            (&|size| format!("{{}}{}", "\n".repeat(size - 2)), 1 << 20, "larger than"),
            (&modes, 99, "node count"),
            (&copies, 8, "scalar"),
            (&|seconds| format!("heartbeat: {seconds}s\nlease: 5m"), 10, "heartbeat"),
            (&|seconds| format!("lease: {seconds}s"), 300, "lease"),
            (&|seconds| format!("groupDelay: {seconds}s"), 86_400, "groupDelay"),
            (&|seconds| format!("agentlessAfter: {seconds}s"), 86_400, "agentlessAfter"),
            (&|seconds| format!("maxReleaseAfter: {seconds}s"), 30 * 86_400, "maxReleaseAfter"),
            (&|seconds| format!("power: {{timeout: {seconds}s}}"), 600, "power.timeout"),
            (&|more| format!("deleteNodeAfter: {}s {more}ms", u64::MAX), 999, "deleteNodeAfter"),
        ],
    );
}

#[test]
fn settings_hold_a_bmc_for_each_of_5000_nodes() {
    let bmc = |n| format!("n{n}: {{redfish: {{url: 'https://bmc-{n}.example', secret: s, ca: {{configMap: ca}}}}}}");
    let said = settings(&format!("power: {{nodes: {{{}}}}}", list(5000, bmc)));
    assert!(said.contains("POD_NAMESPACE is not set"), "{said:.500}");
}

#[test]
fn files_that_nest_or_multiply_without_end_are_refused() {
    let doubling: String = (1..60).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for text in [format!("rules: {}", "[".repeat(200_000)), "- ".repeat(100_000), format!("a0: &a0 x\n{doubling}")] {
        assert!(rules(&text).contains("bad rules") && settings(&text).contains("bad settings"), "{text:.40}");
    }
    for arguments in [&["sweep", "--check", "--rules", "/dev/zero"][..], &["serve", "--config", "/dev/zero"]] {
        assert!(coroner(arguments).contains("larger than"));
    }
}

#[test]
fn flags_are_taken_up_to_each_limit_and_refused_past_it() {
    check(
        |flag| coroner(&["--kubeconfig=/dev/null", "hold", "n1", flag]),
        "cannot use the kubeconfig",
        &[
            (&|days| format!("--for={days}d"), 3653, "ten years"),
            (&|days| format!("--timeout={days}d"), 3653, "ten years"),
            (&|size| format!("--reason={}", "é".repeat(size)), 256, "at most 256"),
        ],
    );
    assert!(coroner(&["hold", "n1", &format!("--for={}s 1000ms", u64::MAX)]).contains("ten years"));
}
