//! Truncates and deduplicates tool results, and marks what was omitted.

use std::collections::HashMap;

use understudy_core::Time;

const MAX_LINE_BYTES: usize = 1000;
/// The number of bytes reserved for the note that reports omitted lines.
const TRUNCATION_NOTE_BYTES: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq)]
/// Specifies which part of a text is retained when it is truncated.
pub(crate) enum RetainedPart {
    Head,
    /// Retains the first line, which is a heading, and the last lines.
    Tail,
    HeadAndTail,
}

/// Truncates `text` to at most `max_bytes` by omitting lines and shortening long ones. A note reports each omission.
pub(crate) fn truncate_text(text: &str, max_bytes: usize, mode: RetainedPart) -> String {
    let text = text.trim_end();
    if text.len() <= max_bytes {
        return text.into();
    }
    let lines: Vec<_> = text.lines().collect();
    // Limit the length of each line so that one long line cannot displace the others.
    let max_line_bytes =
        (max_bytes.saturating_sub(3 * TRUNCATION_NOTE_BYTES) / lines.len()).max(MAX_LINE_BYTES.min(max_bytes / 3));
    let (mut head, mut tail, mut omitted) = (Vec::new(), Vec::new(), &lines[..]);
    let (mut head_bytes, mut tail_bytes) = (0, 0);
    loop {
        let takes_head = match mode {
            RetainedPart::Head => true,
            RetainedPart::Tail => head.is_empty(),
            RetainedPart::HeadAndTail => head_bytes <= tail_bytes,
        };
        let next = if takes_head { omitted.split_first() } else { omitted.split_last() };
        let Some((line, remaining)) = next else { break };
        let line = truncate_line(line, max_line_bytes, mode);
        if head_bytes + tail_bytes + line.len() + 1 > max_bytes - TRUNCATION_NOTE_BYTES {
            break;
        }
        let (retained, byte_count) =
            if takes_head { (&mut head, &mut head_bytes) } else { (&mut tail, &mut tail_bytes) };
        *byte_count += line.len() + 1;
        retained.push(line);
        omitted = remaining;
    }
    if !omitted.is_empty() {
        let line_count =
            omitted.iter().map(|line| parse_omitted_line_count(line).unwrap_or(1)).fold(0, usize::saturating_add);
        head.push(format!("[{line_count} lines left out]"));
    }
    head.extend(tail.into_iter().rev());
    head.join("\n")
}

/// Returns the line count if `line` is the omission note of an earlier truncation.
fn parse_omitted_line_count(line: &str) -> Option<usize> {
    line.strip_prefix('[')?.split_once(" lines left out")?.0.parse().ok()
}

fn truncate_line(line: &str, max_bytes: usize, mode: RetainedPart) -> String {
    if line.len() <= max_bytes {
        return line.into();
    }
    let tail_bytes = if mode == RetainedPart::HeadAndTail { max_bytes / 2 } else { 0 };
    let head = &line[..line.floor_char_boundary(max_bytes - tail_bytes)];
    let tail = &line[line.ceil_char_boundary(line.len() - tail_bytes)..];
    format!("{head} [{} bytes left out] {tail}", line.len() - head.len() - tail.len()).trim_end().into()
}

/// Merges lines that differ only in timestamps and IDs into their last occurrence, prefixed with the count.
pub(crate) fn deduplicate_log_lines(log: &str) -> String {
    let mut groups: HashMap<String, (usize, usize, &str)> = HashMap::new();
    for (position, line) in log.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let group = groups.entry(normalize_log_line(line)).or_default();
        *group = (position, group.1 + 1, line);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable();
    let format_group = |(_, count, line): (usize, usize, &str)| {
        if count > 1 { format!("[x{count}] {line}\n") } else { format!("{line}\n") }
    };
    groups.into_iter().map(format_group).collect()
}

/// Removes the words that contain a digit from `line`. Possible HTTP status codes are retained, so that a 500 is never
/// merged with a 200.
fn normalize_log_line(line: &str) -> String {
    let words = line.split(|character: char| !character.is_alphanumeric() && !".-".contains(character));
    let is_status = |word: &str| {
        word.len() == 3 && word.parse::<u16>().is_ok_and(|code| matches!(code, 200..=206 | 400..=431 | 500..=504))
    };
    words
        .filter(|word| is_status(word) || !word.contains(|character: char| character.is_ascii_digit()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Formats the time from `timestamp` to `now`, such as `5m`. Models are unreliable at timestamp arithmetic, and an age
/// remains the same when a run is replayed.
pub(crate) fn format_age(timestamp: Time, now: Time) -> String {
    match (now - timestamp).num_seconds().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deduplication_merges_repeated_lines_but_not_different_statuses() {
        let log = "10:00:01 GET /a 200 3ms\n10:00:02 GET /a 500 9ms\n10:00:03 GET /a 200 4ms\n\npanic: no pool\n";
        assert_eq!(
            deduplicate_log_lines(log),
            "10:00:02 GET /a 500 9ms\n[x2] 10:00:03 GET /a 200 4ms\npanic: no pool\n"
        );
    }

    #[test]
    fn repeated_truncation_preserves_heading_tail_and_omitted_line_count() {
        let log: String = (0..1000).map(|number| format!("line {number}\n")).collect();
        let truncated = truncate_text(&truncate_text(&log, 2000, RetainedPart::Tail), 500, RetainedPart::Tail);
        let lines: Vec<_> = truncated.lines().collect();
        assert_eq!((lines[0], lines[lines.len() - 1]), ("line 0", "line 999"));
        assert_eq!(lines[1], format!("[{} lines left out]", 1000 - (lines.len() - 1)));
    }

    #[test]
    fn truncation_preserves_head_and_tail_of_single_line_and_multiline_text() {
        let fields: String = (0..1000).map(|number| format!("field {number}\n")).collect();
        let description = format!("Name: web\n{fields}Events: OOMKilled");
        for text in [description.replace('\n', " "), description] {
            let truncated =
                truncate_text(&truncate_text(&text, 2000, RetainedPart::HeadAndTail), 500, RetainedPart::HeadAndTail);
            assert!(truncated.starts_with("Name: web") && truncated.ends_with("Events: OOMKilled"), "{truncated}");
            assert!(truncated.len() <= 500 && truncated.matches("left out]").count() == 1, "{truncated}");
        }
    }

    #[test]
    fn truncation_respects_max_bytes_and_reports_omissions() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let generate_line = |rng: &mut fastrand::Rng| "é".repeat(1 << rng.usize(..12));
            let text = (0..rng.usize(1..40)).map(|_| generate_line(&mut rng)).collect::<Vec<_>>().join("\n");
            let (max_bytes, mode) = (
                rng.usize(500..4000),
                rng.choice([RetainedPart::Head, RetainedPart::Tail, RetainedPart::HeadAndTail]).unwrap(),
            );
            let truncated = truncate_text(&text, max_bytes, mode);
            assert!(truncated.len() <= max_bytes && truncated.starts_with('é'));
            assert!(truncated == text || truncated.contains("left out]"));
        }
    }
}
