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
        let (load, before) = (registry.marks(resource), registry.moment());
        registry.strike(target);
        let loaded = registry.tag(&load, &[tag]);
        assert!(loaded.were_unstruck_at(before), "{target:?}");
        assert!(!loaded.were_unstruck_at(registry.moment()), "{target:?}");
        assert!(registry.tag(&registry.marks(resource), &[tag]).are_unstruck(), "{target:?}");
    }
}

#[test]
fn a_load_is_outdated_by_other_tags_only_when_too_many_have_gone_by_to_tell() {
    for (others, is_stored) in [(RECENT_TAGS, true), (RECENT_TAGS + 1, false)] {
        let registry = Registry::new();
        registry.strike(Target::Tag(name(2)));
        let (load, before) = (registry.marks(name(1)), registry.moment());
        (0..others).for_each(|_| registry.strike(Target::Tag(name(3))));
        let loaded = registry.tag(&load, &[name(2)]);
        assert_eq!(loaded.are_unstruck(), is_stored, "{others} others");
        assert!(loaded.were_unstruck_at(before), "{others} others");
    }
}

#[test]
fn loads_of_a_resource_are_of_one_generation_until_it_is_invalidated() {
    let registry = Registry::new();
    let first = registry.marks(name(1));
    assert_eq!(registry.marks(name(1)).generation(), first.generation());
    registry.strike(Target::Resource(name(1)));
    assert_ne!(registry.marks(name(1)).generation(), first.generation());
}

#[test]
fn an_entry_knows_its_marks_and_they_take_memory_only_while_it_holds_them() {
    let (registry, tags) = (Registry::new(), [name(2), name(3)]);
    let marks = registry.tag(&registry.marks(name(1)), &tags);
    assert_eq!((marks.resource(), marks.tags().collect::<Vec<_>>()), (name(1), tags.into()));
    assert_eq!((marks.count(), registry.state.lock().marks.len()), (3, 3));
    drop(marks);
    assert_eq!(registry.state.lock().marks.len(), 0);
}

#[test]
fn dropping_an_outdated_entry_does_not_hide_its_successor_from_an_invalidation() {
    let registry = Registry::new();
    let old = registry.marks(name(1));
    registry.strike(Target::Resource(name(1)));
    let new = registry.marks(name(1));
    drop(old);
    registry.strike(Target::Resource(name(1)));
    assert!(!new.are_unstruck());
}

#[test]
fn what_was_loaded_before_hearing_came_back_stays_in_doubt_from_when_it_stopped() {
    let (registry, stopped) = (Registry::new(), Instant::now());
    let before = registry.marks(name(1));
    registry.start_hearing();
    registry.stop_hearing(stopped);
    registry.stop_hearing(stopped + Duration::from_secs(1));
    let during = registry.marks(name(1));
    registry.start_hearing();
    let found = [before, during, registry.marks(name(1))].map(|marks| marks.deaf_since());
    assert_eq!(found, [Some(stopped), Some(stopped), None]);
}

#[test]
fn the_variant_that_was_stored_longest_ago_makes_way() {
    let marks = Registry::new().marks(name(0));
    assert!((1..=256).chain([1]).all(|variant| marks.admit_variant(name(variant)).is_none()));
    assert_eq!(marks.admit_variant(name(257)), Some(name(2)));
}
