//! What the option `path` points at.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::Pattern;
use weirql_formats::read::Objects;
use weirql_types::{Error, Result, nearest};

use super::{SourceSpec, objects};
use crate::store;

pub(super) const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

#[derive(Clone, Debug)]
pub(super) enum Location {
    Stdin,
    /// A named pipe or a device, which can be read only once.
    Pipe(PathBuf),
    Files(Files),
    Bucket(Files, Arc<dyn Objects>),
}

#[derive(Clone, Debug)]
pub(super) enum Files {
    One(PathBuf),
    /// What the `steps` of a glob lead to from `root`, with all that is under it.
    Under {
        root: PathBuf,
        steps: Vec<GlobStep>,
    },
}

/// What a glob says about one name on a path: a pattern for each choice in its braces.
#[derive(Clone, Debug)]
pub(super) struct GlobStep(Vec<Pattern>);

impl GlobStep {
    const MAX_CHOICES: usize = 4096;

    fn new(text: &str) -> Result<Self, &'static str> {
        let (mut open, mut patterns) = (vec![text.to_owned()], Vec::new());
        while let Some(text) = open.pop() {
            // The innermost braces come first.
            let braces = text.split_once('}').map(|(start, end)| (start.rsplit_once('{'), end));
            match braces {
                Some((Some((start, choices)), end)) => {
                    open.extend(choices.split(',').map(|choice| format!("{start}{choice}{end}")));
                }
                None if !text.contains('{') => {
                    patterns.push(Pattern::new(&text).map_err(|error| error.msg)?)
                }
                _ => return Err("braces have to close within one name"),
            }
            if open.len() + patterns.len() > Self::MAX_CHOICES {
                return Err("its braces give too many choices");
            }
        }
        Ok(Self(patterns))
    }

    /// Whether it has `text` as it stands.
    pub(super) fn spells(&self, text: &str) -> bool {
        self.0.iter().any(|pattern| pattern.as_str() == text)
    }

    /// What every name that it matches begins with.
    pub(super) fn fixed_start(&self) -> &str {
        let mut starts = self.0.iter().filter_map(|it| it.as_str().split(WILDCARDS).next());
        let first = starts.next().unwrap_or_default();
        starts.fold(first, |shared, start| {
            let pairs = shared.chars().zip(start.chars()).take_while(|(a, b)| a == b);
            &shared[..pairs.map(|(a, _)| a.len_utf8()).sum()]
        })
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }
}

impl Location {
    pub(super) fn find(path: &str, spec: &SourceSpec) -> Result<Self> {
        let (base_dir, endpoint) = (
            spec.base_dir.as_path(),
            store::endpoint(&spec.options, path.trim_start_matches("file://"))?,
        );
        if path == "-" || path == "/dev/stdin" {
            return Ok(Self::Stdin);
        }
        if path.is_empty() {
            return Err(Error::query("the path is empty")
                .with_help("give a file, a directory, a glob, or '-' for stdin"));
        }
        let path = path.strip_prefix("file://").unwrap_or(path);
        if let Some(bucket) = store::objects_at(Path::new(path), endpoint)? {
            return Ok(Self::Bucket(objects::locate(&*bucket, path, spec.is_table)?, bucket));
        }
        let home = path.strip_prefix("~/").zip(std::env::home_dir());
        let (base_dir, path) = home.map_or((base_dir.into(), path), |(rest, home)| (home, rest));
        let full = base_dir.join(path);
        match fs::metadata(&full) {
            Ok(found) if found.is_file() => Ok(Self::Files(Files::One(full))),
            Ok(found) if found.is_dir() => {
                Ok(Self::Files(Files::Under { root: full, steps: Vec::new() }))
            }
            Ok(_) => Ok(Self::Pipe(full)),
            Err(_) if has_wildcard(path) => glob(path, &base_dir).map(Self::Files),
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Err(missing(&full)),
            Err(cause) => Err(Error::io(format!("cannot open {}", full.display()), cause)),
        }
    }
}

fn has_wildcard(text: &str) -> bool {
    text.contains(WILDCARDS)
}

/// The steps for some `names` of the glob `path`.
pub(super) fn glob_steps<'a>(
    path: &str,
    names: impl Iterator<Item = &'a OsStr>,
) -> Result<Vec<GlobStep>> {
    let steps = names.map(|name| GlobStep::new(&name.to_string_lossy()));
    steps.collect::<Result<_, _>>().map_err(|cause| {
        Error::query(format!("'{path}' is not a valid glob: {cause}"))
            .with_help("a glob takes *, ?, [a-z], {a,b}, and ** for any depth of directories")
    })
}

fn glob(path: &str, base_dir: &Path) -> Result<Files> {
    let parts = Path::new(path).iter();
    let fixed = parts.clone().take_while(|part| !has_wildcard(&part.to_string_lossy())).count();
    let root = base_dir.join(parts.clone().take(fixed).collect::<PathBuf>());
    let root = if root.as_os_str().is_empty() { PathBuf::from(".") } else { root };
    let steps = glob_steps(path, parts.skip(fixed))?;
    if !root.is_dir() {
        return Err(missing(&root));
    }
    Ok(Files::Under { root, steps })
}

fn missing(path: &Path) -> Error {
    let parent = path.parent().map(|parent| Path::new(".").join(parent));
    let entries = parent.and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten();
    let names: Vec<_> =
        entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let help = match nearest(&name, names.iter().map(String::as_str)) {
        Some(near) => format!("did you mean `{}`?", near.replace(char::is_control, "?")),
        None => "a relative path starts at the query file, or else at the working directory; \
                 a directory has to exist before it is watched"
            .to_owned(),
    };
    Error::query(format!("there is no file or directory {}", path.display())).with_help(help)
}
