//! The commands that only read.

use clap::Args;

use crate::client::{Client, Connection, Object};
use crate::output;

#[derive(Args)]
pub struct Runs {
    /// Such as running, sleeping, completed or failed
    #[arg(long)]
    status: Option<String>,
    #[arg(long)]
    workflow: Option<String>,
    /// A workflow id
    #[arg(long)]
    id: Option<String>,
    /// Accepted at or after this time, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Accepted before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
struct Paging {
    /// How many to show, up to 1,000
    #[arg(long, default_value = "20")]
    limit: String,
    /// Where the last page ended
    #[arg(long)]
    cursor: Option<String>,
}

#[derive(Args)]
pub struct Show {
    /// A run's id
    run: String,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Logs {
    /// A run's id
    run: String,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct DeadLetters {
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    connection: Connection,
}

impl Paging {
    fn query(&self) -> [(&str, Option<&str>); 2] {
        [("limit", Some(&self.limit)), ("cursor", self.cursor.as_deref())]
    }
}

/// Prints the list in the field `name` of an answer.
pub fn print_list<const N: usize>(
    answer: &str,
    json: bool,
    name: &str,
    header: [&str; N],
    row: impl Fn(&Object) -> [String; N],
) -> anyhow::Result<()> {
    let page = Object::parse(answer)?;
    let items = page.list(name);
    if json {
        output::json(answer);
        return Ok(());
    }
    // A search for something rare can stop early with nothing found.
    let next = page.optional("nextCursor");
    if !items.is_empty() {
        output::table(header, items.iter().map(row));
    } else if next.is_none() {
        output::note("There are none.");
    }
    next.inspect(|cursor| output::note(format!("To look further, add --cursor {cursor}")));
    Ok(())
}

impl Runs {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let filters = [
            ("status", &self.status),
            ("workflow", &self.workflow),
            ("workflowId", &self.id),
            ("since", &self.since),
            ("until", &self.until),
        ];
        let query = [&filters.map(|(name, value)| (name, value.as_deref()))[..], &self.paging.query()].concat();
        let answer = self.connection.client()?.get(&["runs"], &query).await?;
        print_list(&answer, json, "runs", ["RUN", "WORKFLOW", "STATUS", "STARTED", "DETAIL"], |run| {
            [run.text("id"), run.text("workflow"), run.text("status"), run.text("startedAt"), detail(run)]
        })
    }
}

/// Why a run waits, or how it ended.
fn detail(run: &Object) -> String {
    match (run.object("error"), run.optional("waitingOn"), run.optional("durationMs")) {
        (Some(error), ..) => error.text("message"),
        (_, Some(cause), _) => format!("waits for a {cause} until {}", run.text("sleepingUntil")),
        (.., Some(millis)) => format!("{millis} ms"),
        _ if run.text("waitingFor") == "paused" => "its workflow is paused".to_owned(),
        _ if run.text("status") == "queued" => "waits for a free executor".to_owned(),
        _ => String::new(),
    }
}

pub fn describe_error(error: &Object) -> String {
    let stack = error.text("stack");
    let frames = stack.find("\n    at ").map_or("", |start| &stack[start..]);
    format!("{}: {} [{}]{frames}", error.text("name"), error.text("message"), error.text("code"))
}

impl Show {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let answer = client.get(&["runs", &self.run], &[]).await?;
        let steps = client.get(&["runs", &self.run, "steps"], &[]).await?;
        if json {
            output::json(&serde_json::to_string(&Object::parse(&answer)?.merged(Object::parse(&steps)?))?);
            return Ok(());
        }
        let run = Object::parse(&answer)?;
        let error = run.object("error").map(|error| describe_error(&error));
        let why = Some(detail(&run)).filter(|detail| error.is_none() && !detail.is_empty());
        for (label, value) in [
            ("Run", run.optional("id")),
            ("Workflow", Some(format!("{} ({})", run.text("workflow"), run.text("version")))),
            ("Workflow id", run.optional("workflowId")),
            ("Status", Some(run.text("status") + &why.map(|why| format!(", {why}")).unwrap_or_default())),
            ("Origin", Some(format!("{} ({})", run.text("origin"), run.text("originRef")))),
            ("Started", run.optional("startedAt")),
            ("Finished", run.optional("finishedAt")),
            ("Restarts", run.optional("restarts").filter(|count| count != "0")),
            ("Output", run.json("output").map(str::to_owned)),
            ("Error", error),
        ] {
            value.inspect(|value| output::data(format!("{label:<12} {value}")));
        }
        if Object::parse(&steps)?.list("steps").is_empty() {
            return Ok(());
        }
        output::data("");
        print_list(&steps, false, "steps", ["STEP", "STATUS", "TRIES", "MS", "RECOVERY", "RESULT"], |step| {
            let error = step.object("error").map(|error| error.text("message"));
            let due = step.optional("nextTryAt").or(step.optional("sleepingUntil")).map(|due| format!("until {due}"));
            let result: Vec<String> =
                [due, error, step.json("output").map(str::to_owned)].into_iter().flatten().collect();
            let [name, status, tries, millis, recovery] =
                ["name", "status", "attempts", "durationMs", "recovery"].map(|field| step.text(field));
            [name, status, tries, millis, recovery, result.join(": ")]
        })
    }
}

impl Logs {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let print = |page: &Object| {
            for line in page.list("logs") {
                let step = line.optional("step").map(|step| format!("[{step}] ")).unwrap_or_default();
                match json {
                    true => output::json(&serde_json::to_string(&line).expect("it was JSON")),
                    false => output::data(format!(
                        "{} {:<5} {step}{}",
                        line.text("at"),
                        line.text("level"),
                        line.text("message")
                    )),
                }
            }
        };
        if self.follow {
            return follow(&client, &self.run, "logs", print).await;
        }
        let answer = client.get(&["runs", &self.run, "logs"], &[]).await?;
        if json {
            output::json(&answer)
        } else {
            print(&Object::parse(&answer)?)
        }
        Ok(())
    }
}

/// Shows each new page of one of a run's lists until the run ends.
pub async fn follow(client: &Client, run: &str, list: &str, show: impl Fn(&Object)) -> anyhow::Result<()> {
    let mut cursor = None;
    loop {
        let page = Object::parse(&client.get(&["runs", run, list], &[("cursor", cursor.as_deref())]).await?)?;
        show(&page);
        cursor = page.optional("nextCursor");
        if cursor.is_none() {
            return Ok(());
        }
        // A pause that ends when the run does.
        client.get(&["runs", run], &[("wait", Some("250ms"))]).await?;
    }
}

impl DeadLetters {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let answer = self.connection.client()?.get(&["dead-letters"], &self.paging.query()).await?;
        print_list(&answer, json, "deadLetters", ["AT", "EVENT", "REASON", "BODY"], |letter| {
            let reason = letter.object("reason").map(|reason| reason.text("message")).unwrap_or_default();
            [letter.text("at"), letter.text("event"), reason, letter.optional("body").unwrap_or(letter.text("bodyHex"))]
        })
    }
}
