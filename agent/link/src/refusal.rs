//! Why a request is refused.

use hyper::StatusCode;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("malformed request: {0}")]
    Malformed(String),
    #[error("the body is larger than {0} bytes")]
    Oversized(usize),
    #[error("the request came too slowly")]
    Slow,
    #[error("not found")]
    NotFound,
    #[error("this path does not take that method")]
    WrongMethod,
    #[error("too many requests")]
    Busy,
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    /// The HTTP status, and a fixed word for metrics.
    pub fn kind(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::Oversized(_) => (StatusCode::PAYLOAD_TOO_LARGE, "oversized"),
            Self::Slow => (StatusCode::REQUEST_TIMEOUT, "slow"),
            Self::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "wrong_method"),
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        }
    }
}
