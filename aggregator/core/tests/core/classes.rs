use coroner_core::{Class::*, PodKind::*, *};

use crate::bench::{pod, volume};

#[test]
fn a_pods_class_follows_from_its_owner_and_its_volumes() {
    let (own, shared) = (volume(true), Volume { shared: true, ..volume(true) });
    let read_only = Volume { writable: false, ..volume(true) };
    for (kind, volume, class) in [
        (Daemon, Some(&own), Replaceable),
        (Replica, None, Replaceable),
        (Replica, Some(&shared), Replaceable),
        (Replica, Some(&read_only), Replaceable),
        (Replica, Some(&own), Exclusive),
        (RecreatedReplica, None, Exclusive),
        (Job, None, Exclusive),
        (DisruptibleJob, None, Exclusive),
        (Bare, None, Exclusive),
        (Other, None, Exclusive),
    ] {
        let pod = PodFacts { volumes: volume.into_iter().cloned().collect(), ..pod("a-pod", kind) };
        assert_eq!(pod.class(), class, "{kind:?} with {volume:?}");
    }
}

#[test]
fn an_annotation_sets_the_class_of_any_pod_that_can_be_frozen_and_a_misspelt_one_is_exclusive() {
    let class = |kind, class: &str| PodFacts { class: Some(class.into()), ..pod("a-pod", kind) }.class();
    assert_eq!(class(Other, "replaceable"), Replaceable);
    assert_eq!(class(Daemon, "exclusive"), Exclusive);
    assert_eq!(class(Replica, "replacable"), Exclusive);
    assert_eq!([Agent, Aggregator, Mirror].map(|kind| class(kind, "exclusive")), [Replaceable; 3]);
}

#[test]
fn a_pod_is_stricter_once_it_needs_a_proof_or_a_longer_wait() {
    let (plain, settings) = (pod("a-pod", Replica), Settings::default());
    let exclusive = PodFacts { class: Some("exclusive".into()), ..plain.clone() };
    let delayed = PodFacts { release_after: Some("1m".into()), ..plain.clone() };
    for stricter in [exclusive, delayed] {
        assert!(stricter.is_stricter_than(&plain, &settings));
        assert!(!plain.is_stricter_than(&stricter, &settings) && !stricter.is_stricter_than(&stricter, &settings));
    }
}
