//! Integration tests of webhook parsing and the incident store.

mod incident_store;
mod webhook;

use understudy_core::Time;

fn parse_time(text: &str) -> Time {
    text.parse().unwrap()
}
