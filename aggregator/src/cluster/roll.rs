//! The nodes that Coroner watches or has a record of. A census walks them every second, so each line has all it needs.

use std::{collections::BTreeMap, sync::Arc};

use coroner_core::{Member, Settings};
use coroner_protocol::NodeName;

use super::NodeEntry;
use crate::record::NodeRecord;

#[derive(Default)]
pub struct Roll(BTreeMap<NodeName, Line>);

#[derive(Default)]
struct Line {
    record: Option<Arc<NodeRecord>>,
    /// `None` when there is no Node.
    ready: Option<bool>,
    zone: Option<String>,
    is_selected: bool,
}

impl Roll {
    /// In order of name.
    pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.0.iter().filter(|(_, line)| line.is_member()).map(|(name, line)| Member {
            name,
            status: line.record.as_ref().map(|record| &record.status),
            ready: line.ready,
            zone: line.zone.as_deref(),
        })
    }

    pub fn has_member(&self, name: &NodeName) -> bool {
        self.0.get(name).is_some_and(Line::is_member)
    }

    pub fn record(&self, name: &NodeName) -> Option<&Arc<NodeRecord>> {
        self.0.get(name)?.record.as_ref()
    }

    /// In order of name.
    pub fn records(&self) -> impl Iterator<Item = &Arc<NodeRecord>> {
        self.0.values().filter_map(|line| line.record.as_ref())
    }

    pub(super) fn set_record(&mut self, name: &NodeName, record: Option<Arc<NodeRecord>>) {
        self.amend(name, |line| line.record = record);
    }

    pub(super) fn set_node(&mut self, name: &NodeName, node: Option<&NodeEntry>, settings: &Settings) {
        let labels = node.map(|node| &node.profile.labels);
        self.amend(name, |line| {
            line.ready = node.map(|node| node.ready);
            line.zone = labels.and_then(|labels| labels.get(&settings.topology_key)).cloned();
            line.is_selected = labels.is_some_and(|labels| settings.selects(labels));
        });
    }

    fn amend(&mut self, name: &NodeName, change: impl FnOnce(&mut Line)) {
        let line = self.0.entry(name.clone()).or_default();
        change(line);
        if line.record.is_none() && line.ready.is_none() {
            self.0.remove(name);
        }
    }
}

impl Line {
    fn is_member(&self) -> bool {
        self.is_selected || self.record.is_some()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;

    #[test]
    fn a_node_is_a_member_while_it_is_selected_or_has_a_record_and_then_leaves_nothing() {
        let (mut roll, name, node) = (Roll::default(), NodeName::from("n1"), NodeEntry::from(Node::default()));
        let choosy = Settings { node_selector: [("pool".into(), "a".into())].into(), ..Settings::default() };
        let members = |roll: &Roll| roll.members().map(|it| (it.ready, it.status.is_some())).collect::<Vec<_>>();
        roll.set_node(&name, Some(&node), &Settings::default());
        assert_eq!(members(&roll), [(Some(false), false)]);
        roll.set_node(&name, Some(&node), &choosy);
        assert_eq!(members(&roll), []);
        roll.set_record(&name, Some(NodeRecord::new(&name).into()));
        assert_eq!(members(&roll), [(Some(false), true)]);
        roll.set_node(&name, None, &choosy);
        assert_eq!(members(&roll), [(None, true)]);
        roll.set_record(&name, None);
        assert!(roll.0.is_empty());
    }
}
