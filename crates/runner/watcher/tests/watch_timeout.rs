//! Tests the watcher against a mock API server that serves empty lists and accepts watches, but never sends an event.

use std::time::Duration;

use prometheus::IntGauge;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{advance, pause, resume, sleep, timeout};
use understudy_config::Config;
use understudy_core::action::ActionKind;
use understudy_kube_read::ClusterReader;
use understudy_storage::{DataDirectory, read_watch_log};
use understudy_test_support::write_anonymous_kubeconfig;
use understudy_watcher::Watcher;

async fn serve_connection(mut stream: TcpStream) -> std::io::Result<()> {
    let (read_half, mut write_half) = stream.split();
    let mut lines = BufReader::new(read_half).lines();
    while let Some(line) = lines.next_line().await? {
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": []}).to_string();
        let response_tail = match line.starts_with("GET ") {
            true if line.contains("watch=true") => "Transfer-Encoding: chunked\r\n\r\n".into(),
            true => format!("Content-Length: {}\r\n\r\n{list}", list.len()),
            false => continue,
        };
        write_half.write_all(format!("HTTP/1.1 200 OK\r\n{response_tail}").as_bytes()).await?;
    }
    Ok(())
}

async fn wait_until(predicate: impl Fn() -> bool) {
    let poll_predicate = async {
        while !predicate() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(20), poll_predicate).await.unwrap();
}

#[tokio::test]
async fn watch_timeout_records_unclear_action_over_recorded_coverage() {
    let (temp_directory, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let kubeconfig =
        write_anonymous_kubeconfig(&format!("http://{}", listener.local_addr().unwrap()), temp_directory.path());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve_connection(stream));
        }
    });
    let (directory, config) = (DataDirectory::new(temp_directory.path()), Config::default());
    let (reader, watching_gauge) =
        (ClusterReader::connect(Some(&kubeconfig)).await.unwrap().unwrap(), IntGauge::new("a", "b").unwrap());
    let findings = || read_watch_log(&directory, None).unwrap().unwrap_or_default();

    let trigger_watch_timeout = async {
        wait_until(|| findings().coverage.iter().any(|interval| interval.to > interval.from)).await;
        pause();
        advance(Duration::from_secs(301)).await;
        resume();
        wait_until(|| watching_gauge.get() == 0).await;
    };
    Watcher::open(reader, &config, &directory, watching_gauge.clone()).unwrap().run(trigger_watch_timeout).await;

    let findings = findings();
    let ([(unclear, _)], [interval]) = (&findings.actions[..], &findings.coverage[..]) else { panic!("{findings:#?}") };
    assert_eq!(
        (unclear.action.kind, unclear.has_unknown_workload(), unclear.is_effective_human_action()),
        (ActionKind::Unclear, true, true)
    );
    assert!(unclear.get_earliest_time() <= interval.from && interval.to <= unclear.at, "{findings:#?}");
}
