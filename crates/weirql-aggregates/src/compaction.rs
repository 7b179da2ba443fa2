//! Bounds a histogram at the price of a small error in ranks.
//!
//! Bit `b` of a count stands for one item of weight `2^b`. Where `width` values have such an item,
//! they are paired in order, and one of each pair hands its item to the other. That shifts no rank
//! by more than `2^b`, and can happen at most `rows / (width * 2^b)` times, however the rows are
//! cut and merged. So each bit in use costs at most `width` values and `rows / width` of rank. The
//! direction of the transfer varies, so in practice most of those shifts cancel.

/// Compacts `buckets`, which are in order of value. Their counts keep their sum.
fn compact<V>(buckets: &mut Vec<(V, i64)>, width: usize) {
    let rows = buckets.iter().fold(0_u64, |rows, (_, count)| rows.wrapping_add(*count as u64));
    let coins = rows.wrapping_mul(0x9e37_79b9_7f4a_7c15).reverse_bits();
    let mut holders = Vec::new();
    for bit in 0..(rows / width as u64).max(1).ilog2() + 1 {
        let weight = 1 << bit;
        holders.clear();
        holders.extend((0..buckets.len()).filter(|at| buckets[*at].1 & weight != 0));
        if holders.len() < width {
            continue;
        }
        for &[low, high] in holders.as_chunks().0 {
            let (giver, taker) = if coins >> bit & 1 == 0 { (low, high) } else { (high, low) };
            buckets[giver].1 -= weight;
            buckets[taker].1 += weight;
        }
    }
    buckets.retain(|(_, count)| *count > 0);
}

/// Compacts `buckets` if there are at least twice `width`, and returns the fewest entries that must
/// be added before doing so again can change them.
///
/// So what a histogram becomes depends on its content alone, and not on when it was last saved.
pub(crate) fn compact_if_large<V>(buckets: &mut Vec<(V, i64)>, width: usize) -> usize {
    if buckets.len() >= 2 * width {
        compact(buckets, width);
    }
    let bits = buckets.iter().fold(0, |all, (_, count)| all | count).max(1).ilog2() + 1;
    let holders = |bit| buckets.iter().filter(|(_, count)| count >> bit & 1 == 1).count();
    let most_holders = (0..bits).map(holders).max().unwrap_or(0);
    (2 * width).saturating_sub(buckets.len()).max(width.saturating_sub(most_holders))
}
