//! `gate serve`: builds the tools and the engine, then runs the HTTP server, the record poller, the notice sender and
//! periodic reconciliation.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use tokio::task::JoinSet;
use understudy_common::command::to_usage_error;
use understudy_common::shutdown;
use understudy_common::token::AuthToken;
use understudy_config::Config;
use understudy_gate_engine::Engine;
use url::Url;

use crate::access::Authenticator;
use crate::http;
use crate::notices::NoticeSender;
use crate::poller::RecordPoller;
use crate::runner_client::RunnerClient;

const EXAMPLES: &str = "\
Examples:
  gate serve --data gate-data --config understudy.toml
  gate serve --data gate-data --config understudy.toml --runner-url http://127.0.0.1:9466 --kubeconfig writer.yaml

Set UNDERSTUDY_TOKEN to the runner's token. Approvers and callers are declared in the config.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct ServeArgs {
    /// Address to listen on
    #[arg(long, env = "UNDERSTUDY_GATE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9467")]
    listen: SocketAddr,
    /// Directory for the ledger; created if it does not exist
    #[arg(long, env = "UNDERSTUDY_GATE_DATA", value_name = "DIR", default_value = "gate-data")]
    data: PathBuf,
    /// Path of the config file (understudy.toml)
    #[arg(long, env = "UNDERSTUDY_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// URL of the runner that provides proposals, incidents and the promotion status
    #[arg(long, env = "UNDERSTUDY_RUNNER_URL", value_name = "URL")]
    runner_url: Option<Url>,
    /// Kubeconfig with write permissions. Defaults to KUBECONFIG, or to the pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Name of the cluster to write to. Calls for incidents in other clusters are rejected
    #[arg(long, env = "UNDERSTUDY_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
}

pub async fn run_serve_command(args: ServeArgs) -> anyhow::Result<()> {
    let mut config = Config::load(Some(&args.config))?;
    config.set_cluster(args.cluster.as_deref());
    config.gate.runner_url = args.runner_url.or(config.gate.runner_url);
    let runner_token =
        AuthToken::load("UNDERSTUDY_TOKEN", config.gate.runner_token_file.as_deref()).map_err(to_usage_error)?;
    let authenticator = Authenticator::new(&config.gate, runner_token.as_ref()).map_err(to_usage_error)?;
    let notice_sender = NoticeSender::new(&config.gate).map_err(to_usage_error)?;
    let runner = config.gate.runner_url.clone().map(|url| RunnerClient::new(url, runner_token, config.gate.timeout));
    let runner = runner.transpose()?.map(Arc::new);

    let mut tools = understudy_gate_tools::build_configured_tools(&config.gate).map_err(to_usage_error)?;
    if runner.is_some() {
        let kubernetes_tools = understudy_gate_tools::build_kubernetes_tools(
            args.kubeconfig.as_deref(),
            &config.actors,
            config.gate.timeout,
        );
        let kubernetes_tools = kubernetes_tools.await.map_err(to_usage_error)?;
        if kubernetes_tools.is_empty() {
            return Err(to_usage_error(anyhow!("the gate has a runner but no cluster to write to; pass --kubeconfig")));
        }
        tools.extend(kubernetes_tools);
    }
    if tools.is_empty() {
        return Err(to_usage_error(anyhow!(
            "the gate has no tools; pass --runner-url or declare tools in [gate.tools]"
        )));
    }
    let (tool_count, poll_interval) = (tools.len(), config.gate.poll);
    let engine = match Engine::open(&args.data, config, tools, runner.clone().map(|runner| runner as _)).await {
        Err(config_error @ understudy_gate_engine::Error::Invalid(_)) => return Err(to_usage_error(config_error)),
        result => result?,
    };

    let mut tasks = JoinSet::new();
    if let Some(runner) = runner {
        tasks.spawn(RecordPoller::open(runner, engine.clone()).await?.run());
    }
    if let Some(notice_sender) = notice_sender {
        tasks.spawn(notice_sender.run(engine.clone()));
    }
    let reconciler = engine.clone();
    tasks.spawn(async move {
        loop {
            if let Err(error) = reconciler.reconcile_writes().await {
                tracing::error!(%error, "cannot reconcile writes");
            }
            tokio::time::sleep(poll_interval).await;
        }
    });

    let listener = TcpListener::bind(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let stop_requested = shutdown::listen_for_signal()?;
    tracing::info!(address = %listener.local_addr()?, tools = tool_count, "ready");
    let server = http::build_server(listener, engine, authenticator)?;
    let handle = server.handle();
    tokio::select! {
        () = stop_requested => {}
        _ = tokio::spawn(server) => bail!("the HTTP server stopped unexpectedly"),
        Some(_) = tasks.join_next() => bail!("a background task stopped unexpectedly"),
    }
    tracing::info!("stopping");
    tasks.abort_all();
    handle.stop(true).await;
    Ok(())
}
