//! The `[gate.tools.NAME]` tables, which declare read and write tools without code.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};
use understudy_core::action::ActionKind;
use understudy_core::agent_output;
use understudy_core::ledger::SideEffect;
use url::Url;

use super::default_value::get_default_value;
use super::mode::ToolMode;
use super::name::is_valid_name;
use crate::endpoint::validate_command_or_url;
use crate::{SecretSource, validate_url};

/// The maximum number of entities in one diff.
pub const MAX_AFFECTED_ENTITIES: u32 = 1000;

/// One `[gate.tools.NAME]` table. Exactly one of `sql`, `file`, `http`, `email` and `mcp` must be set.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolConfig {
    pub description: String,
    side_effect: Option<SideEffect>,
    #[serde(default)]
    pub mode: ToolMode,
    /// Maps each argument name to its JSON schema. Undeclared arguments are rejected.
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// The names of the arguments that may be omitted.
    #[serde(default)]
    pub optional: Vec<String>,
    pub entity: Option<EntityCheck>,
    /// The allowlist of columns that a write may change. For HTTP, email and MCP tools, it is the allowlist of
    /// arguments.
    pub fields: Option<Vec<String>>,
    #[serde(default = "get_default_value::<1>")]
    pub max_affected: u32,
    #[serde(default = "get_default_value::<100>")]
    pub max_writes_per_hour: u32,
    sql: Option<SqlToolConfig>,
    file: Option<FileToolConfig>,
    http: Option<HttpToolConfig>,
    email: Option<EmailToolConfig>,
    mcp: Option<McpToolConfig>,
}

/// Requires `column` in every affected row, or `argument`, to equal the value of the key `context` in the caller's
/// context.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EntityCheck {
    pub column: Option<String>,
    pub argument: Option<String>,
    pub context: String,
}

/// A reference to the backend table that a tool has set.
#[derive(Debug, Clone, Copy)]
pub enum ToolBackend<'a> {
    Sql(&'a SqlToolConfig),
    File(&'a FileToolConfig),
    Http(&'a HttpToolConfig),
    Email(&'a EmailToolConfig),
    Mcp(&'a McpToolConfig),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SqlToolConfig {
    pub sqlite: Option<PathBuf>,
    /// The PostgreSQL connection string.
    pub postgres: Option<SecretSource>,
    /// The SQL statement, with a `:name` placeholder for each argument.
    pub statement: String,
    /// The table that a write changes.
    #[serde(default)]
    pub table: String,
    /// The columns whose new value is not known until the write is applied, such as a `now()` timestamp or a serial id.
    #[serde(default)]
    pub volatile: Vec<String>,
    /// The other tables that the statement's triggers and cascades may change.
    #[serde(default)]
    pub also_changes: Vec<String>,
}

impl SqlToolConfig {
    /// Returns whether `keyword` occurs as a word anywhere in the statement, ignoring case.
    fn contains_keyword(&self, keyword: &str) -> bool {
        self.split_words().any(|word| word.eq_ignore_ascii_case(keyword))
    }

    fn split_words(&self) -> impl Iterator<Item = &str> {
        self.statement
            .split(|character: char| !character.is_alphanumeric() && character != '_')
            .filter(|word| !word.is_empty())
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileToolConfig {
    pub root: PathBuf,
    pub operation: FileOperation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileOperation {
    Read,
    Write,
    Delete,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpToolConfig {
    pub method: String,
    /// The request URL. A complete path segment may be an `{argument}` placeholder.
    pub url: Url,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub secret_headers: BTreeMap<String, SecretSource>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmailToolConfig {
    pub host: String,
    pub port: u16,
    #[serde(default)]
    pub tls: TlsMode,
    pub user: Option<String>,
    pub password: Option<SecretSource>,
    pub from: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TlsMode {
    #[default]
    Starttls,
    Implicit,
    None,
}

/// Configures a tool of an upstream MCP server, which is either a `command` that uses the stdio transport or a `url`
/// that uses streamable HTTP.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpToolConfig {
    pub tool: String,
    pub command: Option<Vec<String>>,
    /// The environment variables that `command` inherits in addition to `PATH`.
    #[serde(default)]
    pub pass_env: Vec<String>,
    pub url: Option<Url>,
    pub api_key: Option<SecretSource>,
}

impl ToolConfig {
    fn iter_backends(&self) -> impl Iterator<Item = ToolBackend<'_>> {
        let Self { sql, file, http, email, mcp, .. } = self;
        (sql.iter()
            .map(ToolBackend::Sql)
            .chain(file.iter().map(ToolBackend::File))
            .chain(http.iter().map(ToolBackend::Http)))
        .chain(email.iter().map(ToolBackend::Email))
        .chain(mcp.iter().map(ToolBackend::Mcp))
    }

    /// Returns the tool's backend. Panics if it has none, which `Config::load` rules out.
    pub fn get_backend(&self) -> ToolBackend<'_> {
        self.iter_backends().next().expect("Config::load rejects a tool without a backend")
    }

    /// Returns the declared `side_effect`. If there is none, infers a conservative one from the backend.
    pub fn resolve_side_effect(&self) -> SideEffect {
        self.side_effect.unwrap_or(match self.get_backend() {
            ToolBackend::File(FileToolConfig { operation: FileOperation::Read, .. }) => SideEffect::Read,
            ToolBackend::File(FileToolConfig { operation: FileOperation::Write, .. }) => SideEffect::SoftWrite,
            ToolBackend::Sql(sql) if !sql.contains_keyword("delete") => SideEffect::SoftWrite,
            _ => SideEffect::Irreversible,
        })
    }

    pub(super) fn validate(&self, name: &str) -> Result<(), String> {
        let require = |condition: bool, hint: &str| if condition { Ok(()) } else { Err(hint.to_owned()) };
        require(is_valid_name(name), "use up to 64 letters, digits, `_` and `-` for its name")?;
        let built_in_names = ["promote", "get_write", "get_target", agent_output::PROPOSAL_TOOL_NAME];
        require(
            !built_in_names.contains(&name) && name.parse::<ActionKind>().is_err(),
            "a built-in tool has that name; rename it",
        )?;
        require(self.iter_backends().count() == 1, "set exactly one of sql, file, http, email and mcp")?;
        let is_read = self.resolve_side_effect() == SideEffect::Read;
        require(
            self.resolve_side_effect() != SideEffect::Irreversible
                || matches!(self.mode, ToolMode::Shadow | ToolMode::Human),
            "an irreversible tool always requires approval; set mode to \"human\" or \"shadow\"",
        )?;
        require(!is_read || self.mode == ToolMode::Shadow, "mode does not apply to a read; remove it")?;
        require((1..=MAX_AFFECTED_ENTITIES).contains(&self.max_affected), "max_affected must be from 1 to 1000")?;
        require(
            self.optional.iter().all(|text| self.arguments.contains_key(text)),
            "optional names an undeclared argument",
        )?;
        if let Some(EntityCheck { column, argument, .. }) = &self.entity {
            require(column.is_some() != argument.is_some(), "entity takes either a column or an argument")?;
            let has_rows = self.sql.is_some() && !is_read;
            require(column.is_none() || has_rows, "only an SQL write has columns; use entity.argument")?;
        }
        match self.get_backend() {
            ToolBackend::Sql(sql) => {
                require(sql.sqlite.is_some() != sql.postgres.is_some(), "sql takes either sqlite or postgres")?;
                let first_keyword = sql.split_words().next().unwrap_or_default().to_lowercase();
                let is_write = ["insert", "update", "delete"].contains(&first_keyword.as_str());
                require(
                    is_read || is_write,
                    "begin sql.statement with INSERT, UPDATE or DELETE, or set side_effect = \"read\"",
                )?;
                require(is_read || !sql.table.is_empty(), "set sql.table to the table that sql.statement changes")?;
                require(
                    is_read || !sql.contains_keyword("returning"),
                    "remove RETURNING from sql.statement; the diff lists the rows",
                )
            }
            ToolBackend::File(file) => {
                require(is_read == (file.operation == FileOperation::Read), "side_effect contradicts file.operation")
            }
            ToolBackend::Http(http) => {
                validate_url(&http.url).map_err(|message| format!("http.{message}"))?;
                require(
                    !http.url.authority().contains(['{', '%'])
                        && !http.url.query().is_some_and(|text| text.contains('{')),
                    "http.url takes an {argument} only as a segment of its path",
                )?;
                require(!is_read || http.method.eq_ignore_ascii_case("get"), "only a GET can be a read")
            }
            ToolBackend::Email(email) => {
                require(!is_read, "an email cannot be a read")?;
                require(email.user.is_some() == email.password.is_some(), "set both email.user and email.password")?;
                require(email.tls != TlsMode::None || email.user.is_none(), "email.password requires email.tls")
            }
            ToolBackend::Mcp(McpToolConfig { command, url, .. }) => {
                validate_command_or_url(command.as_deref(), url.as_ref()).map_err(|message| format!("mcp.{message}"))
            }
        }
    }
}
