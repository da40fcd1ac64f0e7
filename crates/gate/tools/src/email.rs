//! A tool that sends a plain-text email over SMTP. A shadow run does not connect to the server.

use anyhow::{Context, Result};
use async_trait::async_trait;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use serde_json::{Value, json};
use understudy_config::gate::{EmailToolConfig, TlsMode};
use understudy_gate_engine::{Tool, ToolCall, ToolError, ToolSpec, WriteOutcome, WritePlan};

use crate::arguments::format_as_text;
use crate::outbound;

type SmtpTransport = AsyncSmtpTransport<Tokio1Executor>;

pub struct EmailTool {
    spec: ToolSpec,
    from: Mailbox,
    server: String,
    transport: SmtpTransport,
}

impl EmailTool {
    pub fn new(spec: ToolSpec, config: &EmailToolConfig) -> Result<Self> {
        let mut builder = match config.tls {
            TlsMode::Starttls => SmtpTransport::starttls_relay(&config.host)?,
            TlsMode::Implicit => SmtpTransport::relay(&config.host)?,
            TlsMode::None => SmtpTransport::builder_dangerous(&config.host),
        };
        if let Some((user, password)) = config.user.clone().zip(config.password.as_ref()) {
            builder = builder.credentials(Credentials::new(user, password.read()?));
        }
        let from = config.from.parse().context("email.from is not a valid email address")?;
        let server = format!("{}:{}", config.host, config.port);
        Ok(Self { spec, from, server, transport: builder.port(config.port).build() })
    }

    /// Builds the message and returns it with its recipients. The `Message-ID` contains `call.key`, so that an operator
    /// can find the message in the server's log.
    fn build_message(&self, call: &ToolCall) -> Result<(Message, Vec<String>), ToolError> {
        let (to, subject) = (&call.arguments["to"], call.arguments["subject"].as_str().unwrap_or_default());
        if subject.contains(char::is_control) {
            return Err(ToolError::Invalid("`subject` must be one line with no control characters".into()));
        }
        let mut builder = (Message::builder().from(self.from.clone()).subject(subject))
            .message_id(Some(format!("<{}@{}>", call.key, self.from.email.domain())))
            .header(ContentType::TEXT_PLAIN);
        let recipients: Vec<_> =
            to.as_array().map_or(std::slice::from_ref(to), Vec::as_slice).iter().map(format_as_text).collect();
        for recipient in &recipients {
            let build_address_error =
                |_| ToolError::Invalid("`to` must contain only addresses such as ada@example.com".into());
            builder = builder.to(recipient.parse::<Address>().map_err(build_address_error)?.into());
        }
        let message = builder.body(call.arguments["body"].as_str().unwrap_or_default().to_owned());
        Ok((message.map_err(|error| ToolError::Invalid(error.to_string()))?, recipients))
    }
}

#[async_trait]
impl Tool for EmailTool {
    fn get_spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn plan_write(&self, call: &ToolCall) -> Result<WritePlan, ToolError> {
        let (message, to) = self.build_message(call)?;
        let get_header = |name: &str| (name.to_owned(), Value::from(message.headers().get_raw(name)));
        let headers = Value::Object(["From", "Message-ID", "Content-Type"].map(get_header).into_iter().collect());
        let (subject, body) = (&call.arguments["subject"], &call.arguments["body"]);
        let preview = json!({"server": self.server, "to": to, "subject": subject, "headers": headers, "body": body});
        Ok(outbound::build_message_plan("send", "email", to, preview, call))
    }

    async fn apply_write(&self, call: &ToolCall, approved_plan: &WritePlan) -> WriteOutcome {
        let (Ok((message, _)), true) =
            (self.build_message(call), outbound::is_plan_unchanged(self, call, approved_plan).await)
        else {
            return WriteOutcome::new_stale();
        };
        // Test the connection first: after sending starts, a connection error leaves the outcome unknown.
        if let Err(error) = self.transport.test_connection().await {
            return WriteOutcome::new_failed(format!("cannot connect to {}: {error}", self.server));
        }
        match self.transport.send(message).await {
            Ok(_) => WriteOutcome::new_applied(format!("{} accepted it", self.server)),
            Err(error) if error.status().is_some() => {
                WriteOutcome::new_failed(format!("{} rejected the message: {error}", self.server))
            }
            Err(error) => WriteOutcome::new_unknown(format!("{} did not confirm the message: {error}", self.server)),
        }
    }
}
