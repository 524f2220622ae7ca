//! The subjects that each NATS user may publish and subscribe to.

use crate::subjects::{self, BLOBS_STREAM, CODE_STREAM, WORK_STREAM};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Ingress,
    Scheduler,
    Executor,
    Recorder,
    /// An operator's commands.
    Admin,
}

pub struct Permissions {
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
}

impl Service {
    pub const ALL: [Self; 5] = [Self::Ingress, Self::Scheduler, Self::Executor, Self::Recorder, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Scheduler => "scheduler",
            Self::Executor => "executor",
            Self::Recorder => "recorder",
            Self::Admin => "admin",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|service| service.name() == name)
    }

    /// Returns the prefix of the service's inboxes. It is outside `_INBOX`, to which stock clients may subscribe.
    pub fn inbox_prefix(self) -> String {
        format!("_STEPWELL.{}", self.name())
    }

    pub fn permissions(self) -> Permissions {
        let all = |prefix: &str| format!("{prefix}.>");
        let api = |operations: &[&str]| operations.iter().map(|operation| format!("$JS.API.{operation}")).collect();
        let answers = || Self::ALL.map(|service| all(&service.inbox_prefix())).into();
        let requests = vec![subjects::commands("*", self.name()), subjects::queries(self.name())];
        let [blobs, code] = [BLOBS_STREAM, CODE_STREAM].map(|stream| format!("DIRECT.GET.{stream}.>"));
        let read_blobs = api(&[&blobs, &code, &format!("STREAM.MSG.GET.{BLOBS_STREAM}")]);
        // A wildcard matches a whole token, so a service that creates a stream for each shard or organization must be
        // allowed to create any stream.
        let create_streams = api(&["STREAM.INFO.*", "STREAM.NAMES", "STREAM.CREATE.*"]);
        let follow_journals = [consume("*", "*"), api(&["STREAM.MSG.GET.*", "CONSUMER.CREATE.>"])].concat();
        let (publish, mut subscribe) = match self {
            Self::Ingress => {
                let own = vec![all(subjects::BLOBS), all(subjects::CODE), all(subjects::INSPECT)];
                (
                    vec![
                        requests,
                        own,
                        vec![
                            all(subjects::CALLOUT_ANSWERS),
                            subjects::CONNECTIONS.to_owned(),
                            subjects::disconnect("*"),
                        ],
                        read_blobs,
                        create_streams,
                        api(&["CONSUMER.CREATE.*.ingress", "STREAM.MSG.GET.*"]),
                        consume("*", "ingress"),
                    ],
                    vec![all(subjects::INSPECTED), subjects::CALLOUT.to_owned()],
                )
            }
            Self::Executor => (
                vec![
                    requests,
                    vec![all(subjects::BLOBS), all(subjects::INSPECTED)],
                    read_blobs,
                    consume(WORK_STREAM, "*"),
                ],
                vec![all(subjects::INSPECT)],
            ),
            Self::Scheduler => {
                let own = vec![all(subjects::JOURNAL), all(subjects::WORK), all(subjects::FINISHED)];
                (
                    vec![requests, own, answers(), create_streams, follow_journals],
                    vec![all(subjects::COMMANDS), all(subjects::PROGRESS)],
                )
            }
            Self::Recorder => {
                let own = vec![all(subjects::PROGRESS)];
                let publish = vec![requests, own, answers(), create_streams, follow_journals, api(&["STREAM.PURGE.*"])];
                (publish, vec![all(subjects::QUERIES), all(subjects::PROGRESS)])
            }
            Self::Admin => (
                vec![
                    requests,
                    vec![subjects::SERVER_SETTINGS.to_owned()],
                    read_blobs,
                    api(&["STREAM.INFO.*", "STREAM.NAMES", "CONSUMER.INFO.*.*"]),
                ],
                vec![],
            ),
        };
        subscribe.push(all(&self.inbox_prefix()));
        Permissions { publish: publish.concat(), subscribe }
    }
}

/// Returns the permissions for an organization's own programs. No two organizations may share an account; see
/// [`crate::callout`].
pub fn publisher(organization: &str) -> Permissions {
    Permissions {
        publish: vec![format!("{}>", subjects::triggers(organization))],
        subscribe: vec!["_INBOX.>".to_owned(), format!("{}.{organization}.>", subjects::FINISHED)],
    }
}

fn consume(stream: &str, consumer: &str) -> Vec<String> {
    vec![
        format!("$JS.API.CONSUMER.INFO.{stream}.{consumer}"),
        format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"),
        // Newer servers put a domain and an account before the stream.
        format!("$JS.ACK.{stream}.{consumer}.>"),
        format!("$JS.ACK.*.*.{stream}.{consumer}.>"),
    ]
}
