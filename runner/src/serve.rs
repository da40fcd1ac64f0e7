//! `runner serve`: starts the components, and shuts them down in an order that loses no data.
//!
//! [`http`] passes alerts to the [`StoreWriter`], which sends each new incident to the [`Scheduler`]. The scheduler
//! sends the resulting records back to the writer.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use chrono::Utc;
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use understudy_common::command::to_usage_error;
use understudy_common::shutdown;
use understudy_common::token::AuthToken;
use understudy_config::Config;
use understudy_core::cluster_name::describe_rename;
use understudy_intake::{IncidentReader, IncidentStore, LabelKey, StoreWriter};
use understudy_storage::{ClusterNames, DataDirectory};
use understudy_watcher::Watcher;

use crate::clusters::ClusterFilter;
use crate::metrics::Metrics;
use crate::scheduler::Scheduler;
use crate::silences::AlertReconciler;
use crate::{agents, http};

const EXAMPLES: &str = "\
Examples:
  runner serve --data data
  runner serve --data data --model qwen3 --llm-url http://127.0.0.1:11434/v1 --kubeconfig read-only.yaml
  UNDERSTUDY_TOKEN_FILE=token runner serve --listen 0.0.0.0:9466 --data data --config understudy.toml

Configure an Alertmanager webhook for /shadow/alert; `runner tap` generates that config.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct ServeArgs {
    /// Address to listen on. A non-loopback address requires a token in UNDERSTUDY_TOKEN or UNDERSTUDY_TOKEN_FILE
    #[arg(long, env = "UNDERSTUDY_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9466", value_parser = parse_listen_address)]
    listen: SocketAddr,
    /// Directory for the alert journal and shadow.jsonl; created if missing
    #[arg(long, env = "UNDERSTUDY_DATA", value_name = "DIR", default_value = "data")]
    data: PathBuf,
    /// The config file, understudy.toml
    #[arg(long, env = "UNDERSTUDY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The scorer's --out directory, from which to serve its reports and metrics
    #[arg(long, env = "UNDERSTUDY_REPORTS", value_name = "DIR")]
    reports: Option<PathBuf>,
    /// Name of this runner's cluster. Alerts from other clusters are not investigated
    #[arg(long, env = "UNDERSTUDY_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    /// Watch only these namespaces, and the nodes
    #[arg(long, env = "UNDERSTUDY_WATCH_NAMESPACES", value_name = "A,B", value_delimiter = ',')]
    watch_namespaces: Option<Vec<String>>,
    #[command(flatten)]
    agents: agents::AgentArgs,
}

fn parse_listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let first_address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    first_address.ok_or("expected HOST:PORT, such as 127.0.0.1:9466, or 0.0.0.0:9466 for all interfaces")
}

pub async fn run_serve_command(args: ServeArgs) -> anyhow::Result<()> {
    let mut config = Config::load(args.config.as_deref())?;
    config.runner.reports = args.reports.or(config.runner.reports);
    config.set_cluster(args.cluster.as_deref());
    config.runner.watch_namespaces = args.watch_namespaces.unwrap_or(config.runner.watch_namespaces);
    config.runner.validate().map_err(|message| to_usage_error(anyhow::Error::msg(message)))?;
    let token = AuthToken::load_for_server(args.listen, "UNDERSTUDY_TOKEN", config.runner.token_file.as_deref())
        .map_err(to_usage_error)?;
    let reconciler = AlertReconciler::new(&config)?;
    let directory = DataDirectory::new(args.data);
    let cluster = args.agents.connect_to_cluster().await.map_err(to_usage_error)?;
    let agents = args.agents.build_agents(&config, Some(&directory), cluster.clone()).map_err(to_usage_error)?;
    let agent_names: Vec<String> = agents.iter().map(|agent| agent.name().into()).collect();

    let store = IncidentStore::open(&directory, config.incidents.clone(), agent_names.clone())?;
    let label_key = LabelKey::open(&directory)?;
    let previous_name = ClusterNames::record_current_name(&directory, &config.runner.cluster, Utc::now())?;
    if let Some(previous) = previous_name.filter(|name| config.incidents.resolve_cluster(name) != config.runner.cluster)
    {
        tracing::warn!("{}", describe_rename(&previous, &config.runner.cluster));
    }
    let mut cluster_filter = ClusterFilter::new(&config, cluster.is_some());
    store.get_clusters().iter().for_each(|name| cluster_filter.add_cluster(name));
    let metrics = Arc::new(Metrics::default());
    let watch_reader = cluster.clone().filter(|_| config.runner.watch);
    let watcher = watch_reader
        .map(|reader| Watcher::open(reader, &config, &directory, metrics.register_watching_gauge()))
        .transpose()?;
    let listener = TcpListener::bind(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let (address, pending_incidents) = (listener.local_addr()?, store.list_pending_incidents()?);
    let stop_requested = shutdown::listen_for_signal()?;
    tracing::info!(%address, agents = agent_names.join(","), cluster = cluster.is_some(), resumed = pending_incidents.len(), "ready");

    let agents: Vec<_> = agents.into_iter().map(|agent| (store.get_usage(agent.name()), agent)).collect();
    let locator = store.locator();
    let (writer, writer_handle, incident_receiver) = StoreWriter::new(store);
    let scheduler = Scheduler::new(agents, cluster, cluster_filter, writer_handle.clone(), &metrics, &config.runner);
    let reconciler =
        reconciler.map(|reconciler| tokio::spawn(reconciler.run(writer_handle.clone(), label_key.clone())));
    let state = http::AppState {
        authenticator: http::Authenticator::new(token),
        reports: http::ReportState::new(config.runner.reports.clone(), metrics.clone()),
        webhooks: http::WebhookState::new(config, writer_handle.clone(), label_key, metrics),
        feed: http::GateFeed::new(directory, IncidentReader::new(locator, writer_handle.clone())),
        writer: writer_handle.clone(),
    };
    let server = http::build_server(listener, state)?;
    let server_handle = server.handle();

    let (stop_scheduler, scheduler_shutdown) = oneshot::channel();
    let mut scheduler = tokio::spawn(scheduler.run(pending_incidents, incident_receiver, scheduler_shutdown));
    let mut writer = tokio::task::spawn_blocking(|| writer.run());
    let server = tokio::spawn(server);
    let (stop_watcher, watcher_shutdown) = oneshot::channel::<()>();
    let mut watcher = match watcher {
        Some(watcher) => tokio::task::spawn_blocking(|| Handle::current().block_on(watcher.run(watcher_shutdown))),
        None => tokio::spawn(watcher_shutdown.map(drop)),
    };
    // Exit if any component stops, so that the runner is restarted instead of accepting alerts it cannot process.
    let failed_component = tokio::select! {
        () = stop_requested => None,
        _ = server => Some("HTTP server"),
        _ = &mut scheduler => Some("scheduler"),
        _ = &mut writer => Some("writer"),
        _ = &mut watcher => Some("watcher"),
    };
    if let Some(component) = failed_component {
        writer_handle.stop();
        anyhow::bail!("the {component} stopped unexpectedly");
    }

    tracing::info!("stopping");
    reconciler.inspect(|task| task.abort());
    drop((stop_scheduler, stop_watcher));
    let ((), scheduler_result, watcher_result) = tokio::join!(server_handle.stop(true), scheduler, watcher);
    writer_handle.stop();
    writer.await?.context("some records were not written; their runs will be repeated at the next start-up")?;
    understudy_agent::flush_traces().await;
    Ok(scheduler_result.and(watcher_result)?)
}
