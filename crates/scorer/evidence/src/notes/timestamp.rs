//! Parses the date and time formats of notes and spreadsheets. A missing time of day or time zone widens the resulting
//! range instead of being guessed.

use std::sync::LazyLock;

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};
use regex::Regex;
use understudy_core::Time;

/// The range of instants that a timestamp may denote.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TimeRange {
    /// The start of the range, or `None` if `latest` is the exact time.
    pub earliest: Option<Time>,
    pub latest: Time,
    pub is_zone_missing: bool,
}

/// The order of day and month in an ambiguous date such as `03/04/2027`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

const MONTH_ABBREVIATIONS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// The UTC offset of each time zone abbreviation. Ambiguous abbreviations, such as IST and CST, are omitted.
const ZONE_OFFSET_MINUTES: [(&str, i64); 14] = [
    ("z", 0),
    ("utc", 0),
    ("gmt", 0),
    ("cet", 60),
    ("cest", 120),
    ("eet", 120),
    ("eest", 180),
    ("jst", 540),
    ("est", -300),
    ("edt", -240),
    ("mst", -420),
    ("mdt", -360),
    ("pst", -480),
    ("pdt", -420),
];

static TIME_OF_DAY_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^|[ t,])(?:at )?([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,][0-9]+)?)? ?(?:([ap])\.?m\.?)?(.*)$")
        .expect("time of day pattern is a valid regex")
});

impl DateOrder {
    /// Returns the order of the unambiguous dates in `timestamps`, or `None` if there are none or they conflict.
    pub fn infer_from_dates<'a>(timestamps: impl Iterator<Item = (String, Option<&'a str>)>) -> Option<Self> {
        let mut unambiguous_orders = timestamps.filter_map(|(text, _)| {
            let [day_first, month_first] = [Self::DayFirst, Self::MonthFirst]
                .map(|order| parse_date(split_date_and_time(&text).0.as_str(), order));
            (day_first.is_some() != month_first.is_some())
                .then(|| if day_first.is_some() { Self::DayFirst } else { Self::MonthFirst })
        });
        unambiguous_orders.next().filter(|first| unambiguous_orders.all(|other| other == *first))
    }
}

/// Parses `text` into a time range. `zone` is the default time zone, used if `text` has none. `order` resolves an
/// ambiguous date.
pub fn parse_timestamp((text, zone): &(String, Option<&str>), order: Option<DateOrder>) -> Result<TimeRange, String> {
    let build_parse_error = || format!("`{text}` is not a valid timestamp; use a format like 2027-01-31 02:19 UTC");
    let (day, time_of_day) = split_date_and_time(text);
    // Text after the time of day overrides the default zone, even if it is not a recognized zone.
    let has_own_zone = time_of_day.as_ref().is_some_and(|(_, suffix)| suffix.contains(char::is_alphanumeric));
    let default_zone = zone.filter(|_| !has_own_zone);
    let (local_time, duration, explicit_offset) = match (text.parse::<f64>(), time_of_day) {
        // The number is a Unix timestamp in seconds or milliseconds.
        (Ok(number @ 1e9..1e13), _) => {
            let time = DateTime::from_timestamp(if number < 1e11 { number } else { number / 1e3 } as i64, 0);
            (time.ok_or_else(build_parse_error)?, TimeDelta::zero(), Some(TimeDelta::zero()))
        }
        // The number is a spreadsheet serial date, in which day 25,569 is 1970-01-01.
        (Ok(days @ 36_526.0..80_000.0), _) => {
            let time = DateTime::from_timestamp(((days - 25_569.0) * 86_400.0).round() as i64, 0);
            (time.ok_or_else(build_parse_error)?, TimeDelta::days((days.fract() == 0.0).into()), None)
        }
        (_, time_of_day) => {
            let day = match ([DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| parse_date(&day, order)), order) {
                ([Some(day_first_date), Some(month_first_date)], None) if day_first_date != month_first_date => {
                    return Err(format!(
                        "`{text}` could be {day_first_date} or {month_first_date}; use the format YYYY-MM-DD"
                    ));
                }
                ([_, Some(day)], Some(DateOrder::MonthFirst)) | ([Some(day), _] | [_, Some(day)], _) => day,
                _ => return Err(build_parse_error()),
            };
            match time_of_day {
                Some((time, zone)) => (
                    day.and_time(time.ok_or_else(build_parse_error)?).and_utc(),
                    TimeDelta::zero(),
                    parse_utc_offset(&zone),
                ),
                None => (day.and_time(NaiveTime::MIN).and_utc(), TimeDelta::days(1), None),
            }
        }
    };
    let zone = explicit_offset.or_else(|| parse_utc_offset(default_zone?));
    let (max_offset, min_offset) =
        zone.map_or((TimeDelta::hours(14), TimeDelta::hours(-12)), |offset| (offset, offset));
    let (earliest, latest) = (local_time - max_offset, local_time + duration - min_offset);
    Ok(TimeRange { earliest: (earliest < latest).then_some(earliest), latest, is_zone_missing: zone.is_none() })
}

/// Splits `text` into the date text and, if present, the time of day (`None` if out of range) with the text after it.
fn split_date_and_time(text: &str) -> (String, Option<(Option<NaiveTime>, String)>) {
    let text = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let Some(captures) = TIME_OF_DAY_PATTERN.captures(&text) else { return (text, None) };
    let parse_group = |group| captures.get(group).and_then(|digits| digits.as_str().parse::<u32>().ok()).unwrap_or(0);
    let hour = captures
        .get(4)
        .map_or(parse_group(1), |meridiem| parse_group(1) % 12 + if meridiem.as_str() == "p" { 12 } else { 0 });
    let time = NaiveTime::from_hms_opt(hour, parse_group(2), parse_group(3));
    (text[..captures.get_match().start()].into(), Some((time, captures[5].into())))
}

fn parse_date(text: &str, order: DateOrder) -> Option<NaiveDate> {
    let parts = text.split(|character: char| !character.is_ascii_alphanumeric());
    let month = parts.clone().find_map(|part| MONTH_ABBREVIATIONS.iter().position(|month| part.starts_with(month)));
    let digits = parts.map(|part| part.trim_end_matches(char::is_alphabetic));
    let numbers: Vec<u32> = digits.filter_map(|digits| digits.parse().ok()).collect();
    let (year, month, day) = match (month.map(|index| index as u32 + 1), &numbers[..]) {
        (None, &[days @ 36_526..80_000]) => return NaiveDate::from_epoch_days(days as i32 - 25_569),
        (None, &[compact_date @ (20_000_000..)]) => {
            (compact_date / 10_000, compact_date / 100 % 100, compact_date % 100)
        }
        (None, &[year @ (100..), month, day]) | (Some(month), &[year @ (100..), day] | &[day, year]) => {
            (year, month, day)
        }
        // Dates with dots as separators are always day-first.
        (None, &[day, month, year]) if order == DateOrder::DayFirst => (year, month, day),
        (None, &[month, day, year]) if !text.contains('.') => (year, month, day),
        _ => return None,
    };
    let year = Some(if year < 100 { year + 2000 } else { year }).filter(|year| (2000..2200).contains(year))?;
    NaiveDate::from_ymd_opt(year as i32, month, day)
}

/// Parses a time zone such as `Z`, `CET`, `+05:30` or `UTC-8` into its offset east of UTC.
pub fn parse_utc_offset(zone: &str) -> Option<TimeDelta> {
    let zone = zone.trim().to_lowercase();
    let Some((name, offset_text)) = zone.split_once(['+', '-']) else {
        return ZONE_OFFSET_MINUTES
            .iter()
            .find(|(name, _)| *name == zone)
            .map(|(_, minutes)| TimeDelta::minutes(*minutes));
    };
    let digits = offset_text.split(' ').next()?.replace(':', "");
    let number: i64 = digits.parse().ok().filter(|_| digits.len() <= 4 && matches!(name.trim(), "" | "utc" | "gmt"))?;
    let minutes = if digits.len() <= 2 { number * 60 } else { number / 100 * 60 + number % 100 };
    (minutes <= 14 * 60).then(|| TimeDelta::minutes(if zone.contains('-') { -minutes } else { minutes }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_with_zone(text: &str, zone: Option<&str>) -> Result<TimeRange, String> {
        parse_timestamp(&(text.into(), zone), None)
    }

    #[test]
    fn supported_formats_parse_to_same_instant() {
        let expected =
            TimeRange { earliest: None, latest: "2027-01-31T14:19:00Z".parse().unwrap(), is_zone_missing: false };
        for text in [
            "2027-01-31T14:19:00Z",
            "2027-01-31T15:19:00.250+01:00",
            "2027-01-31 14:19",
            "2027/01/31 19:49 +0530",
            "31.01.2027 15:19 CET",
            "1/31/2027 2:19:00 PM",
            "31/01/27 14:19",
            "Jan 31, 2027 at 6:19 a.m. UTC-8",
            "Sun, 31 Jan 2027 14:19:00 GMT",
            "31st January 2027, 14:19",
            "31-Jan-27 14:19",
            "1801405140",
            "1801405140000",
            "46418 14:19",
            "46418.596527778",
        ] {
            assert_eq!(parse_with_zone(text, Some("UTC")), Ok(expected), "{text}");
        }
    }

    #[test]
    fn missing_time_or_zone_widens_range() {
        let format_range = |text, zone| {
            parse_with_zone(text, zone)
                .map(|time_range| format!("{} to {}", time_range.earliest.unwrap(), time_range.latest))
        };
        assert_eq!(
            format_range("2027-01-31", Some("UTC")).unwrap(),
            "2027-01-31 00:00:00 UTC to 2027-02-01 00:00:00 UTC"
        );
        assert_eq!(
            format_range("2027-01-31 14:00", None).unwrap(),
            "2027-01-31 00:00:00 UTC to 2027-02-01 02:00:00 UTC"
        );
        assert_eq!(format_range("2027-01-31 14:00 IST", None), format_range("2027-01-31 14:00", None));
    }

    #[test]
    fn unrecognized_zone_in_cell_overrides_column_zone() {
        let widened = parse_with_zone("2027-01-31 14:00", None);
        for text in ["2027-01-31 14:00 IST", "2027-01-31 14:00 Asia/Kolkata", "2027-01-31 2:00 PM CST"] {
            assert_eq!(parse_with_zone(text, Some("UTC")), widened, "{text}");
        }
        assert_eq!(parse_with_zone("2027-01-31 14:00.", Some("UTC")).unwrap().earliest, None);
    }

    #[test]
    fn ambiguous_date_order_is_inferred_from_other_dates() {
        assert!(parse_with_zone("03/04/2027", None).unwrap_err().contains("could be 2027-04-03 or 2027-03-04"));
        let infer_order =
            |dates: &[&str]| DateOrder::infer_from_dates(dates.iter().map(|date| (date.to_string(), None)));
        assert_eq!(infer_order(&["03/04/2027", "2027-04-20", "13/04/2027"]), Some(DateOrder::DayFirst));
        assert_eq!(infer_order(&["03/04/2027", "04/13/2027 09:00"]), Some(DateOrder::MonthFirst));
        assert_eq!(infer_order(&["13/04/2027", "04/13/2027"]), None);
    }
}
