//! Putting the rules to one version of one object.

use std::time::Duration;

use humantime::format_duration;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Key, Lookup, Owner, Plan, Subject, Topic,
    case::{Case, Clock, Match},
    object::{after, annotation, hash, is_kept, is_leaving, items, time, written_time},
    plan::asks_about_claim,
    pod,
    rules::{Document, Rule, Ttl},
    workload::is_active,
};

/// Stands for a rule's id when an annotation decides.
pub const BY_ANNOTATION: &str = "expiry";
const TTL_ANNOTATION: &str = "janitor/ttl";
const EXPIRES_ANNOTATION: &str = "janitor/expires";
/// Whether a claim is unmounted and unreferenced, in each way that it can be.
const CLAIM_STATES: [[bool; 2]; 3] = [[false, false], [true, false], [true, true]];
const LONGEST_QUOTE: usize = 64;

struct Reader<'a> {
    plan: &'a Plan,
    key: &'a Key,
    object: &'a Value,
    subject: &'a Subject,
    /// When it was made, or its clock restarted.
    born: Timestamp,
}

/// `None` if the sweep has nothing to do with this object.
pub fn read(plan: &Plan, key: &Key, object: &Value) -> Option<Case> {
    let kind = &plan.kinds[key.kind];
    let looks_here = |rule: &usize| plan.rules.list[*rule].looks_in(key.place(kind));
    let rules: Vec<_> = plan.sweepers[key.kind].iter().copied().filter(looks_here).collect();
    if rules.is_empty() || is_leaving(object) || is_kept(object) || is_untouchable(plan, key, object) {
        return None;
    }
    // A Deployment copies its annotations to its ReplicaSets, where they stay after it has lost them.
    let is_annotated = [TTL_ANNOTATION, EXPIRES_ANNOTATION].into_iter().any(|key| annotation(object, key).is_some());
    if is_annotated && kind.is("apps", "replicasets") && Owner::all_of(object).any(|owner| owner.kind == "Deployment") {
        return None;
    }
    let subject = Subject::of(kind, object);
    let born = time(&object["metadata"]["creationTimestamp"])?;
    let (expiry, matches, doubt) = match (Reader { plan, key, object, subject: &subject, born }).judge(&rules) {
        Ok((None, matches)) if matches.iter().all(|it| it.ttl == Ttl::Forever) => return None,
        Ok((expiry, matches)) => (expiry, matches, None),
        Err(doubt) => (None, Vec::new(), Some(doubt)),
    };
    Some(Case::new(subject, expiry, matches, doubt))
}

/// Coroner's own objects, the Leases that say which nodes live, and mirror pods, which a kubelet only makes again.
fn is_untouchable(plan: &Plan, key: &Key, object: &Value) -> bool {
    let kind = &plan.kinds[key.kind];
    let place = key.place(kind);
    let is_named_as_ours = key.name.starts_with("coroner-") && kind.group == "rbac.authorization.k8s.io";
    place == "kube-node-lease"
        || plan.homes.iter().any(|home| home == place)
        || object["metadata"]["labels"]["app.kubernetes.io/name"] == "coroner"
        || is_named_as_ours
        || (!kind.is_namespaced && key.name.ends_with(".coroner.dev"))
        || annotation(object, "kubernetes.io/config.mirror").is_some()
}

impl Reader<'_> {
    /// As in kube-janitor, `janitor/ttl` beats the rules, and `janitor/expires` stands beside both.
    fn judge(mut self, rules: &[usize]) -> Result<(Option<Match>, Vec<Match>), String> {
        let renewed = self.annotated(&self.plan.rules.clock_annotation, "a time", written_time)?;
        self.born = renewed.map_or(self.born, |(renewed, _)| renewed.max(self.born));
        let expires = self.annotated(EXPIRES_ANNOTATION, "a time such as 2030-01-31T18:00:00Z", written_time)?;
        let expiry = expires.map(|(at, reason)| Match::by_annotation(at, Ttl::After(Duration::ZERO), reason));
        if let Some((ttl, reason)) = self.annotated(TTL_ANNOTATION, "a ttl such as 8h", |text| text.parse().ok())? {
            return Ok((expiry, vec![Match::by_annotation(self.born, ttl, reason)]));
        }
        let (mut matches, mut document) = (Vec::new(), None);
        for &rule in rules {
            let found = self.try_rule(rule, &mut document)?;
            // Later rules can never decide, so an error in one must not keep the object.
            let is_final = found.last().is_some_and(Match::is_final);
            // An earlier rule that spares a mounted claim lets go of it whenever its pod is replaced.
            let depends_on_claim = matches.iter().any(Match::is_about_claim);
            for found in found {
                if depends_on_claim && !found.is_about_claim() {
                    matches.extend(CLAIM_STATES.map(|state| self.in_state(&found, state)));
                } else {
                    matches.push(found);
                }
            }
            if is_final {
                break;
            }
        }
        Ok((expiry, matches))
    }

    /// An annotation's value, and words for it.
    fn annotated<T>(
        &self,
        key: &str,
        wanted: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Option<(T, String)>, String> {
        let Some(text) = annotation(self.object, key) else { return Ok(None) };
        let quote = &text[..text.floor_char_boundary(LONGEST_QUOTE)];
        let value = parse(text).ok_or_else(|| format!("its annotation {key} is {quote:?}, which is not {wanted}"))?;
        Ok(Some((value, format!("{key} is {quote}"))))
    }

    /// A rule about a claim gives one match for each state of the claim in which it holds.
    fn try_rule(&self, index: usize, document: &mut Option<Document>) -> Result<Vec<Match>, String> {
        let rule = &self.plan.rules.list[index];
        let Some(found) = self.conditions(index, rule) else { return Ok(Vec::new()) };
        let Some(query) = &rule.query else { return Ok(vec![found]) };
        let holds = |document: Option<&Document>| {
            let failure = || {
                format!("the jmespath of rule `{}` fails on it: a value has the wrong type, or is too large", rule.id)
            };
            document.and_then(|document| query.holds_for(document)).ok_or_else(failure)
        };
        if !asks_about_claim(rule, &self.plan.kinds[self.key.kind]) {
            *document = document.take().or_else(|| Document::new(self.object, None));
            return Ok(holds(document.as_ref())?.then_some(found).into_iter().collect());
        }
        let mut matches = Vec::new();
        for state in CLAIM_STATES {
            if holds(Document::new(self.object, Some(state)).as_ref())? {
                matches.push(self.in_state(&found, state));
            }
        }
        Ok(matches)
    }

    fn in_state(&self, found: &Match, state: [bool; 2]) -> Match {
        let mut found = found.clone();
        if found.clock == Clock::Recorded {
            found.clock = Clock::Fleeting;
        }
        found.needs.extend([Topic::Unmounted, Topic::Unreferenced].map(|it| self.lookup(it)).into_iter().zip(state));
        found
    }

    /// Everything but the query.
    fn conditions(&self, index: usize, rule: &Rule) -> Option<Match> {
        let (object, metadata) = (self.object, &self.object["metadata"]);
        let mut found = Match { rule: Some(index), ..Match::by_annotation(self.born, rule.ttl?, String::new()) };
        let mut reasons = Vec::new();
        for (selector, field) in [(&rule.labels, "labels"), (&rule.annotations, "annotations")] {
            if let Some(selector) = selector {
                reasons.push(selector.matches(&metadata[field]).then(|| format!("{field} {selector}"))?);
            }
        }
        if !rule.statuses.is_empty() {
            reasons.push(format!("status {}", pod::status_among(object, &rule.statuses)?));
        }
        if !rule.phases.is_empty() {
            reasons.push(format!("phase {}", rule.phases.iter().find(|it| object["status"]["phase"] == **it)?));
        }
        if !rule.statuses.is_empty() || !rule.phases.is_empty() {
            found.stamp = pod::last_change(object).unwrap_or(self.born);
            found.clock = if pod::is_finished(object) { Clock::Recorded } else { Clock::NoEarlier };
        }
        for (span, since, words) in [
            (rule.running_for, pod::running_since as fn(&Value) -> _, "running"),
            (rule.unready_for, pod::unready_since, "unready"),
        ] {
            if let Some(span) = span {
                found.from = found.from.max(after(since(object)?, span));
                reasons.push(format!("{words} for {}", format_duration(span)));
            }
        }
        if rule.is_orphaned {
            let (label, _) = hash(object)?;
            reasons.push(items(&metadata["ownerReferences"]).is_empty().then(|| format!("{label} but no owner"))?);
        }
        if let Some(name) = &rule.no_namesake {
            let topic = self.plan.namesake_kind(rule).map_or(Topic::Unanswerable, Topic::NoNamesake);
            found.needs.push((self.lookup(topic), true));
            reasons.push(format!("no {name} has its name"));
        }
        if rule.pods_finished {
            if is_active(&self.plan.kinds[self.key.kind], object) {
                return None;
            }
            found.needs.push((self.lookup(Topic::PodsFinished), true));
            reasons.push("all its pods are finished".into());
        }
        if rule.is_orphaned || !found.needs.is_empty() {
            found.clock = Clock::Unrecorded;
        }
        reasons.extend(rule.query.as_ref().map(|_| "jmespath matches".into()));
        if let Ttl::After(ttl) = found.ttl {
            reasons.extend((!ttl.is_zero()).then(|| format!("ttl {}", format_duration(ttl))));
        }
        Some(Match { reason: reasons.join(", ").into(), warns: !rule.asks_about_state(), ..found })
    }

    fn lookup(&self, topic: Topic) -> Lookup {
        Lookup::new(self.plan, topic, self.key, &self.subject.uid)
    }
}
