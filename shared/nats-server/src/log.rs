//! Stores the server's output in two files of bounded size, and holds the last lines in memory for error messages.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub const MAX_FILE_BYTES: u64 = 1 << 20;
const TAIL_LINES: usize = 12;

pub struct Log {
    path: PathBuf,
    tail: VecDeque<String>,
}

impl Log {
    pub fn new(dir: &Path) -> Log {
        Log { path: dir.join("nats-server.log"), tail: VecDeque::new() }
    }

    pub fn push(&mut self, line: &str) {
        // A full disk must not end supervision, and the lines in memory still show what happened.
        let _ = self.append(line);
        if self.tail.len() == TAIL_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(line.into());
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let mut file = File::options().create(true).append(true).open(&self.path)?;
        writeln!(file, "{line}")?;
        if file.metadata()?.len() > MAX_FILE_BYTES {
            fs::rename(&self.path, self.path.with_added_extension("old"))?;
        }
        Ok(())
    }

    pub fn describe_tail(&self) -> String {
        let lines: String = self.tail.iter().map(|line| format!("\n  {line}")).collect();
        format!("the end of {}:{lines}", self.path.display())
    }
}
