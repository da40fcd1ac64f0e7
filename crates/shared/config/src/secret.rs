//! Locates and reads secrets. The config file contains only the location of a secret, never its value.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::Deserialize;
use serde_json::{Map, Value};

/// The location of a secret: `{ env = "NAME" }` or `{ file = "/path" }`.
#[derive(Debug, Clone)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
}

impl SecretSource {
    /// Returns the first source that is set: the environment variable `variable`, the file named by `<variable>_FILE`,
    /// or `file`.
    pub fn find(variable: &str, file: Option<&Path>) -> Option<Self> {
        if env::var_os(variable).is_some() {
            return Some(Self::Env(variable.into()));
        }
        let path_from_env = env::var_os(format!("{variable}_FILE")).map(PathBuf::from);
        path_from_env.or_else(|| file.map(PathBuf::from)).map(Self::File)
    }

    /// Returns the first of the environment variables `names` that is set and not blank.
    pub fn find_variable<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        names.into_iter().map(|name| Self::Env(name.into())).find(|source| source.read().is_ok())
    }

    /// Returns the secret without a byte order mark or surrounding whitespace. An empty secret is an error.
    pub fn read(&self) -> io::Result<String> {
        let (text, location) = match self {
            Self::Env(name) => {
                (env::var(name).map_err(|_| "it is unset or not valid UTF-8".into()), format!("the variable {name}"))
            }
            Self::File(path) => {
                (fs::read_to_string(path).map_err(|error| error.to_string()), path.display().to_string())
            }
        };
        let text =
            text.map_err(|message| io::Error::other(format!("cannot read a secret from {location}: {message}")))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(io::Error::other(format!("{location} is empty; it must contain the secret"))),
            secret => Ok(secret.into()),
        }
    }
}

impl<'de> Deserialize<'de> for SecretSource {
    /// This is implemented manually because serde's derived error message would quote a secret that was pasted here.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match (value["env"].as_str(), value["file"].as_str(), value.as_object().map(Map::len)) {
            (Some(name), None, Some(1)) => Ok(Self::Env(name.into())),
            (None, Some(path), Some(1)) => Ok(Self::File(path.into())),
            _ => {
                Err(serde::de::Error::custom(r#"expected a secret reference: { env = "NAME" } or { file = "/path" }"#))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_strips_byte_order_mark_and_whitespace_and_rejects_blank_secret() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let source = SecretSource::find("NO_SUCH_SECRET", Some(file.path())).unwrap();
        fs::write(&file, "\u{feff}s3:cret\r\n").unwrap();
        assert_eq!(source.read().unwrap(), "s3:cret");
        fs::write(&file, " \n").unwrap();
        assert!(source.read().unwrap_err().to_string().contains("is empty"));
    }

    #[test]
    fn find_prefers_variable_to_file() {
        let source = SecretSource::find("PATH", Some(Path::new("token")));
        assert!(matches!(source, Some(SecretSource::Env(name)) if name == "PATH"));
        assert!(SecretSource::find("NO_SUCH_SECRET", None).is_none());
    }
}
