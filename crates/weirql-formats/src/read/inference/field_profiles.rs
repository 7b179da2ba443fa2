//! The profiles of the columns of rows, or of the members of JSON objects.

use std::mem;

use arrow::datatypes::{Field, Fields};

use super::evidence::FormatEvidence;
use super::observed_type::ColumnProfile;
use crate::read::schema::name_index::NameIndex;

/// Named profiles in the order first seen.
///
/// Names that differ in case become one field, unless some object has two of them.
#[derive(Debug, Default)]
pub(crate) struct FieldProfiles {
    members: Vec<Member>,
    names: NameIndex,
    objects: usize,
    /// The member after the last that was asked for, which is likely the next.
    expected: usize,
}

#[derive(Debug)]
struct Member {
    name: String,
    profile: ColumnProfile,
    /// The first member whose name is the same but for case. It keeps the rest for them all.
    first: usize,
    /// The last object that had one of them, and which it had.
    last_seen: (usize, usize),
    are_distinct: bool,
}

impl FieldProfiles {
    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &ColumnProfile)> {
        self.members.iter().map(|member| (member.name.as_str(), &member.profile))
    }

    /// The number of members, with those at any depth within them.
    pub(crate) fn deep_len(&self) -> usize {
        self.iter().map(|(_, profile)| 1 + profile.observed.inner_fields()).sum()
    }

    /// The first member that has this name, in any case.
    pub(crate) fn first_like(&self, name: &str) -> Option<&ColumnProfile> {
        Some(&self.members[self.members[self.names.find(name)?].first].profile)
    }

    #[inline]
    pub(crate) fn start_object(&mut self) {
        self.objects += 1;
        self.expected = 0;
    }

    /// The profile for the current object's member `name`.
    pub(crate) fn member(&mut self, name: &str) -> &mut ColumnProfile {
        let index = self.find(name).unwrap_or_else(|| self.insert(name));
        self.visit(index)
    }

    #[inline]
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        match self.members.get(self.expected) {
            Some(member) if member.name == name => Some(self.expected),
            _ => self.names.find_exact(name),
        }
    }

    pub(crate) fn insert(&mut self, name: &str) -> usize {
        let index = self.members.len();
        let first = self.names.find(name).unwrap_or(index);
        self.names.add(name, index);
        let (name, profile) = (name.into(), ColumnProfile::default());
        self.members.push(Member { name, profile, first, last_seen: (0, 0), are_distinct: false });
        index
    }

    /// Records that the current object has the member at `index`.
    #[inline]
    pub(crate) fn visit(&mut self, index: usize) -> &mut ColumnProfile {
        let first = self.members[index].first;
        let first = &mut self.members[first];
        let (object, other) = mem::replace(&mut first.last_seen, (self.objects, index));
        first.are_distinct |= object == self.objects && other != index;
        self.expected = index + 1;
        &mut self.members[index].profile
    }

    pub(crate) fn merge(&mut self, others: Self) {
        for other in others.members {
            let index = self.find(&other.name).unwrap_or_else(|| self.insert(&other.name));
            let first = self.members[index].first;
            self.members[first].are_distinct |= other.are_distinct;
            self.members[index].profile.merge(other.profile);
        }
    }

    pub(crate) fn evidence(&self) -> FormatEvidence {
        let mut evidence = FormatEvidence::default();
        self.iter().for_each(|(_, profile)| evidence.add(profile.evidence()));
        evidence
    }

    /// The evidence from the members that are numbers or dates in `fields`.
    pub(crate) fn evidence_as(&self, fields: &Fields) -> FormatEvidence {
        let (names, mut evidence) = (NameIndex::of(fields), FormatEvidence::default());
        for (name, profile) in self.iter() {
            if let Some(index) = names.find(name) {
                evidence.add(profile.evidence_as(fields[index].data_type()));
            }
        }
        evidence
    }

    /// The columns that stay text because their values are ambiguous without an option, each with a
    /// warning.
    pub(crate) fn ambiguities(&self) -> Vec<(String, String)> {
        self.warnings(|profile, name| profile.observed.warning(name))
    }

    /// The columns that are text for some words among numbers or times, each with a warning.
    pub(crate) fn mixtures(&self) -> Vec<(String, String)> {
        self.warnings(ColumnProfile::mixture_warning)
    }

    fn warnings(
        &self,
        of: impl Fn(&ColumnProfile, &str) -> Option<String>,
    ) -> Vec<(String, String)> {
        let warning = |it: &Member| {
            let first = &self.members[it.first];
            let name = if first.are_distinct { &it.name } else { &first.name };
            Some((name.clone(), of(&it.profile, name)?))
        };
        self.members.iter().filter_map(warning).collect()
    }

    /// All the members as one, which is what they are in a map.
    pub(crate) fn into_values(self) -> ColumnProfile {
        let mut values = ColumnProfile::default();
        self.members.into_iter().for_each(|member| values.merge(member.profile));
        values
    }

    pub(crate) fn into_fields(self) -> Vec<Field> {
        let mut kept: Vec<Option<Member>> = Vec::new();
        for member in self.members {
            match kept.get_mut(member.first) {
                Some(Some(first)) if !first.are_distinct => {
                    first.profile.merge(member.profile);
                    kept.push(None);
                }
                _ => kept.push(Some(member)),
            }
        }
        let field = |it: Member| Field::new(it.name, it.profile.observed.into_type(), true);
        kept.into_iter().flatten().map(field).collect()
    }
}
