//! Mutation tests: parsing a mutated response must not panic, and the result must satisfy the parser's invariants.
//! `FUZZ_ROUNDS` sets the number of rounds.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use understudy_core::agent_output::AgentOutput;
use understudy_kube_read::iter_items;

use super::completion::Completion;
use crate::proposal::extract_proposal;

const MUTATION_FRAGMENTS: [&str; 20] = [
    "{",
    "}",
    "[",
    "]",
    "\"",
    "\\",
    "\n",
    "é",
    "\u{0}",
    "```json",
    "<tool_call>",
    "<think>",
    "</think>",
    "null",
    "-1",
    "1e999",
    "/",
    "password=",
    "://",
    "kind: ",
];

fn build_seed_responses() -> Vec<Value> {
    let proposal = json!({
        "kind": "set_resources", "namespace": "shop", "workload": "deploy/web", "reason": "why", "replicas": "3", "revision": 2,
        "resources": {"limits": {"memory": "1Gi"}}, "data": {"a": 1}, "patch": "{\"a\":[1]}", "pod": "p", "image": "a:1",
    });
    let call = json!({"name": "propose_action", "arguments": proposal});
    let stringified_call = json!({"name": "propose_action", "arguments": proposal.to_string()});
    let messages = [
        json!({"content": null, "tool_calls": [{"id": "1", "function": stringified_call}, {"id": "1", "function": call}]}),
        json!({"content": format!("<think>hm</think><tool_call>{call}</tool_call>")}),
        json!({"content": [{"text": format!("So:\n```json\n{proposal}\n```")}]}),
    ];
    let usage = json!({"prompt_tokens": 1, "completion_tokens": u64::MAX, "total_tokens": 0});
    messages.map(|message| json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})).into()
}

fn mutate_value(value: &mut Value, rng: &mut Rng) {
    let kinds = understudy_core::action::ActionKind::PROPOSABLE;
    match value {
        Value::Object(fields) if !fields.is_empty() && rng.u8(..12) > 0 => {
            let index = rng.usize(..fields.len());
            mutate_value(fields.values_mut().nth(index).unwrap(), rng);
        }
        Value::Array(elements) if !elements.is_empty() && rng.u8(..12) > 0 => {
            let index = rng.usize(..elements.len());
            mutate_value(&mut elements[index], rng);
        }
        Value::String(text) if rng.u8(..4) > 0 => {
            let start = text.floor_char_boundary(rng.usize(..=text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..4).pow(3));
            text.replace_range(start..end, MUTATION_FRAGMENTS[rng.usize(..MUTATION_FRAGMENTS.len())]);
            *text = text.replace("set_resources", kinds[rng.usize(..kinds.len())].as_str());
        }
        _ => {
            let replacements = [json!(null), json!(""), json!([]), json!({}), json!(-0.0), json!(1e300), json!(true)];
            *value = match rng.usize(..replacements.len() + 2) {
                0 => json!([value]),
                1 => value.to_string().into(),
                index => replacements[index - 2].clone(),
            };
        }
    }
}

/// Parses `body`, asserts the invariants of the result and returns whether it contains a valid proposal to act.
fn assert_parse_invariants(body: &Value) -> bool {
    let Ok(mut completion) = Completion::parse(body.clone(), 2) else { return false };
    let echoed_calls: Vec<_> = iter_items(&completion.message["tool_calls"]).collect();
    assert_eq!(echoed_calls.len(), completion.calls.iter().filter(|call| !call.id.is_empty()).count(), "{body}");
    for (index, (echoed_call, call)) in echoed_calls.iter().zip(&completion.calls).enumerate() {
        assert!(
            echoed_call["id"] == call.id && completion.calls[..index].iter().all(|other| other.id != call.id),
            "{body}"
        );
        assert!(
            serde_json::from_str::<Map<_, _>>(echoed_call["function"]["arguments"].as_str().unwrap()).is_ok(),
            "{body}"
        );
    }
    // Apply the same redaction as when a transcript is written.
    understudy_redact::redact_json(&mut completion.message);
    understudy_redact::redact_document(&completion.text);
    let Some(Ok(AgentOutput::Proposal(proposal))) = extract_proposal(&completion.calls) else { return false };
    assert_eq!(AgentOutput::parse(&json!(proposal)), Ok(AgentOutput::Proposal(proposal)), "{body}");
    true
}

#[test]
fn mutated_responses_are_rejected_or_parsed_consistently() {
    let (seeds, round_count) =
        (build_seed_responses(), std::env::var("FUZZ_ROUNDS").map_or(1000, |round_count| round_count.parse().unwrap()));
    let yields_proposal = |round: &u64| {
        let mut rng = Rng::with_seed(*round);
        let mut body = seeds[rng.usize(..seeds.len())].clone();
        (0..rng.u8(1..8)).for_each(|_| mutate_value(&mut body, &mut rng));
        assert_parse_invariants(&body)
    };
    assert!(
        (0..round_count).filter(yields_proposal).count() as u64 > round_count / 10,
        "too few mutations yield a valid proposal"
    );
}

/// The search for tool calls in text must not rescan the text at every bracket.
#[test]
fn repetitive_content_is_parsed_in_linear_time() {
    for fragment in ["{\"a\":", "[", "[1,", "{ ", "[1] ", "```json\n", "\n{}", "[t", " "] {
        let body = json!({"choices": [{"message": {"content": fragment.repeat(100_000) + "."}}]});
        assert!(Completion::parse(body, 2).unwrap().calls.is_empty(), "{fragment}");
    }
}
