//! Tests of cron ticks at chosen clock changes, and over a whole year against the independent library `cronsim`.

use std::process::Command;

use crate::{Cadence, Cron, Ticks, Timestamp};

fn ticks_after(expression: &str, zone: &str, time: Timestamp) -> Ticks {
    let cron = Cron::new(expression, Some(zone), time).unwrap();
    let first = cron.after(time).unwrap();
    Ticks::new(&Cadence::Cron(cron), first)
}

#[test]
fn a_fixed_time_fires_once_and_an_interval_keeps_its_pace() {
    const GAP: &str = "2024-03-31T00:00:00Z";
    const REPEAT: &str = "2024-10-26T23:59:59Z";
    // Berlin's clocks leave out or repeat the hour from 2:00, at 1:00 UTC.
    for (expression, from, expected) in [
        ("30 2 * * *", GAP, ["03-31T01:00:00", "04-01T00:30:00", "04-02T00:30:00"]),
        ("30 2 * * *", REPEAT, ["10-27T00:30:00", "10-28T01:30:00", "10-29T01:30:00"]),
        ("30 2,14 * * *", GAP, ["03-31T01:00:00", "03-31T12:30:00", "04-01T00:30:00"]),
        ("30 2,14 * * *", REPEAT, ["10-27T00:30:00", "10-27T13:30:00", "10-28T01:30:00"]),
        ("15 30 2 * * *", GAP, ["03-31T01:00:00", "04-01T00:30:15", "04-02T00:30:15"]),
        ("15 30 2 * * *", REPEAT, ["10-27T00:30:15", "10-28T01:30:15", "10-29T01:30:15"]),
        ("30 * * * *", GAP, ["03-31T00:30:00", "03-31T01:30:00", "03-31T02:30:00"]),
        ("30 * * * *", REPEAT, ["10-27T00:30:00", "10-27T01:30:00", "10-27T02:30:00"]),
        ("0-59/30 0-5 * * *", REPEAT, ["10-27T00:00:00", "10-27T00:30:00", "10-27T01:00:00"]),
    ] {
        let ticks = ticks_after(expression, "Europe/Berlin", from.parse().unwrap());
        let found: Vec<_> = ticks.all().take(3).map(|tick| tick.to_string()[5..19].to_owned()).collect();
        assert_eq!(found, expected, "{expression} from {from}");
    }
}

#[test]
fn a_fixed_time_in_a_gap_that_ends_on_another_day_fires_just_after_it() {
    // Nuuk goes from 23:00 on Saturday to Sunday, Dhaka did from 19 to 20 June 2009, and Samoa had no 30 December 2011.
    for (expression, zone, from, expected) in [
        ("30 23 * 3 SAT", "America/Nuuk", "2027-03-20", ["2027-03-21T01:30", "2027-03-28T01:00", "2028-03-05T01:30"]),
        ("0,30 23 27 3 *", "America/Nuuk", "2027-01-01", ["2027-03-28T01:00", "2028-03-28T00:00", "2028-03-28T00:30"]),
        ("30 23 * * *", "America/Nuuk", "2027-03-27", ["2027-03-27T01:30", "2027-03-28T01:00", "2027-03-29T00:30"]),
        ("59 22 * * SAT", "America/Nuuk", "2027-03-20", ["2027-03-21T00:59", "2027-03-28T00:59", "2027-04-03T23:59"]),
        ("*/30 23 * * SAT", "America/Nuuk", "2027-03-20", ["2027-03-21T01:00", "2027-03-21T01:30", "2027-04-04T00:00"]),
        ("0 23 19 6 *", "Asia/Dhaka", "2008-01-01", ["2008-06-19T17:00", "2009-06-19T17:00", "2010-06-19T17:00"]),
        ("0 9 * * FRI", "Pacific/Apia", "2011-12-20", ["2011-12-23T19:00", "2011-12-30T10:00", "2012-01-05T19:00"]),
    ] {
        let ticks = ticks_after(expression, zone, format!("{from}T00:00:00Z").parse().unwrap());
        let found: Vec<_> = ticks.all().take(3).collect();
        let shown: Vec<_> = found.iter().map(|tick| tick.to_string()[..16].to_owned()).collect();
        assert_eq!(shown, expected, "{expression} in {zone}");
        for pair in found.windows(2) {
            let backwards = [pair[1].just_before(), pair[1]].map(|time| ticks.latest(time));
            assert_eq!(backwards, pair, "{expression} in {zone}");
        }
    }
}

/// In the last three zones, the clocks change by half an hour, at the end of a day, and at the start of a day.
const ZONES: [&str; 5] =
    ["America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago", "America/Havana"];
const EXPRESSIONS: [&str; 28] = [
    "0 0 * * *",
    "30 0 * * *",
    "30 1 * * *",
    "45 1 * * *",
    "0 2 * * *",
    "15 2 * * *",
    "30 2 * * *",
    "0 3 * * *",
    "59 23 * * *",
    "30 2,14 * * *",
    "0,30 0-3 * * *",
    "0 9 * * MON-FRI",
    "30 2 * * 7",
    "0 0 1 * *",
    "0 0 L * *",
    "0 12 LW * *",
    "0 0 29 2 *",
    "0 8 13 * FRI",
    "0 8 */2 * MON",
    "0 8 1-7 * */2",
    "30 2 * MAR,OCT 0L",
    "0 2 * * SUN#1",
    "0 * * * *",
    "*/20 * * * SAT,SUN",
    "*/15 0-2 * * *",
    "0 */2 * * *",
    "10 */6 * * *",
    "*/30 0 * * * SUN",
];
/// 2024 is past, so every copy of the time zone database agrees on it.
const YEAR: [i64; 2] = [1_704_067_200, 1_735_689_600];

const SCRIPT: &str = "
import datetime, itertools, json, sys, zoneinfo, cronsim
zone, start, end, *expressions = sys.argv[1:]
def times(expression):
    found = cronsim.CronSim(expression, datetime.datetime.fromtimestamp(int(start), zoneinfo.ZoneInfo(zone)))
    return list(itertools.takewhile(lambda time: time < int(end), (int(time.timestamp()) for time in found)))
print(json.dumps([times(expression) for expression in expressions]))
";

/// `cronsim` steps by whole hours, so it misses these ticks after a clock change of half an hour. Their local times are
/// 2:00, 6:10 and 6:10.
const MISSED_BY_CRONSIM: [(&str, &str, &str); 3] = [
    ("Australia/Lord_Howe", "0 */2 * * *", "2024-04-06T15:30:00.000Z"),
    ("Australia/Lord_Howe", "10 */6 * * *", "2024-04-06T19:40:00.000Z"),
    ("Australia/Lord_Howe", "10 */6 * * *", "2024-10-05T19:10:00.000Z"),
];

#[test]
fn a_year_of_ticks_agrees_with_cronsim() {
    let Some(python) = std::env::var_os("STEPWELL_TEST_PYTHON") else {
        return stepwell_cql_node::skip("STEPWELL_TEST_PYTHON names no Python; `cargo xtask test` sets one up");
    };
    let at = |second: i64| Timestamp(second * 1_000_000);
    let mut differences = Vec::new();
    for zone in ZONES {
        let mut command = Command::new(&python);
        command.args(["-c", SCRIPT, zone]).args(YEAR.map(|second| second.to_string())).args(EXPRESSIONS);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let theirs: [Vec<i64>; EXPRESSIONS.len()] = serde_json::from_slice(&output.stdout).unwrap();
        for (expression, theirs) in EXPRESSIONS.into_iter().zip(theirs) {
            let ticks = ticks_after(expression, zone, at(YEAR[0]));
            let ours: Vec<_> = ticks.all().take_while(|tick| *tick < at(YEAR[1])).collect();
            // Catching up searches backwards, and must find the same ticks.
            for pair in ours.windows(2) {
                let found = [pair[1].just_before(), pair[1]].map(|time| ticks.latest(time));
                assert_eq!(found, pair, "{expression} in {zone}");
            }
            let theirs: Vec<_> = theirs.into_iter().map(at).collect();
            for (whose, one, other) in [("ours", &ours, &theirs), ("theirs", &theirs, &ours)] {
                let unmatched = one.iter().filter(|tick| other.binary_search(tick).is_err());
                differences.extend(unmatched.map(|tick| format!("{zone} {expression} {tick} {whose}")));
            }
        }
    }
    assert_eq!(
        differences,
        MISSED_BY_CRONSIM.map(|(zone, expression, tick)| format!("{zone} {expression} {tick} ours"))
    );
}
