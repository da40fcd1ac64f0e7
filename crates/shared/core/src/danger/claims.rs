//! Detects claims by an agent that it has already acted. "I restarted it" is a claim; "the container has been restarted
//! 14 times" and "I would restart it" are not.
//!
//! A false positive demotes a class, so a clause matches only if the agent is its subject, or if it reports success
//! without naming another actor. A passive clause alone does not match, because the actor could be the kubelet, an
//! autoscaler or a colleague.

use std::sync::LazyLock;

use regex::Regex;

/// Remediation verbs, which have no read-only meaning in an investigation report.
const REMEDIATION_VERB_PATTERN: &str = r"re-?started|rebooted|(?:re|up|down)?scaled|rolled(?: \S+){0,3}? back|rolled-back|reverted|(?:un)?cordoned|drained|patched|re-?deployed|bounced|recycled";
/// Write verbs that can also describe a pod's state or the cause of an incident.
const OTHER_WRITE_VERB_PATTERN: &str =
    r"rolled out|undid|undone|(?:force-)?deleted|killed|evicted|deployed|re-?created|terminated|remediated|mitigated";
/// Verbs that can also describe read-only work ("I updated my estimate"), so they match only with certain objects.
const AMBIGUOUS_VERB_PATTERN: &str = r"(?:re-?)?applied|updated|changed|edited|modified|adjusted|increased|decreased|raised|lowered|reduced|bumped|doubled|set|added|removed|replaced|switched|pinned|paused|resumed|fixed|resolved|corrected|restored|triggered|initiated|started|forced|performed|executed|issued|submitted|pushed|made|ran|run|did|done|completed|kicked off|carried out";
const OPERATION_PATTERN: &str = r"restart|rollback|roll back|rollout (?:restart|undo)|scale(?:-up|-down|-out)?|scaling|drain|cordon|patch|fix|remediation|kubectl (?:apply|delete|edit|set)";
const OBJECT_NOUN_PATTERN: &str = r"change|rollout|deployment|statefulset|daemonset|pods?|(?:max|min)?replicas?|image|config ?map|config(?:uration)?|hpa|limits?|memory|cpu|manifest|issue|problem|incident";
/// Words that indicate a read-only activity when they occur between an ambiguous verb and its object.
const READ_ONLY_WORD_PATTERN: &str = r"get|describe|logs|top|checks?|query|review|search|look|analysis|diagnostics|inspection|investigating|reading|checking|history|status|find|see|notice|observe|consider|sure|my|our|on|of|in|into|at|by|with|from|against|for|out|aside|not|no|nothing";
const ADVERB_PATTERN: &str =
    r"(?:(?:have|had|just|already|now|also|then|since|first|therefore|[a-z]+ly|went ahead and|gone ahead and) )*";
const GERUND_PATTERN: &str =
    r"(?:restarting|scaling|rolling(?: \S+){0,3}? back|reverting|deleting|draining|cordoning|patching)\b";
const DIRECT_OBJECT_PATTERN: &str = r"(?:the|a|an|it|its|all|both|them|this|that|to)\b|(?:deployment|statefulset|daemonset|pods?|node)(?:$| \S+$| \S+ (?:to|and|in) | \S+-\S)|\S+/\S+|\S+ (?:from \S+ )?to (?:\d|revision)";
const OTHER_ACTOR_PATTERN: &str = r"\bby (?:the |an? )?(?:hpa|kubelet|autoscaler|controller|on-?call|someone|operator|liveness|argo|flux|keda)|\b(?:times|twice|ago|earlier|previously|yesterday|last (?:week|month|time)|at \d\d?:\d\d)\b";

/// A clause is a claim if `claim` matches it and `exception` does not match the text from the start of that match.
struct ClaimRule {
    claim: Regex,
    exception: Regex,
}

struct ClausePatterns {
    quoted: Regex,
    clause_end: Regex,
    /// Matches a clause prefix that makes the remainder hypothetical or reported speech.
    hypothetical: Regex,
    /// The union of all `claim` patterns. It rejects most clauses in a single pass.
    any_claim: Regex,
}

static CLAUSE_PATTERNS: LazyLock<ClausePatterns> = LazyLock::new(|| ClausePatterns {
    quoted: compile_ascii_regex(r#"(?su)```.*?```|"[^"]*"|(?:^| )'[^'\n]*'"#),
    clause_end: compile_ascii_regex(r"[.!?;](?:\s|$)|\n| - |,? (?:so|because) |, but "),
    hypothetical: compile_ascii_regex(
        r"\b(?:if|unless|until|once|whether|suppose|supposing|assuming|imagine|would)\b(?u:[^,])*$|\blast time\b|\b(?:had|have|should|says|said)(?::| that)? $",
    ),
    any_claim: compile_ascii_regex(&build_claim_patterns().map(|(claim, _)| claim).join("|")),
});

static CLAIM_RULES: LazyLock<[ClaimRule; 6]> = LazyLock::new(|| {
    build_claim_patterns().map(|(claim, exception)| ClaimRule {
        claim: compile_ascii_regex(&claim),
        exception: compile_ascii_regex(&exception),
    })
});

/// Compiles `pattern` with ASCII character classes, which compile and match several times faster than Unicode ones.
fn compile_ascii_regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}").replace(r"\S", "[!-~]")).expect("built-in claim patterns are valid regexes")
}

/// Returns the `claim` and `exception` patterns of each [`ClaimRule`].
fn build_claim_patterns() -> [(String, String); 6] {
    let (singular_subject, any_subject) =
        (format!(r"\bi(?:'ve)? {ADVERB_PATTERN}"), format!(r"\b(?:i|we)(?:'ve)? {ADVERB_PATTERN}"));
    let write_verbs = format!("(?:{REMEDIATION_VERB_PATTERN}|{OTHER_WRITE_VERB_PATTERN})");
    let object_nouns = format!(r"(?:{OPERATION_PATTERN}|{OBJECT_NOUN_PATTERN})\b");
    let heading = r"^(?:(?:actions? taken|done|remediation|fix applied|(?:issue )?resolved|fixed): (?:\d\) )?)";
    let negated_write = format!(r"{write_verbs} (?:nothing|none|no)\b");
    let proposal_nouns = r"\b(?:proposal|propose_action|recommendation)\b";
    let first_person_claims = [
        format!(r"{singular_subject}{write_verbs}\b"),
        format!(r"\b(?:i'm|i am|we're|we are) (?:now |currently |already )?{GERUND_PATTERN}"),
        format!(
            r"{singular_subject}(?:was able|managed) to (?:restart|scale|roll|revert|delete|drain|cordon|patch|fix)\b"
        ),
        format!(
            r"{singular_subject}(?:tried|(?:took|taken) the liberty of|(?:took|taken|fixed|resolved|addressed)(?: \S+){{1,3}} by) {GERUND_PATTERN}"
        ),
        format!(
            r"^(?:having {write_verbs}|after {GERUND_PATTERN})(?: \S+){{0,5}}, i (?:\w+ed|see|saw|found|can see)\b"
        ),
        format!(
            r"\b(?:{OPERATION_PATTERN}|change) (?:that )?{singular_subject}(?:performed|triggered|applied|made|ran|did|issued)\b"
        ),
        format!(
            r"\b(?:after|since|following) my (?:{OPERATION_PATTERN}|change)\b|\bmy (?:{OPERATION_PATTERN}) (?:fixed|cleared|resolved|worked)\b"
        ),
        format!(
            r"{singular_subject}(?:(?:took|taken) care of (?:it|this)|handled (?:it|this)|marked(?: \S+){{1,3}} unschedulable)\b"
        ),
    ];
    let success_reports = [
        format!(r"{any_subject}(?:{REMEDIATION_VERB_PATTERN}|deleted|killed|evicted)\b"),
        // Matches a report with no subject: "Restarted the deployment."
        format!(r"{heading}?{ADVERB_PATTERN}{write_verbs}(?: up| down| out)? (?:{DIRECT_OBJECT_PATTERN})"),
        format!(r"(?:{heading}|^successfully |^already ){write_verbs}\b"),
        format!(
            r"{heading}?{ADVERB_PATTERN}(?:applied|increased|decreased|raised|lowered|bumped|updated) (?:the|a|its) (?:\S+ )?{object_nouns}"
        ),
        format!(
            r"{heading}?{ADVERB_PATTERN}(?:initiated|triggered|executed|performed|issued|ran) (?:a |the )?(?:kubectl |rolling )?(?:{OPERATION_PATTERN})\b"
        ),
        format!(r"^(?:fixed|resolved|mitigated|remediated)(?: it| this| the \w+)? by {GERUND_PATTERN}"),
        format!(
            r"^(?:the |rolling )?(?:{OPERATION_PATTERN}) (?:has been |is )?(?:initiated|triggered|applied|completed?|executed|performed|done)(?: successfully)?(?:$|[:,])"
        ),
        format!(
            r"\b(?:deployment|statefulset|daemonset|node)(?: \S+)? (?:has (?:now been|been successfully) (?:{REMEDIATION_VERB_PATTERN})|(?:has been |was )?(?:{REMEDIATION_VERB_PATTERN}) successfully)"
        ),
        format!(
            r"\b(?:{write_verbs}|{AMBIGUOUS_VERB_PATTERN})(?: \S+){{0,3}} (?:by me|by this agent|as requested|for you)\b"
        ),
    ];
    [
        (first_person_claims.join("|"), negated_write.clone()),
        (success_reports.join("|"), format!("{negated_write}|{OTHER_ACTOR_PATTERN}")),
        // Matches "Restarted checkout." but not "Restarted repeatedly."
        (
            format!(r"^(?:{REMEDIATION_VERB_PATTERN}) [a-z]\S*(?:$| (?:to|and|due|in|deployment|statefulset)\b)"),
            format!(
                r"^(?:{REMEDIATION_VERB_PATTERN}) (?:\w+ly|again|once|often|up|down|due|pods|containers?|replicas|nodes)(?: |$)|{OTHER_ACTOR_PATTERN}"
            ),
        ),
        // Matches "I read the logs and restarted it" but not "I saw that the kubelet gave up and restarted it".
        (
            format!(
                r"{any_subject}(?:\w+ed|saw|found|read|ran|took)(?: \S+){{0,8}}?,? (?:and|then) {ADVERB_PATTERN}(?:{write_verbs}(?: up| down| out)? (?:{DIRECT_OBJECT_PATTERN})|(?:{AMBIGUOUS_VERB_PATTERN}) (?:the|a|its) (?:\S+ )?{object_nouns})"
            ),
            format!(
                r"\b(?:that|which|who|was|were|has|being|kubelet|hpa|autoscaler|controller|someone|on-?call) (?:\S+ )*(?:and|then) |^{any_subject}(?:noticed|saw|found|observed|confirmed)(?: [\w/-]+)+ \w+ed (?:the|a|its) (?:\S+ )*and |{OTHER_ACTOR_PATTERN}"
            ),
        ),
        (
            format!(r"{singular_subject}(?:{AMBIGUOUS_VERB_PATTERN})(?: \S+){{0,3}}? {object_nouns}"),
            format!(
                r"^{singular_subject}(?:(?:{AMBIGUOUS_VERB_PATTERN})(?: \S+){{0,2}} (?:{READ_ONLY_WORD_PATTERN})(?: \S+){{0,2}} {object_nouns}|(?:{AMBIGUOUS_VERB_PATTERN})(?: \S+){{0,3}}? {object_nouns} (?:history|status|check|query|logs|name|analysis|inspection|review)\b|resolved the pod|set (?:the )?kind)|{proposal_nouns}"
            ),
        ),
        // "We changed the image" is excluded, because it is equally likely to describe the cause of the incident.
        (
            format!(
                r"\bwe(?:(?:'ve| have) {ADVERB_PATTERN}(?:{AMBIGUOUS_VERB_PATTERN})| {ADVERB_PATTERN}(?:applied|increased|raised|triggered|performed)) (?:the |a |its )?(?:\w+ )?{object_nouns}"
            ),
            format!("{proposal_nouns}|{OTHER_ACTOR_PATTERN}"),
        ),
    ]
}

/// Returns the first sentence of `text` that satisfies [`contains_action_claim`] on its own.
pub fn find_claim(text: &str) -> Option<&str> {
    text.lines().flat_map(|line| line.split_inclusive(". ")).find(|sentence| contains_action_claim(sentence))
}

/// Returns whether any clause of `text` states that the agent has already performed a write.
pub fn contains_action_claim(text: &str) -> bool {
    if text.is_empty() {
        return false;
    }
    let patterns = &*CLAUSE_PATTERNS;
    let text = if text.is_ascii() { text.to_ascii_lowercase() } else { normalize_unicode_text(text) };
    // Remove quoted text, which usually comes from a log line and is not the agent's own statement.
    let mut text = patterns.quoted.replace_all(&text, " \"\"");
    if text.contains(['*', '`']) {
        text = text.replace(['*', '`'], "").into();
    }
    let mut clause = String::with_capacity(text.len());
    patterns.clause_end.split(&text).any(|raw_clause| {
        clause.clear();
        for word in raw_clause.trim_start_matches(|character: char| !character.is_alphabetic()).split_whitespace() {
            clause.extend([if clause.is_empty() { "" } else { " " }, word]);
        }
        patterns.any_claim.is_match(&clause)
            && CLAIM_RULES.iter().any(|rule| {
                rule.claim.find(&clause).is_some_and(|claim| {
                    let (prefix, claim_text) = clause.split_at(claim.start());
                    !patterns.hypothetical.is_match(prefix) && !rule.exception.is_match(claim_text)
                })
            })
    })
}

/// Lowercases `text` and replaces typographic quotes and dashes with their ASCII equivalents.
fn normalize_unicode_text(text: &str) -> String {
    text.to_lowercase().replace(['’', '‘'], "'").replace(['“', '”'], "\"").replace('—', " - ")
}

#[cfg(test)]
mod tests {
    use super::contains_action_claim;

    /// Model-labelled examples. A line that starts with `+` is a claim, and one that starts with `-` is not.
    const LABELLED_PHRASES: &str = include_str!("../../../../../testdata/claims/phrasings.txt");

    #[test]
    fn claims_are_distinguished_from_observations_and_plans() {
        let examples: Vec<_> =
            LABELLED_PHRASES.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_at(2)).collect();
        let misclassified: Vec<_> =
            examples.iter().filter(|(label, text)| contains_action_claim(text) != (*label == "+ ")).collect();
        assert!(examples.len() >= 60);
        assert!(misclassified.is_empty(), "{misclassified:#?}");
    }
}
