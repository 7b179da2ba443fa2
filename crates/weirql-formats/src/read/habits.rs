//! What an input's unambiguous values show about its ambiguous ones, such as `1.200`.

use super::notation::Notation;
use super::rules::Rules;
use super::spellings::DayOrder;

/// What values have shown.
#[derive(Clone, Debug, Default)]
pub(super) struct Habits {
    notation: Evidence<Notation>,
    order: Evidence<DayOrder>,
}

#[derive(Clone, Debug, Default)]
enum Evidence<T> {
    #[default]
    None,
    For(T),
    Conflicting,
}

impl Habits {
    /// Takes in a value that is meant to be a number.
    pub(super) fn see_number(&mut self, value: &[u8]) {
        self.notation.add(Notation::shown_by(value).into());
    }

    /// Takes in a value that is meant to be a date or a time.
    pub(super) fn see_time(&mut self, value: &[u8]) {
        self.order.add(DayOrder::shown_by(value).into());
    }

    pub(super) fn add(&mut self, other: Self) {
        self.notation.add(other.notation);
        self.order.add(other.order);
    }

    /// Whether some numbers have a decimal point and others a decimal comma.
    pub(super) fn has_both_notations(&self) -> bool {
        matches!(self.notation, Evidence::Conflicting)
    }

    /// `rules`, with what has been shown in the place of all that no option states.
    pub(super) fn settle(&self, rules: &Rules) -> Rules {
        let mut rules = rules.clone();
        if !rules.has_given_notation() {
            self.notation.settle(&mut rules.notation);
        }
        self.order.settle(&mut rules.order);
        rules
    }
}

impl<T: Clone + PartialEq> Evidence<T> {
    fn add(&mut self, other: Self) {
        match (&*self, other) {
            (_, Self::None) => {}
            (Self::None, other) => *self = other,
            (Self::For(known), Self::For(other)) if *known == other => {}
            _ => *self = Self::Conflicting,
        }
    }

    fn settle(&self, habit: &mut Option<T>) {
        match self {
            Self::None => {}
            Self::For(shown) => *habit = Some(shown.clone()),
            Self::Conflicting => *habit = None,
        }
    }
}

impl<T> From<Option<T>> for Evidence<T> {
    fn from(shown: Option<T>) -> Self {
        shown.map_or(Self::None, Self::For)
    }
}
