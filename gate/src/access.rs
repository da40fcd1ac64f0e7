//! Authenticates requests. Each token has exactly one role, so a caller's token can never approve a write.

use actix_web::HttpRequest;
use anyhow::{Result, anyhow, ensure};
use understudy_common::token::AuthToken;
use understudy_config::SecretSource;
use understudy_config::gate::GateConfig;
use understudy_gate_engine::{Caller, Error, generate_random_key};
use understudy_server_auth::verify_request;

const MIN_TOKEN_BYTES: usize = 16;

#[derive(Debug, Clone)]
pub enum Identity {
    Approver(Approver),
    Caller(Caller),
    /// A client that may read only the ledger and the metrics, such as the scorer or Prometheus.
    LedgerReader,
}

impl Identity {
    pub fn require_approver(&self) -> Result<&Approver, Error> {
        let build_forbidden_error = || Error::Forbidden("this operation requires an approver's token".into());
        if let Self::Approver(approver) = self { Ok(approver) } else { Err(build_forbidden_error()) }
    }

    pub fn require_caller(&self) -> Result<&Caller, Error> {
        let build_forbidden_error = || Error::Forbidden("tool calls require a token from [gate.callers]".into());
        if let Self::Caller(caller) = self { Ok(caller) } else { Err(build_forbidden_error()) }
    }
}

#[derive(Debug, Clone)]
pub struct Approver {
    pub name: String,
    /// The CSRF token that is embedded in every form served to this approver.
    pub form_token: String,
}

pub struct Authenticator {
    tokens: Vec<(AuthToken, Identity)>,
    /// The authenticating proxy's token, and the name of the header in which it sends the approver's name.
    proxy: Option<(AuthToken, String)>,
    approvers: Vec<Approver>,
}

impl Authenticator {
    pub fn new(config: &GateConfig, runner_token: Option<&AuthToken>) -> Result<Self> {
        let mut used_tokens: Vec<_> =
            runner_token.iter().map(|&token| (token.clone(), "the runner".to_owned())).collect();
        let mut validate_token = |token: AuthToken, owner: String| {
            let hint = "generate a new token with `openssl rand -hex 32`";
            ensure!(
                token.expose_secret().len() >= MIN_TOKEN_BYTES,
                "{owner}: the token is under 16 characters; {hint}"
            );
            if let Some((_, other_owner)) =
                used_tokens.iter().find(|(used_token, _)| used_token.expose_secret() == token.expose_secret())
            {
                return Err(anyhow!("{owner} has the same token as {other_owner}; {hint}"));
            }
            used_tokens.push((token.clone(), owner));
            Ok(token)
        };
        let mut tokens = Vec::new();
        if let Some(token) = AuthToken::load("UNDERSTUDY_LEDGER_TOKEN", config.ledger_token_file.as_deref())? {
            tokens.push((validate_token(token, "the ledger reader".into())?, Identity::LedgerReader));
        }
        let mut load_token = |secret: &SecretSource, owner: String| {
            let token = AuthToken::read(secret).map_err(|error| anyhow!("{owner}: {error}"))?;
            validate_token(token, owner)
        };
        let mut approvers = Vec::new();
        for (name, approver_config) in &config.approvers {
            let approver = Approver { name: name.clone(), form_token: generate_random_key() };
            if let Some(secret) = &approver_config.token {
                tokens.push((
                    load_token(secret, format!("gate.approvers.{name}"))?,
                    Identity::Approver(approver.clone()),
                ));
            }
            approvers.push(approver);
        }
        for (name, caller_config) in &config.callers {
            let caller = Caller {
                name: name.clone(),
                agent: name.into(),
                version: caller_config.version.as_str().into(),
                tools: caller_config.tools.clone(),
                context: caller_config.context.clone(),
                max_calls_per_hour: Some(caller_config.max_calls_per_hour),
                auto_promote: caller_config.auto_promote,
                is_relayed: false,
            };
            tokens.push((load_token(&caller_config.token, format!("gate.callers.{name}"))?, Identity::Caller(caller)));
        }
        let proxy = match &config.proxy {
            Some(proxy) => Some((load_token(&proxy.token, "gate.proxy".into())?, proxy.user_header.clone())),
            None => None,
        };
        Ok(Self { tokens, proxy, approvers })
    }

    pub fn authenticate_request(&self, request: &HttpRequest) -> Option<Identity> {
        if let Some((_, header)) = self.proxy.as_ref().filter(|(token, _)| verify_request(token, request)) {
            // Require exactly one header: a second may be a client-supplied value that the proxy did not strip.
            let [name] = request.headers().get_all(header).collect::<Vec<_>>()[..] else { return None };
            return self.approvers.iter().find(|approver| approver.name == *name).cloned().map(Identity::Approver);
        }
        self.tokens.iter().find(|(token, _)| verify_request(token, request)).map(|(_, identity)| identity.clone())
    }
}
