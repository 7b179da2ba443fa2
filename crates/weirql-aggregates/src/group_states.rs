//! Operations on a vector that has a state for each group.

/// Makes room for `groups` groups, which start as `empty`.
pub(crate) fn grow<T>(states: &mut Vec<T>, groups: usize, empty: impl FnMut() -> T) {
    states.resize_with(groups.max(states.len()), empty);
}

/// Calls `merge` with the states of each pair of different groups, in order.
#[inline(always)]
pub(crate) fn merge_pairs<T>(
    states: &mut [T],
    from: &[u32],
    into: &[u32],
    mut merge: impl FnMut(&T, &mut T),
) {
    for (source, target) in from.iter().zip(into) {
        let pair = states.get_disjoint_mut([*source as usize, *target as usize]);
        let [source, target] = pair.expect("a group is merged into another");
        merge(source, target);
    }
}

/// The states of `groups`, in that order.
pub(crate) fn select<'a, T>(
    states: &'a [T],
    groups: &'a [u32],
) -> impl ExactSizeIterator<Item = &'a T> + Clone {
    groups.iter().map(|group| &states[*group as usize])
}
