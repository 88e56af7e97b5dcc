use std::time::Duration;

use super::*;

fn name(number: usize) -> Digest {
    Digest((number as u128).to_be_bytes())
}

#[test]
fn an_invalidation_during_a_load_outdates_it_only_for_callers_that_come_afterwards() {
    let (resource, tag) = (name(1), name(2));
    for target in [Target::Resource(resource), Target::Tag(tag), Target::Everything] {
        let registry = Registry::new();
        let (load, before) = (registry.generations(resource), registry.moment());
        registry.invalidate(target);
        let loaded = registry.tag(load.clone(), &[tag]);
        assert!(loaded.were_valid_at(before), "{target:?}");
        assert!(!loaded.were_valid_at(registry.moment()), "{target:?}");
        assert!(registry.tag(registry.generations(resource), &[tag]).are_valid(), "{target:?}");
    }
}

#[test]
fn a_load_is_outdated_by_other_tags_only_when_too_many_have_gone_by_to_tell() {
    for (others, is_stored) in [(RECENT_TAGS, true), (RECENT_TAGS + 1, false)] {
        let registry = Registry::new();
        registry.invalidate(Target::Tag(name(2)));
        let (load, before) = (registry.generations(name(1)), registry.moment());
        (0..others).for_each(|_| registry.invalidate(Target::Tag(name(3))));
        let loaded = registry.tag(load.clone(), &[name(2)]);
        assert_eq!(loaded.are_valid(), is_stored, "{others} others");
        assert!(loaded.were_valid_at(before), "{others} others");
    }
}

#[test]
fn loads_of_a_resource_are_of_one_generation_until_it_is_invalidated() {
    let registry = Registry::new();
    let first = registry.generations(name(1));
    assert_eq!(registry.generations(name(1)).generation(), first.generation());
    registry.invalidate(Target::Resource(name(1)));
    assert_ne!(registry.generations(name(1)).generation(), first.generation());
}

#[test]
fn an_entry_knows_its_marks_and_they_take_memory_only_while_it_holds_them() {
    let (registry, tags) = (Registry::new(), [name(2), name(3)]);
    let generations = registry.tag(registry.generations(name(1)), &tags);
    assert_eq!(
        (generations.resource(), generations.tags().collect::<Vec<_>>()),
        (name(1), tags.into())
    );
    assert_eq!((generations.count(), registry.state.lock().generations.len()), (3, 3));
    drop(generations);
    assert_eq!(registry.state.lock().generations.len(), 0);
}

#[test]
fn dropping_an_outdated_entry_does_not_hide_its_successor_from_an_invalidation() {
    let registry = Registry::new();
    let old = registry.generations(name(1));
    registry.invalidate(Target::Resource(name(1)));
    let new = registry.generations(name(1));
    drop(old);
    registry.invalidate(Target::Resource(name(1)));
    assert!(!new.are_valid());
}

#[test]
fn what_was_loaded_before_hearing_came_back_stays_in_doubt_from_when_it_stopped() {
    let (registry, stopped) = (Registry::new(), Instant::now());
    let before = registry.generations(name(1));
    registry.start_hearing();
    registry.stop_hearing(stopped);
    registry.stop_hearing(stopped + Duration::from_secs(1));
    let during = registry.generations(name(1));
    registry.start_hearing();
    let found = [before, during, registry.generations(name(1))]
        .map(|generations| generations.deaf_since(Instant::now()));
    assert_eq!(found, [Some(stopped), Some(stopped), None]);
}

#[test]
fn the_variant_that_was_stored_longest_ago_makes_way() {
    let generations = Registry::new().generations(name(0));
    assert!((1..=256).chain([1]).all(|variant| generations.admit_variant(name(variant)).is_none()));
    assert_eq!(generations.admit_variant(name(257)), Some(name(2)));
}
