//! Controls a headless Chromium through WebDriver.

use serde_json::{Value, json};

use crate::{ChildProcess, CommandRunExt, create_tool_command, http, reserve_address};

/// A WebDriver session and its `chromedriver` process. Both end when this value is dropped.
#[derive(Debug)]
pub struct Browser {
    session_url: String,
    _driver: ChildProcess,
}

impl Browser {
    pub fn start() -> Self {
        let address = reserve_address();
        let mut command = create_tool_command("chromedriver");
        command.arg(format!("--port={}", address.port()));
        let driver = ChildProcess::start_server(command, &format!("http://{address}/status"));
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium's sandbox does not start as root.
        arguments.extend((create_tool_command("id").arg("-u").run().trim() == "0").then_some("--no-sandbox"));
        let capabilities = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let sessions_url = format!("http://{address}/session");
        let response =
            http::post_json(&sessions_url, &json!({"capabilities": {"alwaysMatch": capabilities}}).to_string())
                .into_json();
        let session_id =
            response["value"]["sessionId"].as_str().expect("the WebDriver response should contain a sessionId");
        Self { session_url: format!("{sessions_url}/{session_id}"), _driver: driver }
    }

    /// Posts `body` to the session's WebDriver endpoint `command` and returns the `value` of the response.
    #[track_caller]
    fn send_command(&self, command: &str, body: Value) -> Value {
        http::post_json(&format!("{}/{command}", self.session_url), &body.to_string()).into_json()["value"].take()
    }

    #[track_caller]
    pub fn open_url(&self, url: &str) {
        self.send_command("url", json!({"url": url}));
    }

    /// Sets the viewport to `width` by 800 pixels, and `prefers-color-scheme` according to `is_dark`.
    pub fn emulate_display(&self, width: u32, is_dark: bool) {
        let send_devtools_command =
            |name: &str, params| self.send_command("goog/cdp/execute", json!({"cmd": name, "params": params}));
        send_devtools_command(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}),
        );
        let color_scheme = json!({"name": "prefers-color-scheme", "value": if is_dark { "dark" } else { "light" }});
        send_devtools_command("Emulation.setEmulatedMedia", json!({"features": [color_scheme]}));
    }

    /// Evaluates the JavaScript `expression` in the page and returns its value.
    #[track_caller]
    pub fn evaluate_expression(&self, expression: &str) -> Value {
        self.send_command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Returns the visible text of every element that matches the CSS `selector`.
    #[track_caller]
    pub fn get_texts(&self, selector: &str) -> Vec<String> {
        let texts = self.evaluate_expression(&format!(
            "[...document.querySelectorAll({})].map(element => element.innerText)",
            json!(selector)
        ));
        serde_json::from_value(texts).expect("the script should return an array of strings")
    }

    #[track_caller]
    pub fn click_element(&self, selector: &str) {
        self.send_command(&format!("{}/click", self.find_element_path(selector)), json!({}));
    }

    #[track_caller]
    pub fn type_text(&self, selector: &str, text: &str) {
        self.send_command(&format!("{}/value", self.find_element_path(selector)), json!({"text": text}));
    }

    /// Returns the WebDriver path, `element/ID`, of the first element that matches `selector`.
    #[track_caller]
    fn find_element_path(&self, selector: &str) -> String {
        let element_reference = self.send_command("element", json!({"using": "css selector", "value": selector}));
        format!(
            "element/{}",
            element_reference
                .as_object()
                .and_then(|element_reference| element_reference.values().next()?.as_str())
                .expect("the WebDriver response should contain an element ID")
        )
    }

    pub fn has_horizontal_overflow(&self) -> bool {
        self.evaluate_expression("document.documentElement.scrollWidth > innerWidth") == true
    }

    /// Returns the console entries logged since the last call, such as script errors and blocked requests.
    pub fn take_console_entries(&self) -> Vec<Value> {
        serde_json::from_value(self.send_command("se/log", json!({"type": "browser"})))
            .expect("the browser log should be a JSON array")
    }
}

impl Drop for Browser {
    /// Deletes the session, because killing only the driver would leave Chromium running.
    fn drop(&mut self) {
        let _ = http::execute_request("DELETE", &self.session_url, &[], "");
    }
}
