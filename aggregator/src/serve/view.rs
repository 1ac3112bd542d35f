//! The leader's answers to the status API's questions.

use std::sync::Arc;

use coroner_core::{ClosedIncident, Incident, Phase, Timeline};
use coroner_link::Refusal;
use k8s_openapi::jiff::Timestamp;

use super::{dossier::Dossier, routes::Answer, state::Aggregator};
use crate::{
    api::{
        AtNode, GetNode, GetPod, GetSummary, Incidents, Limit, ListIncidents, ListNodes, NodeView, PodView, Summary,
    },
    record::NodeRecord,
};

impl Answer for GetSummary {
    async fn answer(self, aggregator: &Aggregator) -> Result<Summary, Refusal> {
        let (records, counts) = (aggregator.records(), aggregator.audits.counts());
        let statuses = || records.iter().map(|record| &record.status);
        let paused = aggregator.is_paused(&aggregator.cluster.read());
        Ok(Summary {
            version: env!("CARGO_PKG_VERSION").into(),
            leader: aggregator.replica.name.clone(),
            paused,
            settings: aggregator.settings.clone(),
            nodes: records.len(),
            armed: statuses().filter(|status| status.is_on_guard()).count(),
            phases: Phase::ALL.map(|phase| (phase, statuses().filter(|status| status.phase == phase).count())).into(),
            pods_held: statuses().map(|status| status.held().len()).sum(),
            counts: counts.iter().map(|(_, counts)| *counts).sum(),
        })
    }
}

impl Answer for ListNodes {
    async fn answer(self, aggregator: &Aggregator) -> Result<Vec<NodeView>, Refusal> {
        let Self { phase, armed, zone, search, limit, after } = self;
        let is_wanted = |record: &Arc<NodeRecord>| {
            let (name, status) = (record.name(), &record.status);
            after.as_ref().is_none_or(|after| name > after.as_str())
                && search.as_ref().is_none_or(|part| name.contains(part))
                && phase.as_ref().is_none_or(|phases| phases.0.contains(&status.phase))
                && armed.is_none_or(|armed| armed == status.armed)
        };
        let records = aggregator.records().into_iter().filter(is_wanted);
        let views = records.map(|record| Dossier::gather(aggregator, record).brief(aggregator));
        Ok(views.filter(|view| zone.is_none() || view.zone == zone).take(size(limit)).collect())
    }
}

impl Answer for GetNode {
    async fn answer(self, aggregator: &Aggregator) -> Result<NodeView, Refusal> {
        Ok(Dossier::find(aggregator, &self.name).ok_or(Refusal::NotFound)?.in_full(aggregator))
    }
}

impl Answer for GetPod {
    async fn answer(self, aggregator: &Aggregator) -> Result<PodView, Refusal> {
        let key = (self.namespace.into(), self.name.into());
        let (node, pod) = aggregator.cluster.read().find_pod(&key).ok_or(Refusal::NotFound)?;
        let pods = aggregator.cluster.read().pods_on(&node);
        let views = Dossier::find(aggregator, &node).ok_or(Refusal::NotFound)?.forecast(aggregator, &pods);
        views.into_iter().find(|view| view.id == pod.id).ok_or(Refusal::NotFound)
    }
}

impl Answer for ListIncidents {
    async fn answer(self, aggregator: &Aggregator) -> Result<Incidents, Refusal> {
        Ok(self.select(&aggregator.records()))
    }
}

fn size(limit: Option<Limit>) -> usize {
    limit.map_or(usize::MAX, |limit| limit.0)
}

enum Listed<'a> {
    Current(&'a Incident),
    Closed(&'a ClosedIncident),
}

impl ListIncidents {
    fn select(&self, records: &[Arc<NodeRecord>]) -> Incidents {
        let mut found = Vec::new();
        for record in records.iter().filter(|it| self.node.as_ref().is_none_or(|node| node.as_str() == it.name())) {
            let current = record.status.incident.iter().map(|it| (false, &it.opened_at, it.id, Listed::Current(it)));
            let closed = record.status.history.iter().map(|it| (true, &it.opened_at, it.id, Listed::Closed(it)));
            for (is_closed, opened_at, id, incident) in current.chain(closed) {
                // Its place in the list, which is in descending order. It means the same when others come and go.
                let place = format!("{}_{opened_at}_{}_{id:04}", u8::from(!is_closed), record.name());
                let is_wanted = self.closed.is_none_or(|closed| closed == is_closed)
                    && self.since.is_none_or(|since| opened_at.parse().is_ok_and(|opened: Timestamp| opened >= since))
                    && self.after.as_ref().is_none_or(|after| place < *after);
                found.extend(is_wanted.then_some((place, record, incident)));
            }
        }
        found.sort_unstable_by(|(a, ..), (b, ..)| b.cmp(a));
        let size = size(self.limit);
        let mut page =
            Incidents { next: (found.len() > size).then(|| found[size - 1].0.clone()), ..Incidents::default() };
        for (_, record, incident) in found.into_iter().take(size) {
            let node = record.node();
            match incident {
                Listed::Current(incident) => page.current.push(AtNode { node, incident: incident.clone() }),
                Listed::Closed(incident) => page.closed.push(AtNode { node, incident: incident.clone() }),
            }
        }
        // Those of a whole large cluster would run to tens of megabytes.
        if self.limit.is_none() && self.node.is_none() {
            let none = Timeline::default();
            page.closed.iter_mut().for_each(|closed| closed.incident.timeline = none.clone());
        }
        page
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::serve::routes::read_query;

    /// Each has a current incident from day 1, and closed ones from days 2 and 3.
    fn records() -> Vec<Arc<NodeRecord>> {
        let incident = |day| {
            let at = format!("2030-01-0{day}T00:00:00Z");
            json!({ "id": day, "openedAt": at, "closedAt": at, "podsReleased": 0 })
        };
        let record = |name: &str| {
            let mut record = NodeRecord::new(&name.into());
            record.status.incident = serde_json::from_value(incident(1)).unwrap();
            record.status.history = serde_json::from_value(json!([incident(2), incident(3)])).unwrap();
            Arc::new(record)
        };
        ["a", "b"].map(record).into()
    }

    fn list(records: &[Arc<NodeRecord>], query: &str) -> (String, Option<String>) {
        let page = read_query::<ListIncidents>(query).unwrap().select(records);
        let current = page.current.iter().map(|it| format!("{}{} ", it.node, it.incident.id));
        let closed = page.closed.iter().map(|it| format!("{}{} ", it.node, it.incident.id));
        (current.chain(closed).collect(), page.next)
    }

    #[test]
    fn incidents_are_filtered_and_current_ones_come_first() {
        for (query, expected) in [
            ("", "b1 a1 b3 a3 b2 a2 "),
            ("node=a", "a1 a3 a2 "),
            ("closed=false", "b1 a1 "),
            ("closed=true&since=2030-01-03T01:00:00%2B01:00", "b3 a3 "),
            ("limit=6", "b1 a1 b3 a3 b2 a2 "),
        ] {
            assert_eq!(list(&records(), query), (expected.into(), None), "{query}");
        }
    }

    #[test]
    fn a_page_follows_on_even_if_the_last_incident_before_it_is_gone() {
        let (first, next) = list(&records(), "limit=3");
        assert_eq!(first, "b1 a1 b3 ");
        assert_eq!(list(&records()[..1], &format!("limit=3&after={}", next.unwrap())), ("a3 a2 ".into(), None));
    }

    #[test]
    fn a_bad_parameter_is_named_with_what_is_allowed() {
        for (query, expected) in [
            ("limit=0", "limit: must be from 1 to 1000"),
            ("limit=1001", "limit: must be from 1 to 1000"),
            ("limit=-1", "limit: invalid digit"),
            ("phase=Dead,dead", "phase: unknown variant `dead`, expected one of `Alive`"),
            ("armed=yes", "armed: provided string was not `true` or `false`"),
            ("phaze=Dead", "unknown field `phaze`, expected one of `phase`"),
            ("zone=a&zone=b", "duplicate field `zone`"),
        ] {
            let error = read_query::<ListNodes>(query).err().unwrap().to_string();
            assert!(error.contains(expected), "{query}: {error}");
        }
    }
}
