steps:
  - id: a
    if: input.a
    http: { method: POST, url: "https://x/${{ secrets.S }}", query: {}, headers: { a: b }, form: {}, acceptStatus: 4xx }
    backoff: 1s
    rateLimit: { limit: 1, period: 1s }
    undo: { code: result.sort() }
    onError: [fail: "a ${{ error }}"]
  - { set: [1], retries: 1, idempotent: true }
  - parallel: [delay: 1s, delay: { until: "2030-01-01T00:00:00Z" }, approval: { message: a, data: 1 }]
  - switch: [{ if: input, steps: [waitForEvent: { event: a, match: { a: 1 } }] }, { steps: [waitForSignal: a] }]
  - switch: { value: input, cases: { a: [call: a, emit: a] } }
  - { forEach: input, timeout: 1s, steps: [respond: { status: 201, body: a }] }
  - while: { condition: input, until: input, steps: [] }
  - task: { queue: a, name: b, input: 1, heartbeat: 2s }
output: 1
