//! A cursor over bytes, for the small grammars of numbers, times and zones.

#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a> {
    pub(crate) rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    #[inline]
    pub(crate) fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// Takes `byte` if it comes next.
    #[inline]
    pub(crate) fn eat(&mut self, byte: u8) -> bool {
        let found = self.rest.first() == Some(&byte);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    /// Takes `word` if it comes next, in either case.
    #[inline]
    pub(crate) fn eat_word(&mut self, word: &str) -> bool {
        match self.rest.split_at_checked(word.len()) {
            Some((next, rest)) if next.eq_ignore_ascii_case(word.as_bytes()) => {
                self.rest = rest;
                true
            }
            _ => false,
        }
    }

    /// Takes a sign, if one comes next, and says whether it is a minus.
    #[inline]
    pub(crate) fn sign(&mut self) -> Option<bool> {
        if self.eat(b'-') { Some(true) } else { self.eat(b'+').then_some(false) }
    }

    #[inline]
    pub(crate) fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(self.rest.iter().take_while(|b| wanted(b)).count());
        self.rest = rest;
        taken
    }

    #[inline]
    pub(crate) fn digits(&mut self) -> &'a [u8] {
        self.take_while(u8::is_ascii_digit)
    }

    /// Takes up to `max` digits (nine at most), and fails if there are fewer than `min`.
    #[inline]
    pub(crate) fn number(&mut self, min: usize, max: usize) -> Option<u32> {
        let (mut value, mut count) = (0, 0);
        while count < max.min(9)
            && let Some(digit @ b'0'..=b'9') = self.rest.get(count)
        {
            value = value * 10 + u32::from(digit - b'0');
            count += 1;
        }
        self.rest = &self.rest[count..];
        (count >= min).then_some(value)
    }

    /// Takes up to `max` digits after a decimal point, as millionths. Further ones are cut off.
    #[inline]
    pub(crate) fn millionths(&mut self, max: usize) -> u32 {
        const SCALES: [u32; 7] = [1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
        let before = self.rest.len();
        let value = self.number(0, max.min(6)).unwrap_or(0);
        let count = before - self.rest.len();
        let extra = self.rest.iter().take(max - count).take_while(|b| b.is_ascii_digit()).count();
        self.rest = &self.rest[extra..];
        value * SCALES[count]
    }
}

/// `text` without the spaces and control characters around it.
#[inline]
pub(crate) fn trim(mut text: &[u8]) -> &[u8] {
    while let [0..=b' ' | 0x7f, rest @ ..] | [rest @ .., 0..=b' ' | 0x7f] = text {
        text = rest;
    }
    text
}
