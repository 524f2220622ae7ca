name: flow
triggers:
  - webhook: {}
steps:
  - id: each
    forEach:
      items: "[1, 2]"
      parallelism: 2
      steps:
        - id: pay
          http:
            method: POST
            url: http://outside.test/pay/${{ run.id }}/${{ run.firstRunId }}/item-${{ item }}
          timeout: 2s
          retries: 1
          backoff: 100ms
          onError: continue
  - delay: 200ms
  - id: receipt
    http:
      method: POST
      url: http://outside.test/pay/${{ run.id }}/${{ run.firstRunId }}/receipt
      headers: { Idempotency-Key: "${{ idempotencyKey }}" }
    timeout: 2s
    retries: 1
    backoff: 100ms
    onError: continue
output: {}
