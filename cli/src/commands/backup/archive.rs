//! The backup file. It is a gzip stream that holds a line naming the format, followed by length-prefixed entries.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use stepwell_model::{Checkpoint, ChunkId, DeadLetter, HistoryEvent, KvEntry, RunId, Shard, Snapshot, codec};
use tempfile::NamedTempFile;

use crate::files;

const HEADING: &[u8] = b"stepwell backup 1\n";

#[derive(Serialize, Deserialize)]
pub enum Entry {
    #[serde(rename = "Run")]
    Run { id: RunId, events: Vec<HistoryEvent> },
    #[serde(rename = "Chunk")]
    Chunk { id: ChunkId, bytes: Bytes },
    #[serde(rename = "DeadLetter")]
    DeadLetter(DeadLetter),
    #[serde(rename = "Shard")]
    Shard { shard: Shard, checkpoint: Checkpoint, snapshot: Snapshot },
    #[serde(rename = "Cell")]
    Cell(KvEntry),
    #[serde(rename = "End")]
    End,
}

pub struct Writer(BufWriter<GzEncoder<NamedTempFile>>);

impl Writer {
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let mut writer = BufWriter::new(GzEncoder::new(files::create_temporary(path)?, Compression::fast()));
        writer.write_all(HEADING)?;
        Ok(Self(writer))
    }

    pub fn write(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let bytes = codec::encode(entry);
        self.0.write_all(&(bytes.len() as u64).to_le_bytes())?;
        Ok(self.0.write_all(&bytes)?)
    }

    pub fn finish(mut self, path: &Path) -> anyhow::Result<()> {
        self.write(&Entry::End)?;
        files::persist(self.0.into_inner().map_err(std::io::Error::from)?.finish()?, path)
    }
}

pub struct Reader {
    input: BufReader<GzDecoder<BufReader<File>>>,
    path: PathBuf,
}

impl Reader {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut input = BufReader::new(GzDecoder::new(BufReader::new(file)));
        let mut heading = [0; HEADING.len()];
        ensure!(
            input.read_exact(&mut heading).is_ok() && heading == HEADING,
            "{} is not a backup that this release can read",
            path.display()
        );
        Ok(Self { input, path: path.to_owned() })
    }

    fn read(&mut self) -> anyhow::Result<Option<Entry>> {
        let mut length = [0; 8];
        let mut bytes = Vec::new();
        self.input.read_exact(&mut length)?;
        (&mut self.input).take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
        match codec::decode(&bytes)? {
            // The checksum is checked when the end is read.
            Entry::End => Ok(self.input.read_to_end(&mut bytes).map(|_| None)?),
            entry => Ok(Some(entry)),
        }
    }
}

impl Iterator for Reader {
    type Item = anyhow::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().with_context(|| format!("{} is damaged or cut short", self.path.display())).transpose()
    }
}

#[test]
fn a_garbled_backup_is_read_or_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("backup");
    let mut writer = Writer::create(&path).unwrap();
    let chunk = ChunkId { organization: "default".into(), blob: stepwell_model::Digest::of(&[]), index: 0 };
    writer.write(&Entry::Chunk { id: chunk, bytes: "bytes".into() }).unwrap();
    writer.write(&Entry::Shard { shard: 0, checkpoint: Checkpoint::default(), snapshot: Snapshot::default() }).unwrap();
    writer.finish(&path).unwrap();
    let file = std::fs::read(&path).unwrap();
    let mut content = Vec::new();
    GzDecoder::new(&file[..]).read_to_end(&mut content).unwrap();

    let read = |file: &[u8]| {
        std::fs::write(&path, file).unwrap();
        let entries = Reader::open(&path).and_then(|reader| reader.collect::<anyhow::Result<Vec<_>>>());
        entries.map(|entries| codec::encode(&entries)).ok()
    };
    let whole = read(&file);
    stepwell_fuzz::fuzz(&[&file], |file| {
        let entries = read(file);
        if entries.is_some() {
            assert_eq!(entries, whole);
        }
        entries.is_some()
    });
    stepwell_fuzz::fuzz(&[content], |content| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
        encoder.write_all(content).unwrap();
        read(&encoder.finish().unwrap()).is_some()
    });
}
