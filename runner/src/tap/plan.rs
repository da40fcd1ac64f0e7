//! Plans the changes to Alertmanager's route tree.
//!
//! A route's own receiver is used only when no child route matches. The tap route matches every alert, so on its own it
//! would stop all notifications to the root receiver. The plan therefore adds the routes needed to preserve them.

use std::fmt;

use anyhow::ensure;
use serde_json::{Value, json};

pub const RECEIVER_NAME: &str = "understudy";

pub struct TapPlan {
    pub layout: RouteLayout,
    /// The route to the runner, which is inserted as the root's first child.
    pub tap_route: Value,
    /// The route to the root receiver, which is appended as the root's last child for [`RouteLayout::Fallback`].
    pub fallback_route: Value,
    pub receiver: Value,
}

/// The layout of the new route tree, from least to most disruptive. An alert group whose route moves gets a new group
/// key, so Alertmanager notifies for it again.
#[derive(Clone, Copy, PartialEq)]
pub enum RouteLayout {
    /// Only the tap is added. An existing child already matches every alert, so the root receiver is unused.
    TapOnly,
    /// A final catch-all child receives the alerts that the root receiver handled before.
    Fallback,
    /// The existing routes are nested under a catch-all child that inherits from the root. This is needed when one has
    /// `continue`, because a fallback route would also receive the alerts that match it.
    Nested,
}

/// Returns whether `config` already has the tap. Fails if it has the runner's receiver with incorrect routing.
pub fn is_tapped(config: &Value) -> anyhow::Result<bool> {
    let has_receiver = get_array_items(&config["receivers"]).iter().any(|receiver| receiver["name"] == RECEIVER_NAME);
    let first_route = &config["route"]["routes"][0];
    let has_tap_route =
        first_route["receiver"] == RECEIVER_NAME && is_catch_all(first_route) && has_continue(first_route);
    // If the tap is the only catch-all child, the root receiver gets no alerts.
    let is_complete = has_tap_route && get_array_items(&config["route"]["routes"])[1..].iter().any(is_catch_all);
    ensure!(
        !has_receiver || is_complete,
        "the routes to the existing receiver `{RECEIVER_NAME}` miss alerts or divert them from the root receiver; \
         remove that receiver and its routes, then rerun `runner tap`"
    );
    Ok(has_receiver)
}

impl TapPlan {
    pub fn new(config: &Value, url: &str, token_file: Option<&str>) -> Self {
        let routes = get_array_items(&config["route"]["routes"]);
        let layout = if routes.iter().any(is_catch_all) {
            RouteLayout::TapOnly
        } else if routes.iter().any(has_continue) {
            RouteLayout::Nested
        } else {
            RouteLayout::Fallback
        };
        // Each alert forms its own group, so a new alert never waits for `group_interval`. `repeat_interval` is well
        // below the one-day default of `give_up_after`. `group_wait` is inherited from the root, so an alert that
        // resolves before it pages anyone opens no incident.
        let tap_route = json!({
            "receiver": RECEIVER_NAME, "continue": true, "group_by": ["..."], "group_interval": "1m", "repeat_interval": "4h",
        });
        let mut webhook = json!({ "url": url, "send_resolved": true });
        if let Some(file) = token_file {
            webhook["http_config"] = json!({ "authorization": { "credentials_file": file } });
        }
        let receiver = json!({ "name": RECEIVER_NAME, "webhook_configs": [webhook] });
        Self { layout, tap_route, fallback_route: json!({ "receiver": config["route"]["receiver"] }), receiver }
    }

    pub fn apply_to_config(&self, config: &Value) -> Value {
        let (tap, original_routes) =
            (std::slice::from_ref(&self.tap_route), get_array_items(&config["route"]["routes"]));
        let mut modified = config.clone();
        modified["route"]["routes"] = match self.layout {
            RouteLayout::TapOnly => [tap, original_routes].concat().into(),
            RouteLayout::Fallback => [tap, original_routes, std::slice::from_ref(&self.fallback_route)].concat().into(),
            RouteLayout::Nested => json!([self.tap_route, { "routes": original_routes }]),
        };
        modified["receivers"] =
            [std::slice::from_ref(&self.receiver), get_array_items(&config["receivers"])].concat().into();
        modified
    }
}

impl fmt::Display for TapPlan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let webhook = &self.receiver["webhook_configs"][0];
        let (url, root_receiver) = (webhook["url"].as_str().unwrap_or_default(), &self.fallback_route["receiver"]);
        writeln!(f, "Every alert will reach the same receivers as now, and also `{RECEIVER_NAME}` at {url}.")?;
        let renotification_warning = "notify once more after the reload, and PagerDuty or Opsgenie will see them as new. Reload when \
            none is firing, or close the old pages manually.";
        match self.layout {
            RouteLayout::TapOnly => writeln!(f, "No route moves, so nobody is notified again.")?,
            RouteLayout::Fallback => writeln!(
                f,
                "A last route keeps sending unmatched alerts to {root_receiver}. Those of them that are firing will {renotification_warning}"
            )?,
            RouteLayout::Nested => writeln!(
                f,
                "Your routes move one level down, so that unmatched alerts still reach {root_receiver}. Alerts that are firing \
                 will {renotification_warning}"
            )?,
        }
        if webhook["http_config"].is_null() {
            writeln!(f, "No token is sent. A runner on a non-loopback address requires one: add --token-file.")?;
        }
        write!(f, "Check the result with `amtool check-config`.")
    }
}

fn get_array_items(value: &Value) -> &[Value] {
    value.as_array().map_or_default(Vec::as_slice)
}

fn is_catch_all(route: &Value) -> bool {
    ["match", "match_re", "matchers"].iter().all(|key| [Value::Null, json!([]), json!({})].contains(&route[key]))
}

/// Returns whether `route` sets `continue` to anything but a literal `false`. A false positive is harmless, because
/// nesting is correct in both cases.
fn has_continue(route: &Value) -> bool {
    !matches!(route["continue"], Value::Null | Value::Bool(false))
}
