//! What a failed request means, in words that name the fix and hold no secret.

use std::error::Error;
use std::io::ErrorKind;
use std::time::Duration;

use object_store::client::HttpError;

pub(crate) enum Failure {
    Store(object_store::Error),
    Credentials(object_store::Error),
    Silence(Duration),
    /// The library panicked.
    Lost,
}

pub(crate) struct Verdict {
    pub(crate) kind: ErrorKind,
    /// Whether trying again may help.
    pub(crate) is_passing: bool,
    pub(crate) message: String,
}

impl Failure {
    /// A denial is passing if such a request `was_allowed` before.
    pub(crate) fn judge(&self, peer: &str, bucket: &str, was_allowed: bool) -> Verdict {
        let other = |is_passing, message| Verdict { kind: ErrorKind::Other, is_passing, message };
        let error = match self {
            Self::Store(error) => error,
            Self::Silence(time) => {
                return other(true, format!("{peer} did not answer within {} s", time.as_secs()));
            }
            Self::Credentials(error) => {
                let cause = Answer::of(error).map_or_else(|| root_cause(error), |it| it.code);
                let message = format!(
                    "there are no credentials for S3: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY \
                     are not set, and asking for those of this machine's role failed ({cause}); \
                     set them, or AWS_SKIP_SIGNATURE=true for a public bucket"
                );
                return other(true, message);
            }
            Self::Lost => return other(false, format!("a request to {peer} could not be made")),
        };
        if let Some(answer) = Answer::of(error) {
            return answer.judge(peer, bucket, was_allowed);
        }
        let cause = root_cause(error);
        if causes(error).any(|cause| cause.is::<HttpError>()) {
            other(true, format!("{peer} cannot be reached: {cause}"))
        } else if cause.starts_with("Received redirect") {
            other(false, wrong_region(peer, bucket))
        } else if let object_store::Error::InvalidPath { source } = error {
            other(false, format!("a key cannot be used, and has to be renamed: {source}"))
        } else {
            other(false, format!("{peer} gave an answer that is not S3's: {cause}"))
        }
    }
}

/// A response that is an error. Its body may repeat the request's headers, so little of it is kept.
struct Answer {
    status: u16,
    /// Such as `NoSuchKey`, or else the status.
    code: String,
    message: String,
    /// The object that a denial is about.
    key: Option<String>,
}

impl Answer {
    /// The library's type for it is private, so it is read from that type's text.
    fn of(error: &object_store::Error) -> Option<Self> {
        let text = causes(error).last()?.to_string();
        if let Some(failure) = text.strip_prefix("DeleteObjects request failed for key ") {
            return Self::of_deletion(failure);
        }
        let status = match text.strip_prefix("Server returned ")?.split_once("status code: ") {
            Some((_, rest)) => rest.get(..3)?.parse().ok()?,
            // A copy can fail after it has begun to answer with 200.
            None => 500,
        };
        let element = |name: &str| {
            let (inner, _) = text.split_once(&format!("<{name}>"))?.1.split_once('<')?;
            Some(excerpt(inner))
        };
        let code = element("Code").unwrap_or_else(|| format!("HTTP {status}"));
        let key = match error {
            object_store::Error::PermissionDenied { path, .. } => Some(path.clone()),
            _ => None,
        };
        Some(Self { status, code, message: element("Message").unwrap_or_default(), key })
    }

    /// One key's failure, as `key: message (code: Code)`. It comes within an answer of 200, and is
    /// given the status that it would have alone.
    fn of_deletion(failure: &str) -> Option<Self> {
        let (about, code) = failure.strip_suffix(')')?.rsplit_once(" (code: ")?;
        let status = match code {
            "AccessDenied" => 403,
            "OperationAborted" => 409,
            "InternalError" => 500,
            "ServiceUnavailable" | "SlowDown" => 503,
            _ => 400,
        };
        Some(Self {
            status,
            code: excerpt(code),
            message: format!("for {}", excerpt(about)),
            key: None,
        })
    }

    fn judge(&self, peer: &str, bucket: &str, was_allowed: bool) -> Verdict {
        use ErrorKind::{AlreadyExists, NotFound, Other, PermissionDenied};
        let Self { status, code, message, key } = self;
        let said = || format!("{peer} answered {code} {message}").trim_end().to_owned();
        let (kind, is_passing, message) = match (status, code.as_str()) {
            (_, "NoSuchBucket") => (
                Other,
                false,
                format!("{peer} has no bucket `{bucket}`; create it, or mend its name"),
            ),
            (
                _,
                "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "ExpiredToken",
            ) => {
                let fix = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN";
                (PermissionDenied, true, format!("{peer} refused the credentials ({code}); {fix}"))
            }
            (_, "RequestTimeTooSkewed") => {
                (Other, true, format!("{}; set this machine's clock", said()))
            }
            (301 | 307, _) | (_, "AuthorizationHeaderMalformed") => {
                (Other, false, wrong_region(peer, bucket))
            }
            (_, "InvalidObjectState") => {
                let object = key.as_ref().map_or("an object".to_owned(), |key| format!("`{key}`"));
                let fix = "restore it, or move it out of the query's path";
                (
                    Other,
                    false,
                    format!("{object} in the bucket `{bucket}` is archived ({code}); {fix}"),
                )
            }
            // The answer to a HEAD has no body in which to say that a token has expired.
            (400, "HTTP 400") => (
                Other,
                was_allowed,
                format!("{}; check that the credentials have not expired", said()),
            ),
            (401 | 403, _) => {
                let fix = format!("check the credentials, and what they may do in `{bucket}`");
                (PermissionDenied, was_allowed, format!("{peer} denied access ({code}); {fix}"))
            }
            (404, _) => (NotFound, false, "there is no such object".to_owned()),
            // Only an object that has been replaced is shorter than it was known to be.
            (416, _) => (NotFound, false, said()),
            (304 | 412, _) => (AlreadyExists, false, "there is such an object already".to_owned()),
            (501, _) => (Other, false, said()),
            (408 | 409 | 429 | 500.., _) | (_, "RequestTimeout") => (Other, true, said()),
            _ => (Other, false, said()),
        };
        Verdict { kind, is_passing, message }
    }
}

fn excerpt(text: &str) -> String {
    text.chars().filter(|it| !it.is_control()).take(200).collect()
}

fn wrong_region(peer: &str, bucket: &str) -> String {
    format!("{peer} says that the bucket `{bucket}` is in another region; set AWS_REGION to that")
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |error| (*error).source())
}

fn root_cause(error: &object_store::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}
