//! The error type of cluster reads.

use std::io;

pub(crate) const MAX_RESPONSE_BYTES: usize = 32 << 20;

/// A failed cluster read. Agents and the gate pass these messages to models as tool output.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the cluster credentials from {origin}")]
    Credentials { origin: String, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("the API server answered {status}: {message}")]
    Api { status: u16, message: String },
    #[error("cannot reach the API server")]
    Unreachable(#[source] Box<kube::Error>),
    #[error("the API server's answer broke off")]
    ResponseBody(#[from] io::Error),
    #[error("the API server did not answer in time")]
    TimedOut,
    #[error("the API server's answer is larger than {} MiB; narrow the request", MAX_RESPONSE_BYTES >> 20)]
    TooLarge,
    #[error("the API server's answer is not a Kubernetes object")]
    Malformed,
    #[error("`{0}` is not the name of an object")]
    InvalidName(String),
    #[error("Secrets are never read")]
    SecretsForbidden,
}

impl Error {
    /// Returns the HTTP status code if the API server responded with an error status.
    pub fn get_status_code(&self) -> Option<u16> {
        if let Self::Api { status, .. } = self { Some(*status) } else { None }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Unreachable(error.into())
    }
}
