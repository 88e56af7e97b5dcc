//! The layout that instances share through a store, which no release may change.

use super::*;

fn shape(bytes: usize, hashes: u32) -> FilterShape {
    FilterShape { name: "filter".into(), bytes, hashes }
}

#[test]
fn a_keys_bits_start_at_its_first_half_and_go_in_steps_of_its_second() {
    let key = Digest((1003_u128 << 64 | 30).to_be_bytes());
    assert_eq!(positions(&shape(10, 4), key).collect::<Vec<_>>(), [43, 73, 23, 53]);
}

#[test]
fn bit_zero_is_the_highest_of_the_first_byte() {
    let (mut bitmap, bits) = (Bitmap::empty(&shape(3, 1)), [0, 9, 9, 10, 23]);
    bitmap.set(bits.into_iter());
    assert_eq!(bitmap.0, [0b1000_0000, 0b0110_0000, 0b0000_0001]);
    for bit in 0..24 {
        assert_eq!(bitmap.has([0, bit].into_iter()), bits.contains(&bit), "bit {bit}");
    }
}

#[test]
fn a_merge_keeps_the_bits_of_either_and_of_both() {
    let mut bitmap = Bitmap(vec![0b1100]);
    bitmap.merge(&Bitmap(vec![0b0110]));
    assert_eq!(bitmap.0, [0b1110]);
}
