use std::iter;

use proptest::{collection::vec, prelude::*, sample::Index};

use super::IdleReaders;
use crate::util::testing::seeded;

const IDLE: u64 = 4;

#[derive(Clone, Debug)]
enum Step {
    Park,
    Leave(Index),
    Tick,
    Reclaim,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let leave = any::<Index>().prop_map(Step::Leave);
    let step = prop_oneof![2 => Just(Step::Park), 1 => leave, 1 => Just(Step::Tick), 1 => Just(Step::Reclaim)];
    vec(step, 0..100)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_permit_is_kept_until_it_is_reclaimed_after_its_time(steps in steps()) {
        let (idle_readers, mut now, mut reclaimed_at) = (IdleReaders::default(), 0, 0);
        let mut readers = Vec::new();
        for step in steps {
            match step {
                Step::Park => {
                    idle_readers.mark_idle(now + IDLE);
                    readers.push(now + IDLE);
                }
                Step::Leave(_) if readers.is_empty() => {}
                Step::Leave(which) => {
                    let until = readers.swap_remove(which.index(readers.len()));
                    prop_assert_eq!(idle_readers.leave(until), until > reclaimed_at);
                }
                Step::Tick => now += 1,
                Step::Reclaim => {
                    let due = readers.iter().filter(|until| (reclaimed_at + 1..=now).contains(until));
                    let reclaimed = iter::repeat_with(|| idle_readers.reclaim_one(now)).take_while(|one| *one);
                    prop_assert_eq!(reclaimed.count(), due.count());
                    reclaimed_at = now;
                }
            }
            let is_held = readers.iter().copied().filter(|until| *until > reclaimed_at);
            prop_assert_eq!(idle_readers.next_reclaim(), is_held.min());
        }
    }
}
