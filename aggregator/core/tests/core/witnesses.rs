use coroner_core::Reason;

use crate::bench::Bench;

#[test]
fn a_node_has_up_to_five_witnesses_and_is_armed_with_two() {
    for (nodes, witnesses, armed) in [(1, 0, false), (2, 1, false), (3, 2, true), (6, 5, true), (40, 5, true)] {
        let bench = Bench::new(nodes);
        assert_eq!((bench.witness_zones().len(), bench.status.armed), (witnesses, armed));
        assert_eq!(bench.reason(), if armed { Reason::Healthy } else { Reason::TooFewNodes { peers: witnesses } });
    }
}

#[test]
fn no_zone_holds_more_than_two_witnesses_where_that_is_possible() {
    let zones = [vec!["large"; 30], vec!["medium"; 2], vec!["small"]].concat();
    assert_eq!(Bench::in_zones(&zones).witness_zones(), ["large", "large", "medium", "medium", "small"]);
}

#[test]
fn a_healthy_nodes_record_never_changes() {
    let mut bench = Bench::new(12);
    let before = bench.status.clone();
    bench.run(100);
    assert_eq!(bench.status, before);
}
