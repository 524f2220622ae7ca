//! Starts CQL servers for developers and for tests.

use std::env;
use std::sync::Arc;

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use stepwell_cql_node::{Node, Options, SERVER_VARIABLE};

const KEYSPACE: &str = "stepwell";

pub fn serve() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let node = Node::start(Options::default())?;
    println!("{}", node.url(KEYSPACE));
    signals.forever().next();
    Ok(())
}

pub struct TestServer {
    pub url: String,
    _node: Option<Node>,
}

impl TestServer {
    pub fn find_or_start() -> Result<Option<Self>> {
        if let Ok(url) = env::var(SERVER_VARIABLE) {
            return Ok(Some(Self { url, _node: None }));
        }
        if let Err(why) = stepwell_cql_node::available() {
            let why = format!("{SERVER_VARIABLE} names no server, and none can be started: {why}");
            ensure!(env::var_os("CI").is_none(), "CI must test the CQL store, but {why}");
            eprintln!("SKIPPING the tests on CQL: {why}");
            return Ok(None);
        }
        let node = Node::start(Options::default())?;
        // With this handler, Ctrl-C ends only the tests, and this process survives to remove the node's folder.
        signal_hook::flag::register(SIGINT, Arc::default())?;
        Ok(Some(Self { url: node.url(KEYSPACE), _node: Some(node) }))
    }
}
