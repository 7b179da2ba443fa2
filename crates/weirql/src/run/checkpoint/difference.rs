//! Says how a query differs from the one that wrote a checkpoint.

use super::notes::Part;

/// The first part that differs, in words.
pub(super) fn describe(before: &[Part], now: &[Part]) -> Option<String> {
    let index = (0..before.len().max(now.len())).find(|i| before.get(*i) != now.get(*i))?;
    Some(match (before.get(index), now.get(index)) {
        (Some(old), Some(new)) if old.0 == new.0 && before.len() == now.len() => facts(old, new),
        (Some(old), _) if before.len() > now.len() => format!("{} is gone", name(old)),
        (Some(old), Some(new)) if before.len() == now.len() => {
            format!("{} takes the place of {}", name(new), name(old))
        }
        (_, new) => format!("{} is new", name(new?)),
    })
}

fn name((kind, facts): &Part) -> String {
    let facts: Vec<_> = facts.iter().map(|(fact, value)| format!("{fact}: {value}")).collect();
    if facts.is_empty() {
        format!("the {kind}")
    } else {
        format!("the {kind} ({})", facts.join("; "))
    }
}

fn facts(old: &Part, new: &Part) -> String {
    let value = |(_, facts): &Part, name: &str| {
        let values = facts.iter().filter(|(fact, value)| fact == name && !value.is_empty());
        let values: Vec<_> = values.map(|(_, value)| format!("`{value}`")).collect();
        if values.is_empty() { "none".to_owned() } else { values.join(", ") }
    };
    let mut changes = Vec::new();
    for (name, _) in old.1.iter().chain(&new.1) {
        let (was, is) = (value(old, name), value(new, name));
        let change = format!("{name} changed from {was} to {is}");
        if was != is && !changes.contains(&change) {
            changes.push(change);
        }
    }
    format!("the {}'s {}", old.0, changes.join(", and its "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_difference_is_named() {
        let part = |kind: &str, keys: &str| (kind.to_owned(), vec![("keys".into(), keys.into())]);
        let before = [part("aggregate", "k"), part("stream", "")];
        let against = |now: &[Part]| describe(&before, now).unwrap_or_default();
        assert_eq!(against(&before), "");
        assert_eq!(
            against(&[part("aggregate", ""), part("stream", "")]),
            "the aggregate's keys changed from `k` to none"
        );
        assert_eq!(against(&before[1..]), "the aggregate (keys: k) is gone");
        assert_eq!(
            against(&[&[part("rank", "j")], &before[..]].concat()),
            "the rank (keys: j) is new"
        );
        assert_eq!(
            against(&[part("rank", "k"), part("stream", "")]),
            "the rank (keys: k) takes the place of the aggregate (keys: k)"
        );
    }
}
