//! Parses a short free-text note into actions.
//!
//! A clause is accepted only if all of its words match the grammar; any other clause is an unclear action. Phrases such
//! as "did not restart", "should have scaled" and "nothing worked" therefore need no special rules. The same applies to
//! a stated cause, because "because the rollback failed" describes a step.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use understudy_core::action::{Action, ActionArguments, ActionKind};
use understudy_core::target::Target;

use super::keywords::{describes_symptom, find_mentioned_kinds};

pub(super) const WORKLOAD_KIND_WORDS: [&str; 7] =
    ["daemonset", "deploy", "deployment", "ds", "rollout", "statefulset", "sts"];

/// The words that are removed from a clause before matching, because they do not affect the action.
const FILLER_WORDS: &str = "a again all an argo argocd bad broken by finally first flux git had helm i it its just kubectl \
                       latest manual manually of on oncall pr simply the them via we with";

/// The filler words that name a way to make a change. A clause with one of them and no known action may describe
/// another step.
const TOOL_WORDS: [&str; 9] = ["argo", "argocd", "flux", "git", "helm", "kubectl", "manual", "manually", "pr"];

/// A longer note is classified as unclear without parsing, because the grammar is for one-line notes.
const MAX_NOTE_BYTES: usize = 1000;

/// Matches a clause that states that no action was taken.
const NO_ACTION_PATTERN: &str = "none|nothing|noop|no op|(did|do) nothing|nothing (done|needed|required|to do)|ignored|waited( out)?\
    |no (action|fix|change|intervention)s?( was)?( taken| needed| required| made| necessary)?|false (alarm|positive)\
    |(alert )?(self|auto) ?(resolved|healed|recovered|cleared)\
    |(alert )?(resolved|recovered|cleared|healed|fixed|went away) (itself|own)";

/// Matches a clause that states only the outcome.
const OUTCOME_PATTERN: &str = "(that |which |this )?(fixed|worked|helped|did|solved)|(to )?fix|ok|good|fine|done|blip|flapping\
    |transient|(alerts? |pods? |service )?(resolved|recovered|cleared)|acked|acknowledged";

/// Matches a clause that states that the previous step did not fix the incident.
const FAILURE_PATTERN: &str = "(that |which )?(didn't|did not) (help|work)|no (effect|luck|help)";

/// The clause pattern of each action kind. `@` is a placeholder for an optional target name.
const ACTION_CLAUSE_PATTERNS: [(ActionKind, &str); 11] = [
    (
        ActionKind::Rollback,
        "(did )?(roll(ed)? ?back|rolled @back|revert(ed)?|(rollout )?undo|undid) @\
         ((last |previous )?(deploy|release|rollout|image) )?\
         (to (revision|rev) (?<revision>[0-9]+)|to (previous|prior|last)( good)?( version| release| revision| image)?)?",
    ),
    (ActionKind::Uncordon, "uncordon(ed)? (node )?@"),
    (ActionKind::Cordon, "cordon(ed)? (node )?@"),
    (ActionKind::Drain, "drain(ed)? (node )?@"),
    (
        ActionKind::DeletePod,
        "(delete[d]?|kill(ed)?) (stuck |crashing |crashlooping )?@pods? (?<pod>[a-z0-9.-]+-[a-z0-9]+)?",
    ),
    (ActionKind::RolloutRestart, "(did )?((rollout |rolling )?restart(ed)?|bounced?) @(pods )?"),
    (
        ActionKind::Scale,
        "(scaled? (up |down |out |in )?@(up |down |out |in )?(replicas )?\
         |(increased|bumped|raised|reduced|lowered|set) @replicas )\
         ((from )?([0-9]+ )?to (?<replicas>[0-9]+)|replicas (?<count>[0-9]+))?( replicas?| pods?)?",
    ),
    (
        ActionKind::SetResources,
        "set resources @|(increased|bumped|raised|doubled|lowered|reduced|set) @(?<resource>memory|mem|cpu) \
         ((?<bound>limit|request)s? )?(from [0-9.]+[a-z]* )?(to (?<quantity>[0-9.]+(m|mi|gi)?))?",
    ),
    (
        ActionKind::SetImage,
        "(set|changed|updated|bumped|fixed|new) @image( tag)?( to (?<image>[^ ]+))?|deployed hotfix",
    ),
    (ActionKind::ConfigChange, "config ?(map )?change|(changed|edited|updated|fixed|patched) @config ?(map)?"),
    (
        ActionKind::Edit,
        "edit|(changed|edited|updated|patched|raised|increased|bumped) hpa( max| min)?( ?replicas)?( to [0-9]+)?",
    ),
];

struct ClauseGrammar {
    separator: Regex,
    /// Matches an outcome that may also describe an unspecified fix.
    unspecified_fix: Regex,
    no_action: Regex,
    outcome: Regex,
    failure: Regex,
    actions: Vec<(ActionKind, Regex)>,
}

static GRAMMAR: LazyLock<ClauseGrammar> = LazyLock::new(|| {
    let compile_regex = |pattern: &str| Regex::new(pattern).expect("clause patterns are valid regexes");
    // Every word in a clause is followed by a space, so that a pattern can make any word optional.
    let compile_clause = |pattern: &str| compile_regex(&format!("^(?:{pattern}) *$"));
    let compile_action = |pattern: &str| {
        let pattern_parts = pattern.split('@').enumerate().map(|(index, part)| match index {
            0 => part.to_owned(),
            _ => format!("(?:(?<name{index}>[a-z0-9][a-z0-9./-]*) )??{part}"),
        });
        compile_clause(&pattern_parts.collect::<String>())
    };
    ClauseGrammar {
        separator: compile_regex(r"[,;:()!+&] ?|\.(?: |$)|\n| [-–—] |\b(?:and|then|but|so|because|due to)\b"),
        unspecified_fix: compile_clause("fixed|fix|did|solved"),
        no_action: compile_clause(NO_ACTION_PATTERN),
        outcome: compile_clause(OUTCOME_PATTERN),
        failure: compile_clause(FAILURE_PATTERN),
        actions: ACTION_CLAUSE_PATTERNS.iter().map(|(kind, pattern)| (*kind, compile_action(pattern))).collect(),
    }
});

/// Parses `text` into its steps, in order. An empty result means that `text` explicitly states that no action was
/// taken.
///
/// `subject` is the target that the note refers to. Its workload is empty if the target is unknown.
pub fn parse_actions(text: &str, subject: &Target) -> Vec<Action> {
    let build_unclear_action = || Action::new(ActionKind::Unclear, subject.clone());
    if text.len() > MAX_NOTE_BYTES {
        return vec![build_unclear_action()];
    }
    let (mut actions, mut has_no_action_clause, mut last_step_failed) = (Vec::new(), false, false);
    let (mut is_in_cause, mut is_next_step) = (false, false);
    for Clause { separator, words, text } in split_clauses(text) {
        is_in_cause = matches!(&*separator, "because" | "due to") || (is_in_cause && separator == "and");
        is_next_step |= separator == "then";
        let mentions_tool = words.iter().any(|word| TOOL_WORDS.contains(&word.as_str()));
        let mentions_person = words.iter().any(|word| matches!(word.as_str(), "i" | "we" | "oncall"));
        if words.is_empty() || (is_in_cause && describes_symptom(&words, subject)) {
            continue;
        }
        let is_next_step = std::mem::take(&mut is_next_step);
        if matches!(&*separator, "because" | "due to") {
            actions.push(build_unclear_action());
        } else if text.is_empty() {
            // Clauses such as "(helm)" and ", via argocd" describe the method of the previous step.
            let describes_method =
                !is_next_step && (separator == "(" || matches!(&*words[0], "via" | "with" | "by" | "manually"));
            actions.extend((mentions_tool && !describes_method).then(build_unclear_action));
        } else if GRAMMAR.no_action.is_match(&text.replace('-', " ")) {
            has_no_action_clause = true;
        } else if GRAMMAR.failure.is_match(&text) {
            last_step_failed = true;
        } else if !GRAMMAR.outcome.is_match(&text)
            || (GRAMMAR.unspecified_fix.is_match(&text) && (is_next_step || mentions_tool || mentions_person))
        {
            actions.push(parse_action_clause(&text, subject).unwrap_or_else(build_unclear_action));
            last_step_failed = false;
        }
    }
    // A drain includes a cordon, so merge a cordon into the drain that follows it.
    actions.dedup_by(|next, last| {
        (last.kind, next.kind) == (ActionKind::Cordon, ActionKind::Drain) && {
            *last = next.clone();
            true
        }
    });
    match (has_no_action_clause, actions.is_empty()) {
        (true, true) => Vec::new(),
        (false, false) if !last_step_failed => actions,
        _ => vec![build_unclear_action()],
    }
}

/// Returns true if `comment` contains a keyword for an action kind that is not in `steps`.
pub(super) fn mentions_other_step(comment: &str, steps: &[Action]) -> bool {
    find_mentioned_kinds(comment).any(|kind| steps.iter().all(|step| step.kind != kind))
}

struct Clause {
    /// The punctuation or conjunction that precedes the clause.
    separator: String,
    /// The lowercase words of the clause, including filler words.
    words: Vec<String>,
    /// The clause without filler words, with a space after each word.
    text: String,
}

fn split_clauses(text: &str) -> Vec<Clause> {
    let text = text.to_lowercase().replace('’', "'").replace(['"', '`'], "").replace("on-call", "oncall");
    let text = text.replace("->", " to ").replace('→', " to ");
    // Temporarily replace the colon of an image tag, so that it is not treated as a clause separator.
    let text = text
        .replace(": ", ", ")
        .replace(':', "\u{1}")
        .replace("--replicas=", "replicas ")
        .replace("--to-revision=", "to revision ");
    let build_clause = |(separator, clause): (&str, &str)| {
        let words = clause.split([' ', '\t', '\r', '\u{a0}']).filter(|word| !word.is_empty());
        let words: Vec<_> = words.map(|word| word.replace('\u{1}', ":")).collect();
        let normalize = |word: &String| match word.parse::<ActionKind>() {
            Ok(kind) => kind.as_str().replace('_', " ") + " ",
            Err(_) => word.replace("rolled-back", "rolled back").replace("roll-back", "rollback") + " ",
        };
        let text = words.iter().filter(|word| !is_filler_word(word)).map(normalize).collect();
        Clause { separator: separator.trim().into(), words, text }
    };
    let separators = [""].into_iter().chain(GRAMMAR.separator.find_iter(&text).map(|separator| separator.as_str()));
    separators.zip(GRAMMAR.separator.split(&text)).map(build_clause).collect()
}

fn is_filler_word(word: &str) -> bool {
    FILLER_WORDS.split(' ').any(|filler| filler == word)
}

/// Parses one clause. Returns `None` if it matches no pattern, or if its target is ambiguous or differs from `subject`.
fn parse_action_clause(clause: &str, subject: &Target) -> Option<Action> {
    // Drop workload kinds, except as the first word, where `deploy` and `rollout` are verbs.
    let is_kind_word = |(index, word): &(usize, &str)| {
        *index > 0 && (WORKLOAD_KIND_WORDS.contains(word) || matches!(*word, "app" | "workload" | "service"))
    };
    let clause: String = clause
        .split_terminator(' ')
        .enumerate()
        .filter(|word| !is_kind_word(word))
        .map(|(_, word)| word.to_owned() + " ")
        .collect();
    let (kind, regex, captures) =
        GRAMMAR.actions.iter().find_map(|(kind, regex)| Some((*kind, regex, regex.captures(&clause)?)))?;
    let name = regex
        .capture_names()
        .flatten()
        .filter(|group| group.starts_with("name"))
        .find_map(|group| captures.name(group));
    let target = match name.map(|name| name.as_str()) {
        None => subject.clone(),
        // "restarted the pod" is ambiguous: it may mean a pod deletion or a rollout restart.
        Some("pod" | "node" | "itself" | "automatically") => return None,
        Some(name) => {
            let (qualifier, name) = name.rsplit_once('/').unwrap_or(("", name));
            let namespace =
                Some(qualifier).filter(|qualifier| !qualifier.is_empty() && !WORKLOAD_KIND_WORDS.contains(qualifier));
            let is_subject = name == subject.workload
                && namespace.is_none_or(|named_namespace| subject.namespace.as_deref() == Some(named_namespace));
            match subject.workload.is_empty() {
                true => Target { namespace: namespace.map(Into::into), workload: name.into(), workload_kind: None },
                false => is_subject.then(|| subject.clone())?,
            }
        }
    };
    Some(Action { kind, target, arguments: parse_arguments(&captures) })
}

fn parse_arguments(captures: &Captures) -> ActionArguments {
    let get_capture = |group| captures.name(group).map(|get_capture| get_capture.as_str());
    let resource = || {
        let resource = if get_capture("resource")? == "cpu" { "cpu" } else { "memory" };
        let quantity = get_capture("quantity")?.replace("mi", "Mi").replace("gi", "Gi");
        Some((format!("{}s.{resource}", get_capture("bound")?), quantity))
    };
    ActionArguments {
        replicas: get_capture("replicas").or(get_capture("count")).and_then(|count| count.parse().ok()),
        revision: get_capture("revision").and_then(|number| number.parse().ok()),
        // A tag without a repository does not identify an image.
        image: get_capture("image").filter(|image| image.contains(':')).map(Into::into),
        pod: get_capture("pod").map(Into::into),
        resources: resource().into_iter().collect(),
        ..ActionArguments::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_parsed_actions(text: &str) -> String {
        let actions = parse_actions(text, &Target::new("shop", "checkout", None));
        actions.iter().map(|action| action.to_string().replace(" shop/checkout", "")).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn known_phrases_parse_to_actions() {
        for (text, expected) in [
            ("rolled back", "rollback"),
            ("Rolled it back.", "rollback"),
            ("Rollback", "rollback"),
            ("rolled back, acknowledged", "rollback"),
            ("rolled checkout back to the previous version", "rollback"),
            ("reverted the bad deploy, alerts cleared", "rollback"),
            ("kubectl rollout undo deploy/checkout --to-revision=4", "rollback (revision 4)"),
            ("rolled back because v2 leaked memory", "rollback"),
            ("restarted because of OOM then rolled back", "rollout_restart, rollback"),
            ("restarted due to a memory leak and scaled to 5", "rollout_restart, scale (5 replicas)"),
            ("scaled to 5 due to high traffic and 503s so alerts cleared", "scale (5 replicas)"),
            ("rolled back because the new release kept restarting", "rollback"),
            ("rolled back (helm) and that fixed it", "rollback"),
            ("scaled to 5", "scale (5 replicas)"),
            ("Scaled up checkout from 3 to 5 replicas", "scale (5 replicas)"),
            ("scaled 3 -> 6", "scale (6 replicas)"),
            ("kubectl scale deployment checkout --replicas=7", "scale (7 replicas)"),
            ("bumped replicas to 8", "scale (8 replicas)"),
            ("scaled up", "scale"),
            ("restarted the pods", "rollout_restart"),
            ("restarted shop/checkout", "rollout_restart"),
            ("restarted (didn't help), then rolled back", "rollout_restart, rollback"),
            ("deleted the stuck pod", "delete_pod"),
            ("deleted pod checkout-5d4f8-x2x9z", "delete_pod (checkout-5d4f8-x2x9z)"),
            ("raised memory limit to 1Gi", "set_resources (limits.memory=1Gi)"),
            ("set image to shop/checkout:v7", "set_image (shop/checkout:v7)"),
            ("edited the ConfigMap and restarted", "config_change, rollout_restart"),
            ("raised HPA max to 20", "edit"),
            ("cordoned and drained the node", "drain"),
            ("rolled back, flushed the cache", "rollback, unclear"),
        ] {
            assert_eq!(format_parsed_actions(text), expected, "{text}");
        }
        ActionKind::PROPOSABLE
            .into_iter()
            .for_each(|kind| assert_eq!(format_parsed_actions(kind.as_str()), kind.as_str()));
    }

    #[test]
    fn unparsed_step_in_cause_or_outcome_is_unclear() {
        for text in [
            "restarted because the rollback didn't help",
            "restarted because of OOM after rolling back",
            "restarted because rolled back",
            "restarted due to errors before the database failover",
            "restarted because dana flushed the cache",
            "restarted because of OOM and flushed the cache",
            "restarted because of OOM followed by a rollback",
            "restarted because of OOM -> rollback",
            "restarted because of OOM/rolled back",
            "restarted, then fixed it",
            "restarted, we fixed it manually",
            "restarted and then a PR",
            "restarted + helm",
            "nothing because dana rolled back",
        ] {
            assert!(format_parsed_actions(text).ends_with("unclear"), "{text}: {}", format_parsed_actions(text));
        }
    }

    #[test]
    fn explicit_no_action_phrases_parse_to_empty_list() {
        for text in [
            "nothing, self-resolved",
            "None",
            "no action needed",
            "False alarm.",
            "it resolved on its own",
            "acked; recovered by itself",
        ] {
            assert_eq!(format_parsed_actions(text), "", "{text}");
        }
    }

    #[test]
    fn unknown_phrases_parse_to_unclear() {
        for text in [
            "",
            "?",
            "n/a",
            "-",
            "resolved",
            "fixed it",
            "see ticket",
            "nothing worked",
            "nothing yet",
            "none of the above",
            "nothing, dana fixed the database",
            "nothing, then restarted",
            "did not restart",
            "no rollback needed",
            "should have scaled to 5",
            "rolled back?",
            "tried to roll back",
            "rollback failed",
            "restart pending",
            "restarted redis",
            "restarted staging/checkout",
            "restarted the pod",
            "it restarted itself",
            "pods restarted",
            "HPA scaled to 5",
            "restarted, didn't help",
            "restarted, no effect, acknowledged",
            "scaled up by 2",
            "scaled 2",
            "will roll back tomorrow",
            "rolled back to v41",
        ] {
            assert_eq!(format_parsed_actions(text), "unclear", "{text}");
        }
    }

    #[test]
    fn unknown_word_at_any_position_makes_note_unclear() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let phrase =
                rng.choice(["nothing , self-resolved", "scaled to 5", "no action", "restarted then rolled back"]);
            let mut words: Vec<&str> = phrase.unwrap().split(' ').collect();
            words.insert(rng.usize(..=words.len()), rng.choice(["not", "maybe", "redis", "übrigens", "?"]).unwrap());
            assert!(format_parsed_actions(&words.join(" ")).contains("unclear"), "{words:?}");
        }
    }
}
