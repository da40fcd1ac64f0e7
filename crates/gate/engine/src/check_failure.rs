//! The failure of one check or danger rule, which causes a write to be refused.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckFailure {
    /// The name of the check or danger rule.
    pub check: String,
    pub detail: String,
}

impl CheckFailure {
    pub fn new(check: &str, detail: impl Into<String>) -> Self {
        Self { check: check.into(), detail: detail.into() }
    }
}

impl fmt::Display for CheckFailure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.check, self.detail)
    }
}
