//! What each NATS user may publish and hear.

use crate::subjects::{self, BLOBS_STREAM, JOURNAL_STREAM, WORK_STREAM};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Ingress,
    Scheduler,
    Executor,
    Recorder,
}

pub struct Permissions {
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
}

impl Service {
    pub const ALL: [Self; 4] = [Self::Ingress, Self::Scheduler, Self::Executor, Self::Recorder];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Scheduler => "scheduler",
            Self::Executor => "executor",
            Self::Recorder => "recorder",
        }
    }

    /// Outside `_INBOX`, which publishers with stock clients may subscribe to.
    pub fn inbox_prefix(self) -> String {
        format!("_STEPWELL.{}", self.name())
    }

    pub fn permissions(self, organization: &str) -> Permissions {
        let all = |prefix: &str| format!("{prefix}.>");
        let (commands, queries) =
            (subjects::sent_by(subjects::COMMANDS, self), subjects::sent_by(subjects::QUERIES, self));
        let answer = |service: Service| all(&service.inbox_prefix());
        let blobs = [all(subjects::BLOBS), format!("$JS.API.DIRECT.GET.{BLOBS_STREAM}.>")];
        let (publish, mut subscribe) = match self {
            Self::Ingress => {
                ([&[commands, queries][..], &blobs, &manage(&subjects::triggers_stream(organization))].concat(), vec![])
            }
            Self::Executor => ([&[commands, queries][..], &blobs, &consume(WORK_STREAM)].concat(), vec![]),
            Self::Scheduler => {
                let own = [commands, queries, all(subjects::JOURNAL), subjects::WORK.to_owned()];
                let answers = [Self::Ingress, Self::Executor].map(answer);
                let publish = [&own[..], &answers, &manage(JOURNAL_STREAM), &manage(WORK_STREAM)].concat();
                (publish, vec![all(subjects::COMMANDS), subjects::RECORDED.to_owned()])
            }
            Self::Recorder => {
                let answers = [Self::Ingress, Self::Executor, Self::Scheduler].map(answer);
                let streams = [manage(JOURNAL_STREAM), manage(BLOBS_STREAM)].concat();
                ([&[subjects::RECORDED.to_owned()][..], &answers, &streams].concat(), vec![all(subjects::QUERIES)])
            }
        };
        subscribe.push(answer(self));
        Permissions { publish, subscribe }
    }
}

/// For an organization's own programs.
pub fn publisher(organization: &str) -> Permissions {
    Permissions {
        publish: vec![format!("{}>", subjects::triggers(organization))],
        subscribe: vec!["_INBOX.>".to_owned(), format!("stepwell.finished.{organization}.>")],
    }
}

fn consume(stream: &str) -> Vec<String> {
    vec![
        format!("$JS.API.CONSUMER.INFO.{stream}.*"),
        format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.*"),
        // Newer servers put a domain and an account before the stream.
        format!("$JS.ACK.{stream}.>"),
        format!("$JS.ACK.*.*.{stream}.>"),
    ]
}

fn manage(stream: &str) -> Vec<String> {
    let operations = ["STREAM.INFO", "STREAM.CREATE", "STREAM.MSG.GET", "CONSUMER.CREATE"];
    let mut subjects = consume(stream);
    subjects.extend(operations.map(|operation| format!("$JS.API.{operation}.{stream}")));
    subjects.push(format!("$JS.API.CONSUMER.CREATE.{stream}.>"));
    subjects
}
