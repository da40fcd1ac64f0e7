//! Compiles the regular expressions that search text for secrets.

use regex::bytes::{Regex, RegexBuilder};

pub(super) fn compile_regex(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the patterns are valid")
}
