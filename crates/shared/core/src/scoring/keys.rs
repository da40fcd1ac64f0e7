//! The key by which scoring looks up a target, and grouping by key.

use crate::target::Target;

/// The namespace and name of a target. The kind is omitted because many labels do not provide one.
pub(super) type TargetKey<'a> = (Option<&'a str>, &'a str);

pub(super) fn get_target_key(target: &Target) -> TargetKey<'_> {
    (target.namespace.as_deref(), &target.workload)
}

/// Groups `items` by the result of `get_key`, preserving their order within each group.
pub(super) fn group_by_key<'a, T, K: std::hash::Hash + Eq>(
    items: impl IntoIterator<Item = &'a T>,
    get_key: impl Fn(&'a T) -> K,
) -> foldhash::HashMap<K, Vec<&'a T>> {
    let mut groups = foldhash::HashMap::<_, Vec<_>>::default();
    items.into_iter().for_each(|item| groups.entry(get_key(item)).or_default().push(item));
    groups
}
