//! Keyword lists that distinguish symptoms from actions in a note.

use std::sync::LazyLock;

use regex::RegexSet;
use understudy_core::action::ActionKind;
use understudy_core::target::Target;

/// The words that describe a symptom. None of them may imply that an action was taken.
const SYMPTOM_WORDS: &str = "\
    a after alert alerts all an api app at backend backlog backoff bad black broke broken bug buggy bugs build burst \
    busy cache campaign capacity cert certificate check checks code config connection connections consumer container \
    containers corrupt corrupted cpu crash crash-looping crashed crashes crashing crashloop crashloopbackoff \
    crashlooping customers database db dead deadlock deadlocked deadlocks degraded demand dependency deploy \
    deployment depth disk dns down downstream elevated error erroring errors errimagepull evicted exception \
    exceptions excessive exhausted exhaustion expired failed failing failure failures faulty flaky flapping for \
    friday from frozen full gc getting got growing had hanging hardware has having health heap heavy high hung image \
    imagepullbackoff in incident increased is issue issues it its kafka keeps kept kernel lag lagging last latency \
    latest leak leaked leaking leaks leaky liveness load lock locks loop looping low many memory missing network new \
    node nodes not notready of on oom oom-killed oomed ooming oomkill oomkilled oomkills ooms out outage overload \
    overloaded p95 p99 panic panicked panicking panics peak pod pods pool postgres pressure probe probes problem \
    problems queue ran rate readiness ready redis regression release repeated requests responding response responses \
    restarts returning rising running sale saturated saturation segfault segfaults service slow slowness some space \
    spike spiked spikes spiking stale startup state stuck surge the there they throttled throttling throwing timed \
    timeout timeouts times timing to too traffic transient typo under unhealthy unreachable unresponsive upstream \
    usage users version very was wedged went were with worker workers wrong";

/// The patterns that detect a mention of each action kind. `Unclear` represents the fixes that have no `Kind`.
const ACTION_PATTERNS: [(ActionKind, &str); 12] = [
    (ActionKind::Rollback, r"roll(ed|ing)?[ -]?(\S+ )?back|revert|\bund(o|id)\b"),
    (ActionKind::RolloutRestart, r"\b(restart(ed)?|bounced)\b"),
    (ActionKind::Scale, r"\b(scaled?|scaling)\b|\bto [0-9]+ replicas"),
    (ActionKind::DeletePod, r"\b(deleted?|killed)\b.*\bpod"),
    (ActionKind::SetImage, r"\b(set|changed|updated|bumped|pinned)\b.*\b(image|tag)\b|hotfix|redeployed"),
    (ActionKind::SetResources, r"\b(raised|increased|bumped|doubled|lowered|reduced)\b.*\b(mem|cpu|limit)"),
    (ActionKind::ConfigChange, r"\b(changed|edited|updated|fixed|patched)\b.*\b(config|env|secret)"),
    (ActionKind::Edit, r"\b(changed|edited|updated|patched|raised|increased|bumped)\b.*\bhpa\b"),
    (ActionKind::Cordon, r"\bcordoned"),
    (ActionKind::Uncordon, r"\buncordon"),
    (ActionKind::Drain, r"\bdrained"),
    (
        ActionKind::Unclear,
        r"\b(flushed|purged|rotated|disabled|enabled|toggled|failed over|resized|rebooted|upgraded)\b",
    ),
];

static ACTION_REGEX_SET: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(ACTION_PATTERNS.map(|(_, pattern)| pattern)).expect("patterns are valid"));

/// Returns true if the lowercase `words` only describe a symptom of `subject`.
pub(super) fn describes_symptom(words: &[String], subject: &Target) -> bool {
    let is_symptom_word = |(index, word): (usize, &String)| {
        let previous_word = index.checked_sub(1).map_or("", |index| words[index].as_str());
        // Matches versions and quantities such as `v2`, `503s`, `5xx` and `90%`.
        let is_numeric =
            word.trim_start_matches('v').starts_with(|first_character: char| first_character.is_ascii_digit())
                && word.chars().filter(|character| character.is_alphabetic()).count() <= 3;
        match word.as_str() {
            "restarting" => matches!(previous_word, "kept" | "keeps" | "was" | "were"),
            // After any other word, `increased` may be a verb that describes an action.
            "increased" => matches!(previous_word, "" | "of" | "an" | "the"),
            _ => {
                is_numeric
                    || *word == subject.workload
                    || SYMPTOM_WORDS.split(' ').any(|symptom_word| symptom_word == word)
            }
        }
    };
    words.iter().enumerate().all(is_symptom_word) && find_mentioned_kinds(&words.join(" ")).next().is_none()
}

pub(super) fn find_mentioned_kinds(text: &str) -> impl Iterator<Item = ActionKind> + use<> {
    ACTION_REGEX_SET.matches(&text.to_lowercase()).into_iter().map(|index| ACTION_PATTERNS[index].0)
}
