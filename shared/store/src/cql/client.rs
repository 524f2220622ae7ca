//! The connection to the cluster, and the ways in which statements are run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt as _, StreamExt as _, TryStreamExt as _};
use parking_lot::RwLock;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::cluster::Node;
use scylla::deserialize::row::DeserializeRow;
use scylla::policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::policies::timestamp_generator::MonotonicTimestampGenerator;
use scylla::response::query_result::QueryResult;
use scylla::response::{PagingState, PagingStateResponse};
use scylla::serialize::row::SerializeRow;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::statement::{Consistency, Statement};
use tokio::sync::{Mutex, Semaphore};

use super::Address;
use super::retry::{Misconfigured, explain};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);
const PAGE_ROWS_MAX: i32 = 2048;
/// One call may use half of the requests that can be in flight, so that a large write leaves capacity for reads.
pub const REQUESTS_PER_CALL: usize = 128;

pub trait Row: for<'a> DeserializeRow<'a, 'a> + Send + 'static {}
impl<T: for<'a> DeserializeRow<'a, 'a> + Send + 'static> Row for T {}

pub struct Client {
    pub address: Address,
    session: RwLock<Arc<Session>>,
    next_reconnect: Mutex<Instant>,
    in_flight: Semaphore,
}

impl Client {
    pub async fn connect(address: &Address) -> Result<Self> {
        let client = Self {
            address: address.clone(),
            session: RwLock::new(Arc::new(new_session(address).await?)),
            next_reconnect: Mutex::new(Instant::now()),
            in_flight: Semaphore::new(2 * REQUESTS_PER_CALL),
        };
        let nodes = client.nodes();
        if nodes.is_empty() && address.datacenter.is_some() {
            Err(Misconfigured("the store has no node in the URL's datacenter; correct its name".into()))?;
        }
        ensure!(nodes.iter().any(|node| node.datacenter.is_some()), "the cluster has not told its nodes yet");
        // Local quorums in different datacenters need not overlap.
        if nodes.iter().any(|node| node.datacenter != nodes[0].datacenter) {
            Err(Misconfigured("the store has several datacenters; choose one with ?datacenter=NAME".into()))?;
        }
        Ok(client)
    }

    /// Returns the nodes of the datacenter in use, whether they are up or down.
    pub fn nodes(&self) -> Vec<Arc<Node>> {
        let cluster = self.session.read().get_cluster_state();
        let is_local =
            |node: &&Arc<Node>| self.address.datacenter.is_none() || node.datacenter == self.address.datacenter;
        cluster.get_nodes_info().iter().filter(is_local).cloned().collect()
    }

    /// Returns the session, or a new session if no node is connected. The driver's own reconnection backs off for up to
    /// ten seconds, and that cannot be configured.
    async fn session(&self) -> Result<Arc<Session>> {
        let session = self.session.read().clone();
        if !session.get_cluster_state().get_nodes_info().iter().any(|node| node.is_connected())
            && let Ok(mut next) = self.next_reconnect.try_lock()
            && Instant::now() >= *next
        {
            *next = Instant::now() + RECONNECT_INTERVAL;
            let session = Arc::new(new_session(&self.address).await?);
            *self.session.write() = session.clone();
            return Ok(session);
        }
        Ok(session)
    }

    /// Builds an idempotent statement. `$` in the text stands for the keyspace.
    pub fn statement(&self, text: &str) -> Statement {
        let mut statement = Statement::new(text.replace('$', &format!("\"{}\"", self.address.keyspace)));
        statement.set_is_idempotent(true);
        statement
    }

    pub async fn prepare(&self, text: &str) -> Result<PreparedStatement> {
        // Rows may be large, so the first page is small.
        let statement = self.statement(text).with_page_size(8);
        let session = self.session().await?;
        Ok(tokio::time::timeout(REQUEST_TIMEOUT, session.prepare(statement)).await??)
    }

    /// Runs a statement that is not worth preparing, on the given node.
    pub async fn query_node(&self, node: &Arc<Node>, text: &str) -> Result<QueryResult> {
        let mut statement = self.statement(text);
        let target = SingleTargetLoadBalancingPolicy::new(NodeIdentifier::HostId(node.host_id), None);
        statement.set_load_balancing_policy(Some(target));
        Ok(self.session().await?.query_unpaged(statement, ()).await?)
    }

    pub async fn write(&self, statement: &PreparedStatement, values: impl SerializeRow) -> Result<()> {
        let _permit = self.in_flight.acquire().await?;
        self.session().await?.execute_unpaged(statement, values).await?;
        Ok(())
    }

    /// Writes the rows in one batch. They must belong to one partition, which makes the batch a single mutation.
    pub async fn write_rows(&self, statement: &PreparedStatement, rows: Vec<impl SerializeRow>) -> Result<()> {
        let mut batch = Batch::new_with_statements(BatchType::Unlogged, vec![statement.clone().into(); rows.len()]);
        batch.set_is_idempotent(true);
        let _permit = self.in_flight.acquire().await?;
        self.session().await?.batch(&batch, rows).await?;
        Ok(())
    }

    /// Streams the rows of a query. Each page is fetched only when it is needed, and is larger than the page before. An
    /// empty page does not mean that the rows have ended.
    pub fn rows<'a, R: Row>(
        &'a self,
        statement: &PreparedStatement,
        values: impl SerializeRow + Send + Sync + 'a,
    ) -> BoxStream<'a, Result<R>> {
        let start = (statement.clone(), values, Some(PagingState::start()));
        let pages = stream::try_unfold(start, move |(mut statement, values, paging_state)| async move {
            let Some(paging_state) = paging_state else { return anyhow::Ok(None) };
            let _permit = self.in_flight.acquire().await?;
            let (page, next) = self.session().await?.execute_single_page(&statement, &values, paging_state).await?;
            let rows: Vec<R> = page.into_rows_result()?.rows()?.collect::<Result<_, _>>()?;
            let next = match next {
                PagingStateResponse::HasMorePages { state } => Some(state),
                PagingStateResponse::NoMorePages => None,
            };
            statement.set_page_size((statement.get_page_size() * 4).min(PAGE_ROWS_MAX));
            Ok(Some((stream::iter(rows.into_iter().map(Ok)), (statement, values, next))))
        });
        pages.try_flatten().boxed()
    }

    pub async fn row<R: Row>(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow + Send + Sync,
    ) -> Result<Option<R>> {
        self.rows(statement, values).try_next().await
    }

    pub async fn record<T: serde::de::DeserializeOwned>(
        &self,
        statement: &PreparedStatement,
        key: impl SerializeRow + Send + Sync,
    ) -> Result<Option<T>> {
        // The pieces of a run's history can be stored before its record, which is then null.
        let row: Option<(Option<Vec<u8>>,)> = self.row(statement, key).await?;
        Ok(row.and_then(|(record,)| record).map(|record| stepwell_model::codec::decode(&record)).transpose()?)
    }
}

pub fn first_row<R: Row>(result: QueryResult) -> Result<Option<R>> {
    Ok(result.into_rows_result()?.maybe_first_row()?)
}

/// Runs up to `width` futures at once, and returns their results in order.
pub fn concurrently<'a, T: Send + 'a>(
    width: usize,
    work: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send + 'a>,
) -> BoxFuture<'a, Result<Vec<T>>> {
    stream::iter(Vec::from_iter(work)).buffered(width).try_collect().boxed()
}

async fn new_session(address: &Address) -> Result<Session> {
    let profile =
        ExecutionProfile::builder().consistency(Consistency::LocalQuorum).request_timeout(Some(REQUEST_TIMEOUT));
    let mut builder = SessionBuilder::new()
        .known_nodes(&address.nodes)
        .tls_context(address.tls.clone())
        .default_execution_profile_handle(profile.build().into_handle())
        // A request that timed out may still arrive, and must then lose to the requests that were made after it.
        .timestamp_generator(Arc::new(MonotonicTimestampGenerator::new()))
        .keepalive_interval(Duration::from_secs(3))
        .keepalive_timeout(REQUEST_TIMEOUT)
        .keyspaces_to_fetch([&address.keyspace])
        .fetch_full_schema_metadata(false)
        .refresh_metadata_on_auto_schema_agreement(false);
    if let Some((user, password)) = &address.credentials {
        builder = builder.user(user, password);
    }
    if let Some(datacenter) = &address.datacenter {
        builder = builder.prefer_datacenter(datacenter.clone());
    }
    // Each node that is down can take the driver five seconds.
    let timeout = REQUEST_TIMEOUT * address.nodes.len() as u32;
    tokio::time::timeout(timeout, builder.build()).await.context("the server does not answer")?.map_err(explain)
}
