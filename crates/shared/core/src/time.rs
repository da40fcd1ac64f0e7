//! The timestamp type, and its serde adapters for RFC 3339. Chrono's serde implementation uses its general parser and
//! formatter, which are several times slower, so high-volume types use these adapters through `#[serde(with)]`. The
//! serialized text is identical.

use chrono::{DateTime, ParseResult, SecondsFormat};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A UTC timestamp.
pub type Time = chrono::DateTime<chrono::Utc>;

/// Parses `text` as RFC 3339, falling back to the more lenient format of chrono's `FromStr`.
pub fn parse_timestamp(text: &str) -> ParseResult<Time> {
    DateTime::parse_from_rfc3339(text).or_else(|_| text.parse()).map(|time| time.to_utc())
}

/// Formats `time` as RFC 3339 with a `Z` suffix, and with fractional seconds only if they are non-zero.
pub fn format_timestamp(time: &Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

pub fn serialize<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format_timestamp(time))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    deserializer.deserialize_str(TimestampVisitor)
}

struct TimestampVisitor;

impl de::Visitor<'_> for TimestampVisitor {
    type Value = Time;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an RFC 3339 timestamp such as 2027-01-31T02:10:00Z")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Time, E> {
        parse_timestamp(text).map_err(E::custom)
    }
}

/// The serde adapter for `Option<Time>`.
pub mod option {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct TimestampWrapper(#[serde(with = "super")] Time);

    pub fn serialize<S: Serializer>(time: &Option<Time>, serializer: S) -> Result<S::Ok, S::Error> {
        time.map(TimestampWrapper).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|TimestampWrapper(time)| time))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, value::Serializer};

    use super::*;

    #[test]
    fn serialization_and_deserialization_match_chrono() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let nanos = random.choice([0, 1_000_000, 1_000, 1]).unwrap() * random.u32(..1000);
            let time = Time::from_timestamp(random.i64(-70_000_000_000..300_000_000_000), nanos).unwrap();
            assert_eq!(serialize(&time, Serializer).unwrap(), json!(time));
            assert_eq!(deserialize(json!(time)).unwrap(), time);
        }
        for text in ["2027-01-31 02:10:00 UTC", "2027-01-31t04:10:00+02:00", "2027-01-31T02:10:00", "soon"] {
            assert_eq!(deserialize(json!(text)).ok(), Time::deserialize(json!(text)).ok(), "{text}");
        }
    }
}
