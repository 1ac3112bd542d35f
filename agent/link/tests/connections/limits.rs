//! Each limit, just inside it and far beyond it, in a process that may use little memory and must be quick.

use std::{collections::BTreeSet, io, time::Instant};

use coroner_link::{ENROL_PATH, LARGEST_HEARTBEAT, LARGEST_REQUEST, anonymous_client, now};
use coroner_protocol::{Cover, Coverage, Guard, Heartbeat, PodUid, Report, Transport};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::*;

/// For both ends of every connection. An allocation past it aborts the test.
const MOST_MEMORY: u64 = 256 << 20;
/// Not a measure of speed: it tells a refusal from a wait for the rest.
const MOST_TIME: Duration = Duration::from_secs(20);
/// Twice the memory.
const ENDLESS: usize = 2 * MOST_MEMORY as usize;
const MOST_STRANGERS: usize = 512;

async fn capped_site() -> Site {
    setrlimit(Resource::RLIMIT_DATA, MOST_MEMORY, MOST_MEMORY).unwrap();
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    Site::start().await
}

async fn stranger(site: &Site) -> TlsStream<tokio::net::TcpStream> {
    let (config, server) = (anonymous_client(&site.ca.pem()).unwrap(), Principal::Aggregator.dns_name());
    let stream = tokio::net::TcpStream::connect(site.address).await.unwrap();
    TlsConnector::from(config).connect(server.try_into().unwrap(), stream).await.unwrap()
}

fn head(header: &str) -> String {
    format!("POST {ENROL_PATH} HTTP/1.1\r\n{header}\r\n\r\n")
}

/// Sends `start`, then `filler` again and again. Returns the status of the answer, if the connection outlives it.
async fn send(site: &Site, start: &str, filler: &str) -> Option<u16> {
    let (mut reader, mut writer) = tokio::io::split(stranger(site).await);
    let write = async {
        writer.write_all(start.as_bytes()).await?;
        for _ in 0..ENDLESS.checked_div(filler.len()).unwrap_or(0) {
            writer.write_all(filler.as_bytes()).await?;
        }
        assert!(filler.is_empty(), "the server read it all");
        writer.flush().await
    };
    let mut answer = [0; "HTTP/1.1 200".len()];
    let both = async { tokio::join!(write, reader.read_exact(&mut answer)) };
    let _: (io::Result<_>, io::Result<_>) = timeout(MOST_TIME, both).await.unwrap();
    str::from_utf8(&answer[9..]).unwrap().parse().ok()
}

async fn post(site: &Site, body: &str) -> Option<u16> {
    send(site, &(head(&format!("Content-Length: {}", body.len())) + body), "").await
}

#[tokio::test]
async fn a_body_may_have_256_kib_and_any_nesting_is_survived() {
    let site = capped_site().await;
    assert_eq!(post(&site, &("[]".to_owned() + &" ".repeat(LARGEST_REQUEST - 2))).await, Some(200));
    assert_eq!(send(&site, &head(&format!("Content-Length: {}", LARGEST_REQUEST + 1)), "").await, Some(413));
    assert_eq!(post(&site, &"[".repeat(LARGEST_REQUEST)).await, Some(400));

    let chunk = format!("1000\r\n{}\r\n", " ".repeat(0x1000));
    assert!(matches!(send(&site, &head("Transfer-Encoding: chunked"), &chunk).await, Some(413) | None));
}

#[tokio::test]
async fn a_head_may_have_32_kib() {
    let site = capped_site().await;
    let request = |padding| head(&format!("Content-Length: 2\r\nPadding: {}", "x".repeat(padding))) + "[]";
    assert_eq!(send(&site, &request(31 * 1024), "").await, Some(200));
    assert!(matches!(send(&site, &request(64 * 1024), "").await, Some(431) | None));
    assert!(matches!(send(&site, "POST /", &"x".repeat(4096)).await, Some(414 | 431) | None));
}

#[tokio::test]
async fn an_agents_answer_may_not_be_larger_than_a_heartbeat() {
    let site = capped_site().await;
    let credentials = site.credentials(&agent("witness"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (address, client) = (listener.local_addr().unwrap(), credentials.client.clone());
    let doorman = Doorman { credentials, exits: mpsc::unbounded_channel().0 };
    tokio::spawn(serve(listener, Arc::new(doorman), Handle::current()));

    let mut connection = Connection::open(address, &agent("witness"), client).await.unwrap();
    assert_eq!(connection.call_raw(SPACES_PATH, &LARGEST_HEARTBEAT).await.unwrap().len(), LARGEST_HEARTBEAT);
    assert!(matches!(connection.call_raw(SPACES_PATH, &(LARGEST_HEARTBEAT + 1)).await, Err(CallError::BadAnswer(_))));
}

#[tokio::test]
async fn a_heartbeat_holds_10000_exclusive_pods_with_a_volume_each() {
    let site = capped_site().await;
    let pods: BTreeSet<PodUid> = (0..10_000).map(|number| format!("{number:036}").into()).collect();
    let mounts = |pod: &PodUid| (pod.clone(), [(format!("pvc-{pod}"), Cover::Gate(Transport::NvmeTcp))].into());
    let coverage = Coverage { volumes: pods.iter().map(mounts).collect(), pinned: pods.clone(), ..Coverage::default() };
    let report = Report { inventory: Some(pods), coverage, ..Report::default() }.into();
    let heartbeat = Heartbeat { pulse: Guard::new("full".into(), "boot".into()).lease.pulse(None, now()), report };
    site.connect("full", &Principal::Aggregator).await.unwrap().beat_to_witness(&heartbeat).await.unwrap();
}

#[tokio::test]
async fn strangers_who_stall_are_all_dropped_and_keep_nobody_out() {
    let site = capped_site().await;
    let (mut crowd, mut known) = (Vec::new(), site.connect("known", &Principal::Aggregator).await.unwrap());
    for _ in 0..3 * MOST_STRANGERS / 2 {
        let mut stream = stranger(&site).await;
        let unfinished = head(&format!("Content-Length: {LARGEST_REQUEST}")) + &" ".repeat(LARGEST_REQUEST - 1);
        // It may be dropped before it has sent all that.
        _ = stream.write_all(unfinished.as_bytes()).await;
        crowd.push(stream);
        known.call::<()>("/known", &()).await.unwrap();
    }
    assert_eq!(post(&site, "[]").await, Some(200));
    let deadline = Instant::now() + MOST_TIME;
    for mut stream in crowd {
        _ = tokio::time::timeout_at(deadline.into(), stream.read_to_end(&mut Vec::new())).await.unwrap();
    }
}
