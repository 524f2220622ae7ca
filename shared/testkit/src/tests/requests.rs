use serde_json::json;

use super::*;

/// `fetch` has a fast path for plain arguments, which a `Request` never takes.
#[test]
fn plain_arguments_send_what_a_request_would() {
    let body = r#"
        const inits = [
          undefined, {}, { method: "POST" }, { method: "post", body: "é\ud800" }, { body: "x" }, { method: "PUT", body: "" },
          { method: "POST", body: "{}", headers: { "Content-Type": "application/json", "X-A": "" } }, { method: "HEAD" },
          { headers: { A: "1", a: "2" } }, { headers: { a: " 1" } }, { headers: { a: 1 } }, { headers: { "a b": "1" } },
          { headers: { a: "1\n2" } }, { headers: [["a", "1"]] }, { headers: new Headers({ a: "1" }) }, { headers: null },
          { headers: { *[Symbol.iterator]() { yield ["a", "1"]; } } }, Object.create({ method: "DELETE" }), { redirect: "no" },
          { get method() { throw new Error("mine"); } },
        ];
        const outcome = async (send) => send().then((answer) => answer.text(), (error) => error.message);
        return step.run("compare", async () => {
          const differences = [];
          for (const url of ["http://x/a b?c=é", "http://x/#part", "http://user@x/", "http:"]) {
            for (const init of inits) {
              const both = [await outcome(() => fetch(url, init)), await outcome(async () => fetch(new Request(url, init)))];
              if (both[0] !== both[1]) differences.push(both);
            }
          }
          return differences;
        }, { idempotent: true });"#;
    in_every_mode(body, |world, run| assert_eq!((world.output(run), world.requests.len()), (json!([]), 60)));
}

#[test]
fn a_spread_of_a_steps_context_keeps_its_key_and_signal() {
    in_every_mode("return step.run('x', (context) => Object.keys({ ...context }))", |world, run| {
        assert_eq!(world.output(run), json!(["attempt", "idempotencyKey", "signal"]));
    });
}

#[test]
fn a_retry_after_header_sets_the_time_of_the_next_attempt() {
    let body = "const at = (header) => new stepwell.RetryAfterError('', header).retryAt;
        return [at('2') - Date.now(), at('2m') - Date.now(), at('Thu, 01 Jan 1970 00:00:09 GMT'), await step.run('x', ({ attempt }) => {
          if (attempt < 2) throw new stepwell.RetryAfterError('', null);
          return attempt;
        }, { backoff: 1 })]";
    in_every_mode(body, |world, run| assert_eq!(world.output(run), json!([2000, 120_000, 9000, 2])));
}
