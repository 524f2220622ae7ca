//! Asks a command's sender for stored data, and reads the result that it sends back.

use stepwell_model::{LookupRequest, LookupResult, Rejection};

/// Returns a rejection that asks the sender to look up `more`. It also asks again for everything in `lookup_result`,
/// because all of a lookup result must be read at one journal position.
pub(crate) fn look_up(lookup_result: &LookupResult, more: LookupRequest) -> Rejection {
    Rejection::LookUp(lookup_result.to_request().and(more))
}

/// Returns the value that a lookup result has for `key`, or `None` if the key was not looked up.
pub(crate) fn found<'a, K: PartialEq, V>(pairs: &'a [(K, V)], key: &K) -> Option<&'a V> {
    pairs.iter().find(|(other, _)| other == key).map(|(_, value)| value)
}
