//! The error type of the incident store.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] understudy_storage::Error),
    #[error("cannot access the incident index (if it is corrupt, delete cache/ in the data directory and restart)")]
    Index(#[from] rusqlite::Error),
}
