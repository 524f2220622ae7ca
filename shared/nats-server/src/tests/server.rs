use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr, jetstream};
use futures_util::StreamExt;
use rustix::process::{Pid, Signal, getpgid, kill_process, test_kill_process};
use tempfile::TempDir;
use tokio::process::Command;

use crate::log::{Log, MAX_FILE_BYTES};
use crate::orphan::{PID_FILE, acquire_lock, recorded_pid};
use crate::{Server, User, locate};

fn user(name: &str, publish: &[&str], subscribe: &[&str]) -> User {
    let owned = |subjects: &[&str]| subjects.iter().map(ToString::to_string).collect();
    User { name: name.into(), publish: owned(publish), subscribe: owned(subscribe) }
}

async fn start_with(dir: &Path, users: &[User]) -> anyhow::Result<Server> {
    Server::start(&locate().await?, dir, users, None).await
}

async fn start(dir: &Path) -> Server {
    start_with(dir, &[user("admin", &[">"], &[">"])]).await.unwrap()
}

async fn connect_with(options: ConnectOptions, url: &str) -> Result<Client, ConnectError> {
    let address: ServerAddr = url.parse().unwrap();
    let (name, password) = (address.username().unwrap().into(), address.password().unwrap().into());
    options.user_and_password(name, password).connect(address).await
}

async fn connect(url: &str) -> Result<Client, ConnectError> {
    connect_with(ConnectOptions::new(), url).await
}

async fn within_a_minute<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("waited for a minute")
}

async fn until<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    within_a_minute(async {
        loop {
            match attempt().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    })
    .await
}

async fn store(url: &str, text: &'static str) {
    let context = jetstream::new(connect(url).await.unwrap());
    context.create_stream("notes").await.unwrap();
    context.publish("notes", text.into()).await.unwrap().await.unwrap();
}

async fn stored(url: &str) -> String {
    let stream = jetstream::new(connect(url).await.unwrap()).get_stream("notes").await.unwrap();
    String::from_utf8(stream.get_raw_message(1).await.unwrap().payload.into()).unwrap()
}

fn log(dir: &Path) -> String {
    fs::read_to_string(dir.join("nats-server.log")).unwrap()
}

#[tokio::test]
async fn only_users_get_in_and_only_to_their_subjects() {
    let dir = TempDir::new().unwrap();
    let users = [user("some", &["$open.>"], &["$open.>"]), user("none", &[], &[])];
    let server = start_with(dir.path(), &users).await.unwrap();
    let url = server.url("some");

    let anonymous = async_nats::connect(url.rsplit('@').next().unwrap()).await;
    for refused in [anonymous, connect(&url.replace("some:", "none:")).await] {
        assert_eq!(refused.unwrap_err().kind(), ConnectErrorKind::AuthorizationViolation);
    }

    let client = connect(&url).await.unwrap();
    assert_eq!(client.server_info().max_payload, 8 << 20);
    let mut messages = client.subscribe("$open.a").await.unwrap();
    client.publish("$open.a", "hello".into()).await.unwrap();
    assert_eq!(within_a_minute(messages.next()).await.unwrap().payload, "hello");

    for (name, subject) in [("some", "closed"), ("none", "$open.a")] {
        let (sender, mut errors) = tokio::sync::mpsc::unbounded_channel();
        let options = ConnectOptions::new().event_callback(move |event| {
            if let Event::ServerError(error) = event {
                let _ = sender.send(error.to_string().to_lowercase());
            }
            async {}
        });
        let client = connect_with(options, &server.url(name)).await.unwrap();
        client.publish(subject, "".into()).await.unwrap();
        assert!(within_a_minute(errors.recv()).await.unwrap().contains("violation for publish"));
        let _subscription = client.subscribe(subject).await.unwrap();
        assert!(within_a_minute(errors.recv()).await.unwrap().contains("violation for subscription"));
    }
}

#[tokio::test]
async fn a_killed_server_comes_back_with_its_url_and_data() {
    let dir = TempDir::new().unwrap();
    let server = start(dir.path()).await;
    let url = server.url("admin");
    store(&url, "kept").await;

    let first = recorded_pid(dir.path()).unwrap();
    kill_process(first, Signal::KILL).unwrap();
    let second = until(async || recorded_pid(dir.path()).filter(|pid| *pid != first)).await;
    until(async || connect(&url).await.ok()).await;
    assert_eq!(stored(&url).await, "kept");

    drop(server);
    assert!(test_kill_process(second).is_err());
}

#[tokio::test]
async fn a_private_folder_keeps_the_url_and_data_between_runs() {
    let root = TempDir::new().unwrap();
    let dir = root.path().join("it's \"odd\" $HOME\\é");
    let server = start(&dir).await;
    let url = server.url("admin");
    store(&url, "kept").await;
    let pid = recorded_pid(&dir).unwrap();
    assert_eq!(getpgid(Some(pid)), Ok(pid));
    for (name, mode) in [("", 0o700), ("access.json", 0o600), ("nats-server.conf", 0o600)] {
        assert_eq!(fs::metadata(dir.join(name)).unwrap().permissions().mode() & 0o777, mode, "{name}");
    }

    server.stop().await;
    assert!(test_kill_process(pid).is_err());
    assert!(log(&dir).contains("Server Exiting"));
    assert!(dir.join("jetstream").is_dir());

    let server = start(&dir).await;
    assert_eq!(server.url("admin"), url);
    assert_eq!(stored(&url).await, "kept");
}

#[tokio::test]
async fn the_server_moves_when_its_port_is_taken() {
    let dir = TempDir::new().unwrap();
    let old = start(dir.path()).await.url("admin");
    let _squatter = until(async || TcpListener::bind(old.rsplit('@').next().unwrap()).ok()).await;

    let server = start(dir.path()).await;
    let new = server.url("admin");
    assert_ne!(new, old);
    connect(&new).await.unwrap();
    server.stop().await;
    assert_eq!(start(dir.path()).await.url("admin"), new);
}

#[tokio::test]
async fn two_servers_run_side_by_side() {
    let dirs = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    let (one, two) = tokio::join!(start(dirs[0].path()), start(dirs[1].path()));
    store(&one.url("admin"), "one").await;
    store(&two.url("admin"), "two").await;
    assert_eq!(stored(&one.url("admin")).await, "one");
    one.stop().await;
    assert_eq!(stored(&two.url("admin")).await, "two");
}

#[tokio::test]
async fn failures_to_start_name_the_cause() {
    let cases = [
        (vec![], "at least one user"),
        (vec![user("a@b", &[], &[])], "cannot name a NATS user"),
        (vec![user("a", &["a..b"], &[])], "\"a..b\" is not a valid subject"),
    ];
    for (users, expected) in cases {
        let dir = TempDir::new().unwrap();
        let error = start_with(dir.path(), &users).await.err().unwrap();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
}

#[tokio::test]
async fn the_server_outlives_the_thread_that_started_it() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().to_owned();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let server = std::thread::spawn(move || runtime().block_on(start(&path))).join().unwrap();
    store(&server.url("admin"), "alive").await;
    assert_eq!(log(dir.path()).matches("Server is ready").count(), 1);
}

#[tokio::test]
async fn a_recorded_pid_is_killed_only_while_it_holds_the_lock() {
    for holds_lock in [true, false] {
        let dir = TempDir::new().unwrap();
        let stdin = if holds_lock { acquire_lock(dir.path()).await.unwrap().into() } else { Stdio::null() };
        let mut other = Command::new("sleep").arg("600").stdin(stdin).kill_on_drop(true).spawn().unwrap();
        let pid = other.id().unwrap();
        fs::write(dir.path().join(PID_FILE), pid.to_string()).unwrap();

        let _server = start(dir.path()).await;
        kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::TERM).unwrap();
        let expected = if holds_lock { Signal::KILL } else { Signal::TERM };
        assert_eq!(other.wait().await.unwrap().signal(), Some(expected.as_raw()));
    }
}

/// This test runs itself in a second process, so that it has a parent to kill.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_server_dies_with_its_parent() {
    const PARENT_DIR: &str = "STEPWELL_TEST_PARENT_DIR";
    if let Some(dir) = std::env::var_os(PARENT_DIR) {
        let _server = start(dir.as_ref()).await;
        return within_a_minute(std::future::pending()).await;
    }
    let dir = TempDir::new().unwrap();
    let mut parent = Command::new(std::env::current_exe().unwrap());
    parent.arg("the_server_dies_with_its_parent").env(PARENT_DIR, dir.path()).stdout(Stdio::null());
    let mut parent = parent.kill_on_drop(true).spawn().unwrap();
    until(async || dir.path().join("access.json").exists().then_some(())).await;

    parent.kill().await.unwrap();
    until(async || fs::File::open(dir.path().join("nats-server.lock")).unwrap().try_lock().ok()).await;
    connect(&start(dir.path()).await.url("admin")).await.unwrap();
}

#[test]
fn the_log_is_bounded() {
    let dir = TempDir::new().unwrap();
    let mut log = Log::new(dir.path());
    for n in 0..500 {
        log.push(&format!("{n:>10000}"));
    }
    let bytes: u64 = fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((MAX_FILE_BYTES..3 * MAX_FILE_BYTES).contains(&bytes));
    assert!(log.describe_tail().ends_with("499") && !log.describe_tail().contains(" 400\n"));
}
