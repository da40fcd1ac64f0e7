//! Lazy JSON parsing. Objects are parsed one level at a time, so a large value is skipped unless it is requested.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use understudy_core::Time;

/// The fields of a JSON object, with each value as unparsed JSON text.
///
/// The getters treat a field as absent if it is null or does not have the requested type.
#[derive(Debug, Clone, Default)]
pub struct RawFields<'a>(Vec<(Cow<'a, str>, &'a str)>);

/// A JSON string that borrows from the input unless it contains escape sequences.
#[derive(Deserialize)]
pub struct JsonString<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'a> RawFields<'a> {
    /// Parses the top level of `json`. The result is empty if `json` is not a valid object.
    pub fn parse(json: &'a str) -> Self {
        // Check the first byte, because constructing a parse error is slower than parsing a small object.
        if json.trim_ascii_start().starts_with('{') {
            serde_json::from_str(json).unwrap_or_default()
        } else {
            Self::default()
        }
    }

    /// Appends the field `key`, unless `json` is null.
    pub fn push_field(&mut self, key: Cow<'a, str>, json: &'a str) {
        if json != "null" {
            self.0.push((key, json));
        }
    }

    pub fn get_raw(&self, key: &str) -> Option<&'a str> {
        // Most keys of equal length differ in their last byte, and comparing it is cheaper than calling `memcmp`.
        self.0
            .iter()
            .find(|(name, _)| name.len() == key.len() && name.as_bytes().last() == key.as_bytes().last() && name == key)
            .map(|(_, json)| *json)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get_raw(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(key, json)| (key.as_ref(), *json))
    }

    /// Returns the string value of `key`, or an empty string if it is absent.
    pub fn get_string(&self, key: &str) -> Cow<'a, str> {
        self.get_raw(key).and_then(parse_string).unwrap_or_default()
    }

    /// Returns the integer value of `key`. Accepts `"4"` and `4.0`, which some exports write for `4`.
    pub fn get_number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        let digits = self.get_raw(key)?.trim_matches('"');
        digits.trim_suffix(".0").parse().ok()
    }

    pub fn get_time(&self, key: &str) -> Option<Time> {
        parse_time(&parse_string(self.get_raw(key)?)?)
    }

    pub fn get_object(&self, key: &str) -> Self {
        self.get_raw(key).map_or_default(Self::parse)
    }

    pub fn get_objects(&self, key: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get_raw(key).map_or_default(split_array).into_iter().map(Self::parse)
    }

    /// Returns the JSON text of the object or array at `key`, unescaping it if the export wrote it as a string.
    pub fn get_embedded_json(&self, key: &str) -> Option<Cow<'a, str>> {
        let json = self.get_raw(key)?;
        Some(parse_string(json).unwrap_or(json.into())).filter(|json| json.starts_with(['{', '[']))
    }
}

/// Unquotes and unescapes `json`. Returns `None` if it is not a JSON string.
pub fn parse_string(json: &str) -> Option<Cow<'_, str>> {
    let unquoted = json.strip_circumfix('"', '"')?;
    if unquoted.contains('\\') {
        serde_json::from_str(json).ok().map(|JsonString(text)| text)
    } else {
        Some(unquoted.into())
    }
}

/// Returns the JSON text of each element of `json`, or an empty vector if it is not a valid array.
pub fn split_array(json: &str) -> Vec<&str> {
    serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default().into_iter().map(RawValue::get).collect()
}

/// Parses a timestamp. Returns `None` outside the years 2001 to 2255, which also rejects Go's zero time (year 1).
pub fn parse_time(text: &str) -> Option<Time> {
    let time = understudy_core::time::parse_timestamp(text).ok()?;
    Some(time).filter(is_plausible_time)
}

/// Returns true if `time` is within the years 2001 to 2255.
pub fn is_plausible_time(time: &Time) -> bool {
    (1_000_000_000..9_000_000_000).contains(&time.timestamp())
}

impl<'de> Deserialize<'de> for RawFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for RawFields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((JsonString(key), value)) = map.next_entry::<JsonString, &RawValue>()? {
            self.push_field(key, value.get());
        }
        Ok(self)
    }
}
