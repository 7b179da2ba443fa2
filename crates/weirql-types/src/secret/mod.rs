//! What counts as a secret, and how it is kept out of what is shown or stored.
//!
//! A secret is the value of an option or parameter that [`is_secret`], or a password in an address.

mod sql;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

pub use self::sql::{hide_in_sql, places_in_sql};

/// What is shown in the place of a secret.
pub const MASK: &str = "***";

/// Parts of the names of secrets, in lower case and without punctuation.
const MARKS: [&str; 16] = [
    "accesskey",
    "accountkey",
    "apikey",
    "authorization",
    "credential",
    "jaas",
    "keypem",
    "keystorekey",
    "oauthbearerconfig",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "token",
    "userinfo",
];

/// The marks that count with one slip in their spelling too. The shorter ones are too like other words.
const SHORTEST_MISSPELT: usize = 8;

/// Last words of names, too short to be looked for within words.
const SHORT_FORMS: [&str; 3] = ["pass", "pw", "pwd"];

/// Endings of names that say where a secret is to be had, which an error has to be able to tell.
const PLACES: [&str; 6] = ["endpoint", "file", "location", "path", "source", "url"];

/// A shorter value would be found in any text by chance.
const SHORTEST_SOUGHT: usize = 4;

/// Libraries and servers quote what they were given, in words that cannot be foreseen.
static GIVEN: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

/// Whether an option, a parameter or an environment variable of this name holds a secret.
///
/// A misspelt option is refused, and the error shows its line. So a name may be a slip away.
pub fn is_secret(name: &str) -> bool {
    let (name, is_gap) = (name.to_ascii_lowercase(), |c: char| !c.is_ascii_alphanumeric());
    let is_short = name.rsplit_once(is_gap).is_some_and(|(_, last)| SHORT_FORMS.contains(&last));
    let name = name.replace(is_gap, "");
    let has = |mark: &&str| match mark.len() >= SHORTEST_MISSPELT {
        true => (0..name.len()).any(|at| begins_nearly(&name.as_bytes()[at..], mark.as_bytes())),
        false => name.contains(mark),
    };
    let is_marked = is_short || MARKS.iter().any(has) || name.ends_with("sslkey");
    is_marked && !PLACES.iter().any(|place| name.ends_with(place))
}

/// Whether `text` begins with `word`, but for a letter that is missing, added, wrong or swapped.
fn begins_nearly(text: &[u8], word: &[u8]) -> bool {
    let same = text.iter().zip(word).take_while(|(a, b)| a == b).count();
    match (&text[same..], &word[same..]) {
        (_, [] | [_]) => true,
        ([a, b, text @ ..], [c, d, word @ ..]) if (a, b) == (d, c) && text.starts_with(word) => {
            true
        }
        (text @ [_, later @ ..], word @ [_, rest @ ..]) => {
            text.starts_with(rest) || later.starts_with(word) || later.starts_with(rest)
        }
        _ => false,
    }
}

/// Has [`hide`] look for the secrets in a named value from now on, in the whole process.
pub fn remember(name: &str, value: &str) {
    let in_urls = places_in_addresses(value).into_iter().map(|place| &value[place]);
    // The password of a JAAS entry, or of `user:password`, may be quoted without the rest.
    let in_entry = places_in_sql(value).into_iter().map(|place| &value[place]);
    let whole = [value, value.split_once(':').map_or("", |(_, password)| password)];
    let own = whole.into_iter().chain(in_entry).filter(|_| is_secret(name));
    let sought = |secret: &&str| {
        secret.len() >= SHORTEST_SOUGHT
            && !is_placeholder(secret)
            && secret.parse::<bool>().is_err()
    };
    let secrets = own.chain(in_urls).filter(sought).map(str::to_owned);
    GIVEN.write().unwrap_or_else(PoisonError::into_inner).extend(secrets);
}

/// A message or a listing without passwords in addresses, and without any secret that is remembered.
pub fn hide(text: &str) -> String {
    let is_in_word = |c: Option<char>| c.is_some_and(char::is_alphanumeric);
    let mut places = places_in_addresses(text);
    for secret in GIVEN.read().unwrap_or_else(PoisonError::into_inner).iter() {
        let found = text.match_indices(secret).map(|(start, _)| start..start + secret.len());
        places.extend(found.filter(|place| {
            !is_in_word(text[..place.start].chars().next_back())
                && !is_in_word(text[place.end..].chars().next())
        }));
    }
    masked(text, places)
}

/// `text` without passwords in URLs. It depends on nothing else, so it is fit to be stored.
pub fn hide_in_urls(text: &str) -> String {
    masked(text, places_in_urls(text))
}

/// A named value as it may be shown.
pub fn shown(name: &str, value: &str) -> String {
    if is_secret(name) { MASK.to_owned() } else { hide(value) }
}

/// The secrets in URLs, and the passwords in `user:password@host` without a scheme.
fn places_in_addresses(text: &str) -> Vec<Range<usize>> {
    let (mut places, mut start) = (places_in_urls(text), 0);
    for piece in text.split_inclusive(ends_address) {
        places.extend(place_in_bare_address(piece).map(|it| start + it.start..start + it.end));
        start += piece.len();
    }
    places
}

/// The password of the address that `text` begins with, if that has no scheme.
fn place_in_bare_address(text: &str) -> Option<Range<usize>> {
    let address = text.split(ends_address).next()?;
    let place = password_in(address)?;
    // That leaves out a URL, and a pattern such as `(.+):(.+)@`.
    let has_user =
        text[..place.start - 1].ends_with(|c: char| c.is_alphanumeric() || "_}".contains(c));
    (has_user && !text[place.start..].starts_with("//")).then_some(place)
}

fn ends_address(c: char) -> bool {
    c.is_whitespace() || "'\"`".contains(c)
}

/// The password in `user:password@host`. Unless it is escaped it may hold a slash or an at sign,
/// so `host:80/a@b` cannot be told from a login, and is taken for one.
fn password_in(address: &str) -> Option<Range<usize>> {
    let (login, _) = address.rsplit_once('@')?;
    let mut colons = login.match_indices(':').map(|(at, _)| at);
    let colon = colons.find(|at| !login[..*at].ends_with("${env"))?;
    let (user, password) = (&login[..colon], &login[colon + 1..]);
    let is_login = !user.contains(['/', '[']) && !password.is_empty() && !is_placeholder(password);
    is_login.then_some(colon + 1..login.len())
}

/// The passwords in `scheme://user:password@host`, and the secrets among the `?name=value`.
fn places_in_urls(text: &str) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    let mut starts = text.match_indices("://").map(|(at, mark)| at + mark.len()).peekable();
    while let Some(start) = starts.next() {
        let rest = &text[start..starts.peek().copied().unwrap_or(text.len())];
        let url = rest.split(ends_address).next().unwrap_or("");
        places.extend(password_in(url).map(|place| start + place.start..start + place.end));
        let Some((path, query)) = url.split_once('?') else { continue };
        let mut end = start + path.len();
        for pair in query.split('&') {
            end += 1 + pair.len();
            let (name, value) = pair.split_once('=').unwrap_or_default();
            if is_secret(name) || name == "sig" || name.to_lowercase().ends_with("signature") {
                places.push(end - value.len()..end);
            }
        }
    }
    places.retain(|place| !place.is_empty() && !is_placeholder(&text[place.clone()]));
    places
}

/// Whether `text` is just `${name}`, which tells where a secret comes from and not what it is.
fn is_placeholder(text: &str) -> bool {
    let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| !name.contains('}'))
}

fn masked(text: &str, mut places: Vec<Range<usize>>) -> String {
    places.sort_by_key(|place| place.start);
    let (mut out, mut done) = (String::new(), None);
    for place in places {
        if done.is_none_or(|done| place.start > done) {
            out.extend([&text[done.unwrap_or(0)..place.start], MASK]);
        }
        done = done.max(Some(place.end));
    }
    out + &text[done.unwrap_or(0)..]
}
