//! Validates the two ways in which the config file refers to another program: a URL or a command.

use url::Url;

/// Returns an error, prefixed with the key `url`, if the scheme is not HTTP or HTTPS or if `url` contains a password.
pub fn validate_url(url: &Url) -> Result<(), String> {
    if !matches!(url.scheme(), "http" | "https") {
        Err("url: must begin with http:// or https://".into())
    } else if url.password().is_some() {
        Err("url: contains a password; remove it, and set api_key to an environment variable or a file".into())
    } else {
        Ok(())
    }
}

pub(crate) fn validate_command(command: &[String]) -> Result<(), String> {
    if command.is_empty() { Err(r#"command: is empty; write it as ["program", "argument"]"#.into()) } else { Ok(()) }
}

/// Validates the endpoint of an MCP server, which must have exactly one of `command` and `url`.
pub(crate) fn validate_command_or_url(command: Option<&[String]>, url: Option<&Url>) -> Result<(), String> {
    match (command, url) {
        (Some(command), None) => validate_command(command),
        (None, Some(url)) => validate_url(url),
        _ => Err("command: set exactly one of command and url".into()),
    }
}
