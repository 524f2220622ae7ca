//! Generates garbled input for the tests of parsers and decoders, by cutting and splicing valid samples and inserting
//! unusual tokens.
//!
//! `PROPTEST_CASES` sets how many inputs each test tries, and `PROPTEST_RNG_SEED` selects the inputs.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const CASES: u32 = 1000;
const UNUSUAL_TOKENS: &str = "\" ' \\ { } [ ] ( ) , : ; = . - + * / # & % %00 %ff $ ${{ }} \n \r\n \t \0 é İ 𝄞 \u{feff} \u{2028} \
    \\ud800 0 -1 1e999 0.1 4294967296 9223372036854775807 99999999999999999999999 null true";

/// One random mutation: its kind, its position, its length, a choice of token or sample, and a byte.
type Edit = (u8, Index, Index, Index, u8);

/// Calls `parse` with garbled versions of `samples`. `parse` returns whether it accepted the input. It must never
/// panic, must accept every sample, and must refuse at least one garbled input.
pub fn fuzz(samples: &[impl AsRef<[u8]>], parse: impl Fn(&[u8]) -> bool) {
    let samples = Vec::from_iter(samples.iter().map(AsRef::as_ref));
    for sample in &samples {
        assert!(parse(sample), "the sample {} is refused", sample.escape_ascii());
    }
    let mut config = Config { failure_persistence: None, ..Config::default() };
    let refused = Cell::new(0);
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = CASES;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    let inputs = (any::<Index>(), prop::collection::vec(any::<Edit>(), 1..5)).prop_map(|(sample, edits)| {
        let garbled = edits.into_iter().fold(sample.get(&samples).to_vec(), |bytes, edit| apply(bytes, edit, &samples));
        Input(garbled)
    });
    let outcome = TestRunner::new(config).run(&inputs, |Input(bytes)| {
        if !parse(&bytes) {
            refused.set(refused.get() + 1);
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(refused.get() > 0, "nothing is refused");
}

pub fn fuzz_text(samples: &[&str], parse: impl Fn(&str) -> bool) {
    fuzz(samples, |bytes| parse(&String::from_utf8_lossy(bytes)));
}

struct Input(Vec<u8>);

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "b\"{}\"", self.0.escape_ascii())
    }
}

fn apply(mut bytes: Vec<u8>, (kind, position, length, choice, byte): Edit, samples: &[&[u8]]) -> Vec<u8> {
    let start = position.index(bytes.len() + 1);
    let end = bytes.len().min(start + length.index(if byte % 2 == 0 { 2 } else { 24 }));
    let other = *choice.get(samples);
    let piece = match kind % 8 {
        0 => Vec::new(),
        1 | 2 => vec![byte],
        3 | 4 => choice.get(&Vec::from_iter(UNUSUAL_TOKENS.split(' '))).as_bytes().to_vec(),
        5 => other[length.index(other.len() + 1)..].iter().take(byte.into()).copied().collect(),
        6 => bytes[start..end].repeat(byte.into()),
        _ => return bytes[..start].to_vec(),
    };
    bytes.splice(start..end, piece);
    bytes
}
