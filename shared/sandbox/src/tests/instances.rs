//! Tests of values that are not plain objects or arrays.

use serde_json::json;

use super::*;

const CLASSES: &str = "
    class Cart { items = [2, 3]; get total() { return 5 } }
    class Sale extends Cart {}
    class Account { id = 1; #balance = 5; balance() { return this.#balance } }
    class Point { x = 1; #check() {} norm() { this.#check(); return '#fff' } }
    class Money { #cents = 5; get cents() { return this.#cents } toJSON() { return { cents: this.#cents } } }
    const inner = new WeakMap();
    class Counter { constructor() { inner.set(this, 1) } read() { return inner.get(this) } }
    class Page extends Array { get last() { return this.at(-1) } }
    class Tagged { id = 1; [Symbol('tag')] = 2 }";

#[test]
fn what_json_would_lose_is_refused_with_its_path() {
    for (value, flaw) in [
        ("{ carts: [new Cart()] }", "a getter of Cart at $.carts[0].total"),
        ("new Sale()", "a getter of Cart at $.total"),
        ("[new Account()]", "the private field #balance of Account at $[0]"),
        ("new Counter()", "an instance of Counter with no public fields at $"),
        ("Page.of(1)", "a getter of Page at $.last"),
        ("new Tagged()", "a hidden property of Tagged at $[Symbol(tag)]"),
        ("Object.create({ limit: 5 })", "an inherited property at $.limit"),
        ("Object.assign([1], { count: 9 })", "an array's named property at $.count"),
        ("'ab'.match(/(?<first>a)/)", "an array's named property at $.groups"),
        ("{ toJSON: () => new Cart() }", "a getter of Cart at $.total"),
    ] {
        let failure = failure(&format!("{CLASSES} await step.run('s', () => ({value}))"));
        assert!(failure.code == Code::InvalidValue && failure.message.ends_with(flaw), "{value}: {failure:?}");
    }
    for call in ["return new Cart()", "await step.call('c', 'w', new Cart())", "await step.emit('e', 'e', new Cart())"]
    {
        assert_eq!(failure(&format!("{CLASSES} {call}")).code, Code::InvalidValue, "{call}");
    }
}

#[test]
fn an_instance_that_loses_no_data_is_stored() {
    let values = "[new Point(), new Money(), { get a() { return 1 } }, 'ab'.match(/a/), Object.create(null), [, 1]]";
    let stored = output(&format!("{CLASSES} return step.run('s', () => {values})"));
    assert_eq!(stored, json!([{ "x": 1 }, { "cents": 5 }, { "a": 1 }, ["a"], {}, [null, 1]]));
}

#[test]
fn a_run_started_by_the_first_release_stores_instances_as_that_release_did() {
    let mut bench = Bench::new(&format!("{CLASSES} return new Cart()")).started_on_first_release();
    assert_eq!(bench.finish(), Ok(json!({ "items": [2, 3] })));
}
