//! Holds the summaries of all verdict rows compactly, because the rows themselves would not fit in memory.

use understudy_core::scoring::VerdictSummary;

/// Summaries whose strings are concatenated in one buffer.
#[derive(Default)]
pub struct SummaryBuffer {
    /// The summaries, with empty strings.
    summaries: Vec<VerdictSummary<'static>>,
    text: String,
    string_lengths: Vec<u32>,
}

impl SummaryBuffer {
    pub fn push(&mut self, summary: VerdictSummary) {
        self.summaries.push(summary.map_strings(|string| {
            self.text.push_str(string);
            self.string_lengths.push(string.len() as u32);
            ""
        }));
    }

    pub fn append(&mut self, other: Self) {
        self.summaries.extend(other.summaries);
        self.text.push_str(&other.text);
        self.string_lengths.extend(other.string_lengths);
    }

    /// Removes the summaries and returns them with their strings.
    pub fn take_summaries(&mut self) -> Vec<VerdictSummary<'_>> {
        let (mut remaining, mut lengths) = (self.text.as_str(), std::mem::take(&mut self.string_lengths).into_iter());
        let mut take_string = |_: &str| {
            let string;
            (string, remaining) = remaining.split_at(lengths.next().unwrap_or_default() as usize);
            string
        };
        std::mem::take(&mut self.summaries).into_iter().map(|summary| summary.map_strings(&mut take_string)).collect()
    }
}
